"""An export, in the runtime that it is for, gives what predict gives."""

import sqlite3
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import pytest
from forests import LEVEL_COUNTS, NUMBERS, by_recursion, random_forest, random_rows
from samples import blank, untimed

import stayfit
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.bag import Bag, Generation
from stayfit.model.predictors.network import Bins, Inputs, Network, Shape
from stayfit.model.predictors.projection import Linear, LinearMap
from stayfit.table.schema import DATE_PARTS, Column, Schema

SAVED = Path(__file__).parents[1] / "model/saved"
STORED = [path for path in sorted(SAVED.glob("v1/*.stayfit")) if path.stem != "linked"]
STORED += [*sorted(SAVED.glob("v2/tied-*.stayfit")), SAVED / "v2/domains.stayfit"]
CITY, AMOUNT = "city'; DROP TABLE t; --", 'the "amount" {0} %'
CITIES = ["Zürich", "O'Hare", "back\\slash", "007", "NA", "a", "A", "東京", "two words"]


def awkward(count, seed, task="binary"):
    rng = np.random.default_rng(seed)
    city, paid, amount = rng.integers(0, 9, count), rng.random(count) < 0.5, rng.normal(size=count)
    hours = rng.integers(0, 24 * 800, count)
    utc = pl.Series([datetime(2023, 1, 1) + timedelta(hours=int(h)) for h in hours])
    local = utc.dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York")
    signal = np.sin(2 * city) + paid + amount + np.sin(local.dt.hour().to_numpy() / 3)
    signal += 0.3 * utc.dt.weekday().to_numpy() - 1.5 + rng.normal(size=count) / 2
    frame = pl.DataFrame(
        {CITY: np.array(CITIES)[city], "paid": np.where(paid, "yes", "no"), AMOUNT: amount.round(1)}
    ).with_columns(at=local, due=utc.dt.date(), _sf0=pl.Series(rng.integers(0, 5, count)))
    y = {
        "binary": np.where(signal > -0.5, "it's on", "off"),
        "multiclass": 10 * np.digitize(signal, [-0.5, 1]),
        "regression": np.maximum(signal, 0) ** 2,
    }[task]
    blanked = [series.set(pl.Series(rng.random(count) < 0.08), None) for series in frame[:, :3]]
    dates = [pl.when(pl.Series(rng.random(count) > 0.05)).then(name) for name in ("at", "due")]
    return frame.with_columns(*blanked, *dates, y=y)


@pytest.fixture(scope="module")
def fresh():
    """New rows, with levels that are unseen or spelt otherwise, and numbers that are none."""
    rows = awkward(300, 1).drop("y")
    others = ["Paris", " zürich ", "ZÜRICH", "o'hare", "7", "n/a", "", "  ", "TWO WORDS", "na"]
    return rows.with_columns(
        rows[CITY].scatter(range(len(others)), others),
        rows[AMOUNT].scatter([20, 21, 22], [np.nan, np.inf, -np.inf]),
    )


@pytest.fixture(scope="module", params=["binary", "multiclass", "regression"])
def trained(request):
    options = {"threshold": 0.3} if request.param == "binary" else {}
    rows, space = awkward(700, 0, request.param), {"rounds": [10]}
    return stayfit.tune(
        rows, target="y", task=request.param, trials=1, space=space, **options
    ).model


def assert_as_predicted(added, model, frame):
    classes = model.outcome.classes
    assert [*added] == ["prediction", *(f"probability_{label}" for label in classes)]
    if not classes:
        np.testing.assert_allclose(added["prediction"], model.predict(frame), rtol=0, atol=1e-9)
        return
    assert [*added["prediction"]] == model.predict(frame).tolist()
    chances = np.transpose([*added.values()][1:])
    np.testing.assert_allclose(chances, model.predict_proba(frame), rtol=0, atol=1e-9)


