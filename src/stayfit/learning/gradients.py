"""The objectives that LightGBM lacks, as gradients for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from stayfit.model.predictors.trees import to_scores

SMOOTHING = 0.1  # the width of the pinball loss's rounded corner, in mean absolute residuals


@dataclass(frozen=True, eq=False)
class Gradients(ABC):
    """An objective on all the rows, or after ``on`` for one fit."""

    y: np.ndarray
    weight: np.ndarray = field(default_factory=lambda: np.ones(1))
    held_y: np.ndarray = field(default_factory=lambda: np.ones(0))
    held_weight: np.ndarray = field(default_factory=lambda: np.ones(0))

    def on(self, train: np.ndarray, held: np.ndarray | None, weight: np.ndarray | None) -> Self:
        weight = np.ones(len(self.y)) if weight is None else weight
        held = train[:0] if held is None else held
        training = replace(self, y=self.y[train], weight=weight[train])
        return replace(training, held_y=self.y[held], held_weight=weight[held])

    @abstractmethod
    def gradients(self, raw: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivative of each training row's loss."""

    @abstractmethod
    def losses(self, raw: np.ndarray) -> np.ndarray:
        """Each held row's loss."""

    def loss(self, raw: np.ndarray, _: Any) -> tuple[str, float, bool]:
        return "loss", float(self.losses(raw) @ self.held_weight), False


class SoftLabels(Gradients):
    """The softmax objective against probabilities."""

    def gradients(self, raw: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        chances = to_scores(raw, "softmax")
        classes = raw.shape[1]
        weight = self.weight[:, None]
        curvature = classes / (classes - 1) * chances * (1 - chances)
        return weight * (chances - self.y), weight * curvature

    def losses(self, raw: np.ndarray) -> np.ndarray:
        return -(self.held_y * np.log(to_scores(raw, "softmax") + 1e-15)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class SmoothPinball(Gradients):
    """The pinball loss with a rounded corner, in steps that suit the size of the residuals.

    LightGBM's own sets each leaf to a quantile of its rows, which breaks monotone constraints.
    """

    level: float = 0.5

    def gradients(self, raw: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        residuals = raw - self.y
        size = float(np.abs(residuals).mean()) or 1.0
        above = (1 + np.tanh(residuals / (SMOOTHING * size))) / 2
        # Newton's step divides by the density at the quantile, which falls towards the tails.
        step = size / np.sqrt(self.level * (1 - self.level))
        return self.weight * (above - self.level) * step, self.weight

    def losses(self, raw: np.ndarray) -> np.ndarray:
        residuals = self.held_y - raw
        return np.maximum(self.level * residuals, (self.level - 1) * residuals)
