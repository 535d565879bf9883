"""The blocks that a result lists to describe itself. All text in them is plain text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

Status = Literal["pass", "fail", "inconclusive", "neutral"]
type Numbers = Sequence[Any] | np.ndarray | pl.Series


@dataclass(frozen=True)
class Verdict:
    """What was found, and what to do next. It opens a report."""

    status: Status
    headline: str
    detail: str = ""
    advice: str = ""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph. A warning stands out, and a footnote steps back."""

    text: str
    tone: Literal["plain", "warning", "footnote"] = "plain"


@dataclass(frozen=True)
class Code:
    """Text whose spacing matters, such as a command or a query."""

    text: str


@dataclass(frozen=True)
class Facts:
    """A few headline figures, by label."""

    figures: Mapping[str, object]


@dataclass(frozen=True)
class Grid:
    """A table, as rows that map each heading to a cell. Rows past ``most`` are only counted."""

    rows: Sequence[Mapping[str, object]]
    title: str = ""
    percent: Sequence[str] = ()  # the headings whose cells are shares
    most: int = 60

    @property
    def headings(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    @property
    def numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[heading], str) for row in self.rows[: self.most])
            for heading in self.headings
        ]

    @property
    def cells(self) -> list[list[str]]:
        rows = self.rows[: self.most]
        fine = {h for row in rows for h, v in row.items() if len(show(v).partition(".")[2]) >= 4}
        return [
            [show(v, percent=h in self.percent, aligned=h in fine) for h, v in row.items()]
            for row in rows
        ]

    @property
    def remainder(self) -> str:
        hidden = len(self.rows) - self.most
        return f"… and {hidden:,} more" if hidden > 0 else ""


@dataclass(frozen=True)
class Bars:
    """Horizontal bars: for each label, one bar per series. Values may be negative.

    Of two series the first is grey, for the old or the expected, and the second is coloured.
    """

    title: str
    labels: Sequence[str]
    series: Mapping[str, Numbers]
    percent: bool = False
    caption: str = ""


@dataclass(frozen=True)
class Histogram:
    """Two distributions over the same labelled bins, overlaid: the old, then the new."""

    title: str
    labels: Sequence[str]
    series: Mapping[str, Numbers]
    caption: str = ""
    anchor: str = ""  # by which a link finds it


@dataclass(frozen=True)
class Heat:
    """A row of cells for each name, shaded from 0 to 1 or flagged, and linked to an anchor."""

    labels: Sequence[str]  # of the cells
    shades: Mapping[str, Sequence[float]]
    flagged: Mapping[str, Sequence[bool]]
    anchors: Mapping[str, str]
    caption: str = ""


@dataclass(frozen=True)
class Trace:
    """One named set of points in a plot."""

    name: str
    x: Numbers
    y: Numbers
    style: Literal["line", "points", "both", "dashed", "mark", "area"] = "line"
    muted: bool = False


@dataclass(frozen=True)
class Plot:
    """Lines and points on two numeric axes. ``bands`` shades ranges of x."""

    title: str
    x_label: str
    y_label: str
    traces: Sequence[Trace]
    bands: Sequence[tuple[float, float]] = ()
    percent: Literal["", "x", "y", "xy"] = ""
    caption: str = ""
    dates: bool = False  # whether x is seconds since 1970


@dataclass(frozen=True)
class Tree:
    """A node with its label, a note beside it, and any number of branches.

    Users' pickles of rule estimators name this class, so it keeps its name and its module.
    """

    label: str
    note: str = ""
    branches: Sequence[Tree] = field(default_factory=tuple)


Figure = Bars | Histogram | Plot
Block = Verdict | Heading | Text | Code | Facts | Grid | Figure | Heat | Tree


def show(value: Any, *, percent: bool = False, aligned: bool = False) -> str:
    """A value as a reader wants it: about four digits, and nothing for a missing one."""
    value = value.item() if hasattr(value, "item") else value
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return str(value)
    if percent:
        return f"{value:.2%}" if 0 < abs(value) < 0.01 else f"{value:.1%}"
    if isinstance(value, int) or 999.95 <= abs(value) < 1e18:
        return f"{value:,.0f}"
    if 1e-9 <= abs(value) < 1e-3:  # three digits, written out
        return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"
    padded = 0.01 <= abs(value) < 1 and (aligned or round(value, 2) != value)
    return f"{value:.4f}" if padded else f"{value:.4g}"