def test_a_trained_model_with_awkward_names_levels_blanks_and_zones(runtime, trained, fresh):
    assert trained.schema.zones == {"at": "America/New_York"}
    assert_as_predicted(runtime(trained, fresh), trained, fresh)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_kind_of_stored_model(runtime, path):
    model, rows = stayfit.load(path), pl.read_parquet(path.with_name("rows.parquet")).head(150)
    assert_as_predicted(runtime(model, rows), model, rows)


@pytest.fixture(scope="module")
def network():
    """With bins, and few units."""
    rng, levels = np.random.default_rng(0), np.array([0, 0, 4])
    inputs = Inputs(np.array([5.0, 0, 0]), np.array([1.0, 0.1, 1]), levels == 0, levels)
    bins = Bins(np.array([0, 0, 1]), np.array([-1.0, 0, -3]), np.array([0.0, 2, 3]))
    weights = rng.normal(size=Shape(inputs.width, len(bins), 6, 3, 5, 2).size).astype(np.float32)
    predictor = Network(inputs, weights / 2, 2, bins=bins, units=(6, 3, 5))
    region = Column("region", "text", ("north", "other", "south"))
    schema = Schema((Column("a", "number"), Column("b", "number"), region))
    return stayfit.Model(schema, Outcome("binary", "log_loss", (False, True)), predictor)


def test_a_network_with_bins(runtime, network):
    rows = blank(blank(untimed(200), "a", 0.1), "region", 0.2)
    assert_as_predicted(runtime(network, rows), network, rows)


def forest_model(forest):
    columns = [Column(f"x{j}", "number") for j in range(NUMBERS)]
    for count in LEVEL_COUNTS:
        columns.append(Column(f"t{count}", "text", tuple(f"level {k}" for k in range(count))))
    bag = Bag((Generation((forest,)),), "softmax")
    return stayfit.Model(Schema(tuple(columns)), Outcome("multiclass", "log_loss", (1, 2, 3)), bag)


def as_cells(rows, schema):
    frame = pl.DataFrame(rows, schema.names, orient="row").fill_nan(None)
    return frame.with_columns(
        ("level " + (pl.col(name).cast(int) - 1).cast(str)).alias(name)
        for name in schema.names[NUMBERS:]
    )


@pytest.fixture(
    scope="module",
    params=[
        {"leaves": [1, 2, 5, 64, 9] * 6},
        {"leaves": [150, 150], "chain": True},
        {"leaves": [1]},
    ],
    ids=["mixed", "deep", "constant"],
)
def odd_forest(request):
    forest, rows = random_forest(**request.param, outputs=3), random_rows(200)
    model, odds = forest_model(forest), np.exp(by_recursion(forest, rows))
    return model, as_cells(rows, model.schema), odds / odds.sum(axis=1, keepdims=True)


def test_forests_of_any_shape_with_rows_on_their_thresholds(runtime, odd_forest):
    model, frame, expected = odd_forest
    chances = np.transpose([*runtime(model, frame).values()][1:])
    np.testing.assert_allclose(chances, expected, rtol=0, atol=1e-9)


def test_sqlites_parser_takes_thousands_of_trees_and_large_ones(sqlite):
    forest, rows = random_forest([1] * 15_000 + [1_000] * 4, 3), random_rows(20)
    model = forest_model(replace(forest, value=forest.value / 50))
    assert_as_predicted(sqlite(model, frame := as_cells(rows, model.schema)), model, frame)


def test_lightgbm_runs_forests_whose_outputs_are_out_of_turn(odd_forest, tmp_path):
    model, frame, expected = odd_forest
    model.export(tmp_path / "m.txt")
    booster = lightgbm.Booster(model_file=tmp_path / "m.txt")
    np.testing.assert_allclose(booster.predict(model.encode(frame)), expected, rtol=0, atol=1e-9)


def test_lightgbm_gives_a_trained_models_scores(trained, fresh, tmp_path):
    notes = trained.export(tmp_path / "m.txt").notes
    found = lightgbm.Booster(model_file=tmp_path / "m.txt").predict(trained.encode(fresh))
    if not trained.outcome.classes:
        assert "floor" in notes[-1]
        found = np.maximum(found, 0)
    np.testing.assert_allclose(found, trained.scores(fresh), rtol=0, atol=1e-9)


