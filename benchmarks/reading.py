"""Reading clean CSV files, beside polars' and pandas' own readers.

Run with: python benchmarks/reading.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import print_table, timed

import stayfit

REPEATS = 7


def tables():
    flights, random = stayfit.flights(), np.random.default_rng(0)
    large = pl.concat([flights] * 20)
    yield "flights, 60,000 × 17", flights
    yield "flights, 1,200,000 × 17", large
    seconds = pl.Series(random.integers(0, 86_400, len(large)))
    yield (
        "the same with keys, timestamps and quoted text",
        large.with_columns(
            pl.col("date").cast(pl.Datetime) + pl.duration(seconds=seconds),
            key="K" + pl.int_range(len(large)).cast(pl.String),
            route=pl.col("origin") + ", " + pl.col("dest"),
        ),
    )
    yield "numbers, 200,000 × 50", pl.DataFrame(random.normal(size=(200_000, 50)).round(5))
    yield "numbers, 2,000 × 5,000", pl.DataFrame(random.normal(size=(2_000, 5_000)).round(5))


def measure(path):
    """The least time of each reader, taking turns so that all meet the same load."""
    readers = {"stayfit": stayfit.read_table, "polars": pl.read_csv}
    runs = {name: [] for name in readers}
    for _ in range(REPEATS):
        for name, reader in readers.items():
            run = timed(reader, path)
            runs[name].append((run.cpu, run.wall))
    ours, theirs = (np.min(runs[name], axis=0) for name in readers)
    return {
        "MB": round(path.stat().st_size / 1e6),
        "stayfit, CPU s": ours[0],
        "× polars, CPU": ours[0] / theirs[0],
        "× polars, wall": ours[1] / theirs[1],
        "× pandas, CPU": ours[0] / timed(pd.read_csv, path).cpu,
    }


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in tables():
            frame.write_csv(path := Path(folder, "table.csv"))
            assert stayfit.read_table(path).equals(frame)
            rows.append({"table": name} | measure(path))
    print_table("Reading a clean CSV", rows)


if __name__ == "__main__":
    main()
