import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import precision_score, recall_score

import stayfit
from stayfit import Constraints, InputError, RuleTreeClassifier, RuleTreeRegressor, StayfitError

BAD = "won't pay"
INCOME = 'net "income"'


def fit(loans, task="binary", weights=None, rules=8, options=(), **limits):
    frame, targets, _ = loans
    kind = RuleTreeRegressor if task == "regression" else RuleTreeClassifier
    tree = kind(
        rules, constraints=Constraints(**{"holds_on": "training"} | limits), **dict(options)
    )
    return tree.fit(frame, targets[task], weights)


@pytest.mark.parametrize(
    ("limits", "weighted"),
    [
        ({"min_recall": 0.93}, True),
        ({"min_recall": 1.0}, False),
        ({"min_precision": 0.92}, True),
        ({"max_parity_gap": 0.01}, False),
        ({"max_recall_gap": 0.005, "min_recall": 0.7, "max_error": 0.35}, True),
    ],
)
def test_constraints_hold_on_the_training_rows_and_are_reported(loans, limits, weighted):
    frame, targets, weights = loans
    weights = weights if weighted else np.ones(len(frame))
    tree = fit(loans, weights=weights, sensitive="sex", **limits)
    actual, called = targets["binary"] == BAD, tree.predict(frame) == BAD
    sides = [(frame["sex"] == level).to_numpy() for level in "fm"]
    expected = {
        "min_recall": recall_score(actual, called, sample_weight=weights),
        "min_precision": precision_score(actual, called, sample_weight=weights),
        "max_error": np.average(actual != called, weights=weights),
        "max_parity_gap": np.ptp([np.average(called[s], weights=weights[s]) for s in sides]),
        "max_recall_gap": np.ptp([np.average(called, weights=weights * s * actual) for s in sides]),
    }
    assert "sex" not in tree.model_.feature_names_in_
    assert ((tree.predict_proba(frame)[:, 1] >= 0.5) == called).all()
    assert set(tree.rules_.constraints["constraint"]) == set(limits)
    for name, limit, training, held_out, _ in tree.rules_.constraints.iter_rows():
        assert training == pytest.approx(expected[name])
        assert expected[name] >= limit if name.startswith("min") else expected[name] <= limit
        assert held_out == pytest.approx(training, abs=0.25)
        assert held_out != training or training in (0, 1)


@pytest.mark.parametrize(
    ("limits", "metric"),
    [({"min_recall": 0.85}, recall_score), ({"min_precision": 0.8}, precision_score)],
)
def test_by_default_a_limit_holds_on_new_rows(limits, metric):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(42_000, 6))
    y = x[:, :3] @ [2, 1, 1] + rng.logistic(size=len(x)) > 0.5
    tree = RuleTreeClassifier(8, constraints=Constraints(**limits), positive=True)
    tree.fit(x[:2000], y[:2000], test=(x[2000:], y[2000:]))
    (limit,) = limits.values()
    assert limit <= metric(y[2000:], tree.predict(x[2000:])) < limit + 0.12
    assert tree.score(x[2000:], y[2000:]) > 0.7
    assert ((tree.predict_proba(x)[:, 1] >= 0.5) == tree.predict(x)).all()


def test_rows_that_repeat_within_a_group_earn_no_smaller_margin(cli):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    once = pl.DataFrame({"customer": range(600), "x": x, "y": 3 * x + rng.logistic(size=600) > 1})
    once.write_parquet("once.parquet")
    pl.concat([once] * 9).write_parquet("repeated.parquet")

    def margin(*arguments):
        flags = "--target", "y", "--max-rules", 2, "--min-recall", 0.5, "--json"
        return json.loads(cli("rules", *arguments, *flags).out)["margins"]["min_recall"]

    expected = margin("once.parquet", "--ignore", "customer")
    assert margin("repeated.parquet", "--group", "customer") == pytest.approx(expected, rel=0.02)
    assert margin("repeated.parquet", "--ignore", "customer") == pytest.approx(expected / 3)


def test_a_limit_that_the_rows_cannot_vouch_for_is_refused(loans):
    with pytest.raises(StayfitError, match=r'needs a margin of 0\.0\d+ .* holds_on="training"'):
        fit(loans, rules=4, sensitive="sex", max_parity_gap=0.01, holds_on="new")


