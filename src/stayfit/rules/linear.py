"""Rules that predict by a short linear formula."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stayfit.rules import costs
from stayfit.rules.costs import RuleCosts
from stayfit.rules.families import NOISE_FLOOR, squared_ensemble
from stayfit.rules.mixture import Ensemble
from stayfit.rules.space import Path, RuleTree, Space

# On standardised inputs, as if this many more rows showed no slope.
RIDGE = 10.0
# The ridge is full once a single formula leaves this share of the variance unexplained.
FULL_NOISE = 0.3
# The search prices rules with the most important inputs only: its work grows with their cube.
SEARCH_INPUTS = 5
MAX_COEFFICIENTS = 5
# A coefficient must lower the squared error by this many times the residual variance.
COEFFICIENT_PRICE = 4.0
BACKFITS = 3


@dataclass(frozen=True)
class Formulas:
    """Trees whose rules' formulas add up to a standardised target.

    A rule's values are four rows: coefficients, the lowest and the highest input, and the
    intercept in the first place. `inputs` are standardised, with 0 for a missing value, and
    `columns` names the user's column behind each.
    """

    space: Space
    inputs: np.ndarray
    columns: tuple[str, ...]
    target: np.ndarray
    weights: np.ndarray

    @cached_property
    def ridge(self) -> float:
        """`RIDGE`, or less where it would flatten real slopes: with few rows or little noise."""
        inputs = self.inputs[:, :SEARCH_INPUTS]
        residual = self.target - inputs @ np.linalg.lstsq(inputs, self.target)[0]
        noise = min(1.0, float(residual.var()) / FULL_NOISE + NOISE_FLOOR)
        return noise * min(RIDGE, len(self.target) / 1000)

    def fit(self, trees: list[RuleTree], leaves: list[np.ndarray]) -> Ensemble:
        """Fit each rule's formula to what the other trees leave."""
        values = [np.zeros((tree.size, 4, len(self.columns))) for tree in trees]
        parts = np.zeros((len(trees), len(self.target)))
        for _ in range(BACKFITS if len(trees) > 1 else 1):
            for index, tree in enumerate(trees):
                residual = self.target - parts.sum(axis=0) + parts[index]
                for number, path in enumerate(tree.leaves()):
                    rows = np.flatnonzero(leaves[index] == number)
                    inputs, formula = self.inputs[rows], values[index][number]
                    formula[0], formula[3, 0] = self._regress(
                        path, inputs, residual[rows], self.weights[rows]
                    )
                    formula[1], formula[2] = inputs.min(axis=0), inputs.max(axis=0)
                    parts[index, rows] = inputs @ formula[0] + formula[3, 0]
        return squared_ensemble(
            trees, leaves, values, self.target - parts.sum(axis=0), self.weights
        )

    def objective(self, ensemble: Ensemble, index: int) -> RuleCosts:
        """Price the squared error of a regression on what the other trees leave."""
        residual = self.target.copy()
        for other, (values, leaf) in enumerate(zip(ensemble.values, ensemble.leaves, strict=True)):
            if other != index:
                residual -= np.einsum("ij,ij->i", self.inputs, values[leaf, 0]) + values[leaf, 3, 0]
        return costs.linear_cost(self.inputs[:, :SEARCH_INPUTS], residual, self.weights, self.ridge)

    def _regress(
        self, path: Path, inputs: np.ndarray, target: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Add the input that helps most while one pays its price. Return slopes and intercept."""
        table = np.column_stack([inputs, target])
        means = weights @ table / weights.sum()
        table -= means
        gram = (table.T * weights) @ table + np.diag([self.ridge] * inputs.shape[1] + [0.0])
        read = {self.space.columns[feature] for feature, _ in path}
        left, chosen = gram.copy(), []
        for _ in range(MAX_COEFFICIENTS):
            gains = left[:-1, -1] ** 2 / np.maximum(left.diagonal()[:-1], 1e-12)
            gains[chosen] = 0
            gains[[not self.space.may_add(read, column) for column in self.columns]] = 0
            best = int(gains.argmax())
            if gains[best] <= COEFFICIENT_PRICE * max(left[-1, -1], 1e-9) / len(target):
                break
            chosen.append(best)
            read.add(self.columns[best])
            left -= np.outer(left[best], left[best]) / left[best, best]
        slopes = np.zeros(inputs.shape[1])
        slopes[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1])
        return slopes, means[-1] - means[:-1] @ slopes
