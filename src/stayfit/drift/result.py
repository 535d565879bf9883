"""The result of ``check_drift``, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, ClassVar

import polars as pl

from stayfit.drift.finding import Fault
from stayfit.drift.leads import Lead
from stayfit.drift.scan import Scan
from stayfit.drift.statistics import psi
from stayfit.errors import quoted
from stayfit.report.blocks import Bars, Block, Grid, Heading, Histogram, Text, Verdict, show
from stayfit.report.result import Result
from stayfit.table.profile import ColumnProfile

PICTURED, PICTURED_MOVED = 24, 4  # the most columns with a fault, and without, that get a chart

_TABLE = pl.Schema(
    {
        **dict.fromkeys(("column", "decision", "reason", "fault"), pl.String),
        **dict.fromkeys(("statistic", "p_value", "psi", "effect", "relevance"), pl.Float64),
        **dict.fromkeys(("missing_before", "missing_now"), pl.Float64),
        "lead": pl.String,
        **dict.fromkeys(("expected_low", "expected_high", "correlation"), pl.Float64),
    }
)


@dataclass(frozen=True, eq=False)
class ColumnDecision:
    """All that is known of one column."""

    old: ColumnProfile
    scan: Scan | None
    consistent: bool
    finding: Fault | None
    leads: Sequence[Lead]
    decision: str = ""
    reason: str = ""

    @property
    def name(self) -> str:
        return self.old.column.name

    def decided(self, decision: str, reason: str) -> ColumnDecision:
        return replace(self, decision=decision, reason=reason)


@dataclass(frozen=True, repr=False, eq=False)
class Drift(Result):
    """Which columns are safe to use on a batch.

    Attributes
    ----------
    kept, dropped
        The final set of columns, and those removed from it.
    consistent, differential
        The columns whose distribution is unchanged, and the others.
    table
        A row per column, those of most concern first, with its decision and the reason.
    """

    title: ClassVar[str] = "Drift check"
    kept: list[str]
    dropped: list[str]
    consistent: list[str]
    differential: list[str]
    table: pl.DataFrame
    reference_rows: int
    batch_rows: int
    _rulings: Sequence[ColumnDecision]

    @property
    def findings(self) -> dict[str, Fault]:
        """The faults of the dropped columns."""
        return {r.name: r.finding for r in self._rulings if r.finding and r.decision == "drop"}

    @property
    def doubts(self) -> dict[str, str]:
        """The reasons of the columns that are kept in spite of a fault, or of unreadable cells."""
        kept = (r for r in self._rulings if r.decision == "keep")
        return {r.name: r.reason for r in kept if r.finding or (r.scan and r.scan.unread)}

    def summary(self) -> list[Block]:
        return [self._verdict(), self.concerns()]

    def blocks(self) -> list[Block]:
        return [self._verdict(), *self.pictures(), Heading("Every column"), *self.listing()]

    def concerns(self) -> Grid:
        """The columns that are dropped, or kept in spite of a fault."""
        named = pl.col("column").is_in([*self.dropped, *self.doubts])
        listed = self.table.filter(named | pl.col("fault").is_not_null())
        return Grid(listed.select("column", "decision", "reason").to_dicts(), most=20)

    def pictures(self) -> list[Block]:
        """The old and new distribution of each faulty column, and of those that moved most."""
        ranked = sorted(self._rulings, key=_concern)
        faulty = [ruling for ruling in ranked if ruling.finding][:PICTURED]
        moved = [r for r in ranked if not (r.finding or r.consistent or r.old.flaw)]
        names = [ruling.name for ruling in self._rulings]
        shown = faulty + moved[: max(PICTURED_MOVED - len(faulty), 1)]
        figures = [figure for ruling in shown for figure in _figures(ruling, names)]
        return figures or [Text("No column has moved.")]

    def distribution(self, name: str) -> Histogram:
        """One column's old and new distribution."""
        return _histogram(next(ruling for ruling in self._rulings if ruling.name == name))

    def listing(self) -> list[Block]:
        """Every column's decision, with its reason."""
        rows = self.table.select("column", "decision", "reason", "effect", PSI="psi").to_dicts()
        return [
            Grid(rows, most=200),
            Text(
                f"{self.batch_rows:,} new rows against {self.reference_rows:,}. The effect is the "
                "largest gap between the two distributions, from 0 to 1. PSI is the population "
                "stability index. A column that has moved is kept unless it looks broken.",
                "footnote",
            ),
        ]

    def _verdict(self) -> Verdict:
        moved = len(set(self.differential) & set(self.kept))
        detail = f"Kept: {len(self.kept):,} columns, {moved:,} of which have moved."
        if self.doubts and not self.dropped:
            advice = "Look at each reason below before you score the batch."
            return Verdict(
                "inconclusive", f"Kept, but in doubt: {quoted(self.doubts)}", detail, advice
            )
        if not self.dropped:
            unread = any(ruling.finding for ruling in self._rulings)
            headline = "The model's columns are sound" if unread else "No column is broken"
            return Verdict("pass", headline, detail, "Score the batch.")
        advice = "Repair the feed, or retrain without what broke: stayfit refresh does that."
        return Verdict("fail", f"Dropped: {quoted(self.dropped)}", detail, advice)


