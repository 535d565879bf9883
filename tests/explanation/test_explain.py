import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn import ensemble, linear_model, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import stayfit

NUMBERS = ["age", "income", "noise"]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 400),
            "city": pd.Categorical(rng.choice(["Oslo", "Rome", "<b>Lima</b>"], 400)),
            "income": rng.normal(50, 10, 400),
            "noise": rng.normal(size=400),
        }
    )
    score = (x.income - 50) / 4 + (x.age - 50) / 20 + 1.5 * (x.city == "Rome")
    return x, (score + rng.normal(size=400) / 3).to_numpy()


def encoded(learner, numbers=None):
    steps = (OneHotEncoder(), ["city"]), (numbers or StandardScaler(), NUMBERS)
    return make_pipeline(make_column_transformer(*steps), learner)


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("model", "raw"),
    [
        (
            lgb.LGBMClassifier(n_estimators=9, verbose=-1, n_jobs=1),
            lambda m, x: m.predict(x, raw_score=True),
        ),
        (
            xgb.XGBClassifier(n_estimators=9, enable_categorical=True),
            lambda m, x: m.predict(x, output_margin=True),
        ),
        (ensemble.HistGradientBoostingClassifier(max_iter=9), lambda m, x: m.decision_function(x)),
        (
            encoded(ensemble.GradientBoostingClassifier(n_estimators=9)),
            lambda m, x: m.decision_function(x),
        ),
        (encoded(ensemble.RandomForestClassifier(5)), lambda m, x: m.predict_proba(x)),
        (encoded(linear_model.LogisticRegression()), lambda m, x: m.decision_function(x)),
    ],
    ids=["lightgbm", "xgboost", "histogram", "boosting", "forest", "linear"],
)
def test_shap_is_exact_per_user_column_and_adds_up(people, model, raw, classes):
    x, score = people
    model.fit(x, np.digitize(score, [0, 2][: classes - 1]))
    shuffled = x[x.columns[::-1]].assign(city=x.city.cat.reorder_categories([*x.city.unique()]))
    explanation = stayfit.explain(model, shuffled.assign(extra=1))
    assert (explanation.method, explanation.exact) == ("shap", True)
    assert explanation.columns == list(x.columns)
    assert next(iter(explanation.importance)) == "income"
    expected = raw(model, x)
    expected = expected[:, 1] if expected.shape[1:] == (2,) else expected
    np.testing.assert_allclose(total(explanation), expected, atol=1e-5)


def test_a_booster_file_and_a_polars_frame_give_lightgbms_values(people, tmp_path):
    x, score = people
    booster = lgb.train({"verbose": -1}, lgb.Dataset(x, score), 9)
    booster.save_model(tmp_path / "model.txt")
    explanation = stayfit.explain(tmp_path / "model.txt", pl.from_pandas(x))
    expected = booster.predict(x, pred_contrib=True)
    np.testing.assert_allclose(explanation.values, expected[:, :-1], atol=1e-10)
    assert explanation.importance["age"] == pytest.approx(np.abs(expected[:, 0]).mean())


@pytest.mark.parametrize("rome", ["Rome", "Röm é"])
def test_xgboost_that_stopped_early_on_levels_in_any_script(people, rome):
    x, score = people
    x = x.assign(city=x.city.cat.rename_categories({"Rome": rome, "Oslo": f"O{rome}"}))
    model = xgb.XGBRegressor(enable_categorical=True, early_stopping_rounds=1)
    model.fit(x[:300], score[:300], eval_set=[(x[300:], score[300:])], verbose=False)
    np.testing.assert_allclose(total(stayfit.explain(model, x)), model.predict(x), atol=1e-5)


def test_catboost_gives_its_own_exact_values(people):
    catboost = pytest.importorskip("catboost")
    x, score = people
    options = {
        "verbose": 0,
        "allow_writing_files": False,
        "thread_count": 1,
        "cat_features": ["city"],
    }
    model = catboost.CatBoostRegressor(9, **options).fit(x, score)
    explanation = stayfit.explain(model, x)
    assert explanation.exact
    np.testing.assert_allclose(total(explanation), model.predict(x), atol=1e-9)


