"""What a model did on held-out rows, against which it is monitored. It holds no rows."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Level:
    """A mean, and how far off it may be: its standard error."""

    mean: float
    error: float


@dataclass(frozen=True)
class Errors:
    """For a model of numbers, by the size of the prediction: the squared error, and the loss."""

    predictions: tuple[float, ...]
    squared: tuple[float, ...]
    losses: tuple[float, ...]


@dataclass(frozen=True)
class Expectations:
    """Without labels, only the predictions are known."""

    rows: int
    edges: tuple[float, ...]  # of bins of the predictions,
    shares: tuple[float, ...]  # and the share of rows in each
    # The share flagged, each class's share, or the mean value: usually, at least and at most.
    answers: tuple[tuple[float, float, float], ...]
    loss: Level | None = None
    domains: dict[str, Level] = field(default_factory=dict)  # the loss in each
    swing: float = 0.0  # the loss's spread from period to period, beyond chance
    misses: dict[str, float] = field(default_factory=dict)  # by score, of estimates without labels
    calibration: tuple[float, float] = (1.0, 0.0)  # a slope and an offset for its log-odds
    errors: Errors | None = None
