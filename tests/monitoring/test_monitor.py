import json
import weakref
from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
from samples import FEATURES, blank, customers, shuffled, untimed
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import stayfit
from stayfit.model.adapters.cells import KEPT_FILES, Files
from stayfit.table.table import open_table

TASKS = ["binary", "multiclass", "regression"]
NUMBERS = FEATURES[:4]


def stream(rows, seed=1, task="binary"):
    """Rows with dates, 1,000 a week from a Monday."""
    days = np.datetime64("2026-01-05") + np.arange(rows) * 7 // 1000
    return customers(rows, seed, task).with_columns(day=days)


@pytest.fixture(scope="module")
def models():
    options = {"target": "y", "ignore": "day", "domain": "region", "trials": 1, "rules": False}
    return {task: stayfit.refresh(stream(4000, 0, task), **options).model for task in TASKS}


def monitor(model, data, **options):
    return stayfit.monitor(model, data, **{"time": "day" if "every" in options else None} | options)


def truth(model, data):
    y = data["y"].to_numpy()
    if y.dtype.kind == "f":
        error = metrics.mean_squared_error(y, model.predict(data))
        return {"loss": error, "rmse": error**0.5}
    chances = model.predict_proba(data)
    area = metrics.roc_auc_score(
        y, chances[:, 1] if chances.shape[1] == 2 else chances, multi_class="ovr"
    )
    accuracy = metrics.accuracy_score(y, model.predict(data))
    return {"loss": metrics.log_loss(y, chances), "accuracy": accuracy, "auc": area}


def covers(found, real):
    return all(
        found[f"{name}_low"] <= value <= found[f"{name}_high"] for name, value in real.items()
    )


@pytest.mark.parametrize("task", TASKS)
def test_scores_are_real_with_labels_and_estimated_without(models, task):
    model, data = models[task], stream(3000, task=task)
    real, measured, estimated = (
        truth(model, data),
        monitor(model, data),
        monitor(model, data.drop("y")),
    )
    assert {name: measured.metrics[name] for name in real} == pytest.approx(real)
    assert {name: estimated.metrics[name] for name in real} == pytest.approx(real, rel=0.08)
    assert covers(estimated.metrics, real) and estimated.metrics.keys() == measured.metrics.keys()
    assert (measured.action, estimated.action) == ("ok", "ok") and "cannot see" in estimated.reason
    assert estimated.domains["rows"].sum() == 3000 and "Domains" in estimated.to_html()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("fault", ["blank", "half blank", "units", "history"])
def test_a_corrected_estimate_says_what_a_fault_costs(models, task, fault):
    model, data = models[task], stream(3000, task=task)
    broken = blank(data, "a", 0.5 if fault == "half blank" else 1)
    broken = data.with_columns(pl.col("a") * 1000) if fault == "units" else broken
    history = stream(4000, 0, task) if fault == "history" else None
    result, real = monitor(model, broken.drop("y"), history=history), truth(model, broken)
    assert (
        result.action == "repair" and '"a"' in result.reason and "above the usual" in result.reason
    )
    assert {name: result.metrics[name] for name in real} == pytest.approx(real, rel=0.13)


def test_a_few_random_labels_give_an_honest_interval_that_is_no_wider(models):
    model, data, covered, widths = models["binary"], stream(4000), [], []
    data = pl.concat([data[:3000], shuffled(data[3000:], "y")])  # which no estimate can see
    real, right = truth(model, data), model.predict(data) == data["y"].to_numpy()
    for seed in range(25):
        known = np.random.default_rng(seed).random(4000) < 0.05
        found = monitor(model, data.with_columns(pl.when(pl.Series(known)).then("y"))).metrics
        covered += [covers(found, {name: value}) for name, value in real.items()]
        widths.append(
            (found["accuracy_high"] - found["accuracy"])
            / (1.96 * right[known].std() / known.sum() ** 0.5)
        )
    assert np.mean(covered) >= 0.9 and np.mean(widths) < 1


def test_labels_that_came_first_because_they_are_events_are_not_trusted(models):
    data = stream(3000).with_columns(pl.when(y="yes").then("y"))
    result = monitor(models["binary"], data)
    assert (result.action, result.table["source"][0]) == ("ok", "estimate")


