import html
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import blank, customers, shuffled, untimed

import stayfit

EXAMPLES = Path(__file__).parents[1] / "examples"


def bash(*arguments, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", *arguments], env=os.environ | variables | {"PATH": path}, check=False
    ).returncode


def test_the_monthly_script_trains_then_replaces_a_model_whose_column_broke(cli, registry):
    settings = 'target = "y"\ntime = "day"\ntrials = 1\nrules = false\nmax_leaves = 2000\n'
    Path("stayfit.toml").write_text(settings)
    for rows, batch in ((4000, untimed(600, 1)), (8000, blank(untimed(600, 2), "a"))):
        customers(8000)[:rows].write_csv("history.csv")
        batch.write_csv("batch.csv")
        first = ["--first"] if rows == 4000 else []
        assert bash(EXAMPLES / "monthly_refresh.sh", "churn", *first) == 0
    assert "a" not in stayfit.load("models:/churn@champion").feature_names_in_
    assert "a" in stayfit.load("models:/churn@previous").feature_names_in_
    assert [len(pl.read_csv(path)) for path in Path("runs").glob("*/scored.csv")] == [600, 600]


def test_the_pull_request_job_rejects_a_worse_model_and_has_a_summary_to_post(cli):
    steps = pytest.importorskip("yaml").safe_load((EXAMPLES / "gate_pull_request.yml").read_text())[
        "jobs"
    ]["gate"]["steps"]
    untimed(2000, 1).write_csv("holdout.csv")
    stayfit.tune(untimed(2000), target="y", trials=1).model.save("model.stayfit")
    assert (
        bash("-c", "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a")
        == 0
    )
    stayfit.tune(shuffled(untimed(2000), "a"), target="y", trials=1).model.save("model.stayfit")
    assert bash("-ec", steps[3]["run"], BASE="HEAD") == 3
    assert "**Fail: keep the baseline" in Path("gate/report.md").read_text()


def test_a_notebook_shows_the_whole_report_in_a_frame():
    formatters = pytest.importorskip("IPython.core.formatters")
    drift = stayfit.check_drift(untimed(900), blank(untimed(900), "a"))
    shown, _ = formatters.DisplayFormatter().format(drift)
    assert html.escape(drift.to_html()) in shown["text/html"] and shown["text/plain"] == repr(drift)
