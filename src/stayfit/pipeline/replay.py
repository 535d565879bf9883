"""Replaying the batch's faults on held-out rows, so that the gate sees what the baseline will."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from stayfit.drift.fault import Fault
from stayfit.errors import InputError, quoted
from stayfit.evaluation.baseline import ComparedModel
from stayfit.evaluation.findings import Finding
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import evenly
from stayfit.table.cells import as_codes, kind_of, to_values
from stayfit.table.kinds import is_text
from stayfit.table.schema import Column, fit_column
from stayfit.table.table import Table

TRIAL_ROWS = 20_000  # on which the baseline is tried, to see whether it runs on a fault


@dataclass(frozen=True, eq=False)
class Replay:
    """The faults in the columns that the baseline reads."""

    faults: Mapping[str, Fault]
    history: Table
    batch: Table | None
    baseline: ComparedModel | None
    seed: int

    def apply(self, rows: Labelled) -> Labelled:
        """The rows with the faults, and a typical value where the baseline cannot run on one."""
        if not self.faults:
            return rows
        broken = [
            _typical(self.history.column(name), rows.table.column(name))
            if name in self._fatal
            else self._broken(rows.table, name)
            for name in self.faults
        ]
        return replace(rows, table=rows.table.with_columns(broken))

    @property
    def findings(self) -> list[Finding]:
        message = (
            f"The baseline cannot score the batch at all, because of {quoted(self._fatal)}. It was "
            "compared with a typical value filled in."
        )
        return [Finding("baseline_cannot_score", message)] if self._fatal else []

    @cached_property
    def _fatal(self) -> list[str]:
        return [name for name in self.faults if not self._runs(name)]

    def _runs(self, name: str) -> bool:
        if self.baseline is None or self.faults[name].kind == "absent":
            return False
        sample = self.history.take(evenly(np.arange(len(self.history)), TRIAL_ROWS))
        try:
            self.baseline.predict(sample.with_columns([self._broken(sample, name)]))
        except InputError:
            return False
        return True

    def _broken(self, table: Table, name: str) -> pl.Series:
        assert self.batch is not None
        fault = self.faults[name]
        rng = np.random.default_rng([self.seed, [*self.faults].index(name)])
        # Other faults move the cells as they are held, which any baseline can take.
        kind = "number" if fault.kind in ("units", "range") else "text"
        cells, history, batch = (t.typed(name, kind) for t in (table, self.history, self.batch))
        return _replay(cells, fault, history, batch, rng)


def _typical(history: pl.Series, like: pl.Series) -> pl.Series:
    """The median, or the most common level, on every row."""
    cells = (history.fill_nan(None) if history.dtype.is_float() else history).drop_nulls()
    if cells.is_empty():
        return like
    value = cells.sort()[len(cells) // 2 :] if cells.dtype.is_numeric() else cells.mode().sort()
    return value[np.zeros(len(like), int)].alias(like.name)


def _replay(
    series: pl.Series,
    fault: Fault,
    history: pl.Series,
    batch: pl.Series,
    rng: np.random.Generator,
) -> pl.Series:
    """The fault that was found, on the share of rows that it was found on, and no more."""
    if fault.kind == "relabelled":
        return _relabelled(series, history, batch)
    if fault.kind in ("units", "range"):
        return _rescaled(series, batch)
    source = _faulty_cells(fault, series, history, batch)
    drawn = source[rng.integers(len(source), size=len(series))].alias(series.name)
    if fault.kind == "type":
        return drawn
    drawn, share = _like(drawn, series), fault.share
    if fault.kind == "missing":  # the fault may have begun in these very rows
        blank = _blank_share(series)
        share = min(share, (_blank_share(batch) - blank) / (1 - blank)) if blank < 1 else 0
    return drawn.zip_with(pl.Series(rng.random(len(series)) < share), series.cast(drawn.dtype))


def _relabelled(series: pl.Series, history: pl.Series, batch: pl.Series) -> pl.Series:
    """Each level becomes the batch's level that has the same rank by frequency."""

    def by_frequency(cells: pl.Series) -> list[str]:
        counts = as_codes(cells).cast(pl.String).drop_nulls().alias("level").value_counts()
        return counts.sort("count", "level", descending=True)["level"].to_list()

    renamed = dict(zip(by_frequency(history), by_frequency(batch), strict=False))
    return _like(as_codes(series).cast(pl.String).replace(renamed), series)


def _rescaled(series: pl.Series, batch: pl.Series) -> pl.Series:
    """Each number becomes the batch's number at the same quantile."""
    ranks = pl.Series(to_values(series, "number")[0], nan_to_null=True).rank().to_numpy()
    shares = (ranks - 0.5) / max(np.count_nonzero(~np.isnan(ranks)), 1)
    target = to_values(batch, "number")[0]
    target = np.sort(target[~np.isnan(target)])
    mapped = np.interp(shares, np.linspace(0, 1, len(target)), target)
    return pl.Series(series.name, np.where(np.isnan(ranks), np.nan, mapped), nan_to_null=True)


def _faulty_cells(
    fault: Fault, series: pl.Series, history: pl.Series, batch: pl.Series
) -> pl.Series:
    """The cells with which a fault overwrites the right ones."""
    match fault.kind:
        case "missing":
            return series.clear(1)
        case "constant":
            return batch.drop_nulls().mode().sort()[:1]
        case "unseen":
            return batch.filter(fit_column(as_codes(history))[0].codes(batch) == 0)
        case _:
            return batch


def _blank_share(series: pl.Series) -> float:
    if is_text(series) and kind_of(series) == "text":
        return float(np.isnan(Column(series.name, "text").codes(series)).mean())
    return float(np.isnan(to_values(series, kind_of(series))[0]).mean())


def _like(cells: pl.Series, original: pl.Series) -> pl.Series:
    """Cells in the original's type, as far as that can hold them."""
    if original.dtype in (pl.Enum, pl.Categorical):
        return cells.cast(pl.String).cast(pl.Categorical)
    if original.dtype == pl.Boolean and cells.dtype == pl.String:
        cells = pl.Series(cells.name, to_values(cells, "boolean")[0], nan_to_null=True)
    return cells.cast(original.dtype, strict=False)
