"""explain and slim on stayfit's own models, as functions and as commands."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import stayfit
from stayfit.learning.boosting import Booster, Rows
from stayfit.learning.labelled import label
from stayfit.learning.seen import provenance_of
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Anchor, Held, Tie
from stayfit.model.provenance import Provenance, TrainingRows
from stayfit.surrogate.rows import hold_out
from stayfit.surrogate.slim import slim_rows
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table


@pytest.fixture(scope="module")
def shop():
    rng, count = np.random.default_rng(0), 6000
    days = np.datetime64("2026-01-01") + rng.integers(300, size=count)
    frame = pl.DataFrame(
        {
            "id": np.arange(count),
            "day": days,
            "city": rng.choice(["Oslo", "Rome", "Lima"], count),
            "price": np.where(rng.random(count) < 0.05, np.nan, rng.normal(size=count)),
            "noise": rng.normal(size=count),
            "weight": rng.uniform(1, 2, count),
        }
    )
    odds = (
        2.0 * (frame["day"].dt.weekday() > 5)
        + (frame["city"] == "Rome")
        - frame["price"].fill_nan(0)
    )
    return frame.with_columns(sold=odds + rng.logistic(size=count) > 2)


@pytest.fixture(scope="module")
def rows(shop):
    options = {"target": "sold", "weight": "weight", "monotone": {"price": -1}, "threshold": 0.3}
    return label(open_table(shop), options)


@pytest.fixture(scope="module")
def model(rows):
    schema = fit_schema(rows.table, rows.roles.reserved)[0]
    train = Rows(schema.encode(rows.table), rows.y, rows.weight)
    trees = Booster(train, rows.outcome, schema.categorical, rows.directions(schema)).fit({}, 40)
    return stayfit.Model(schema, rows.outcome, trees, provenance_of(rows, "test"))


def log_odds(model, table):
    return np.log(np.divide(*model.predict_proba(table).T[::-1]))


def test_the_parts_of_a_date_are_summed_and_domains_share_one_base(model, rows, shop):
    features = model.schema.encode(rows.table)
    city = model.schema.features.index("city")
    rome = Rows(features, rows.y).take(features[:, city] == 3)
    part = Booster(rome, rows.outcome, model.schema.categorical).fit({}, 5)
    by_city = replace(model, predictor=PerDomain(city, (3.0,), (part,), model.predictor))
    for each in (model, by_city):
        explanation = stayfit.explain(each, pl.concat([shop, shop]))
        assert explanation.exact
        assert explanation.columns == ["day", "city", "price", "noise"]
        total = explanation.values.sum(axis=1)[-len(shop) :] + explanation.base
        np.testing.assert_allclose(total, log_odds(each, shop), atol=1e-9)
        np.testing.assert_allclose(stayfit.explain(each, shop[:1]).values, explanation.values[:1])
        assert "Each column" in explanation.to_html()


def test_a_model_without_trees_to_read_is_sampled(model, shop):
    unconstrained = replace(model, provenance=Provenance())
    student = stayfit.slim(unconstrained, shop, method="pca", tolerance=0.2).model
    explanation = stayfit.explain(student, shop[:50])
    assert (explanation.method, explanation.exact) == ("shap", False)
    total = explanation.values.sum(axis=1) + explanation.base
    np.testing.assert_allclose(total, log_odds(student, shop[:50]), atol=1e-9)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_student_inherits_roles_problem_and_constraints(model, shop, labelled):
    student = stayfit.slim(model, shop if labelled else shop.drop("sold"), tolerance=0.06).model
    assert list(student.feature_names_in_) == ["day", "city", "price"]
    assert student.outcome == model.outcome
    assert student.info["options"] == model.info["options"]
    sweep = (
        shop[:9].drop("price").join(pl.DataFrame({"price": np.linspace(-3, 3, 99)}), how="cross")
    )
    assert np.diff(student.predict_proba(sweep)[:, 1].reshape(9, 99)).max() <= 0


def test_the_gap_is_the_weighted_mean_on_the_given_rows(model, rows, shop):
    surrogate = slim_rows(model, rows.take(slice(4000)), rows.take(slice(4000, None)))
    gaps = np.abs(model.predict_proba(shop[4000:]) - surrogate.model.predict_proba(shop[4000:]))
    assert surrogate.gap == pytest.approx(np.average(gaps[:, 1], weights=shop["weight"][4000:]))


def test_held_out_rows_are_the_latest_or_whole_groups(shop):
    train, held = hold_out(label(open_table(shop), {"target": "sold", "time": "day"}), 0)
    assert train.times.max() < held.times.min()
    train, held = hold_out(label(open_table(shop), {"target": "sold", "group": "day"}), 0)
    assert not set(train.table.column("day")) & set(held.table.column("day"))


@pytest.fixture
def files(cli, model, shop):
    model.save("big.stayfit")
    shop.write_parquet("shop.parquet")
    return "big.stayfit", "shop.parquet"


def test_the_explain_command_writes_every_rows_values(cli, files, model, shop):
    run = cli("explain", *files, "--json", "--values", "--out", "why")
    expected = stayfit.explain(model, shop)
    assert run.code == 0, run.err
    assert json.loads(run.out)["importance"] == expected.importance
    np.testing.assert_array_equal(pl.read_parquet("why/values.parquet"), expected.values)


def test_the_slim_command_names_the_model_by_its_verdict(cli, files, tmp_path):
    costs = "--column-costs", "noise=9", "--protect", "city"
    assert cli("slim", *files, "--tolerance", 0.06, *costs, "--out", "yes").code == 0
    assert "noise" not in stayfit.load("yes/model.stayfit").feature_names_in_
    refused = cli("slim", *files, "--tolerance", 1e-6, "--out", "no")
    assert (refused.code, "Not verified" in refused.out) == (3, True)
    assert [path.name for path in tmp_path.glob("no/*.stayfit")] == ["candidate.stayfit"]


def test_links_at_the_command_line(cli, files, shop):
    shop.select("id", cost="price").write_parquet("costs.parquet")
    options = "--method", "relational", "--tolerance", 0.2, "--out", "linked", "--json"
    run = cli("slim", *files, "--links", "costs=costs.parquet,id", *options)
    assert "mean(costs.cost)" in json.loads(run.out)["features"]
    run = cli(
        "explain", "linked/model.stayfit", files[1], "--links", "costs=costs.parquet", "--json"
    )
    assert "mean(costs.cost)" in json.loads(run.out)["importance"]
    assert "NAME=FILE,KEY" in cli("slim", *files, "--links", "costs.parquet").err


def test_a_relational_model_predicts_at_the_command_line(cli, model, shop):
    costs = shop.select("id", cost="price")
    links = {"costs": stayfit.Link(costs, key="id")}
    student = stayfit.slim(model, shop, method="relational", links=links, tolerance=0.2).model
    student.save("linked.stayfit")
    shop[:50].write_csv("new.csv")
    costs.write_parquet("costs.parquet")
    run = cli("predict", "linked.stayfit", "new.csv", "--links", "costs=costs.parquet")
    assert run.code == 0, run.err
    scored = pl.read_csv(run.out.encode())["probability_True"]
    np.testing.assert_allclose(scored, student.predict_proba(shop[:50], links=links)[:, 1])
    refused = cli("predict", "linked.stayfit", "new.csv")
    assert (refused.code, '"costs"' in refused.err) == (2, True)


def test_a_blend_has_the_blend_of_its_models_values(model, rows, shop):
    features = model.schema.encode(rows.table)
    price = np.array([model.schema.features.index("price")])
    old = Booster(Rows(features[:, price], rows.y), rows.outcome, np.array([False])).fit({}, 9)
    tied = replace(model, predictor=Held(model.predictor, Anchor(old, price), Tie(0.3), "logit"))
    expected = 0.7 * stayfit.explain(model, shop).values
    expected[:, 2] += 0.3 * (old.raw(features[:, price]) - old.raw(features[:, price]).mean())
    np.testing.assert_allclose(stayfit.explain(tied, shop).values, expected, atol=1e-7)
    held = replace(tied, predictor=replace(tied.predictor, tie=Tie(0.3, reach=0.5)))
    explanation = stayfit.explain(held, shop)
    total = explanation.values.sum(axis=1) + explanation.base
    np.testing.assert_allclose(total, log_odds(held, shop), atol=1e-9)


def test_the_student_is_trained_until_the_latest_label_that_it_learnt(model, shop):
    options = model.info["options"] | {"time": "at"}
    known = Provenance(options=options, trained_on=TrainingRows(time="at", until=100))
    teacher = replace(model, provenance=known)
    timed = shop.with_columns(at="id")

    def until(table):
        return stayfit.slim(teacher, table, n_columns=2).model.info["trained_until"]

    assert [until(timed), until(timed.drop("sold")), until(shop)] == [3999, 100, None]


def test_a_model_that_reads_no_column_is_refused(shop):
    constant = stayfit.RuleTreeClassifier(max_rules=1).fit(shop, "sold")
    for call in (stayfit.explain, stayfit.slim):
        with pytest.raises(stayfit.InputError, match="reads no column"):
            call(constant, shop)


def test_labels_in_place_of_their_columns_name_are_refused(model, shop):
    with pytest.raises(stayfit.InputError, match="target must be a column's name"):
        stayfit.slim(model, shop, target=shop["sold"].to_numpy())
