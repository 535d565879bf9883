"""A model gets the cells that its owner gives it, and its stored levels go to the right columns."""

import json

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import stayfit
from stayfit.model.adapters.xgboost_dump import read_levels
from stayfit.model.outcome import Outcome
from stayfit.model.scorers import as_scorer
from stayfit.table.table import open_table

catboost = pytest.importorskip("catboost")

RNG = np.random.default_rng(0)
A, K, J = RNG.normal(size=600).round(3), RNG.integers(4, size=600), RNG.integers(4, size=600)
Y = A + np.array([0, 3, 1, 2])[K] + np.array([1, 0, 2, 0])[J]
SPELLINGS = [
    [" p", " q", "q", "Q"],
    ["01", "02", "03", "04"],
    ["5%", "10%", "15%", "20%"],
    ["NA", "EU", "AS", ""],
    ["None", "Low", "High", "?"],
    ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"],
    ["true", "false", "", "true"],
    ["yes", "no", "no", ""],
    ["1,5", "2,5", "3,5", "4,5"],
    ["1", "2", "3", "-"],
]


def scores(model, data):
    return as_scorer(model).predict(open_table(data), Outcome("regression", "squared")).scores


def written(tmp_path, **columns):
    pd.DataFrame({"a": A} | columns).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def one_hot(unknown="ignore"):
    coder = OneHotEncoder(handle_unknown=unknown)
    columns = make_column_transformer((coder, ["k"]), remainder="passthrough")
    return make_pipeline(columns, LinearRegression())


def trees(**params):
    return lightgbm.LGBMRegressor(n_estimators=9, min_data_per_group=5, verbose=-1, **params)


