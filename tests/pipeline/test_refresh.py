import json

import lightgbm
import numpy as np
import polars as pl
import pytest
from samples import FEATURES, blank, customers, shuffled, untimed

import stayfit
from stayfit.drift.fault import Fault
from stayfit.pipeline.replay import _replay

HISTORY, BATCH = customers(9000), customers(2000, 1, start=450)
NUMBERS = FEATURES[:4]


def refresh(history, **options):
    return stayfit.refresh(history, **{"target": "y", "trials": 2, "rules": False} | options)


def lightgbm_on(frame, **params):
    model = lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1, **params)
    return model.fit(frame[NUMBERS].to_pandas(), frame["y"].to_numpy())


@pytest.fixture(scope="module")
def old():
    return refresh(HISTORY[:5000], time="day", domain="region").model


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("time", [None, "day"])
def test_a_first_model_and_then_one_without_the_blank_column(task, time):
    history = customers(8000, task=task) if time else untimed(8000, task=task)
    first = refresh(history[:4000], time=time)
    run = refresh(history, baseline=first.model, batch=blank(BATCH, "a"), rules=True)
    assert (first.verdict, run.verdict, run.dropped) == ("pass", "pass", ["a"])
    assert run.model.feature_names_in_.tolist() == FEATURES[1:] == sorted(run.importance)
    assert run.intact_comparison.verdict == "fail" and "depends on replaying" in run.reason
    assert json.loads(run.to_json())["model"]["parent"]["id"] == first.model.info["id"]
    assert run.split["fitted"] == 8000 and run.removed == ["a"]
    assert len(run.rules) and "Pass" in run.to_markdown() and "Pass" in run.to_html()


def test_a_target_that_is_noise_does_not_pass():
    assert refresh(shuffled(untimed(3000), "y")).verdict != "pass"


def test_on_fault_stop_trains_nothing(old):
    run = refresh(HISTORY, baseline=old, batch=blank(BATCH, "a"), on_fault="stop")
    assert (run.verdict, run.model, run.tuning) == ("fail", None, None) and '"a"' in repr(run)


def test_a_broken_column_that_is_still_better_than_none_keeps_the_baseline():
    history = blank(HISTORY, "c", 0.05).with_columns(y=pl.col("c") > 1)
    history = history.with_columns(pl.col("y").fill_null(HISTORY["c"] > 1))
    old = refresh(history[:5000], time="day").model
    run = refresh(history, baseline=old, batch=blank(BATCH, "c", 0.6))
    assert run.verdict == "fail" and "repair the feed" in run.advice


def test_a_fault_cannot_be_replayed_on_bare_predictions(old):
    run = refresh(HISTORY, time="day", baseline=old.predict_proba(HISTORY), batch=blank(BATCH, "a"))
    assert run.verdict == "inconclusive" and "cannot be replayed" in run.reason


@pytest.mark.parametrize(
    "batch",
    [
        BATCH.drop("a"),
        BATCH.with_columns(a=pl.lit("high")),
        BATCH.with_columns(pl.col("a") * 100),
        BATCH.with_columns(a=0),
        shuffled(BATCH, "a").with_columns(region="x" + pl.col("region")),
    ],
)
def test_the_gate_sees_each_kind_of_fault(old, batch):
    run = refresh(HISTORY, baseline=old, batch=batch)
    assert run.verdict == "pass"
    if "a" in batch.columns and batch["a"].dtype != pl.String:
        truth = stayfit.compare(batch, baseline=old, candidate=run.model).metrics["baseline_loss"]
        assert run.comparison.metrics["baseline_loss"] == pytest.approx(truth, rel=0.15)
    else:
        assert "typical value" in " ".join(run.notes)


@pytest.mark.parametrize("already", [0, 0.55])
def test_only_the_measured_share_is_blanked(already):
    cells = blank(HISTORY, "a", already)["a"]
    arguments = HISTORY["a"], blank(BATCH, "a", 0.55)["a"], np.random.default_rng(0)
    replayed = _replay(cells, Fault("missing", "", 0.55), *arguments)
    assert replayed.null_count() / len(replayed) == pytest.approx(0.55, abs=0.02)


