import numpy as np
import pytest

from stayfit.evaluation.bounds import Design
from stayfit.surrogate.ordering import order_columns
from stayfit.surrogate.verification import row_gaps, rows_needed, upper_bound


def test_the_gap_between_classes_is_the_total_variation():
    first, second = np.array([[0.5, 0.3, 0.2]]), np.array([[0.2, 0.4, 0.4]])
    assert row_gaps(first, second) == pytest.approx([0.3])


@pytest.mark.parametrize("weighted", [False, True])
def test_rare_large_gaps_are_rarely_verified_falsely(weighted):
    rng = np.random.default_rng(0)
    samples = (rng.random((400, 300)) < 0.01) * 0.9
    weights = rng.uniform(0.2, 3, 300) if weighted else None
    bounds = [upper_bound(gaps, 0.05, Design(weights), bounded=True) for gaps in samples]
    assert np.mean(np.array(bounds) < 0.009) <= 0.05
    assert np.mean(samples.mean(axis=1) < 0.009) > 0.3  # what a point estimate would do


def test_the_bound_for_numbers_covers_a_skewed_mean():
    samples = np.random.default_rng(1).lognormal(size=(1000, 200))
    bounds = np.array([upper_bound(gaps, 0.01, Design(), bounded=False) for gaps in samples])
    assert np.mean(bounds < np.exp(0.5)) <= 0.03
    assert np.median(bounds) < 1.4 * np.exp(0.5)


@pytest.mark.parametrize("bounded", [True, False])
def test_the_bound_covers_the_mean_where_the_rows_of_a_group_are_alike(bounded):
    samples = np.random.default_rng(1).beta(2, 18, size=(100, 40)).repeat(50, axis=1)
    grouped = Design(groups=np.arange(2000) // 50)

    def too_low(design):
        return np.mean([upper_bound(g, 0.05, design, bounded=bounded) < 0.1 for g in samples])

    assert too_low(grouped) <= 0.07
    assert too_low(Design()) > 0.15


def test_the_bound_is_where_the_mean_wealth_reaches_one_over_the_risk():
    gaps = np.random.default_rng(2).beta(1, 20, 2000)
    bound = upper_bound(gaps, 0.001, Design(), bounded=True)
    stakes = [0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99]
    wealth = np.mean([np.prod(1 + s * (bound - gaps) / (1 - bound)) for s in stakes])
    assert wealth == pytest.approx(1000, rel=1e-3)


def test_rows_needed_is_the_fewest_that_can_verify():
    rows = rows_needed(0.02, 0.001)
    bounds = [upper_bound(np.zeros(n), 0.001, Design(), bounded=True) for n in (rows, rows - 1)]
    assert bounds[0] <= 0.02 < bounds[1]


def test_ordering_is_forward_selection_by_least_squares():
    rng = np.random.default_rng(3)
    values = (rng.normal(size=(500, 6)) @ rng.normal(size=(6, 6)))[:, :, None]
    centred = values[:, :, 0] - values[:, :, 0].mean(axis=0)
    expected = []
    for _ in range(5):
        left = set(range(6)) - set(expected)
        errors = {j: np.linalg.lstsq(centred[:, [*expected, j]], centred.sum(1))[1] for j in left}
        expected.append(min(errors, key=errors.get))
    assert order_columns(values)[:5] == expected


def test_a_copy_comes_last_and_the_cheaper_of_the_two_is_taken():
    a, b = np.random.default_rng(4).normal(size=(2, 300))
    values = np.column_stack([a, a, b / 5])[:, :, None]
    assert order_columns(values, costs=np.array([9.0, 1, 1])) == [1, 2, 0]
    assert order_columns(values, first=[2])[0] == 2
