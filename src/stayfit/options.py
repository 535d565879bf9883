"""The groups of keywords. Each serves the functions, the flags and the config file."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args

from stayfit.errors import InputError, suggestion

Task = Literal["binary", "multiclass", "regression"]
Metric = Literal["log_loss", "squared", "absolute", "poisson", "tweedie", "gamma", "quantile"]


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What the columns are for."""

    target: Annotated[str | None, "The column to predict."] = None
    time: Annotated[str | None, "The column that orders the rows in time."] = None
    weight: Annotated[str | None, "The column of row weights, for fitting and the gate."] = None
    group: Annotated[str | None, "A column, such as a customer, that no split divides."] = None
    domain: Annotated[str | None, "The column that splits the rows into domains."] = None
    exposure: Annotated[str | None, "The column that a count or amount is proportional to."] = None
    audit: Annotated[tuple[str, ...], "Columns that are no features, and break results down."] = ()
    ignore: Annotated[tuple[str, ...], "Columns that are no features."] = ()
    categorical: Annotated[tuple[str, ...], "Columns of numbers that are codes."] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignore", names_of(self.ignore))
        object.__setattr__(self, "categorical", names_of(self.categorical))
        object.__setattr__(self, "audit", names_of(self.audit))
        for role in ("target", "time", "weight", "group", "domain", "exposure"):
            name = getattr(self, role)
            if not isinstance(name, str | int | None):
                raise InputError(f"{role} must be a column's name, not a {type(name).__name__}.")
            # An empty name turns off a role that would be inherited from the baseline.
            object.__setattr__(self, role, None if name in (None, "") else str(name))

    @property
    def reserved(self) -> tuple[str, ...]:
        """The columns that are no features."""
        named = (self.target, self.time, self.weight, self.group, self.exposure)
        named += (*self.audit, *self.ignore)
        return tuple(name for name in named if name is not None)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What is predicted, and how it is scored."""

    task: Annotated[Task | None, "The kind of target. By default it is inferred."] = None
    positive: Annotated[Any, "The class of interest. By default the rarer one."] = None
    threshold: Annotated[float, "The probability from which the positive class is given."] = 0.5
    bands: Annotated[tuple[float, ...], "Cut-offs that divide the scores into bands."] = ()
    top: Annotated[float | None, "The share of rows, by their scores, that is acted on."] = None
    metric: Annotated[Metric | None, "The loss that is trained and gated."] = None
    quantile: Annotated[float | None, "The share of rows that the prediction should cover."] = None
    monotone: Annotated[
        dict[str, int] | None, "Columns with which the prediction only rises (1) or falls (-1)."
    ] = None

    def __post_init__(self) -> None:
        check_choice("task", self.task, (None, *get_args(Task)))
        check_choice("metric", self.metric, (None, *get_args(Metric)))
        check_number("threshold", self.threshold, 1e-12, 1 - 1e-12)
        for name in ("top", "quantile"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1e-12, 1 - 1e-12)
        object.__setattr__(self, "bands", cutoffs_of(self.bands))
        for name, direction in _mapping("monotone", self.monotone).items():
            check_choice(f'monotone for "{name}"', direction, (-1, 0, 1))


@dataclass(frozen=True, kw_only=True)
class Gate:
    """What a candidate must show in order to pass."""

    margin: Annotated[
        float, "The candidate's loss must be shown to be below (1 + margin) times the baseline's."
    ] = 0.05
    max_regressed: Annotated[float | None, "The largest share of rows that may regress."] = None

    def __post_init__(self) -> None:
        check_number("margin", self.margin, 0)
        if self.max_regressed is not None:
            check_number("max_regressed", self.max_regressed, 0, 1)


@dataclass(frozen=True, kw_only=True)
class Search:
    """What the search aims at, what it tries, for how long and where."""

    per_domain: Annotated[bool, "Train a model for each domain."] = False
    domain_weights: Annotated[
        dict[str, float] | None, "Each domain's weight. By default its share of the rows."
    ] = None
    penalty: Annotated[float, "How many improved rows one regressed row cancels."] = 1.5
    acceptable_regression: Annotated[
        float | dict[str, float], "A share of regressed rows that is free, overall or by domain."
    ] = 0.0
    hinge: Annotated[bool, "Count only the regressed rows above the acceptable share."] = False
    add_columns: Annotated[
        tuple[str, ...],
        'Columns that the baseline was not given and the candidate may read, or "all".',
    ] = ()
    max_leaves: Annotated[
        int | None, "The most leaves in the model, ancestors included. By default 200,000 a class."
    ] = None
    steer: Annotated[
        Literal["loss", "objective"], "What steers the search and decides its convergence."
    ] = "loss"
    learner: Annotated[object, "A scikit-learn style estimator to tune instead."] = None
    space: Annotated[object, "Hyperparameter names, each with a (low, high) or a list."] = None
    trials: Annotated[int | None, "How many trials to run. By default, until converged."] = None
    seconds: Annotated[float | None, "A time limit for the search."] = None
    journal: Annotated[
        str | os.PathLike[str] | None, "A file from which a stopped search resumes."
    ] = None
    executor: Annotated[object, "A concurrent.futures.Executor or Dask client for trials."] = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "add_columns", names_of(self.add_columns))
        check_choice("steer", self.steer, ("loss", "objective"))
        if self.max_leaves is not None:
            check_number("max_leaves", self.max_leaves, 1, whole=True)
        check_number("penalty", self.penalty, 0)
        for name, weight in _mapping("domain_weights", self.domain_weights).items():
            check_number(f'The weight of domain "{name}"', weight, 0)
        shares = self.acceptable_regression
        for share in shares.values() if isinstance(shares, dict) else [shares]:
            check_number("acceptable_regression", share, 0, 1)
        if self.trials is not None:
            check_number("trials", self.trials, 1, whole=True)
        if self.seconds is not None:
            check_number("seconds", self.seconds, 1e-3)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file, where its content leaves that open."""

    sheet: Annotated[str | None, "The sheet of an xlsx workbook."] = None
    separator: Annotated[str | None, "The character between cells."] = None
    decimal: Annotated[str | None, "The decimal mark: a point or a comma."] = None
    date_format: Annotated[str | None, "How dates are written, such as %d/%m/%Y."] = None
    encoding: Annotated[str | None, "The text encoding, such as cp1252."] = None