def test_linear_values_are_coefficient_times_distance_from_the_mean(people):
    x, score = people[0][NUMBERS].to_numpy(), people[1]
    model = linear_model.LinearRegression().fit(x, np.column_stack([score, x[:, 0]]))
    expected = (x - x.mean(axis=0))[:, :, None] * model.coef_.T
    np.testing.assert_allclose(stayfit.explain(model, x).values, expected, atol=1e-9)


def test_a_single_row_is_explained_through_an_encoder(people):
    x, score = people
    model = encoded(ensemble.GradientBoostingRegressor(n_estimators=30)).fit(x, score)
    one, every = stayfit.explain(model, x[:1]), stayfit.explain(model, x)
    np.testing.assert_allclose(one.values[0], every.values[0], atol=1e-12)


def test_mixed_features_are_sampled_and_match_the_closed_form(people):
    x, score = people[0][NUMBERS][:32], people[1][:32]
    model = make_pipeline(PCA(2), linear_model.Ridge()).fit(x, score)
    explanation = stayfit.explain(model, x)
    expected = (x - x.mean()) * (model[-1].coef_ @ model[0].components_)
    assert not explanation.exact
    np.testing.assert_allclose(explanation.values, expected, atol=1e-9)


def test_lime_is_chosen_for_other_classifiers_and_agrees_with_the_reference(people):
    reference = pytest.importorskip("lime.lime_tabular")
    x, y = people[0][NUMBERS].to_numpy(), people[1] > 0
    model = KNeighborsClassifier(25).fit(x, y)
    explanation = stayfit.explain(model, x)
    assert explanation.method == "lime"
    peer = reference.LimeTabularExplainer(x, random_state=0)
    for row in range(3):
        weights = dict(peer.explain_instance(x[row], model.predict_proba).local_exp[1])
        np.testing.assert_allclose(
            explanation.values[row], [weights[j] for j in range(3)], atol=0.04
        )


def test_lime_s_weights_are_a_ridge_regression_on_the_samples_that_the_model_scored():
    rows, scored = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 3))), []

    class Interaction:
        def predict(self, cells):
            scored.append(cells := np.asarray(cells))
            return cells[:, 0] * (1.0 + 2 * cells[:, 1])

    found = stayfit.explain(Interaction(), rows.add_prefix("x"), method="lime")
    pool = scored[-1]
    same = pool == rows.to_numpy()[0]
    nearness = np.exp(-(~same).sum(axis=1) / (0.75**2 * 3) / 2)  # the lime package's kernel
    ridge = linear_model.Ridge(1).fit(same, Interaction().predict(pool), nearness)
    np.testing.assert_allclose(found.values[0], ridge.coef_, atol=1e-3)


def test_lime_finds_the_effect_of_a_level_and_repeats_itself(people):
    x, _ = people
    model = encoded(linear_model.LinearRegression()).fit(x, 3.0 * (x.city == "Rome"))
    first, second = (stayfit.explain(model, x, method="lime") for _ in range(2))
    np.testing.assert_allclose(first.values[x.city == "Rome", 1], 3, atol=0.02)
    np.testing.assert_array_equal(first.values, second.values)


def test_gam_terms_recover_the_planted_curves(people):
    pygam = pytest.importorskip("pygam")
    x, _ = people
    terms = np.column_stack([np.sin(x.age / 10), (x.income - 50) ** 2 / 50, 0 * x.noise])
    splines = encoded(linear_model.Ridge(1e-6), SplineTransformer(n_knots=9))
    for model, rows in [(splines, x), (pygam.LinearGAM(lam=1e-3), x[NUMBERS])]:
        explanation = stayfit.explain(model.fit(rows, terms.sum(axis=1)), rows)
        assert explanation.method == "gam"
        sizes = [explanation.importance[name] for name in NUMBERS]
        np.testing.assert_allclose(sizes, terms.std(axis=0), atol=0.01)
        np.testing.assert_allclose(total(explanation), model.predict(rows), atol=1e-8)


