"""The one LightGBM fit. LightGBM only ever sees NumPy arrays from a schema."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from stayfit.learning.gradients import Gradients, SmoothPinball, SoftLabels
from stayfit.model.forest import Forest
from stayfit.model.lightgbm_text import read_lightgbm, write_lightgbm
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import LinkFunction, Trees
from stayfit.model.surgery import first_trees, with_blanks_as_missing
from stayfit.openmp import load_lightgbm, threads_sleep
from stayfit.threads import cores

THREADED_CELLS = 1_000_000  # below this, more threads cost more CPU time than they save waiting
SPINNING_CELLS = 30_000_000  # the same for threads that spin, which only long rounds make safe
FINE_ROWS = 40  # rows for each feature; with fewer, scanning fine bins is most of the work
BINNED_ROWS = 100_000  # place the bins; they are copied at the peak of a large fit's memory
PATIENCE, PATIENCE_SHARE = 10, 0.25  # rounds past the best one: so many, and this share of it
SMALL_LOSS = 0.1  # a smaller loss can fall by a share of itself for ever, to no purpose
# The parameters that LightGBM takes as it bins the rows, and refuses to change afterwards.
BINNING = "max_bin", "min_data_in_bin", "bin_construct_sample_cnt", "use_missing", "zero_as_missing"
_OBJECTIVES = {"squared": "regression", "absolute": "regression_l1", "log_loss": "binary"}
_BINNING_LOCK = Lock()


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded rows with their targets.

    ``y`` holds class positions or values. For classes it may instead hold scores, as soft labels.
    """

    features: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Rows:
        weight = None if self.weight is None else self.weight[rows]
        return Rows(self.features[rows], self.y[rows], weight)

    def followed_by(self, other: Rows) -> Rows:
        features = np.vstack([self.features, other.features])
        y = np.concatenate([self.y, other.y])
        if self.weight is None or other.weight is None:
            return Rows(features, y)
        return Rows(features, y, np.concatenate([self.weight, other.weight]))


@dataclass(frozen=True, eq=False)
class Boosted:
    """Trees, their loss on the held-out rows after each round, and each feature's total gain."""

    forest: Forest
    curve: np.ndarray
    gains: np.ndarray

    def after(self, rounds: int) -> Forest:
        return first_trees(self.forest, rounds * self.forest.width)


def link_of(outcome: Outcome) -> LinkFunction:
    """How the raw output of trees relates to this outcome's scores."""
    if outcome.task == "regression":
        return "log" if outcome.metric in ("poisson", "tweedie", "gamma") else "identity"
    return "logit" if outcome.task == "binary" else "softmax"


