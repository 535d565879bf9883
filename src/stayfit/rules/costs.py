"""What a rule costs: statistics that add up over rows, and how a total of them is priced."""

from dataclasses import astuple, dataclass, field, replace

import numpy as np

from stayfit.rules import kernels

# With priority on error, this much entropy guides the search where the errors alone are flat.
ENTROPY_GUIDE = 0.25
# In the end it only decides between trees with equal errors.
TIE_BREAK = 1e-3


@dataclass(frozen=True)
class Impurity:
    """The terms of a class rule's cost.

    A rule whose label has a share below `purity` is undecided, and pays `coverage` for each row.
    """

    errors: float = 0.0
    entropy: float = 1.0
    gini: float = 0.0
    purity: float = 0.0
    coverage: float = 1.0


@dataclass(frozen=True)
class RuleCosts:
    """A cost for every possible rule.

    Attributes
    ----------
    stats
        Rows by statistics. The first is 1, so that a total starts with its number of rows.
    kind, settings
        The formula and its settings, as `kernels.price` reads them.
    ratios
        Pairs of statistics. Text levels are lined up by the ratio of each pair in turn.
    prices
        Labels by statistics: what a class rule pays for its label, on top of its impurity.
    """

    stats: np.ndarray
    kind: int
    settings: np.ndarray
    ratios: np.ndarray
    prices: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))

    def price(self, totals: np.ndarray) -> np.ndarray:
        """Return the cost of a rule with each of the totals."""
        costs = np.empty(len(totals))
        kernels.price(totals.copy(), self.kind, self.settings, self.prices, costs)
        return costs

    def with_impurity(self, impurity: Impurity) -> RuleCosts:
        """Return a class objective with other terms."""
        settings = self.settings.copy()
        settings[kernels.ERRORS : kernels.COVERAGE + 1] = astuple(impurity)
        return replace(self, settings=settings)


def one_hot(codes: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return rows by `count` zeros, with each row's weight in the place of its code."""
    table = np.zeros((len(codes), count))
    table[np.arange(len(codes)), codes] = weights
    return table


def class_cost(
    classes: np.ndarray, impurity: Impurity, cells: np.ndarray | None = None
) -> RuleCosts:
    """Price impurity, from each row's weight in the place of its class.

    `cells` are further statistics, for `prices` to act on.
    """
    count = classes.shape[1]
    stats = _stack(classes) if cells is None else _stack(classes, cells)
    ratios = [(s, 0) for s in range(2 if count == 2 else 1, stats.shape[1])]
    return RuleCosts(stats, kernels.CLASSES, _settings(count), np.array(ratios)).with_impurity(
        impurity
    )


def newton_cost(gradient: np.ndarray, hessian: np.ndarray, ridge: float) -> RuleCosts:
    """Price -G² / (H + ridge), summed over outputs. Squared error is the case of no ridge."""
    count = gradient.shape[1]
    settings = _settings(count)
    settings[kernels.RIDGE] = ridge + kernels.TINY
    ratios = [(k, k + count) for k in range(1, count + 1)]
    return RuleCosts(_stack(gradient, hessian), kernels.NEWTON, settings, np.array(ratios))


def mixture_cost(classes: np.ndarray, residual: np.ndarray, share: float) -> RuleCosts:
    """Price -2wK·Σresidual + w²K²n, for a tree of weight w whose rule gives a class the share K."""
    count = classes.shape[1]
    settings = _settings(count)
    settings[kernels.SHARE] = share
    ratios = [(k, 0) for k in range(1, count + 1)]
    stats = _stack(classes, classes * residual[:, None])
    return RuleCosts(stats, kernels.MIXTURE, settings, np.array(ratios))


def linear_cost(
    inputs: np.ndarray, target: np.ndarray, weights: np.ndarray, ridge: float
) -> RuleCosts:
    """Price the squared error of ridge regression, by the Gram matrix of (1, inputs, target)."""
    design = _stack(inputs, target[:, None])
    size = design.shape[1]
    first, second = np.triu_indices(size)
    stats = np.ones((len(target), 1 + len(first)))
    for place, (a, b) in enumerate(zip(first, second, strict=True), start=1):
        stats[:, place] = design[:, a] * design[:, b] * weights
    settings = _settings(size)
    settings[kernels.RIDGE] = ridge
    return RuleCosts(stats, kernels.LINEAR, settings, np.array([(size, 1)]))


def _stack(*blocks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.hstack([np.ones((len(blocks[0]), 1)), *blocks]))


def _settings(outputs: int) -> np.ndarray:
    settings = np.zeros(kernels.SHARE + 1)
    settings[kernels.OUTPUTS] = outputs
    return settings
