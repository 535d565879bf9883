import json
import runpy
from pathlib import Path

import lightgbm as lgb
import numpy as np
import polars as pl
import pytest
from sklearn import linear_model, svm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer
from sklearn.tree import DecisionTreeRegressor

import stayfit
from stayfit.surrogate.combination import combine
from stayfit.surrogate.components import common_factors, principal_components

FEATURES = ["a", "a_copy", "b", "c", "n0", "n1", "n2", "n3"]


def accounts(seed, rows=4500):
    rng = np.random.default_rng(seed)
    a, b, c, *noise = rng.normal(size=(7, rows))
    signal = 2 * a + 1.5 * b + c
    columns = dict(zip(FEATURES, [a, a + rng.normal(size=rows) / 50, b, c, *noise], strict=True))
    return pl.DataFrame(columns).with_columns(
        used=signal + rng.normal(size=rows),
        heavy=np.where(signal + rng.logistic(size=rows) > 1, "yes", "no"),
        tier=np.digitize(signal + rng.logistic(size=rows), [-1, 1]),
    )


def fitted(model, target, rows=3000):
    past = accounts(0, rows)
    return model.fit(past[FEATURES].to_pandas(), past[target].to_numpy())


def outputs(model, table):
    table = table if isinstance(model, stayfit.Model) else table[FEATURES].to_pandas()
    classes = getattr(model, "classes_", None)
    return model.predict(table) if classes is None else model.predict_proba(table)


@pytest.fixture(scope="module")
def teacher():
    return fitted(lgb.LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1), "heavy")


@pytest.mark.parametrize("target", ["heavy", "tier", "used"])
def test_the_student_keeps_the_signal_and_its_bound_holds_on_new_rows(target):
    kind = lgb.LGBMRegressor if target == "used" else lgb.LGBMClassifier
    teacher = fitted(kind(n_estimators=40, verbose=-1, n_jobs=1), target)
    surrogate = stayfit.slim(teacher, accounts(1), target=target)
    assert surrogate.verified
    assert {name[0] for name in surrogate.columns} == {"a", "b", "c"}
    assert list(surrogate.model.feature_names_in_) == surrogate.columns
    new = accounts(2)
    difference = np.abs(outputs(teacher, new) - outputs(surrogate.model, new[surrogate.columns]))
    gap = difference.mean() if target == "used" else difference.sum(axis=1).mean() / 2
    assert gap == pytest.approx(surrogate.gap, rel=0.1)
    assert gap <= surrogate.bound <= surrogate.tolerance


@pytest.mark.parametrize(
    "options",
    [
        {"method": "threshold", "min_importance": 0.2},
        {"method": "pca"},
        {"method": "factor"},
        {"method": "pca", "real_columns": True},
        {"method": "factor", "real_columns": True},
        {"method": "combined"},
        {"method": "combined", "third": ["a", "b", "n0"]},
    ],
    ids=str,
)
def test_each_method_gives_a_model_that_saves_and_predicts_alone(teacher, options, tmp_path):
    surrogate = stayfit.slim(teacher, accounts(1), target="heavy", tolerance=0.12, **options)
    assert surrogate.verified
    assert len(surrogate.features or surrogate.columns) <= 5
    surrogate.model.save(tmp_path / "small.stayfit")
    new = accounts(2, 500)
    loaded = stayfit.load(tmp_path / "small.stayfit").predict_proba(new[surrogate.columns])
    np.testing.assert_array_equal(loaded, surrogate.model.predict_proba(new))
    assert np.abs(loaded - outputs(teacher, new)).mean() < 0.12
    assert "Gap to the teacher" in surrogate.to_html()
    assert json.loads(surrogate.to_json())["verified"] is True


