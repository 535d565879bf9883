"""Features computed from linked tables, by following keys for one or two hops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.arguments import TableLike
from stayfit.errors import InputError, quoted
from stayfit.model.predictors import Predictor
from stayfit.table.schema import Schema
from stayfit.table.table import Table, open_table

MAX_JOINED_ROWS = 50_000_000  # of two linked tables joined; more would not fit in memory


@dataclass(frozen=True)
class Link[Rows: TableLike]:
    """A table whose rows belong to the rows of another, by a key.

    Parameters
    ----------
    table
        A frame, or the path of a file.
    key
        The column that both tables share, a list of such columns, or a dict from the other
        table's name for each to this table's.
    time
        The column that says when each linked row became known. Only rows from before a row's own
        time are then used for it.
    via
        The name of the link that holds the key, for a second hop. By default that is the main
        table if it has the key, and otherwise the link that has it.

    Examples
    --------
    >>> import polars as pl, stayfit
    >>> orders = pl.DataFrame({"customer": [1, 1, 2], "amount": [9.5, 20.0, 3.0]})
    >>> links = {"orders": stayfit.Link(orders, key="customer")}
    """

    table: Rows
    key: str | Sequence[str] | Mapping[str, str] | None = None
    time: str | None = None
    via: str | None = None


@dataclass(frozen=True)
class Hop:
    """One step along a foreign key, from columns ``near`` to columns ``far`` of link ``name``."""

    name: str
    near: tuple[str, ...]
    far: tuple[str, ...]
    time: str | None = None


@dataclass(frozen=True)
class Condition:
    """A test on the rows of the path's table number ``hop``."""

    hop: int
    column: str
    operator: str  # "=" compares text, and "<=" and ">" numbers
    level: str = ""
    limit: float = 0.0

    def __str__(self) -> str:
        value = f'"{self.level}"' if self.operator == "=" else f"{self.limit:.6g}"
        return f"{self.column} {self.operator} {value}"


@dataclass(frozen=True)
class Aggregate:
    """One number per row: a summary of the rows at the end of a path that meet the conditions."""

    path: tuple[Hop, ...]
    function: str  # "exists", "count", or of a column: "sum", "mean", "min", "max", "last"
    column: str = ""
    conditions: tuple[Condition, ...] = ()

    def __str__(self) -> str:
        source = ".".join(filter(None, [*(hop.name for hop in self.path), self.column]))
        where = " and ".join(map(str, self.conditions))
        return f"{self.function}({source}{where and ' where ' + where})"


@dataclass(frozen=True, eq=False)
class Linked(Predictor):
    """Trees on the schema's features, followed by aggregates of linked tables."""

    kind: ClassVar[str] = "linked"
    reads_links: ClassVar[bool] = True
    aggregates: tuple[Aggregate, ...]
    time: str | None  # the main table's column, if a link has a time
    trees: Predictor

    def columns(self, schema: Schema) -> list[str]:
        keys = (name for aggregate in self.aggregates for name in aggregate.path[0].near)
        return list(dict.fromkeys([*schema.names, *keys, *filter(None, [self.time])]))

    def derive(self, table: Table, links: Mapping[str, Any] | None) -> list[pl.Series]:
        """The aggregates, as columns."""
        if not links:
            names = dict.fromkeys(hop.name for each in self.aggregates for hop in each.path)
            raise InputError(f"The model reads the linked table {quoted(names)}. Pass it in links.")
        values = compute_all(self.aggregates, table, as_links(links), self.time)
        return [pl.Series(str(a), v) for a, v in zip(self.aggregates, values.T, strict=True)]

    def encode(self, schema: Schema, table: Table, links: Mapping[str, Any] | None) -> np.ndarray:
        return np.column_stack([schema.encode(table), *self.derive(table, links)])

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.trees.predict(features)

    def check(self, features: int) -> None:
        for aggregate in self.aggregates:
            hops = range(len(aggregate.path))
            keyed = all(0 < len(hop.near) == len(hop.far) for hop in aggregate.path)
            tested = all(condition.hop in hops for condition in aggregate.conditions)
            if not (len(hops) in (1, 2) and keyed and tested):
                raise ValueError("an aggregate follows a path that cannot exist")
        self.trees.check(features + len(self.aggregates))


