"""Reason codes, and the explanation of a change between two models."""

from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import untimed
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier

import stayfit
from stayfit.drift.profiling import profile_of
from stayfit.options import Roles
from stayfit.table.table import open_table

QUICK = {"target": "y", "trials": 1, "space": {"rounds": [15]}}
NUMBERS = ["a", "b", "c", "d"]


@pytest.fixture(scope="module")
def rows():
    return untimed(60, 5).drop("y")


@pytest.fixture(scope="module")
def model():
    return stayfit.tune(untimed(600), **QUICK).model


def contributions(model, rows, folder):
    """LightGBM's own Shapley values, without the base."""
    booster = lightgbm.Booster(model_file=model.export(folder / "m.txt", check=False).path)
    return booster.predict(model.encode(rows), pred_contrib=True)[:, :-1]


@pytest.mark.parametrize(("positive", "sign"), [("yes", 1), ("no", -1)])
def test_reasons_are_the_largest_values_towards_the_positive_class(rows, tmp_path, positive, sign):
    model = stayfit.tune(untimed(600), positive=positive, **QUICK).model
    reasons = stayfit.explain(model, rows).reasons(3)
    assert reasons.columns[:3] == ["reason_1_column", "reason_1_value", "reason_1_size"]
    for row, values in enumerate(sign * contributions(model, rows, tmp_path)):
        pushing = sorted(zip(values, model.feature_names_in_, strict=True), reverse=True)[:3]
        for rank, (size, name) in enumerate(pushing):
            column, cell, found = reasons.row(row)[3 * rank : 3 * rank + 3]
            if size <= 0:
                assert (column, cell, found) == (None, None, None)
            else:
                assert (column, found) == (name, pytest.approx(size, abs=0.01))
                assert type(rows[row, name])(cell) == rows[row, name]


def test_with_several_classes_the_reasons_are_for_the_predicted_one(rows):
    model = stayfit.tune(untimed(600, task="multiclass"), **QUICK).model
    explanation = stayfit.explain(model, rows)
    own = explanation.values[np.arange(len(rows)), :, model.predict_proba(rows).argmax(axis=1)]
    sizes = explanation.reasons(99)["reason_1_size"].fill_null(0)
    np.testing.assert_allclose(sizes, np.maximum(own.max(axis=1), 0))


@pytest.mark.parametrize("count", [60, 1, 0])
def test_predict_adds_the_reasons(model, rows, cli, count):
    model.save("m.stayfit")
    rows.head(count).write_parquet("rows.parquet")
    assert (
        cli("predict", "m.stayfit", "rows.parquet", "--reasons", 2, "--out", "s.parquet").code == 0
    )
    assert pl.read_parquet("s.parquet")[:, -6:].equals(
        stayfit.explain(model, rows).reasons(2)[:count]
    )


@pytest.mark.parametrize("kind", ["rules-weighted", "network-binary", "linear"])
def test_a_row_has_the_same_reasons_alone_and_in_a_batch(cli, request, kind):
    saved = request.path.parents[1] / "model/saved/v2"
    model, rows = stayfit.load(saved / f"{kind}.stayfit"), pl.read_parquet(saved / "rows.parquet")
    if kind != "network-binary":
        profile = profile_of(open_table(rows), Roles(), model.schema.names)
        model = replace(model, profile=profile)
    model.save("m.stayfit")
    for count in (1, 50):
        rows.head(count).write_parquet(f"{count}.parquet")
        flags = "--reasons", 1, "--no-check", "--out", f"scored{count}.parquet"
        assert cli("predict", "m.stayfit", f"{count}.parquet", *flags).code == 0
    alone, batch = (pl.read_parquet(f"scored{count}.parquet")[:, -3:] for count in (1, 50))
    assert_frame_equal(alone, batch[:1], abs_tol=1e-5)
    against_rows = stayfit.explain(model, rows.head(200)).reasons(1)["reason_1_column"][:50]
    assert batch["reason_1_column"].eq_missing(against_rows).mean() > 0.7


def test_a_change_is_the_difference_of_the_values_over_both_models_columns(model, rows):
    old = stayfit.tune(untimed(400, 1).drop("region", "c"), **QUICK).model
    change = stayfit.explain(old, rows, baseline=model)
    assert change.exact and change.columns == ["a", "b", "d", "c", "region"]
    moved = logit(old.predict_proba(rows)[:, 1]) - logit(model.predict_proba(rows)[:, 1])
    np.testing.assert_allclose(change.values.sum(axis=1) + change.base, moved, atol=1e-9)
    np.testing.assert_allclose(
        change.to_frame()["c"], -stayfit.explain(model, rows).to_frame()["c"]
    )
    assert "change from the baseline" in change.to_html()
    assert not stayfit.explain(model, rows, baseline=model, rows=9).values.any()


@pytest.mark.parametrize("library", ["lightgbm", "booster", "forest"])
def test_a_change_from_another_librarys_model_adds_up_in_log_odds(model, rows, library):
    train, cells = untimed(400, 1).to_pandas(), rows.to_pandas()
    old = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
    if library == "forest":  # its exact values are probabilities
        old = RandomForestClassifier(5, min_samples_leaf=60, random_state=0)
    before = old.fit(train[NUMBERS], train["y"]).predict_proba(cells[NUMBERS])[:, 1]
    change = stayfit.explain(model, cells, baseline=old.booster_ if library == "booster" else old)
    assert (change.exact, change.scale) == (library != "forest", "log-odds")
    moved = logit(model.predict_proba(rows)[:, 1]) - logit(before)
    np.testing.assert_allclose(change.values.sum(axis=1) + change.base, moved, atol=1e-6)


def test_models_of_different_targets_are_refused(model, rows, cli):
    model.save("new.stayfit")
    stayfit.tune(untimed(300, task="regression"), **QUICK).model.save("old.stayfit")
    rows.write_csv("rows.csv")
    run = cli("explain", "new.stayfit", "rows.csv", "--baseline", "old.stayfit")
    assert run.code == 2 and "the baseline gives numbers" in run.err
