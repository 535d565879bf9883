"""Predictors: stored arrays with a ``predict``. How they are trained stays in the methods."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from stayfit.table.schema import Schema
from stayfit.table.table import Table

# The name of each kind in a model file, and the module and class that serve it.
KINDS = {
    "bag": "bag.Bag",
    "trees": "trees.Trees",
    "domains": "domains.PerDomain",
    "held": "held.Held",
    "rules": "rules.WeightedRules",
    "linear": "projection.Linear",
    "linked": "linked.Linked",
    "network": "network.Network",
    "projected": "projection.Projected",
}


class Predictor:
    """The base of frozen dataclasses that turn features into scores.

    A field is a JSON value, a tuple, a NumPy array of numbers, a frozen dataclass or another
    predictor. The model file stores fields by name, so a released field keeps its meaning for
    good, and a new one needs a default.
    """

    kind: ClassVar[str] = ""  # its key in KINDS; empty if it cannot be stored
    reads_links: ClassVar[bool] = False

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Scores, in the shape that ``stayfit.model.outcome`` describes."""
        raise TypeError(f"{type(self).__name__} does not predict")

    def check(self, features: int) -> None:
        """Raise ValueError unless the fields, fresh from a file, are safe to predict with.

        Loading also predicts one row, so only what compiled code trusts needs a check here.
        """

    def columns(self, schema: Schema) -> list[str]:
        """The user's columns that ``encode`` reads."""
        return schema.names

    def encode(self, schema: Schema, table: Table, links: Mapping[str, Any] | None) -> np.ndarray:
        """The features that ``predict`` takes."""
        return schema.encode(table)


def predictor_class(kind: str) -> type[Predictor]:
    """The class that serves a stored kind."""
    module, name = KINDS[kind].split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)
