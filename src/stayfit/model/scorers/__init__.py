"""Anything that users pass as a model, or its bare predictions, as one thing that scores rows."""

import os
from pathlib import Path

from stayfit.errors import InputError
from stayfit.model.adapters import wrap
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.files import open_file
from stayfit.model.model import Model, is_uri, load
from stayfit.model.scorers.base import Scorer
from stayfit.model.scorers.foreign import ForeignScorer
from stayfit.model.scorers.given import GivenScorer, InColumn, given_scorer
from stayfit.model.scorers.own import OwnScorer

__all__ = [
    "ForeignScorer",
    "GivenScorer",
    "InColumn",
    "OwnScorer",
    "Scorer",
    "as_model",
    "as_scorer",
]


def as_scorer(model: object, role: str = "model", *, for_positive: bool = False) -> Scorer:
    """Take a Model, another library's model, the path or MLflow URI of either, or predictions."""
    if isinstance(model, Scorer):
        return model
    if is_uri(model):
        from stayfit.mlflow import downloaded

        with downloaded(str(model)) as path:
            return as_scorer(path, role, for_positive=for_positive)
    if isinstance(model, str | os.PathLike):
        path = Path(os.fsdecode(model))
        model = open_file(path) or load(path)
    if isinstance(fitted := getattr(model, "model_", None), Model):
        model = fitted
    if isinstance(model, Model):
        return OwnScorer(role, model)
    if isinstance(model, type):
        raise InputError(f"The {role} is the class {model.__name__}. Pass a fitted model.")
    if isinstance(model, Foreign) or hasattr(model, "predict") or hasattr(model, "get_inputs"):
        adapter = model if isinstance(model, Foreign) else wrap(model)
        if not adapter.is_fitted:
            raise InputError(f"The {role} is not fitted. Call its fit first.")
        return ForeignScorer(role, adapter, for_positive)
    return given_scorer(model, role, for_positive=for_positive)


def as_model(model: object, role: str = "model") -> OwnScorer | ForeignScorer:
    """As ``as_scorer``, for a job that scores rows of its own and so cannot use predictions."""
    scorer = as_scorer(model, role)
    if not isinstance(scorer, OwnScorer | ForeignScorer):
        raise InputError(f"The {role} must be a fitted model or its file, not its predictions.")
    return scorer
