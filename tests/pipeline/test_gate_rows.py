"""A row gates only if no part of either model that scores it was trained on it."""

from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import pytest
from samples import FEATURES, customers, untimed

import stayfit
from stayfit.evaluation.inputs import read_inputs
from stayfit.tuning.plan import plan_rows

SAVED = Path(__file__).parents[1] / "model/saved/v1"
PLAIN, TIMED = untimed(3000), customers(3000)
MEMORISING = {"num_leaves": [60], "min_data_in_leaf": [2], "learning_rate": [0.2]}


def refresh(history, **options):
    return stayfit.refresh(history, **{"target": "y", "trials": 1, "rules": False} | options)


def plan_of(history, baseline=None, **options):
    return plan_rows(read_inputs(history, baseline, {"target": "y"} | options, 0), gates=True)


def codes(run):
    return {finding.code for finding in run.findings}


def foreign(frame):
    model = lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1, num_leaves=8, n_estimators=60)
    return model.fit(frame[FEATURES[:4]].to_pandas(), frame["y"].to_numpy())


@pytest.fixture(scope="module")
def old():
    return refresh(PLAIN[:2000], space=MEMORISING).model


@pytest.fixture(scope="module")
def timed():
    return refresh(TIMED[:2000], time="day").model


@pytest.mark.parametrize("history", [PLAIN, PLAIN.reverse(), PLAIN[700:]])
def test_every_row_gates_in_any_order_and_the_baseline_is_not_flattered(old, history):
    run, fresh = refresh(history, baseline=old), untimed(20_000, 3)
    truth = stayfit.compare(fresh, baseline=old, candidate=run.model).metrics["baseline_loss"]
    assert (run.verdict, run.split["gate"], run.findings) == ("pass", len(history), [])
    assert 0.96 * truth < run.comparison.metrics["baseline_loss"] < 1.12 * truth
    assert run.comparison.out_of_fold and "Out of fold" in repr(run)


def test_an_edited_history_is_noticed_and_only_the_added_rows_gate(old):
    edited = PLAIN.with_columns(pl.col("d").round(2))
    run = refresh(edited, baseline=old)
    assert "history_edited" in codes(run) and run.split["gate"] == 1000
    assert plan_of(edited, refresh(edited, baseline=old).model).judged.min() >= 2000


def test_an_edited_history_in_another_order_does_not_fail_the_candidate(old):
    run = refresh(PLAIN[:2100].with_columns(pl.col("d").round(2)).reverse(), baseline=old)
    assert "history_edited" in codes(run) and run.verdict != "fail"