def test_last_months_fault_is_found_in_the_history(old):
    history = pl.concat([HISTORY[:5000], HISTORY[5000:].with_columns(pl.col("c") * 100)])
    run = refresh(history, baseline=old)
    assert run.history_drift.dropped == ["c"] and "c" not in run.model.feature_names_in_


def test_a_foreign_baseline_that_saw_the_gate_rows_is_suspected():
    history = untimed(6000)
    seen = lightgbm_on(history, n_estimators=200)
    run = refresh(history, baseline=seen)
    assert run.verdict == "inconclusive" and "baseline_until" in run.reason
    assert refresh(history, baseline=seen, test=untimed(3000, 4)).verdict == "pass"


def test_a_class_weighted_baseline_is_recalibrated_and_its_threshold_carried():
    history = customers(20000, offset=-5)
    weighted = lightgbm_on(history[:8000], class_weight="balanced", n_estimators=30, num_leaves=6)
    run = refresh(history, baseline=weighted, time="day", baseline_until=399)
    new, rate = customers(20000, 1, offset=-5), (history["y"] == "yes").mean()
    assert run.verdict == "pass" and "not probabilities" in run.notes[0]
    assert run.model.predict_proba(new)[:, 1].mean() == pytest.approx(rate, rel=0.2)
    flagged = np.mean(weighted.predict(new[NUMBERS].to_pandas()) == "yes")
    assert np.mean(run.model.predict(new) == "yes") == pytest.approx(flagged, rel=0.3)


def test_late_labels_are_inconclusive_until_they_are_left_out(old):
    late = HISTORY.with_columns(
        y=pl.when(pl.col("day") >= 390, pl.col("d") > -1).then(pl.lit("no")).otherwise("y")
    )
    assert "labels_until" in refresh(late, baseline=old).reason
    run = refresh(late, baseline=old, labels_until=389)
    assert run.verdict == "pass" and run.model.info["trained_until"] == 389


def test_slim_delivers_and_gates_the_smaller_model():
    noise = np.random.default_rng(7).normal(size=(20000, 8))
    run = refresh(customers(20000).hstack(pl.DataFrame(noise)), time="day", slim=True)
    assert run.verdict == "pass" and run.surrogate.verified and run.split["fitted"] == 20000
    assert len(run.model.feature_names_in_) < 9


def test_a_column_that_gives_the_target_away_is_reported():
    leaky = untimed(2000).with_columns(refund=(pl.col("y") == "yes") * pl.col("c"))
    assert any("refund" in note and "leak" in note for note in refresh(leaky).notes)
    assert not any("leak" in note for note in refresh(untimed(2000)).notes)


def test_test_rows_that_are_in_the_history_too_do_not_train():
    history = untimed(2500)
    apart, shared = (refresh(rows, test=history[1800:]) for rows in (history[:1800], history))
    assert shared.comparison.metrics == apart.comparison.metrics and "700 rows" in shared.notes[0]
    with pytest.raises(stayfit.InputError, match="is also in the test table"):
        refresh(history, test=history)


def test_rows_that_recur_by_nature_are_no_copies_of_the_test_rows():
    rows = untimed(2500).select(pl.col("a", "b").round(1), "y")
    assert refresh(rows[:1800], test=rows[1800:]).split["fitted"] == 1800


def test_a_column_that_is_gone_from_history_and_batch_is_filled_in_for_the_baseline(old):
    history, test = HISTORY[:6000].drop("a", "region"), BATCH.drop("a", "region")
    run = refresh(history, baseline=old, batch=test, test=test, domain="")
    typical = test.with_columns(a=HISTORY["a"][:5000].median(), region=pl.lit("north"))
    truth = stayfit.compare(typical, baseline=old, candidate=old).metrics["baseline_loss"]
    assert run.comparison.metrics["baseline_loss"] == pytest.approx(truth, rel=0.02)
    assert "typical value" in run.notes[0]
    with pytest.raises(stayfit.InputError, match="gone for good"):
        refresh(history, baseline=old, batch=BATCH)


