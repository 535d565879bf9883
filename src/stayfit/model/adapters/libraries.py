"""Telling which library a model is from, without importing any that the user has not."""

import sys
from importlib import import_module
from inspect import getattr_static
from types import ModuleType
from typing import Any

from stayfit.errors import StayfitError


def is_a(model: Any, module: str, *classes: str) -> bool:
    """``isinstance``, for classes of a module that may not be installed."""
    return isinstance(model, _loaded(module, classes))


def is_from(model: Any, module: str) -> bool:
    """Whether a model is of any public class of a module."""
    return is_a(model, module, *public(module))


def public(module: str) -> list[str]:
    """A module's public names, if it has been imported."""
    return list(getattr(sys.modules.get(module), "__all__", ()))


def predicts_as(model: Any, module: str, *classes: str) -> bool:
    """Whether a model is of one of these classes, and no subclass has changed how it predicts."""
    return any(
        isinstance(model, known)
        and all(
            getattr_static(type(model), method, None) is getattr_static(known, method, None)
            for method in ("predict", "predict_proba")
        )
        for known in _loaded(module, classes)
    )


def import_library(module: str, path: object) -> ModuleType:
    """Import the library that a model file needs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise StayfitError(f"Opening {path} needs {module}. Run: pip install {module}") from error


def _loaded(module: str, classes: tuple[str, ...]) -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for name in classes)
    return tuple(known for known in found if isinstance(known, type))
