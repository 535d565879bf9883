"""The schema that a federation declares: its columns, their scaling, and its classes."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, FiniteFloat, TypeAdapter, ValidationError

from stayfit.arguments import FilePath
from stayfit.errors import InputError
from stayfit.federation.descent import UNITS, Architecture
from stayfit.federation.messages import fingerprint
from stayfit.model.model import Model
from stayfit.model.outcome import MAX_CLASSES, Outcome
from stayfit.model.predictors.network import FARTHEST, MAX_WIDTH, Bins, Inputs, Network, Shape
from stayfit.model.provenance import Label
from stayfit.table.cells import Kind, Matcher
from stayfit.table.schema import DATE_PARTS, Column, Schema
from stayfit.table.zones import check_zone

MAX_LEVELS = 100  # of a derived column; each is an input, and adds noise to a private digest
MAX_KNOTS = 65
MAX_BINS = 1_024  # in all; a wider table gets fewer for each number
# The knots of a number that declares none, in scales from its centre.
_USUAL_KNOTS = np.array([-2.5, -1.6, -1.1, -0.8, -0.5, -0.25, 0, 0.25, 0.5, 0.8, 1.1, 1.6, 2.5])
# The middle of each part of a date, and about its spread. No rows are needed to know them.
_CALENDAR = {"month": (6.5, 3.5), "day": (16, 9), "weekday": (4, 2), "hour": (12, 7)}


@dataclass(frozen=True)
class Declared:
    """A column. ``centre`` and ``scale`` are those of a number, or of a date's year.

    A number's ``knots`` span its usual range and cut it into bins. Its ``size`` is the median
    size of its values other than 0. A date's ``parts`` are read by the clock in ``zone``.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")
    name: str
    kind: Kind
    centre: FiniteFloat = 0.0
    scale: FiniteFloat = 1.0
    blanks: bool = False  # whether the network is told that a cell is missing
    levels: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    knots: tuple[FiniteFloat, ...] = ()
    size: FiniteFloat = 0.0
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.scale <= 0:
            raise ValueError(f'the scale of "{self.name}" must be above 0')
        if self.knots and not (2 <= len(self.knots) <= MAX_KNOTS and min(np.diff(self.knots)) > 0):
            raise ValueError(f'"{self.name}" needs 2 to {MAX_KNOTS} rising knots, or none')
        if self.size < 0:
            raise ValueError(f'the size of "{self.name}" cannot be negative')
        if bool(self.parts) != (self.kind == "date") or not set(self.parts) <= set(DATE_PARTS):
            raise ValueError(f'"{self.name}": a date, and only a date, has parts of {DATE_PARTS}')
        if self.zone is not None:
            if self.kind != "date":
                raise ValueError(f'"{self.name}" is no date, so it has no zone')
            check_zone(self.zone)

    def features(self) -> list[tuple[float, float, bool, int]]:
        """The centre, scale, flag and number of codes of each of the column's features."""
        if self.kind == "text":
            return [(0.0, 1.0, False, len(self.levels) + 1)]
        own = (self.centre, self.scale)
        return [(*_CALENDAR.get(part, own), self.blanks, 0) for part in self.parts or [""]]

    def scaled_knots(self) -> list[np.ndarray]:
        """The knots of each of the column's numeric features, in scales from its centre."""
        if self.kind == "boolean":
            return [np.zeros(0)]
        if self.kind != "number":
            return [_USUAL_KNOTS] * len(self.parts)
        if not self.knots:
            return [_USUAL_KNOTS]
        scaled = (np.array(self.knots) - self.centre) / self.scale
        return [np.unique(scaled.clip(-FARTHEST, FARTHEST).round(5))]


