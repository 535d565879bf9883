"""The rows that a model has scored, read a file at a time and gathered by period."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted
from stayfit.evaluation.baseline import Judged
from stayfit.learning.labelled import weights_of
from stayfit.learning.splits import evenly
from stayfit.model.predictions import Predictions
from stayfit.monitoring.periods import group_rows, period_starts
from stayfit.options import Roles
from stayfit.table.cells import fold, partition, to_values
from stayfit.table.reading import PARQUET, WORKBOOK
from stayfit.table.table import File, Table, open_table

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

    def followed_by(self, other: "Period") -> "Period":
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
    files: Sequence[Any], model: Judged, roles: Roles, every: Any
) -> tuple[list[Period], list[str]]:
    """The periods in order, and the domains' names. Without ``every``, each file is a period."""
    periods: dict[Any, Period] = {}
    domains: dict[str, tuple[int, str]] = {}
    for table in _tables(files, model, roles):
        if every is None:
            groups = [(table.file.path.name if table.file else "all", np.arange(len(table)))]
            groups = [(table.name, groups[0][1])] if groups[0][0] in periods else groups
        else:
            groups = group_rows(period_starts(table, roles.time, every))
        if len(groups) + len(periods) > MAX_PERIODS + len(periods.keys() & dict(groups)):
            raise InputError(f"That makes over {MAX_PERIODS:,} periods. Give a longer every.")
        whole = _score(table, model, roles, domains)
        for key, rows in groups:
            sample = evenly(np.arange(len(rows)), SAMPLE_ROWS)
            weight = None if whole.weight is None else whole.weight[rows]
            own = whole.model.take(rows), whole.y[rows], weight, whole.domains[rows]
            stopped = {
                n: why for n, why in whole.unreadable.items() if _stops(model, table.take(rows), n)
            }
            part = Period(key, *own, whole.cells[rows[sample]], sample, stopped)
            periods[key] = periods[key].followed_by(part) if key in periods else part
    ordered = periods.values() if every is None else (periods[key] for key in sorted(periods))
    return [*ordered], [name for _, name in domains.values()]


def _tables(files: Sequence[Any], model: Judged, roles: Roles) -> Iterator[Table]:
    """Each file that has rows. Only the target may come and go, since labels arrive late."""
    first: tuple[str, dict[str, str]] | None = None
    for file in files:
        table = open_table(file, kinds=model.scorer.kinds, allow_empty=len(files) > 1)
        names = {fold(name): name for name in table.names if fold(name) != fold(roles.target)}
        first = first or (table.name, names)
        if odd := [(first[1] | names)[key] for key in sorted(first[1].keys() ^ names.keys())]:
            raise InputError(
                f"{table.name} and {first[0]} have other columns: only one has {quoted(odd)}. "
                "The files of one table must have the same."
            )
        if len(table):
            yield table


def _score(
    table: Table, model: Judged, roles: Roles, domains: dict[str, tuple[int, str]]
) -> Period:
    """A whole file as one period. A column that would stop the model is scored as blank."""
    own, unreadable = model.scorer.own, {}
    try:
        found = model.predict(table)
    except InputError:
        names = own.schema.names if own else []
        unreadable = {name: why for name in names if (why := _stops(model, table, name))}
        if len(unreadable) in (0, len(names)):
            raise
        found = model.predict(table.with_columns([_readable(model, table, n) for n in unreadable]))
    target = table.find(str(roles.target))
    y = model.outcome.encode(table, target) if target else np.full(len(table), np.nan)
    weight = weights_of(table, roles.weight) if roles.weight and table.find(roles.weight) else None
    codes = np.zeros(len(table), np.int32)
    if roles.domain and table.find(roles.domain):
        names, codes = partition(table.column(roles.domain))
        places = [domains.setdefault(fold(name), (len(domains), name))[0] for name in names]
        codes = np.array(places, np.int32)[codes]
    cells = table.frame.drop(target) if target else table.frame
    return Period("", found, y, weight, codes, cells, np.arange(len(table)), unreadable)


def _stops(model: Judged, table: Table, name: str) -> str:
    """Why a stayfit model cannot read a column, or nothing."""
    assert model.scorer.own is not None
    try:
        model.scorer.own.schema.select([name]).encode(table)
    except InputError as error:
        return str(error)
    return ""


def _readable(model: Judged, table: Table, name: str) -> pl.Series:
    """A column without the cells that the model cannot read."""
    kind, spelt = model.scorer.kinds[name], table.find(name)
    if spelt is None or kind != "number":
        return pl.Series(spelt or name, [None] * len(table))
    return pl.Series(spelt, to_values(table.typed(name, kind), kind)[0], nan_to_null=True)


def _naturally(path: Path) -> list[tuple[int, str]]:
    """So that day 10 comes after day 9."""
    return [
        (len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", str(path))
    ]
