"""What a model was trained on, how it was made, and which models it descends from."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any, Literal

from stayfit.model.expectations import Expectations

Alignment = Literal["none", "shift", "shift and scale"]
Label = bool | int | float | str


@dataclass(frozen=True)
class RowHash:
    """How each row gets a number from 0 to 1 that depends on its own cells alone."""

    columns: tuple[str, ...]
    seed: int
    by_group: bool = False  # whether the one column is the group, whose numbers stay exact
    numbered: bool = False  # whether copies of a row are told apart by their order


@dataclass(frozen=True)
class TrainingRows:
    """Enough to find a model's training rows in a later history, and none of the rows themselves.

    With every field left out, the model may have seen anything.
    """

    count: int = 0
    target_hash: str = ""  # finds them if the later history starts with them
    classes: tuple[Label, ...] = ()  # by whose positions the targets were hashed
    ending_hash: str = ""  # of the last few rows together; finds them in a rolling window
    ending_columns: tuple[str, ...] = ()
    time: str | None = None
    until: str | float | None = None
    held_out_by: RowHash | None = None  # a model of format 1 never saw the rows that hash lowest
    held_out_share: float = 0.0


@dataclass(frozen=True)
class Folds:
    """How a bag's rows fell into folds, and what shows later that they still do."""

    row_hash: RowHash
    sample: tuple[int, ...] = ()  # the folds of some evenly spaced rows
    loss: float | None = None  # of members on rows that they left out
    training_loss: float | None = None  # and on rows that they were trained on


@dataclass(frozen=True)
class Setting:
    """One set of hyperparameters in a bag, with its weight there."""

    params: dict[str, Any]
    weight: float = 1.0
    rounds: dict[str, int] = field(default_factory=dict)  # by domain; "" is the pooled model


@dataclass(frozen=True)
class Recipe:
    """All that a search settles. It gives a model from any rows."""

    settings: tuple[Setting, ...]  # the heaviest first
    share: float = 0.0  # of the old model in the sum
    alignment: Alignment = "none"


@dataclass(frozen=True)
class Ancestor:
    """A model that another was refreshed from."""

    id: str | None  # None for another library's model
    method: str
    data_hash: str | None = None
    trained_until: str | float | None = None
    verdict: str | None = None


@dataclass(frozen=True)
class Provenance:
    """Where a model came from. ``Model.info`` shows it as a dict."""

    method: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # the roles and the problem, as keywords
    given_threshold: float | None = None  # the owner's, where ``options`` has it carried over
    given_bands: tuple[float, ...] = ()  # likewise
    given_columns: tuple[str, ...] = ()  # those that it was allowed to read, broken ones too
    trained_on: TrainingRows = TrainingRows()
    data_hash: str | None = None
    folds: Folds | None = None
    expectations: Expectations | None = None
    recipe: Recipe | None = None
    ancestors: tuple[Ancestor, ...] = ()  # the parent first
    verdict: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # what only one method records

    @property
    def params(self) -> dict[str, Any]:
        """The hyperparameters with the most weight, and their rounds."""
        if self.recipe is None:
            return dict(self.details.get("params") or {})
        first = self.recipe.settings[0]
        return first.params | ({"rounds": first.rounds[""]} if first.rounds else {})

    def as_info(self) -> dict[str, Any]:
        ancestors = [asdict(ancestor) for ancestor in self.ancestors]
        known = {
            "method": self.method,
            "options": self.options,
            "params": self.params,
            "rows": self.trained_on.count,
            "data_hash": self.data_hash,
            "trained_until": self.trained_on.until,
            "parent": ancestors[0] if ancestors else None,
            "ancestors": ancestors,
            "verdict": self.verdict,
            "recipe": self.recipe and asdict(self.recipe),
            "given_columns": self.given_columns,
            "given_threshold": self.given_threshold,
            "given_bands": self.given_bands,
            "versions": self.versions,
        }
        return known | self.details


def library_versions() -> dict[str, str]:
    """The versions that a model records."""
    libraries = {name: version(name) for name in ("stayfit", "lightgbm", "numpy", "polars")}
    return libraries | {"python": platform.python_version()}


def from_format_1(info: Mapping[str, Any], classes: Sequence[Label]) -> dict[str, Any]:
    """The fields of ``Provenance`` from the untyped ``info`` of a file of format 1."""
    details = dict(info)
    typed = {key: details.pop(key, None) for key in ("method", "options", "verdict", "versions")}
    options = typed["options"] or {}
    split = details.get("split")
    parent = details.get("parent")
    trained_on = {
        "count": details.pop("rows", 0),
        "classes": classes,
        "time": options.get("time"),
        "until": details.pop("trained_until", None),
    }
    if typed["method"] != "slim":  # a student knows whatever its teacher saw
        trained_on["target_hash"] = details.get("target_hash", "")
    keys = split["columns"] if split and options.get("group") is None else []
    if split:
        by_group = options.get("group") is not None
        numbered = split.get("numbered", False)
        trained_on["held_out_by"] = RowHash(
            tuple(split["columns"]), split["seed"], by_group, numbered
        )
        trained_on["held_out_share"] = split["gate"]
    ancestors = []
    if isinstance(parent, dict):
        ancestors = [parent | {"id": None, "method": parent.get("method") or ""}]
    return {key: value for key, value in typed.items() if value is not None} | {
        "given_columns": [*keys, *details.get("dropped", [])],
        "trained_on": trained_on,
        "data_hash": details.pop("data_hash", None),
        "ancestors": ancestors,
        "details": details,
    }
