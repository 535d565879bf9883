"""Sites that differ: in their units, in their levels, or for good reasons."""

from datetime import datetime

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import stayfit
from stayfit import InputError
from stayfit.federation.digests import mixed_digests
from stayfit.federation.privacy import RandomSource
from stayfit.federation.site import split
from stayfit.table.table import open_table

QUICK = {"target": "ill", "rounds": 1, "steps": 1}


def patients(seed, rows=150):
    random = np.random.default_rng(seed)
    kilos, change = random.normal(75, 14, rows), random.normal(0, 1, rows)
    return pl.DataFrame(
        {
            "kilos": kilos,
            "celsius": random.normal(37, 0.6, rows),
            "income": random.lognormal(10, 0.8, rows),
            "change": change,
            "sex": random.choice(["f", "m"], rows),
            "ill": kilos / 14 + change + random.logistic(size=rows) > 5.4,
        }
    )


def hospitals(change):
    return {"east": patients(0).with_columns(change), "north": patients(1), "south": patients(2)}


@pytest.fixture(scope="module")
def schema():
    return stayfit.federate({"sample": patients(9, 600)}, **QUICK).schema


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        pl.col("kilos") * 2.2046,
        pl.col("celsius") * 1.8 + 32,
        pl.col("income") / 12,
        pl.col("change") / 100,
        pl.col("sex").replace({"f": "woman", "m": "man"}),
    ],
)
def test_a_site_in_other_units_or_levels_is_refused_and_spends_nothing(schema, change, declared):
    run = stayfit.federate(hospitals(change), schema=schema if declared else None, **QUICK)
    east = run.sites.row(0, named=True)
    assert f'Column "{change.meta.output_name()}"' in east["refused"]
    assert (east["rounds_present"], east["epsilon"]) == (0, 0)
    assert run.table["present"].to_list() == [2]


def test_sites_that_merely_differ_or_are_protected_take_part(schema):
    richer = [pl.col("income") * 2.5, pl.col("change") + 2, pl.lit("f").alias("sex")]
    assert stayfit.federate(hospitals(richer), schema=schema, **QUICK).table["present"][0] == 3
    pounds = hospitals(pl.col("kilos") * 2.2046)
    assert stayfit.federate(pounds, protect=["kilos"], **QUICK).table["present"][0] == 3
    with pytest.raises(InputError, match='Did you mean "kilos"'):
        stayfit.federate(pounds, protect=["kilo"], **QUICK)


@pytest.mark.parametrize("factor", [2.54, 1000])
def test_of_two_sites_in_different_units_neither_is_blamed(schema, factor):
    east = patients(0, 400).with_columns(pl.col("kilos") * factor)
    two = {"east": east, "north": patients(1)}
    with pytest.raises(InputError, match=r'"kilos" is typically .* at "north" but .* at "east"'):
        stayfit.federate(two, **QUICK)
    assert stayfit.federate(two, protect="kilos", **QUICK).table["present"][0] == 2
    refused = stayfit.federate(two, schema=schema, **QUICK).sites["refused"]
    assert refused.is_not_null().to_list() == [True, False]


def test_two_sites_of_different_months_take_part():
    months = {k: patients(k).with_columns(month=k + pl.int_range(150) % 3) for k in (3, 9)}
    assert stayfit.federate(months, **QUICK).table["present"][0] == 2


def test_three_sites_in_three_units_are_an_error_and_a_range_of_sizes_is_not():
    units = {k: patients(k).with_columns(pl.col("kilos") * 1000**k) for k in range(3)}
    with pytest.raises(InputError, match=r'"kilos" is typically .* no majority'):
        stayfit.federate(units, **QUICK)
    incomes = {k: patients(k).with_columns(pl.col("income") * 3**k) for k in range(3)}
    assert stayfit.federate(incomes, **QUICK).table["present"][0] == 3


