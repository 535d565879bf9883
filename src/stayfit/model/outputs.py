"""The columns that scoring adds to a table: in a file, from a served model, and in an export."""

from collections.abc import Collection, Sequence
from itertools import count

import numpy as np
import polars as pl

from stayfit.model.outcome import Outcome

PREDICTION, BAND = "prediction", "band"


def probability_names(outcome: Outcome) -> tuple[str, ...]:
    return tuple(f"probability_{label}" for label in outcome.classes)


def output_columns(outcome: Outcome, scores: np.ndarray) -> pl.DataFrame:
    """The prediction, the probability of each class, and the band."""
    band = {BAND: outcome.band(scores)} if outcome.bands else {}
    if not outcome.classes:
        return pl.DataFrame({PREDICTION: scores, **band})
    labels = pl.Series(outcome.classes, strict=False).gather(outcome.decide(scores).astype(int))
    chances = zip(probability_names(outcome), outcome.probabilities(scores).T, strict=True)
    return pl.DataFrame({PREDICTION: labels, **dict(chances), **band})


def named_apart(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """The names, all numbered from ``_2`` up if any is taken."""
    numbered = ([f"{name}_{n}" if n > 1 else name for name in names] for n in count(1))
    return next(each for each in numbered if set(each).isdisjoint(taken))
