"""stayfit as an MLflow flavour: log a model, load it by its URI, and promote one that passes."""

from stayfit.mlflow.flavor import _load_pyfunc as _load_pyfunc
from stayfit.mlflow.flavor import downloaded, load_model, log_model, save_model
from stayfit.mlflow.registry import Registration, register

__all__ = ["Registration", "downloaded", "load_model", "log_model", "register", "save_model"]