@pytest.mark.parametrize(
    ("model", "target", "explainer"),
    [
        (linear_model.LogisticRegression(), "heavy", "shap"),
        (linear_model.LogisticRegression(), "tier", "shap"),
        (linear_model.Ridge(), "used", "shap"),
        (KNeighborsClassifier(30), "heavy", "lime"),
        (svm.LinearSVC(), "heavy", "counterfactual"),
        (make_pipeline(SplineTransformer(), linear_model.Ridge()), "used", "gam"),
    ],
    ids=["logistic", "softmax", "ridge", "lime", "counterfactual", "gam"],
)
def test_every_kind_of_vector_feeds_slim_without_labels(model, target, explainer, tmp_path):
    tolerance = 0.3 if target == "used" else 0.12
    surrogate = stayfit.slim(fitted(model, target, 1000), accounts(1), tolerance=tolerance)
    assert surrogate.verified
    assert stayfit.explain(model, accounts(1, 50)).method == explainer
    assert {"a", "b"} <= {name[0] for name in surrogate.columns} <= {"a", "b", "c"}
    surrogate.model.save(tmp_path / "small.stayfit")
    loaded, new = stayfit.load(tmp_path / "small.stayfit"), accounts(2, 500)
    np.testing.assert_array_equal(loaded.predict(new), surrogate.model.predict(new))


@pytest.mark.parametrize("target", ["heavy", None])
def test_the_student_s_profile_shows_a_column_in_other_units(teacher, target):
    student, new = stayfit.slim(teacher, accounts(1), target=target, n_columns=3).model, accounts(2)
    assert stayfit.check_drift(student, new).dropped == []
    assert stayfit.check_drift(student, new.with_columns(pl.col("b") * 100)).dropped == ["b"]


def test_a_student_takes_the_settings_of_a_lightgbm_teacher():
    settings = {"n_estimators": 12, "num_leaves": 5, "learning_rate": 0.3, "reg_lambda": 2.5}
    teacher = fitted(lgb.LGBMRegressor(verbose=-1, n_jobs=1, **settings), "used")
    details = stayfit.slim(teacher, accounts(1), target="used").model.provenance.details
    shared = [details["params"][name] for name in ("num_leaves", "learning_rate", "lambda_l2")]
    assert (details["rounds"], shared) == (12, [5, 0.3, 2.5])


def test_a_linear_teacher_gets_a_linear_student():
    teacher = fitted(linear_model.LinearRegression(), "used")
    surrogate = stayfit.slim(teacher, accounts(1), target="used")
    assert surrogate.verified
    assert surrogate.model.predictor.kind == "linear"
    assert surrogate.gap < 0.06
    assert len(surrogate.columns) < len(FEATURES)


def test_grad_cam_feeds_slim():
    torch = pytest.importorskip("torch")
    network = torch.nn.Sequential(
        torch.nn.Conv1d(1, 1, 1), torch.nn.Flatten(), torch.nn.Linear(8, 1)
    )
    with torch.no_grad():
        network[0].weight[:], network[0].bias[:] = 1, 0
        network[2].weight[:] = torch.tensor([1.0, 0, 1, 0, 0, 0, 0, 0])
    rows = accounts(1)[FEATURES].with_columns(pl.col("a", "b").abs() * 5)
    surrogate = stayfit.slim(network, rows, tolerance=0.1, explainer="gradcam")
    assert surrogate.verified
    assert surrogate.columns == ["a", "b"]


def test_protect_costs_ignore_and_a_fixed_count(teacher):
    rows = accounts(1)
    cheap = stayfit.slim(teacher, rows, tolerance=0.1, column_costs={"a": 50}, protect=["n2"])
    assert {"a_copy", "n2"} <= set(cheap.columns)
    assert "a" not in cheap.columns
    assert stayfit.slim(teacher, rows, n_columns=2, ignore=["a"]).columns == ["a_copy", "b"]


