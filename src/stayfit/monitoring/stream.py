"""The rows that a model has scored, read a file at a time and gathered by period."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted
from stayfit.learning.labelled import weights_of
from stayfit.learning.splits import evenly
from stayfit.model.predictions import Predictions
from stayfit.monitoring.periods import group_rows, period_starts
from stayfit.monitoring.unreadable import score_anyway
from stayfit.monitoring.watched import Watched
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

    key: Any
    model: Predictions
    y: np.ndarray
    weight: np.ndarray | None
    domains: np.ndarray  # each row's position among the stream's domains
    cells: pl.DataFrame
    sampled: np.ndarray  # the positions of the rows in ``cells``
    unreadable: dict[str, str] = field(default_factory=dict)  # columns that stop the model, and why

    def __len__(self) -> int:
        return len(self.y)

    def followed_by(self, other: Period) -> Period:
        """Both parts, with a sample in which each has its share."""
        count = len(self) + len(other)
        sizes = [-(-SAMPLE_ROWS * len(part) // count) for part in (self, other)]
        first, second = (
            evenly(np.arange(len(p.cells)), n) for p, n in zip((self, other), sizes, strict=True)
        )
        scores = np.concatenate([self.model.scores, other.model.scores])
        weighted = self.weight is not None and other.weight is not None
        return Period(
            self.key,
            replace(
                self.model,
                scores=scores,
                decided=np.append(self.model.decided, other.model.decided),
            ),
            np.append(self.y, other.y),
            np.append(np.asarray(self.weight), np.asarray(other.weight)) if weighted else None,
            np.append(self.domains, other.domains),
            pl.concat([self.cells[first], other.cells[second]], how="diagonal_relaxed"),
            np.append(self.sampled[first], len(self) + other.sampled[second]),
            self.unreadable | other.unreadable,
        )


def files_of(data: Any) -> list[Any]:
    """The files in a folder or of a glob, by name. Any other table is one."""
    given = (
        data
        if isinstance(data, File)
        else File(Path(data))
        if isinstance(data, str | os.PathLike)
        else None
    )
    if given is None or given.path.is_file():
        return [data]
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
    files: Sequence[Any], watched: Watched, every: Any
) -> tuple[list[Period], list[str]]:
    """The periods in order, and the domains' names. Without ``every``, each file is a period."""
    periods: dict[Any, Period] = {}
    starts: dict[Any, Any] = {}
    domains: dict[str, tuple[int, str]] = {}
    spellings: dict[str, str] = {}
    for table in _tables(files, watched):
        if every is None:
            name = table.file.path.name if table.file else "all"
            groups = [(table.name if name in periods else name, np.arange(len(table)))]
            starts[groups[0][0]] = _middle_time(table, watched.roles.time)
        else:
            groups = group_rows(period_starts(table, watched.roles.time, every))
            starts |= {key: key for key, _ in groups}
        if len(starts) > MAX_PERIODS:
            raise InputError(f"That makes over {MAX_PERIODS:,} periods. Give a longer every.")
        for part in _parts(table, groups, watched, domains):
            part = replace(part, cells=_respelt(part.cells, spellings))
            periods[part.key] = periods[part.key].followed_by(part) if part.key in periods else part
    keys = periods if None in starts.values() else sorted(periods, key=lambda key: starts[key])
    return [periods[key] for key in keys], [name for _, name in domains.values()]


def _tables(files: Sequence[Any], watched: Watched) -> Iterator[Table]:
    """Each file that has rows. Only the target may come and go, since labels arrive late."""
    first: tuple[str, dict[str, str]] | None = None
    target = fold(watched.roles.target)
    for file in files:
        table = open_table(file, kinds=watched.kinds, allow_empty=len(files) > 1)
        watched.require_roles(table)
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
    groups: Sequence[tuple[Any, np.ndarray]],
    watched: Watched,
    domains: dict[str, tuple[int, str]],
) -> Iterator[Period]:
    """What one file holds of each period."""
    model, roles = watched.model, watched.roles
    try:
        whole = model.predict(table)
    except InputError:  # each period is then scored alone, so that one's fault spoils no other
        whole = None
    target = table.find(str(roles.target))
    y = model.outcome.encode(table, target) if target else np.full(len(table), np.nan)
    weight, codes = _weights(table, roles.weight), _domain_codes(table, roles.domain, domains)
    cells = table.frame.drop(target) if target else table.frame
    for key, rows in groups:
        found, stopped = (
            score_anyway(watched, table.take(rows)) if whole is None else (whole.take(rows), {})
        )
        own = y[rows], None if weight is None else weight[rows], codes[rows]
        sample = evenly(np.arange(len(rows)), SAMPLE_ROWS)
        yield Period(key, found, *own, cells[rows[sample]], sample, stopped)


def _weights(table: Table, name: str | None) -> np.ndarray | None:
    """The weights on their own scale, which the files of one period share."""
    if name is None or not table.find(name):
        return None
    return weights_of(table, name) * table.values(name, "number").mean()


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
