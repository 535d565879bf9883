"""Searches that are killed, interrupted, short of time, or lose a worker."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import untimed

import stayfit
from stayfit.tuning.search import Searcher


def wait_for_trials(journal, count):
    deadline = time.monotonic() + 120
    while not (journal.exists() and journal.read_text().count("\n") > count):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_search(folder, trials):
    untimed(8000).write_parquet(folder / "data.parquet")
    options = f"tune data.parquet --target y --trials {trials} --journal j.log --out out"
    process = subprocess.Popen(
        [sys.executable, "-m", "stayfit", *options.split()],
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
    )
    wait_for_trials(folder / "j.log", 3)
    return process


def test_a_killed_search_resumes_to_the_same_result(tmp_path):
    with start_search(tmp_path, 500) as process:
        process.kill()
    journal = tmp_path / "j.log"
    finished = journal.read_text().splitlines()[:4]
    journal.write_text("\n".join(finished) + '\n{"trial": 3, "sta')
    resumed = stayfit.tune(untimed(8000), target="y", trials=8, journal=journal)
    assert journal.read_text().splitlines()[:4] == finished and not (tmp_path / "out").exists()
    assert resumed.trials.equals(stayfit.tune(untimed(8000), target="y", trials=8).trials)


def test_ctrl_c_delivers_the_best_model_so_far(tmp_path):
    with start_search(tmp_path, 5000) as process:
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=120)[0]
    assert len(stayfit.load(tmp_path / "out/model.stayfit").predict(untimed(5))) == 5


def test_a_journal_from_other_data_or_no_journal_at_all_is_refused(tmp_path):
    stayfit.tune(untimed(300), target="y", trials=1, journal=tmp_path / "j")
    with pytest.raises(stayfit.InputError, match="other data"):
        stayfit.tune(untimed(300, 1), target="y", trials=1, journal=tmp_path / "j")
    (tmp_path / "notes").write_text("my notes")
    with pytest.raises(stayfit.InputError, match="not a stayfit journal"):
        stayfit.tune(untimed(300), target="y", journal=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "my notes"


def test_a_time_limit_ends_the_search_with_a_model():
    tuning = stayfit.tune(untimed(3000), target="y", trials=100_000, seconds=0.001)
    assert len(tuning.trials) <= 2 and len(tuning.model.predict(untimed(5))) == 5


def test_any_executor_serves():
    with ThreadPoolExecutor(2) as pool:
        pooled = stayfit.tune(untimed(1000), target="y", trials=4, executor=pool)
    assert pooled.trials.equals(stayfit.tune(untimed(1000), target="y", trials=4).trials)


@pytest.mark.parametrize("lost", ["workers", "scheduler"])
def test_a_lost_cluster_leaves_a_journal_to_resume_from(lost, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("stayfit.tuning.runner.NO_WORKERS_SECONDS", 0.5)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp",
    }
    options = {"target": "y", "trials": 6, "space": {"num_leaves": (2, 9), "rounds": [5]}}
    record = Searcher._record
    with distributed.LocalCluster(1, threads_per_worker=2, **settings) as cluster:

        def record_and_lose(searcher, *arguments, **more):
            record(searcher, *arguments, **more)
            if len(searcher.records) == 2:
                cluster.scale(0) if lost == "workers" else cluster.sync(cluster.scheduler.close)
                time.sleep(0.5)

        monkeypatch.setattr(Searcher, "_record", record_and_lose)
        client = distributed.Client(cluster.scheduler_address, timeout=2, set_as_default=False)
        with client, pytest.raises(stayfit.StayfitError, match=lost) as error:
            stayfit.tune(untimed(500), executor=client, **options)
    monkeypatch.setattr(Searcher, "_record", record)
    resumed = stayfit.tune(untimed(500), journal=str(error.value).split()[-1], **options)
    assert resumed.trials.equals(stayfit.tune(untimed(500), **options).trials)


def test_a_dask_cluster_finishes_after_a_worker_is_killed(cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    untimed(4000).write_parquet("data.parquet")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(2, **settings) as cluster, cluster.get_client() as client:
        victim = next(iter(client.run(os.getpid).values()))

        def kill():
            wait_for_trials(tmp_path / "j.log", 2)
            os.kill(victim, signal.SIGKILL)

        killer = threading.Thread(target=kill)
        killer.start()
        run = cli(
            "tune",
            "data.parquet",
            "--target=y",
            "--trials=20",
            "--journal=j.log",
            "--scheduler",
            cluster.scheduler_address,
        )
        killer.join()
        assert victim not in client.run(os.getpid, on_error="ignore").values()
        direct = stayfit.tune(untimed(500), target="y", trials=2, executor=client.get_executor())
    assert run.code == 0 and (tmp_path / "j.log").read_text().count('"complete"') >= 18
    assert direct.trials["state"].to_list() == ["complete"] * 2
