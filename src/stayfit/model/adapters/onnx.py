"""ONNX files and ONNX Runtime's sessions."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, import_extra, quoted
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.cells import numbers, refuse_cells
from stayfit.model.adapters.libraries import is_a
from stayfit.model.adapters.monotone import signs_in_trees, signs_of_columns
from stayfit.model.adapters.onnx_graph import Input, OnnxGraph
from stayfit.table.table import Table

ROUNDING = 1e-3  # how far single precision can take a probability, or a sum of them
# What exporters call the prediction, among outputs that may also hold its spread or its leaves.
_PREDICTIONS = ("probabilit", "variable", "predict", "mean", "output", "value", "score")
_SPREADS = ("std", "variance", "sigma", "uncertain")


class Onnx(Foreign):
    """A session with one input for each column, or inputs that each take several."""

    @staticmethod
    def takes(model: Any) -> bool:
        return is_a(model, "onnxruntime", "InferenceSession")

    @cached_property
    def graph(self) -> OnnxGraph:
        onnx, session = import_extra("onnx", "onnx"), self.model
        if session._model_path:
            return OnnxGraph(onnx.load(session._model_path, load_external_data=False))
        return OnnxGraph(onnx.load_from_string(session._model_bytes))

    @property
    def stored_names(self) -> list[str]:
        inputs = self.graph.inputs
        return [each.name for each in inputs] if all(each.width == 1 for each in inputs) else []

    @cached_property
    def names(self) -> list[str] | None:
        return self.stored_names if len(self.stored_names) > 1 else None

    @property
    def width(self) -> int | None:
        widths = [each.width for each in self.graph.inputs]
        return None if None in widths else sum(filter(None, widths))

    @property
    def own_classes(self) -> list[Any]:
        return self.graph.classes

    @property
    def is_regressor(self) -> bool:
        return self.graph.is_regressor

    @property
    def takes_only_numbers(self) -> bool:
        return all(entry.dtype != object for entry in self.graph.inputs)

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        graph = self.graph
        outputs = self._run(self.model, cells, columns)
        if graph.by_class:
            rows = outputs[graph.by_class]
            order = graph.classes or sorted(rows[0])
            outputs[graph.by_class] = np.array([[row[label] for label in order] for row in rows])
        names = [graph.by_class] if graph.by_class else graph.numbers
        if graph.label is None:
            return outputs[_prediction(names)]
        for name in names:
            if _are_chances(chances := outputs[name]):
                chances = chances.clip(0, 1)  # Sums in single precision overshoot.
                return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances
        return outputs[graph.label].ravel()  # An SVM may give only margins beside them.

    def labels(self, table: Table, columns: Sequence[str]) -> np.ndarray | None:
        if self.graph.label is None:
            return None
        return self._run(self.model, self.cells(table, columns), columns)[self.graph.label]

    def monotone(self, table: Table, columns: Sequence[str]) -> dict[str, int]:
        """ONNX keeps no constraints, so they are read off the trees."""
        signs = signs_in_trees(self.graph.forest())
        if not signs:
            return {}
        session = _session(self.graph.up_to_trees())

        def prepare(rows: Table) -> np.ndarray:
            return self._run(session, self.cells(rows, columns), columns).popitem()[1]

        found = signs_of_columns(signs, prepare, table, columns)
        return {name: self.turn * sign for name, sign in found.items()}

    def _run(self, session: Any, cells: Table, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Every output, by name. A graph with a fixed batch size gets that many rows at a time."""
        feed, waiting = {}, list(columns)
        for entry in self.graph.inputs:
            count = entry.width or len(waiting)
            stacked = np.column_stack([_column(cells, name, entry) for name in waiting[:count]])
            feed[entry.name], waiting = (
                stacked if entry.rank > 1 else stacked[:, 0],
                waiting[count:],
            )
        size, batches = self.graph.batch_size or len(cells), []
        for start in range(0, len(cells), size):
            rows = np.minimum(np.arange(start, start + size), len(cells) - 1)
            batches.append(session.run(None, {name: given[rows] for name, given in feed.items()}))
        outputs = zip(session.get_outputs(), zip(*batches, strict=True), strict=True)
        return {entry.name: np.concatenate(parts)[: len(cells)] for entry, parts in outputs}


def _column(table: Table, name: str, entry: Input) -> np.ndarray:
    if entry.dtype == object:
        return table.column(name).cast(pl.String).fill_null("").to_numpy()
    values = numbers(table, name)
    if entry.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return values.astype(entry.dtype)
    unfit = ~np.isfinite(values) | (values != np.trunc(values))
    refuse_cells(table, name, unfit, f'the input "{entry.name}" takes only whole numbers')
    cells = table.column(name)
    return (cells.to_numpy() if cells.dtype.is_integer() else values).astype(entry.dtype)


def _prediction(names: list[str]) -> str:
    """The output that is the prediction, in a graph that gives no labels."""
    kept = [name for name in names if not any(word in name.lower() for word in _SPREADS)]
    named = ([name for name in kept if word in name.lower()] for word in _PREDICTIONS)
    for found in (names, kept, *named):
        if len(found) == 1:
            return found[0]
    raise InputError(
        f'none of its outputs {quoted(names)} is plainly the prediction. Name one "prediction".'
    )


def _are_chances(output: np.ndarray) -> bool:
    """Whether its rows are probabilities, but for those that a blank has turned to NaN."""
    if output.ndim != 2 or (np.abs(output - 0.5) > 0.5 + ROUNDING).any():
        return False
    return output.shape[1] == 1 or not (np.abs(output.sum(axis=1) - 1) > ROUNDING).any()


def _session(model: str | bytes) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    return runtime.InferenceSession(model, providers=["CPUExecutionProvider"])


def open_onnx(path: Path) -> Any:
    """A session for an ONNX file."""
    import_extra("onnxruntime", "onnx")
    try:
        return _session(str(path))
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{path} is cut off or not an ONNX model. Export it again.") from error