def test_a_gap_below_the_tolerance_is_not_enough(teacher):
    first = stayfit.slim(teacher, accounts(1), n_columns=3, tolerance=0.5)
    tight = stayfit.slim(teacher, accounts(1), n_columns=3, tolerance=first.gap * 1.1)
    assert tight.gap < tight.tolerance < tight.bound
    assert not tight.verified
    assert "rows" in tight.reason


def test_monotone_constraints_hold_in_the_student():
    directions = [1, 1, 1, 0, 0, 0, 0, 0]
    teacher = fitted(
        lgb.LGBMRegressor(monotone_constraints=directions, verbose=-1, n_jobs=1), "used"
    )
    student = stayfit.slim(teacher, accounts(1), target="used").model
    sweep = (
        accounts(2, 20).drop("b").join(pl.DataFrame({"b": np.linspace(-3, 3, 200)}), how="cross")
    )
    assert np.diff(student.predict(sweep).reshape(20, 200)).min() >= 0
    with pytest.raises(stayfit.InputError, match="real_columns"):
        stayfit.slim(teacher, accounts(1), method="pca")


def test_a_signal_that_exists_only_in_a_linked_table_is_recovered(tmp_path):
    rng = np.random.default_rng(0)
    events = pl.DataFrame(
        {
            "id": rng.integers(3000, size=20_000),
            "at": rng.random(20_000),
            "kind": rng.choice(["error", "login", "upload"], 20_000),
        }
    )
    rows = accounts(1, 3000).with_row_index("id").with_columns(day=rng.random(3000))
    earlier = (
        events.cast({"id": pl.UInt32}).join(rows, on="id").filter(pl.col("at") < pl.col("day"))
    )
    errors = np.bincount(earlier.filter(kind="error")["id"], minlength=3000)
    rows = rows.with_columns(used=pl.col("used") + 4 * errors)
    teacher = lgb.LGBMRegressor(n_estimators=20, verbose=-1, n_jobs=1)
    teacher.fit(rows[FEATURES].to_pandas(), rows["used"].to_numpy())
    links = {"events": {"table": events, "key": "id", "time": "at"}}
    surrogate = stayfit.slim(
        teacher, rows, target="used", time="day", method="relational", links=links
    )
    assert surrogate.features[0] == 'count(events where kind = "error")'
    surrogate.model.save(tmp_path / "linked.stayfit")
    student = stayfit.load(tmp_path / "linked.stayfit")
    predicted = student.predict(rows[surrogate.columns], links=links)
    assert np.corrcoef(predicted, errors)[0, 1] > 0.6
    with pytest.raises(stayfit.InputError, match="links"):
        student.predict(rows)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (60, {}, "at least 150"),
        (600, {"tolerance": -1}, "tolerance must be"),
        (600, {"method": "relational"}, "links"),
        (600, {"coverage": 0.5}, 'method="pca"'),
        (600, {"protect": ["z"]}, '"z"'),
        (600, {"method": "threshold", "min_importance": 99}, "largest"),
        (600, {"target": "tier"}, "same classes"),
    ],
)
def test_what_cannot_be_done_says_what_would_work(teacher, rows, options, message):
    with pytest.raises(stayfit.InputError, match=message):
        stayfit.slim(teacher, accounts(1, rows), **options)


def test_components_and_factors_find_two_planted_causes():
    rng = np.random.default_rng(0)
    causes = np.repeat(rng.normal(size=(2000, 2)) * [2, 1], 3, axis=1)
    values = (causes + rng.normal(size=causes.shape) / 5)[:, :, None]
    for components in (principal_components(values, 0.95), common_factors(values)):
        strong = np.abs(components.loadings[:, :2]) > 0.3 * np.abs(components.loadings[:, :2]).max(
            0
        )
        assert strong.T.tolist() == [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]
    assert principal_components(values, 0.95).kept == 2


def test_independent_parameters_are_combined_by_inverse_variance():
    combined = combine(np.array([1.0, 7.0, 4.0]), [0, 1, 0], np.diag([1.0, 5.0, 2.0]))
    np.testing.assert_allclose(combined, [(1 / 1 + 4 / 2) / (1 / 1 + 1 / 2), 7])


