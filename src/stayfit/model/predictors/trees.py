"""Boosted trees, stored as LightGBM's text and run by ``stayfit.model.traversal``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from stayfit.model.forest import Forest
from stayfit.model.lightgbm_text import read_lightgbm
from stayfit.model.predictors import Predictor

LinkFunction = Literal["identity", "log", "logit", "softmax"]
CLIP = 1e-7  # probabilities stay this far from 0 and 1 wherever a logarithm is taken


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    """Trees whose leaves add up to a raw output, which ``link`` relates to the score."""

    kind: ClassVar[str] = "trees"
    text: str
    link: LinkFunction

    @cached_property
    def forest(self) -> Forest:
        forest = read_lightgbm(self.text)
        if forest is None:
            raise ValueError("the trees have linear leaves")
        return forest

    def raw(self, features: np.ndarray) -> np.ndarray:
        """The sum of the leaves: one number a row, or one for each class."""
        raw = self.forest.raw(features)
        return raw if self.link == "softmax" else raw[:, 0]

    def predict(self, features: np.ndarray) -> np.ndarray:
        return to_scores(self.raw(features), self.link)

    def check(self, features: int) -> None:
        if self.forest.traversal.width > features:
            raise ValueError("the trees read a feature that the schema lacks")

    def __getstate__(self) -> dict[str, Any]:
        return {"text": self.text, "link": self.link}


def to_scores(raw: np.ndarray, link: LinkFunction) -> np.ndarray:
    """Raw output as scores."""
    if link == "softmax":
        odds = np.exp(raw - raw.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
    if link == "logit":
        return 1 / (1 + np.exp(np.minimum(-raw, 700)))
    return np.exp(raw) if link == "log" else raw


def to_raw(scores: np.ndarray, link: LinkFunction) -> np.ndarray:
    """Scores as raw output."""
    if link == "logit":
        scores = np.clip(scores, CLIP, 1 - CLIP)
        return np.log(scores / (1 - scores))
    return scores if link == "identity" else np.log(np.maximum(scores, CLIP))
