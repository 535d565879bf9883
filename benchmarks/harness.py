"""What the benchmarks share: the public tables, a stopwatch, and a printed table."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import stayfit
from stayfit.report.blocks import Grid
from stayfit.report.text import to_markdown

SHARED = Path(os.environ.get("STAYFIT_SHARED", Path(__file__).parents[2] / "shared"))
FLIGHTS = {"target": "late", "task": "binary", "time": "date", "domain": "origin", "positive": True}


def public_table(name, seed=0):
    """A table less its leaks, and its facts. One without a time column is shuffled."""
    if name == "flights":
        return stayfit.flights(), FLIGHTS
    catalog = SHARED / "data/catalog.json"
    if not catalog.exists():
        raise SystemExit("The public tables are absent: set STAYFIT_SHARED to their folder.")
    facts = json.loads(catalog.read_text())[name]
    frame = pl.read_parquet(catalog.parent / facts["file"]).drop(facts["leaks"])
    return frame if facts["time"] else frame.sample(fraction=1, shuffle=True, seed=seed), facts


def made_up(rows, numbers, text=0, seed=0, classes=2):
    """A target that depends on some of the correlated numbers and 200-level text columns."""
    rng = np.random.default_rng(seed)
    shared, odds, columns = rng.normal(size=(3, rows)), np.zeros(rows), {}
    for j in range(numbers):
        columns[f"x{j}"] = x = (0.6 * shared[j % 3] + rng.normal(size=rows)).round(4)
        odds += (np.sin(2 * x) + x * (-1) ** j) / (1 + j) * (j < 12)
    for j in range(text):
        level = (200 * rng.random(rows) ** 2).astype(int)
        columns[f"t{j}"] = pl.Series([f"level {k}" for k in range(200)])[level]
        odds += np.sin(level * (j + 1.0)) / (2 + j)
    if classes == 2:
        y = (odds + rng.logistic(size=rows) > 0).astype(int)
    else:  # each class has weights of its own, which are the same for every seed
        weights = np.random.default_rng(classes).normal(size=(numbers, classes))
        leaning = np.column_stack([columns[f"x{j}"] for j in range(numbers)]) @ weights
        leaning /= np.linalg.norm(weights, axis=0)
        y = (2 * leaning + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return pl.DataFrame(columns).with_columns(y=y)


@dataclass
class Finished:
    output: str
    cpu: float
    wall: float
    peak: float  # MB


# A child inherits its parent's peak memory, so a small process stands between.
_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print("\\n", os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def in_process(*command, **variables):
    """Run a program, and measure it alone."""
    start, launcher = time.perf_counter(), [sys.executable, "-S", "-c", _MEASURE]
    printed = subprocess.check_output([*launcher, *command], text=True, env=os.environ | variables)
    output, _, figures = printed.rstrip().rpartition("\n")
    code, cpu, peak = map(float, figures.split())
    if code not in (0, 3, 4, 5):
        raise SystemExit(f"This failed: {command}")
    return Finished(output.rstrip(), cpu, time.perf_counter() - start, peak / 1024)


@dataclass
class Timed:
    value: object
    cpu: float
    wall: float


def timed(function, *arguments, **options):
    """Call a function, and measure its CPU and wall-clock seconds."""
    cpu, wall = time.process_time(), time.perf_counter()
    value = function(*arguments, **options)
    return Timed(value, time.process_time() - cpu, time.perf_counter() - wall)


def print_table(title, rows):
    """Print rows of dicts as Markdown."""
    print(to_markdown(title, [Grid(rows, most=len(rows))]), flush=True)
