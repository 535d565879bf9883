"""The record that `explain` returns, and its report."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, StayfitError
from stayfit.explanation.reasons import strongest
from stayfit.learning.splits import random_rows
from stayfit.model.provenance import Label
from stayfit.options import check_number
from stayfit.report.blocks import (
    Bars,
    Block,
    Grid,
    Heading,
    Plot,
    Text,
    Trace,
    Verdict,
    show,
)
from stayfit.report.result import Result
from stayfit.threads import row_blocks

_RANKED, _EFFECTS, _PARTS, _LEVELS = 20, 8, 10, 10  # columns or levels that a chart shows
_POINTS, _CURVE_BINS = 300, 20
_MOST = 0.9  # the share of the importance that the headline counts columns up to
_MEANINGS = {
    "shap": "Importance is the mean absolute Shapley value, in {scale}. "
    "A row's values and the base add up to its prediction.",
    "lime": "Importance is the mean absolute weight of local linear fits, in {scale}. "
    "A weight is the effect of a column being in the row's own quartile or level.",
    "gam": "Importance is the standard deviation of the column's term, in {scale}. "
    "A row's terms and the base add up to its prediction.",
    "gradcam": "Importance is the mean of the Grad-CAM maps at each input position.",
    "counterfactual": "Importance is the mean size of the column's part in the smallest move "
    "found that flips a row's label, in standard deviations. Another level counts as 1.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Result):
    """How strongly each column drives a model, overall and for each row.

    Attributes
    ----------
    method
        The method that was used.
    importance
        The explainability vector: a number for each column, largest first.
    values
        Rows × columns, or rows × columns × classes for more than two classes. With two classes
        they are for the last.
    base
        What the values are relative to: a number, or one for each class.
    columns, classes
        The order of the axes of ``values``.
    scale
        The unit of the values, such as "log-odds".
    exact
        False where the values are estimated from samples.
    row
        The row that the report breaks down.
    change
        Whether the values explain the model's output less a baseline's.
    """

    title = "Explanation"

    method: str
    importance: dict[str, float]
    values: np.ndarray
    base: float | np.ndarray
    columns: list[str]
    classes: list[Label]
    scale: str
    exact: bool
    row: int
    _rows: pl.DataFrame | np.ndarray  # The explained cells: a frame, or the user's array.
    _counterfactuals: pl.DataFrame | None = None
    change: bool = False
    _positive: int = 1  # The position of the class of interest, if there are two.

    @cached_property
    def _cells(self) -> pl.DataFrame:
        if isinstance(self._rows, np.ndarray):
            return pl.DataFrame(self._rows, self.columns, orient="row")
        return self._rows

    @property
    def counterfactuals(self) -> pl.DataFrame | None:
        """With ``method="counterfactual"``, each row as moved. All blank where none was found."""
        return self._counterfactuals

    def breakdown(self, row: int) -> pl.DataFrame:
        """One row's ``column``, ``cell`` and ``value``, largest first.

        With several classes, the values are those of the class that scores highest.
        """
        check_number("row", row, 0, len(self.values) - 1, whole=True)
        values = self._of_class(self._class_of(row))[row]
        cells = [show(cell) or "blank" for cell in self._cells.row(row)]
        frame = pl.DataFrame({"column": self.columns, "cell": cells, "value": values})
        return frame.sort(pl.col("value").abs(), descending=True, maintain_order=True)

    def reasons(self, count: int = 4) -> pl.DataFrame:
        """Each row's strongest reasons towards the positive class, or a higher value.

        With several classes, they are the reasons for the one that scores highest.

        Returns
        -------
        polars.DataFrame
            A row for each row, with ``reason_1_column``, ``reason_1_value`` (the cell, as text),
            ``reason_1_size`` (in the unit of ``scale``), and so on, for at most as many reasons as
            the model has columns. They are blank where fewer columns push that way.
        """
        check_number("count", count, 1, whole=True)
        if self.method in ("gradcam", "counterfactual"):
            raise InputError(
                f'The values of method="{self.method}" do not say which way a column pushes. '
                'Explain the model with method="shap".'
            )
        if self.values.ndim == 3:
            highest = (self.values.sum(axis=1) + self.base).argmax(axis=1)
            return strongest(self.values[np.arange(len(highest)), :, highest], self._cells, count)
        return strongest(self.values if self._positive else -self.values, self._cells, count)

    def to_frame(self) -> pl.DataFrame:
        """The values as a frame. With several classes, a column is named ``column: class``."""
        names = self.columns
        if self.values.ndim == 3:
            classes = self.classes or range(self.values.shape[2])
            names = [f"{name}: {label}" for name in names for label in classes]
        return pl.DataFrame(self.values.reshape(len(self.values), -1), names, orient="row")

    def to_shap(self) -> Any:
        """The values as a ``shap.Explanation``, for the plots of the shap package."""
        try:
            import shap
        except ImportError as error:
            raise StayfitError("This needs the shap package. Run: pip install shap") from error
        numbers = [s if s.dtype.is_numeric() else s.rank("dense") for s in self._cells]
        return shap.Explanation(
            self.values,
            base_values=np.full((len(self.values), *np.shape(self.base)), self.base),
            data=pl.DataFrame(numbers).cast(pl.Float64).to_numpy(),
            display_data=np.array(self._cells.rows(), dtype=object),
            feature_names=self.columns,
            output_names=[str(name) for name in self.classes] if self.values.ndim == 3 else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"base": np.asarray(self.base).tolist()}

    def summary(self) -> list[Block]:
        return [self._verdict(), self._ranking(most=_PARTS)]

    def blocks(self) -> list[Block]:
        names = list(self.importance)
        sizes = list(self.importance.values())[:_RANKED]
        meaning = _MEANINGS[self.method].format(scale=self.scale)
        if self.change:
            meaning = meaning.replace("its prediction", "its prediction less the baseline's")
        return [
            self._verdict(),
            Bars("Ranking", names[:_RANKED], {"importance": sizes}, caption=meaning),
            Heading("Each column's effect"),
            *(self._effect(name) for name in names[:_EFFECTS]),
            *self._one_row(),
            Heading("All columns"),
            self._ranking(most=1000),
        ]

    def _verdict(self) -> Verdict:
        sizes = np.cumsum(list(self.importance.values()))
        how = f"{self.method}{'' if self.exact else ', sampled'}, on {len(self.values):,} rows"
        if not sizes[-1]:
            moved = "the two models apart" if self.change else "the prediction"
            return Verdict("neutral", f"No column moves {moved}", f"Method: {how}.")
        count = int(np.searchsorted(sizes, _MOST * sizes[-1])) + 1
        first = next(iter(self.importance))
        carried = f"{count} of {len(sizes)} columns carry {_MOST:.0%} of the importance ({how})."
        if self.change:
            headline = f'"{first}" accounts for most of the change from the baseline'
            return Verdict(
                "neutral", headline, carried, "compare says whether it is for the better."
            )
        return Verdict(
            "neutral",
            f'"{first}" drives the model most',
            carried,
            "slim finds a model on fewer columns, and verifies that it predicts the same.",
        )

    def _ranking(self, most: int) -> Grid:
        total = sum(self.importance.values()) or 1.0
        rows = [
            {"column": name, "importance": size, "share": size / total}
            for name, size in self.importance.items()
        ]
        return Grid(rows, percent=["share"], most=most)

    def _of_class(self, index: int) -> np.ndarray:
        return self.values if self.values.ndim == 2 else self.values[:, :, index]

    def _class_of(self, row: int) -> int:
        return int(np.argmax(self.values[row].sum(axis=0) + self.base))

    def _unit(self, index: int) -> str:
        if not self.classes or self.method in ("counterfactual", "gradcam"):
            return self.scale
        return f'{self.scale} of "{self.classes[index if self.values.ndim == 3 else -1]}"'

    def _effect(self, name: str) -> Block:
        """A column's values against its cells, for the class that it moves most."""
        position = self.columns.index(name)
        index = int(np.argmax(np.abs(self.values[:, position]).mean(axis=0)))
        cells = self._cells.to_series(position)
        values = self._of_class(index)[:, position]
        if cells.dtype.is_numeric() and cells.n_unique() > 2:
            numbers = cells.cast(pl.Float64).to_numpy()
            return Plot(name, name, self._unit(index), _curve(numbers, values))
        levels = (
            pl.DataFrame({"level": cells.cast(pl.String).fill_null("blank"), "value": values})
            .group_by("level")
            .agg(pl.col("value").mean(), pl.len())
            .sort("len", "level", descending=True)
            .head(_LEVELS)
            .sort("value", descending=True)
        )
        caption = f"The mean for each common level, in {self._unit(index)}."
        return Bars(name, levels["level"].to_list(), {"effect": levels["value"]}, caption=caption)

    def _one_row(self) -> Iterator[Block]:
        parts = self.breakdown(self.row).rows()
        index = self._class_of(self.row)
        labels = [f"{name} = {cell}" for name, cell, _ in parts[:_PARTS]]
        values = [value for *_, value in parts]
        if len(parts) > _PARTS:
            labels.append(f"{len(parts) - _PARTS} other columns")
        caption = f"In {self._unit(index)}."
        if self.method in ("shap", "gam"):
            base = float(np.ravel(self.base)[index])
            caption += f" They take the base, {show(base)}, to {show(base + sum(values))}."
        shown = [*values[:_PARTS], sum(values[_PARTS:])][: len(labels)]
        yield Heading("One row")
        yield Bars(f"Row {self.row}, counting from 0", labels, {"value": shown}, caption=caption)
        if self._counterfactuals is not None:
            before, after = self._cells.row(self.row), self._counterfactuals.row(self.row)
            changes = zip(self.columns, before, after, strict=True)
            rows = [{"column": c, "from": show(a), "to": show(b)} for c, a, b in changes if a != b]
            yield Grid(rows, "The move that flips its label")
        yield Text("Values describe the model, and not causes in the world.", "footnote")