def test_a_decided_rule_is_pure_beyond_chance(loans):
    rules = fit(loans, rules=4, min_purity=0.8, holds_on="new").rules_
    clear = [(r.purity - 0.8) / np.sqrt(0.8 * 0.2 / r.support) >= 3 for r in rules]
    assert any(clear)
    assert [rule.decided for rule in rules] == clear


def test_the_constrained_tree_has_the_fewest_errors_of_any_labelling():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (900, 3))
    cell = x @ [1, 2, 4]
    y = rng.random(900) < rng.uniform(0.05, 0.7, 8)[cell]
    labellings = np.array(list(itertools.product([False, True], repeat=8)))[:, cell]
    allowed = labellings[labellings[:, y].mean(axis=1) >= 0.85]
    tree = RuleTreeClassifier(
        8, constraints=Constraints(min_recall=0.85, holds_on="training"), positive=True
    ).fit(x, y)
    assert (tree.predict(x) != y).sum() == (allowed != y).sum(axis=1).min()
    with pytest.raises(StayfitError, match="No tree of at most 8 rules can meet"):
        RuleTreeClassifier(8, constraints=Constraints(max_error=0.01, holds_on="training")).fit(
            x, y
        )


def test_a_failure_names_the_constraint_and_the_shortfall(loans):
    message = r"not found.*keeps min_recall=0.95, max_error=0.05 is missed by 0\.\d+"
    with pytest.raises(StayfitError, match=message):
        fit(loans, min_recall=0.95, max_error=0.05)
    with pytest.raises(StayfitError, match=r"min_precision=1 is missed by 0\.[0-4]"):
        fit(loans, min_precision=1.0, min_support=200)
    with pytest.raises(StayfitError, match=r"min_purity=1 is missed by 0\.0"):
        fit(loans, min_purity=1.0, min_support=400)
    with pytest.raises(StayfitError, match="missed by 500"):
        fit(loans, min_support=2000)
    with pytest.raises(StayfitError, match=r"max_error=0\.1 is missed by"):
        fit(loans, "regression", max_error=0.1)


def test_recall_of_one_class_among_many(loans):
    frame, targets, _ = loans
    with pytest.raises(InputError, match="Name it with positive"):
        fit(loans, "multiclass", min_recall=0.9)
    tree = fit(loans, "multiclass", options={"positive": "mid"}, min_recall=0.9)
    assert np.mean(tree.predict(frame)[targets["multiclass"] == "mid"] == "mid") >= 0.9


def test_impure_rules_are_undecided_and_the_penalty_keeps_them_few(loans):
    free, penalised = (fit(loans, min_purity=0.85, coverage_penalty=p).rules_ for p in (0, 1))
    assert all(rule.decided == (rule.purity >= 0.85) for rule in penalised)
    assert 0 < penalised.undecided < free.undecided


@pytest.mark.parametrize(
    ("task", "options"),
    [("binary", {}), ("binary", {"beta": 1}), ("regression", {"leaves": "linear"})],
)
def test_limits_within_a_rule(loans, task, options):
    pairs = {"never_together": [("age", INCOME)], "only_together": [("job", "owner")]}
    tree = fit(loans, task, rules=14, options=options, min_support=0.05, **pairs)
    read = [rule.columns for rule in tree.rules_]
    assert (tree.rule_weights(loans[0]) > 0).sum(axis=0).min() >= 75
    assert not any({"age", INCOME} <= columns for columns in read)
    assert all(("job" in columns) == ("owner" in columns) for columns in read)
    assert {"age", INCOME, "job"} <= set().union(*read)


def test_the_budget_goes_to_two_cheap_columns_that_beat_a_dear_one():
    x = np.random.default_rng(0).normal(size=(2000, 4))
    y = x @ [1.2, 1, 1, 0]
    costs = {"x0": 2, "x1": 1, "x2": 1, "x3": 1}
    for limits, expected in [
        (Constraints(max_cost=2, column_costs=costs), ["x1", "x2"]),
        (Constraints(max_columns=1), ["x0"]),
        (Constraints(max_cost=0.5, column_costs=costs), []),
    ]:
        tree = RuleTreeRegressor(constraints=limits).fit(x, y)
        assert list(tree.model_.feature_names_in_) == expected
        assert tree.predict(x).shape == (2000,)


