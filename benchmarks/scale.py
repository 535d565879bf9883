"""Start-up, one row at a time, and how a refresh grows with its table.

uv run python benchmarks/scale.py [start | serve | rows | breadth]
"""

import contextlib
import sys
import tempfile
import timeit

import lightgbm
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


def serve():
    """A tied model, with two sets of trees, beside LightGBM with as many as its newer set."""
    data = stayfit.flights().drop("date")
    old = stayfit.tune(data[:20_000], target="late", trials=1).model
    model = stayfit.tune(data, baseline=old, trials=1).model
    frame = (
        data.drop("late")
        .to_pandas()
        .astype(dict.fromkeys(["origin", "dest", "carrier"], "category"))
    )
    params = {name: model.info["params"][name] for name in ("learning_rate", "num_leaves")}
    peer = lightgbm.LGBMClassifier(
        n_estimators=model.info["params"]["rounds"], verbosity=-1, n_jobs=1, **params
    )
    peer.fit(frame, data["late"].to_numpy())
    cases = {"one row": (data.row(0, named=True), frame[:1], 200), "60,000 rows": (frame, frame, 1)}
    rows = []
    for name, (ours, theirs, number) in cases.items():
        calls = lambda x=ours: model.predict(x), lambda x=theirs: peer.predict_proba(x)
        own, other = (min(timeit.repeat(call, number=number, repeat=7)) / number for call in calls)
        rows.append(
            {
                "Input": name,
                "stayfit, ms": 1e3 * own,
                "LightGBM, ms": 1e3 * other,
                "Ratio": other / own,
            }
        )
    print_table("Model.predict", rows)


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
        for part in sys.argv[1:] or ("start", "serve", "rows", "breadth"):
            {"start": start, "serve": serve, "rows": rows, "breadth": breadth}[part]()