@pytest.mark.parametrize("other", ["America/New_York", "UTC"])
def test_a_moment_gets_one_prediction_in_whichever_zone_it_is_written(other, tmp_path):
    hours = pl.datetime_range(datetime(2026, 1, 1), datetime(2026, 1, 21), "1h", eager=True)
    rows = pl.DataFrame({"at": hours.dt.replace_time_zone("America/New_York")})
    rows = rows.with_columns(night=pl.col("at").dt.hour() < 8)
    moved = rows.with_columns(pl.col("at").dt.convert_time_zone(other))
    run = stayfit.federate({"here": rows, "there": moved}, target="night", rounds=15)
    run.model.save(tmp_path / "model.stayfit")
    model = stayfit.load(tmp_path / "model.stayfit")
    in_utc = rows.with_columns(pl.col("at").dt.convert_time_zone("UTC"))
    assert np.array_equal(model.predict_proba(in_utc), model.predict_proba(rows))
    assert np.mean(model.predict(in_utc) == rows["night"].to_numpy()) > 0.9


def test_sites_in_several_zones_keep_their_local_hours():
    hours = pl.datetime_range(datetime(2026, 1, 1), datetime(2026, 1, 21), "1h", eager=True)
    sites = {
        zone: pl.DataFrame({"at": hours.dt.replace_time_zone(zone), "night": hours.dt.hour() < 8})
        for zone in ("Asia/Tokyo", "America/New_York")
    }
    model = stayfit.federate(sites, target="night", rounds=15).model
    for rows in sites.values():
        assert np.mean(model.predict(rows) == rows["night"].to_numpy()) > 0.9


def test_a_number_that_each_site_gives_its_rows_is_no_feature():
    numbered = {seed: patients(seed).with_row_index("patient") for seed in range(3)}
    assert stayfit.federate(numbered, **QUICK).left_out == {"patient": "an identifier"}


def test_predict_warns_of_a_column_that_contradicts_the_schema(cli):
    stayfit.federate({"only": patients(0)}, **QUICK).model.save("model.stayfit")
    patients(1).write_csv("sound.csv")
    patients(1).with_columns(pl.col("kilos") * 1000).write_csv("grams.csv")
    assert "may be broken" not in cli("predict", "model.stayfit", "sound.csv").err
    done = cli("predict", "model.stayfit", "grams.csv")
    assert done.code == 0
    assert '"kilos" in grams.csv may be broken: it is about 970 times larger' in done.err


def test_alone_is_default_lightgbm_on_the_site_s_rows():
    rows = patients(0, 800).drop("sex")
    parts = split(open_table(rows), rows.columns)
    kept, held = parts.train, parts.held
    x, y = rows.drop("ill").to_numpy(), rows["ill"].to_numpy()
    own = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(x[kept], y[kept])
    expected = roc_auc_score(y[held], own.predict_proba(x[held])[:, 1])
    alone = stayfit.federate({"only": rows}, **QUICK).sites["alone"][0]
    assert alone == pytest.approx(expected, abs=0.005)


def test_alone_learns_a_number_too():
    x = np.random.default_rng(0).normal(size=600)
    run = stayfit.federate({"only": pl.DataFrame({"x": x, "y": 3 * x})}, target="y", rounds=1)
    assert run.sites["alone"][0] > 0.9


def test_a_mixed_digest_has_the_same_sum_of_labels_as_of_rows(declaration):
    y = np.random.default_rng(0).integers(4, size=803)
    encoded = np.eye(declaration.inputs.width)[y]  # a row that spells out its label
    digests = mixed_digests(
        declaration, encoded, y, 8, RandomSource(np.random.default_rng(0).bytes)
    )
    assert digests.labels == pytest.approx(digests.encoded[:, :4])
    assert digests.counts @ digests.labels == pytest.approx(np.bincount(y))
    assert digests.counts.min() == 8
    assert digests.labels.max(axis=1).mean() < 0.5
    assert not len(mixed_digests(declaration, encoded[:3], y[:3], 8, RandomSource()))


def test_a_site_with_the_schemas_levels_among_many_rare_ones_takes_part():
    rng = np.random.default_rng(0)
    codes = np.where(np.arange(300) % np.repeat([12, 2], 150), 1 + np.arange(300) % 47, 0)
    data = pl.DataFrame({"x": rng.normal(size=300), "shop": [f"shop {code}" for code in codes]})
    data = data.with_columns(y=pl.col("x") > 0)
    result = stayfit.federate({"a": data[:150], "b": data[150:]}, target="y", rounds=1)
    assert result.sites["refused"].to_list() == [None, None]