def calendar_model(zone):
    """It predicts the digits of a moment: year, month, day, weekday and hour."""
    slopes = np.array([[1e7], [1e5], [1e3], [1e2], [1.0]])
    terms = LinearMap(np.zeros(5), slopes, np.zeros((5, 1)), (), (), np.zeros(1))
    schema = Schema((Column("at", "date", parts=DATE_PARTS, zone=zone),))
    return stayfit.Model(schema, Outcome("regression", "squared"), Linear(terms, "identity"))


def digits(moments):
    return [float(text) for text in moments.dt.to_string("%Y%m%d%u%H")]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Australia/Adelaide"])
def test_calendar_parts_over_two_centuries_and_the_nights_when_clocks_change(runtime, zone):
    seconds = np.random.default_rng(0).integers(-2_000_000_000, 4_000_000_000, 500)
    nights = [datetime(2024, 3, 30), datetime(2024, 10, 26), datetime(2000, 2, 28)]
    close = [
        night + timedelta(minutes=30 * k, seconds=-s)
        for night in nights
        for k in range(99)
        for s in (0, 1)
    ]
    moments = pl.concat([pl.Series(seconds * 1_000_000).cast(pl.Datetime("us")), pl.Series(close)])
    given = moments.dt.replace_time_zone("UTC") if zone else moments
    expected = digits(given.dt.convert_time_zone(zone) if zone else moments)
    assert [*runtime(calendar_model(zone), given.to_frame("at"))["prediction"]] == expected


@pytest.mark.parametrize("database", ["duckdb", "sqlite", "postgres"])
def test_a_database_reads_a_time_without_an_offset_as_in_the_models_zone(database, request):
    frame = pl.DataFrame({"at": ["2024-07-01 23:30:00", "2024-07-01T23:30:00-04:00", "2024-07-01"]})
    added = request.getfixturevalue(database)(calendar_model("Europe/Berlin"), frame)
    assert [*added["prediction"]] == [20240701123, 20240702205, 20240701100]


def test_sqlite_takes_the_empty_text_of_an_imported_file_for_a_blank(sqlite, trained, fresh):
    as_text = fresh.with_columns(pl.col(AMOUNT).cast(pl.String).fill_null(""))
    assert_as_predicted(sqlite(trained, as_text), trained, fresh)


def test_onnx_scores_one_row_of_blanks(onnx, trained, fresh):
    assert_as_predicted(onnx(trained, fresh.clear(1)), trained, fresh.clear(1))


@pytest.fixture(scope="module")
def waits():
    """A model of durations, and its rows."""
    seconds = np.random.default_rng(0).integers(0, 3 * 86_400, 300) + 0.5
    rows = pl.DataFrame({"wait": [timedelta(seconds=s) for s in seconds], "y": seconds / 1000})
    model = stayfit.tune(rows, target="y", trials=1, space={"rounds": [10]}).model
    return model, rows.select(rows["wait"].scatter(0, None))


@pytest.mark.parametrize("database", ["duckdb", "postgres"])
def test_a_database_reads_a_duration_as_an_interval_or_as_seconds(database, request, waits):
    (model, rows), run = waits, request.getfixturevalue(database)
    for given in (rows, rows.select(pl.col("wait").dt.total_milliseconds() / 1000)):
        assert_as_predicted(run(model, given), model, rows)


def test_a_duration_that_a_database_would_misread_stops_the_query(sqlite, waits, tmp_path):
    duckdb, (model, rows) = pytest.importorskip("duckdb"), waits
    rows.write_parquet(tmp_path / "rows.parquet")
    with duckdb.connect() as database:
        database.read_parquet(str(tmp_path / "rows.parquet")).create("rows")
        with pytest.raises(duckdb.Error, match='"wait" holds whole numbers of an unknown unit'):
            database.execute(model.export(tmp_path / "m.sql").path.read_text()).fetchall()
    with pytest.raises(sqlite3.Error, match="Not a plain number: 36:15:00"):
        sqlite(model, pl.DataFrame({"wait": ["36:15:00"]}))
