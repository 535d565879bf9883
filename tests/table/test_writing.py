import csv
import io
from datetime import timedelta

import polars as pl
import pytest

from stayfit.table import writing
from stayfit.table.writing import as_text, write_table

FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "-1-A1"]
HARMLESS = ["-1", "-1.5e-07", "+7", "-1.234,5", "-£3", "-5%", "-", "a=b", "a;b", 'say "hi"\nthen']


def parsed(frame, separator=",", split_at=None):
    text = io.StringIO("".join(as_text(frame, separator)), newline="")
    return list(csv.reader(text, delimiter=split_at or separator))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_is_written_as_text_in_a_cell_and_in_a_heading(formula, separator, dtype):
    frame = pl.DataFrame({formula: pl.Series([formula], dtype=dtype)})
    for (cell,) in parsed(frame, separator):
        assert cell[0] == "'"
        assert cell.replace("'", "") == formula.replace("'", "")


def test_each_column_keeps_its_own_cells_where_only_some_are_formulas():
    frame = pl.DataFrame({"a": ["x", None, "=1"], "n": [1, 2, 3], "b": ["@2", "-3", None]})
    assert parsed(frame)[1:] == [["x", "1", "'@2"], ["", "2", "-3"], ["'=1", "3", ""]]


def test_a_formula_stays_text_where_a_spreadsheet_splits_at_semicolons():
    assert parsed(pl.DataFrame({"a": ["x;=1+1;y"]}), split_at=";")[1] == ["x", "'=1+1", "y"]


def test_numbers_and_plain_text_are_unchanged():
    frame = pl.DataFrame({"a": HARMLESS, "b": -2.5})
    assert parsed(frame)[1:] == [[cell, "-2.5"] for cell in HARMLESS]


def test_a_terminal_gets_no_control_characters():
    assert "\x1b" not in "".join(as_text(pl.DataFrame({"\x1b[2J": ["\x1b[2J"]}), terminal=True))


def test_types_that_csv_lacks_are_spelt_out():
    frame = pl.DataFrame({"a": [[1, 2]], "b": [{"c": 1}], "d": [timedelta(hours=1)]})
    assert parsed(frame)[1] == ["[1, 2]", "{'c': 1}", "1:00:00"]


def test_blocks_join_to_the_whole_table(flights, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "BLOCK_CELLS", 100_000)
    write_table(flights, tmp_path / "t.csv", overwrite=False)
    assert (tmp_path / "t.csv").read_bytes() == flights.write_csv().encode()
