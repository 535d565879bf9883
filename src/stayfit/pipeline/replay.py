"""Replaying the batch's faults on held-out rows, so that the gate sees what the baseline will."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stayfit.drift.finding import Finding
from stayfit.errors import InputError, quoted
from stayfit.learning.labelled import Labelled
from stayfit.model.predictions import Predictions
from stayfit.model.scorer import Scorer
from stayfit.table.cells import as_codes, kind_of, to_values
from stayfit.table.marks import is_text
from stayfit.table.schema import Column, fit_column
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class Replay:
    """The faults in the columns that the baseline reads."""

    findings: Mapping[str, Finding]
    history: Table
    batch: Table | None
    seed: int

    def predictions(self, rows: Labelled, baseline: Scorer) -> tuple[Predictions, str]:
        """The baseline's predictions under the faults, with a note if it cannot run on them."""
        if not self.findings or self.batch is None:
            return rows.predictions(baseline), ""
        rng, broken, fatal = np.random.default_rng(self.seed), [], []
        for name, finding in self.findings.items():
            series = rows.table.column(name)
            runs = finding.fault != "absent"
            if runs:
                tables = rows.table, self.history, self.batch
                # Other faults move the cells as they are held, which any baseline can take.
                kind = "number" if finding.fault in ("units", "range") else "text"
                cells, history, batch = (table.typed(name, kind) for table in tables)
                column = _replay(cells, finding, history, batch, rng)
                runs = _runs(baseline, rows, column)
            broken.append(column if runs else _typical(self.history.column(name), series))
            fatal += [name] * (not runs)
        note = (
            f"The baseline cannot score the batch at all, because of {quoted(fatal)}. It was "
            "compared with a typical value filled in."
        )
        replayed = replace(rows, table=rows.table.with_columns(broken))
        return replayed.predictions(baseline), note if fatal else ""


def _runs(baseline: Scorer, rows: Labelled, column: pl.Series) -> bool:
    try:
        replace(rows, table=rows.table.with_columns([column])).predictions(baseline)
    except InputError:
        return False
    return True


def _typical(history: pl.Series, like: pl.Series) -> pl.Series:
    """The median, or the most common level, on every row."""
    cells = (history.fill_nan(None) if history.dtype.is_float() else history).drop_nulls()
    if cells.is_empty():
        return like
    value = cells.sort()[len(cells) // 2 :] if cells.dtype.is_numeric() else cells.mode().sort()
    return value[np.zeros(len(like), int)].alias(like.name)


def _replay(
    series: pl.Series,
    finding: Finding,
    history: pl.Series,
    batch: pl.Series,
    rng: np.random.Generator,
) -> pl.Series:
    """The fault that was found, on the share of rows that it was found on, and no more."""
    if finding.fault == "relabelled":
        spelt = (as_codes(side).cast(pl.String) for side in (history, batch))
        by_frequency = [side.drop_nulls().value_counts() for side in spelt]
        old, new = (
            t.sort(t.columns[::-1], descending=True).to_series().to_list() for t in by_frequency
        )
        return _like(
            as_codes(series).cast(pl.String).replace(dict(zip(old, new, strict=False))), series
        )
    if finding.fault in ("units", "range"):
        target = to_values(batch, "number")[0]
        ranks = (
            pl.Series(to_values(series, "number")[0], nan_to_null=True).rank() - 0.5
        ).to_numpy()
        shares = ranks / max(np.count_nonzero(~np.isnan(ranks)), 1)
        target = np.sort(target[~np.isnan(target)])
        mapped = np.interp(shares, np.linspace(0, 1, len(target)), target)
        return pl.Series(series.name, np.where(np.isnan(ranks), np.nan, mapped), nan_to_null=True)
    sources = {
        "missing": lambda: series.clear(1),
        "constant": lambda: batch.drop_nulls().mode().sort()[:1],
        "unseen": lambda: batch.filter(fit_column(as_codes(history))[0].codes(batch) == 0),
    }
    source = sources.get(finding.fault, lambda: batch)()
    drawn = source[rng.integers(len(source), size=len(series))].alias(series.name)
    if finding.fault == "type":
        return drawn
    drawn = _like(drawn, series)
    share = finding.share
    if finding.fault == "missing":  # the fault may have begun in these very rows
        blank = _blank_share(series)
        share = min(share, (_blank_share(batch) - blank) / (1 - blank)) if blank < 1 else 0
    return drawn.zip_with(pl.Series(rng.random(len(series)) < share), series.cast(drawn.dtype))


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
