import datetime as dt

import numpy as np
import polars as pl
import pytest

import stayfit


def people(rows, seed):
    rng = np.random.default_rng(seed)
    joined = np.datetime64("2022-01-01") + rng.integers(600, size=rows)
    columns = {"age": rng.integers(18, 80, rows), "income": rng.lognormal(8, 0.5, rows)}
    return pl.DataFrame(columns | {"joined": joined, "y": columns["age"] + rng.normal(size=rows)})


def in_a_third(name, value):
    return pl.when(pl.int_range(pl.len()) % 3 > 0).then(name).otherwise(value)


OLD = people(2000, 0)
FAULTS = {
    '"-999"': in_a_third("age", -999),
    '"9999"': in_a_third("age", 9999),
    '"1970-01-01"': in_a_third("joined", dt.date(1970, 1, 1)),
    '"9999-12-31"': pl.lit(dt.date(9999, 12, 31)).alias("joined"),
    "a change of sign?": -pl.col("income"),
}


@pytest.mark.parametrize("rows", [20, 300, 1000])
@pytest.mark.parametrize("words", FAULTS)
def test_a_placeholder_or_the_wrong_sign_is_dropped(words, rows):
    drift = stayfit.check_drift(OLD, people(rows, 1).with_columns(FAULTS[words]), target="y")
    assert drift.dropped == [FAULTS[words].meta.output_name()]
    assert words in drift.table.filter(decision="drop")["reason"].item()


def test_a_placeholder_just_below_zero_is_only_suspect_until_the_batch_is_large():
    batch = people(1000, 1).with_columns(in_a_third("income", -1))
    assert stayfit.check_drift(OLD, batch, target="y").dropped == ["income"]
    few = stayfit.check_drift(OLD, batch.head(30), target="y")
    assert (few.dropped, list(few.suspects)) == ([], ["income"])


def test_a_usual_placeholder_and_one_old_day_are_no_fault():
    old, new = (rows.with_columns(in_a_third("age", -999)) for rows in (OLD, people(1000, 1)))
    drift = stayfit.check_drift(old, new.with_columns(joined=dt.date(2018, 5, 1)), target="y")
    assert (drift.dropped, drift.suspects) == ([], {})


def test_a_slow_series_may_go_below_zero():
    summer = pl.DataFrame({"temp": 10 + 8 * np.sin(np.arange(2000) / 30)})
    assert stayfit.check_drift(summer, summer.select(-pl.col("temp") / 2)[:600]).dropped == []


def test_the_gate_replays_them():
    baseline = stayfit.refresh(OLD, target="y", trials=1, rules=False).model
    batch = people(600, 1).with_columns(FAULTS['"-999"'], FAULTS['"1970-01-01"'])
    run = stayfit.refresh(OLD, batch=batch, baseline=baseline, trials=1, rules=False)
    assert run.dropped == ["age", "joined"]
    broken, intact = (c.metrics["baseline_loss"] for c in (run.comparison, run.intact_comparison))
    assert broken > 10 * intact
