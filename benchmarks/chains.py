"""Refreshes in a row, beside retraining default LightGBM each time.

    uv run --group bench python benchmarks/chains.py [growing | cutoffs | timed] [TABLE ...]

`growing` refreshes a shuffled table at 70%, 85% and 100% of its training rows, and counts the last
step's changes on test rows. `cutoffs` does the same with a top list and bands. `timed` is
`backtest`: it deploys only what passes, and scores each next period.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from faults import Plain
from harness import print_table, public_table
from tables import REPORTED, train_and_test

import stayfit
from stayfit.model.predictions import Predictions
from stayfit.monitoring.backtest import period_figures
from stayfit.table.table import open_table

# For each table in time: its periods. Electricity and bike_hourly also served to choose defaults.
TIMED = {
    "flights, by month": ("flights", {"every": "1mo", "periods": 6}),
    "bank_marketing, in 6 periods": ("bank_marketing", {"periods": 6}),
    "electricity, by 30 days": ("electricity", {"every": 30, "periods": 6}),
    "bike_hourly, by month": ("bike_hourly", {"every": "1mo", "periods": 12}),
    "bike_hourly, by week": ("bike_hourly", {"every": "1w", "periods": 12}),
}
WEEKS_UNTIL = pl.date(2012, 10, 15)


def ratios(ours, plain, outcome):
    """The loss as a change in log loss or RMSE, and the rest as times fewer."""
    loss = (ours["loss"] / plain["loss"]) ** (1 if outcome.classes else 0.5) - 1
    names = {"regressed": "Regressed", "top_replaced": "Leave the top 5%"}
    names["band_changed"] = "Change their band"
    fewer = {t: plain[k] / max(ours[k], 1e-4) if k in ours else None for k, t in names.items()}
    return {"Loss, %": 100 * loss} | fewer


def one_growing(name, **decisions):
    train, test, options = train_and_test(name)
    model, scores = None, {"ours": [], "plain": []}
    for share in (0.7, 0.85, 1.0):
        history = train[: int(share * len(train))]
        run = stayfit.refresh(history, baseline=model, rules=False, **options, **decisions)
        model, plain = run.model, Plain(history, options)
        scores["ours"].append(model.scores(test))
        scores["plain"].append(plain.scores(test))
    rows = replace(plain.rows, outcome=model.outcome).like(open_table(test))
    found = [[Predictions(s, rows.outcome.decide(s)) for s in own[-2:]] for own in scores.values()]
    ours, theirs = (period_figures(rows, *pair) for pair in found)
    row = {"Table": name} | ratios(ours, theirs, rows.outcome)
    if decisions:
        listed = [
            np.argsort(-rows.outcome.chance(new.scores))[: len(rows) // 20] for _, new in found
        ]
        hits = [np.mean(rows.y[each] == rows.outcome.positive) for each in listed]
        row["Precision, points ahead"] = 100 * (hits[0] - hits[1])
    facts = {"Verdict": run.verdict, "Old share": run.tuning.tie["share"]}
    return row | facts | {"Leaves": run.tuning.leaves}


def one_timed(title):
    name, periods = TIMED[title]
    frame, facts = public_table(name)
    if "week" in title:
        frame = frame.filter(pl.col("datetime") < WEEKS_UNTIL)
    roles = {key: facts[key] for key in ("target", "time", "task")}
    replay = stayfit.backtest(frame, **roles, **periods)
    verdicts, (ours, plain, _) = replay.table["verdict"].drop_nulls(), replay.totals.to_dicts()
    passes = f"{(verdicts == 'pass').sum()} of {len(verdicts)}"
    return {"Table": title, "Passes": passes} | ratios(ours, plain, replay._outcome)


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
    if part in (None, "cutoffs"):
        binary = [name for name in REPORTED if train_and_test(name)[2]["task"] == "binary"]
        with_cutoffs = partial(one_growing, top=0.05, bands=[0.1, 0.3])
        report("With top=0.05 and bands=[0.1, 0.3]", with_cutoffs, tables or binary)
    if part in (None, "timed"):
        report("Deploying what passes, and times fewer changes", one_timed, tables or TIMED)
