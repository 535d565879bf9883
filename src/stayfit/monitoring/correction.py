"""What the targets are likely to be, without trusting a broken column.

A model is confidently wrong under a fault, so its own probabilities cannot estimate its score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stayfit.drift.fault import Fault
from stayfit.drift.scan import bins_of
from stayfit.evaluation.baseline import ComparedModel
from stayfit.evaluation.estimates import Belief, belief_in
from stayfit.evaluation.expectations import expectations_of
from stayfit.learning.boosting import Booster, link_of
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import evenly
from stayfit.model.expectations import Expectations
from stayfit.model.forest import Forest
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import raw_to_scores
from stayfit.table.profile import ColumnProfile, Profile
from stayfit.table.schema import Schema, fit_schema
from stayfit.table.table import Table
from stayfit.table.zones import as_datetimes

DRAWS = 12  # values of a broken column over which the model is averaged
PARTNERS = 3  # related columns by which those values are drawn
REFIT = {"num_leaves": 15, "learning_rate": 0.08, "feature_fraction_bynode": 0.6}
REFIT_ROUNDS, REFIT_ROWS = 400, 50_000


@dataclass(frozen=True, eq=False)
class Refit:
    """A quick model of the history, and its predictions for the fifth that it left out."""

    schema: Schema
    forest: Forest
    held: Labelled

    def scores(self, table: Table) -> np.ndarray:
        outcome = self.held.outcome
        scores = raw_to_scores(self.forest.raw(self.schema.encode(table)), link_of(outcome))
        return scores * outcome.exposures(table) if outcome.exposure else scores

    def expectations(self) -> Expectations:
        scores = self.scores(self.held.table)
        return expectations_of(self.held, Predictions(scores, self.held.outcome.decide(scores)))


def refit(history: Labelled, columns: Sequence[str]) -> Refit:
    """Train a quick model on some columns of the history, with early stopping."""
    rows = history.take(evenly(np.arange(len(history)), REFIT_ROWS))
    unread = [n for n in rows.table.names if n not in columns or n in rows.roles.reserved]
    schema, _ = fit_schema(rows.table, unread)
    is_held = np.random.default_rng(0).random(len(rows)) < 0.2
    train, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    booster = Booster(rows.encode(schema), rows.outcome, schema.categorical)
    boosted = booster.boost(REFIT, REFIT_ROUNDS, train, held)
    return Refit(schema, boosted.after(int(boosted.curve.argmin()) + 1), rows.take(held))


@dataclass(frozen=True, eq=False)
class Correction:
    """Maps a rescaled column back. Any other is left out of a quick model, or averaged over."""

    model: ComparedModel
    expected: Expectations
    profile: Profile | None
    history: Labelled | None
    _refits: dict[frozenset[str], tuple[Refit, Expectations]] = field(default_factory=dict)

    def belief(
        self, cells: Table, faults: Mapping[str, Fault], as_run: np.ndarray
    ) -> Belief | None:
        """The rows' likely targets, if they can be told. ``as_run`` are the model's own scores."""
        profiles = self.profile.columns if self.profile else ()
        entries = {entry.column.name: entry for entry in profiles}
        scales = (name for name, fault in faults.items() if fault.kind in ("units", "range"))
        rescaled = [name for name in scales if name in entries]
        lost = [name for name in faults if name not in rescaled]
        cells = cells.with_columns([_old_scale(cells, entries[name]) for name in rescaled])
        if not lost:
            return self._calibrated(self.model.predict(cells).scores)
        if self.history is not None:
            belief = self._refitted(cells, lost)
        elif self.model.model and self.profile and all(name in entries for name in lost):
            belief = self._averaged(cells, self.profile, lost)
        else:
            return None
        only_blanks = all(fault.kind == "missing" for fault in faults.values())
        if belief and only_blanks and (own := self._calibrated(as_run)):
            # Where the cells did arrive, the model is as right as ever.
            blanks = [np.isnan(entries[name].column.encode(cells)[0]) for name in lost]
            return _overwritten(belief, own, ~np.any(blanks, axis=0))
        return belief

    def _calibrated(self, scores: np.ndarray) -> Belief | None:
        return belief_in(scores, self.model.outcome, self.expected)

    def _refitted(self, cells: Table, lost: list[str]) -> Belief | None:
        """The belief of a quick model of the history that does without the broken columns."""
        assert self.history is not None
        table, key = self.history.table, frozenset(lost)
        read = self.model.scorer.columns(table, self.model.reserved)
        if not (kept := [name for name in read if name not in map(table.find, lost)]):
            return None
        if key not in self._refits:
            quick = refit(self.history, kept)
            self._refits[key] = quick, quick.expectations()
        quick, expected = self._refits[key]
        return belief_in(quick.scores(cells), self.model.outcome, expected)

    def _averaged(self, cells: Table, profile: Profile, lost: list[str]) -> Belief | None:
        """The model's mean belief over values that the broken columns could have had."""
        rng = np.random.default_rng(0)
        names = [entry.column.name for entry in profile.columns]
        drawn = []
        for name in lost:
            limits = _chances_of_bins(cells, profile, names.index(name), lost).cumsum(axis=1)
            strata = rng.permuted(np.tile(np.arange(DRAWS), (len(cells), 1)), axis=1)
            shares = (strata + rng.random(strata.shape)) / DRAWS
            bins = (limits[:, None, :-1] < shares[:, :, None]).sum(axis=2)
            values = _bin_values(profile.columns[names.index(name)]).alias(cells.find(name) or name)
            drawn.append([values.gather(bins[:, draw]) for draw in range(DRAWS)])
        beliefs = []
        for columns in zip(*drawn, strict=True):
            scores = self.model.predict(cells.with_columns(columns)).scores
            if (belief := self._calibrated(scores)) is None:
                return None
            beliefs.append(belief)
        scores = np.array([belief.scores for belief in beliefs])
        if self.model.outcome.classes:
            return Belief(scores.mean(axis=0))
        squared = np.array([belief.squared for belief in beliefs]).mean(axis=0)
        losses = np.array([belief.losses for belief in beliefs]).mean(axis=0)
        growth = 1 + scores.var(axis=0) / np.maximum(squared, 1e-300)
        linear = self.model.outcome.metric in ("absolute", "quantile")
        return Belief(
            scores.mean(axis=0), squared * growth, losses * growth ** (0.5 if linear else 1)
        )


