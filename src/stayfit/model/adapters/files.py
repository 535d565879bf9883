"""Opening another library's model file, which is known by how it starts."""

import re
from pathlib import Path
from typing import Any

from stayfit.errors import InputError
from stayfit.model.adapters.catboost import open_catboost
from stayfit.model.adapters.lightgbm import open_lightgbm
from stayfit.model.adapters.onnx import open_onnx
from stayfit.model.adapters.xgboost import open_xgboost

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".dill")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_CATBOOST_JSON = re.compile(rb'\{\s*"(ctr_data|features_info|model_info|oblivious_trees)"')
_LIGHTGBM_JSON = re.compile(rb'\{\s*"name":\s*"tree"')


def open_file(path: Path) -> Any:
    """The library's own model. None for a stayfit model's file, or if there is no such file."""
    if not path.is_file() or (suffix := path.suffix.lower()) == ".stayfit":
        return None
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"PK"):
        return None
    if suffix in _PICKLES or _PICKLE.match(start):
        raise InputError(
            f"{path} is a pickle. Opening one runs whatever code it holds, so stayfit does not. "
            "If you trust it, load it in Python and pass the model, as in "
            f"baseline=joblib.load({path.name!r}). Or pass the model's predictions."
        )
    if suffix == ".onnx":
        return open_onnx(path)
    if start.startswith(b"CBM1") or _CATBOOST_JSON.match(start):
        return open_catboost(path, "json" if start.startswith(b"{") else "cbm")
    if _LIGHTGBM_JSON.match(start):
        raise InputError(
            f"{path} is from LightGBM's dump_model, which LightGBM cannot load. "
            "Write the model with save_model."
        )
    return open_xgboost(path) if start.startswith(b"{") else open_lightgbm(path)
