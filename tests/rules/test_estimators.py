import itertools
import json
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import stayfit
from stayfit import Constraints, InputError, RuleTreeClassifier, RuleTreeRegressor
from stayfit.rules import growth
from stayfit.rules.describe import describe_model
from stayfit.rules.layers import fit_layer, roundest

KINDS = {
    "weighted": ("binary", RuleTreeClassifier(14)),
    "one tree": ("binary", RuleTreeClassifier(14, beta=1)),
    "errors": ("binary", RuleTreeClassifier(9, priority="error", positive="pays")),
    "probabilities": ("binary", RuleTreeClassifier(10, mixing="probability")),
    "recall": ("binary", RuleTreeClassifier(6, constraints=Constraints(min_recall=0.95))),
    "classes": ("multiclass", RuleTreeClassifier(12)),
    "classes, one tree": ("multiclass", RuleTreeClassifier(8, 2, beta=1)),
    "one rule": ("multiclass", RuleTreeClassifier(1)),
    "numbers": ("regression", RuleTreeRegressor(14)),
    "linear": ("regression", RuleTreeRegressor(7, leaves="linear")),
}


@pytest.fixture(scope="module", params=KINDS)
def fitted(request, loans):
    frame, targets, weights = loans
    task, estimator = KINDS[request.param]
    return estimator.fit(frame, targets[task], weights)


@parametrize_with_checks([RuleTreeClassifier(max_rules=6), RuleTreeRegressor(max_rules=6)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_weights_sum_to_one_on_unseen_rows_and_the_limits_are_kept(fitted, unseen):
    weights = fitted.rule_weights(unseen)
    assert weights.shape == (len(unseen), len(fitted.rules_))
    assert weights.min() >= 0
    assert weights.sum(axis=1) == pytest.approx(1)
    assert len(fitted.rules_) <= fitted.max_rules
    for rule in fitted.rules_:
        assert len({c.column for c in rule.conditions}) <= fitted.max_conditions
        assert len({(c.column, c.part) for c in rule.conditions}) == len(rule.conditions)


def test_a_prediction_is_the_weighted_mean_of_the_rules(fitted, unseen):
    mean = fitted.rule_weights(unseen) @ np.array([rule.values for rule in fitted.rules_])
    if isinstance(fitted, RuleTreeClassifier):
        log_odds = fitted.rules_.beta == 2 and fitted.mixing == "log_odds"
        assert fitted.predict_proba(unseen) == pytest.approx(softmax(mean, 1) if log_odds else mean)
    else:
        assert np.allclose(fitted.predict(unseen), mean[:, 0]) == (fitted.leaves == "constant")


def test_support_and_purity_are_those_of_the_covered_rows(fitted, loans):
    frame, targets, weights = loans
    y = next(targets[task] for task, estimator in KINDS.values() if estimator is fitted)
    for rule, rows in zip(fitted.rules_, fitted.rule_weights(frame).T > 0, strict=True):
        assert rule.support == rows.sum() >= 20
        numeric = rule.purity is None
        expected = np.average(y[rows] if numeric else y[rows] == rule.outcome, 0, weights[rows])
        assert (rule.outcome if numeric else rule.purity) == pytest.approx(expected)


def select(expression, frame):
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in frame.columns)
    rows = frame.with_columns(pl.col(pl.Date).cast(pl.String)).rows()
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE t ({names})")
    database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * frame.width)})", rows)
    found = [value for (value,) in database.execute(f"SELECT {expression} FROM t")]
    database.close()
    return found


def test_sqlite_predicts_the_same(fitted, unseen):
    found = select(fitted.rules_.to_sql(), unseen)
    if isinstance(fitted, RuleTreeRegressor):
        assert found == pytest.approx(fitted.predict(unseen))
        return
    assert found == fitted.predict(unseen).tolist()
    chances = select(fitted.rules_.to_sql(probability_of=fitted.classes_[1]), unseen)
    assert chances == pytest.approx(fitted.predict_proba(unseen)[:, 1])


def test_a_saved_or_pickled_model_predicts_the_same(fitted, unseen, tmp_path):
    fitted.model_.save(tmp_path / "rules.stayfit")
    loaded, expected = stayfit.load(tmp_path / "rules.stayfit"), fitted.predict(unseen)
    assert set(loaded.feature_names_in_) == {c for rule in fitted.rules_ for c in rule.columns}
    assert (loaded.predict(unseen[:, ::-1]) == expected).all()
    assert (pickle.loads(pickle.dumps(fitted)).predict(unseen) == expected).all()


