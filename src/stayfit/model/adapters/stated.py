"""What a model states about itself besides its scores: its cut-off and its loss."""

from dataclasses import dataclass
from typing import Literal

LossName = Literal["squared", "absolute", "poisson", "gamma", "tweedie", "quantile"]


@dataclass(frozen=True)
class Cutoff:
    """A model of two classes gives the one at ``position`` from this probability of it up."""

    position: int
    probability: float


@dataclass(frozen=True)
class StatedLoss:
    """The loss on which a model of numbers was trained."""

    name: LossName
    quantile: float | None = None  # the level, for "quantile"
    power: float | None = None  # the variance power, for "tweedie"
