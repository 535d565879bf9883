"""Files in saved/v1 are as the first release wrote them, after three rounds. Never rewrite them."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import stayfit
from stayfit.federation.declaration import read_declaration
from stayfit.federation.ledger import Ledger
from stayfit.federation.moderator import Moderator
from stayfit.federation.settings import Training
from stayfit.federation.simulation import InProcess
from stayfit.federation.site import Consent, Site
from stayfit.table.table import open_table


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(Path(__file__).parent / "saved/v1", tmp_path / "v1")


def tables(saved):
    return {name: saved / f"{name}.csv" for name in ("north", "south")}


def test_a_stored_network_scores_the_same_and_is_a_starting_point(saved):
    model, rows = stayfit.load(saved / "model.stayfit"), pl.read_csv(saved / "north.csv").head(5)
    expected = json.loads((saved / "chances.json").read_text())
    assert model.predict_proba(rows)[:, 1] == pytest.approx(expected, abs=1e-12)
    still = stayfit.federate(
        tables(saved), target="y", baseline=model, rounds=1, learning_rate=1e-6
    )
    assert still.model.predict_proba(rows)[:, 1] == pytest.approx(expected, abs=1e-3)


def test_a_folder_resumes_and_its_sites_spend_no_more(saved):
    declaration, members = read_declaration(saved / "schema.json"), {}
    for name, path in tables(saved).items():
        rows = open_table(path, kinds=declaration.schema.kinds)
        ledger = Ledger.open(saved / f"{name}.ledger.json")
        members[name] = Site(rows, declaration, Consent(new_release=True), ledger)
    before = (saved / "south.ledger.json").read_bytes()
    moderator = Moderator(InProcess(members, {"south": [5]}), declaration, Training(rounds=5))
    moderator.resume(saved / "checkpoint.json")
    moderator.run()
    history = moderator.state.history
    assert [row["replaced"] for row in history] == [[]] * 4 + [["south"]]
    assert history[3]["loss"] < 1.2 * history[2]["loss"]
    assert (saved / "south.ledger.json").read_bytes() == before


def test_a_simulation_resumes_in_the_middle_of_an_absence(saved):
    given = {"target": "y", "absent": {"south": [3, 4]}, "checkpoint": saved / "simulation.json"}
    run = stayfit.federate(tables(saved), rounds=5, **given)
    assert run.table["present"].to_list() == [2, 2, 1, 1, 2]
    assert run.table["score"][-1] > 0.9