def _threads(cells: int, sharing: int = 1) -> int:
    """The threads for one of ``sharing`` fits that run at once, on so many rows × features."""
    least = THREADED_CELLS if threads_sleep() else SPINNING_CELLS
    return max(cores() // sharing, 1) if cells >= least else 1


@dataclass(frozen=True, eq=False)
class Booster:
    """Rows that are binned once. Any part of them can then be boosted, on several threads."""

    rows: Rows
    outcome: Outcome
    categorical: np.ndarray  # per feature, as in the schema
    directions: np.ndarray | None = None  # per feature, its monotone constraint on the score
    seed: int = 0
    binning: Mapping[str, Any] = field(default_factory=dict)  # any of ``BINNING``

    def fit(self, params: Mapping[str, Any], rounds: int, stop_on: Rows | None = None) -> Trees:
        """One model of all the rows. With ``stop_on``, it ends at its best round on those."""
        if stop_on is None:
            forest = self.boost(params, rounds).forest
        else:
            both = replace(self, rows=self.rows.followed_by(stop_on))
            train, held = np.split(np.arange(len(both.rows.y)), [len(self.rows.y)])
            boosted = both.boost(params, rounds, train, held)
            forest = boosted.after(int(boosted.curve.argmin()) + 1)
        return Trees(write_lightgbm(forest, len(self.categorical)), link_of(self.outcome))

    def boost(
        self,
        params: Mapping[str, Any],
        rounds: int,
        train: np.ndarray | None = None,
        held: np.ndarray | None = None,
        *,
        weight: np.ndarray | None = None,
        out_of_time: Callable[[], bool] = lambda: False,
        sharing: int = 1,
        least_gain: float = 0.0,
    ) -> Boosted:
        """Boost the rows at the sorted positions ``train``, for at most ``rounds``.

        It stops some way past the best round on the ``held`` rows, where a round must lower the
        loss by the share ``least_gain`` to be better. ``params`` are LightGBM's, ``weight``
        replaces the rows' own, and ``sharing`` says how many fits run at once.
        """
        train = np.arange(len(self.rows.y)) if train is None else train
        threads = {"num_threads": _threads(len(train) * len(self.categorical), sharing)}
        weight = self.rows.weight if weight is None else weight
        settings = self._fixed | self._objective | dict(params) | threads
        booster = load_lightgbm().Booster(settings, self._subset(train, weight))
        if held is not None:
            booster.add_valid(self._subset(held, self.rows.weight), "held")
        own = self._gradients.on(train, held, weight) if self._gradients else None
        curve, best = [], 0
        for done in range(rounds):
            booster.update(fobj=own.gradients if own else None)
            if held is not None:
                curve.append(booster.eval_valid(own.loss if own else None)[0][2])
                needed = least_gain * max(curve[best], SMALL_LOSS)
                best = done if curve[done] < curve[best] - needed else best
                if done - best >= PATIENCE + PATIENCE_SHARE * best:
                    break
            if out_of_time():
                break
        return Boosted(self._forest(booster), np.array(curve), booster.feature_importance("gain"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_binned"}

    def _forest(self, booster: Any) -> Forest:
        forest = read_lightgbm(booster.model_to_string())
        assert forest is not None
        forest = replace(forest, offset=forest.offset + self._centre, zero_missing=None)
        return with_blanks_as_missing(forest, self._blank_codes) if self._blank_codes else forest

    @cached_property
    def _centre(self) -> float:
        """LightGBM keeps targets in single precision, which blurs those that are far from 0."""
        if link_of(self.outcome) != "identity":
            return 0.0
        return float(np.quantile(self.rows.y, self.outcome.quantile or 0.5))

    @cached_property
    def _gradients(self) -> Gradients | None:
        """The objective, where LightGBM has none, or none that keeps monotone constraints."""
        y, metric = self.rows.y, self.outcome.metric
        if y.ndim > 1:
            return SoftLabels(y)
        monotone = self.directions is not None and self.directions.any()
        if metric == "quantile" or (metric == "absolute" and monotone):
            return SmoothPinball(y - self._centre, level=self.outcome.quantile or 0.5)
        return None

    @cached_property
    def _blank_codes(self) -> dict[int, int]:
        """By text feature that has blanks, a code for them. LightGBM never splits NaN off."""
        codes = {}
        for feature in np.flatnonzero(self.categorical).tolist():
            cells = self.rows.features[:, feature]
            if np.isnan(cells).any():
                codes[feature] = int(np.fmax.reduce(cells, initial=0)) + 1
        return codes

    @cached_property
    def _fixed(self) -> dict[str, Any]:
        rows, width = self.rows.features.shape
        return {
            "verbosity": -1,
            "seed": self.seed,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "bin_construct_sample_cnt": BINNED_ROWS,
            "max_bin": 255 if rows >= FINE_ROWS * width else 63,
            "num_threads": _threads(rows * width),
            **self.binning,
        }

    @cached_property
    def _objective(self) -> dict[str, Any]:
        outcome, y = self.outcome, self.rows.y
        name = _OBJECTIVES.get(outcome.metric, outcome.metric)
        params: dict[str, Any] = {"objective": name, "tweedie_variance_power": outcome.power}
        if outcome.task == "multiclass":
            params = {"objective": "multiclass", "num_class": outcome.outputs}
        elif outcome.task == "binary" and y.dtype.kind == "f":
            params = {"objective": "cross_entropy"}
        if self._gradients:
            params |= {"objective": "none", "metric": "None"}
        if self.directions is not None and self.directions.any():
            params["monotone_constraints"] = self.directions.tolist()
        return params

    @cached_property
    def _binned(self) -> Any:
        features, y = self.rows.features, self.rows.y
        if self._blank_codes:
            features = features.copy(order="K")
            for feature, code in self._blank_codes.items():
                features[np.isnan(features[:, feature]), feature] = code
        return (
            load_lightgbm()
            .Dataset(
                features,
                y - self._centre if y.ndim == 1 else y.argmax(axis=1),
                categorical_feature=np.flatnonzero(self.categorical).tolist(),
                params=self._fixed,
            )
            .construct()
        )

    def _subset(self, rows: np.ndarray, weight: np.ndarray | None) -> Any:
        with _BINNING_LOCK:
            subset = self._binned.subset(rows.tolist()).construct()
        return subset if weight is None else subset.set_weight(weight[rows])