def test_a_changed_target_is_called_once_its_labels_are_in(models):
    data = stream(8000)
    wrong = (pl.int_range(8000) >= 5000) & (pl.int_range(8000) % 7 == 0)
    flipped = pl.when(wrong).then(pl.col("y").replace({"yes": "no", "no": "yes"})).otherwise("y")
    late = data.with_columns(y=pl.when(pl.int_range(8000) < 7000).then(flipped))
    result = monitor(models["binary"], late, every="1w")
    assert result.table["action"].to_list() == ["ok"] * 5 + ["retrain"] * 3
    assert result.table["source"][-1] == "estimate" and "log loss" in result.reason


def test_one_domain_that_got_worse_is_named(models):
    data = stream(6000, task="regression")
    noise = np.random.default_rng(0).normal(size=6000) * (data["region"] == "west").to_numpy()
    quiet = (data["y"] + models["regression"].predict(data) * 0.1) / 1.1
    result = monitor(models["regression"], data.with_columns(y=quiet + 2 * noise))
    assert result.action == "retrain" and '"west"' in result.reason


def test_a_large_rise_in_the_share_flagged_is_not_ok(models):
    data = stream(3000).with_columns(pl.col("a") + 0.9, pl.col("d") + 0.5).drop("y")
    result = monitor(models["binary"], data)
    assert result.action == "retrain" and 'given "yes" rose from' in result.reason


def test_a_large_rise_in_a_band_is_not_ok_though_no_more_rows_are_flagged():
    options = {"target": "y", "ignore": "day", "trials": 1, "rules": False}
    model = stayfit.refresh(stream(4000, 0), threshold=0.999, bands=[0.5], **options).model
    healthy = stream(3000).drop("y")
    riskier = healthy.with_columns(pl.col("a") + 0.9, pl.col("d") + 0.5)
    assert monitor(model, healthy).action == "ok"
    result = monitor(model, riskier)
    assert result.action == "retrain" and "in band 1 or above rose" in result.reason
    assert f"{model.predict_band(riskier).mean():.1%}" in result.reason


def test_a_folder_of_daily_files_is_one_table(models, cli, tmp_path):
    data = pl.concat([stream(3000)[:2000], blank(stream(3000)[2000:], "b")])
    (tmp_path / "days").mkdir()
    for number, day in enumerate(data.partition_by("day")):
        (day.drop("y") if number >= 14 else day).write_csv(f"days/{number}.csv")
    whole = monitor(
        models["binary"],
        data.with_columns(y=pl.when(pl.int_range(3000) < 2000).then("y")),
        every="1w",
    )
    models["binary"].save("m.stayfit")
    run = cli("monitor", "m.stayfit", "days/*.csv", "--time=day", "--every=1w", "--json", "--out=o")
    assert run.code == 3 and json.loads(run.out)["metrics"] == pytest.approx(
        whole.metrics, rel=1e-6
    )
    assert 'href="#column-0"' in (tmp_path / "o/report.html").read_text()
    assert monitor(models["binary"], "days").table["period"][-1] == "20.csv"
    data.rename({"d": "e"}).write_csv("days/21.csv")
    with pytest.raises(stayfit.InputError, match=r'21\.csv.*only one has "d" and "e"'):
        monitor(models["binary"], "days")


def test_a_column_that_stops_the_model_calls_for_repair(models):
    for data in (stream(600).drop("c"), stream(600).with_columns(c=pl.lit("high"))):
        result = monitor(models["binary"], data.drop("y"))
        assert result.action == "repair" and result.table["broken"].to_list() == [["c"]]


@pytest.mark.parametrize("seen", [False, True])
def test_another_librarys_model_is_monitored_given_history(seen):
    train, data = stream(3000, 5), stream(4000)
    model = lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1, n_estimators=50)
    model.fit(train[NUMBERS].to_pandas(), train["y"].to_numpy())
    options = {"target": "y", "history": train if seen else stream(3000, 6)}
    result = monitor(model, data, every="1w", **options)
    assert set(result.table["action"]) == {"ok"} and bool(result.notes) == seen
    assert monitor(model, blank(data, "a").drop("y"), **options).action == "repair"
    with pytest.raises(stayfit.InputError, match="Give history"):
        monitor(model, data, target="y")


@pytest.mark.parametrize("name", ["trees-binary", "trees-regression", "network-multiclass"])
def test_a_model_of_format_1_is_compared_with_its_first_period(name, request):
    folder = request.path.parents[1] / "model/saved/v1"
    result = stayfit.monitor(folder / f"{name}.stayfit", folder / "rows.parquet")
    assert result.action == "ok" and any("first period" in note for note in result.notes)
    assert "OK" in result.to_html()


