"""Start-up, and how a refresh grows with its table.

uv run python benchmarks/scale.py [start | rows | breadth]
"""

import contextlib
import sys
import tempfile

import numpy as np
import polars as pl
from harness import in_process, made_up, print_table, timed

import stayfit

COMMAND = sys.executable, "-m", "stayfit"


def start():
    def least(*command):
        return min(in_process(*command).wall for _ in range(5))

    cold, warm = (in_process(*COMMAND, "demo", NUMBA_CACHE_DIR="cache") for _ in range(2))
    row = {
        "--help": least(*COMMAND, "--help"),
        "import lightgbm": least(sys.executable, "-c", "import lightgbm"),
    }
    row |= {
        "demo, first run": cold.wall,
        "demo, later": warm.wall,
        "demo, peak MB": round(cold.peak),
    }
    print_table("Wall-clock seconds", [row])


def rows():
    found = []
    for count in (100_000, 1_000_000):
        made_up(count, 50).write_parquet("history.parquet")
        made_up(count // 10, 50, seed=1).write_parquet("batch.parquet")
        stayfit.refresh(made_up(20_000, 50, seed=2), target="y", trials=1).model.save("old.stayfit")
        run = in_process(
            *COMMAND,
            "refresh",
            "history.parquet",
            "--batch=batch.parquet",
            "--baseline=old.stayfit",
        )
        size = count * 50 * 8 / 2**20
        found.append(
            {
                "Rows": count,
                "CPU s": run.cpu,
                "Peak MB": round(run.peak),
                "Times the table": run.peak / size,
            }
        )
    print_table("stayfit refresh on 50 columns", found)


def breadth():
    def seconds(columns=20, levels=20, domains=20):
        rng = np.random.default_rng(0)
        codes = {"level": levels, "zone": domains}
        text = {
            name: "k" + pl.Series(rng.integers(n, size=20_000)).cast(str)
            for name, n in codes.items()
        }
        data = made_up(20_000, columns).with_columns(**text)
        options = {"target": "y", "domain": "zone", "trials": 4}
        old = stayfit.refresh(data[:10_000], **options).model
        return timed(stayfit.refresh, data, batch=data[:2_000], baseline=old, **options).cpu

    base = seconds()
    print_table(
        "CPU time of a refresh with 200 in place of 20",
        [{k: seconds(**{k: 200}) / base for k in ("columns", "levels", "domains")}],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in sys.argv[1:] or ("start", "rows", "breadth"):
            {"start": start, "rows": rows, "breadth": breadth}[part]()
