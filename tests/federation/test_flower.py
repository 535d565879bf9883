import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest

import stayfit
from stayfit import InputError

pytest.importorskip("stayfit.federation.flower", exc_type=stayfit.StayfitError)

import httpx

from stayfit.federation.flower.folder import Folder, create
from stayfit.federation.flower.link import FlowerTransport, _until
from stayfit.federation.flower.node import Connection
from stayfit.federation.messages import from_bytes
from stayfit.federation.moderator import Moderator
from stayfit.federation.settings import Training

PATIENCE = 120  # seconds for any one thing to happen, on a busy machine

# A site that stops in the middle of a round: it has the model, and has not yet replied.
STALLING = """
import sys, time
from stayfit.cli import main
from stayfit.federation.site import Site

answer = Site.answer
def stalling(site, request):
    if request["task"] == "train" and request["round"] >= 3:
        print("Stalled.", file=sys.stderr, flush=True)
        time.sleep(600)
    return answer(site, request)

Site.answer = stalling
main()
"""


@pytest.fixture
def folder(tmp_path, declaration, sites):
    folder = Folder(tmp_path / "federation")
    create(folder, declaration, list(sites))
    return folder


@pytest.fixture
def link(folder):
    """A listening moderator's link, and its address."""
    link = FlowerTransport(folder, lambda line: None, deadline=PATIENCE, wait=PATIENCE, pause=0)
    with link.listening("127.0.0.1", 0) as port:
        yield link, f"127.0.0.1:{port}"


def test_init_keeps_keys_private_and_replaces_nothing_unasked(cli, trees, tmp_path):
    trees().write_csv("sample.csv")
    init = ["federate", "init", "sample.csv", "--target", "tree", "--sites"]
    assert cli(*init, "a", "b").code == 0
    key = tmp_path / "federation/sites/a.key"
    assert sys.platform == "win32" or key.stat().st_mode & 0o077 == 0
    assert "--overwrite" in cli(*init, "a").err
    assert "cannot name a site" in cli(*init, "../a", "--overwrite").err
    assert cli(*init, "c", "--overwrite").code == 0
    assert list(Folder(tmp_path / "federation").public_keys()) == ["c"]


def test_only_the_sites_routes_are_served(link, folder):
    trusted = ssl.create_default_context(cafile=folder.authority)
    with httpx.Client(base_url=f"https://{link[1]}", verify=trusted) as client:
        for route in ("control/start-run", "runtime/acquire-task", "fleet/get-fab"):
            reply = client.post(f"/v1/{route}")
            assert (reply.status_code, reply.text) == (404, "This port serves sites only.")
        assert client.post("/v1/fleet/pull-messages").status_code == 403


def test_an_unknown_key_and_a_foreign_certificate_are_refused(link, folder, declaration, tmp_path):
    other = Folder(tmp_path / "other")
    create(other, declaration, ["north"])
    with pytest.raises(InputError, match="no valid certificate"):
        Connection(other, "north", link[1], print).take_part(dict, 0)
    other.authority.write_bytes(folder.authority.read_bytes())
    with pytest.raises(InputError, match="key is unknown"):
        Connection(other, "north", link[1], print).take_part(dict, 0)


def test_both_transports_train_the_same_model(link, folder, sites, declaration, make_site):
    members = {n: make_site(rows, seed=(0, at + 1)) for at, (n, rows) in enumerate(sites.items())}
    members["west"].declaration = type(declaration)("other", declaration.columns, (0, 1))
    asked = []

    def join(name):
        def answer(request):
            asked.append((name, request["round"], request["task"]))
            return members[name].answer(request)

        Connection(folder, name, link[1], print).take_part(answer, 0)

    threads = [threading.Thread(target=join, args=(name,)) for name in members]
    for thread in threads:
        thread.start()
    moderator = Moderator(link[0], declaration, Training(rounds=2))
    moderator.run()
    link[0].finish()
    for thread in threads:
        thread.join()
    assert len(asked) == len(set(asked))
    assert not link[0]._state.pending_message_ids_by_dst
    assert "schema differs" in moderator.state.members["west"].refused
    absent = {"west": [1, 2]}
    simulated = stayfit.federate(sites, target="tree", schema=declaration, rounds=2, absent=absent)
    assert moderator.state.best == pytest.approx(simulated.model.predictor.weights, abs=1e-5)


def test_join_fails_when_the_run_ends_without_the_site(cli, link, folder, sites, declaration):
    link, address = link
    link.wait = 0
    folder.schema.write_text(declaration.to_json().replace("1.5", "2.5"))
    sites["north"].write_csv("north.csv")

    def moderate():
        _until(link._online, PATIENCE)
        Moderator(link, declaration, Training(rounds=1)).run()
        link.finish()

    thread = threading.Thread(target=moderate, daemon=True)
    thread.start()
    place = ["--site", "north", "--moderator", address, "--patience", 0]
    done = cli("federate", "join", folder.root, "north.csv", *place)
    thread.join(PATIENCE)
    assert done.code == 2
    assert "ended without this site. Its schema differs" in done.err


