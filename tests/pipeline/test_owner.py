"""A refresh changes nothing that the model's owner did not ask for, and says what it finds."""

import re

import lightgbm
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from samples import FEATURES, blank, customers, untimed
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import stayfit

NUMBERS = FEATURES[:4]


def refresh(history, **options):
    return stayfit.refresh(history, **{"target": "y", "trials": 1, "rules": False} | options)


def codes(run):
    return {finding.code for finding in run.findings}


def lightgbm_on(frame, y=None, **params):
    model = lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1, num_leaves=6, n_estimators=50, **params)
    return model.fit(frame[NUMBERS].to_pandas(), frame["y"].to_numpy() if y is None else y)


def test_the_candidate_reads_only_what_the_baseline_was_given_until_more_is_added():
    history = untimed(1500).with_columns(repaid=pl.col("y") == "yes")
    old = lightgbm_on(untimed(500, 1))
    run = refresh(history, baseline=old, domain="region")
    assert run.model.feature_names_in_.tolist() == NUMBERS and run.unused == ["region", "repaid"]
    assert "add_columns" in repr(run) and refresh(history, baseline=run.model).unused == run.unused
    wider = refresh(history, baseline=run.model, add_columns="region")
    assert (wider.added, wider.unused) == (["region"], ["repaid"])
    assert 'Columns added: "region"' in repr(wider)
    assert refresh(history, baseline=old, add_columns="all").added == ["region", "repaid"]
    with pytest.raises(stayfit.InputError, match="has a role"):
        refresh(history, baseline=old, add_columns="y")


def test_a_column_that_a_pipeline_drops_was_not_given():
    history = untimed(1000)
    keep = make_column_transformer(("passthrough", ["a", "b"]), ("drop", ["c"]))
    old = make_pipeline(keep, LogisticRegression()).fit(history[FEATURES].to_pandas(), history["y"])
    run = refresh(history, baseline=old)
    assert run.model.feature_names_in_.tolist() == ["a", "b"] and not run.removed


def test_a_broken_column_comes_back_once_it_is_repaired():
    history = untimed(1500)
    first = refresh(history[:1000]).model
    without = refresh(history[:1200], baseline=first, batch=blank(untimed(500, 1), "a"))
    repaired = refresh(history, baseline=without.model, batch=untimed(500, 1))
    assert (without.removed, repaired.added, repaired.unused) == (["a"], ["a"], [])


def test_one_threshold_serves_a_class_weighted_baseline_and_its_descendants():
    history, new = untimed(12_000, offset=-5), untimed(20_000, 1, offset=-5)
    first = live = lightgbm_on(untimed(3000, 2, offset=-5), class_weight="balanced")
    flagged = np.mean(live.predict_proba(new[NUMBERS].to_pandas())[:, 1] >= 0.7)
    for end in (9_000, 12_000):
        live = refresh(history[:end], baseline=live, threshold=0.7).model
        assert np.mean(live.predict(new) == "yes") == pytest.approx(flagged, rel=0.2)
        assert live.info["given_threshold"] == 0.7 > 2 * live.info["options"]["threshold"]
    metrics = stayfit.compare(new, baseline=first, candidate=live, threshold=0.7).metrics
    assert metrics["candidate_flagged"] == pytest.approx(metrics["baseline_flagged"], rel=0.2)


def test_a_large_change_in_the_share_flagged_is_in_the_headline():
    history = untimed(2000)
    run = refresh(history, baseline=refresh(history[:1500]).model, threshold=0.15)
    assert re.match(r"Pass: .* but it flags [\d.]+% of rows, not", repr(run))


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_candidate_that_is_clearly_worse_calibrated_does_not_pass(task):
    rng = np.random.default_rng(0)
    odds = rng.normal(-1.6, 1.2, 6000)
    y = rng.random(6000) < expit(odds)
    old, new = expit(odds + rng.normal(0, 0.3, 6000)), expit(odds - 0.28)
    if task == "regression":
        y = rng.gamma(1, 9 * expit(odds))
        old, new = 9 * old, 9 * new
    result = stayfit.compare({"y": y}, target="y", baseline=old, candidate=new)
    assert result.verdict == "fail" and "worse calibrated" in result.reason
    assert stayfit.compare({"y": y}, target="y", baseline=new, candidate=old).verdict == "pass"


@pytest.mark.parametrize("left", [0.3, 0.6])
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_incomplete_recent_labels_are_noticed(task, left):
    history = customers(12_000, task=task)
    reported = np.clip(left + (1 - left) * (599 - history["day"].to_numpy()) / 100, 0, 1)
    if task == "regression":
        y, scores = (history["y"] + 30).clip(0).to_numpy(), np.full(12_000, 35.0)
        late = y * reported
    else:
        y, scores = history["y"].to_numpy(), np.full((12_000, 3), 1 / 3)
        late = np.where(np.random.default_rng(0).random(12_000) < reported**2, y, "low")
    found = [
        codes(
            stayfit.compare(
                history.with_columns(y=labels),
                target="y",
                time="day",
                baseline=scores,
                candidate=scores,
            )
        )
        for labels in (y, late)
    ]
    assert found == [set(), {"late_labels"}]