def test_a_fault_is_replayed_in_a_column_that_only_the_candidate_ignores(old):
    run = refresh(HISTORY, baseline=old, batch=blank(BATCH, "a"), ignore="a", on_fault="stop")
    assert (run.verdict, run.intact_comparison.verdict, run.dropped) == ("pass", "fail", [])
    assert "a" not in [entry.column.name for entry in run.model.profile.columns]


def test_a_fault_that_is_over_does_not_unseat_the_baseline(old):
    history = pl.concat([HISTORY[:5000], blank(HISTORY[5000:], "a")])
    run = refresh(history, baseline=old, batch=BATCH)
    assert stayfit.compare(BATCH, baseline=old, candidate=run.model).verdict == "fail"
    assert run.verdict == "inconclusive" and "works in the batch" in run.reason


@pytest.mark.parametrize("rows", [31, 35])
def test_a_few_rows_on_two_days_get_a_verdict(rows):
    assert refresh(HISTORY[:rows], time="day").verdict == "inconclusive"


def test_one_fresh_row_gets_a_verdict(old):
    run = refresh(HISTORY[:5001], baseline=old)
    assert run.verdict == "pass" and run.split["fitted"] == 5001
    assert "no_newer_rows" in [finding.code for finding in run.findings]


def test_each_note_is_given_once_and_an_absent_protected_column_has_one():
    run = refresh(blank(untimed(600), "y", 0.1), batch=BATCH.drop("a"), protect="a")
    assert len(run.notes) == 2 and 'lacks the protected "a"' in run.notes[1]


def test_a_column_of_numbers_that_became_lists_is_dropped(old):
    batch = BATCH.with_columns(pl.concat_list("a"))
    assert refresh(HISTORY[:6000], baseline=old, batch=batch).dropped == ["a"]


def test_a_comparison_on_the_training_period_says_so(old):
    result = stayfit.compare(HISTORY[4000:6000], baseline=old, candidate=old)
    assert "50% of the rows are from the period that the candidate" in result.notes[-1]


def test_a_baseline_whose_held_out_rows_are_lost_does_not_fail_the_candidate():
    history = untimed(1500, task="regression")
    old = refresh(history, batch=blank(BATCH, "d")).model
    run = refresh(history.drop("d").reverse(), baseline=old)
    assert run.verdict == "inconclusive" and 'Without "d"' in run.reason


def test_a_stray_word_does_not_silently_cost_a_column_of_numbers():
    history = untimed(600).with_columns(pl.col("a").cast(str), n=(pl.col("c") * 1e6).cast(int))
    stray = pl.when(pl.int_range(600) == 7).then(pl.lit("about 6"))
    with pytest.raises(stayfit.InputError, match='"about 6" in row 8'):
        refresh(history.with_columns(n=stray.otherwise(pl.col("n").cast(str))))


def test_a_comparison_takes_times_on_another_scale():
    dated = BATCH.with_columns(pl.col("day").cast(pl.Date))
    model = refresh(dated[:600], time="day").model
    assert stayfit.compare(BATCH, baseline=model, candidate=model).verdict == "pass"


def test_late_labels_are_doubted_and_left_out_in_the_test_table_too(old):
    late = BATCH.with_columns(y=pl.when(pl.col("day") < 535).then("y").otherwise(pl.lit("no")))
    assert "may be late" in refresh(HISTORY[:6000], baseline=old, test=late).reason
    assert refresh(HISTORY[:6000], baseline=old, test=late, labels_until=534).split["gate"] == 1700


def test_a_foreign_baseline_is_not_held_to_the_candidates_threshold():
    candidate = refresh(untimed(600), threshold=0.1, protect=np.array(NUMBERS)).model
    baseline = lightgbm_on(HISTORY[:600], n_estimators=10)
    truth = baseline.score(BATCH[NUMBERS].to_pandas(), BATCH["y"].to_numpy())
    result = stayfit.compare(BATCH, baseline=baseline, candidate=candidate)
    assert result.metrics["baseline_accuracy"] == pytest.approx(truth)
