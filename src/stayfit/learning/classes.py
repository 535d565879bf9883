"""Labels that a model does not know: a new class, or a slip of the hand."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.model.outcome import MAX_CLASSES, Outcome
from stayfit.table.cells import Matcher, distinct, fold, spell
from stayfit.table.table import Table

HANDFUL = 10  # a label on fewer rows may be a typo
COMMONER = 20  # times as many rows, which the label that it resembles must have
ALIKE = 0.6


def new_labels(table: Table, target: str, known: Sequence[Any]) -> list[Any]:
    """The target's labels that are no known class, if the known ones are there beside them."""
    series = table.column(target)
    if not known or series.dtype.is_nested() or series.n_unique() > MAX_CLASSES:
        return []
    matcher = Matcher(known)
    places = {cell: matcher.find(cell) for cell in distinct(series)[0] if spell(cell)}
    present = set(places.values()) - {None}
    if len(present) < max(2, len(known) / 2):  # renamed classes, which the caller refuses
        return []
    return list({fold(cell): cell for cell, place in places.items() if place is None}.values())


def refuse_typos(
    table: Table, target: str, outcome: Outcome, y: np.ndarray, new: list[Any]
) -> None:
    """Raise for a label on a handful of rows that resembles a common one.

    A handful of a ``new`` label is refused anyway where it would be a third class beside two.
    """
    counts = np.bincount(y, minlength=len(outcome.classes))
    added = {fold(label) for label in new}
    common = Counter(dict(zip(outcome.classes, counts, strict=True))).most_common()
    for position in np.flatnonzero((counts > 0) & (counts < HANDFUL)):
        label, count = outcome.classes[position], counts[position]
        alike = [c for c, rows in common if rows >= COMMONER * count and _resembles(label, c)]
        third = fold(label) in added and len(outcome.classes) - len(added) == 2
        if (alike and len(outcome.classes) > 2) or third:
            hint = f' Is it a typo for "{alike[0]}"?' if alike else ""
            raise InputError(
                f'The target "{target}" in {table.name} holds "{label}" on only {count} of its '
                f"rows, first {table.place(int(np.argmax(y == position)))}.{hint} Correct the "
                f"label or remove those rows. A class of its own needs {HANDFUL} rows."
            )


def _resembles(label: Any, other: Any) -> bool:
    """Labels that differ in a number or a one-letter grade, as "class 2" does, are meant to."""
    first, second = fold(label), fold(other)
    stems = {re.sub(r"[\d.+-]+|(?<![a-z])[a-z](?![a-z])", "", text) for text in (first, second)}
    if len(stems) == 1:
        return first.rstrip(".") == second.rstrip(".")
    matched = SequenceMatcher(None, first, second).ratio() * (len(first) + len(second)) / 2
    longest = max(len(first), len(second))
    return matched >= max(ALIKE * longest, longest - 2) or sorted(first) == sorted(second)


def of_classes(outcome: Outcome, positions: Sequence[int]) -> Outcome:
    """The outcome among some of its classes."""
    classes = tuple(outcome.classes[position] for position in positions)
    return Outcome("binary" if len(classes) == 2 else "multiclass", "log_loss", classes)
