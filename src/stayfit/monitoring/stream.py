"""The rows that a model has scored, read a file at a time and gathered by period."""

import glob
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.arguments import TableLike
from stayfit.errors import InputError, quoted
from stayfit.learning.labelled import weights_of
from stayfit.learning.splits import evenly
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.monitoring.deployment import Deployment
from stayfit.monitoring.periods import PeriodKey, PeriodRows, group_rows, period_starts
from stayfit.monitoring.unreadable import score_anyway
from stayfit.table.cells import fold, partition
from stayfit.table.reading import PARQUET, WORKBOOK
from stayfit.table.table import File, Table, open_table
from stayfit.table.times import times_of

SAMPLE_ROWS = 4_000  # of a period, whose cells are kept to check its columns
MAX_PERIODS = 2_000
_SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET, *WORKBOOK)


@dataclass(frozen=True, eq=False)
class Period:
    """A few numbers for each row, and the cells of a sample. A missing label is NaN."""

    key: PeriodKey
    predictions: Predictions
    y: np.ndarray
    weight: np.ndarray | None
    domains: np.ndarray  # each row's position among the stream's domains
    cells: pl.DataFrame
    sampled: np.ndarray  # the positions of the rows in ``cells``
    unreadable: dict[str, str] = field(default_factory=dict)  # columns that stop the model, and why

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weighs_nothing(self) -> bool:
        """Whether the rows have weights, and all are zero."""
        return self.weight is not None and not self.weight.any()

    def labels(self, rows: np.ndarray, outcome: Outcome) -> np.ndarray:
        """The targets of some labelled rows: positions of classes, or numbers."""
        return self.y[rows].astype(int) if outcome.classes else self.y[rows]

    def weights(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weight is None else self.weight[rows]

    def take(self, rows: np.ndarray) -> Period:
        """Some rows, without a sample of their cells."""
        own = self.predictions.take(rows), self.y[rows], self.weights(rows), self.domains[rows]
        return Period(self.key, *own, self.cells.clear(), rows[:0], self.unreadable)

    def followed_by(self, other: Period) -> Period:
        """Both parts, with a sample in which each has its share."""

        def share_of(part: Period) -> np.ndarray:
            size = math.ceil(SAMPLE_ROWS * len(part) / (len(self) + len(other)))
            return evenly(np.arange(len(part.cells)), size)

        first, second = share_of(self), share_of(other)
        scores = np.concatenate([self.predictions.scores, other.predictions.scores])
        decided = np.append(self.predictions.decided, other.predictions.decided)
        weight = None
        if self.weight is not None and other.weight is not None:
            weight = np.append(self.weight, other.weight)
        return Period(
            self.key,
            replace(self.predictions, scores=scores, decided=decided),
            np.append(self.y, other.y),
            weight,
            np.append(self.domains, other.domains),
            pl.concat([self.cells[first], other.cells[second]], how="diagonal_relaxed"),
            np.append(self.sampled[first], len(self) + other.sampled[second]),
            self.unreadable | other.unreadable,
        )


def files_of(data: TableLike) -> list[TableLike]:
    """The files in a folder or of a glob, by name. Any other table is one."""
    given = File(Path(data)) if isinstance(data, str | os.PathLike) else data
    if not isinstance(given, File) or given.path.is_file():
        return [given]
    if given.path.is_dir():
        paths = [p for p in given.path.iterdir() if p.suffix.lower() in _SUFFIXES]
    else:
        paths = [Path(name) for name in glob.glob(str(given.path), recursive=True)]  # noqa: PTH207
    paths = [path for path in paths if path.is_file() and not path.name.startswith((".", "~$"))]
    if not paths:
        raise InputError(
            f"There is no file, and no table in a folder, at {given.path}. Check the path."
        )
    return [replace(given, path=path) for path in sorted(paths, key=_naturally)]


def read_periods(
    files: Sequence[TableLike], deployment: Deployment, every: str | float | None
) -> tuple[list[Period], list[str]]:
    """The periods in order, and the domains' names. Without ``every``, each file is a period."""
    periods: dict[PeriodKey, Period] = {}
    starts: dict[PeriodKey, Any] = {}  # by which the periods are sorted
    domains: dict[str, tuple[int, str]] = {}
    spellings: dict[str, str] = {}
    for table in _tables(files, deployment):
        if every is None:
            name = table.file.path.name if table.file else "all"
            groups = [(table.name if name in periods else name, np.arange(len(table)))]
            starts[groups[0][0]] = _middle_time(table, deployment.roles.time)
        else:
            groups = group_rows(period_starts(table, deployment.roles.time, every))
            starts |= {key: key for key, _ in groups}
        if len(starts) > MAX_PERIODS:
            raise InputError(f"That makes over {MAX_PERIODS:,} periods. Give a longer every.")
        for part in _parts(table, groups, deployment, domains):
            part = replace(part, cells=_respelt(part.cells, spellings))
            periods[part.key] = periods[part.key].followed_by(part) if part.key in periods else part
    keys = periods if None in starts.values() else sorted(periods, key=lambda key: starts[key])
    return [periods[key] for key in keys], [name for _, name in domains.values()]


def _tables(files: Sequence[TableLike], deployment: Deployment) -> Iterator[Table]:
    """Each file that has rows. Only the target may come and go, since labels arrive late."""
    first: tuple[str, dict[str, str]] | None = None
    target = fold(deployment.roles.target)
    for file in files:
        table = open_table(file, kinds=deployment.kinds, allow_empty=len(files) > 1)
        deployment.require_roles(table)
        names = {fold(name): name for name in table.names if fold(name) != target}
        first = first or (table.name, names)
        if odd := [(first[1] | names)[key] for key in sorted(first[1].keys() ^ names.keys())]:
            raise InputError(
                f"{table.name} and {first[0]} have other columns: only one has {quoted(odd)}. "
                "The files of one table must have the same."
            )
        if len(table):
            yield table


def _parts(
    table: Table,
    groups: Sequence[PeriodRows],
    deployment: Deployment,
    domains: dict[str, tuple[int, str]],
) -> Iterator[Period]:
    """What one file holds of each period."""
    model, roles = deployment.model, deployment.roles
    try:
        whole = model.predict(table)
    except InputError:  # each period is then scored alone, so that one's fault spoils no other
        whole = None
    target = table.find(str(roles.target))
    y = model.outcome.encode(table, target) if target else np.full(len(table), np.nan)
    weight = _weights(table, roles.weight)
    codes = _domain_codes(table, roles.domain, domains)
    cells = table.frame.drop(target) if target else table.frame
    for key, rows in groups:
        if whole is None:
            found, unreadable = score_anyway(deployment, table.take(rows))
        else:
            found, unreadable = whole.take(rows), {}
        own = y[rows], None if weight is None else weight[rows], codes[rows]
        sample = evenly(np.arange(len(rows)), SAMPLE_ROWS)
        yield Period(key, found, *own, cells[rows[sample]], sample, unreadable)


def _weights(table: Table, name: str | None) -> np.ndarray | None:
    """The weights on their own scale, which the files of one period share."""
    if name is None or not table.find(name):
        return None
    weights = table.values(name, "number")
    return weights_of(table, name) * weights.mean() if weights.any() else weights


def _domain_codes(table: Table, name: str | None, known: dict[str, tuple[int, str]]) -> np.ndarray:
    """Each row's position among the ``known`` domains, to which new ones are added."""
    if name is None or not table.find(name):
        return np.zeros(len(table), np.int32)
    names, codes = partition(table.column(name))
    places = [known.setdefault(fold(each), (len(known), each))[0] for each in names]
    return np.array(places, np.int32)[codes]


def _respelt(cells: pl.DataFrame, spellings: dict[str, str]) -> pl.DataFrame:
    """The cells under the names that the first file gave them, unless that confuses two."""
    if len(set(map(fold, cells.columns))) < cells.width:
        return cells
    return cells.rename({name: spellings.setdefault(fold(name), name) for name in cells.columns})


def _middle_time(table: Table, time: str | None) -> float | None:
    """Where a file lies in time, if it tells. Names such as "feb" and "jan" do not."""
    with suppress(InputError):
        return float(np.median(times_of(table, time))) if time else None
    return None


def _naturally(path: Path) -> list[tuple[int, str]]:
    """So that day 10 comes after day 9."""
    return [
        (len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", str(path))
    ]
