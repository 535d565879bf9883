"""Files as their publishers saved them, against model-labelled expectations."""

import json

import polars as pl
import pytest

from stayfit import InputError, read_table


def kind(series):
    if series.dtype.is_numeric():
        return "number"
    return {pl.String: "text", pl.Boolean: "boolean"}.get(series.dtype.base_type(), "date")


def differences(frame, expected):
    wanted = {column["name"]: column["kind"] for column in expected["columns"] if column["name"]}
    found = {s.name: "empty" if s.null_count() == len(s) else kind(s) for s in frame}
    assert list(found) == list(wanted)
    return set(found.items()) - set(wanted.items()), len(frame) - expected["rows"]


def test_each_real_file_is_read_or_refused_as_expected(shared):
    folder = shared / "files"
    for name, expected in json.loads((folder / "expected.json").read_text("utf-8"))[
        "files"
    ].items():
        if expected["expect"] == "read":
            assert differences(read_table(folder / name), expected) == (set(), 0), name
            continue
        with pytest.raises(InputError, match="--sheet" if "sheets" in expected else "header"):
            read_table(folder / name)
        for sheet, table in expected.get("sheets", {}).items():
            frame = read_table(folder / name, sheet=sheet)
            assert differences(frame, table) == (set(), 0), (name, sheet)
