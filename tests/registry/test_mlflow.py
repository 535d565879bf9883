"""The flavour and the registry, on MLflow with SQLite."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import lightgbm
import numpy as np
import polars as pl
import pytest
from samples import shuffled, untimed

import stayfit

mlflow = pytest.importorskip("mlflow")

QUICK = {"target": "y", "trials": 1, "rules": False, "space": {"rounds": [30]}}
FLAGS = ["--target", "y", "--trials", 1, "--no-rules", "--max-leaves", 1000, "--register", "churn"]
SAVED = Path(__file__).parents[1] / "model/saved/v1"


@pytest.fixture(scope="module")
def run():
    return stayfit.refresh(untimed(800), **QUICK)


@pytest.fixture(scope="module")
def rows():
    """With whole numbers, blanks and an unseen level, which a strict signature would refuse."""
    rows = untimed(20, 1).drop("y").with_columns(pl.col("c").cast(pl.Int64))
    return rows.with_columns(
        rows["a"].scatter(0, None), rows["region"].scatter([1, 2], [None, "x"])
    )


def aliases(registry):
    return {name: int(v) for name, v in registry.get_registered_model("churn").aliases.items()}


def test_a_logged_model_comes_back_by_each_uri_and_as_a_pyfunc(registry, run, rows):
    logged = stayfit.mlflow.log_model(run, name="scorer", registered_model_name="churn")
    assert mlflow.active_run() is None
    for uri in (logged.model_uri, f"runs:/{logged.run_id}/scorer", "models:/churn/1"):
        assert stayfit.mlflow.load_model(uri).id == stayfit.load(uri).id == run.model.id
    served = mlflow.pyfunc.load_model(logged.model_uri)
    assert served.metadata.signature.inputs.input_names() == [*run.model.feature_names_in_]
    found = served.predict(rows.to_pandas())
    assert [*found] == served.metadata.signature.outputs.input_names()
    assert found["prediction"].tolist() == run.model.predict(rows).tolist()
    assert (found[["probability_no", "probability_yes"]] == run.model.predict_proba(rows)).all(None)


def test_a_served_model_gives_labels_and_probabilities(run, rows, tmp_path):
    stayfit.mlflow.save_model(run, tmp_path / "model")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = ["models", "serve", "-m", "model", "--env-manager", "local", "-h", "127.0.0.1"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *serve, "-p", str(port)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        start_new_session=True,
    )
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=90
        ) as client:
            for _ in range(900):
                try:
                    client.get("/ping")
                    break
                except httpx.TransportError:
                    assert server.poll() is None
                    time.sleep(0.1)
            answer = client.post("/invocations", json={"dataframe_records": rows.to_dicts()})
            bad = [rows.row(3, named=True) | {"b": "many"}]
            refusal = client.post("/invocations", json={"dataframe_records": bad})
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    found = pl.DataFrame(answer.json()["predictions"])
    assert found["prediction"].to_list() == run.model.predict(rows).tolist()
    np.testing.assert_allclose(found[:, 1:], run.model.predict_proba(rows), rtol=0, atol=1e-9)
    assert refusal.status_code == 400 and "many" in refusal.text


def test_only_a_pass_moves_the_champion_and_moving_it_back_rolls_back(registry, cli):
    untimed(800).write_csv("june.csv")
    pl.concat([untimed(800), untimed(2500, 1)]).write_csv("july.csv")
    champion = ["--baseline", "models:/churn@champion"]
    assert "is now version 1." in cli("refresh", "june.csv", *FLAGS, "--out", "june").out
    passed = cli("refresh", "july.csv", *FLAGS, *champion, "--json")
    assert json.loads(passed.out)["verdict"] == "pass" and "@previous is version 1." in passed.err
    assert aliases(registry) == {"champion": 2, "previous": 1}
    logged = registry.get_run(registry.get_model_version("churn", 2).run_id)
    assert logged.data.metrics["candidate_loss"] == pytest.approx(
        json.loads(passed.out)["comparison"]["metrics"]["candidate_loss"]
    )
    assert "report.html" in [file.path for file in registry.list_artifacts(logged.info.run_id)]

    shuffled(untimed(800, 2), "y").write_csv("noise.csv")
    failed = cli("refresh", "noise.csv", *FLAGS, "--exit-zero")
    assert (
        "champion stays" in failed.out and mlflow.last_active_run().data.tags["verdict"] != "pass"
    )
    assert len(registry.search_model_versions()) == 2 and aliases(registry)["champion"] == 2

    registry.set_registered_model_alias("churn", "champion", 1)
    scored = cli("predict", "models:/churn@champion", "june.csv")
    assert scored.code == 0 and scored.out == cli("predict", "june/model.stayfit", "june.csv").out


def test_a_model_that_was_not_gated_against_the_champion_does_not_replace_it(registry, run):
    assert stayfit.mlflow.register(run, "churn").promoted
    second = stayfit.mlflow.register(run, "churn")
    assert not second.promoted and "not this run's baseline" in str(second)
    assert aliases(registry) == {"champion": 1, "challenger": 2}


def test_another_librarys_registered_model_is_a_baseline_unless_it_is_a_pickle(registry):
    rows = untimed(400, task="regression").drop("region")
    booster = lightgbm.train(
        {"verbose": -1}, lightgbm.Dataset(rows[:, :4].to_pandas(), rows["y"].to_numpy()), 3
    )
    with mlflow.start_run():
        uri = mlflow.lightgbm.log_model(booster, name="old", pip_requirements=[]).model_uri
        code = mlflow.pyfunc.log_model(name="code", python_model=lambda x: x, pip_requirements=[])
    assert stayfit.compare(rows, baseline=uri, candidate=booster, target="y").regressed == 0
    with pytest.raises(stayfit.InputError, match="load it in Python"):
        stayfit.explain(code.model_uri, rows)


def test_another_librarys_champion_is_replaced_only_by_a_model_gated_against_it(registry):
    rows = untimed(900, task="regression").drop("region")
    data = lightgbm.Dataset(rows[:300, :4].to_pandas(), rows["y"][:300].to_numpy())
    champion, other = (lightgbm.train({"verbose": -1}, data, rounds) for rounds in (3, 1))
    with mlflow.start_run():
        mlflow.lightgbm.log_model(
            champion, name="old", pip_requirements=[], registered_model_name="m"
        )
    mlflow.MlflowClient().set_registered_model_alias("m", "champion", "1")
    for baseline, promoted in ((other, False), ("models:/m@champion", True)):
        run = stayfit.refresh(rows, target="y", baseline=baseline, trials=1, rules=False)
        assert run.verdict == "pass" and stayfit.mlflow.register(run, "m").promoted == promoted


def test_a_relational_model_is_kept_but_not_served(tmp_path):
    model = stayfit.load(SAVED / "linked.stayfit")
    stayfit.mlflow.save_model(model, tmp_path / "model")
    assert [*mlflow.models.Model.load(tmp_path / "model").flavors] == ["stayfit"]
    assert stayfit.mlflow.load_model(tmp_path / "model").id == model.id


def test_bad_names_are_refused_before_any_work(registry, cli):
    absent = cli("predict", "models:/churn@champion", "rows.csv")
    assert absent.code == 2 and "models:/churn@champion" in absent.err
    misnamed = cli("refresh", "absent.csv", "--register", "models:/churn")
    assert misnamed.code == 2 and "cannot name a registered model" in misnamed.err
