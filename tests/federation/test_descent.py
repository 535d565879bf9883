import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stayfit.federation import descent
from stayfit.federation.descent import Examples
from stayfit.federation.kernels import backward
from stayfit.model.predictors.network import Bins, Network, Shape


def small(outputs):
    bins = Bins(np.array([0, 0, 3]), np.array([-1.0, 0, 0]), np.array([0.0, 2, 1]))
    return descent.Architecture(Shape(5, 3, 7, 4, 6, outputs), bins)


def problem(outputs, seed=0, size=1.0, count=descent.BATCH):
    random = np.random.default_rng(seed)
    weights = small(outputs).first_weights(seed).astype(float)
    weights += random.normal(0, 0.05, len(weights))
    labels = (
        random.dirichlet([1] * outputs, count) if outputs > 1 else random.normal(size=(count, 1))
    )
    return weights, Examples(*random.normal(0, size, (2, count, 5)), labels)


@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_the_gradient_equals_finite_differences(outputs):
    weights, examples = problem(outputs, count=6)
    gradient = np.empty_like(weights)
    net = small(outputs)
    binned = net.bins.append_to(examples.rows)
    backward(net.shape.layers(weights), binned, *examples[1:], net.shape.layers(gradient))

    def slope(values, at):
        values[at] += 1e-6
        above = net.loss(weights, examples)
        values[at] -= 2e-6
        below = net.loss(weights, examples)
        values[at] += 1e-6
        return 6 * (above - below) / 2e-6

    assert gradient == pytest.approx([slope(weights, at) for at in range(len(weights))], abs=1e-6)


@given(st.integers(0, 99), st.floats(0.1, 8), st.floats(0.001, 1), st.floats(0, descent.MAX_DECAY))
def test_no_honest_update_is_longer_than_the_bound(seed, size, rate, decay):
    weights, examples = problem(1, seed, size, 5 * descent.BATCH)
    update = small(1).descend(weights, examples, rate, decay) - weights
    assert np.linalg.norm(update) <= descent.longest_update(weights, 5, rate, decay)


def test_the_steps_are_those_of_adamw():
    net, (weights, examples) = small(4), problem(4, count=3 * descent.BATCH)
    expected, mean, square, gradient = weights.copy(), 0, 0, np.empty_like(weights)
    for step, batch in enumerate(np.split(np.arange(3 * descent.BATCH), 3), start=1):
        rows, encoded, labels = (part[batch] for part in examples)
        layers, at = net.shape.layers(expected), net.shape.layers(gradient)
        backward(layers, net.bins.append_to(rows), encoded, labels, at)
        mean = 0.9 * mean + 0.1 * gradient / descent.BATCH
        square = 0.99 * square + 0.01 * (gradient / descent.BATCH) ** 2
        scaled = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-4)
        expected -= 0.003 * (scaled + 0.5 * expected)
    assert net.descend(weights, examples, 0.1, 0.5) == pytest.approx(expected, abs=1e-6)


def test_a_network_without_bins_is_widened_to_the_same_output(declaration):
    random, net = np.random.default_rng(0), declaration.architecture
    narrow = Shape(net.shape.width, 0, *Network.units, 4)
    weights = random.normal(0, 0.3, narrow.size).astype("f4")
    rows, encoded = random.normal(size=(2, 9, narrow.width))
    expected = narrow.layers(weights).forward(rows, encoded)
    widened = net.widened(weights, seed=3).astype(float)
    assert net.output(widened, rows, encoded) == pytest.approx(expected)


def test_rows_of_mostly_zeros_get_the_output_and_gradient_of_any_others():
    random, shape = np.random.default_rng(0), Shape(40, 0, 7, 4, 6, 3)
    net, weights = descent.Architecture(shape, Bins()), random.normal(0, 0.3, shape.size)
    rows = np.eye(40)[random.integers(40, size=9)] * random.normal(size=(9, 1))
    labels, layers = np.eye(3)[random.integers(3, size=9)], shape.layers(weights)
    assert net.output(weights, rows, rows / 2) == pytest.approx(layers.forward(rows, rows / 2))
    sparse, dense = np.ones((2, shape.size))
    backward(layers, rows, rows / 2, labels, shape.layers(sparse))
    backward(layers, rows + 1e-12, rows / 2 + 1e-12, labels, shape.layers(dense))
    assert sparse == pytest.approx(dense, abs=1e-9)