@dataclass(frozen=True)
class Declaration:
    """What every site must agree on. A target has ``classes``, or else the edges of ``ranges``."""

    __pydantic_config__ = ConfigDict(extra="forbid")
    target: str
    columns: tuple[Declared, ...]
    classes: tuple[Label, ...] = ()
    positive: Label | None = None
    ranges: tuple[FiniteFloat, ...] = ()

    def __post_init__(self) -> None:
        if not self.columns or len(set(self.names)) < len(self.names):
            raise ValueError("it needs columns, each named once and none as the target")
        if bool(self.classes) == bool(self.ranges) or not len(self.classes or self.ranges) >= 2:
            raise ValueError("it needs at least two classes, or else two edges in ranges")
        if len({isinstance(label, str) for label in self.classes}) > 1:
            raise ValueError("the classes must be all text or all numbers")
        if any(low >= high for low, high in pairwise(self.classes or self.ranges)):  # ty: ignore[unsupported-operator]
            raise ValueError("classes and ranges must be sorted, without repeats")
        if self.positive is not None and Matcher(self.classes).find(self.positive) is None:
            raise ValueError("positive must be one of the classes")
        if self.inputs.width > MAX_WIDTH or self.groups > MAX_CLASSES:
            raise InputError(
                f"The schema has {self.inputs.width:,} inputs and {self.groups:,} classes; the "
                f"limits are {MAX_WIDTH:,} and {MAX_CLASSES:,}. Ignore some columns or levels."
            )

    @cached_property
    def schema(self) -> Schema:
        return Schema(
            tuple(Column(c.name, c.kind, c.levels, c.parts, c.zone) for c in self.columns)
        )

    @property
    def names(self) -> list[str]:
        """The names of the columns, and last that of the target."""
        return [*(column.name for column in self.columns), self.target]

    @cached_property
    def inputs(self) -> Inputs:
        features = [feature for column in self.columns for feature in column.features()]
        return Inputs(*map(np.array, zip(*features, strict=True)))

    @cached_property
    def outcome(self) -> Outcome:
        if self.ranges:
            return Outcome("regression", "squared", floor=0.0 if self.ranges[0] >= 0 else None)
        if len(self.classes) > 2:
            return Outcome("multiclass", "log_loss", self.classes)
        positive = 1 if self.positive is None else Matcher(self.classes).find(self.positive) or 0
        return Outcome("binary", "log_loss", self.classes, positive)

    @cached_property
    def hash(self) -> str:
        """The schema's name in requests and ledgers. Fields added since count only if given."""
        fields = asdict(self)
        for column, optional in product(fields["columns"], ("knots", "size", "zone")):
            if not column[optional]:
                del column[optional]
        return fingerprint(fields)

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @cached_property
    def architecture(self) -> Architecture:
        knots = [each for column in self.columns for each in column.scaled_knots()]
        most, bins = MAX_BINS // max(len(knots), 1), []
        for position, each in enumerate(knots):
            if (count := min(len(each) - 1, most)) > 1:  # one bin would only repeat the number
                kept = each[np.linspace(0, len(each) - 1, count + 1).round().astype(int)]
                bins += [(position, low, high) for low, high in pairwise(kept)]
        shape = Shape(self.inputs.width, len(bins), *UNITS, self.outputs)
        return Architecture(shape, Bins(*map(np.array, zip(*bins, strict=True))))

    @property
    def size(self) -> int:
        """How many weights the network has."""
        return self.architecture.shape.size

    @property
    def groups(self) -> int:
        """How many classes, or ranges of the target, rows are mixed within."""
        return len(self.classes) or len(self.ranges) - 1

    @cached_property
    def target_scaling(self) -> tuple[float, float]:
        """The mean and spread of a target that falls evenly into the ranges."""
        edges = np.array(self.ranges or (-1, 1), float)
        middles = (edges[1:] + edges[:-1]) / 2
        spread = np.sqrt(middles.var() + np.mean(np.diff(edges) ** 2) / 12)
        return float(middles.mean()), float(spread)

    def group_name(self, group: int) -> str:
        if self.classes:
            return str(self.classes[group])
        return f"{self.ranges[group]:g} to {self.ranges[group + 1]:g}"

    def labels(self, y: np.ndarray) -> np.ndarray:
        """Targets as the network is trained on them: one-hot classes, or a scaled number."""
        if self.classes:
            return self._one_hot.take(y, axis=0)
        centre, scale = self.target_scaling
        return ((y - centre) / scale).clip(-FARTHEST, FARTHEST)[:, None].astype(np.float32)

    @cached_property
    def _one_hot(self) -> np.ndarray:
        return np.eye(self.outputs, dtype=np.float32)

    def network(self, weights: np.ndarray) -> Network:
        bins = self.architecture.bins
        return Network(self.inputs, weights, self.outputs, *self.target_scaling, bins, UNITS)

    def to_dict(self) -> dict[str, Any]:
        """The schema in JSON terms, without the fields that say nothing."""
        plain = asdict(Declared("", "number")) | {"name": None, "kind": None}
        columns = [{k: v for k, v in asdict(c).items() if v != plain[k]} for c in self.columns]
        head = {k: v for k, v in asdict(self).items() if k != "columns" and v not in ((), None)}
        return json.loads(json.dumps(head | {"columns": columns}))

    def to_json(self) -> str:
        """The file for review, with a column on each line."""
        head = self.to_dict()
        columns = ",\n    ".join(json.dumps(c, ensure_ascii=False) for c in head.pop("columns"))
        lines = [f'  "{k}": {json.dumps(v, ensure_ascii=False)},\n' for k, v in head.items()]
        return f'{{\n{"".join(lines)}  "columns": [\n    {columns}\n  ]\n}}\n'


type SchemaLike = FilePath | Mapping[str, object] | Declaration


def read_declaration(source: SchemaLike) -> Declaration:
    """A declared schema from the path of its JSON file, or from the same content as a dict."""
    if isinstance(source, Declaration):
        return source
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(
            f"Cannot use a {type(source).__name__} as the schema. Pass the path of the "
            "schema.json that `stayfit federate init` writes, or its content as a dict."
        )
    name = "The schema" if isinstance(source, Mapping) else f"The schema {source}"
    adapter = TypeAdapter(Declaration)
    try:
        if isinstance(source, Mapping):
            return adapter.validate_python(source)
        return adapter.validate_json(Path(source).read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise InputError(f"{name} is not usable ({place}{first['msg']}). Correct it.") from error
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {cause}. Check the path.") from error


def declaration_of(model: Model | None) -> Declaration | None:
    """The schema with which a model was federated, if it was."""
    if model and isinstance(model.predictor, Network) and "schema" in model.provenance.details:
        return read_declaration(model.provenance.details["schema"])
    return None
