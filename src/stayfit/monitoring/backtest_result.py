"""The result of ``backtest``, and its report."""

from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from stayfit.evaluation.cutoffs import TOP
from stayfit.learning.metrics import LOSS_NAMES
from stayfit.model.outcome import Outcome
from stayfit.monitoring.periods import on_axis
from stayfit.report.blocks import Block, Grid, Heading, Plot, Text, Trace, Verdict, show
from stayfit.report.result import Result

POLICIES = {
    "refresh": "stayfit refresh",
    "retrain": "Retrain LightGBM",
    "keep": "Keep the first model",
}
SAME = 0.0005  # a difference in the loss that rounds to 0.0%
_CHANGES = "regressed", "band_changed", "top_replaced"


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Result):
    """What three policies would have done.

    Attributes
    ----------
    reason
        The comparison in a sentence.
    table
        A row per period and policy. Changes are against the policy's model of the period before.
    totals
        A row per policy, with the means over all the rows.
    """

    title: ClassVar[str] = "Backtest"
    reason: str
    table: pl.DataFrame
    totals: pl.DataFrame
    _outcome: Outcome

    @classmethod
    def of(cls, table: pl.DataFrame, outcome: Outcome) -> Backtest:
        names = [name for name in ("loss", "improved", *_CHANGES) if name in table.columns]
        means = [(pl.col(name) * pl.col("rows")).sum() / pl.sum("rows") for name in names]
        totals = table.group_by("policy", maintain_order=True).agg(means)
        return cls(_compared(table, totals, outcome), table, totals, outcome)

    def summary(self) -> list[Block]:
        ours, plain = self.totals["loss"][:2]
        place = "ahead of" if ours < plain else "behind"
        place = "level with" if abs(ours - plain) <= SAME * plain else place
        headline = f"Refreshing would have been {place}"
        rows = [
            {"Policy": POLICIES[row["policy"]]}
            | {title: row[key] for key, title in self._titles.items()}
            for row in self.totals.to_dicts()
        ]
        verdict = Verdict("neutral", f"{headline} plain retraining", self.reason)
        return [verdict, Grid(rows, percent=[*self._titles.values()][1:])]

    def blocks(self) -> list[Block]:
        plots: list[Block] = []
        for key, title in self._titles.items():
            traces, dates = [], False
            for policy in [*POLICIES][: 3 if key == "loss" else 2]:
                own = self.table.filter(policy=policy)
                x, dates = on_axis(own["period"])
                traces.append(Trace(POLICIES[policy], x, own[key], "both", muted=policy == "keep"))
            plots.append(
                Plot(title, "period", "", traces, percent="" if key == "loss" else "y", dates=dates)
            )
        rows = [
            {
                "Period": str(row["period"]),
                "Policy": row["policy"],
                "Rows": row["rows"],
                "Verdict": row["verdict"] or "",
            }
            | {title: row[key] for key, title in self._titles.items()}
            for row in self.table.to_dicts()
        ]
        method = (
            "Before each period, a model saw only earlier rows. The loss is a measure of error, in "
            "which lower is better. The other figures are shares of the period's rows, or of its "
            "top list, against the model that the policy had in the period before. A row is "
            "regressed if that model was right about it, and the new one is not."
        )
        listing = Grid(rows, percent=[*self._titles.values()][1:], most=len(rows))
        return [*self.summary(), *plots, Text(method, "footnote"), Heading("Every period"), listing]

    @property
    def _titles(self) -> dict[str, str]:
        loss = LOSS_NAMES[self._outcome.metric]
        top = self._outcome.top or TOP
        titles = {
            "loss": loss[0].upper() + loss[1:],
            "regressed": "Regressed",
            "band_changed": "Change their band" if self._outcome.bands else "Change their fifth",
            "top_replaced": f"Leave the top {100 * top:g}%",
        }
        return {key: title for key, title in titles.items() if key in self.table.columns}


def _compared(table: pl.DataFrame, totals: pl.DataFrame, outcome: Outcome) -> str:
    ours, plain, kept = totals.to_dicts()
    verdicts = table["verdict"].drop_nulls()

    def against(other: float) -> str:
        change = ours["loss"] / other - 1 if other else 0.0
        if abs(change) <= SAME:
            return "the same as"
        return f"{abs(change):.1%} {'lower' if change < 0 else 'higher'} than"

    shares = (show(policy["regressed"], percent=True) for policy in (ours, plain))
    return (
        f"Over {len(verdicts)} periods, in {(verdicts == 'pass').sum()} of which a refresh passed, "
        f"its {LOSS_NAMES[outcome.metric]} was {against(plain['loss'])} with plain retraining "
        f"and {against(kept['loss'])} with the first model, and {next(shares)} of rows "
        f"regressed in a period against {next(shares)}."
    )
