"""A model of format 1 that keeps an older one's answer unless it is sure enough to change it.

Nothing trains such a model. Stored ones predict, are explained, and serve as baselines.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import LinkFunction, to_raw, to_scores

NUDGE = 1e-3  # log-odds by which a held row lies on the anchor's side


@dataclass(frozen=True)
class Tie:
    """How closely a model follows its anchor."""

    blend: float = 0.0  # the anchor's share of the raw output
    reach: float = 0.0  # the furthest that a row is moved to hold it: in log-odds, or as a value
    free: float = 0.0  # how far a value may be from the anchor's without being held
    cut: float = 0.5  # the score at which a binary answer changes
    anchor_cut: float = 0.5
    smooth: bool = False  # whether values beyond reach still move by it, as monotony needs

    def apply(self, scores: np.ndarray, anchor: np.ndarray, link: LinkFunction) -> np.ndarray:
        """A model's scores, tied to the anchor's."""
        if self.blend:
            raw = (1 - self.blend) * to_raw(scores, link) + self.blend * to_raw(anchor, link)
            scores = to_scores(raw, link)
        if not self.reach:
            return scores
        if link == "softmax":
            return self._hold_classes(scores, anchor.argmax(axis=1))
        if link == "logit":
            side = np.where(anchor >= self.anchor_cut, 1.0, -1.0)
            cut = to_raw(np.array(self.cut), link)
            lead = side * (to_raw(scores, link) - cut)
            held = (lead > -self.reach) & (lead < NUDGE)
            return np.where(held, to_scores(cut + side * NUDGE, link), scores)
        pull = np.clip(scores, anchor - self.free, anchor + self.free) - scores
        if self.smooth:
            return scores + np.clip(pull, -self.reach, self.reach)
        return np.where(np.abs(pull) < self.reach, scores + pull, scores)

    def may_move(self, scores: np.ndarray, link: LinkFunction) -> np.ndarray:
        """Which rows the anchor could change. For classes, only those near a boundary."""
        if self.blend or link not in ("logit", "softmax"):
            return np.ones(len(scores), bool)
        if link == "logit":
            lead = to_raw(scores, link) - to_raw(np.array(self.cut), link)
            return np.abs(lead) < max(self.reach, NUDGE)
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        return second > first * np.exp(-self.reach)

    def _hold_classes(self, scores: np.ndarray, answers: np.ndarray) -> np.ndarray:
        own = scores[np.arange(len(scores)), answers]
        top = scores.max(axis=1)
        held = np.flatnonzero((own < top) & (own > top * np.exp(-self.reach)))
        scores = scores.copy()
        scores[held, answers[held]] = top[held] * np.exp(NUDGE)
        scores[held] /= scores[held].sum(axis=1, keepdims=True)
        return scores


@dataclass(frozen=True, eq=False)
class Anchor:
    """The old model, or trees distilled from it, reading the new model's features."""

    predictor: Predictor
    positions: np.ndarray  # of its features among the new ones
    recodes: tuple[tuple[int, tuple[float, ...]], ...] = ()  # a feature, and each new code's old
    imitated: bool = False  # whether it was distilled

    def predict(self, features: np.ndarray) -> np.ndarray:
        own = features[:, self.positions]
        for feature, codes in self.recodes:
            own[:, feature] = np.append(codes, np.nan)[
                np.fmin(own[:, feature], len(codes)).astype(int)
            ]
        return self.predictor.predict(own)


@dataclass(frozen=True, eq=False)
class Held(Predictor):
    """``main``, tied to an anchor."""

    kind: ClassVar[str] = "held"
    main: Predictor
    anchor: Anchor
    tie: Tie
    link: LinkFunction

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = self.main.predict(features)
        movable = self.tie.may_move(scores, self.link)
        if movable.all():
            return self.tie.apply(scores, self.anchor.predict(features), self.link)
        if movable.any():
            anchor = self.anchor.predict(features[movable])
            scores[movable] = self.tie.apply(scores[movable], anchor, self.link)
        return scores

    def check(self, features: int) -> None:
        self.main.check(features)
        self.anchor.predictor.check(len(self.anchor.positions))
        blank = np.zeros((1, features))
        if self.anchor.predict(blank).shape != self.main.predict(blank).shape:
            raise ValueError("the anchor and the model give different scores")
