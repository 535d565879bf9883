"""A file that is scored in parts gives what it gives when it is scored whole."""

from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from samples import blank, untimed

import stayfit
from stayfit.table import parts

ROWS = 3_000


def dated(count, seed):
    """The first half's dates could have either the day or the month first."""
    days = [
        date(2026, 1 + n % 12, 1) + timedelta(n % (12 if 2 * n < count else 28))
        for n in range(count)
    ]
    return untimed(count, seed).with_columns(due=pl.Series(days))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, options = tmp_path_factory.mktemp("model") / "m.stayfit", {"space": {"rounds": [10]}}
    stayfit.refresh(dated(900, 0), target="y", trials=1, rules=False, **options).model.save(path)
    return path


@pytest.fixture(scope="module")
def rows():
    """With columns that are only passed on, and whose type shows only late."""
    number = pl.int_range(ROWS)
    return (
        dated(ROWS, 1)
        .drop("y")
        .with_columns(
            pl.col("due").dt.to_string("%d/%m/%Y"),
            note=pl.when(number % 3 == 0).then(pl.lit('two\n"lines"; café')),
            code=pl.when(number == ROWS - 5).then(pl.lit("x1")).otherwise(number.cast(str)),
            price=pl.when(number == ROWS - 5).then(pl.lit("0.25")).otherwise(number.cast(str)),
            late=pl.when(number > ROWS - 5).then(number),
        )
    )


@pytest.fixture
def in_parts(monkeypatch):
    def start():
        for name, size in (("PART_CELLS", 3_000), ("PART_BYTES", 30_000), ("SAMPLE_CELLS", 12_000)):
            monkeypatch.setattr(parts, name, size)

    return start


def write(rows, name, encoding="utf-8"):
    if name.endswith("parquet"):
        rows.write_parquet(name, row_group_size=700)
        return
    text = f"Scores for July\n\n{rows.write_csv(separator=';')}\nSource: the warehouse\n"
    Path(name).write_text(text, encoding)


@pytest.mark.parametrize(
    ("name", "encoding", "out"),
    [
        ("in.parquet", None, "out.parquet"),
        ("in.parquet", None, "out.csv"),
        ("in.csv", "utf-8-sig", "out.parquet"),
        ("in.csv", "cp1252", "out.tsv"),
        ("in.csv", "utf-16", "out.csv"),
    ],
)
def test_parts_give_the_same_file(cli, model, rows, in_parts, name, encoding, out):
    write(rows, name, encoding)
    arguments = "predict", model, name, "--reasons", 1, "--no-check", "--out"
    assert cli(*arguments, f"whole-{out}").code == 0
    in_parts()
    with parts.Scratch() as scratch:
        opened = parts.open_parts(parts.File(Path(name)), {}, scratch)
        assert len([*opened.read()]) > 4 and len(opened.sample) < opened.rows == ROWS
    assert cli(*arguments, out).out == f"Scored 3,000 rows: {out}\n"
    if out.endswith("parquet"):
        found, whole = pl.read_parquet(out), pl.read_parquet(f"whole-{out}")
        assert found.schema == whole.schema and found.equals(whole)
    else:
        assert Path(out).read_bytes() == Path(f"whole-{out}").read_bytes()


@pytest.mark.parametrize("name", ["in.parquet", "in.csv"])
def test_a_bad_cell_late_in_the_file_is_placed_and_nothing_is_printed(
    cli, model, rows, in_parts, name
):
    write(rows.with_columns(rows["b"].cast(pl.String).scatter(2_900, "many")), name)
    whole = cli("predict", model, name)
    in_parts()
    run = cli("predict", model, name)
    assert (run.code, run.out, run.err) == (2, "", whole.err) and "in row 2,901" in run.err


def test_a_short_row_late_in_the_file_is_placed(cli, model, rows, in_parts):
    lines = rows.drop("note").write_csv().splitlines()
    Path("in.csv").write_text("\n".join([*lines[:2_500], "1,2,3", *lines[2_500:]]))
    in_parts()
    assert "line 2,501 has 3 cells" in cli("predict", model, "in.csv").err


@pytest.mark.parametrize("name", ["in.parquet", "in.csv"])
def test_a_broken_column_is_still_found(cli, model, rows, in_parts, name):
    write(blank(rows, "a"), name)
    in_parts()
    run = cli("predict", model, name, "--out", "out.csv")
    assert run.code == 3 and '"a"' in run.err and not Path("out.csv").exists()


def test_only_a_large_file_needs_a_temporary_folder(cli, model, rows, in_parts, monkeypatch):
    write(rows, "in.csv")
    monkeypatch.setattr("tempfile.tempdir", "absent")
    assert cli("predict", model, "in.csv", "--no-check").code == 0
    in_parts()
    run = cli("predict", model, "in.csv", "--no-check")
    assert run.code == 2 and "TMPDIR" in run.err