def test_held_out_figures_come_from_the_test_rows(loans):
    frame, targets, _ = loans
    y = targets["binary"]
    tree = RuleTreeClassifier(6, constraints=Constraints(min_recall=0.9))
    tree.fit(frame[:1000], y[:1000], test=(frame[1000:], y[1000:]))
    expected = recall_score(y[1000:], tree.predict(frame[1000:]), pos_label=BAD)
    assert tree.rules_.constraints["held_out"][0] == pytest.approx(expected)


def test_adult_stays_accurate_under_parity(public_table):
    frame, _ = public_table("adult")
    x, y = frame.drop("income"), frame["income"]
    tree = RuleTreeClassifier(constraints=Constraints(sensitive="sex", max_parity_gap=0.02))
    tree.fit(x[:36000], y[:36000], test=(x[36000:], y[36000:]))
    assert tree.score(x[36000:], y[36000:]) >= 0.835


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The installed command, in a process of its own."""
    monkeypatch.chdir(tmp_path)
    start = [Path(sys.executable).with_name("stayfit"), "rules"]
    return lambda *flags: subprocess.run([*start, *flags], capture_output=True, encoding="utf-8")


@pytest.fixture
def table(loans, tmp_path):
    frame, targets, weights = loans
    frame.with_columns(risk=targets["binary"], w=weights).write_parquet(tmp_path / "t.parquet")
    return "t.parquet", "--target", "risk", "--weight", "w", "--max-rules", "6"


def test_flags_and_a_config_file_give_the_same_rules(command, table, tmp_path):
    (tmp_path / "c.toml").write_text(
        '[rules]\nmin_recall = 0.8\nnever_together = [["age", "job"], ["age", "owner"]]\n'
        "max_cost = 3\ncolumn_costs = {age = 2, job = 1, opened = 5}\n"
    )
    flags = "--min-recall 0.8 --never-together age job --never-together age owner --max-cost 3"
    costs = "--column-costs", "age=2", "job=1", "opened=5"
    first = command(*table, *flags.split(), *costs, "--json", "--out", "a")
    second = command(*table, "--config", "c.toml", "--json", "--out", "b")
    assert (first.returncode, first.stdout) == (0, second.stdout)
    assert len(json.loads(first.stdout)["constraints"]) == 3
    frame, model = pl.read_parquet("t.parquet"), stayfit.load("a/model.stayfit")
    recall = recall_score(
        frame["risk"], model.predict(frame), pos_label=BAD, sample_weight=frame["w"]
    )
    assert recall >= 0.85  # the limit and a margin
    assert (tmp_path / "a/rules.sql").read_text().startswith("CASE")


def test_the_command_exits_with_3_and_writes_no_model_if_constraints_fail(command, table, tmp_path):
    done = command(*table, "--max-error", "0.01", "--out", "a")
    assert done.returncode == 3
    assert "max_error=0.01 is missed by" in done.stderr
    assert not list(tmp_path.glob("**/*.stayfit"))


def test_the_flags_load_no_numeric_library():
    code = "import sys, stayfit.cli.rules; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_tree_that_keeps_a_limit_beats_a_better_one_that_all_but_keeps_it(loans):
    frame, _, _ = loans
    called = fit(loans, rules=6, sensitive="sex", max_parity_gap=0).predict(frame) == BAD
    assert called[frame["sex"] == "f"].mean() == called[frame["sex"] == "m"].mean()


def test_a_scheduler_reads_a_failure_from_the_json(cli, loans):
    loans[0].with_columns(y=loans[1]["binary"]).write_parquet("loans.parquet")
    limits = "--max-rules", 2, "--max-error", 0
    run = cli("rules", "loans.parquet", "--target", "y", *limits, "--json", "--exit-zero")
    answer = json.loads(run.out)
    assert (run.code, answer["model"]) == (0, None)
    assert "max_error=0 is missed" in answer["reason"]