def test_the_report_keeps_text_as_text_and_counts_the_graph(fitted):
    page, rules = fitted.rules_.to_html(), " ".join(fitted.rules_.table["rule"])
    assert "<b>cook" not in page
    assert ("&lt;b&gt;cook" in page) == ("<b>cook" in rules)
    record = json.loads(fitted.rules_.to_json())
    assert len(record["table"]) == len(fitted.rules_)
    layers = record["graph"]["layers"]
    assert record["graph"]["nodes"] == sum(layers) + 2
    assert record["graph"]["arcs"] == sum(a * b for a, b in itertools.pairwise(layers))
    assert int(record["graph"]["rules"]) == np.prod(np.array(layers, object))


def test_steps_become_one_multiway_split_at_round_thresholds():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.uniform(0, 1, 4000), "noise": rng.normal(size=4000)})
    rules = RuleTreeRegressor(3).fit(frame, np.digitize(frame["x"], [0.3, 0.7]) ** 2).rules_
    assert rules.table["rule"].to_list() == ["x ≤ 0.3", "0.3 < x ≤ 0.7", "x > 0.7"]
    assert rules.table["value"].to_list() == pytest.approx([0, 1, 4])
    assert [branch.label for branch in rules.summary()[1].branches] == list(rules.table["rule"])


def test_it_finds_what_greedy_growth_misses_and_proves_it():
    x = np.random.default_rng(0).integers(0, 2, (800, 4))
    y = x[:, 0] ^ x[:, 1]
    x[:, 2] = np.where(np.arange(800) % 3, y, x[:, 2] * x[:, 3])
    tree = RuleTreeClassifier(4, beta=1).fit(x, y)
    assert tree.score(x, y) == 1 > DecisionTreeClassifier(max_leaf_nodes=4).fit(x, y).score(x, y)
    assert tree.rules_.optimal
    assert tree.rules_.graph.layers == [3, 3, 3, 3]


def test_linear_leaves_recover_slopes_and_do_not_extrapolate():
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    y = np.where(x[:, 0] > 0, 5 + 2 * x[:, 1], -3 * x[:, 2])
    tree = RuleTreeRegressor(2, leaves="linear").fit(x, y)
    slopes = [{term.name: round(term.coefficient, 1) for term in r.terms} for r in tree.rules_]
    assert slopes == [{"x2": -3.0}, {"x1": 2.0}]
    assert tree.predict([[0.5, 1e6, 0]]) == pytest.approx(7, abs=0.05)
    assert not tree.rules_.optimal


def test_linear_leaves_find_a_slight_bend_in_a_steep_plane():
    x = np.random.default_rng(0).normal(size=(3000, 2)) @ [[1, 1], [0, 0.2]]
    y = x[:, 1] - x[:, 0] + 0.05 * np.abs(x[:, 0])
    assert RuleTreeRegressor(2, leaves="linear").fit(x, y).score(x, y) > 0.999


def test_rules_that_add_nothing_are_left_out():
    assert len(RuleTreeClassifier().fit([[0], [1]], ["a", "b"]).rules_) == 2
    x = np.random.default_rng(0).normal(size=(3000, 3))
    assert len(RuleTreeClassifier().fit(x, x[:, 0] > 0).rules_) == 2
    assert len(RuleTreeRegressor().fit(x, np.ones(3000)).rules_) == 1


def test_many_classes_are_told_apart_by_the_levels_of_a_text():
    shop = np.random.default_rng(0).integers(24, size=3000)
    frame = pl.DataFrame({"shop": [f"shop {number}" for number in shop]})
    assert RuleTreeClassifier(12, beta=1).fit(frame, shop % 12).score(frame, shop % 12) == 1


def test_the_model_s_profile_shows_a_column_in_other_units(loans):
    frame, targets, _ = loans
    model = RuleTreeClassifier(6).fit(frame, targets["binary"]).model_
    assert stayfit.check_drift(model, frame).dropped == []
    assert stayfit.check_drift(model, frame.with_columns(pl.col("age") * 12)).dropped == ["age"]


def test_heavy_rows_decide():
    x = np.tile(np.arange(4.0), 200)[:, None]
    heavy = np.arange(800) < 200
    y = (x[:, 0] > 1) == heavy
    tree = RuleTreeClassifier(2).fit(x, y, np.where(heavy, 9.5, 1))
    assert (tree.predict(x[heavy]) == y[heavy]).all()


def test_the_strict_order_never_returns_to_a_more_important_column(loans):
    frame, targets, _ = loans
    rules = RuleTreeRegressor(beta=1, ordered=True).fit(frame.drop("opened"), targets["regression"])
    order = list(rules.rules_.importance)

    def ranks(node, above):
        own = [max(i for i, name in enumerate(order) if name in b.label) for b in node.branches]
        pairs = zip(node.branches, own, strict=True)
        return all(rank >= above and ranks(branch, rank) for branch, rank in pairs)

    assert len(rules.rules_) > 8
    assert ranks(rules.rules_.summary()[1], 0)


