import pickle

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from samples import FEATURES, customers, untimed
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

import stayfit
from stayfit.evaluation.changes import baseline_errors
from stayfit.model.outcome import Outcome
from stayfit.options import Search
from stayfit.tuning.objective import Objective


def tune(data, **options):
    return stayfit.tune(data, **{"target": "y", "trials": 2} | options)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_tie_cuts_regressed_rows_and_keeps_most_of_the_gain(task, tmp_path):
    data, test = untimed(6000, task=task), untimed(30000, 1, task)
    old = tune(data[:1500]).model
    tied, free = (tune(data, baseline=old, penalty=penalty).model for penalty in (1.5, 0))
    tied, free, saved = (
        *(stayfit.compare(test, baseline=old, candidate=m) for m in (tied, free)),
        tied,
    )
    assert tied.regressed < 0.8 * free.regressed
    score = "rmse" if task == "regression" else "accuracy"
    gains = [c.metrics[f"candidate_{score}"] - c.metrics[f"baseline_{score}"] for c in (tied, free)]
    assert gains[0] / gains[1] > 0.6
    saved.save(tmp_path / "m.stayfit")
    assert (stayfit.load(tmp_path / "m.stayfit").predict(test) == saved.predict(test)).all()
    explained = stayfit.explain(saved, test[:300])
    if task == "regression":
        assert explained.values.sum(axis=1) + explained.base == pytest.approx(
            saved.predict(test[:300])
        )


def test_the_same_seed_gives_the_same_model():
    first, second = (tune(untimed(1500), trials=8) for _ in range(2))
    assert first.model.to_bytes() == second.model.to_bytes() and first.trials.equals(second.trials)


def test_a_tuned_model_finds_a_column_that_broke():
    model, batch = tune(untimed(1500), trials=1).model, untimed(1500, 1)
    assert stayfit.check_drift(model, batch).dropped == []
    assert stayfit.check_drift(model, batch.with_columns(pl.col("c") * 1000)).dropped == ["c"]


def test_many_classes_get_a_short_search_that_still_beats_default_lightgbm():
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=2600)
    x = rng.normal(size=(12, 4))[y] + rng.normal(size=(len(y), 4))
    data = pl.DataFrame(x).with_columns(y=pl.Series([f"class {k:02}" for k in y]))
    tuning = tune(data[:600], trials=None)
    assert tuning.converged and len(tuning.trials) == 3
    peer = LGBMClassifier(verbose=-1, n_jobs=1).fit(x[:600], y[:600])
    ours = log_loss(y[600:], tuning.model.predict_proba(data[600:]))
    assert ours < log_loss(y[600:], peer.predict_proba(x[600:]))


def test_the_search_stops_at_convergence():
    tuning = tune(untimed(800), trials=None)
    assert tuning.converged and 8 <= len(tuning.trials) <= 24


@pytest.mark.parametrize(("options", "expected"), [
    ({}, 0.5 * (0.25 - 1.5 * 0.25) + 0.5 * 0.5),
    ({"acceptable_regression": 0.3}, 0.5 * 0.25 + 0.5 * 0.5),
    ({"acceptable_regression": {"A": 0.2}}, 0.5 * (0.25 - 1.5 * 0.25) + 0.5 * 0.5),
    ({"acceptable_regression": 0.2, "hinge": True}, 0.5 * (0.25 - 1.5 * 0.05) + 0.5 * 0.5),
    ({"domain_weights": {"a": 3, "b": 1}, "penalty": 2}, 0.75 * (0.25 - 0.5) + 0.25 * 0.5),
])  # fmt: skip
def test_the_objective_is_the_formula_without_the_unstable_row(options, expected):
    outcome, y = Outcome("binary", "log_loss", (0, 1)), np.ones(8, int)
    old, new = np.array([[0, 1, 1, 1, 0, 0, 1, 1], [1, 0, 1, 1, 1, 1, 0, 1]])
    stable, codes = np.arange(8) != 6, np.arange(8) // 4
    measure = baseline_errors(y, outcome, old)
    objective = Objective(
        y, outcome, np.ones(8), ["a", "b"], codes, Search(**options), measure, stable
    )
    assert objective.measure(new * 0.8 + 0.1)["objective"] == pytest.approx(expected)


