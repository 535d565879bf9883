"""Two models' parameters, combined by their covariance into one explainability vector."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.explain import run_method
from stayfit.explanation.explained import Explained, open_model
from stayfit.explanation.treeshap import tree_shap
from stayfit.learning.boosting import Rows
from stayfit.surrogate.linear import LeastSquares, linear_students
from stayfit.surrogate.ranking import SLOW_ROWS, Ranking
from stayfit.surrogate.search import SMALL
from stayfit.threads import thread_map

RESAMPLES = 16  # few, since the covariance is shrunk and each costs two fits
_LEAVES = 8  # a proxy model sees few rows
_FLOOR = 0.05  # of the mean spread: a parameter that never moved is not therefore certain


def combined_vector(ranking: Ranking) -> np.ndarray:
    """A value per column from the teacher and a third model, on the teacher's scale."""
    proxy = _Proxy(ranking)
    rng = np.random.default_rng(ranking.distillation.seed)
    everything, rows = np.arange(len(ranking.names)), np.arange(len(ranking.rows))
    columns, third = _third_model(ranking, proxy)
    third = proxy.parameters(columns, rows) if third is None else third

    def both(sample: np.ndarray) -> np.ndarray:
        return np.concatenate([proxy.parameters(each, sample) for each in (everything, columns)])

    # Models differ in their units, so both are put on the scale of their proxy models.
    totals = [proxy.parameters(each, rows).sum() for each in (everything, columns)]
    vectors = zip((ranking.importance, third), totals, strict=True)
    stacked = np.concatenate([vector * total / (vector.sum() or 1.0) for vector, total in vectors])
    owners = np.concatenate([everything, columns]).tolist()
    combined = combine(stacked, owners, bootstrap_covariance(both, len(rows), rng))
    return combined * ranking.importance.sum() / (totals[0] or 1.0)


def _third_model(ranking: Ranking, proxy: _Proxy) -> tuple[np.ndarray, np.ndarray | None]:
    """The third model's columns, and its importances if it is given rather than trained here."""
    third, train = ranking.choices.third, ranking.distillation.train.rows
    if third is None:
        rows = np.arange(len(ranking.rows))
        alone = [proxy.parameters(np.array([j]), rows)[0] for j in range(len(ranking.names))]
        return np.sort(np.argsort(alone)[len(alone) // 2 :]), None
    if isinstance(third, str) and third in ranking.names:
        third = [third]
    if isinstance(third, list | tuple | set) and third:
        return np.unique(ranking.locate(third, "third")), None
    scorer = open_model(third, "third model")
    table = train.table.take(ranking.rows)
    explained = Explained(scorer, table, scorer.columns(table, train.roles.reserved))
    importance = run_method(
        explained, "auto", seed=ranking.distillation.seed, slow_rows=SLOW_ROWS
    ).importance
    shared = [name for name in ranking.names if name in importance]
    if not shared:
        raise InputError("The third model reads none of the teacher's columns. Give one that does.")
    return np.array(ranking.locate(shared, "third")), np.array([importance[n] for n in shared])


class _Proxy:
    """A quick model of the teacher's kind, refitted on the explained rows."""

    def __init__(self, ranking: Ranking) -> None:
        distillation = self.distillation = ranking.distillation
        train = distillation.train
        self.rows = Rows(train.features, distillation.targets(0.5), train.rows.weight).take(
            ranking.rows
        )
        linear = linear_students(distillation)
        self.design = None
        if linear:
            self.design = replace(linear.design, matrix=linear.design.matrix[ranking.rows])

    def parameters(self, columns: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """For each sorted column, its standardised coefficient or its importance in trees."""
        owners = self.distillation.schema.owners
        rows = self.rows.take(sample)
        if self.design is None:
            positions = np.flatnonzero(np.isin(owners, columns))
            rows = replace(rows, features=rows.features[:, positions])
            forest = self.distillation.boost(rows, positions, SMALL | {"num_leaves": _LEAVES})
            values = tree_shap(
                forest, rows.features[:SLOW_ROWS], owners[positions], owners[-1] + 1
            )[0]
            return np.abs(values).mean(axis=(0, 2))[columns]
        matrix, owners = self.design.matrix[sample], owners[self.design.feature]
        shares = np.full(len(sample), 1 / len(sample))
        squares = LeastSquares(matrix, rows.y.reshape(len(sample), -1), shares)
        weights = squares.solve(np.isin(owners, columns))[0]
        return np.array(
            [(matrix[:, owners == j] @ weights[owners == j]).std(axis=0).mean() for j in columns]
        )


def bootstrap_covariance(
    parameters: Callable[[np.ndarray], np.ndarray], rows: int, rng: np.random.Generator
) -> np.ndarray:
    """The shrunk covariance of `parameters(resampled rows)`, which stacks both models'."""
    from sklearn.covariance import ledoit_wolf

    draws = np.array(thread_map(parameters, rng.integers(rows, size=(RESAMPLES, rows))))
    spread = draws.std(axis=0, ddof=1)
    spread = np.maximum(spread, _FLOOR * spread.mean() or 1.0)
    # Correlations are shrunk, so that each parameter keeps a variance of its own size.
    shrunk = ledoit_wolf(draws / spread)[0]
    np.fill_diagonal(shrunk, 1.0)
    return shrunk * np.outer(spread, spread)


def combine(parameters: np.ndarray, columns: Sequence[int], covariance: np.ndarray) -> np.ndarray:
    """Generalised least squares: one value per column, where `columns` names each parameter's."""
    design = np.eye(max(columns) + 1)[list(columns)]
    weighted = np.linalg.solve(covariance, design)
    return np.linalg.solve(design.T @ weighted, weighted.T @ parameters)