def test_a_winter_is_not_taken_for_late_labels(public_table):
    bikes = public_table("bike_hourly")[0]
    for start in range(0, 12_000, 2_900):
        for end in range(start + 3_000, len(bikes), 730):
            rows = bikes[start:end]
            x = rows.select(cs.numeric() - cs.by_name("cnt")).to_numpy()
            old = lightgbm.LGBMRegressor(n_estimators=40, verbosity=-1, n_jobs=1)
            scores = old.fit(x[:-730], rows["cnt"][:-730]).predict(x).clip(0)
            found = stayfit.compare(
                rows, target="cnt", time="datetime", baseline=scores, candidate=scores
            )
            assert "late_labels" not in codes(found), (start, end)


def test_late_counts_are_noticed_among_seasons(public_table):
    bikes = public_table("bike_hourly")[0][:14_000]
    old = refresh(bikes[:12_500], target="cnt", time="datetime", max_leaves=20_000).model
    reported = np.clip(0.2 + 0.8 * np.arange(14_000)[::-1] / 1_400, 0, 1)
    late = bikes.with_columns(pl.col("cnt") * reported)
    found = [codes(stayfit.compare(rows, baseline=old, candidate=old)) for rows in (bikes, late)]
    assert ["late_labels" in each for each in found] == [False, True]


def test_a_mistyped_date_is_not_the_last_training_time():
    history = customers(1000).with_columns(
        pl.when(pl.int_range(1000) == 500).then(400).otherwise("day").alias("day")
    )
    run = refresh(history, time="day")
    assert run.model.info["trained_until"] == 49 and '"400" in row 501' in run.notes[0]


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("time", [None, "day"])
def test_a_new_class_is_learnt_and_gated(task, time):
    history = customers(3000, task=task) if time else untimed(3000, task=task)
    old = refresh(history[:1500], time=time).model
    new = (pl.int_range(3000) >= 1500) & (pl.col("d") > 1.5)
    history = history.with_columns(y=pl.when(new).then(pl.lit("other")).otherwise("y"))
    run = refresh(history, baseline=old)
    assert run.verdict == "pass" and "new_class" in codes(run)
    chances = run.model.predict_proba(history.filter(new))
    assert chances[:, run.model.classes_.tolist().index("other")].mean() > 0.4


def test_a_new_class_does_not_excuse_a_worse_model_of_the_old_ones():
    history = untimed(4000, task="multiclass")
    old = refresh(history[:2000]).model
    new = (pl.int_range(4000) >= 2000) & (pl.col("d") > 1)
    history = history.with_columns(y=pl.when(new).then(pl.lit("other")).otherwise("y"))
    run = refresh(history, baseline=old, ignore=["a", "c"], margin=0.5)
    assert run.comparison.metrics["candidate_loss"] < run.comparison.metrics["baseline_loss"]
    assert refresh(history, baseline=old, ignore=["a", "c"]).verdict == "fail"


@pytest.mark.parametrize(
    ("task", "slip", "meant"), [("binary", "yse", "yes"), ("multiclass", "topp", "top")]
)
@pytest.mark.parametrize("first", [True, False])
def test_a_typo_in_the_target_is_refused_by_name(task, slip, meant, first):
    history = untimed(900, task=task)
    old = None if first else refresh(history[:500]).model
    history = history.with_columns(history["y"].clone().scatter([700, 800], slip))
    with pytest.raises(stayfit.InputError, match=f'"{slip}" on only 2 .* row 701.* "{meant}"'):
        refresh(history, baseline=old)


def test_a_baseline_with_swapped_classes_is_refused():
    history = untimed(1500)
    old = lightgbm_on(history[:500], (history["y"][:500] == "yes").to_numpy().astype(int))
    history = history.with_columns(pl.col("y").replace({"yes": "bad", "no": "good"}))
    with pytest.raises(stayfit.InputError, match=r"upside down.*swapped.*out of order"):
        refresh(history[500:], baseline=old)
    assert (
        refresh(history[500:], baseline=old, positive="bad").comparison.metrics["baseline_auc"]
        > 0.8
    )


def test_a_baseline_without_names_that_is_far_behind_is_no_pass():
    history = untimed(2500).drop("region")
    old = LogisticRegression().fit(
        history[:500][["d", "b", "c", "a"]].to_numpy(), history["y"][:500]
    )
    run = refresh(history[500:], baseline=old)
    assert run.verdict == "inconclusive" and "pass its predictions" in run.advice
    named = LogisticRegression().fit(
        history[:500][NUMBERS].to_pandas() * [0, 0, 0.1, 0], history["y"][:500]
    )
    run = refresh(history[500:], baseline=named)
    assert run.verdict == "pass" and "baseline_far_behind" in codes(run)


def test_the_report_reads_plainly():
    y = np.random.default_rng(0).normal(0, 800, 600)
    same = stayfit.compare({"y": y}, target="y", baseline=y / 9, candidate=y / 9, margin=0)
    assert same.verdict == "pass" and "same predictions" in same.reason
    near = stayfit.compare({"y": y}, target="y", baseline=y / 9, candidate=y / 10.5)
    text = near.to_markdown()
    assert not re.search(r"\de[+-]\d|[Bb]ackward", text)