def pick[Group](group: type[Group], *sources: Mapping[str, Any]) -> Group:
    """Build a group from keywords. Later sources win, and None counts as not given."""
    names = {field.name for field in fields(group)}  # ty: ignore[invalid-argument-type]
    given = {k: v for source in sources for k, v in source.items() if v is not None}
    return group(**{name: value for name, value in given.items() if name in names})


def keywords[Function: Callable[..., Any]](*groups: type) -> Callable[[Function], Function]:
    """Declare the groups that a function's ``**options`` takes.

    Its signature and docstring then list them, and any other keyword is refused.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        own = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        added = [p for group in groups for p in parameters_of(group) if p.name not in own]
        known = [*own, *(parameter.name for parameter in added)]

        @wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            if unknown := [name for name in options if name not in known]:
                hint = suggestion(unknown[0], known)
                raise InputError(f'{function.__name__} has no option "{unknown[0]}". {hint}')
            return function(*arguments, **options)

        lines = [f"{p.name}\n    {p.annotation.__metadata__[0]}" for p in added]
        section = "\n".join(["\n\nOther Parameters\n----------------", *lines])
        checked.__doc__ = (inspect.getdoc(function) or "") + section
        vars(checked)["__signature__"] = signature.replace(parameters=[*own.values(), *added])
        return checked

    return decorate


def parameters_of(group: type) -> list[inspect.Parameter]:
    """A group's keywords, each annotated with its type and its description."""
    return list(inspect.signature(group).parameters.values())


def names_of(names: Any) -> tuple[str, ...]:
    """One column's name, or several, as a tuple."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return tuple(map(str, names))
    return () if names is None else (str(names),)


def cutoffs_of(bands: Any) -> tuple[float, ...]:
    """One cut-off or several, as a rising tuple."""
    cuts = [bands] if isinstance(bands, str) or not isinstance(bands, Iterable) else list(bands)
    if not all(isinstance(cut, Real) and math.isfinite(cut) for cut in cuts):
        raise InputError(f"bands must be a list of numbers, such as [0.1, 0.3], not {bands!r}.")
    return tuple(sorted({float(cut) for cut in cuts}))


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Raise unless an option is a finite number from ``low`` to ``high``."""
    if isinstance(value, Integral if whole else Real) and low <= value <= high and value < math.inf:
        return
    bounds = f"of at least {low:g}" if high == math.inf else f"between {low:.0f} and {high:.0f}"
    number = "whole number" if whole else "number"
    raise InputError(f"{name} must be a {number} {bounds}, not {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise unless an option is one of the choices."""
    if value not in choices:
        offered = [choice for choice in choices if choice is not None]
        raise InputError(f"{name} cannot be {value!r}. {suggestion(value, offered)}")


def _mapping(name: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise InputError(f"{name} must map names to numbers, not be a {type(value).__name__}.")
    return value or {}
