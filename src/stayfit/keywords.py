"""The groups of keywords as editors and type checkers see them, for ``**options``.

``options.py`` has their defaults, descriptions and checks. A checker cannot turn a dataclass into
keywords, so the names are repeated here, and a test keeps the two alike. None means not given.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from typing_extensions import TypedDict

from stayfit.arguments import FilePath, Learner, SupportsSubmit
from stayfit.options import Metric, Task

Names = str | Iterable[str]


class _Roles(TypedDict, total=False):
    target: str | None
    time: str | None
    weight: str | None
    group: str | None
    domain: str | None
    exposure: str | None
    audit: Names | None
    ignore: Names | None
    categorical: Names | None


class _Problem(TypedDict, total=False):
    task: Task | None
    positive: bool | int | float | str | None
    threshold: float | None
    bands: float | Iterable[float] | None
    top: float | None
    metric: Metric | None
    quantile: float | None
    monotone: Mapping[str, int] | None


class _Gate(TypedDict, total=False):
    margin: float | None
    max_regressed: float | None


class _Search(TypedDict, total=False):
    per_domain: bool | None
    domain_weights: Mapping[Any, float] | None
    penalty: float | None
    acceptable_regression: float | dict[Any, float] | None
    hinge: bool | None
    add_columns: Names | None
    max_leaves: int | None
    steer: Literal["loss", "objective"] | None
    learner: Learner | None
    space: Mapping[str, Any] | None
    trials: int | None
    seconds: float | None
    journal: FilePath | None
    executor: SupportsSubmit | None


class RoleKeywords(_Roles, closed=True):
    """Of ``check_drift``, ``explain`` and ``monitor``."""


class ProblemKeywords(_Roles, _Problem, closed=True):
    """Of ``slim``."""


class CompareKeywords(_Roles, _Problem, _Gate, closed=True):
    """Of ``compare``."""


class TuneKeywords(_Roles, _Problem, _Search, closed=True):
    """Of ``tune``."""


class RefreshKeywords(_Roles, _Problem, _Gate, _Search, closed=True):
    """Of ``refresh`` and ``backtest``."""
