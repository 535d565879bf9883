"""Shapley values against made-up training rows, so that a row's do not depend on its batch."""

import numpy as np
import polars as pl

from stayfit.explanation.explained import Explained, log_odds
from stayfit.explanation.result import Attributions
from stayfit.explanation.sampled import BACKGROUND_ROWS, sampled_shap
from stayfit.model.model import Model
from stayfit.model.predictors.network import Inputs, Network
from stayfit.table.profile import ColumnProfile
from stayfit.table.zones import as_datetimes

# Evenly spaced shares, one for each row of the background.
_SHARES = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS


def shap_against_training(explained: Explained, model: Model) -> Attributions | None:
    """Sampled values. None if the model does not store how its training rows were spread."""
    background = _background(model, np.random.default_rng(0))
    if background is None or model.outcome.exposure or model.predictor.reads_links:
        return None

    def outputs(features: np.ndarray) -> np.ndarray:
        scores = model.score_features(features).reshape(len(features), -1)
        return log_odds(scores) if explained.has_log_odds else scores

    by_feature, base = sampled_shap(
        outputs, model.encode(explained.table), seed=0, background=background
    )
    values = np.zeros((len(by_feature), len(explained.names), len(base)))
    for feature, column in enumerate(model.schema.owners):
        values[:, column] += by_feature[:, feature]
    return Attributions(
        values, base, "raw score" if explained.has_log_odds else explained.scale, False
    )


def _background(model: Model, rng: np.random.Generator) -> np.ndarray | None:
    """Encoded rows whose columns each have their training distribution, independently."""
    if model.profile is not None:
        cells = pl.DataFrame([_cells(entry) for entry in model.profile.columns])
        if not set(model.schema.names) <= set(cells.columns):
            return None
        return model.encode(pl.DataFrame([c.gather(rng.permutation(len(c))) for c in cells]))
    if isinstance(model.predictor, Network):
        return rng.permuted(_features(model.predictor.inputs), axis=0)
    return None


def _cells(entry: ColumnProfile) -> pl.Series:
    """A column's cells at evenly spaced points of its distribution."""
    column = entry.column
    if column.kind == "text":
        named = column.levels[: len(entry.counts) - 3]
        by_bin = pl.Series(column.name, [*named, "\0other", "\0rare", None], pl.String)
        return by_bin.gather(np.searchsorted(entry.shares.cumsum(), _SHARES))
    filled = 1 - entry.shares[-1]
    values = np.full(BACKGROUND_ROWS, np.nan)
    if known := entry.quantiles or entry.edges:
        shares = _SHARES[filled > _SHARES] / filled
        values[: len(shares)] = np.quantile(known, shares, method="nearest")
    cells = pl.Series(column.name, values, nan_to_null=True)
    return as_datetimes(cells) if column.kind == "date" else cells


def _features(inputs: Inputs) -> np.ndarray:
    """A network knows only each number's centre and scale, and how many levels each text has."""
    shares = _SHARES[:, None]
    numbers = inputs.centres + inputs.scales * np.sqrt(12) * (shares - 0.5)
    return np.where(inputs.levels > 0, np.floor(shares * inputs.levels), numbers)