def test_rounds_go_on_after_the_moderator_s_machine_has_slept(link, folder, sites, make_site):
    link, address = link
    link.wait, site = 0, make_site(sites["north"])
    joining = Connection(folder, "north", address, print).take_part
    thread = threading.Thread(target=joining, args=(site.answer, PATIENCE), daemon=True)
    thread.start()
    _until(link._online, PATIENCE)

    def sleep(_):  # to Flower, the run's last sign of life was an hour ago
        link._state.task_token_store[link._task].active_until -= timedelta(hours=1)

    moderator = Moderator(link, site.declaration, Training(rounds=2, digests="off"))
    reports = moderator.run(sleep)
    link.finish()
    thread.join(PATIENCE)
    assert [row["present"] for row in moderator.state.history] == [1, 1]
    assert list(reports) == ["north"]


def test_flower_s_telemetry_and_update_check_are_off_whatever_the_environment_says():
    program = (
        "import os, stayfit.federation.flower.folder; from flwr.supercore import telemetry;"
        "print(telemetry.FLWR_TELEMETRY_ENABLED, os.environ['FLWR_DISABLE_UPDATE_CHECK'])"
    )
    asked = os.environ | {"FLWR_TELEMETRY_ENABLED": "1", "FLWR_DISABLE_UPDATE_CHECK": "0"}
    said = subprocess.check_output([sys.executable, "-c", program], env=asked, text=True)
    assert said.split() == ["0", "1"]


class Processes:
    """Commands that run in the background, each with a log."""

    def __init__(self, folder):
        self.folder, self.running = folder, {}

    def start(self, name, *arguments, program=("-m", "stayfit")):
        with (self.folder / f"{name}.log").open("w") as log:
            command = [sys.executable, *program, "federate", *map(str, arguments)]
            self.running[name] = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def expect(self, name, pattern):
        end = time.monotonic() + PATIENCE
        while True:
            alive = self.running[name].poll() is None and time.monotonic() < end
            if found := re.search(pattern, self.log(name)):
                return found
            assert alive, f"{name} never said {pattern}:\n{self.log(name)}"
            time.sleep(0.05)

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()


@pytest.fixture
def processes(tmp_path):
    processes = Processes(tmp_path)
    yield processes
    for name in processes.running:
        processes.kill(name)


def test_a_killed_site_rejoins_and_a_killed_moderator_resumes(cli, processes, sites, trees):
    trees(seed=7).write_csv("sample.csv")
    assert cli("federate", "init", "sample.csv", "--target", "tree", "--sites", *sites).code == 0
    folder = Folder(processes.folder / "federation")
    processes.start("moderator", "serve", "--port", 0, "--rounds", 1000, "--pause", 0.5)
    port = processes.expect("moderator", r"Listening on 127.0.0.1:(\d+)\.")[1]

    def join(name, **how):
        sites[name].write_csv(f"{name}.csv")
        place = ["--site", name, "--moderator", f"127.0.0.1:{port}"]
        processes.start(name, "join", "federation", f"{name}.csv", *place, **how)

    join("north", program=("-c", STALLING))
    join("south")
    join("west")
    processes.expect("north", "Stalled")
    processes.kill("north")
    ledger = folder.site_file("north", ".ledger.json").read_bytes()
    processes.expect("moderator", 'Round 3 of 1000: 2 present, "north" absent')
    join("north")
    processes.expect("moderator", r"(?s)absent.*3 present")
    processes.kill("moderator")

    done = from_bytes(folder.checkpoint.read_bytes())["history"]
    processes.start("moderator", "serve", "--port", port, "--rounds", len(done) + 3, "--out", "out")
    for name, process in processes.running.items():
        assert process.wait(PATIENCE) == 0, processes.log(name)

    report = json.loads((processes.folder / "out/report.json").read_text())
    assert report["table"][: len(done)] == done
    assert f"Round {len(done) + 1} starts" in processes.log("moderator")
    assert [row["present"] for row in report["table"][-4:]] == [3, 3, 3, 3]
    assert report["table"][2]["replaced"] == ["north"]
    assert [(site["site"], site["epsilon"]) for site in report["sites"]] == [(n, 4) for n in sites]
    assert folder.site_file("north", ".ledger.json").read_bytes() == ledger
    assert not folder.checkpoint.exists()
    test = trees(seed=9)
    assert (
        stayfit.load("out/model.stayfit").predict(test) == test["tree"].to_numpy()
    ).mean() > 0.85
