import numpy as np
import pytest
from samples import untimed
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence
from sklearn.isotonic import IsotonicRegression

import stayfit


def fitted(task):
    options = {"trials": 1, "space": {"rounds": [10]}}
    rows = untimed(300, 1, task).to_pandas()
    return stayfit.tune(untimed(500, 0, task), target="y", **options).model, rows, rows.pop("y")


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("name", ["a", "region"])
def test_partial_dependence_is_the_mean_score_with_a_column_set(task, name):
    model, rows, _ = fitted(task)
    found = partial_dependence(
        model, rows, [name], categorical_features=["region"], grid_resolution=4
    )
    means = [model.scores(rows.assign(**{name: v})).mean(axis=0) for v in found["grid_values"][0]]
    np.testing.assert_allclose(found["average"], np.atleast_2d(np.transpose(means)))


def test_a_frozen_model_is_calibrated_and_a_bare_one_says_how():
    model, rows, y = fitted("binary")
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), method="isotonic").fit(rows, y)
    expected = IsotonicRegression().fit_transform(model.scores(rows), y == "yes")
    np.testing.assert_allclose(calibrated.predict_proba(rows)[:, 1], expected)
    assert calibrated.classes_.tolist() == ["no", "yes"]
    with pytest.raises(stayfit.InputError, match="FrozenEstimator"):
        model.fit(rows, y)
