"""Refreshes in a row, beside retraining default LightGBM each time.

    uv run --group bench python benchmarks/chains.py [growing | timed] [TABLE ...]

`growing` refreshes a shuffled table at 70%, 85% and 100% of its training rows, and counts the last
step's changes on test rows. `timed` deploys only what passes, and scores each next period.
"""

import sys
from itertools import pairwise

import numpy as np
import polars as pl
from faults import Plain
from harness import print_table, public_table
from tables import REPORTED, train_and_test

import stayfit
from stayfit.evaluation.changes import baseline_errors, turnover
from stayfit.learning.metrics import row_losses
from stayfit.table.table import open_table

# For each table in time: its periods. Those marked as development also served to choose defaults.
TIMED = {
    "flights, by month": ("flights", pl.col("date").dt.month(), 8, False),
    "bank_marketing, by 3,000 rows": ("bank_marketing", pl.int_range(pl.len()) // 3_000, 8, False),
    "electricity, by 30 days": ("electricity", pl.int_range(pl.len()) // 1_440, 8, True),
    "bike_hourly, by month": ("bike_hourly", pl.col("datetime").dt.truncate("1mo"), 12, True),
    "bike_hourly, by week": ("bike_hourly", pl.col("datetime").dt.truncate("1w"), 12, True),
}


def changes(y, outcome, old, new):
    """The loss of `new`, and the shares of rows that change from `old`."""
    errors = baseline_errors(y, outcome, outcome.decide(old))
    found = {
        "loss": row_losses(y, new, outcome).mean(),
        "regressed": errors.changes(outcome.decide(new))[1].mean(),
    }
    return found | turnover(old, new, outcome)


def ratios(ours, plain, outcome):
    """The loss as a change in log loss or RMSE, and the rest as times fewer."""
    loss = (ours["loss"] / plain["loss"]) ** (1 if outcome.classes else 0.5) - 1
    names = {"regressed": "Regressed", "top_replaced": "Leave the top 5%"}
    names["band_changed"] = "Change their fifth"
    fewer = {t: plain[k] / max(ours[k], 1e-4) if k in ours else None for k, t in names.items()}
    return {"Loss, %": 100 * loss} | fewer


def one_growing(name):
    train, test, options = train_and_test(name)
    model, scores = None, {"ours": [], "plain": []}
    for share in (0.7, 0.85, 1.0):
        history = train[: int(share * len(train))]
        run = stayfit.refresh(history, baseline=model, rules=False, **options)
        model, plain = run.model, Plain(history, options)
        scores["ours"].append(model.scores(test))
        scores["plain"].append(plain.scores(test))
    y, outcome = plain.rows.like(open_table(test)).y, model.outcome
    ours, theirs = (changes(y, outcome, *each[-2:]) for each in scores.values())
    facts = {"Verdict": run.verdict, "Old share": run.tuning.tie["share"]}
    return {"Table": name} | ratios(ours, theirs, outcome) | facts | {"Leaves": run.tuning.leaves}


def one_timed(title):
    name, period, count, _ = TIMED[title]
    frame, facts = public_table(name)
    roles = {key: facts[key] for key in ("target", "time")}
    starts = frame.select(period.is_first_distinct().arg_true()).to_series().to_list()
    last = len(starts) - (12 if "week" in title else 0)  # the weeks end before the winter
    first, *ends = [*starts, len(frame)][last - count - 1 : last + 1]
    live = stayfit.refresh(frame[:first], **roles, rules=False).model
    plain, totals, passes = Plain(frame[:first], roles), [[], []], 0
    for end, after in pairwise(ends):
        batch, before = frame[end:after], (live, plain)
        run = stayfit.refresh(frame[:end], baseline=live, rules=False)
        live, plain = run.model if run.verdict == "pass" else live, Plain(frame[:end], roles)
        passes += run.verdict == "pass"
        print(" ", run.verdict, run.tuning.tie, run.reason[:150], file=sys.stderr)
        y = plain.rows.like(open_table(batch)).y
        for total, old, new in zip(totals, before, (live, plain), strict=True):
            total.append(changes(y, live.outcome, old.scores(batch), new.scores(batch)))
    ours, theirs = (pl.DataFrame(total).mean().row(0, named=True) for total in totals)
    return {"Table": title, "Passes": f"{passes} of {count}"} | ratios(ours, theirs, live.outcome)


def report(title, one, names):
    rows = []
    for name in names:
        rows.append(one(name))
        print(rows[-1], file=sys.stderr)
    numbers = [key for key, value in rows[0].items() if not isinstance(value, str)]
    medians = {key: np.median([r[key] for r in rows if r[key] is not None]) for key in numbers}
    print_table(title, [*rows, dict.fromkeys(rows[0], "") | {"Table": "Median"} | medians])


if __name__ == "__main__":
    part, *tables = sys.argv[1:] or [None]
    if part in (None, "growing"):
        report("The third refresh, and times fewer changes", one_growing, tables or REPORTED)
    if part in (None, "timed"):
        report("Deploying what passes, and times fewer changes", one_timed, tables or TIMED)