def test_the_worked_example_ends_with_a_much_smaller_model(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/resource_consumption.py"))
    surrogate = example["main"](tmp_path)
    assert surrogate.verified
    assert len(surrogate.columns) <= 12


def test_a_teacher_of_few_rounds_is_not_shrunk_again():
    teacher = fitted(lgb.LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1), "used")
    student, new = stayfit.slim(teacher, accounts(1), n_columns=4).model, accounts(2)
    assert outputs(student, new).std() == pytest.approx(outputs(teacher, new).std(), rel=0.03)


@pytest.mark.parametrize(
    "model",
    [
        lgb.LGBMRegressor(n_estimators=60, verbose=-1, n_jobs=1),
        HistGradientBoostingRegressor(max_iter=10),
    ],
)
def test_a_regressor_is_verified_without_labels_under_the_default_tolerance(model):
    teacher = fitted(model, "used")
    unlabelled = stayfit.slim(teacher, accounts(1))
    assert unlabelled.verified
    assert unlabelled.tolerance < stayfit.slim(teacher, accounts(1), target="used").tolerance


def test_trees_take_over_from_a_line_that_is_not_near_enough():
    x = np.random.default_rng(0).integers(20, size=(1500, 2))
    teacher = DecisionTreeRegressor().fit(x, x[:, 0] + 0.7 * (x[:, 0] % 2))
    surrogate = stayfit.slim(teacher, x, tolerance=0.05, protect=["X0"])
    assert surrogate.trials["student"][0] == "linear"
    assert (surrogate.verified, surrogate.columns) == (True, ["x0"])


def test_a_failure_on_the_teachers_own_rows_says_so():
    teacher = fitted(DecisionTreeRegressor(), "used", rows=600)
    for seed in (0, 1):
        surrogate = stayfit.slim(teacher, accounts(seed, 600), target="used", tolerance=0.01)
        assert ("rows that it has not seen" in surrogate.reason) == (seed == 0)


def test_a_student_that_is_close_but_less_accurate_is_not_verified():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 4, size=(9000, 10)).astype(float)
    y = x @ 0.7 ** np.arange(10) + rng.normal(0, 0.1, 9000)
    teacher = lgb.LGBMRegressor(n_estimators=40, verbose=-1, n_jobs=1).fit(x[:3000], y[:3000])
    rows = pl.DataFrame(x, [f"x{j}" for j in range(10)], orient="row").with_columns(y=y)
    surrogate = stayfit.slim(teacher, rows[3000:6000], target="y", n_columns=6)
    errors = [np.std(model.predict(x[6000:]) - y[6000:]) for model in (surrogate.model, teacher)]
    assert surrogate.extra_loss == pytest.approx(errors[0] / errors[1] - 1, abs=0.04)
    assert surrogate.extra_loss_bound > 0.02
    assert not surrogate.verified
    assert f"{surrogate.score:.3f} against {surrogate.teacher_score:.3f}" in repr(surrogate)


def test_an_unverified_student_is_not_shrunk_to_a_near_constant():
    flights = stayfit.flights()
    teacher = stayfit.tune(flights.head(4000), target="late", time="date", trials=2).model
    surrogate = stayfit.slim(teacher, flights.slice(4000, 4000))
    assert not surrogate.verified
    assert surrogate.score >= surrogate.trials["score"][0] - 0.004


def test_refresh_gives_no_advice_on_options_that_only_slim_has():
    rows = accounts(0, 600).select(*FEATURES, "heavy")
    run = stayfit.refresh(rows, target="heavy", trials=1, rules=False, slim=True)
    assert not run.surrogate.verified and "not slimmed" in repr(run)
    for advice in ("would pass", "give a tolerance", "has not seen"):
        assert advice not in run.surrogate.reason