READERS = {
    "pandas": pd.read_csv,
    "as text": lambda path: pd.read_csv(
        path, dtype={"k": str}, keep_default_na=False, na_values=""
    ),
    "polars": pl.read_csv,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("levels", SPELLINGS, ids="|".join)
def test_a_pipeline_gets_a_file_as_its_owner_read_it(levels, reader, tmp_path):
    path = written(tmp_path, k=np.array(levels)[K])
    frame = READERS[reader](path)
    for model in (one_hot().fit(frame, Y), one_hot("error").fit(frame, Y)):
        np.testing.assert_allclose(scores(model, path), model.predict(frame), atol=1e-9)


@pytest.mark.parametrize("levels", SPELLINGS, ids="|".join)
def test_boosted_trees_get_a_files_categories_as_they_stored_them(levels, tmp_path):
    path = written(tmp_path, k=np.array(levels)[K])
    for reader in ("pandas", "as text"):
        frame = READERS[reader](path).astype({"k": "category"})
        model = trees().fit(frame, Y)
        np.testing.assert_allclose(scores(model, path), model.predict(frame))


@pytest.mark.parametrize("reader", ["pandas", "as text"])
def test_catboost_gets_codes_and_texts_as_its_owner_read_them(reader, tmp_path):
    words = np.array(["good fine day", "bad sad day", "fine fine", "sad night"])
    path = written(tmp_path, k=np.array(SPELLINGS[1])[K], t=words[J])
    frame = READERS[reader](path)
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(9, cat_features=["k"], text_features=["t"], **options)
    chances = model.fit(frame, Y > 2).predict_proba(frame)[:, 1]
    outcome = Outcome("binary", "log_loss", (False, True))
    np.testing.assert_allclose(as_scorer(model).predict(open_table(path), outcome).scores, chances)
    found = stayfit.explain(model, path)
    np.testing.assert_allclose(found.values.sum(1) + found.base, np.log(chances / (1 - chances)))
    with pytest.raises(stayfit.InputError, match='"t" is blank in row 2'):
        scores(model, frame.assign(t=frame.t.mask(frame.index == 1)))


def test_dates_and_units_come_as_text_or_typed_as_the_pipeline_needs(tmp_path):
    path = written(tmp_path, day=np.array(SPELLINGS[5])[K], rate=np.array(SPELLINGS[2])[J])
    frame = pd.read_csv(path, parse_dates=["day"])

    def features(rows):
        return rows.assign(day=rows.day.dt.month, rate=rows.rate.str.rstrip("%").astype(int))

    model = make_pipeline(FunctionTransformer(features), LinearRegression()).fit(frame, Y)
    np.testing.assert_allclose(scores(model, path), model.predict(frame))


def test_a_padded_file_and_a_workbook_suit_a_model_of_clean_cells(tmp_path):
    frame = pd.DataFrame({"a": A, "k": np.array(list("pqrs"))[K]})
    pl.from_pandas(frame).write_excel(tmp_path / "rows.xlsx")
    padded, coded = written(tmp_path, k=" " + frame.k), frame.astype({"k": "category"})
    for model, own in ((one_hot().fit(frame, Y), frame), (trees().fit(coded, Y), coded)):
        for path in (padded, tmp_path / "rows.xlsx"):
            np.testing.assert_allclose(scores(model, path), model.predict(own))


@pytest.mark.parametrize("seed", range(12))
def test_lightgbms_levels_go_to_the_columns_that_were_categories(seed, tmp_path):
    rng = np.random.default_rng(seed)
    frame, declared = pd.DataFrame(), []
    for name in "uvwxyz":
        kind = rng.choice(["number", "declared", "category", "ordered", "text"])
        cells = rng.integers(rng.integers(2, 6), size=600) + rng.choice([0, 1, 10])
        frame[name] = np.char.add("t", cells.astype(str)) if kind == "text" else cells
        if kind not in ("number", "declared"):
            levels = np.unique(frame[name])
            levels = levels if levels[0] == 0 else rng.permutation(levels)
            frame[name] = pd.Categorical(frame[name], levels, ordered=kind == "ordered")
        declared += [name] if kind in ("declared", "category", "text") else []
    y = sum(np.sin(pd.factorize(cells)[0] * 2) for _, cells in frame.items())
    model = trees().fit(frame, y, categorical_feature=declared)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data in (frame, tmp_path / "rows.csv", pl.read_csv(tmp_path / "rows.csv")):
        np.testing.assert_allclose(scores(model, data), model.predict(frame))


def test_lightgbm_is_refused_where_either_of_two_columns_could_be_the_category(tmp_path):
    frame = pd.DataFrame({"a": A, "j": J, "k": pd.Categorical(K, [2, 0, 3, 1])})
    model = trees().fit(frame, Y, categorical_feature=["j", "k"])
    np.testing.assert_allclose(scores(model, frame), model.predict(frame))
    with pytest.raises(stayfit.InputError, match='which of "j" and "k" were categories'):
        scores(model, written(tmp_path, j=J, k=K))


@pytest.mark.parametrize("levels", [["s", "p", "r", "q"], [40, 10, 30, 20]])
def test_xgboost_without_stored_levels_needs_the_users_own_categories(levels, tmp_path):
    frame = pd.DataFrame({"a": A, "k": pd.Categorical.from_codes(K, levels)})
    model = xgboost.XGBRegressor(n_estimators=9, enable_categorical=True).fit(frame, Y)
    dump = json.loads(model.get_booster().save_raw("json"))
    del dump["learner"]["gradient_booster"]["model"]["cats"]  # as before version 3.1
    (old := tmp_path / "old.json").write_text(json.dumps(dump))
    np.testing.assert_allclose(scores(old, frame), model.predict(frame))
    fewer = frame[K < 2].assign(k=lambda rows: rows.k.cat.remove_unused_categories())
    for data in (written(tmp_path, k=frame.k), frame.assign(k=np.array(frame.k)), fewer):
        with pytest.raises(stayfit.InputError, match='not kept the levels of "k"'):
            scores(old, data)
        with pytest.raises(stayfit.InputError, match='not kept the levels of "k"'):
            stayfit.explain(old, data)


def test_xgboosts_levels_in_any_script_are_found_in_a_file(tmp_path):
    frame = pd.DataFrame(
        {"a": A, "k": pd.Categorical.from_codes(K, ["Köln", "Łódź", "北京", "東京"])}
    )
    model = xgboost.XGBRegressor(n_estimators=9, enable_categorical=True).fit(frame, Y)
    np.testing.assert_allclose(scores(model, written(tmp_path, k=frame.k)), model.predict(frame))


@pytest.mark.parametrize("counts_bytes", [False, True])
@pytest.mark.parametrize("levels", [["Oslo", "Röm", "Zug"], ["Oslo", "Röm"], ["北京", "東京都"]])
def test_levels_are_found_whether_xgboost_counted_their_characters_or_bytes(levels, counts_bytes):
    offsets = np.cumsum([0, *(len(level.encode() if counts_bytes else level) for level in levels)])
    stored = {"offsets": offsets.tolist(), "values": [*"".join(levels).encode()[: offsets[-1]]]}
    found = read_levels({"gradient_booster": {"model": {"cats": {"enc": [stored]}}}})[0]
    assert found.completed(levels) == levels


def test_numbered_columns_are_matched_by_name_where_the_table_has_them():
    frame = pd.DataFrame(np.column_stack([A, K, J]))
    model = trees().fit(frame, Y)
    np.testing.assert_allclose(scores(model, frame[[2, 0, 1]]), model.predict(frame))
    np.testing.assert_allclose(scores(model, frame.add_prefix("c")), model.predict(frame))
