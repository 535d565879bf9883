"""pyGAM's models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.libraries import is_a
from stayfit.table.table import Table


class PyGam(Foreign):
    """Its ``predict`` would round a probability, so the mean is asked for."""

    @staticmethod
    def takes(model: Any) -> bool:
        return is_a(model, "pygam", "GAM")

    @property
    def is_fitted(self) -> bool:
        return hasattr(self.model, "coef_")

    @property
    def width(self) -> int:
        return self.model.statistics_["m_features"]

    @property
    def is_regressor(self) -> bool:
        return not is_a(self.model.distribution, "pygam.distributions", "BinomialDist")

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        return self.model.predict_mu(np.asarray(self.frame(cells, columns), float))
