"""Another library's fitted estimator as a predictor. It can be pickled, but not stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stayfit.model.predictors import Predictor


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
