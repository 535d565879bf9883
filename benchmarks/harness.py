"""What the benchmarks share: the public tables, a stopwatch, and a printed table."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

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
