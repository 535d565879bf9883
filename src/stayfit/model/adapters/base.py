"""What every adapter gives: a model's columns, scores, classes, cut-off, constraints and trees."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.model.adapters.cells import Files
from stayfit.model.adapters.readings import as_owner_reads
from stayfit.model.adapters.stages import Stages, as_table
from stayfit.model.adapters.stated import Cutoff, StatedLoss
from stayfit.model.forest import Forest
from stayfit.table.cells import fold
from stayfit.table.native import native
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class Foreign(ABC):
    """Another library's model. An adapter defines ``score``, and whatever else its model states."""

    model: Any
    order: Sequence[str] | None = None  # of the first table's columns, for a model without names

    @staticmethod
    def takes(model: Any) -> bool:
        """Whether this is the adapter for a model."""
        return False

    # The columns

    @property
    def stored_names(self) -> list[str]:
        """What the model calls its columns, even if its library made that up."""
        return []

    @cached_property
    def names(self) -> list[str] | None:
        """The columns that the model was fitted on, if they had names."""
        stored = self.stored_names
        made_up = all(name in (str(j), f"Column_{j}") for j, name in enumerate(stored))
        return None if made_up else stored

    @property
    def width(self) -> int | None:
        """How many columns the model reads, if it says."""
        return len(self.stored_names) or None

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        """The table's columns that the model reads, in the model's order."""
        if self.names is not None:
            return table.require(_respelt(self.names, table), "which the model reads")
        found = [table.find(name) for name in self.stored_names]
        if len(found) == self.width and all(name and name not in reserved for name in found):
            return table.require(self.stored_names)  # They were real names after all.
        ordered = table.names if self.order is None else filter(None, map(table.find, self.order))
        names = [name for name in ordered if name not in reserved]
        if self.width not in (None, len(names)):
            raise InputError(
                f"The model reads {self.width} columns without names, but {table.name} has "
                f"{len(names)} features. List the other columns in ignore."
            )
        return names

    # What it predicts

    @property
    def is_fitted(self) -> bool:
        """False only where the library's conventions are known to tell."""
        return True

    @property
    def is_regressor(self) -> bool:
        return False

    @property
    def own_classes(self) -> list[Any]:
        """The classes that the model names, in the order of its own output."""
        classes = getattr(self.model, "classes_", None)
        return [] if classes is None else np.asarray(classes).tolist()

    @property
    def classes(self) -> list[Any]:
        """The same, sorted: the order of ``output``."""
        return sorted(self.own_classes)

    @property
    def turn(self) -> int:
        """-1 if the raw output is for the first of two sorted classes, and otherwise 1."""
        return -1 if len(self.classes) == 2 and self.classes != self.own_classes else 1

    @property
    def one_against_all(self) -> bool:
        """Whether each class has a model of its own, so that the probabilities do not sum to 1."""
        return False

    @property
    def cutoff(self) -> Cutoff | None:
        """The cut-off on a probability that the model states."""
        return None

    @property
    def loss(self) -> StatedLoss | None:
        """The loss that a model of numbers states."""
        return None

    @property
    def signs(self) -> dict[int, int]:
        """The monotone constraints on the raw output, by the position of the feature."""
        return {}

    def monotone(self, table: Table, columns: Sequence[str]) -> dict[str, int]:
        """The constraints on the value or on the last class's probability, by column."""
        return {columns[j]: self.turn * sign for j, sign in self.signs.items()}

    # Scoring

    @cached_property
    def files(self) -> Files:
        return Files()

    @property
    def frame_library(self) -> str | None:
        """Either "pandas" or "polars", if the model shows which it was fitted on."""
        return None

    @property
    def takes_only_numbers(self) -> bool:
        """False unless the model is known to take no text or dates."""
        return False

    def cells(self, table: Table, columns: Sequence[str]) -> Table:
        """The table with the cells that the model's owner would give it."""
        if self.takes_only_numbers and table.file is not None:
            types = [table.column(name).dtype for name in columns]
            if all(dtype.is_numeric() for dtype in types):
                return table  # There is no need to read the file again.
        return as_owner_reads(table, columns, self.files, self.score, self.frame_library)

    @abstractmethod
    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        """Probabilities in the order of ``own_classes`` if it has them, or else predictions."""

    def output(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        """Probabilities in the order of ``classes`` if the model has them, or else predictions."""
        output = self.score(self.cells(table, columns), columns)
        own = self.own_classes
        if self.learner.one_against_all and output.ndim == 2:
            output = output / output.sum(axis=1, keepdims=True)
        if own != self.classes and output.shape[1:] == (len(own),):
            return output[:, [own.index(label) for label in self.classes]]
        return output

    def labels(self, table: Table, columns: Sequence[str]) -> np.ndarray | None:
        """The model's own answers, where they might not be the likeliest classes."""
        return None

    def decisions(
        self, table: Table, columns: Sequence[str], output: np.ndarray
    ) -> np.ndarray | None:
        """Each row's position among the classes, if the model has a rule of its own for that."""
        if not self.classes or output.shape[1:] != (len(self.classes),):
            return None
        cutoff, labels = self.cutoff, self.labels(table, columns)
        if labels is not None and labels.size == len(output):
            chosen = labels.reshape(-1, 1) == np.array(self.classes)
            unusual = cutoff or (chosen.argmax(axis=1) != output.argmax(axis=1)).any()
            return chosen.argmax(axis=1) if unusual and chosen.any(axis=1).all() else None
        if cutoff is None:
            return None
        reached = output[:, cutoff.position] >= cutoff.probability
        return np.where(reached, cutoff.position, 1 - cutoff.position)

    def given(self, table: Table, columns: Sequence[str]) -> Any:
        """The columns as the model's own ``predict`` takes them."""
        return self.frame(self.cells(table, columns), columns)

    def frame(self, cells: Table, columns: Sequence[str]) -> Any:
        """The owner's cells under the model's own names, or as an array if it has none."""
        frame = native(cells, columns, self.names)
        return np.asarray(frame) if self.names is None and self.width is not None else frame

    # Its insides

    @cached_property
    def stages(self) -> Stages:
        return Stages((), self.model)

    @property
    def learner(self) -> Foreign:
        """The adapter of the model's last step."""
        return self

    @property
    def has_levels(self) -> bool:
        """Whether some features are categories that this adapter codes by ``encode``."""
        return False

    def levels(self, table: Table, columns: Sequence[str]) -> dict[int, list[Any]]:
        """Those features' levels in the order of their codes, by position."""
        return {}

    @property
    def forest(self) -> Forest | None:
        """The trees, whose leaves and ``intercept`` add up to the raw output."""
        return None

    @property
    def intercept(self) -> np.ndarray | float:
        return 0.0

    @property
    def averages(self) -> bool:
        """Whether the raw output is the prediction or probability itself, as in a random forest."""
        return False

    @property
    def log_odds(self) -> float | None:
        """The factor that makes the raw output the log-odds of the last class, if one does."""
        return None

    @property
    def feature_columns(self) -> np.ndarray | slice:
        """For a learner that rearranges its columns, the one that each feature is taken from."""
        return slice(None)

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        """The numbers that the trees test."""
        return self.encode_prepared(self.given(table, columns))

    def encode_prepared(self, prepared: Any) -> np.ndarray:
        """The same, from what the earlier steps of a pipeline give."""
        table = as_table(prepared)
        return self.encode(table, table.names)


def _respelt(names: Sequence[str], table: Table) -> list[str]:
    """The table's spelling of names in which a library has put "_" for spaces and signs."""
    if all(map(table.find, names)):
        return list(names)
    taken = set(map(table.find, names))
    keys = {name: _identifier(name) for name in table.names if name not in taken}
    counts = Counter(keys.values())
    others = {key: name for name, key in keys.items() if counts[key] == 1}
    return [table.find(name) or others.get(_identifier(name), name) for name in names]


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", fold(name)).lstrip("_")
