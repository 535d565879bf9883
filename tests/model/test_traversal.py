import os
import platform
import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from forests import by_recursion, random_forest, random_rows

from stayfit.model.lightgbm_text import read_lightgbm

SHAPES = {
    "stumps and lone leaves": [1, 2, 1, 2, 2],
    "thousands of cuts": [4, 16, 17, 33, 64] * 40,
    "the largest for a block": [256, 255],
    "too large for a block": [8, 257, 5, 600, 31],
    "only too large": [300],
    "no trees": [],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("outputs", [1, 3])
def test_any_number_of_rows_gives_the_sums_of_plain_recursion_to_the_bit(shape, outputs):
    forest, rows = random_forest(SHAPES[shape], outputs), random_rows(4_700)
    expected = by_recursion(forest, rows)
    for count in (0, 1, 7, 12, 13, 512, 513, 4_700):
        np.testing.assert_array_equal(forest.raw(rows[:count]), expected[:count])
    np.testing.assert_array_equal(forest.raw(np.asfortranarray(rows)), expected)


def test_blocks_equal_lightgbm_with_blanks_and_levels():
    rows = random_rows(3_000)
    y = np.nansum(np.sin(rows), axis=1) + np.isnan(rows[:, 0])
    data = lightgbm.Dataset(rows, y, categorical_feature=[3, 4, 5])
    booster = lightgbm.train({"verbose": -1, "min_data_per_group": 5}, data, 20)
    fresh = random_rows(1_000, seed=1)
    raw = read_lightgbm(booster.model_to_string()).raw(fresh)
    np.testing.assert_array_equal(raw[:, 0], booster.predict(fresh))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names a processor of that family")
@pytest.mark.parametrize("features", ["", "+avx2"])
def test_processors_with_narrower_vectors_give_the_same_sums(features):
    if features and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("this processor has no AVX2")
    script = (
        "from forests import *; forest, rows = random_forest([4, 40, 256] * 5, 2), random_rows(700)"
        "\nassert (forest.raw(rows) == by_recursion(forest, rows)).all()"
    )
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("left", lambda left: np.where(left >= 0, left[0], -1)),
        ("right", lambda right: np.where(right >= 0, len(right) - 1, -1)),
        ("roots", lambda roots: roots[::-1]),
        ("roots", lambda roots: roots + 1_000),
        ("outputs", lambda outputs: outputs[1:]),
        ("levels", lambda levels: {0: np.array([-1])}),
        ("levels", lambda levels: {10_000: np.array([1])}),
    ],
)
def test_a_damaged_forest_is_refused_before_any_row_runs(field, damage):
    forest = random_forest([8, 8, 8])
    with pytest.raises(ValueError, match=r"tree|node"):
        replace(forest, **{field: damage(getattr(forest, field))}).raw(random_rows(100))
