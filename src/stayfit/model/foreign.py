"""Other libraries' models behind one face: the columns they read, and their raw output."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, import_extra
from stayfit.model.adapters.stated import Cutoff, StatedLoss
from stayfit.table.cells import fold
from stayfit.table.native import native
from stayfit.table.schema import Column
from stayfit.table.table import Table

_PLACEHOLDER = re.compile(r"Column_\d+|\d+")  # what libraries call columns that had no names
_LIGHTGBM_END = re.compile(r"(\npandas_categorical:.*(null|\])|end of parameters)\s*$")
_ONNX_TYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "int32": np.int32}


@dataclass(frozen=True, eq=False)
class Foreign:
    """A fitted scikit-learn style estimator or Pipeline."""

    model: Any
    order: Sequence[str] | None = None  # of the first table's columns, for a model without names

    @cached_property
    def names(self) -> list[str] | None:
        """The columns that the model was fitted on, if they had names."""
        for attribute in ("feature_names_in_", "feature_names_", "feature_names"):
            if (names := getattr(self.model, attribute, None)) is not None:
                return _real_names(names)
        return None

    @property
    def width(self) -> int | None:
        return getattr(self.model, "n_features_in_", None) or None

    @property
    def classes(self) -> list[Any]:
        classes = getattr(self.model, "classes_", None)
        return [] if classes is None else np.asarray(classes).tolist()

    @property
    def is_regressor(self) -> bool:
        tags = getattr(self.model, "__sklearn_tags__", None)
        return tags is not None and tags().estimator_type == "regressor"

    @property
    def directions(self) -> Any:
        """The model's monotone constraints, by position or by name."""
        if hasattr(self.model, "save_config"):  # an XGBoost Booster
            trees = json.loads(self.model.save_config())["learner"]["gradient_booster"]
            trees = trees.get("gbtree", trees)  # where DART keeps them
            return trees.get("tree_train_param", {}).get("monotone_constraints")
        return getattr(self.model, "get_params", dict)().get("monotone_constraints")

    @property
    def cutoff(self) -> Cutoff | None:
        """The cut-off on a probability that the model states."""
        stated = getattr(self.model, "best_threshold_", getattr(self.model, "threshold", None))
        if not isinstance(stated, float | np.floating) or len(self.classes) != 2:
            return None
        label = getattr(self.model, "pos_label", None)
        return Cutoff(1 if label is None else self.classes.index(label), float(stated))

    @property
    def loss(self) -> StatedLoss | None:
        """The loss that a model of numbers states."""
        poisson = getattr(self.model, "objective", None) == "poisson"
        return StatedLoss("poisson") if poisson else None

    def decisions(self, table: Table, columns: Sequence[str], output: np.ndarray) -> Any:
        """Each row's position among the classes, if the model has a rule of its own for that."""
        if (cutoff := self.cutoff) is None:
            return None
        reached = output[:, cutoff.position] >= cutoff.probability
        return np.where(reached, cutoff.position, 1 - cutoff.position)

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        """The table's columns that the model reads, in the model's order."""
        if self.names is not None:
            spaced = {fold(name).replace(" ", "_"): name for name in table.names}  # by LightGBM
            names = [table.find(name) or spaced.get(fold(name), name) for name in self.names]
            return table.require(names, "which the model reads")
        ordered = table.names if self.order is None else filter(None, map(table.find, self.order))
        names = [name for name in ordered if name not in reserved]
        if self.width not in (None, len(names)):
            raise InputError(
                f"The model reads {self.width} columns without names, but {table.name} has "
                f"{len(names)} features. List the other columns in ignore."
            )
        return names

    def given(self, table: Table, columns: Sequence[str]) -> Any:
        """The columns as the model takes them: under its own names, or as an array."""
        frame: Any = native(table, columns)
        if self.names is not None and list(columns) != self.names:
            frame = _renamed(frame, self.names)
        if library_of(self.model) == "xgboost" and table.source is None and hasattr(frame, "iloc"):
            text = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
            frame = frame.astype(dict.fromkeys(text, "category"))
        return np.asarray(frame) if self.names is None and self.width is not None else frame

    def output(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        """Probabilities if the model has them, and otherwise its predictions."""
        frame = self.given(table, columns)
        if library_of(self.model) == "xgboost" and hasattr(self.model, "inplace_predict"):
            return np.asarray(self.model.inplace_predict(frame))
        probable = self.classes and hasattr(self.model, "predict_proba")
        return np.asarray((self.model.predict_proba if probable else self.model.predict)(frame))


class LightGBM(Foreign):
    """A Booster or its scikit-learn wrapper. It only ever gets NumPy arrays."""

    @property
    def booster(self) -> Any:
        return getattr(self.model, "booster_", self.model)

    @cached_property
    def names(self) -> list[str] | None:
        return _real_names(self.booster.feature_name())

    @property
    def width(self) -> int | None:
        return self.booster.num_feature()

    @property
    def is_regressor(self) -> bool:
        if objective := self._stated(r"^objective=(.*)"):
            return not objective.startswith(("binary", "multiclass", "cross_entropy"))
        return super().is_regressor  # a custom objective could be for either

    @property
    def directions(self) -> Any:
        return self._stated(r"^monotone_constraints=(.*)") or None

    @cached_property
    def _text(self) -> str:
        return self.booster.model_to_string(num_iteration=1)

    def _stated(self, pattern: str) -> str:
        """A setting in the model's text. ``params`` has aliases, and is empty in some Boosters."""
        found = re.search(pattern, self._text, re.MULTILINE)
        return found[1] if found else ""

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        """The columns as the codes and numbers that the model was trained on."""
        waiting = list(self.booster.pandas_categorical or [])
        declared = self._stated(r"^\[categorical_feature: (.*)\]").split(",") if waiting else []
        features = np.empty((len(table), len(columns)))
        for position, name in enumerate(columns):
            is_text = table.column(name).dtype in (pl.String, pl.Categorical, pl.Enum)
            if waiting and (is_text or str(position) in declared):
                codes = Column(name, "text", tuple(waiting.pop(0))).codes(table.column(name))
                features[:, position] = np.where(codes > 0, codes - 1, np.nan)
            else:
                features[:, position] = table.values(name, "number")
        if waiting:
            raise InputError("its categorical columns must hold text, or be pandas categories")
        return features

    def output(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        if hasattr(table.source, "iloc") and self.booster.pandas_categorical:
            frame = native(table, columns)
            categories = sum(dtype.name == "category" for dtype in frame.dtypes)
            if categories == len(self.booster.pandas_categorical):
                return self._by_class(self.booster.predict(frame))
        return self._by_class(self.booster.predict(self.encode(table, columns)))

    def _by_class(self, output: np.ndarray) -> np.ndarray:
        two_classes = self.classes and output.ndim == 1
        return np.column_stack([1 - output, output]) if two_classes else output


class Onnx(Foreign):
    """An ONNX Runtime session, with one input per column or one for them all."""

    @cached_property
    def names(self) -> list[str] | None:
        inputs = self.model.get_inputs()
        return [entry.name for entry in inputs] if len(inputs) > 1 else None

    @property
    def width(self) -> int | None:
        width = self.model.get_inputs()[0].shape[-1]
        return width if isinstance(width, int) else None

    def output(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        inputs = self.model.get_inputs()
        groups = [[name] for name in columns] if self.names else [columns]
        feed = {}
        for entry, group in zip(inputs, groups, strict=True):
            kind = entry.type.removeprefix("tensor(").rstrip(")")
            cells = [
                table.column(name).cast(pl.String).fill_null("").to_numpy()
                if kind == "string"
                else table.values(name, "number").astype(_ONNX_TYPES.get(kind, kind))
                for name in group
            ]
            feed[entry.name] = np.column_stack(cells) if len(entry.shape) > 1 else cells[0]
        output = self.model.run(None, feed)[-1]  # a classifier gives labels, then probabilities
        if isinstance(output, list):
            return np.array([[row[label] for label in sorted(row)] for row in output])
        return output


def wrap(model: Any) -> Foreign:
    """The adapter that suits a model, or the path of a LightGBM text or ONNX file."""
    if isinstance(model, Path):
        model = _open_onnx(model) if model.suffix.lower() == ".onnx" else _open_lightgbm(model)
    library = library_of(model)
    if library == "onnxruntime":
        return Onnx(model)
    fitted = hasattr(model, "booster_") or hasattr(model, "feature_name")
    return LightGBM(model) if library == "lightgbm" and fitted else Foreign(model)


def library_of(model: Any) -> str:
    """The package that a model's class comes from."""
    return type(model).__module__.partition(".")[0]


def _open_onnx(path: Path) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    try:
        return runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{path} is cut off or not an ONNX model. Export it again.") from error


def _open_lightgbm(path: Path) -> Any:
    import lightgbm

    from stayfit.model.forest import read_lightgbm
    from stayfit.model.traversal import lay_out

    try:
        text = path.read_text(encoding="utf-8")
        if not text.startswith("tree") or not _LIGHTGBM_END.search(text):
            raise ValueError("it does not start and end as LightGBM's text does")
        if forest := read_lightgbm(text):
            lay_out(forest)
        # With the sizes, LightGBM parses trees in threads, where any error aborts the process.
        return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))
    except (ValueError, LookupError, MemoryError, lightgbm.basic.LightGBMError) as error:
        raise InputError(
            f"{path} is cut off, or is no .stayfit, LightGBM text or .onnx file. "
            "Copy it again, or pass the model's predictions instead."
        ) from error


def _real_names(names: Any) -> list[str] | None:
    names = [str(name) for name in names]
    return None if all(map(_PLACEHOLDER.fullmatch, names)) else names


def _renamed(frame: Any, names: list[str]) -> Any:
    if hasattr(frame, "iloc"):
        return frame.set_axis(names, axis=1)
    if isinstance(frame, pl.DataFrame):
        return frame.rename(dict(zip(frame.columns, names, strict=True)))
    return frame.rename_columns(names) if hasattr(frame, "rename_columns") else frame
