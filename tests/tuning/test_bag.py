"""The delivered model: one forest of generations, within its leaves, that knows its origin."""

import numpy as np
import polars as pl
import pytest
from samples import blank, customers, untimed
from scipy.special import logit

import stayfit
from stayfit.learning.splits import draws, folds_of
from stayfit.table.table import open_table


def tune(data, **options):
    return stayfit.tune(data, **{"target": "y", "trials": 1} | options)


def folds(model, data):
    return folds_of(draws(open_table(data), model.provenance.folds.row_hash))


def test_the_model_is_the_weighted_sum_of_a_new_bag_and_the_old_model():
    data = untimed(2400)
    # Levels in another order, and a new one, give the old trees other codes.
    later = data.with_columns(
        region=pl.when(pl.col("d") > 2).then(pl.lit("east")).otherwise("region")
    )
    old = tune(data[:2000]).model
    tied, alone = (tune(later, baseline=old, penalty=penalty) for penalty in (1.5, 0))
    raws = [logit(model.predict_proba(later)[:, 1]) for model in (tied.model, alone.model, old)]
    rest = (raws[0] - (1 - tied.tie["share"]) * raws[1]) / tied.tie["share"]
    line = np.polyfit(raws[2], rest, 1)
    assert line[0] > 0 and rest == pytest.approx(np.polyval(line, raws[2]), abs=1e-6)
    explained = stayfit.explain(tied.model, later[:50])
    assert explained.exact
    assert explained.values.sum(axis=1) + explained.base == pytest.approx(raws[0][:50])


@pytest.mark.parametrize("options", [{}, {"ignore": "d"}, {"monotone": {"a": 1}}])
def test_no_member_has_seen_its_fold_in_any_generation(options):
    """Carried or distilled: changing one fold's labels leaves that fold's members as they were."""
    data, space = untimed(1000, task="regression"), {"rounds": [8], "learning_rate": [0.05]}
    fold = folds(tune(data, space=space).model, data)
    outputs = []
    for table in (data, data.with_columns(pl.col("y") + pl.Series(0.3 * (fold == 2)))):
        old = tune(table[:900], space=space).model
        model = tune(table, baseline=old, space=space, **options).model
        features = model.schema.encode(model.open(data))
        members = [each.members for each in model.predictor.generations]
        outputs.append([[own[k].raw(features) for k in (2, 3)] for own in members])
    moved = np.abs(np.subtract(*outputs)).max(axis=(2, 3))
    assert moved.shape == (2, 2) and (moved[:, 0] < 1e-4).all() and (moved[:, 1] > 1e-2).all()


@pytest.mark.parametrize("options", [{}, {"per_domain": True, "domain": "region"}])
def test_a_chain_stays_within_max_leaves(options):
    history, model = untimed(3000), None
    for end in range(2200, 3001, 200):
        model = tune(history[:end], baseline=model, max_leaves=6_000, **options).model
        assert model.predictor.forest.leaves <= 6_000
    assert len(model.predictor.generations) > 1 and len(model.info["ancestors"]) == 4
    smaller = tune(history, baseline=model, max_leaves=1_000).model
    assert smaller.predictor.forest.leaves <= 1_000 and len(smaller.predictor.generations) == 2
    with pytest.raises(stayfit.InputError, match="max_leaves must be at least"):
        tune(history, max_leaves=20)


def test_any_two_models_have_other_ids_and_a_file_keeps_its_own(tmp_path):
    data = untimed(300)
    first = tune(data).model
    others = [tune(data, **options).model for options in ({"seed": 1}, {"threshold": 0.3})]
    child = tune(data, baseline=first).model
    assert len({model.info["id"] for model in (first, child, *others)}) == 4
    assert child.info["parent"]["id"] == first.info["id"] == tune(data).model.info["id"]
    child.save(tmp_path / "m.stayfit")
    assert stayfit.load(tmp_path / "m.stayfit").info == child.info


def test_a_blank_among_many_levels_is_learnt():
    rng = np.random.default_rng(0)
    missing = rng.random(5000) < 0.2
    agents = [
        None if gap else f"L{n}"
        for gap, n in zip(missing, rng.integers(200, size=5000), strict=True)
    ]
    model = tune(pl.DataFrame({"agent": agents, "y": missing}), space={"rounds": [30]}).model
    assert model.predict({"agent": [None, "L3", "unheard of"]}).tolist() == [True, False, False]


def test_a_target_far_from_zero_is_learnt_as_well_as_one_near_it():
    data = untimed(800, task="regression")
    near, far = (tune(data.with_columns(pl.col("y") + shift)).model for shift in (0, 1.7e9))
    assert far.predict(data) - 1.7e9 == pytest.approx(near.predict(data), abs=0.2)


def test_the_objective_steers_and_decides_convergence():
    data = untimed(1500)
    old, space = tune(data[:1200]).model, {"num_leaves": (2, 60), "rounds": [40]}
    for steer, best in (
        ("objective", pl.col("objective").arg_max()),
        ("loss", pl.col("loss").arg_min()),
    ):
        tuning = tune(data, baseline=old, steer=steer, space=space, trials=None, max_leaves=20_000)
        assert tuning.converged and tuning.chosen == tuning.trials.select(best).item()


def test_a_trial_that_is_behind_in_its_first_domain_is_pruned():
    space = {"learning_rate": (1e-4, 0.3), "rounds": [20]}
    trials = tune(untimed(2000), domain="region", per_domain=True, space=space, trials=8).trials
    rates = dict(trials.group_by("state").agg(pl.max("param_learning_rate")).rows())
    assert rates["pruned"] < rates["complete"] / 2


def test_the_old_model_is_shifted_to_follow_a_trend():
    history = customers(4000, task="regression").with_columns(
        pl.col("y") + 4 * (pl.col("day") >= 100)
    )
    old = tune(history[:2000], time="day").model
    tuning = tune(history, baseline=old, space={"recency": [6]})
    assert tuning.tie["share"] > 0 and tuning.tie["alignment"] != "none"
    assert tuning.model.predict(history[-500:]).mean() > history["y"][-500:].mean() - 0.5


def test_blanks_in_the_key_columns_do_not_move_a_row_to_another_fold():
    data = blank(untimed(600), "a", 0.3)
    model = tune(data).model
    assert np.array_equal(folds(model, data.reverse().rename({"b": "B"}))[::-1], folds(model, data))
