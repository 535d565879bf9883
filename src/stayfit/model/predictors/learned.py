"""Another library's fitted estimator as a predictor. It can be pickled, but not stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import LinkFunction, to_raw

CERTAIN = 1e-4  # a learner that says 0 or 1 would outvote all the others on the raw scale


@dataclass(frozen=True, eq=False)
class Learned(Predictor):
    """An estimator that was fitted on encoded features and class positions."""

    estimator: Any
    classes: int  # 0 for a numeric target

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(features), self.classes))
        if not self.classes:
            return np.ravel(self.estimator.predict(features) if len(features) else []).astype(float)
        if len(features):
            scores[:, self.estimator.classes_] = self.estimator.predict_proba(features)
        return scores[:, 1] if self.classes == 2 else scores


@dataclass(frozen=True, eq=False)
class LearnedMean(Predictor):
    """A weighted mean of such predictors on the raw scale, as a member of a bag."""

    parts: tuple[Predictor, ...]
    weights: tuple[float, ...]
    link: LinkFunction
    width: int  # its outputs

    def raw(self, features: np.ndarray) -> np.ndarray:
        """Rows by outputs."""
        total = np.zeros((len(features), self.width))
        for part, weight in zip(self.parts, self.weights, strict=True):
            scores = part.predict(features)
            if self.link in ("logit", "softmax"):
                scores = np.clip(scores, CERTAIN, 1 - CERTAIN)
            total += weight * to_raw(scores, self.link).reshape(total.shape)
        return total
