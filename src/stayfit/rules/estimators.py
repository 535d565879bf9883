"""Rule trees as scikit-learn estimators."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Self, TypeGuard, cast

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from stayfit.arguments import Array, TableLike
from stayfit.errors import InputError
from stayfit.learning.labelled import label
from stayfit.model.predictors.rules import WeightedRules
from stayfit.model.provenance import Label
from stayfit.options import check_number
from stayfit.rules.constraints import Constraints, Leaves, Mixing, Priority, Settings
from stayfit.rules.fitting import fit_rules
from stayfit.rules.request import require_positive
from stayfit.rules.sample import SMALL_ROWS
from stayfit.table.table import Table, open_table

type Features = TableLike | Array | Sequence[Sequence[object]]
type PerRow = Array | Sequence[object] | str  # a value for each row, or the name of their column
type Limits = Constraints | Mapping[str, object]


class _RuleTree(BaseEstimator):
    """What the classifier and the regressor share."""

    def fit(
        self,
        X: Features,
        y: PerRow,
        sample_weight: PerRow | None = None,
        *,
        test: tuple[Features, PerRow] | None = None,
    ) -> Self:
        """Find the rules.

        Parameters
        ----------
        X
            A table or an array. Text, dates and missing values need no preparation.
        y
            The targets, or the name of their column in `X`.
        sample_weight
            A weight for each row, or the name of their column. Constraints count them too.
        test
            Other rows and their targets, on which scores and constraints are also reported.

        Raises
        ------
        StayfitError
            If the constraints cannot be met. The message says which, and by how much.
        """
        params = self.get_params(deep=False)
        settings = Settings(
            **{f.name: params[f.name] for f in fields(Settings) if f.name in params}
        )
        constraints = _as_constraints(params["constraints"])
        check_number("seed", params["seed"], 0, 2**31 - 1, whole=True)
        table = _open(X, fewest=2)
        roles = _name_roles(table, y, sample_weight)
        reserved = {table.find(name) for name in roles.values()}
        names = [name for name in table.names if name not in reserved]
        table = _attach(table, roles, y, sample_weight)
        if sample_weight is not None and constraints.min_support is None:
            table = _repeat_rows(table, roles["weight"])
        problem = self._problem(table.column(roles["target"]))
        labelled = label(table, roles | problem, training=False)
        if labelled.unlabelled and not isinstance(y, str):
            raise InputError(
                f"y is missing, NaN or infinite in {labelled.unlabelled:,} rows. Remove those rows."
            )
        require_positive(labelled, constraints, problem.get("positive"))
        held = None
        if test is not None:
            if not isinstance(test, tuple | list) or len(test) != 2:
                raise InputError("test must be a pair: the other rows, and their targets.")
            held = _named(test[0], names, type(self).__name__)
            held = _attach(held, roles, test[1], np.ones(len(held)) if "weight" in roles else None)
        self.rules_ = fit_rules(
            labelled,
            settings,
            constraints,
            test=held,
            seed=params["seed"],
            progress=params["progress"],
        )
        self.model_, self.n_features_in_, self._names = self.rules_.model, len(names), names
        vars(self).pop("feature_names_in_", None)
        if _is_table(X):
            self.feature_names_in_ = np.array(names, object)
        return self

    def predict(self, X: Features) -> np.ndarray:
        """Return each row's class or number."""
        table = self._table(X)
        return self.model_.predict(table)

    def rule_weights(self, X: Features) -> np.ndarray:
        """Return rows by rules: each rule's weight where it covers the row. Rows sum to 1."""
        table = self._table(X)
        predictor = cast(WeightedRules, self.model_.predictor)
        return predictor.covers(self.model_.schema.encode(table)) * predictor.weights

    def _table(self, X: Features) -> Table:
        check_is_fitted(self)
        if _is_table(X) and hasattr(self, "feature_names_in_"):
            return self.model_.open(X)
        return _named(X, self._names, type(self).__name__, by_position=True)

    def _problem(self, y: pl.Series) -> dict[str, object]:
        return {"task": "regression"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


class RuleTreeClassifier(ClassifierMixin, _RuleTree):
    """Predict classes with a few weighted rules, under constraints.

    Parameters
    ----------
    max_rules
        The most rules, over all trees together.
    max_conditions
        The most columns in a rule.
    beta
        1 for one tree, 2 for weighted rules from several. Rules that miss a constraint give way
        to one tree that keeps it.
    priority
        "purity" for good probabilities, or "error" for few wrong labels.
    constraints
        A `Constraints`, or a dict of its keywords.
    positive
        The class that recall, precision and the gaps are about. By default the rarer of two.
    seconds
        A time limit for the search.
    mixing
        Whether weighted rules average "log_odds" or a "probability".
    ordered
        Split on columns strictly in their order of importance.
    seed, progress
        The seed of the search, and whether a terminal shows a progress bar.

    Attributes
    ----------
    rules_
        The `Rules`, with their report and SQL.
    model_
        The same rules as a `Model`, which can be saved.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights().drop("date").head(5000)
    >>> tree = stayfit.RuleTreeClassifier(max_rules=6).fit(flights.drop("late"), flights["late"])
    >>> len(tree.rules_)
    6
    """

    def __init__(
        self,
        max_rules: int = 16,
        max_conditions: int = 4,
        beta: int | None = None,
        priority: Priority = "purity",
        constraints: Limits | None = None,
        positive: Label | None = None,
        seconds: float | None = None,
        *,
        mixing: Mixing = "log_odds",
        ordered: bool = False,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.beta = beta
        self.priority = priority
        self.constraints = constraints
        self.positive = positive
        self.seconds = seconds
        self.mixing = mixing
        self.ordered = ordered
        self.seed = seed
        self.progress = progress

    @property
    def classes_(self) -> np.ndarray:
        """The sorted classes."""
        return self.model_.classes_

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return rows by classes, in the order of `classes_`."""
        table = self._table(X)
        return self.model_.predict_proba(table)

    def _problem(self, y: pl.Series) -> dict[str, object]:
        if y.dtype.is_float() and (y.filter(y.is_finite()) % 1 != 0).any():
            raise InputError("Unknown label type: y is continuous. Use RuleTreeRegressor.")
        if y.n_unique() == 1:
            raise InputError(f'y has only one class, "{y[0]}". Rules need at least two.')
        return {"metric": "log_loss", "positive": self.positive}


class RuleTreeRegressor(RegressorMixin, _RuleTree):
    """Predict numbers with multiway-split trees of a few weighted rules.

    It takes the parameters of `RuleTreeClassifier` that apply to numbers, and has its attributes.

    Parameters
    ----------
    leaves
        "constant" gives each rule a number, and "linear" a formula of up to five columns.

    Examples
    --------
    >>> import numpy as np, stayfit
    >>> x = np.linspace(-1, 1, 400)[:, None]
    >>> tree = stayfit.RuleTreeRegressor(max_rules=2, leaves="linear").fit(x, abs(x[:, 0]))
    >>> round(tree.score(x, abs(x[:, 0])), 2)
    1.0
    """

    def __init__(
        self,
        max_rules: int = 16,
        max_conditions: int = 4,
        leaves: Leaves = "constant",
        beta: int | None = None,
        priority: Priority = "purity",
        constraints: Limits | None = None,
        seconds: float | None = None,
        *,
        ordered: bool = False,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.leaves = leaves
        self.beta = beta
        self.priority = priority
        self.constraints = constraints
        self.seconds = seconds
        self.ordered = ordered
        self.seed = seed
        self.progress = progress


def _as_constraints(given: Any) -> Constraints:
    if isinstance(given, Constraints):
        return given
    try:
        return Constraints(**({} if given is None else given))
    except TypeError as error:
        raise InputError(f"constraints must be a stayfit.Constraints ({error}).") from error


def _is_table(X: object) -> TypeGuard[TableLike]:
    if isinstance(X, list) and X:
        return isinstance(X[0], dict)
    return isinstance(X, str | os.PathLike) or type(X) is dict or hasattr(X, "columns")


def _open(X: Any, fewest: int = 1) -> Table:
    if _is_table(X):
        return open_table(X, "X")
    # NumPy would turn a list's numbers into text if any of its cells is text.
    cells = np.array(X, object) if isinstance(X, list) else X
    try:
        checked = check_array(
            cells, True, dtype=None, ensure_all_finite=False, ensure_min_samples=fewest
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    return open_table(checked.toarray() if hasattr(checked, "toarray") else checked, "X")


def _named(X: Features, names: list[str], estimator: str, by_position: bool = False) -> Table:
    """Open rows that are not the training rows. An array takes the training columns' names."""
    table = _open(X)
    if _is_table(X) and not by_position:
        return table
    if len(table.names) != len(names):
        raise InputError(
            f"X has {len(table.names)} features, but {estimator} is expecting {len(names)} "
            "features as input."
        )
    return Table(table.frame.rename(dict(zip(table.names, names, strict=True))), "X")


def _name_roles(table: Table, y: PerRow, sample_weight: PerRow | None) -> dict[str, str]:
    """Name the target and the weight, apart from the table's own columns."""

    def unused(name: str) -> str:
        return unused(name + "_") if table.find(name) else name

    target = y if isinstance(y, str) else unused(str(getattr(y, "name", None) or "y"))
    weight = sample_weight if isinstance(sample_weight, str) else unused("sample_weight")
    return {"target": target} | ({} if sample_weight is None else {"weight": weight})


def _attach(table: Table, roles: dict[str, str], y: PerRow, sample_weight: PerRow | None) -> Table:
    """Add the targets and the weights to a table, as columns."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    given = {"y": (roles["target"], y), "sample_weight": (roles.get("weight"), sample_weight)}
    for argument, (name, cells) in given.items():
        if cells is None or isinstance(cells, str):
            continue
        if not isinstance(cells, pl.Series):
            cells = np.asarray(cells)
            if argument == "y" and cells.shape[1:] == (1,):
                cells = column_or_1d(cells, warn=True)
        if cells.shape != (len(table),):
            raise InputError(f"X has {len(table):,} rows, but {argument} has shape {cells.shape}.")
        table = table.with_columns(open_table({str(name): cells}).frame.get_columns())
    return table


def _repeat_rows(table: Table, weight: str) -> Table:
    """Read a few whole weights as repeats, so that they give exactly what repeated rows give."""
    counts = table.values(weight, "number")
    weight = table.column(weight).name
    if not counts.any():
        raise InputError("Every sample_weight is zero. At least some rows must count.")
    if counts.min() < 0 or (counts % 1).any() or counts.sum() > SMALL_ROWS:
        return table
    repeated = table.take(np.repeat(np.arange(len(table)), counts.astype(int)))
    return repeated.with_columns([pl.Series(weight, np.ones(len(repeated)))])