type LinkLike = Link | TableLike | tuple[object, ...]  # a tuple or a dict holds a Link's fields


def as_links(links: Any) -> dict[str, Link]:
    """Links given as records, dicts, tuples or bare tables, with each table opened."""
    if not isinstance(links, Mapping) or not links:
        raise InputError(
            "links must map a name to each linked table, such as "
            'links={"orders": stayfit.Link(orders, key="customer")}.'
        )
    opened = {}
    for name, link in links.items():
        try:
            if isinstance(link, tuple | list):
                link = Link(*link)
            elif not isinstance(link, Link):
                link = Link(**link) if isinstance(link, Mapping) else Link(link)
        except TypeError as error:
            raise InputError(f'Link "{name}" takes table, key, time and via: {error}') from error
        table = open_table(link.table, f'the linked table "{name}"', allow_empty=True)
        opened[str(name)] = Link(table, link.key, link.time, link.via)
    return opened


class Join:
    """The rows at the end of a path, sorted so that each main row's are one run.

    A run starts at the key's first row and ends before the main row's time, so any aggregate is a
    running total read at the end of the run.
    """

    def __init__(
        self, path: tuple[Hop, ...], main: Table, links: Mapping[str, Link], time: str | None
    ) -> None:
        if absent := [hop.name for hop in path if hop.name not in links]:
            raise InputError(f"The model reads the linked table {quoted(absent)}. Add it to links.")
        self.tables: list[Table] = [links[hop.name].table for hop in path]
        own, group = _key_codes(main, self.tables[0], path[0])
        self.rows = [np.flatnonzero(np.isin(group, own[own >= 0]))]
        if len(path) > 1:
            self.rows = _second_hop(self.rows[0], *self.tables, path[1])
        group = group[self.rows[0]]
        self.timed = time is not None and any(hop.time for hop in path)
        now, known = self._ranks(path, main, str(time)) if self.timed else (1, 0)
        span = 2 + np.max(known, initial=np.max(now, initial=1))
        places = group * span + known
        order = np.argsort(places, kind="stable")
        self.rows = [rows[order] for rows in self.rows]
        self.group = group[order]
        self.start, self.end = np.searchsorted(places[order], [own * span, own * span + now])
        self._numbers: dict[tuple[int, str], np.ndarray] = {}
        self._met: dict[Condition, np.ndarray] = {}

    def _ranks(self, path: tuple[Hop, ...], main: Table, time: str) -> list[np.ndarray]:
        """The main rows' times and the joined rows', as ranks. An unknown time matches nothing."""
        kind = "number" if main.column(time).dtype.is_numeric() else "date"
        steps = zip(path, self.tables, self.rows, strict=True)
        known = np.max([t.values(h.time, kind)[rows] for h, t, rows in steps if h.time], axis=0)
        now = np.nan_to_num(main.values(time, kind), nan=-np.inf)
        ranks = np.unique(np.concatenate([now, known]), return_inverse=True)[1]
        return np.split(ranks, [len(now)])

    def numbers(self, hop: int, column: str) -> np.ndarray:
        """A linked column, for each joined row."""
        if (hop, column) not in self._numbers:
            self._numbers[hop, column] = self.tables[hop].values(column, "number")[self.rows[hop]]
        return self._numbers[hop, column]

    def text(self, hop: int, column: str) -> pl.Series:
        return _as_text(self.tables[hop].column(column)).gather(self.rows[hop])

    def compute(self, aggregate: Aggregate) -> np.ndarray:
        """The aggregate for each main row. A mean, extreme or last value of no rows is NaN."""
        kept = np.ones(len(self.group), bool)
        for condition in aggregate.conditions:
            kept &= self._meets(condition)
        last = len(self.rows) - 1
        values = self.numbers(last, aggregate.column) if aggregate.column else np.zeros(len(kept))
        kept &= ~np.isnan(values)
        seen = np.append(0, np.cumsum(kept))
        count = seen[self.end] - seen[self.start]
        if not aggregate.column:
            return (count if aggregate.function == "count" else count > 0).astype(float)
        running = pl.Series("value", values).filter(pl.Series(kept))
        if aggregate.function != "last":
            step = {"min": pl.Expr.cum_min, "max": pl.Expr.cum_max}.get(
                aggregate.function, pl.Expr.cum_sum
            )
            frame = pl.DataFrame([running, pl.Series("group", self.group[kept])])
            running = frame.select(step(pl.col("value")).over("group")).to_series()
        answer = np.full(len(count), 0.0 if aggregate.function == "sum" else np.nan)
        answer[count > 0] = running.to_numpy()[seen[self.end][count > 0] - 1]
        return answer / np.maximum(count, 1) if aggregate.function == "mean" else answer

    def _meets(self, condition: Condition) -> np.ndarray:
        if condition not in self._met:
            if condition.operator == "=":
                cells = self.text(condition.hop, condition.column)
                met = (cells == condition.level).fill_null(False).to_numpy()
            else:
                compare = np.less_equal if condition.operator == "<=" else np.greater
                met = compare(self.numbers(condition.hop, condition.column), condition.limit)
            self._met[condition] = met
        return self._met[condition]


