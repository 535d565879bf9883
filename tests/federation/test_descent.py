import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stayfit.federation import descent
from stayfit.federation.descent import Examples
from stayfit.federation.kernels import backward
from stayfit.model.predictors.network import layers_of


def problem(outputs, seed=0, size=1.0, count=descent.BATCH):
    random = np.random.default_rng(seed)
    weights = descent.first_weights(5, outputs, seed).astype(float)
    weights += random.normal(0, 0.05, len(weights))
    labels = (
        random.dirichlet([1] * outputs, count) if outputs > 1 else random.normal(size=(count, 1))
    )
    return weights, Examples(*random.normal(0, size, (2, count, 5)), labels)


@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_the_gradient_equals_finite_differences(outputs):
    weights, examples = problem(outputs, count=6)
    gradient = np.empty_like(weights)
    layers = layers_of(weights, 5, outputs)
    at_first = backward(layers, *examples, layers_of(gradient, 5, outputs))

    def slope(values, at):
        values[at] += 1e-6
        above = descent.loss(weights, examples)
        values[at] -= 2e-6
        below = descent.loss(weights, examples)
        values[at] += 1e-6
        return 6 * (above - below) / 2e-6

    assert gradient == pytest.approx([slope(weights, at) for at in range(len(weights))], abs=1e-6)
    at_rows = [slope(examples.rows, at) for at in np.ndindex(6, 5)]
    assert (at_first @ layers.first.T).ravel() == pytest.approx(at_rows, abs=1e-6)


@given(st.integers(0, 99), st.floats(0.1, 8), st.floats(0.001, 1), st.floats(0, descent.MAX_DECAY))
def test_no_honest_update_is_longer_than_the_bound(seed, size, rate, decay):
    weights, examples = problem(1, seed, size, 5 * descent.BATCH)
    update = descent.descend(weights, examples, rate, decay) - weights
    assert np.linalg.norm(update) <= descent.longest_update(weights, 5, rate, decay)
