"""How the rules of several trees combine: as log-odds, as probabilities or as numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stayfit.rules import costs
from stayfit.rules.costs import Impurity, RuleCosts
from stayfit.rules.mixture import Ensemble
from stayfit.rules.programs import simplex_least_squares
from stayfit.rules.space import RuleTree

# Values are shrunk as if each rule had this much more curvature at zero.
RIDGE = 1.0
# A longer Newton step on log-odds can diverge.
LONGEST_STEP = 3.0
NEWTON_STEPS = 25
# Errors below this share of the variance count as none, so that exact fits stop growing.
NOISE_FLOOR = 1e-4


@dataclass(frozen=True)
class LogOdds:
    """Trees whose values add up to log-odds: one output for two classes, else one per class."""

    labels: np.ndarray
    weights: np.ndarray
    count: int

    @cached_property
    def classes(self) -> np.ndarray:
        """Each row's weight, in the place of its class."""
        return costs.one_hot(self.labels, self.weights, self.count)

    @cached_property
    def base(self) -> np.ndarray:
        """The log-odds of the classes before any rule."""
        prior = np.log(np.bincount(self.labels, self.weights, self.count) + 1e-9)
        return prior[1:] - prior[0] if self.count == 2 else prior - prior.mean()

    def fit(self, trees: list[RuleTree], leaves: list[np.ndarray]) -> Ensemble:
        """Fit all values by damped Newton steps, a class at a time."""
        cell_of, design = _cells(trees, leaves)
        seen = np.bincount(
            cell_of * self.count + self.labels, self.weights, len(design) * self.count
        ).reshape(-1, self.count)
        mass = seen.sum(axis=1, keepdims=True)
        outputs = len(self.base)
        values = np.zeros((design.shape[1], outputs))
        ridge = RIDGE * np.eye(len(values))
        # Steps for several classes ignore each other, and together overshoot up to twofold.
        damping = 1.0 if outputs == 1 else 0.7
        probabilities, loss = self._evaluate(design @ values, seen)
        for _ in range(NEWTON_STEPS):
            gradient = design.T @ (seen[:, -outputs:] - mass * probabilities) - RIDGE * values
            curvature = (
                design.T * (mass * probabilities * (1 - probabilities)).T[:, None]
            ) @ design + ridge
            step = damping * np.linalg.solve(curvature, gradient.T[..., None])[..., 0].T
            step /= np.maximum(1.0, np.abs(step).max(axis=0) / LONGEST_STEP)
            moved = values + step
            new_probabilities, new_loss = self._evaluate(design @ moved, seen)
            gain = loss - new_loss + RIDGE * ((values**2).sum() - (moved**2).sum()) / 2
            if gain < -1e-9:
                damping /= 2
                continue
            values, probabilities, loss = moved, new_probabilities, new_loss
            if gain < 1e-5 * loss:
                break
        return Ensemble(
            trees, leaves, _by_tree(values, trees), loss, 1.0 if len(trees) == 1 else 2.0
        )

    def objective(self, ensemble: Ensemble, index: int) -> RuleCosts:
        """Price rules by a quadratic around the present fit; by entropy, exactly, for one tree."""
        if len(ensemble.trees) == 1:
            return costs.class_cost(self.classes, Impurity())
        probabilities = self._probabilities(self.base + _total(ensemble))[:, -len(self.base) :]
        expected = self.weights[:, None] * probabilities
        hessian = expected * (1 - probabilities)
        own = ensemble.values[index].take(ensemble.leaves[index], axis=0)
        gradient = self.classes[:, -len(self.base) :] - expected + hessian * own
        return costs.newton_cost(gradient, hessian, RIDGE)

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.count == 2:
            second = 1 / (1 + np.exp(-scores))
            return np.hstack([1 - second, second])
        odds = np.exp(scores)
        return odds / odds.sum(axis=1, keepdims=True)

    def _evaluate(self, scores: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, float]:
        probabilities = self._probabilities(self.base + scores)
        return probabilities[:, -len(self.base) :], -float(
            (seen * np.log(probabilities + 1e-300)).sum()
        )


