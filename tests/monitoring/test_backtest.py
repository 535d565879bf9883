import json
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import pytest
from samples import FEATURES, customers, untimed
from sklearn.metrics import log_loss

import stayfit

QUICK = {"target": "y", "trials": 1, "space": {"rounds": [40]}}
HISTORY = customers(2400).drop("region")


@pytest.fixture(scope="module")
def replay():
    return stayfit.backtest(HISTORY, time="day", every=20, periods=3, **QUICK)


def test_plain_retraining_is_default_lightgbm_on_the_earlier_rows(replay):
    x, y = HISTORY[FEATURES[:4]].to_numpy(), HISTORY["y"].to_numpy()
    old, new = (
        lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1).fit(x[:end], y[:end])
        for end in (1600, 2000)
    )
    last = replay.table.filter(period=100, policy="retrain").row(0, named=True)
    assert last["loss"] == pytest.approx(log_loss(y[2000:], new.predict_proba(x[2000:])), rel=1e-3)
    right = [model.predict(x[2000:]) == y[2000:] for model in (old, new)]
    assert last["regressed"] == pytest.approx(np.mean(right[0] & ~right[1]))


def test_the_first_model_is_kept_and_only_a_pass_is_deployed(replay):
    table = replay.table
    assert table["period"].unique(maintain_order=True).to_list() == [60, 80, 100]
    still = table.filter((pl.col("policy") == "keep") | (pl.col("verdict") != "pass"))
    assert not still["regressed", "band_changed", "top_replaced"].to_numpy().any()
    assert table.filter(verdict="pass")["band_changed"].min() > 0
    assert replay.reason.startswith("Over 3 periods") and "<polyline" in replay.to_html()


def test_no_step_sees_a_later_row(replay):
    later = pl.col("day") >= 100
    changed = HISTORY.with_columns(
        a=pl.when(later).then(-pl.col("a")).otherwise("a"),
        y=pl.when(later).then(pl.lit("no")).otherwise("y"),
    )
    again = stayfit.backtest(changed, time="day", every=20, periods=3, **QUICK)
    assert again.table[:6].equals(replay.table[:6]) and not again.table.equals(replay.table)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_the_command_replays_rows_in_their_order(cli, task):
    untimed(600, task=task).write_csv("history.csv")
    run = cli("backtest", "history.csv", "--target=y", "--periods=2", "--trials=1", "--out=o")
    assert run.code == 0 and "Over 2 periods" in run.out
    # The later 300 rows make three periods, of which the first is not scored.
    table = pl.DataFrame(json.loads(Path("o/report.json").read_text())["table"])
    assert table.filter(policy="keep")["period", "rows"].rows() == [(400, 100), (500, 100)]


def test_a_history_without_enough_periods_is_refused():
    with pytest.raises(stayfit.InputError, match="too few periods with enough rows"):
        stayfit.backtest(HISTORY, time="day", every=100, **QUICK)


@pytest.mark.parametrize("time", ["day", None])
def test_a_baseline_that_saw_a_scored_period_is_refused(time):
    history = HISTORY if time else HISTORY.drop("day")
    old, young = (
        stayfit.refresh(history[:end], time=time, rules=False, **QUICK).model for end in (900, 2200)
    )
    assert len(stayfit.backtest(history, baseline=old, periods=1, **QUICK).table) == 3
    for given in ({"baseline": young}, {"baseline": old, "baseline_until": 110 if time else 2200}):
        with pytest.raises(stayfit.InputError, match="would flatter it"):
            stayfit.backtest(history, periods=1, **given, **QUICK)


@pytest.mark.parametrize(("first", "learnt"), [(1970, False), (1700, True)])
def test_a_new_class_waits_for_enough_rows(monkeypatch, first, learnt):
    def refresh(*arguments, **options):
        runs.append(stayfit.refresh(*arguments, **options))
        return runs[-1]

    runs = []
    monkeypatch.setattr("stayfit.monitoring.backtest.refresh", refresh)
    new = (pl.int_range(2400) >= first) & (pl.int_range(2400) % 10 == 0)
    history = HISTORY.with_columns(y=pl.when(new).then(pl.lit("maybe")).otherwise("y"))
    replay = stayfit.backtest(history, time="day", every=20, periods=1, **QUICK)
    assert ("maybe" in runs[-1].model.classes_) == learnt
    assert replay.table["loss"].is_finite().all()


def test_plain_retraining_too_reads_a_column_that_starts_late():
    late = pl.when(pl.col("day") >= 80).then(pl.col("y") == "yes")
    history = HISTORY.with_columns(tell=late.cast(pl.Float64))
    table = stayfit.backtest(history, time="day", every=20, periods=1, **QUICK).table
    assert table.filter(policy="retrain")["loss"][0] < table.filter(policy="keep")["loss"][0] / 2