def test_a_spent_time_limit_ends_the_search_with_a_model(loans, monkeypatch):
    frame, targets, _ = loans
    monkeypatch.setattr(growth, "_vary", lambda *_: pytest.fail("the search went on"))
    tree = RuleTreeClassifier(seconds=0.001).fit(frame, targets["binary"])
    assert tree.rules_.timed_out
    assert tree.score(frame, targets["binary"]) > np.mean(targets["binary"] == "pays")


def test_pandas_frames_work_in_a_grid_search(loans):
    frame, targets, _ = loans
    grid = {"ruletreeclassifier__max_rules": [1, 6]}
    search = GridSearchCV(make_pipeline(RuleTreeClassifier()), grid, cv=2, scoring="roc_auc")
    search.fit(frame.to_pandas(), targets["binary"])
    assert search.best_params_ == {"ruletreeclassifier__max_rules": 6}


def test_describing_a_model_measures_the_agreement(fitted, many):
    rules = describe_model(fitted.model_, many[:10_000])
    theirs, ours = fitted.predict(many[10_000:]), rules.model.predict(many[10_000:])
    numeric = isinstance(fitted, RuleTreeRegressor)
    overall = r2_score(theirs, ours) if numeric else np.mean(theirs == ours)
    assert len(rules) <= 8
    assert rules.agreement == pytest.approx(overall, abs=0.04)
    assert rules.agreement > 0.5
    assert "model's" in rules.to_html().replace("&#39;", "'")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rules": 0}, "max_rules must be"),
        ({"beta": 3}, "beta cannot be 3"),
        ({"priority": "errors"}, 'Did you mean "error"'),
        ({"positive": "pay"}, 'Did you mean "pays"'),
        ({"constraints": {"recall": 1}}, "must be a stayfit.Constraints"),
        ({"constraints": {"never_together": [("agee", "job")]}}, 'Did you mean "age"'),
        ({"constraints": {"max_parity_gap": 0.1}}, "needs sensitive"),
        ({"constraints": {"max_parity_gap": 0.1, "sensitive": "age"}}, "the limit is 20"),
        ({"constraints": {"max_cost": 3}}, "needs column_costs"),
        ({"constraints": {"min_recall": 90}}, "between 0 and 1"),
    ],
)
def test_bad_options_are_named(loans, options, message):
    with pytest.raises(InputError, match=message):
        RuleTreeClassifier(**options).fit(loans[0], loans[1]["binary"])


def test_bad_rows_are_input_errors(loans):
    x, y = loans[0], loans[1]["binary"]
    for arguments, options, message in [
        ((x, y), {"test": x}, "test must be a pair"),
        ((x, np.column_stack([y, y])), {}, "y has shape"),
        ((x["age"].to_numpy(), y), {}, "Expected 2D array"),
    ]:
        with pytest.raises(InputError, match=message):
            RuleTreeClassifier().fit(*arguments, **options)


@given(st.floats(-1e12, 1e12), st.floats(1e-3, 1e6))
def test_a_round_number_stays_in_its_interval(low, width):
    assert low <= roundest(low, low + width) < low + width


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=40))
def test_few_values_each_get_a_bin(values):
    codes = fit_layer(0, np.array(values), text=False).encode(np.array(values))
    assert (codes == np.unique(values, return_inverse=True)[1]).all()


def test_sixteen_rules_match_cart_with_twice_the_leaves(public_table):
    frame, facts = public_table("magic")
    frame = frame.sample(fraction=1, shuffle=True, seed=3)
    x, y = frame.drop(facts["target"]).to_numpy(), frame[facts["target"]].to_numpy()
    ours, cart = (
        roc_auc_score(y[14000:], tree.fit(x[:14000], y[:14000]).predict_proba(x[14000:])[:, 1])
        for tree in (RuleTreeClassifier(16), DecisionTreeClassifier(max_leaf_nodes=32))
    )
    assert ours > cart


def test_the_sql_of_a_duration_asks_for_seconds_and_never_reads_another_unit():
    seconds = np.random.default_rng(0).integers(100_000, size=400)
    rows = pl.DataFrame({"wait": pl.Series(seconds * 1000).cast(pl.Duration("ms"))})
    fitted = stayfit.RuleTreeClassifier(max_rules=2).fit(rows, (seconds > 48_000).astype(int))
    query = f"SELECT {fitted.rules_.to_sql()} FROM rows"
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE rows (wait)")
        database.executemany("INSERT INTO rows VALUES (?)", rows.cast(pl.Int64).rows())
        with pytest.raises(sqlite3.OperationalError, match="seconds_of_wait"):
            database.execute(query)
        database.execute("ALTER TABLE rows ADD seconds_of_wait AS (wait / 1000)")
        assert [row[0] for row in database.execute(query)] == fitted.predict(rows).tolist()
