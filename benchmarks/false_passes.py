"""How often `refresh` passes a bad candidate or fails a good one, end to end.

    uv run python benchmarks/false_passes.py [degraded | honest]

The tables are made up, so the truth comes from 30,000 fresh rows. A false pass has a true loss of
at least 1.05 times the baseline's. Honest candidates are hardly ever that bad, so a low learning
rate degrades them, and is steered from run to run to keep them just past that boundary.
The old model in the sum would hide that, so each either has no tie or also loses a column.

Baselines of format 1 are trained by the release that wrote it, which is taken from git.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from harness import in_process, print_table

import stayfit

FORMAT_1_COMMIT = "26a9f59"
MARGIN, AIM, FRESH = 0.05, 1.06, 30_000
RUNS = {1_000: 32, 10_000: 10}  # by the rows of the history
BASELINES = ("stayfit", "foreign", "format 1", "foreign ancestor", "format 1 ancestor")
QUICK = {"trials": 1, "rules": False}
FEATURES = [f"x{j}" for j in range(6)]

TRAIN_FORMAT_1 = """
import pathlib, sys, stayfit
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.parquet")):
    time = "t" if "timed" in path.stem.split("-") else None
    run = stayfit.refresh(path, target="y", time=time, trials=1, rules=False)
    run.model.save(path.with_suffix(".stayfit"))
"""


def draw(rows, seed, timed):
    """Even seeds give two classes, and odd ones numbers."""
    rng = np.random.default_rng([seed, rows])
    x = rng.normal(size=(rows, len(FEATURES)))
    signal = 1.5 * x[:, 0] - x[:, 1] + x[:, 2] * x[:, 3] + np.sin(2 * x[:, 4])
    noisy = signal + rng.logistic(size=rows)
    frame = pl.DataFrame(x, FEATURES).with_columns(y=noisy if seed % 2 else (noisy > 0.5) * 1)
    return frame.with_columns(t=np.arange(rows) // 5) if timed else frame


def true_loss(model, fresh):
    y = fresh["y"].to_numpy()
    rows = fresh if isinstance(model, stayfit.Model) else fresh[FEATURES].to_pandas()
    if y.dtype.kind == "f":
        return np.mean((y - model.predict(rows)) ** 2)
    return -np.mean(np.log(model.predict_proba(rows)[np.arange(len(y)), y]))


def first_rows(history):
    return history[: len(history) // 2]


def train_format_1(folder):
    """Write a model of format 1 for every history that a run will use."""
    root = Path(__file__).parents[1]
    source = subprocess.check_output(["git", "-C", root, "archive", FORMAT_1_COMMIT, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    for (rows, runs), timed in product(RUNS.items(), (False, True)):
        for seed in range(runs):
            path = format_1_path(folder, rows, seed, timed).with_suffix(".parquet")
            first_rows(draw(rows, seed, timed)).write_parquet(path)
    in_process(sys.executable, "-c", TRAIN_FORMAT_1, folder, PYTHONPATH=f"{folder}/src")


def format_1_path(folder, rows, seed, timed):
    return Path(folder, f"{rows}-{seed}-{'timed' if timed else 'plain'}.stayfit")


def baseline_for(kind, history, seed, folder):
    """A baseline trained on half the history, and the options that tell `refresh` about it.

    An ancestor is followed by one refresh, on three quarters of the history.
    """
    timed, first = "t" in history.columns, first_rows(history)
    options = {"target": "y", "time": "t" if timed else None}
    if kind == "stayfit":
        return stayfit.refresh(first, **options, **QUICK).model, options
    told = options
    if kind.startswith("format 1"):
        model = stayfit.load(format_1_path(folder, len(history), seed, timed))
    else:
        learner = lightgbm.LGBMRegressor if seed % 2 else lightgbm.LGBMClassifier
        model = learner(num_leaves=8, verbose=-1, n_jobs=1)
        model.fit(first[FEATURES].to_pandas(), first["y"].to_numpy())
        if seed % 4 < 2:  # half the owners know what their model was trained on
            told = options | {"baseline_until": first["t"].max() if timed else len(first)}
    if kind.endswith("ancestor"):
        later = history[: 3 * len(history) // 4]
        return stayfit.refresh(later, baseline=model, **told, **QUICK).model, options
    return model, told


def outcomes(degrade, folder):
    """A row per refresh: its verdict, and its true loss over the baseline's."""
    found = []
    for (rows, runs), timed, kind in product(RUNS.items(), (False, True), BASELINES):
        rates = defaultdict(lambda: 0.05)
        for seed in range(runs if degrade else runs // 3):
            history, fresh = draw(rows, seed, timed), draw(FRESH, seed, timed)
            baseline, options = baseline_for(kind, history, seed, folder)
            tied = seed // 4 % 2
            way = seed % 2, tied
            if degrade:
                space = {"learning_rate": [rates[way]], "num_leaves": [8], "rounds": [30]}
                options = options | {"space": space, "trials": 1}
                options |= {"ignore": "x4"} if tied else {"penalty": 0}
            run = stayfit.refresh(history, baseline=baseline, rules=False, **options)
            ratio = true_loss(run.model, fresh) / true_loss(baseline, fresh)
            rates[way] = min(rates[way] * np.exp(np.clip(4 * (ratio - AIM), -0.7, 0.7)), 0.3)
            case = {"Rows": rows, "time": timed, "Baseline": kind}
            found.append(case | {"verdict": run.verdict, "ratio": ratio})
        print(rows, timed, kind, file=sys.stderr)
    return pl.DataFrame(found)


def summarise(title, runs, *figures):
    for keys in (["Rows", "time"], ["Baseline"]):
        print_table(title, runs.group_by(keys, maintain_order=True).agg(*figures).to_dicts())
    print_table(f"{title}, in all", runs.select(*figures).to_dicts())


def degraded(folder):
    bad = outcomes(True, folder).filter(pl.col("ratio") >= 1 + MARGIN)
    passes = (pl.col("verdict") == "pass").sum().alias("False passes")
    figures = pl.len().alias("Runs"), pl.median("ratio").alias("Median true ratio"), passes
    summarise("Candidates that are truly 5% worse, or more", bad, *figures)


def honest(folder):
    good = outcomes(False, folder).filter(pl.col("ratio") <= 1)
    counts = [(pl.col("verdict") == verdict).sum().alias(verdict) for verdict in ("pass", "fail")]
    summarise("Candidates that are truly no worse", good, pl.len().alias("Runs"), *counts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train_format_1(scratch)
        for part in sys.argv[1:] or ("degraded", "honest"):
            {"degraded": degraded, "honest": honest}[part](scratch)
