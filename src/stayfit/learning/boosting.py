"""The one LightGBM fit. LightGBM only ever sees NumPy arrays from a schema."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import Link, Trees, to_scores
from stayfit.threads import cores

THREADED_CELLS = 1_000_000  # below this, more threads cost more CPU time than they save waiting
FINE_ROWS = 40  # rows for each feature; with fewer, scanning fine bins is most of the work
BINNED_ROWS = 100_000  # place the bins; they are copied at the peak of a large fit's memory
PATIENCE = 12  # rounds without a gain on the validation rows before boosting stops
# The parameters that LightGBM takes as it bins the rows, and refuses to change afterwards.
BINNING = "max_bin", "min_data_in_bin", "bin_construct_sample_cnt", "use_missing", "zero_as_missing"
_OBJECTIVES = {"squared": "regression", "absolute": "regression_l1", "poisson": "poisson"}


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded rows with their targets.

    ``y`` holds class positions or values. For classes it may instead hold scores, as soft labels.
    """

    features: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "Rows":
        weight = None if self.weight is None else self.weight[rows]
        return Rows(self.features[rows], self.y[rows], weight)


def link_of(outcome: Outcome) -> Link:
    """How the raw output of trees relates to this outcome's scores."""
    if outcome.task == "regression":
        return "log" if outcome.metric == "poisson" else "identity"
    return "logit" if outcome.task == "binary" else "softmax"


@dataclass(frozen=True, eq=False)
class Booster:
    """Rows that are binned once, and then fitted with any parameters, one fit at a time."""

    train: Rows
    outcome: Outcome
    categorical: np.ndarray  # per feature, as in the schema
    directions: np.ndarray | None = None  # per feature, its monotone constraint on the score
    validation: Rows | None = None  # with these, a fit stops at its best round
    seed: int = 0
    sharing: int = 1  # how many fits run at once, and so share the cores
    binning: Mapping[str, Any] = field(default_factory=dict)  # any of ``BINNING``

    def fit(
        self,
        params: Mapping[str, Any] | None = None,
        *,
        rounds: int = 100,
        callbacks: Sequence[Callable[[Any], None]] = (),
    ) -> Trees:
        """Boost for at most ``rounds``. ``params`` are LightGBM's, and default as there."""
        import lightgbm

        train, *validation = self._datasets
        stopping = [lightgbm.early_stopping(PATIENCE, verbose=False)] if validation else []
        fitted = lightgbm.train(
            self._fixed | self._objective | dict(params or {}),
            train,
            rounds,
            valid_sets=validation,
            feval=self._soft_loss if callable(self._objective["objective"]) else None,
            callbacks=[*stopping, *callbacks],
            keep_training_booster=True,
        )
        return Trees(self._tidy(fitted.model_to_string()), link_of(self.outcome))

    @cached_property
    def _fixed(self) -> dict[str, Any]:
        rows, width = self.train.features.shape
        large = self.train.features.size * self.outcome.outputs >= THREADED_CELLS
        return {
            "verbosity": -1,
            "seed": self.seed,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "bin_construct_sample_cnt": BINNED_ROWS,
            "max_bin": 255 if rows >= FINE_ROWS * width else 63,
            "num_threads": max(cores() // self.sharing, 1) if large else 1,
            **self.binning,
        }

    @cached_property
    def _objective(self) -> dict[str, Any]:
        outcome, y = self.outcome, self.train.y
        params: dict[str, Any] = {"objective": _OBJECTIVES.get(outcome.metric, "binary")}
        if outcome.task == "multiclass":
            params = {"objective": "multiclass", "num_class": outcome.outputs}
            if y.ndim > 1:
                params |= {"objective": _SoftLabels(self.train), "metric": "None"}
        elif outcome.task == "binary" and y.dtype.kind == "f":
            params = {"objective": "cross_entropy"}
        if self.directions is not None and self.directions.any():
            params["monotone_constraints"] = self.directions.tolist()
            if outcome.metric == "absolute":
                # LightGBM cannot keep the absolute error monotone; a narrow Huber loss is near it.
                width = float(np.mean(np.abs(y - np.median(y)))) / 2 or 1.0
                params |= {"objective": "huber", "alpha": width, "metric": "l1"}
        return params

    @cached_property
    def _datasets(self) -> list[Any]:
        import lightgbm

        datasets: list[Any] = []
        for rows in filter(None, (self.train, self.validation)):
            dataset = lightgbm.Dataset(
                rows.features,
                rows.y if rows.y.ndim == 1 else rows.y.argmax(axis=1),
                weight=rows.weight,
                reference=datasets[0] if datasets else None,
                categorical_feature=np.flatnonzero(self.categorical).tolist(),
                params=self._fixed,
            )
            datasets.append(dataset.construct())
        return datasets

    def _soft_loss(self, raw: np.ndarray, _: Any) -> tuple[str, float, bool]:
        rows = self.validation or self.train
        truth = rows.y if rows.y.ndim > 1 else np.eye(self.outcome.outputs)[rows.y]
        losses = -(truth * np.log(to_scores(raw, "softmax") + 1e-15)).sum(axis=1)
        return "log_loss", float(np.average(losses, weights=rows.weight)), False

    def _tidy(self, text: str) -> str:
        """Drop what depends on the machine, and name the objective as LightGBM predicts with it."""
        text = text[: text.index("end of trees")] + "end of trees\n"
        if callable(self._objective["objective"]):
            named = f"\nobjective=multiclass num_class:{self.outcome.outputs}\nfeature_names="
            text = re.sub(r"(\nobjective=.*)?\nfeature_names=", named, text, count=1)
        return text


@dataclass(frozen=True, eq=False)
class _SoftLabels:
    """The softmax objective against probabilities, which LightGBM lacks."""

    rows: Rows

    def __call__(self, raw: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        chances, classes = to_scores(raw, "softmax"), raw.shape[1]
        weight = 1.0 if self.rows.weight is None else self.rows.weight[:, None]
        curvature = classes / (classes - 1) * chances * (1 - chances)
        return weight * (chances - self.rows.y), weight * curvature

    def __deepcopy__(self, memo: Any) -> "_SoftLabels":
        return self  # LightGBM copies its parameters, and the rows can be large
