import json
import os
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings

import stayfit
from stayfit.cli import main

SHARED = Path(os.environ.get("STAYFIT_SHARED", Path(__file__).parents[2] / "shared"))

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "FLWR_TELEMETRY_ENABLED": "0"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public tables and sample files, which is no part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the public tables are absent: set STAYFIT_SHARED to their folder")
    return SHARED


@pytest.fixture(scope="session")
def public_table(shared):
    """A function from a public table's name to its frame, less its leaks, and its facts."""
    catalog = json.loads((shared / "data/catalog.json").read_text())

    def read(name):
        facts = catalog[name]
        return pl.read_parquet(shared / "data" / facts["file"]).drop(facts["leaks"]), facts

    return read


@pytest.fixture(scope="session")
def flights():
    return stayfit.flights()


@dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return Finished(code, *capsys.readouterr())

    return run