def collect(
    rulings: Sequence[ColumnDecision], added: Sequence[str], rows: int, batch_rows: int
) -> Drift:
    """The result, from each column's ruling and the names that only the batch has."""
    names = [ruling.name for ruling in rulings]
    table = [_row(ruling, names) for ruling in sorted(rulings, key=_concern)]
    reason = "only in the batch, so no model was trained on it"
    table += [{"column": name, "decision": "ignore", "reason": reason} for name in added]
    return Drift(
        kept=[ruling.name for ruling in rulings if ruling.decision == "keep"],
        dropped=[ruling.name for ruling in rulings if ruling.decision == "drop"],
        consistent=[ruling.name for ruling in rulings if ruling.consistent],
        differential=[ruling.name for ruling in rulings if not ruling.consistent],
        table=pl.DataFrame(table, _TABLE),
        reference_rows=rows,
        batch_rows=batch_rows,
        _rulings=rulings,
    )


def _concern(ruling: ColumnDecision) -> tuple[bool, bool, float]:
    return ruling.decision != "drop", not ruling.finding, -ruling.scan.effect if ruling.scan else -1


def _row(ruling: ColumnDecision, names: Sequence[str]) -> dict[str, Any]:
    old, scan = ruling.old, ruling.scan
    row: dict[str, Any] = {"column": ruling.name, "decision": ruling.decision}
    row |= {"reason": ruling.reason, "fault": ruling.finding and ruling.finding.fault}
    row |= {"relevance": old.relevance, "missing_before": float(old.shares[-1])}
    if scan:
        row |= {"statistic": scan.statistic, "p_value": scan.p_value, "effect": scan.effect}
        row |= {
            "psi": psi(old.shares, scan.seen.shares),
            "missing_now": float(scan.seen.shares[-1]),
        }
    for lead in ruling.leads[:1]:
        row |= {"lead": names[lead.partner], "correlation": lead.observed}
        row |= {"expected_low": min(lead.low, lead.expected), "expected_high": lead.high}
    return row


def _histogram(ruling: ColumnDecision) -> Histogram:
    old = ruling.old.shares
    new = ruling.scan.seen.shares if ruling.scan else old * 0
    used = old + new > 0
    labels = [label for label, keep in zip(_bin_labels(ruling.old), used, strict=True) if keep]
    title = f"{ruling.name}: {'dropped' if ruling.decision == 'drop' else 'kept'}"
    caption = ruling.reason[:1].upper() + ruling.reason[1:]
    return Histogram(title, labels, {"before": old[used], "now": new[used]}, caption)


def _figures(ruling: ColumnDecision, names: Sequence[str]) -> list[Block]:
    figures: list[Block] = [_histogram(ruling)]
    if ruling.finding and ruling.leads:
        leads = ruling.leads
        ranges = [f"{names[x.partner]} ({x.expected:.2f} to {x.high:.2f})" for x in leads]
        series = {"least expected": [x.expected for x in leads], "now": [x.observed for x in leads]}
        caption = "Correlation with each lead. The expected range is in brackets."
        figures.append(Bars(f"{ruling.name}: its relations", ranges, series, caption=caption))
    return figures


def _bin_labels(profile: ColumnProfile) -> list[str]:
    kind = profile.column.kind
    if kind == "text":
        return [
            *profile.column.levels[: len(profile.counts) - 3],
            "other",
            "rare or new",
            "missing",
        ]
    if kind == "boolean" and profile.edges:
        return ["no", "yes", "missing"]
    edges = [
        f"{datetime.fromtimestamp(edge, UTC):%y-%m-%d}" if kind == "date" else show(edge)
        for edge in profile.edges
    ]
    return [*(f"≤ {edge}" for edge in edges), f"> {edges[-1]}" if edges else "any", "missing"]
