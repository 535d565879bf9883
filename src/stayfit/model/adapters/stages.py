"""A model as scikit-learn nests it: steps that prepare features, a learner, and wrappers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stayfit.model.adapters.libraries import is_a, predicts_as
from stayfit.table.table import Table, open_table

_THRESHOLDS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


@dataclass(frozen=True)
class Stages:
    """An estimator as the steps that prepare its features, and the learner that reads them."""

    steps: tuple[Any, ...]
    learner: Any
    decider: Any = None  # the outermost wrapper that sets a threshold

    def prepare(self, table: Any) -> Any:
        for step in self.steps:
            table = step.transform(table)
        return table

    def discarded(self, width: int) -> set[int]:
        """The positions of the columns that a ColumnTransformer at the start does not pass on."""
        first = self.steps[0] if self.steps else None
        if first is None or not hasattr(first, "transformers_"):
            return set()
        names = list(getattr(first, "feature_names_in_", range(width)))
        used = set()
        for _, transformer, columns in first.transformers_:
            if isinstance(transformer, str) and transformer == "drop":
                continue
            if isinstance(columns, slice) and isinstance(columns.start or columns.stop, str):
                return set()
            keys = columns if isinstance(columns, slice) else np.atleast_1d(columns).tolist()
            if isinstance(keys, list) and keys and isinstance(keys[0], str):
                keys = [names.index(key) for key in keys]
            used.update(np.arange(width)[keys].tolist())
        return set(range(width)) - used

    def feature_names(self, names: Sequence[str]) -> list[str]:
        """The features' names, or nothing where a step does not give them."""
        try:
            for step in self.steps:
                names = step.get_feature_names_out(names)
        except AttributeError, ValueError:
            return []
        return [str(name) for name in names]


def unwrap(estimator: Any, *, rescaled: bool = False) -> Stages:
    """Look through pipelines, finished searches, and frozen and threshold wrappers.

    With ``rescaled``, also through those that change the scores but keep their order.
    """
    steps, decider = [], None
    while True:
        if is_a(estimator, "sklearn.frozen", "FrozenEstimator"):
            estimator = estimator.estimator
        elif predicts_as(estimator, "sklearn.model_selection", *_THRESHOLDS):
            decider = estimator if decider is None else decider
            estimator = getattr(estimator, "estimator_", estimator.estimator)
        elif hasattr(estimator, "best_estimator_") and hasattr(estimator, "best_params_"):
            estimator = estimator.best_estimator_
        elif is_a(estimator, "sklearn.pipeline", "Pipeline"):
            *before, estimator = (step for _, step in estimator.steps)
            steps += [step for step in before if hasattr(step, "transform")]
        elif rescaled and (inner := _before_rescaling(estimator)) is not None:
            estimator = inner
        else:
            return Stages(tuple(steps), estimator, decider)


def _before_rescaling(estimator: Any) -> Any:
    """The model inside a fitted CalibratedClassifierCV or TransformedTargetRegressor."""
    if hasattr(estimator, "calibrated_classifiers_"):
        return estimator.calibrated_classifiers_[0].estimator
    if hasattr(estimator, "regressor_") and hasattr(estimator, "transformer_"):
        low, high = np.ravel(estimator.transformer_.inverse_transform(np.array([[0.25], [0.75]])))
        return estimator.regressor_ if low < high else None
    return None


def parts(step: Any) -> Iterator[Any]:
    """A fitted transformer, and all those inside it."""
    yield step
    for attribute in ("steps", "transformers_", "transformer_list"):
        for _, inner, *_ in getattr(step, attribute, ()):
            yield from parts(inner)


def members(estimator: Any) -> list[Any]:
    """The fitted models that a calibrated, voting or stacking one passes its own input to."""
    if hasattr(estimator, "named_estimators_"):
        return list(estimator.estimators_)
    inner = _before_rescaling(estimator)
    return [] if inner is None else [inner]


def dense(matrix: Any) -> np.ndarray:
    """A frame, sparse matrix or array as an array of floats."""
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=float)


def as_table(prepared: Any, absent: float = 0.0) -> Table:
    """What a pipeline's steps give, as a table. ``absent`` fills the gaps of a sparse matrix."""
    if hasattr(prepared, "tocoo"):
        cells = prepared.tocoo()
        prepared = np.full(prepared.shape, absent)
        prepared[cells.row, cells.col] = cells.data
    return open_table(prepared, "the pipeline's features")
