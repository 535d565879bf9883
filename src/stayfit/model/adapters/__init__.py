"""Other libraries' models behind one face, ``base.Foreign``, with a file for each library."""

from typing import Any

from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.catboost import CatBoost
from stayfit.model.adapters.lightgbm import LightGBM
from stayfit.model.adapters.onnx import Onnx
from stayfit.model.adapters.pygam import PyGam
from stayfit.model.adapters.sklearn import Estimator
from stayfit.model.adapters.wrapped import Wrapped
from stayfit.model.adapters.xgboost import XGBoost

ADAPTERS = (LightGBM, XGBoost, CatBoost, Onnx, PyGam, Wrapped)


def wrap(model: Any) -> Foreign:
    """The adapter that suits a model. Any that no library claims is called as scikit-learn's."""
    return next((adapter for adapter in ADAPTERS if adapter.takes(model)), Estimator)(model)