@pytest.mark.parametrize(("change", "options", "words"), [
    (lambda d: d[:10], {}, "No period has 20 rows"),
    (lambda d: d.with_columns(pl.col("y") + "!?"), {}, "but the classes are"),
    (lambda d: d, {"every": "weekly"}, 'such as "1d"'),
    (lambda d: d.with_columns(day=1), {"every": "1w"}, "holds numbers"),
    (lambda d: d, {"every": "1w", "time": None}, "needs a time column"),
    (lambda d: d, {"every": "1M"}, '"1mo" for months'),
    (lambda d: d, {"target": "yy"}, 'no column "yy", given as target'),
    (lambda d: d, {"history": stream(12)}, "only 12 labelled rows"),
    (lambda d: "nowhere/*.csv", {}, "no file"),
])  # fmt: skip
def test_bad_input_names_its_cause(models, change, options, words):
    with pytest.raises(stayfit.InputError, match=words):
        monitor(models["binary"], change(stream(300)), **options)


def test_files_may_differ_in_the_case_of_their_names_and_in_their_weights(models, tmp_path):
    data = stream(1000).with_columns(w=pl.int_range(1000) + 1.0)
    for number, day in enumerate(data.partition_by("day")):
        (day.rename(str.upper) if number % 2 else day).write_parquet(tmp_path / f"{number}.parquet")
    parts, whole = (monitor(models["binary"], d, every="1w", weight="w") for d in (tmp_path, data))
    assert parts.action == "ok" and parts.metrics == pytest.approx(whole.metrics)


def test_files_are_in_the_order_of_their_times(models, tmp_path):
    stream(1200)[:600].write_csv(tmp_path / "jan.csv")
    blank(stream(1200)[600:], "a").write_csv(tmp_path / "feb.csv")
    result = monitor(models["binary"], tmp_path, time="day")
    assert result.table["period"].to_list() == ["jan.csv", "feb.csv"] and result.action == "repair"


@pytest.mark.parametrize("fault", ["gone", "text", "blank", "new level"])
def test_a_column_that_stops_another_librarys_model_calls_for_repair(fault):
    train, data, last = stream(1000, 5), stream(2000), pl.int_range(2000) == 1999
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression())
    model.fit(train[FEATURES].to_pandas(), train["y"].to_numpy())
    broken = {
        "gone": data.drop("a"),
        "text": data.with_columns(a=pl.lit("high")),
        "blank": data.with_columns(pl.when(~last).then("a")),
        "new level": data.with_columns(
            region=pl.when(last).then(pl.lit("east")).otherwise("region")
        ),
    }[fault]
    result = monitor(model, broken, every="1w", target="y", history=stream(1000, 6))
    assert result.action == "repair"
    assert result.table["broken"].to_list()[-1] == ["region" if fault == "new level" else "a"]
    if fault in ("blank", "new level"):  # the week before is scored as it was
        loss = metrics.log_loss(data["y"][:1000], model.predict_proba(data[:1000].to_pandas()))
        assert result.table.row(0, named=True)["loss"] == pytest.approx(loss)
        assert result.table["action"][0] == "ok"


def test_events_alone_are_no_random_few_even_if_the_scores_do_not_show_it(models):
    data = shuffled(stream(3000), "y").with_columns(pl.when(y="yes").then("y"))
    result = monitor(models["binary"], data)
    assert (result.action, result.table["source"][0]) == ("ok", "estimate")


def test_a_model_without_expectations_goes_by_its_first_labelled_period(models):
    model = models["binary"]
    model = replace(model, provenance=replace(model.provenance, expectations=None))
    data = pl.concat([stream(3000)[:2000], shuffled(stream(3000)[2000:], "y")])
    data = data.with_columns(pl.when(pl.int_range(3000) >= 1000).then("y"))
    result = monitor(model, data, every="1w")
    assert result.table["action"].to_list() == ["ok", "ok", "retrain"]
    assert "No earlier labels" in result.table["reason"][1]


def test_a_domains_usual_loss_goes_with_its_column_and_not_its_spelling(models):
    data = stream(600).with_columns(pl.col("region").str.to_uppercase(), other="region")
    assert monitor(models["binary"], data).domains["usual_loss"].null_count() == 0
    assert monitor(models["binary"], data, domain="other").domains["usual_loss"].count() == 0


