"""A model's output, in whatever form it comes, as scores and answers for the target's classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted
from stayfit.model.outcome import Outcome
from stayfit.table.cells import Matcher
from stayfit.table.table import Table, series_of

ROUNDING = 0.02  # how far a row of probabilities, rounded for a file, may be from a sum of 1


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's scores on some rows, with the class or value that it gives for each."""

    scores: np.ndarray
    decided: np.ndarray
    labels_only: bool = False  # whether the scores are mere labels, as zeros and ones
    own_decisions: bool = False  # whether a foreign model decided by a rule of its own
    bands: tuple[float, ...] = ()  # the cut-offs on these scores, where the model has its own

    def take(self, rows: np.ndarray | slice) -> Predictions:
        return replace(self, scores=self.scores[rows], decided=self.decided[rows])


@dataclass(frozen=True, eq=False)
class Interpreter:
    """What is known of a model, by which its output is read."""

    role: str
    source: Literal["own", "foreign", "given"]
    classes: Sequence[Any]  # those that the model names, if it does
    for_positive: bool = False
    headers: tuple[str, ...] = ()

    def align(self, scores: np.ndarray, own: Outcome, outcome: Outcome) -> Predictions:
        """A stayfit model's scores, with its classes in the order of the outcome's."""
        if bool(own.classes) != bool(outcome.classes):
            raise self._other_classes(outcome)
        if not own.classes:
            return Predictions(scores, scores)
        order = self.class_order(outcome, own.classes)
        aligned = own.probabilities(scores)[:, order[1] if len(order) == 2 else order]
        return Predictions(aligned, np.argsort(order)[own.decide(scores)])

    def read(self, output: np.ndarray, outcome: Outcome, table: Table) -> Predictions:
        """Tell values, labels and probabilities apart."""
        if output.ndim == 2 and output.shape[1] == 1:
            output = output[:, 0]
        if outcome.task == "regression" and (output.ndim > 1 or self.classes):
            raise self._other_classes(outcome)
        if output.ndim > 1:
            if output.shape[1:] != (len(outcome.classes),):
                raise self._other_classes(outcome, f"{output.shape[1]} columns of probabilities")
            self._check_probabilities(output, np.abs(output.sum(axis=1) - 1) <= ROUNDING, table)
            named = [*map(Matcher(self.headers).find, outcome.classes)]
            order = self.class_order(outcome, self.classes if None in named else self.headers)
            scores = output[:, order[1] if len(order) == 2 else order].astype(float)
            return Predictions(scores, outcome.decide(scores))
        if self.classes:
            codes = Outcome("multiclass", "log_loss", tuple(self.classes))
            order = self.class_order(outcome, self.classes)
            output = np.argsort(order)[self._encode(output, codes).astype(int)]
        elif outcome.task == "binary" and output.dtype.kind in "fiub" and _unit(output, outcome):
            self._check_probabilities(output, ~np.isnan(output), table)
            scores = output.astype(float, copy=False)
            # A Booster gives the probability of the label 1, whichever class is of interest.
            turned = self.for_positive and not outcome.positive
            turned = self.class_order(outcome, [0, 1])[0] if self.source == "foreign" else turned
            scores = 1 - scores if turned else scores
            return Predictions(scores, outcome.decide(scores), bool(np.isin(scores, (0, 1)).all()))
        else:
            output = self._encode(output, outcome)
            self._check_probabilities(None, ~np.isnan(output), table)
        if outcome.task == "regression":
            return Predictions(output, output)
        labels = output.astype(int)
        scores = np.eye(outcome.outputs)[labels] if outcome.outputs > 1 else labels.astype(float)
        return Predictions(scores, labels, labels_only=True)

    def _encode(self, output: np.ndarray, outcome: Outcome) -> np.ndarray:
        cells = pl.DataFrame([series_of("prediction", output)])
        return outcome.encode(Table(cells, f"the {self.role}'s predictions"), "prediction")

    def _check_probabilities(self, output: Any, valid: np.ndarray, table: Table) -> None:
        if output is not None:
            valid = valid & ((output >= 0) & (output <= 1)).reshape(len(valid), -1).all(axis=1)
        if not valid.all():
            row = int(valid.argmin())
            held = "" if output is None else f" ({output[row]})"
            raise InputError(
                f"The {self.role}'s prediction for row {table.position(row) + 1:,} of {table.name} "
                f"is missing, or is no label, value or probability{held}. Give one for every row."
            )

    def class_order(self, outcome: Outcome, classes: Sequence[Any]) -> list[int]:
        """For each class of the outcome, its position among the model's ``classes``."""
        count, matcher = len(outcome.classes), Matcher(classes)
        order = [matcher.find(label) for label in outcome.classes]
        if len(classes) == count and None not in order:
            return [position or 0 for position in order]
        if self.source == "own" or list(classes) not in ([], list(range(count))):
            raise self._other_classes(outcome)
        # Classes coded 0, 1, 2, as XGBoost demands, stand for the sorted labels.
        flipped = classes and self.for_positive and count == 2 and not outcome.positive
        return [1, 0] if flipped else list(range(count))

    def _other_classes(self, outcome: Outcome, gives: str = "") -> InputError:
        gives = gives or (f"the classes {quoted(self.classes)}" if self.classes else "numbers")
        holds = f"the classes {quoted(outcome.classes)}" if outcome.classes else "numbers"
        return InputError(
            f"The {self.role} gives {gives}, but the target holds {holds}. "
            "Both models and the target must have the same classes."
        )


def _unit(output: np.ndarray, outcome: Outcome) -> bool:
    """Whether numbers are probabilities rather than the labels of a binary target."""
    matcher = Matcher(outcome.classes)
    return any(matcher.find(value) is None for value in np.unique(output[:1000]).tolist()) or (
        len(np.unique(output)) > 2
    )
