"""Start-up, and how a refresh grows with its table.

uv run python benchmarks/scale.py [start | rows | breadth | classes | busy]
"""

import contextlib
import os
import subprocess
import sys
import tempfile

import numpy as np
import polars as pl
from catboost import CatBoostClassifier
from harness import in_process, made_up, print_table, public_table, timed
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss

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


def classes():
    """A first refresh on many classes, beside default LightGBM and CatBoost."""
    rng = np.random.default_rng(7)
    y = rng.integers(300, size=9_000)
    clusters = pl.DataFrame(rng.normal(size=(300, 10))[y] + 0.7 * rng.normal(size=(len(y), 10)))
    letter, facts = public_table("letter")
    tables = {
        "letter": (letter.drop(facts["target"]), letter[facts["target"]].cast(str), 8_000),
        "made up": (clusters, "class " + pl.Series(y).cast(str), 4_500),
    }
    stayfit.refresh(made_up(500, 3), target="y", trials=1)  # compiles and imports
    for name, (x, y, cut) in tables.items():
        train, test = x[:cut].with_columns(y=y[:cut]), x[cut:]
        ours = timed(stayfit.refresh, train, target="y")
        row = {"Table": name, "Rows": cut, "Classes": y.n_unique()}
        row["stayfit"] = log_loss(y[cut:], ours.value.model.predict_proba(test))
        row["stayfit, s"] = ours.cpu
        peers = {
            "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
            "CatBoost": CatBoostClassifier(verbose=0, thread_count=1, allow_writing_files=False),
        }
        if y.n_unique() > 100:
            del peers["CatBoost"]  # its 1,000 rounds take too long
        for peer, model in peers.items():
            seconds = timed(model.fit, x[:cut].to_numpy(), y[:cut].to_numpy()).cpu
            row[peer] = log_loss(y[cut:], model.predict_proba(test.to_numpy()))
            row[f"{peer}, s"] = seconds
        print_table("Log loss on the other rows, and CPU time", [row])


def busy():
    """The default threads against one, while other processes want every core."""
    made_up(60_000, 40).write_parquet("history.parquet")
    command = *COMMAND, "tune", "history.parquet", "--target=y", "--trials=1"
    cores = os.process_cpu_count()
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        seconds = {
            "Default threads": in_process(*command, OMP_NUM_THREADS=str(cores)).wall,
            "One thread": in_process(*command, OMP_NUM_THREADS="1").wall,
        }
    finally:
        for process in others:
            process.kill()
    print_table("Wall-clock seconds on a busy machine", [seconds])


PARTS = {part.__name__: part for part in (start, rows, breadth, classes, busy)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
