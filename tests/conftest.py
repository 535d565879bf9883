import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings

import stayfit
from stayfit.cli import main

SHARED = Path(os.environ.get("STAYFIT_SHARED", Path(__file__).parents[2] / "shared"))

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "FLWR_TELEMETRY_ENABLED": "0"}

# A background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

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


@pytest.fixture(scope="session")
def empty_registry(tmp_path_factory):
    """MLflow's database, whose tables take a while to make."""
    mlflow = pytest.importorskip("mlflow")
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{path}").search_registered_models()
    return path


@pytest.fixture
def registry(empty_registry, tmp_path, monkeypatch):
    """A client of an empty MLflow on SQLite, which this process and its children use."""
    import mlflow

    uri = f"sqlite:///{shutil.copy(empty_registry, tmp_path)}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("test", str(tmp_path / "files")))
    yield mlflow.MlflowClient()
    mlflow.set_experiment(experiment_id="0")
    mlflow.set_tracking_uri(None)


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
