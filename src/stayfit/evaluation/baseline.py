"""A model as the gate scores it: at its own threshold, recalibrated, or a fold at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.evaluation.findings import Finding
from stayfit.learning.classes import of_classes
from stayfit.learning.inheritance import are_carried, is_carried
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import auc, mean, row_losses
from stayfit.learning.splits import evenly
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import FOLDS, Bag
from stayfit.model.predictors.trees import to_raw, to_scores
from stayfit.model.scorers import OwnScorer, Scorer
from stayfit.options import Problem, cutoffs_of
from stayfit.table.cells import Matcher
from stayfit.table.table import Table

SAMPLE_ROWS, MEMBER_ROWS = 20_000, 2_000
SKEWED = 0.5  # log-odds between the mean score and the true rate, on old and new rows alike
SIGMAS = 4
INVERTED = 0.45  # an AUC that is clearly below this is no weak model, but a misread one


@dataclass(frozen=True, eq=False)
class ComparedModel:
    """The baseline or the candidate, with all that is needed to score a table for the gate."""

    scorer: Scorer
    outcome: Outcome
    reserved: tuple[str, ...]
    threshold: float | None  # on its own scale; None leaves the decisions to the model
    bands: tuple[float, ...] = ()  # on its own scale
    per_exposure: bool = False  # whether it gives rates, where the target is a count or amount
    line: tuple[float, float] | None = None  # the slope and offset that recalibrate its log-odds

    @property
    def model(self) -> Model | None:
        """The model itself, if it is stayfit's."""
        return self.scorer.model if isinstance(self.scorer, OwnScorer) else None

    @property
    def bag(self) -> Bag | None:
        predictor = self.model.predictor if self.model else None
        return predictor if isinstance(predictor, Bag) else None

    @property
    def known_classes(self) -> list[int]:
        """The positions of the target's classes that the model knows."""
        classes = self.outcome.classes
        matcher = Matcher(self.scorer.classes)
        known = [i for i, label in enumerate(classes) if matcher.find(label) is not None]
        return known if len(known) == len(self.scorer.classes) > 1 else [*range(len(classes))]

    def fold(self, fold: int) -> ComparedModel:
        """The members of a stayfit model that left this fold out."""
        assert isinstance(self.scorer, OwnScorer) and self.bag is not None
        members = replace(self.scorer.model, predictor=self.bag.fold(fold))
        return replace(self, scorer=replace(self.scorer, model=members))

    def predict(self, table: Table, folds: np.ndarray | None = None) -> Predictions:
        """Its predictions. With ``folds``, each row's are by the members that left it out."""
        if folds is not None:
            present = np.unique(folds).tolist()
            parts = [self.fold(k).predict(table.take(np.flatnonzero(folds == k))) for k in present]
            places = np.argsort(np.argsort(folds, kind="stable"))
            scores = np.concatenate([part.scores for part in parts])[places]
            decided = np.concatenate([part.decided for part in parts])[places]
            return Predictions(scores, decided, bands=self.bands)
        if len(self.known_classes) < len(self.outcome.classes):
            return self._without_new_classes(table)
        found = replace(self.scorer.predict(table, self.outcome, self.reserved), bands=self.bands)
        if self.per_exposure:
            counts = found.scores * self.outcome.exposures(table)
            return replace(found, scores=counts, decided=counts)
        if self.threshold is not None:
            decided = replace(self.outcome, threshold=self.threshold).decide(found.scores)
            found = replace(found, decided=decided)
        if self.line is None:
            return found
        slope, offset = self.line
        scores = to_scores(slope * to_raw(found.scores, "logit") + offset, "logit")
        return replace(found, scores=scores, bands=tuple(map(self.on_new_scale, self.bands)))

    def on_new_scale(self, cut: float) -> float:
        """A cut-off on the positive class's probability, after recalibration."""
        slope, offset = self.line or (1.0, 0.0)
        raw = slope * to_raw(self.outcome.chance(np.array(cut)), "logit") + offset
        return float(np.clip(self.outcome.chance(to_scores(raw, "logit")), 1e-9, 1 - 1e-9))

    def member_losses(self, rows: Labelled) -> np.ndarray:
        """Folds by rows: the loss of the members that left each fold out."""
        scores = (self.fold(fold).predict(rows.table).scores for fold in range(FOLDS))
        return np.array([row_losses(rows.y, each, rows.outcome) for each in scores])

    def known_sample(self, rows: Labelled) -> np.ndarray:
        """The positions of a sample of the rows, without those of classes that it does not know."""
        known = np.isin(rows.y, self.known_classes) if rows.outcome.classes else np.ones(len(rows))
        return evenly(np.flatnonzero(known), MEMBER_ROWS)

    def bagging_gain(self, rows: Labelled) -> float:
        """How far a whole bag's loss is below its members' mean loss."""
        sample = rows.take(self.known_sample(rows))
        whole = mean(row_losses(sample.y, self.predict(sample.table).scores, rows.outcome))
        return float(self.member_losses(sample).mean() - whole)

    def _without_new_classes(self, table: Table) -> Predictions:
        known = np.array(self.known_classes)
        own = of_classes(self.outcome, self.known_classes)
        found = self.scorer.predict(table, own, self.reserved)
        scores = np.zeros((len(table), self.outcome.outputs))
        scores[:, known] = own.probabilities(found.scores)
        return replace(found, scores=scores, decided=known[found.decided])