def test_another_librarys_model_reads_a_folder_with_codes_and_decimal_commas(tmp_path):
    codes = pl.col("region").replace({"north": "01", "south": "02", "west": "007"})
    train, data = stream(1000, 5).with_columns(codes), stream(1000).with_columns(codes)
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression())
    model.fit(train[FEATURES].to_pandas(), train["y"].to_numpy())
    for number, day in enumerate(data.partition_by("day")):
        day.write_csv(tmp_path / f"{number}.csv", separator=";", decimal_comma=True)
    history = stream(1000, 6).with_columns(codes)
    result = monitor(model, tmp_path, every="1w", target="y", history=history)
    loss = metrics.log_loss(data["y"], model.predict_proba(data.to_pandas()))
    assert result.action == "ok" and result.metrics["loss"] == pytest.approx(loss)


def test_the_files_of_a_folder_do_not_pile_up_for_another_librarys_model(tmp_path):
    files, frames = Files(), []
    for number in range(KEPT_FILES + 1):
        stream(30).write_csv(tmp_path / f"{number}.csv")
        frames.append(weakref.ref(files.sheet(open_table(tmp_path / f"{number}.csv"))))
    assert frames[0]() is None and frames[-1]() is not None


@pytest.mark.parametrize("in_files", [False, True])
def test_a_period_in_which_no_row_has_any_weight_calls_for_repair(models, tmp_path, in_files):
    model, data = models["binary"], stream(2000).with_columns(w=1 - pl.int_range(2000) // 1000)
    data[:1000].write_parquet(tmp_path / "1.parquet")
    data[1000:].write_parquet(tmp_path / "2.parquet")
    result = monitor(model, tmp_path if in_files else data, every="1w", weight="w")
    assert result.table["action"].to_list() == ["ok", "repair"]
    assert '"w" is broken: every weight is 0' in result.reason and "Repair" in result.to_html()
    assert result.metrics["loss"] == pytest.approx(truth(model, data[1000:])["loss"])


def test_labels_without_weight_do_not_vouch_for_the_loss(models):
    counts = pl.int_range(1000) % 2 == 0
    data = stream(1000).with_columns(pl.when(~counts).then("y"), w=counts.cast(float))
    result = monitor(models["binary"], data, weight="w")
    assert result.table["source"][0] == "estimate" and "cannot see" in result.reason


def test_a_relational_model_is_monitored_with_its_links(models, cli):
    def split(rows):
        rows = rows.with_row_index("id")
        return rows, {"facts": stayfit.Link(rows.select("id", far="a"), key="id")}

    rows, links = split(stream(2000, 0))
    options = {"method": "relational", "links": links, "tolerance": 0.2}
    stayfit.slim(models["binary"], rows, **options).model.save("m.stayfit")
    rows, links = split(stream(1000))
    chances = stayfit.load("m.stayfit").predict_proba(rows, links=links)
    rows.write_csv("rows.csv")
    links["facts"].table.write_csv("facts.csv")
    run = cli("monitor", "m.stayfit", "rows.csv", "--links", "facts=facts.csv", "--json")
    loss = metrics.log_loss(rows["y"], chances)
    assert json.loads(run.out)["metrics"]["loss"] == pytest.approx(loss)
    with_history = monitor("m.stayfit", rows, links=links, history=rows)
    assert with_history.metrics["loss"] == pytest.approx(loss)
    assert 'linked table "facts"' in cli("monitor", "m.stayfit", "rows.csv").err
    with pytest.raises(stayfit.InputError, match="links are for a relational model"):
        monitor(models["binary"], rows, links=links)


def test_daily_runs_need_more_evidence_than_weekly_ones(models):
    model, data = models["regression"], stream(400, task="regression")
    data = data.with_columns(day=pl.date(2026, 1, 5))
    predicted, calls = pl.Series(model.predict(data)), {"1w": 0, "1d": 0}
    for noise in np.linspace(1, 1.4, 21):
        worse = data.with_columns(y=predicted + noise * (data["y"] - predicted))
        for every in calls:
            calls[every] += monitor(model, worse, every=every).action == "retrain"
    assert 0 < calls["1d"] < calls["1w"]


@pytest.mark.parametrize("kind", ["rules", "student"])
def test_rules_and_students_know_their_usual_loss(kind):
    rows, later = untimed(2500), untimed(2000, 1)
    if kind == "rules":
        model = stayfit.RuleTreeClassifier(max_rules=4).fit(rows.drop("y"), rows["y"]).model_
    else:
        teacher = stayfit.tune(untimed(1000, 2), target="y", trials=1).model
        model = stayfit.slim(teacher, rows, tolerance=0.1).model
    assert stayfit.monitor(model, later).action == "ok"
    assert stayfit.monitor(model, shuffled(later, "y")).action == "retrain"
