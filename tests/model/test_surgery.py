"""Sums and rewritings of forests, against the parts that they were made from."""

import numpy as np
import pytest

from stayfit.explanation.treeshap import tree_shap
from stayfit.learning.boosting import Booster, Rows
from stayfit.model.forest import add_forests
from stayfit.model.outcome import Outcome
from stayfit.model.packing import pack_forest, unpack_forest
from stayfit.model.surgery import recoded, within_levels

SEEDS = range(4)


def grown(seed):
    """A forest on a number and a text feature, both with blanks, and rows for it."""
    rng, classes = np.random.default_rng(seed), seed % 2 * 3
    x = np.column_stack([rng.normal(size=800), rng.integers(9, size=800)])
    x[rng.random(x.shape) < 0.15] = np.nan
    y = 100 + np.nan_to_num(x[:, 0]) + np.sin(np.nan_to_num(x[:, 1], nan=14)) * 2
    outcome = Outcome("regression", "squared")
    if classes:
        y, outcome = np.digitize(y, [99.5, 101]), Outcome("multiclass", "log_loss", (0, 1, 2))
    booster = Booster(Rows(x, y), outcome, np.array([False, True]))
    return booster.boost({"num_leaves": 6, "min_data_per_group": 5}, 8).forest, x


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sum_of_forests_gives_the_sum_of_their_outputs_and_of_their_shap_values(seed):
    (first, x), (second, _) = grown(seed), grown(seed + 2)
    total = add_forests([first, second], [0.3, 1.5])
    assert total.raw(x) == pytest.approx(0.3 * first.raw(x) + 1.5 * second.raw(x))
    values = [tree_shap(forest, x[:40])[0] for forest in (total, first, second)]
    assert values[0] == pytest.approx(0.3 * values[1] + 1.5 * values[2], abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_recoded_trees_read_other_positions_and_codes(seed):
    (forest, x), old_codes = grown(seed), np.random.default_rng(seed).permutation(12) % 9
    moved = np.column_stack([np.arange(len(x)) % 12, x[:, 0]])
    as_before = np.column_stack([x[:, 0], old_codes[np.arange(len(x)) % 12]])
    rewritten = recoded(forest, np.array([1, 0]), {1: old_codes})
    assert np.array_equal(rewritten.raw(moved), forest.raw(as_before))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("listed", [True, False])
def test_trees_within_levels_add_nothing_elsewhere(seed, listed):
    forest, x = grown(seed)
    fenced = within_levels(forest, 1, np.array([2, 5]), 0.3, listed=listed)
    inside = np.isin(x[:, 1], [2, 5]) == listed
    assert fenced.raw(x) == pytest.approx(forest.raw(x) * inside[:, None])
    values, base = tree_shap(fenced, x)
    assert values.sum(axis=1) + base == pytest.approx(fenced.raw(x), abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_packed_forest_comes_back_the_same_and_a_tangled_one_is_refused(seed):
    forest, x = grown(seed)
    arrays = pack_forest(forest)
    assert np.array_equal(unpack_forest(arrays).raw(x), forest.raw(x))
    with pytest.raises(ValueError, match="parent"):
        unpack_forest(arrays | {"left": arrays["right"]})