@dataclass(frozen=True)
class Probabilities:
    """Trees whose class shares are averaged, to minimise Σ (1 - the share of the row's class)²."""

    labels: np.ndarray
    weights: np.ndarray
    count: int

    def fit(self, trees: list[RuleTree], leaves: list[np.ndarray]) -> Ensemble:
        """Count each rule's class shares, and weigh the trees by a quadratic program."""
        tables = (
            np.bincount(leaf * self.count + self.labels, self.weights, tree.size * self.count)
            for tree, leaf in zip(trees, leaves, strict=True)
        )
        seen = [table.reshape(-1, self.count) for table in tables]
        values = [table / table.sum(axis=1, keepdims=True) for table in seen]
        votes = self._votes(values, leaves)
        shares = simplex_least_squares(votes, self.weights)
        loss = float(self.weights @ (1 - votes @ shares) ** 2)
        return Ensemble(trees, leaves, values, 2 * loss, 0.5, shares)

    def objective(self, ensemble: Ensemble, index: int) -> RuleCosts:
        """Price rules against what the other trees leave of each row's own class."""
        assert ensemble.shares is not None
        # A tree that has no weight yet is fitted as if it had an even part.
        share = max(ensemble.shares[index], 1 / len(ensemble.trees))
        others = np.where(np.arange(len(ensemble.trees)) == index, 0.0, ensemble.shares + 1e-9)
        others *= (1 - share) / max(others.sum(), 1e-12)
        residual = 1 - self._votes(ensemble.values, ensemble.leaves) @ others
        classes = costs.one_hot(self.labels, self.weights, self.count)
        return costs.mixture_cost(classes, residual, share)

    def _votes(self, values: list[np.ndarray], leaves: list[np.ndarray]) -> np.ndarray:
        pairs = zip(values, leaves, strict=True)
        return np.column_stack([shares[leaf, self.labels] for shares, leaf in pairs])


@dataclass(frozen=True)
class Numbers:
    """Trees whose values add up to a standardised target."""

    target: np.ndarray
    weights: np.ndarray

    def fit(self, trees: list[RuleTree], leaves: list[np.ndarray]) -> Ensemble:
        """Fit all values by ridge regression. A single tree takes its rules' plain means."""
        cell_of, design = _cells(trees, leaves)
        mass, sums = (np.bincount(cell_of, w) for w in (self.weights, self.weights * self.target))
        ridge = _ridge(trees) * np.eye(design.shape[1])
        values = np.linalg.solve((design.T * mass) @ design + ridge, design.T @ sums)
        residual = self.target - (design @ values)[cell_of]
        return squared_ensemble(
            trees, leaves, _by_tree(values[:, None], trees), residual, self.weights
        )

    def objective(self, ensemble: Ensemble, index: int) -> RuleCosts:
        """Price the squared error of what the other trees leave."""
        own = ensemble.values[index].take(ensemble.leaves[index], axis=0)
        residual = self.target[:, None] - _total(ensemble) + own
        weights = self.weights[:, None]
        return costs.newton_cost(weights * residual, weights, _ridge(ensemble.trees))


def squared_ensemble(
    trees: list[RuleTree],
    leaves: list[np.ndarray],
    values: list[np.ndarray],
    residual: np.ndarray,
    weights: np.ndarray,
) -> Ensemble:
    """Return an ensemble whose loss is the Gaussian log-likelihood of its residuals."""
    variance = float(np.average(residual**2, weights=weights)) + NOISE_FLOOR
    return Ensemble(trees, leaves, values, len(residual) * np.log(variance) / 2, 2 * variance)


def _ridge(trees: list[RuleTree]) -> float:
    """Several trees overlap, which a ridge settles. A single one needs none."""
    return RIDGE if len(trees) > 1 else 0.0


def _cells(trees: list[RuleTree], leaves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pool the rows that share all their rules. Return each row's cell, and cells by rules."""
    cell_of, design = np.zeros(len(leaves[0]), np.intp), np.zeros((1, 0))
    for tree, leaf in zip(trees, leaves, strict=True):
        pairs = cell_of * tree.size + leaf
        present = np.bincount(pairs) > 0
        cell_of = (np.cumsum(present) - 1)[pairs]
        earlier, own = np.divmod(np.flatnonzero(present), tree.size)
        design = np.hstack([design[earlier], np.eye(tree.size)[own]])
    return cell_of, design


def _by_tree(values: np.ndarray, trees: list[RuleTree]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([tree.size for tree in trees])[:-1])


def _total(ensemble: Ensemble) -> np.ndarray:
    parts = [v.take(leaf, axis=0) for v, leaf in zip(ensemble.values, ensemble.leaves, strict=True)]
    return sum(parts[1:], parts[0])
