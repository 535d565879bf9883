import json
import shlex
from pathlib import Path

import polars as pl
import pytest
from samples import blank, customers, shuffled

import stayfit

QUICK = ["--trials", "1", "--no-rules"]


@pytest.fixture
def files(cli):
    history = customers(5000)
    history.write_csv("history.csv")
    history[:3000].write_csv("old.csv")
    blank(customers(800, 1), "a").drop("y").write_csv("batch.csv")
    assert cli("refresh", "old.csv", "--target=y", "--time=day", "--out=june", *QUICK).code == 0


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_refresh_inherits_its_roles_and_prints_only_json(cli, files):
    run = cli(
        "refresh",
        "history.csv",
        "--batch=batch.csv",
        "--baseline=june/model.stayfit",
        "--json",
        *QUICK,
    )
    (folder,) = Path("stayfit-runs").iterdir()
    assert (run.code, run.err) == (0, "")
    assert json.loads(run.out) == json.loads((folder / "report.json").read_text())
    assert "a" not in stayfit.load(folder / "model.stayfit").feature_names_in_


def test_a_rejected_candidate_leaves_the_accepted_model_in_place(cli, files):
    shuffled(customers(2000), "y").write_csv("noise.csv")
    Path("june/rules.sql").write_text("about the accepted model")
    accepted = Path("june/model.stayfit").read_bytes()
    command = "refresh", "noise.csv", "--target=y", "--out=june", *QUICK
    assert cli(*command).code == 2 and "candidate.stayfit" not in names("june")
    rejected = cli(*command, "--overwrite")
    assert rejected.code in (3, 4) and "model.stayfit, of an earlier run" in rejected.out
    assert cli(*command, "--overwrite", "--exit-zero").code == 0
    assert Path("june/model.stayfit").read_bytes() == accepted
    assert json.loads(Path("june/report.json").read_text())["verdict"] != "pass"
    reports = ["report.html", "report.json", "report.md"]
    assert names("june") == ["candidate.stayfit", "model.stayfit", *reports, "rules.sql"]

    passed = cli("refresh", "history.csv", "--target=y", "--out=june", "--overwrite", *QUICK)
    assert passed.code == 0 and names("june") == ["model.stayfit", *reports]


def test_an_input_is_never_overwritten(cli, files):
    run = cli(
        "refresh", "history.csv", "--baseline=june/model.stayfit", "--out=june", "--overwrite"
    )
    assert run.code == 2 and "is an input" in run.err


def test_drift_exits_with_3_for_a_table_or_a_model(cli, files):
    assert cli("drift", "history.csv", "batch.csv", "--target=y", "--time=day").code == 3
    assert cli("drift", "june/model.stayfit", "batch.csv").code == 3
    assert cli("drift", "june/model.stayfit", "batch.csv", "--protect", "a").code == 0
    assert not Path("stayfit-runs").exists()


def test_compare_takes_predictions_from_columns(cli):
    y = pl.int_range(400, eager=True) % 2
    mixed = 0.1 + 0.8 * y + (pl.int_range(400, eager=True) // 2 % 2 - 0.5) / 50
    columns = {"y": y, "weak": 0.4 + 0.2 * y, "sure": 0.1 + 0.8 * y, "mixed": mixed}
    pl.DataFrame(columns).write_csv("t.csv")
    codes = [
        cli(
            "compare",
            "t.csv",
            "--target=y",
            "--baseline-column",
            old,
            "--candidate-column",
            new,
            "--margin=0",
        ).code
        for old, new in (("weak", "sure"), ("sure", "weak"), ("sure", "mixed"))
    ]
    assert codes == [0, 3, 4]


def test_a_config_file_gives_the_same_as_flags_which_override_it(cli, files):
    Path("c.toml").write_text(
        'target = "y"\nignore = ["d", "day"]\nthreshold = 0.3\ndomain = "region"\n'
        "[tune]\ntrials = 5\nper_domain = true\nacceptable_regression = 0.01\n"
        "monotone = {a = 1, b = -1}\n[refresh]\nslim = true\n"
    )
    flags = "--target y --ignore d day --threshold 0.3 --domain region --per-domain "
    flags += "--monotone a=1 --monotone b=-1"
    runs = [
        cli("tune", "old.csv", "--json", "--trials=1", *rest.split())
        for rest in ("--config c.toml", flags)
    ]
    assert runs[0].out == runs[1].out and len(json.loads(runs[0].out)["trials"]) == 1
    assert json.loads(runs[0].out)["model"]["options"]["monotone"] == {"a": 1, "b": -1}


@pytest.mark.parametrize(("command", "words"), [
    ("refresh absent.csv --target y", "absent.csv"),
    ("refresh history.csv --target yy", 'Did you mean "y"'),
    ("refresh history.csv", "No target"),
    ("refresh one.csv --target y", "only the value"),
    ("refresh empty.csv --target y", "empty"),
    ("refresh history.csv --target y --batch other.csv", "no column in common"),
    ("refresh history.csv --baseline cut.stayfit", "cut off"),
    ("refresh history.csv --target y --margin much", "--margin"),
    ("refresh history.csv --target y --monotone a", "NAME=NUMBER"),
    ("refresh history.csv --config bad.toml", "targit"),
    ("compare history.csv --target y", "--baseline"),
])  # fmt: skip
def test_bad_input_gets_one_message_and_leaves_nothing(cli, files, command, words):
    customers(100).with_columns(y=1).write_csv("one.csv")
    customers(0).write_csv("empty.csv")
    Path("other.csv").write_text("p,q\n1,2\n")
    Path("bad.toml").write_text('targit = "y"')
    Path("cut.stayfit").write_bytes(Path("june/model.stayfit").read_bytes()[:-50])
    run = cli(*command.split(), "--out", "out")
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1) and words in run.err
    assert not Path("out").exists()


def test_the_demo_finds_its_two_faults_and_its_command_repeats_it(cli):
    demo = cli("demo", "--out", "demo")
    again = cli(*shlex.split(demo.out.strip().splitlines()[-1])[1:], "--json")
    first = json.loads(Path("demo/report.json").read_text())
    assert (demo.code, first["dropped"]) == (0, ["hour", "humid"])
    assert json.loads(again.out)["comparison"] == first["comparison"]


def test_one_config_file_serves_every_command_and_a_misspelt_key_none(cli, files):
    Path("c.toml").write_text('target = "y"\ntrials = 1\nmargin = 0.1\nmonotone = {}\n')
    assert cli("drift", "old.csv", "batch.csv", "--config=c.toml").code == 3
    assert cli("tune", "old.csv", "--config=c.toml").code == 0
    assert cli("predict", "june/model.stayfit", "old.csv", "--config=c.toml").code == 0
    Path("c.toml").write_text("trails = 1\n")
    assert "trails" in cli("drift", "old.csv", "batch.csv", "--config=c.toml").err


def test_a_column_of_predictions_may_be_in_the_test_file_alone(cli):
    customers(600).write_csv("history.csv")
    customers(600, 1).with_columns(p=0.5).write_csv("test.csv")
    command = "refresh", "history.csv", "--target=y", "--baseline-column=p", "--json", *QUICK
    result = json.loads(cli(*command, "--test=test.csv").out)["comparison"]
    assert result["metrics"]["baseline_loss"] == pytest.approx(0.6931, abs=1e-4)
    assert "given as the baseline's predictions" in cli(*command).err
