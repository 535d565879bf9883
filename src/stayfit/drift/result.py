"""The result of ``check_drift``, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar, Literal

import polars as pl

from stayfit.drift.fault import Fault
from stayfit.drift.partners import Partner
from stayfit.drift.scan import Scan
from stayfit.drift.statistics import psi
from stayfit.errors import quoted
from stayfit.report.blocks import Bars, Block, Grid, Heading, Histogram, Text, Verdict, show
from stayfit.report.result import Result
from stayfit.table.profile import ColumnProfile

type Decision = Literal["keep", "drop", "ignore"]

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
class ColumnCheck:
    """All that is known of one column."""

    old: ColumnProfile
    scan: Scan | None
    consistent: bool
    fault: Fault | None
    partners: Sequence[Partner]
    decision: Decision = "keep"
    reason: str = ""

    @property
    def name(self) -> str:
        return self.old.column.name


@dataclass(frozen=True, repr=False, eq=False)
class Drift(Result):
    """Which columns are safe to use on a batch.

    Attributes
    ----------
    kept, dropped
        The final set of columns, and those removed from it.
    consistent, differential
        The columns whose distribution is unchanged, and the others.
    suspects
        The columns that are kept in spite of a sign of a fault, each with its reason.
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
    _checks: Sequence[ColumnCheck]

    @property
    def faults(self) -> dict[str, Fault]:
        """The faults of the dropped columns."""
        return {r.name: r.fault for r in self._checks if r.fault and r.decision == "drop"}

    @property
    def suspects(self) -> dict[str, str]:
        """The reasons of the columns that are kept in spite of a fault, or of unreadable cells."""
        kept = (r for r in self._checks if r.decision == "keep")
        return {r.name: r.reason for r in kept if r.fault or (r.scan and r.scan.unread)}

    def summary(self) -> list[Block]:
        return [self._verdict(), self.concerns()]

    def blocks(self) -> list[Block]:
        return [self._verdict(), *self.pictures(), Heading("Every column"), *self.listing()]

    def concerns(self) -> Grid:
        """The columns that are dropped, or kept in spite of a fault."""
        named = pl.col("column").is_in([*self.dropped, *self.suspects])
        listed = self.table.filter(named | pl.col("fault").is_not_null())
        return Grid(listed.select("column", "decision", "reason").to_dicts(), most=20)

    def pictures(self) -> list[Block]:
        """The old and new distribution of each faulty column, and of those that moved most."""
        ranked = sorted(self._checks, key=_concern)
        faulty = [check for check in ranked if check.fault][:PICTURED]
        moved = [r for r in ranked if not (r.fault or r.consistent or r.old.flaw)]
        names = [check.name for check in self._checks]
        shown = faulty + moved[: max(PICTURED_MOVED - len(faulty), 1)]
        figures = [figure for check in shown for figure in _figures(check, names)]
        return figures or [Text("No column has moved.")]

    def distribution(self, name: str) -> Histogram:
        """One column's old and new distribution."""
        return _histogram(next(check for check in self._checks if check.name == name))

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
        if self.suspects and not self.dropped:
            advice = "Look at each reason below before you score the batch."
            return Verdict(
                "inconclusive", f"Kept, but suspect: {quoted(self.suspects)}", detail, advice
            )
        if not self.dropped:
            unread = any(check.fault for check in self._checks)
            headline = "The model's columns are sound" if unread else "No column is broken"
            return Verdict("pass", headline, detail, "Score the batch.")
        advice = "Repair the feed, or retrain without what broke: stayfit refresh does that."
        return Verdict("fail", f"Dropped: {quoted(self.dropped)}", detail, advice)


def collect(
    checks: Sequence[ColumnCheck], added: Sequence[str], rows: int, batch_rows: int
) -> Drift:
    """The result, from each column's check and the names that only the batch has."""
    names = [check.name for check in checks]
    table = [_row(check, names) for check in sorted(checks, key=_concern)]
    reason = "only in the batch, so no model was trained on it"
    table += [{"column": name, "decision": "ignore", "reason": reason} for name in added]
    return Drift(
        kept=[check.name for check in checks if check.decision == "keep"],
        dropped=[check.name for check in checks if check.decision == "drop"],
        consistent=[check.name for check in checks if check.consistent],
        differential=[check.name for check in checks if not check.consistent],
        table=pl.DataFrame(table, _TABLE),
        reference_rows=rows,
        batch_rows=batch_rows,
        _checks=checks,
    )


def _concern(check: ColumnCheck) -> tuple[bool, bool, float]:
    """Sorts the dropped columns first, then the other faulty ones, then by how far they moved."""
    return check.decision != "drop", not check.fault, -check.scan.effect if check.scan else -1


def _row(check: ColumnCheck, names: Sequence[str]) -> dict[str, object]:
    old, scan = check.old, check.scan
    row: dict[str, object] = {"column": check.name, "decision": check.decision}
    row |= {"reason": check.reason, "fault": check.fault and check.fault.kind}
    row |= {"relevance": old.relevance, "missing_before": float(old.shares[-1])}
    if scan:
        row |= {"statistic": scan.statistic, "p_value": scan.p_value, "effect": scan.effect}
        row |= {
            "psi": psi(old.shares, scan.new.shares),
            "missing_now": float(scan.new.shares[-1]),
        }
    if check.partners:
        partner = check.partners[0]
        row |= {"lead": names[partner.column], "correlation": partner.observed}
        row |= {"expected_low": min(partner.low, partner.expected), "expected_high": partner.high}
    return row


def _histogram(check: ColumnCheck) -> Histogram:
    old = check.old.shares
    new = check.scan.new.shares if check.scan else old * 0
    used = old + new > 0
    labels = [label for label, keep in zip(_bin_labels(check.old), used, strict=True) if keep]
    title = f"{check.name}: {'dropped' if check.decision == 'drop' else 'kept'}"
    caption = check.reason[:1].upper() + check.reason[1:]
    return Histogram(title, labels, {"before": old[used], "now": new[used]}, caption)


def _figures(check: ColumnCheck, names: Sequence[str]) -> list[Block]:
    figures: list[Block] = [_histogram(check)]
    if check.fault and check.partners:
        partners = check.partners
        ranges = [f"{names[x.column]} ({x.expected:.2f} to {x.high:.2f})" for x in partners]
        series = {
            "least expected": [x.expected for x in partners],
            "now": [x.observed for x in partners],
        }
        caption = "Correlation with each partner. The expected range is in brackets."
        figures.append(Bars(f"{check.name}: its relations", ranges, series, caption=caption))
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