@pytest.mark.parametrize("ignore", [(), "region"])
def test_each_domain_gets_a_model_and_an_unseen_one_the_pooled(ignore, tmp_path):
    data = untimed(4000, task="regression")
    data = data.with_columns(pl.when(region="south").then(-pl.col("y")).otherwise("y").alias("y"))
    tuning = tune(data, domain="region", per_domain=True, ignore=ignore, trials=6)
    tuning.model.save(tmp_path / "m.stayfit")
    model = stayfit.load(tmp_path / "m.stayfit")
    assert np.corrcoef(model.predict(data), data["y"])[0, 1] > 0.7
    unseen, blank = (
        model.predict(data[:500].with_columns(region=pl.lit(name, str))) for name in ("moon", None)
    )
    assert np.array_equal(unseen, blank) and np.std(unseen) < 0.7 * np.std(model.predict(data))
    explained = stayfit.explain(model, data[:50])
    assert explained.exact and explained.values.sum(axis=1) + explained.base == pytest.approx(
        model.predict(data[:50])
    )


@pytest.mark.parametrize("options", [
    {"positive": "yes"}, {"positive": "no"},
    {"metric": "absolute"}, {"metric": "poisson"}, {"metric": "squared"},
    {"positive": "yes", "learner": HistGradientBoostingClassifier(max_iter=20)},
])  # fmt: skip
def test_monotone_holds_through_the_tie_to_a_baseline_that_lacks_it(options):
    data = untimed(3000, task="binary" if "positive" in options else "regression")
    data = data.with_columns(pl.col("y").abs()) if options.get("metric") == "poisson" else data
    old = tune(data[:800], **options).model
    model = tune(data, baseline=old, monotone={"a": 1}, **options).model
    curves = [model.scores(data[:300].with_columns(a=a)) for a in np.linspace(1, 9, 40)]
    steps = np.diff(curves, axis=0) * (-1 if options.get("positive") == "no" else 1)
    assert steps.min() > -1e-12
    assert tune(data, baseline=model).model.info["options"]["monotone"] == {"a": 1}


def test_weights_and_the_threshold_reach_the_model():
    data = untimed(3000).with_columns(w=pl.when(y="yes").then(9.0).otherwise(1.0))
    plain, weighted = tune(data, ignore="w", threshold=0.2).model, tune(data, weight="w").model
    assert weighted.predict_proba(data)[:, 1].mean() > plain.predict_proba(data)[:, 1].mean() + 0.15
    assert ((plain.predict(data) == "yes") == (plain.predict_proba(data)[:, 1] >= 0.2)).all()
    assert weighted.feature_names_in_.tolist() == FEATURES


def test_another_learner_is_tuned_and_pickled_but_not_saved(tmp_path):
    data, space = untimed(2000), {"C": (1e-5, 10.0), "fit_intercept": [True, False]}
    tuning = tune(data, learner=LogisticRegression(max_iter=500), space=space, trials=8)
    assert tuning.params["C"] > 1e-3 and type(tuning.params["fit_intercept"]) is bool
    assert (
        np.mean(pickle.loads(pickle.dumps(tuning.model)).predict(data) == data["y"].to_numpy())
        > 0.7
    )
    with pytest.raises(stayfit.StayfitError, match="pickle"):
        tuning.model.save(tmp_path / "m.stayfit")
    assert not list(tmp_path.iterdir())


def test_a_lightgbm_space_takes_aliases_and_binning():
    data = untimed(800)
    slow = tune(data, space={"eta": [1e-4], "n_estimators": [5], "max_bins": [3]}, trials=1)
    assert slow.params == {"learning_rate": 1e-4, "max_bin": 3, "rounds": 5}
    assert np.ptp(slow.model.predict_proba(data)[:, 1]) < 1e-2
    forest = slow.model.predictor.forest
    assert 0 < len(set(forest.threshold[(forest.left >= 0) & (forest.feature == 0)])) < 3
    stopped = tune(data, space={"n_estimators": [500]}, trials=1)
    assert len(stopped.model.predictor.forest.roots) <= 5 * stopped.params["rounds"] < 500


class Fragile(RegressorMixin, BaseEstimator):
    def __init__(self, trouble=None):
        self.trouble = trouble

    def fit(self, x, y):
        if self.trouble:
            raise ArithmeticError(self.trouble)
        self.mean_ = y.mean()
        return self

    def predict(self, x):
        return np.full(len(x), self.mean_)


