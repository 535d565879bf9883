"""Every kind of frame gives the same features."""

import subprocess
import sys
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table

FRAME = pl.DataFrame(
    {
        "whole": [1, None, 3] * 12,
        "real": [0.5, -2.0, None] * 12,
        "flag": [True, None, False] * 12,
        "text $ '東": [None, "007", "b"] * 12,
        "day": [date(2026, 7, 31), None, date(2025, 1, 2)] * 12,
        "moment": [datetime(2026, 7, 31, 23), datetime(2026, 1, 1, 1), None] * 12,
    }
)
SCHEMA = fit_schema(open_table(FRAME))[0]
TEXT = "text $ '東"


def zoned():
    return FRAME.with_columns(pl.col("moment").dt.replace_time_zone("America/New_York"))


FORMS = {
    "lazy": FRAME.lazy,
    "polars categorical": lambda: FRAME.cast({TEXT: pl.Categorical, "real": pl.Float32}),
    "polars decimal": lambda: FRAME.cast({TEXT: pl.Enum(["b", "007"]), "real": pl.Decimal(9, 2)}),
    "polars zoned": zoned,
    "arrow": FRAME.to_arrow,
    "arrow dictionary": lambda: FRAME.cast({TEXT: pl.Categorical}).to_arrow(),
    "arrow chunks": lambda: pa.concat_tables([FRAME[:5].to_arrow(), FRAME[5:].to_arrow()]),
    "pandas": FRAME.to_pandas,
    "pandas zoned": lambda: zoned().to_pandas(),
    "pandas objects": lambda: FRAME.to_pandas().astype(object),
    "pandas nullable": lambda: FRAME.to_pandas().convert_dtypes(),
    "pandas arrow": lambda: FRAME.to_pandas(use_pyarrow_extension_array=True),
    "pandas categorical": lambda: FRAME.to_pandas().astype("category"),
    "pandas repeated index": lambda: FRAME.to_pandas().set_axis([7, 7, 1] * 12),
    "pandas two-level index": lambda: FRAME.to_pandas().set_index(["whole", "day"], drop=False),
    "dicts": FRAME.to_dicts,
    "columns": lambda: FRAME.to_dict(as_series=False),
}


def assert_same_features(table):
    assert tuple(replace(c, zone=None) for c in fit_schema(table)[0].columns) == SCHEMA.columns
    np.testing.assert_array_equal(SCHEMA.encode(table), SCHEMA.encode(open_table(FRAME)))


def test_the_features_are_the_cells():
    first = SCHEMA.encode(open_table(FRAME))[0]
    np.testing.assert_array_equal(first[:7], [1, 0.5, 1, np.nan, 2026, 7, 31])


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_of_any_library_gives_the_same_features(form):
    assert_same_features(open_table(FORMS[form]()))


@pytest.mark.parametrize("form", ["lazy", "polars zoned"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_gives_the_same_features_as_its_frame(tmp_path, form, suffix):
    getattr(FORMS[form]().lazy().collect(), f"write_{suffix}")(path := tmp_path / f"t.{suffix}")
    assert_same_features(open_table(path))
    assert_same_features(open_table(path, kinds=SCHEMA.kinds))


def test_a_pandas_category_with_no_values_is_all_missing():
    frame = pd.DataFrame({"a": pd.Categorical([None, None])})
    assert open_table(frame).column("a").to_list() == [None, None]


def test_pandas_needs_no_pyarrow(tmp_path):
    FRAME.write_parquet(tmp_path / "t.parquet")
    script = """
import sys
sys.modules["pyarrow"] = None
import numpy as np, pandas as pd, polars as pl
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table
table = open_table(sys.argv[1])
schema, frame = fit_schema(table)[0], pd.DataFrame(table.frame.to_dicts())
for form in frame, frame.convert_dtypes(), frame.astype("category"):
    np.testing.assert_array_equal(schema.encode(open_table(form)), schema.encode(table))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "t.parquet"], check=True)