def compared_model(
    scorer: Scorer, rows: Labelled, options: Mapping[str, Any] | None = None
) -> ComparedModel:
    """A model on these rows, under the ``threshold`` and the ``bands`` that the user gave."""
    outcome = rows.outcome
    own = scorer.model if isinstance(scorer, OwnScorer) else None
    threshold, bands = ((options or {}).get(name) for name in ("threshold", "bands"))
    if outcome.task != "binary" or is_carried(threshold, scorer):
        threshold = None
    elif threshold is None and not own and scorer.threshold(outcome) is None:
        # A stayfit candidate's threshold is on its own scale, which the baseline does not share.
        threshold = Problem.threshold if scorer.role == "baseline" else outcome.threshold
    keeps_own = own and own.outcome.bands and own.outcome.positive == outcome.positive
    if own and keeps_own and (bands is None or are_carried(bands, scorer)):
        bands = own.outcome.bands
    bands = outcome.bands if bands is None else cutoffs_of(bands)
    model = ComparedModel(scorer, outcome, rows.roles.reserved, threshold, bands)
    return _as_rate_or_count(model, rows) if outcome.exposure and not own else model


def _as_rate_or_count(model: ComparedModel, rows: Labelled) -> ComparedModel:
    """Another library's model may give either. It is read in the way that suits it better."""
    sample = rows.take(evenly(np.arange(len(rows)), SAMPLE_ROWS))

    def loss(reading: ComparedModel) -> float:
        scores = reading.predict(sample.table).scores
        return mean(row_losses(sample.y, scores, rows.outcome), sample.weight)

    return min(model, replace(model, per_exposure=True), key=loss)


def refuse_inverted(baseline: ComparedModel, rows: Labelled) -> None:
    """Raise if another library's model ranks the rows upside down, as a misread one does."""
    if baseline.model:
        return
    sample = rows.take(evenly(np.arange(len(rows)), SAMPLE_ROWS))
    y, scores = sample.y, baseline.predict(sample.table).scores
    if not rows.outcome.classes:
        pairs = [(y > np.median(y), scores)]
    elif scores.ndim == 1:
        pairs = [(y == 1, scores)]
    else:
        pairs = [(y == k, scores[:, k]) for k in baseline.known_classes]
    for events, ranks in pairs:
        fewest = max(min(events.sum(), (~events).sum()), 1)
        if (area := auc(events, ranks)) < INVERTED - SIGMAS * np.sqrt(1 / 6 / fewest):
            cause = "its columns are out of order"
            if rows.outcome.classes:
                cause = f"its classes are swapped (name its class 1 with positive) or {cause}"
            raise InputError(
                f"The baseline ranks the rows of {rows.table.name} upside down: its AUC is "
                f"{area:.2f}, where guessing gives 0.5. It is far more likely misread than that "
                f"bad: {cause}. Correct that, or pass its predictions."
            )


def recalibrated(
    baseline: ComparedModel, rows: Labelled, newer: np.ndarray | None
) -> ComparedModel:
    """Platt's scaling, if the baseline is off on old and new rows alike, as class weights make it.

    Its decisions stay what they were. ``newer`` marks the rows that it has not seen, if known.
    """
    if rows.outcome.task != "binary" or baseline.model:
        return baseline
    order = np.arange(len(rows)) if rows.times is None else np.argsort(rows.times, kind="stable")
    order = evenly(order, SAMPLE_ROWS)
    sample, half = rows.take(order), len(order) // 2
    found = baseline.predict(sample.table)
    skews = [_skew(sample.take(s), found.scores[s]) for s in (slice(half), slice(half, None))]
    ranks = not found.labels_only and np.ptp(found.scores) > 0
    if not ranks or skews[0] * skews[1] <= 0 or min(map(abs, skews)) < SKEWED:
        return baseline
    unseen = np.flatnonzero(newer[order]) if newer is not None else order[:0]
    honest = np.bincount(sample.y[unseen], minlength=2).min() >= 20
    used = unseen if honest else np.arange(len(order))
    # On rows that it was trained on, a model seems to deserve a steeper slope than it does.
    line = _fit_line(to_raw(found.scores[used], "logit"), sample.take(used), 5 if honest else 1)
    return replace(baseline, line=line)


def recalibration_finding(
    baseline: ComparedModel, rows: Labelled, given: float, carried: float
) -> Finding:
    outcome = rows.outcome
    sample = rows.take(evenly(np.arange(len(rows)), SAMPLE_ROWS))
    scores = replace(baseline, line=None).predict(sample.table).scores
    claimed = mean(outcome.chance(scores), sample.weight)
    rate = mean(sample.y == outcome.positive, sample.weight)
    return Finding(
        "recalibrated",
        f"The baseline's scores are not probabilities: they average {claimed:.1%} where "
        f'{rate:.1%} of the rows are "{outcome.classes[outcome.positive]}", as after training with '
        f"class weights. It was recalibrated. Its threshold of {given:g} is {carried:.3g} on the "
        "new model's scale, where that flags the same share of rows. So are any bands. Move any "
        "other cut-off that you apply to the scores likewise.",
    )


def _skew(rows: Labelled, scores: np.ndarray) -> float:
    claimed, rate = mean(scores, rows.weight), mean(rows.y, rows.weight)
    if not abs(claimed - rate) >= SIGMAS * np.sqrt(claimed * (1 - claimed) / max(len(rows), 1)):
        return 0.0
    return float(np.diff(to_raw(np.array([rate, claimed]), "logit"))[0])


def _fit_line(raw: np.ndarray, rows: Labelled, steepest: float) -> tuple[float, float]:
    from scipy.optimize import minimize

    def loss(line: np.ndarray) -> float:
        odds = line[0] * raw + line[1]
        return mean(np.logaddexp(0, odds) - rows.y * odds, rows.weight)

    slope, offset = minimize(loss, [1.0, 0.0], bounds=[(0.2, steepest), (-15, 15)]).x
    return float(slope), float(offset)