@dataclass(frozen=True)
class Attributions:
    """What a method found, before it is ranked."""

    values: np.ndarray  # Rows × columns × outputs.
    base: np.ndarray
    scale: str
    exact: bool = True
    moved: pl.DataFrame | None = None  # The counterfactual rows.


def most_moved_row(values: np.ndarray) -> int:
    """The row whose values are largest."""
    blocks = row_blocks(len(values), 2048)
    return int(np.concatenate([np.abs(values[rows]).sum(axis=(1, 2)) for rows in blocks]).argmax())


def rank(columns: list[str], values: np.ndarray, *, by_spread: bool = False) -> dict[str, float]:
    """Each column's mean absolute value, or its spread, largest first."""
    if by_spread:
        sizes = values.std(axis=0)
    else:  # In blocks, so that there is never a second copy of the values.
        sizes = sum(np.abs(values[rows]).sum(axis=0) for rows in row_blocks(len(values), 2048))
        sizes = sizes / len(values)
    sizes = np.reshape(sizes, (len(columns), -1)).mean(axis=1)
    return {columns[j]: float(sizes[j]) for j in np.argsort(-sizes, kind="stable")}


def _curve(cells: np.ndarray, values: np.ndarray) -> list[Trace]:
    """Some rows as points, and the mean of all in quantile bins. Far outliers are left out."""
    known = np.isfinite(cells)
    low, high = np.quantile(cells[known], [0.005, 0.995], method="nearest")
    inside = (cells >= low) & (cells <= high)
    cells, values = cells[inside], values[inside]
    edges = np.unique(np.quantile(cells, np.linspace(0, 1, _CURVE_BINS + 1)))
    bins = np.unique(np.searchsorted(edges, cells), return_inverse=True)[1]
    x, y = (np.bincount(bins, each) / np.bincount(bins) for each in (cells, values))
    some = random_rows(len(cells), _POINTS, seed=0)
    return [Trace("rows", cells[some], values[some], "points", muted=True), Trace("mean", x, y)]
