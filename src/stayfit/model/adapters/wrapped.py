"""A learner inside scikit-learn's pipelines, searches, and threshold and calibration wrappers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.libraries import is_a
from stayfit.model.adapters.monotone import signs_of_columns
from stayfit.model.adapters.sklearn import Estimator
from stayfit.model.adapters.stages import Stages, as_table, parts, unwrap
from stayfit.model.adapters.stated import Cutoff, StatedLoss
from stayfit.table.table import Table


class Wrapped(Estimator):
    """The whole model gives the scores. Its learner's own adapter gives what that states."""

    @staticmethod
    def takes(model: Any) -> bool:
        return unwrap(model, rescaled=True).learner is not model

    @cached_property
    def stages(self) -> Stages:
        return unwrap(self.model)

    @cached_property
    def learner(self) -> Foreign:
        return _adapter(self.stages.learner)

    @cached_property
    def _first(self) -> Foreign:
        """Whatever first reads the user's columns."""
        stages = unwrap(self.model, rescaled=True)
        return Estimator(stages.steps[0]) if stages.steps else _adapter(stages.learner)

    @property
    def stored_names(self) -> list[str]:
        return self._first.stored_names or super().stored_names

    @property
    def width(self) -> int | None:
        return self._first.width or super().width

    @property
    def is_fitted(self) -> bool:
        return self.learner.is_fitted

    @property
    def own_classes(self) -> list[Any]:
        return self.learner.own_classes

    @property
    def loss(self) -> StatedLoss | None:
        return self.learner.loss

    @property
    def cutoff(self) -> Cutoff | None:
        decider = self.stages.decider
        if decider is None:
            return self.learner.cutoff
        if hasattr(decider, "best_threshold_"):
            stated = decider.best_threshold_
            label = decider._curve_scorer._get_pos_label()
        else:
            stated, label = decider.threshold, decider.pos_label
        if isinstance(stated, str):  # "auto"
            return None
        position = self.classes.index(self.own_classes[1] if label is None else label)
        if not self._cuts_margins:
            return Cutoff(position, stated)
        factor = self.learner.log_odds
        return None if factor is None else Cutoff(position, expit(abs(factor) * stated))

    @property
    def _cuts_margins(self) -> bool:
        """Whether a threshold is set on the decision function, and not on a probability."""
        decider = self.stages.decider
        if decider is None:
            return False
        probable = hasattr(decider, "predict_proba")
        return not probable or decider.response_method == "decision_function"

    def monotone(self, table: Table, columns: Sequence[str]) -> dict[str, int]:
        stages = unwrap(self.model, rescaled=True)
        learner = _adapter(stages.learner)
        if not stages.steps:
            return learner.monotone(table, columns)
        signs = {position: learner.turn * sign for position, sign in learner.signs.items()}
        return signs_of_columns(
            signs, lambda rows: stages.prepare(self.given(rows, columns)), table, columns
        )

    @cached_property
    def frame_library(self) -> str | None:
        """pandas gives a blank in text as NaN and polars as None, and fitted steps remember."""
        blanks = []
        for step in unwrap(self.model, rescaled=True).steps:
            for part in parts(step):
                if getattr(part, "_sklearn_output_config", {}).get("transform") == "polars":
                    return "polars"
                blanks += [each[-1] for each in getattr(part, "categories_", ()) if len(each)]
                if is_a(part, "sklearn.impute", "SimpleImputer") and hasattr(part, "statistics_"):
                    blanks += [part.missing_values] if part.statistics_.dtype == object else []
        if any(blank is None for blank in blanks):
            return "polars"
        return "pandas" if any(isinstance(b, float) and np.isnan(b) for b in blanks) else None

    @property
    def _is_bare(self) -> bool:
        """Whether the learner alone gives the model's scores."""
        return self._first.model is self.learner.model and not self._cuts_margins

    def cells(self, table: Table, columns: Sequence[str]) -> Table:
        return (self.learner if self._is_bare else super()).cells(table, columns)

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        if self._is_bare:
            return self.learner.score(cells, columns)
        if not self.learner.has_levels:
            return super().score(cells, columns)
        # A file or another frame library has lost the categories that the learner expects.
        features = as_table(self.stages.prepare(self.frame(cells, columns)))
        return self.learner.score(features, features.names)

    @property
    def gives_likeliest(self) -> bool:
        """Or else follows a cut-off on a probability, which ``decisions`` applies."""
        if self._cuts_margins:
            return False
        learner = self.learner
        return bool(self.cutoff) or not isinstance(learner, Estimator) or learner.gives_likeliest

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        if not self.stages.steps:
            return self.learner.encode(table, columns)
        return self.learner.encode_prepared(self.stages.prepare(self.given(table, columns)))


def _adapter(learner: Any) -> Foreign:
    from stayfit.model.adapters import wrap  # which lists this adapter too

    return Estimator(learner) if Wrapped.takes(learner) else wrap(learner)
