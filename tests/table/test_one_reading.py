"""The same data gives the same answer, whatever carried it and however many rows came along."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import stayfit
from stayfit.table.hashing import row_hashes
from stayfit.table.schema import Column, Schema, fit_schema
from stayfit.table.table import open_table
from stayfit.table.times import read_moment, times_of, write_moment

ZONES = ["America/Chicago", "Europe/Berlin", "Australia/Adelaide"]


def made_up(seed, rows=300):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2024-01-01", tz=ZONES[seed])
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(7, 1, rows).round(2),
            "count": rng.integers(0, 40, rows),
            "shop": rng.choice(["007", "012", "Zürich"], rows),
            "open": rng.random(rows) < 0.5,
            "day": pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 20_000, rows), "D"),
            "at": start + pd.to_timedelta(rng.integers(0, 500_000, rows), "min"),
            "wait": pd.to_timedelta(rng.integers(0, 9_000_000, rows), "s"),
            "opens": [dt.time(hour, 30) for hour in rng.integers(0, 24, rows)],
            "month": pd.period_range("2022-01", periods=24, freq="M")[rng.integers(0, 24, rows)],
        }
    )
    for name in ("amount", "shop", "day", "at", "wait"):
        frame[name] = frame[name].mask(rng.random(rows) < 0.05)
    return frame


def as_text(frame):
    return frame.astype(object).map(lambda cell: None if pd.isna(cell) else str(cell))


def as_in_germany(frame):
    amounts = frame["amount"].map("{:,.2f}".format).str.translate(str.maketrans(",.", ".,"))
    return as_text(frame).assign(amount=amounts, day=frame["day"].dt.strftime("%d.%m.%Y"))


def as_json(frame):
    plain = frame.assign(month=frame["month"].astype(str))
    return json.loads(plain.to_json(orient="records", date_format="iso"))


def with_bare_offsets(frame):
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [r | {"at": r["at"] and dt.datetime.fromisoformat(str(r["at"]))} for r in rows]


def as_workbook(frame, path):
    formats = {"day": "dd/mm/yyyy", "wait": "[h]:mm:ss", "opens": "hh:mm"}
    frame = frame.assign(**as_text(frame[["at", "month"]]))
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, frame.columns)
        for column, (name, cells) in enumerate(frame.items()):
            form = book.add_format({"num_format": formats.get(name, "General")})
            for row, cell in enumerate(cells, 1):
                days = cell / pd.Timedelta(days=1) if isinstance(cell, pd.Timedelta) else cell
                sheet.write(row, column, None if pd.isna(cell) else days, form)
    return path


def forms(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_parquet(folder / "t.parquet")
    as_in_germany(frame).to_csv(folder / "de.csv", index=False, sep=";", encoding="cp1252")
    recased = enumerate(as_text(frame).astype(object).to_dict("records"))
    return {
        "csv": folder / "t.csv",
        "parquet": folder / "t.parquet",
        "German csv": folder / "de.csv",
        "xlsx": as_workbook(frame, folder / "t.xlsx"),
        "read_table": stayfit.read_table(folder / "t.csv"),
        "text": as_text(frame),
        "German text": as_in_germany(frame),
        "bare offsets": with_bare_offsets(frame),
        "recased keys": [{k.upper() if i % 2 else k: v for k, v in r.items()} for i, r in recased],
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_form_gives_one_schema_one_set_of_features_and_one_hash(seed, tmp_path):
    table = open_table(frame := made_up(seed))
    schema, left_out = fit_schema(table)
    assert not left_out and schema.zones == {"at": ZONES[seed]}
    features = dict(zip(schema.features, schema.encode(table).T, strict=True))
    np.testing.assert_array_equal(features["at (hour)"], frame["at"].dt.hour)
    np.testing.assert_array_equal(features["wait"], frame["wait"].dt.total_seconds())
    for name, form in forms(frame, tmp_path).items():
        other = open_table(form)
        assert fit_schema(other)[0] == schema, name
        np.testing.assert_array_equal(schema.encode(other), schema.encode(table), name)
        assert (row_hashes(other, schema.names) == row_hashes(table, schema.names)).all(), name
    in_utc = open_table(as_json(frame)).declare(zones=schema.zones)
    assert fit_schema(in_utc)[0] == schema
    assert (row_hashes(in_utc, schema.names) == row_hashes(table, schema.names)).all()


@pytest.mark.parametrize("seed", range(2))
def test_every_form_and_size_gives_identical_predictions(seed, tmp_path):
    frame = made_up(seed, 600)
    y = frame["at"].dt.hour + frame["wait"].dt.days / 5 + frame["amount"].rank() / 30
    stayfit.tune(frame.assign(y=y), target="y", trials=1).model.save(tmp_path / "m.stayfit")
    model = stayfit.load(tmp_path / "m.stayfit")
    whole = model.predict(frame)
    assert len(set(whole)) > 100
    for size in (1, 64, 65):
        served = forms(frame[:size], tmp_path) | {"JSON in UTC": as_json(frame[:size])}
        for name, form in served.items():
            np.testing.assert_array_equal(model.predict(form), whole[:size], f"{name} {size}")


@pytest.mark.parametrize(("zone", "hours"), [(None, [9, 9, 9]), ("Asia/Kolkata", [20, 12, 9])])
def test_a_column_without_a_zone_reads_the_clock_as_written(zone, hours):
    schema = Schema((Column("at", "date", parts=("hour",), zone=zone),))
    written = ["2026-07-31T09:00-06:00", "2026-07-31T09:00+02:00", "2026-07-31T09:00"]
    for cells in (written, map(dt.datetime.fromisoformat, written)):
        rows = [{"at": cell} for cell in cells]
        assert schema.encode_plain(rows).ravel().tolist() == hours
        assert schema.encode(open_table(rows)).ravel().tolist() == hours


def test_a_moment_means_the_same_in_any_zone():
    at = pd.date_range("2024-11-02 22:00", periods=8, freq="h", tz="America/Chicago")
    local, utc = (
        open_table({"t": at.astype(str)}),
        open_table(pd.DataFrame({"t": at.tz_convert("UTC")})),
    )
    times = times_of(local, "t")
    assert times.tolist() == times_of(utc, "t").tolist() == [t.timestamp() for t in at]
    assert read_moment(write_moment(times[4], local, "t"), utc, "t", "until") == times[4]
    assert read_moment("2024-11-02 23:00", local, "t", "until") == times[1]
    assert times[1] < read_moment("2024-11-02", local, "t", "until") < times[2]


def test_a_few_rows_are_read_as_the_whole_table_is():
    table = open_table({"a": ["03/04/2026", "13/04/2026"], "b": ["01/02/2026", "01/02/2026"]})
    first = table.take(slice(0, 2)).take(np.array([0]))
    assert [first.typed(name)[0] for name in "ab"] == [dt.date(2026, 4, 3), dt.date(2026, 2, 1)]
    with pytest.raises(stayfit.InputError, match='"01/02/2026" in row 1, which is ambiguous'):
        open_table({"b": ["01/02/2026"]}).typed("b")


NUMBERS = [str(number % 70) for number in range(400)]
DAYS = pd.date_range("2020-01-01", periods=400).strftime("%d.%m.%Y").tolist()


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (NUMBERS, 1),
        (NUMBERS, 150),
        (DAYS, 1),
        (["1", "2"] * 200, 1),
        ([f"{n},5" for n in NUMBERS], 1),
    ],
)
def test_a_word_among_numbers_or_dates_is_named(cells, words, tmp_path):
    frame = pl.DataFrame({"a": cells}).with_columns(y="a")
    frame = frame.with_columns(frame["a"].clone().scatter(range(7, 7 + words), "tbd"))
    frame.write_csv(tmp_path / "t.csv", separator=";")
    for form in (frame, tmp_path / "t.csv"):
        with pytest.raises(stayfit.InputError, match=r'"a" .* "tbd" in row 8.*categorical'):
            fit_schema(open_table(form))
        if cells is not DAYS:
            with pytest.raises(stayfit.InputError, match=r'target "a" .* "tbd" in row 8'):
                stayfit.tune(form, target="a", trials=1)


@pytest.mark.parametrize(
    "levels", [["1", "2", "3", "more"], ["007", "12", "13"], ["2010-11", "2011-12", "2012-13"]]
)
def test_levels_that_look_like_numbers_stay_levels(levels):
    assert fit_schema(open_table({"a": levels * 50}))[0].columns[0].levels == tuple(levels)


def test_a_column_that_a_model_read_as_text_heals_and_still_serves_that_model(tmp_path):
    pl.DataFrame({"a": NUMBERS, "b": 1.5}).write_csv(tmp_path / "t.csv")
    old = Schema((Column("a", "text", ("1", "2", "unknown")),))
    table = open_table(tmp_path / "t.csv", kinds=old.kinds)
    assert fit_schema(table)[0].kinds == {"a": "number"}
    assert old.encode(table)[:4, 0].tolist() == [0, 1, 2, 0]


def test_declared_codes_are_levels_in_any_form():
    codes = pl.Series("zip", [1.1, 20, 3] * 20)
    schema = fit_schema(open_table(codes.to_frame()).declare(["ZIP"]))[0]
    assert schema.columns == (Column("zip", "text", ("1.1", "20", "3")),)
    for form in (codes[:3].cast(pl.Float32), ["1.10", "020", "3.0"]):
        assert schema.encode(open_table({"zip": form})).ravel().tolist() == [1, 2, 3]
    written = ["1.1", "20", "3", "N/A"] * 20
    assert fit_schema(open_table({"zip": written}).declare(["zip"]))[0] == schema
    stored = pd.DataFrame({"zip": pd.Categorical(written)})
    assert fit_schema(open_table(stored))[0] == schema


def test_a_target_of_numbers_as_text_is_numbers_and_a_mark_is_no_class():
    numbers = {"a": range(0, 1200, 3), "y": NUMBERS}
    assert stayfit.tune(numbers, target="y", trials=1).model.outcome.task == "regression"
    labels = numbers | {"y": ["no", "yes", "no", "N/A"] * 100}
    assert stayfit.tune(labels, target="y", trials=1).model.classes_.tolist() == ["no", "yes"]


def test_a_duration_as_the_target_is_seconds():
    frame = pd.DataFrame({"a": np.arange(400) % 70, "y": pd.to_timedelta(np.arange(400) % 70, "h")})
    held, written = (stayfit.tune(f, target="y", trials=1).model for f in (frame, as_text(frame)))
    assert held.predict(frame).mean() == pytest.approx(frame["y"].mean().total_seconds(), rel=0.1)
    np.testing.assert_array_equal(held.predict(frame), written.predict(frame))


def test_a_year_of_two_digits_is_not_far_in_the_future():
    now = dt.date.today().year

    def years(*given):
        cells = [f"12/31/{year % 100:02}" for year in given]
        return open_table({"a": cells}).typed("a").dt.year().to_list()

    assert years(now - 75, now - 30, now) == [now - 75, now - 30, now]
    assert years(now - 1, now + 3) == [now - 1, now + 3]
    with pytest.raises(stayfit.InputError, match="a century earlier"):
        years(now - 75, now - 97)


@pytest.mark.parametrize("frequency", ["Y", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h"])
def test_periods_in_parquet_are_those_of_the_frame(frequency, tmp_path):
    frame = pd.DataFrame({"p": pd.period_range("1969-06-03", periods=30, freq=frequency)})
    frame.to_parquet(tmp_path / "t.parquet")
    ours, theirs = (open_table(form).typed("p") for form in (tmp_path / "t.parquet", frame))
    assert ours.dtype != pl.String and ours.to_list() == theirs.to_list()


@pytest.mark.parametrize(("name", "suffix"), [(None, "parquet"), ("key", "parquet"), (None, "csv")])
def test_a_saved_index_is_no_feature_and_is_not_missed(name, suffix, tmp_path):
    frame = pd.DataFrame({"a": np.arange(90) / 7}, pd.Index([*range(30)] * 3, name=name))
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix}")
    assert fit_schema(open_table(path))[0].names == ["a"]
    assert stayfit.check_drift(path, frame).dropped == []


@pytest.mark.parametrize("second", [",Response,Response", ",,Response", "Your id,Why?,Happy?"])
def test_a_surveys_second_header_is_refused(second, tmp_path):
    answers = [f"{7000 + n},{'ab'[n % 2]},{['No', 'Yes'][n % 3 // 2]}" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["id,Q1,Q2", second, *answers]))
    with pytest.raises(stayfit.InputError, match="line 2 is a second header"):
        stayfit.read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_workbooks_stored_numbers_say_nothing_about_its_text(options, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(
            ["abcd", ["1.344", "2,5", 1.344, 0.5], ["12", "3", 2.5, "0,25"]]
        ):
            sheet.write_row(row, 0, cells)
    rows = stayfit.read_table(tmp_path / "t.xlsx", **options).rows()
    assert rows == [(1344, 2.5, 1.344, 0.5), (12, 3, 2.5, 0.25)]


def test_row_hashes_are_those_that_stored_models_rely_on():
    day = dt.datetime(2026, 7, 31, 9, tzinfo=dt.UTC)
    frame = pl.DataFrame({"a": [0.1, None], "b": ["Oslo", "007"], "c": [True, False], "d": day})
    assert row_hashes(open_table(frame), frame.columns).tolist() == [
        9014061899543287728,
        3689937198566632845,
    ]