def test_a_linear_svm_moves_straight_to_its_boundary(people):
    x, y = people[0][NUMBERS].astype(float), people[1] > 0
    model = make_pipeline(StandardScaler(), svm.LinearSVC()).fit(x, y)
    weights = model[-1].coef_[0]
    expected = -model.decision_function(x)[:, None] * weights / (weights @ weights)
    explanation = stayfit.explain(model, x)
    assert explanation.method == "counterfactual"
    np.testing.assert_allclose(explanation.values, expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "linear"])
def test_every_counterfactual_flips_its_label(people, kernel, classes):
    x, score = people[0][:150], people[1][:150]
    model = encoded(svm.SVC(kernel=kernel)).fit(x, np.digitize(score, [0, 2, 4][: classes - 1]))
    explanation = stayfit.explain(model, x)
    assert (model.predict(explanation.counterfactuals.to_pandas()) != model.predict(x)).all()
    assert explanation.importance["income"] > explanation.importance["noise"]


def test_a_kernel_counterfactual_is_as_near_as_a_grid_search_finds():
    x = np.random.default_rng(0).normal(size=(200, 2))
    x /= x.std(axis=0)
    model = svm.SVC().fit(x, (x**2).sum(axis=1) > 1.4)
    grid = np.mgrid[-3:3:200j, -3:3:200j].reshape(2, -1).T
    unlike = model.predict(x)[:, None] != model.predict(grid)
    nearest = np.where(unlike, np.linalg.norm(x[:, None] - grid, axis=2), np.inf).min(axis=1)
    found = np.linalg.norm(stayfit.explain(model, x).values, axis=1)
    assert np.mean(found <= nearest + 0.05) > 0.95


@pytest.mark.parametrize("shape", [(12,), (2, 6, 6)])
def test_grad_cam_equals_the_class_activation_map_of_a_pooled_network(shape):
    torch = pytest.importorskip("torch")
    nn, flat = torch.nn, len(shape) == 1
    torch.manual_seed(0)
    convolution = nn.Conv1d(1, 4, 3, padding=1) if flat else nn.Conv2d(2, 4, 3, padding=1)
    pool = nn.AdaptiveAvgPool1d(1) if flat else nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential(convolution, pool, nn.Flatten(), nn.Dropout(), nn.Linear(4, 3))
    x = torch.randn(20, *shape)
    explanation = stayfit.explain(network, pl.DataFrame(x.numpy()) if flat else x)
    assert explanation.method == "gradcam"
    assert network.training
    inputs = x[:, None] if flat else x
    maps, weights = (
        convolution(inputs).flatten(2),
        network[-1].weight[network.eval()(inputs).argmax(1)],
    )
    expected = torch.einsum("nc,ncp->np", weights, maps).relu() / maps.shape[2]
    np.testing.assert_allclose(explanation.values, expected.detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gam"}, 'method="shap"'),
        ({"method": "gradcam"}, 'method="shap"'),
        ({"method": "counterfactual"}, 'method="shap"'),
        ({"method": "shapp"}, 'Did you mean "shap"'),
        ({"row": 400}, "between 0 and 399"),
    ],
)
def test_what_cannot_be_done_says_what_would_work(people, options, message):
    model = lgb.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(*people)
    with pytest.raises(stayfit.InputError, match=message):
        stayfit.explain(model, people[0], **options)


def test_a_table_without_the_models_columns_is_refused(people):
    model = lgb.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(*people)
    with pytest.raises(stayfit.InputError, match='no column "income"'):
        stayfit.explain(model, people[0].drop(columns="income"))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_report_and_the_shap_object(people, classes):
    x, score = people
    model = lgb.LGBMClassifier(n_estimators=9, verbose=-1, n_jobs=1)
    explanation = stayfit.explain(model.fit(x, np.digitize(score, [0, 2][: classes - 1])), x, row=7)
    page = explanation.to_html()
    assert "Row 7" in page
    assert "<b>Lima" not in page
    assert "&lt;b&gt;Lima" in page
    assert '"income" drives' in repr(explanation)
    record = json.loads(explanation.to_json())
    assert "values" not in record
    np.testing.assert_allclose(record["base"], explanation.base)
    assert explanation.to_shap()[:, "income"].data.tolist() == x.income.tolist()
