"""The gradient step, compiled. On matrices this small, NumPy spends half its time between calls.

Every array is contiguous and has the weights' dtype.
"""

import math

import numpy as np

from stayfit.compiled import kernel
from stayfit.model.predictors.network import Layers

_compiled = kernel(fastmath={"reassoc", "contract"}, error_model="numpy")

MOMENTUM, MEMORY = 0.9, 0.99  # AdamW's β₁ and β₂
# Its ε is large, so that a weight with next to no gradient does not take full steps on noise.
SMALL_GRADIENT = 1e-4
LONGEST_STEP = 3.0  # by these βs, no weight moves further in a step, in units of the rate
SPARSE = 0.15  # rows with a lower share of non-zero inputs, as of text, are faster without BLAS


@_compiled
def forward(
    layers: Layers, rows: np.ndarray, encoded: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The units of the first extractor, of the second, and of the classifier's hidden layer."""
    half = layers.first.shape[1]
    first = _activate(_times(rows, layers.first), layers.extracted_bias[:half])
    second = _activate(_times(encoded, layers.second), layers.extracted_bias[half:])
    hidden = np.dot(first, layers.hidden[:half]) + np.dot(second, layers.hidden[half:])
    return first, second, _activate(hidden, layers.hidden_bias)


@_compiled
def backward(
    layers: Layers, rows: np.ndarray, encoded: np.ndarray, labels: np.ndarray, gradient: Layers
) -> np.ndarray:
    """Write the gradient of the *summed* loss, and return its gradient at the first extractor."""
    half = layers.first.shape[1]
    first, second, hidden = forward(layers, rows, encoded)
    error = _errors(np.dot(hidden, layers.output), layers.output_bias, labels, gradient.output_bias)
    np.dot(hidden.T, error, gradient.output)
    error = _through(np.dot(error, layers.output.T), hidden, gradient.hidden_bias)
    np.dot(first.T, error, gradient.hidden[:half])
    np.dot(second.T, error, gradient.hidden[half:])
    biases = gradient.extracted_bias
    at_first = _through(np.dot(error, layers.hidden[:half].T), first, biases[:half])
    at_second = _through(np.dot(error, layers.hidden[half:].T), second, biases[half:])
    _transposed_times(rows, at_first, gradient.first)
    _transposed_times(encoded, at_second, gradient.second)
    return at_first


@_compiled
def take_steps(
    vectors: tuple[np.ndarray, np.ndarray],
    views: tuple[Layers, Layers],
    examples: tuple[np.ndarray, np.ndarray, np.ndarray],
    batch: int,
    rate: float,
    decay: float,
) -> None:
    """Descend in place. ``vectors`` are the weights and a gradient; ``views``, their layers."""
    (weights, gradient), (rows, encoded, labels) = vectors, examples
    means, squares = np.zeros_like(weights), np.zeros_like(weights)
    for step, start in enumerate(range(0, len(rows), batch)):
        end = start + batch
        backward(views[0], rows[start:end], encoded[start:end], labels[start:end], views[1])
        # The moments are those of the summed gradient, and are corrected for starting at 0.
        spread = math.sqrt(1 - MEMORY ** (step + 1))
        size = np.float32(rate * spread / (1 - MOMENTUM ** (step + 1)))
        kept, small = np.float32(1 - rate * decay), np.float32(SMALL_GRADIENT * batch * spread)
        for at in range(len(weights)):
            slope = gradient[at]
            means[at] += np.float32(1 - MOMENTUM) * (slope - means[at])
            squares[at] += np.float32(1 - MEMORY) * (slope * slope - squares[at])
            weights[at] = kept * weights[at] - size * means[at] / (np.sqrt(squares[at]) + small)


@_compiled
def _is_sparse(rows: np.ndarray) -> bool:
    """Judged by the first row, since every row has one indicator for each text."""
    return len(rows) > 0 and np.count_nonzero(rows[0]) < SPARSE * rows.shape[1]


@_compiled
def _times(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``rows @ weights``."""
    if not _is_sparse(rows):
        return np.dot(rows, weights)
    out = np.zeros((len(rows), weights.shape[1]), weights.dtype)
    for row in range(rows.shape[0]):
        for at in range(rows.shape[1]):
            value = rows[row, at]
            if value != 0:
                for unit in range(weights.shape[1]):
                    out[row, unit] += value * weights[at, unit]
    return out


@_compiled
def _transposed_times(rows: np.ndarray, errors: np.ndarray, out: np.ndarray) -> None:
    """Write ``rows.T @ errors`` to ``out``."""
    if not _is_sparse(rows):
        np.dot(rows.T, errors, out)
        return
    out.fill(0)
    for row in range(rows.shape[0]):
        for at in range(rows.shape[1]):
            value = rows[row, at]
            if value != 0:
                for unit in range(errors.shape[1]):
                    out[at, unit] += value * errors[row, unit]


@_compiled
def _activate(units: np.ndarray, bias: np.ndarray) -> np.ndarray:
    for row in range(units.shape[0]):
        for unit in range(units.shape[1]):
            value = units[row, unit] + bias[unit]
            units[row, unit] = value if value > 0 else np.float32(0)
    return units


@_compiled
def _through(error: np.ndarray, units: np.ndarray, at_bias: np.ndarray) -> np.ndarray:
    """Pass an error back through ``_activate``."""
    at_bias[:] = 0
    for row in range(units.shape[0]):
        for unit in range(units.shape[1]):
            error[row, unit] = error[row, unit] if units[row, unit] > 0 else np.float32(0)
            at_bias[unit] += error[row, unit]
    return error


@_compiled
def _errors(
    output: np.ndarray, bias: np.ndarray, labels: np.ndarray, at_bias: np.ndarray
) -> np.ndarray:
    """Turn the output into the loss's gradient: probabilities or values, less the labels."""
    at_bias[:] = 0
    rows, outputs = output.shape
    for row in range(rows):
        top, total = output[row, 0] + bias[0], np.float32(1)
        for at in range(outputs):
            output[row, at] += bias[at]
            top = max(top, output[row, at])
        if outputs > 1:  # a softmax
            total = np.float32(0)
            for at in range(outputs):
                # The floor keeps out subnormal numbers, on which arithmetic is many times slower.
                output[row, at] = math.exp(max(output[row, at] - top, np.float32(-20)))
                total += output[row, at]
        for at in range(outputs):
            output[row, at] = output[row, at] / total - labels[row, at]
            at_bias[at] += output[row, at]
    return output