def test_a_failed_trial_does_not_end_the_search():
    data = untimed(300, task="regression")
    tuning = tune(data, learner=Fragile(), space={"trouble": [None, "boom"]}, trials=8)
    assert set(tuning.trials["state"]) == {"complete", "failed"} and tuning.params == {
        "trouble": None
    }
    with pytest.raises(stayfit.StayfitError, match=r"Every trial failed.*boom"):
        tune(data, learner=Fragile("boom"))


def test_it_says_when_the_baseline_is_best():
    old = tune(untimed(20000, 5)).model
    tuning = tune(untimed(150), baseline=old, validation=untimed(5000, 1))
    assert tuning.keep_baseline and "keep the baseline" in repr(tuning)


@pytest.mark.parametrize(("options", "words"), [
    ({"baseline": [0.5] * 7}, "7 predictions"),
    ({"weight": "b"}, "negative"),
    ({"per_domain": True}, "need a domain"),
    ({"domain": "region", "domain_weights": {"nort": 1}}, 'Did you mean "north"'),
    ({"monotone": {"region": 1}}, "needs numbers"),
    ({"positive": "yess"}, 'Did you mean "yes"'),
    ({"learner": LogisticRegression(), "space": {"c": (1, 2)}}, 'Did you mean "C"'),
    ({"space": {"num_leavs": (2, 9)}}, 'Did you mean "num_leaves"'),
    ({"space": {"loss": ["tweedie"]}}, 'cannot hold "loss"'),
    ({"space": {"zero_as_missing": [True]}}, 'cannot hold "zero_as_missing"'),
    ({"space": {"learning_rate": [0.1], "eta": [0.2]}}, "second name"),
    ({"metric": "poisson"}, "numbers are expected"),
])  # fmt: skip
def test_bad_input_names_its_cause(options, words):
    with pytest.raises(stayfit.InputError, match=words):
        tune(untimed(300), **options)


def test_a_baseline_with_other_classes_is_refused():
    with pytest.raises(stayfit.InputError, match="same classes"):
        tune(untimed(600, task="multiclass"), baseline=tune(untimed(600)).model)


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("binary", {"weight": "w", "time": "day"}, 'Every weight in "w" is 0'),
        ("multiclass", {"threshold": 0.3}, "threshold needs two classes"),
        ("regression", {"positive": 1}, "need classes"),
        ("binary", {"seed": -1}, "seed must be"),
    ],
)
def test_options_that_cannot_apply_are_refused(task, options, cause):
    rows = customers(1_000, task=task).with_columns(w=(pl.col("day") < 30).cast(float))
    with pytest.raises(stayfit.InputError, match=cause):
        stayfit.tune(rows, target="y", trials=1, **options)


def test_an_inherited_role_that_the_table_lacks_says_how_to_turn_it_off():
    rows = customers(500)
    old = stayfit.tune(rows, target="y", weight="c", trials=1).model
    with pytest.raises(stayfit.InputError, match='weight="" turns that off'):
        stayfit.tune(rows.drop("c"), baseline=old, trials=1)


def test_bytes_are_left_out_and_fractions_held_as_text_are_numbers():
    rows = customers(500, task="regression")
    rows = rows.with_columns(pl.col("y").round(1).cast(str), z=pl.col("region").cast(pl.Binary))
    tuning = stayfit.tune(rows, target="y", trials=1)
    assert tuning.model.outcome.task == "regression" and "z" in tuning.left_out


def test_naming_the_other_class_as_positive_turns_what_is_inherited():
    options = {"positive": "yes", "threshold": 0.2, "monotone": {"a": 1}}
    old = tune(untimed(500), **options).model
    new = tune(untimed(900, 1), baseline=old, positive="no").model.info["options"]
    assert (new["threshold"], new["monotone"]) == (0.8, {"a": -1})


def test_a_learner_that_is_always_certain_is_tuned_against_bare_labels():
    data = untimed(600)
    labels, space = np.where(data["a"] > 5.5, "yes", "no"), {"splitter": ["best"]}
    model = tune(data, baseline=labels, learner=DecisionTreeClassifier(), space=space).model
    assert (model.predict(data) == data["y"].to_numpy()).all()