def compute_all(
    aggregates: Sequence[Aggregate], main: Table, links: Mapping[str, Link], time: str | None
) -> np.ndarray:
    """Rows × aggregates."""
    joins = {path: Join(path, main, links, time) for path in {a.path for a in aggregates}}
    columns = [joins[aggregate.path].compute(aggregate) for aggregate in aggregates]
    return np.reshape(columns, (len(aggregates), len(main))).T


def _as_text(series: pl.Series) -> pl.Series:
    """Cells as text, so that 7, 7.0 and "7" are one key."""
    if series.dtype.is_float():
        return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if series.dtype == pl.Datetime:
        series = series.dt.replace_time_zone(None).dt.cast_time_unit("us")
        return series.cast(pl.String).str.strip_suffix(" 00:00:00.000000")
    return series.cast(pl.String)


def _key_codes(near: Table, far: Table, hop: Hop) -> list[np.ndarray]:
    """One integer per key for the rows of both tables, and -1 where a key is missing."""
    why = f'the key of link "{hop.name}"'
    pairs = zip(near.require(hop.near, why), far.require(hop.far, why), strict=True)
    keys = pl.DataFrame(
        pl.concat([_as_text(near.column(a)), _as_text(far.column(b))]).alias(str(position))
        for position, (a, b) in enumerate(pairs)
    )
    joined = pl.concat_str(pl.all(), separator="\x00")
    codes = keys.select(joined.rank("dense").cast(pl.Int64).fill_null(-1)).to_series()
    return np.split(codes.to_numpy(), [len(near)])


def _second_hop(rows: np.ndarray, near: Table, far: Table, hop: Hop) -> list[np.ndarray]:
    """The pairs of a row among `rows` of one table and a row of the next that share a key."""
    own, other = _key_codes(near, far, hop)
    rows = rows[own[rows] >= 0]
    order = np.argsort(other, kind="stable")
    start, end = np.searchsorted(other[order], [own[rows], own[rows] + 1])
    sizes = end - start
    if sizes.sum() > MAX_JOINED_ROWS:
        raise InputError(
            f'Link "{hop.name}" joins to {sizes.sum():,} rows; the limit is {MAX_JOINED_ROWS:,}. '
            "Use a key that matches fewer rows."
        )
    within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return [np.repeat(rows, sizes), order[np.repeat(start, sizes) + within]]
