"""The user's choices, and the teacher's explanation as orders of the columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from stayfit.arguments import ModelLike
from stayfit.errors import InputError, quoted, suggestion
from stayfit.explanation.explain import Method as Explainer
from stayfit.explanation.explain import run_method, sample
from stayfit.explanation.result import Explanation
from stayfit.keywords import Names
from stayfit.learning.splits import random_rows
from stayfit.model.predictors.linked import LinkLike
from stayfit.options import check_choice, check_number, names_of
from stayfit.surrogate.distillation import Distillation
from stayfit.surrogate.ordering import columns_that_explain, order_columns
from stayfit.surrogate.search import FeaturePath, FeatureSet

Method = Literal["columns", "threshold", "pca", "factor", "relational", "combined"]

EXPLAINED_ROWS = 2000  # the order of the columns hardly changes with more
SLOW_ROWS = 300  # for explainers that call the teacher many times a row
MAX_ORDERED = 1000  # ordering is cubic in the columns, so any others follow by size
EXPLAINED_SHARE = 0.99  # the search starts with the columns that explain this much of the output
_APPLIES_TO = {
    "min_importance": ("threshold",),
    "coverage": ("pca",),
    "real_columns": ("pca", "factor"),
    "third": ("combined",),
    "links": ("relational",),
    "n_columns": ("columns", "pca", "factor", "relational", "combined"),
}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of `slim` that shape the student."""

    method: Method = "columns"
    explainer: Explainer = "auto"
    tolerance: float | None = None
    n_columns: int | None = None
    protect: Names = ()
    column_costs: Mapping[str, float] | None = None
    min_importance: float | None = None
    coverage: float | None = None
    real_columns: bool = False
    third: ModelLike | Sequence[str] | None = field(default=None, repr=False)
    links: Mapping[str, LinkLike] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_choice("method", self.method, get_args(Method))
        check_choice("explainer", self.explainer, get_args(Explainer))
        for name, high in (("tolerance", np.inf), ("min_importance", np.inf), ("coverage", 1)):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0, high)
        if self.n_columns is not None:
            check_number("n_columns", self.n_columns, 1, whole=True)
        if not isinstance(self.column_costs, Mapping | None):
            raise InputError('column_costs must map names to numbers, such as {"income": 5}.')
        for name, cost in (self.column_costs or {}).items():
            check_number(f'The cost of "{name}"', cost, 0)
        for name, methods in _APPLIES_TO.items():
            given = getattr(self, name) is not None and getattr(self, name) is not False
            if given and self.method not in methods:
                raise InputError(
                    f'{name} has no meaning for "{self.method}". Use method="{methods[0]}".'
                )


@dataclass(frozen=True, eq=False)
class Ranking:
    """The teacher's explanation, in terms of the columns that a student may read."""

    distillation: Distillation
    choices: Choices
    explanation: Explanation
    rows: np.ndarray  # The explained training rows.

    @property
    def names(self) -> list[str]:
        return self.distillation.schema.names

    @cached_property
    def _spelt(self) -> list[str]:
        return self.distillation.train.rows.table.require(self.names)

    @cached_property
    def importance(self) -> np.ndarray:
        return np.array([self.explanation.importance[name] for name in self._spelt])

    @cached_property
    def values(self) -> np.ndarray:
        """Rows × columns × outputs."""
        positions = [self.explanation.columns.index(name) for name in self._spelt]
        return np.atleast_3d(self.explanation.values)[:, positions]

    @cached_property
    def protected(self) -> list[int]:
        return self.locate(dict.fromkeys(names_of(self.choices.protect)), "protect")

    def locate(self, names: Collection[object], option: str) -> list[int]:
        """The positions of columns that an option names, in any spelling that the table finds."""
        found = {name: self.distillation.train.rows.table.find(str(name)) for name in names}
        if unknown := [name for name in names if found[name] not in self._spelt]:
            raise InputError(
                f"{option} names {quoted(unknown)}, which the student cannot read. "
                f"{suggestion(unknown[0], self.names)}"
            )
        return [self._spelt.index(str(found[name])) for name in names]

    def order(self, values: np.ndarray) -> list[int]:
        """Columns by what each adds to those before it, for its cost."""
        given = self.choices.column_costs or {}
        costs = np.ones(len(self.names))
        costs[self.locate(given, "column_costs")] = list(given.values())
        by_size = np.argsort(-values.std(axis=0).sum(axis=1), kind="stable").tolist()
        ranked = list(dict.fromkeys([*self.protected, *by_size]))
        leading = ranked[:MAX_ORDERED]
        first = range(min(len(self.protected), MAX_ORDERED))
        order = order_columns(self._additive(values[:, leading]), first=first, costs=costs[leading])
        return [leading[position] for position in order] + ranked[MAX_ORDERED:]

    def _additive(self, values: np.ndarray) -> np.ndarray:
        """Values that do not add up to the output say nothing of overlap: keep only sizes."""
        if self.explanation.method not in ("gradcam", "counterfactual"):
            return values
        sizes = np.diag(np.abs(values).mean(axis=(0, 2)))
        return np.vstack([sizes, -sizes])[:, :, None]

    def span(self, low: int, high: int) -> tuple[int, int]:
        """The sizes to search, unless the user has fixed one."""
        if (fixed := self.choices.n_columns) is None:
            return low, high
        check_number("n_columns", fixed, low, high, whole=True)
        return fixed, fixed

    def prefixes(self, order: Sequence[int]) -> FeaturePath:
        """The path whose feature sets are the first columns in an order."""
        order = list(dict.fromkeys([*self.protected, *order]))
        names = [self.names[j] for j in order]
        low, high = self.span(len(self.protected) or 1, len(names))
        start = columns_that_explain(
            self._additive(self.values[:, order[:MAX_ORDERED]]), EXPLAINED_SHARE
        )
        return FeaturePath(lambda size: FeatureSet(names[:size]), low, high, start)


def rank_columns(distillation: Distillation, choices: Choices) -> Ranking:
    """Explain the teacher on some of the training rows."""
    explained = sample(distillation.explained, EXPLAINED_ROWS, distillation.seed)
    explanation = run_method(
        explained, choices.explainer, seed=distillation.seed, slow_rows=SLOW_ROWS
    )
    rows = random_rows(len(distillation.train.rows), EXPLAINED_ROWS, distillation.seed)
    rows = rows[random_rows(len(rows), len(explanation.values), distillation.seed)]
    return Ranking(distillation, choices, explanation, rows)