def test_a_new_group_makes_the_old_rows_seen(old):
    grouped = PLAIN.with_columns(person=pl.int_range(3000) // 4)
    assert plan_of(grouped, old, group="person").judged.min() == 2000


@pytest.mark.parametrize("window", [slice(None), slice(500, None)])
def test_rows_that_a_foreign_ancestor_saw_never_gate(window):
    child = refresh(PLAIN[:2000], baseline=foreign(PLAIN[:1500]), baseline_until=1500)
    assert child.split["gate"] == 500 and child.tuning.tie["share"] > 0
    assert plan_of(PLAIN[window], child.model).judged.min() == 1500 - (window.start or 0)


def test_a_foreign_ancestor_may_have_seen_all_of_its_refresh():
    child = refresh(PLAIN[:2000], baseline=foreign(PLAIN[:300]))
    assert child.verdict == "pass" and "baseline_may_have_seen_rows" in codes(child)
    assert child.tuning.tie["share"] > 0 and plan_of(PLAIN, child.model).judged.min() == 2000


@pytest.mark.parametrize("name", ["trees-binary", "held-binary", "domains", "held-regression"])
def test_a_model_of_format_1_serves_as_the_baseline(name):
    model, rows = stayfit.load(SAVED / f"{name}.stayfit"), pl.read_parquet(SAVED / "rows.parquet")
    rng = np.random.default_rng(0)
    history = pl.DataFrame([column[rng.integers(60, size=1500)] for column in rows])
    scores = model.scores(history)
    y = np.where(rng.random(1500) < scores, "calm", "busy") if "regr" not in name else scores
    history = history.with_columns(y=y if "regr" not in name else rng.normal(y, 0.5))
    run = refresh(history[:1000], baseline=model, test=history[1000:])
    direct = stayfit.compare(history[1000:], baseline=model, candidate=run.model).metrics
    assert run.comparison.metrics["baseline_loss"] == direct["baseline_loss"]
    assert run.model.info["parent"]["id"] == model.info["id"] and run.tuning.tie["share"] > 0


def test_by_time_only_earlier_rows_train_choose_and_gate(timed):
    plan, days = plan_of(TIMED, timed), TIMED["day"].to_numpy()
    assert timed.info["trained_until"] == 99 < days[plan.judged].min() and len(plan.judged) == 1000
    for split in (*plan.search, *plan.periods):
        assert days[split.train].max() < days[split.held].min()
    assert max(days[split.held].max() for split in plan.search) < days[plan.periods[1].held].min()


def test_the_reported_baseline_is_the_real_one(timed):
    run = refresh(TIMED, baseline=timed)
    direct = stayfit.compare(TIMED[-run.split["gate"] :], baseline=timed, candidate=timed).metrics
    assert run.comparison.metrics["baseline_loss"] == pytest.approx(direct["baseline_loss"])
    assert (run.split["by"], run.split["folds"], run.split["fitted"]) == ("time", 3, 3000)


def test_one_newer_month_is_cut_by_the_hash():
    history = TIMED.with_columns(pl.col("day") // 50)
    plan = plan_of(history, refresh(history[:2000], time="day").model)
    assert not plan.periods and plan.judged.tolist() == list(range(2000, 3000))


def test_with_no_newer_rows_the_gate_runs_out_of_fold(timed):
    run = refresh(TIMED[:2000], baseline=timed)
    assert run.verdict == "pass" and codes(run) == {"no_newer_rows"} and run.split["gate"] == 2000


@pytest.mark.parametrize("time", [None, "day"])
def test_a_group_stays_on_one_side(time):
    history = TIMED.with_columns(person=pl.int_range(3000) // 33)
    plan = plan_of(history, group="person", time=time)
    for split in (*plan.search, *plan.periods):
        assert not set(history["person"][split.train]) & set(history["person"][split.held])


@pytest.mark.parametrize("rows", [PLAIN[:2000], PLAIN[500:1500].reverse()])
def test_refresh_and_compare_both_warn_of_a_baseline_that_saw_the_test_rows(old, rows):
    run = refresh(untimed(1000, 5), baseline=old, test=rows)
    compared = stayfit.compare(rows, baseline=old, candidate=run.model)
    for result in (run, compared):
        assert result.verdict == "inconclusive" and "baseline_saw_rows" in codes(result)
    assert not codes(stayfit.compare(PLAIN[2000:], baseline=old, candidate=run.model))


@pytest.mark.parametrize("time", [None, "t"])
def test_a_student_does_not_show_the_gate_a_column_that_the_candidate_lacks(time):
    rng = np.random.default_rng(0)
    data = pl.DataFrame(rng.normal(size=(12_000, 5)), [*"abcde"])
    data = data.with_columns(y=pl.sum_horizontal(*"abcde") + rng.normal(size=12_000))
    history, fresh = data[:2000].with_columns(t=np.arange(2000)), data[2000:]
    old = lightgbm.LGBMRegressor(num_leaves=8, verbose=-1, n_jobs=1)
    old.fit(history[:800, :5].to_pandas(), history[:800, "y"].to_numpy())
    until = 799 if time else 800
    options = {"target": "y", "time": time, "trials": 1, "rules": False, "baseline_until": until}
    run = stayfit.refresh(history, baseline=old, ignore="e", **options)
    true = np.mean((run.model.predict(fresh) - fresh["y"].to_numpy()) ** 2)
    assert run.comparison.metrics["candidate_loss"] == pytest.approx(true, rel=0.12)
    assert run.verdict == "fail"