def _overwritten(belief: Belief, other: Belief, rows: np.ndarray) -> Belief:
    """The belief, changed in place to the other's in some rows."""
    for own, others in zip(vars(belief).values(), vars(other).values(), strict=True):
        if own is not None:
            own[rows] = others[rows]
    return belief


def _old_scale(cells: Table, entry: ColumnProfile) -> pl.Series:
    """A column in other units, with each value moved to the old value of the same rank."""
    name = entry.column.name
    series = pl.Series(cells.find(name), cells.values(name, "number"), nan_to_null=True)
    shares = ((series.rank() - 0.5) / series.count()).to_numpy()
    values = np.interp(shares, np.linspace(0, 1, len(entry.quantiles)), entry.quantiles)
    return pl.Series(series.name, values, nan_to_null=True)


def _chances_of_bins(cells: Table, profile: Profile, column: int, lost: list[str]) -> np.ndarray:
    """Rows by the column's bins: how likely each is, given the columns that it moves with."""
    prior, relations = profile.columns[column].shares, profile.relations
    evidence = []
    for pair in np.argsort(-np.abs(relations.ranges).mean(axis=1)).tolist():
        first, second = relations.pairs[pair].tolist()
        partner = profile.columns[second if first == column else first]
        name = partner.column.name
        is_usable = column in (first, second) and name not in lost and cells.find(name)
        if is_usable and len(evidence) < PARTNERS:
            joint = relations.joints[pair] if second == column else relations.joints[pair].T
            given = joint[:, : len(prior)] + prior  # one row's worth, for bins that were empty
            lift = given / given.sum(axis=1, keepdims=True) / np.maximum(prior, 1e-12)
            evidence.append(lift[bins_of(partner, cells)])
    # The partners tell much the same, so their evidence is not counted in full.
    lift = np.prod([np.ones((len(cells), len(prior))), *evidence], axis=0)
    chances = prior * lift ** (1 / np.sqrt(max(len(evidence), 1)))
    return chances / chances.sum(axis=1, keepdims=True)


def _bin_values(entry: ColumnProfile) -> pl.Series:
    """A value for each bin, and a blank for the last."""
    if entry.column.kind == "text":
        levels = entry.column.levels
        named = levels[: len(entry.counts) - 3]
        return pl.Series([*named, levels[-1] if levels else "", "\0unseen", None], dtype=pl.String)
    known, edges = np.array(entry.quantiles or entry.edges), np.array(entry.edges)
    bins = np.searchsorted(edges, known)
    values = [*edges, edges[-1] + 1 if len(edges) else 0.0]
    for position in np.unique(bins).tolist():
        values[position] = np.quantile(known[bins == position], 0.5, method="lower")
    series = pl.Series([*map(float, values), None], dtype=pl.Float64)
    return as_datetimes(series) if entry.column.kind == "date" else series
