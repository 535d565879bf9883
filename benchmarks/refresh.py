"""The main job on real tables.

uv run python benchmarks/refresh.py [blank | verdicts | chain]
"""

import contextlib
import io
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from faults import FAULTS, Plain, inject, split
from harness import SHARED, print_table, public_table

import stayfit
from stayfit.cli import main as command_line
from stayfit.evaluation.changes import baseline_errors
from stayfit.learning.metrics import row_losses
from stayfit.model.predictors.trees import Trees
from stayfit.table.table import open_table

REFRESHES = 12
# For each table, the share that trains the first model, and the rows of a period.
CHAINS = {
    "electricity": (0.35, 1_440),
    "flights": (0.3, 3_000),
    "credit_default": (0.3, 1_500),
    "california_housing": (0.3, 1_000),
    "bike_hourly": (0.6, 168),
}


def blank():
    """From CSV files, by the command: a first model, then one without the main column."""
    rows = []
    for name in json.loads((SHARED / "data/catalog.json").read_text()):
        history, batch, roles = split(name, 0.8, size=0.2)
        plain = Plain(history, roles)
        column = plain.ranking()[0]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            history[: len(history) * 2 // 3].write_csv("old.csv")
            history.write_csv("history.csv")
            inject(batch, [column], "all missing").drop(roles["target"]).write_csv("batch.csv")
            flags = [f"--{role}={value}" for role, value in roles.items() if value]
            with contextlib.redirect_stdout(io.StringIO()):
                command_line(["refresh", "old.csv", *flags, "--out=a"])
                old = next(Path("a").glob("*.stayfit"))
                code = command_line(
                    ["refresh", "history.csv", "--batch=batch.csv", f"--baseline={old}", "--out=b"]
                )
            model = stayfit.load(next(Path("b").glob("*.stayfit")))
        assert column not in model.feature_names_in_
        lead = plain.points_of(batch, model.scores(batch)) - plain.points(batch, [column])
        rows.append(
            {"Table": name, "Blank column": column, "Exit code": code, "Points ahead": lead}
        )
        print(rows[-1], file=sys.stderr)
    median = np.median([row["Points ahead"] for row in rows])
    print_table(f"Against default LightGBM without the column: median {median:+.2f} points", rows)


def verdicts():
    """How often the verdict leaves in production the model that is better on the broken batch."""
    rows = []
    for name in ("credit_default", "spambase", "california_housing", "bike_hourly", "flights"):
        history, batch, roles = split(name, 0.75)
        options = roles | {"trials": 4, "rules": False}
        old, right = stayfit.refresh(history[: len(history) * 4 // 5], **options).model, []
        for column in Plain(history, roles).ranking()[:3]:
            for broken in (inject(batch, [column], fault) for fault in FAULTS):
                if broken is not None:
                    run = stayfit.refresh(history, batch=broken, baseline=old, **options)
                    truth = stayfit.compare(broken, baseline=old, candidate=run.model).metrics
                    right.append(
                        (run.verdict == "pass")
                        == (truth["candidate_loss"] < truth["baseline_loss"])
                    )
                    if not right[-1]:
                        print(
                            name,
                            column,
                            run.dropped,
                            run.reason,
                            truth["baseline_loss"],
                            truth["candidate_loss"],
                            file=sys.stderr,
                        )
        rows.append({"Table": name, "Faults": len(right), "Better model left": sum(right)})
    total = pl.DataFrame(rows).sum()
    print_table(f"Right in {total[0, 2]} of {total[0, 1]} cases", rows)


def chain(names=tuple(CHAINS)):
    """Refreshes in a row, deploying only what passes, beside retraining default LightGBM."""
    print_table(
        f"{REFRESHES} refreshes in a row", [one_chain(name, *CHAINS[name]) for name in names]
    )


def one_chain(name, start, period):
    frame, facts = public_table(name)
    roles, end = {key: facts[key] for key in ("target", "time")}, int(start * len(frame))
    live, plain = (
        stayfit.refresh(frame[:end], **roles, rules=False).model,
        Plain(frame[:end], roles),
    )
    losses, regressed, passes = np.zeros(2), np.zeros(2), 0
    for _ in range(REFRESHES):
        end += period
        batch, before = frame[end : end + period], (live, plain)
        run = stayfit.refresh(frame[:end], baseline=live, batch=batch, rules=False)
        live, plain = run.model if run.verdict == "pass" else live, Plain(frame[:end], roles)
        passes += run.verdict == "pass"
        y, outcome = plain.rows.like(open_table(batch)).y, live.outcome
        for side, (old, new) in enumerate(zip(before, (live, plain), strict=True)):
            losses[side] += row_losses(y, new.scores(batch), outcome).mean()
            measure = baseline_errors(y, outcome, outcome.decide(old.scores(batch)))
            regressed[side] += measure.changes(outcome.decide(new.scores(batch)))[1].sum()
    fresh = stayfit.refresh(frame[:end], **roles, rules=False).model
    sizes = [len(model.to_bytes(profile=False)) for model in (live, fresh)]
    trees = Trees(plain.model()[1].booster_.model_to_string(), "identity")
    sizes.append(len(replace(fresh, predictor=trees).to_bytes(profile=False)))
    row = {
        "Table": name,
        "Passes": passes,
        "Log loss or RMSE, over plain": (losses[0] / losses[1]) ** (1 if outcome.classes else 0.5),
        "Times fewer regressed": regressed[1] / regressed[0],
        "Size, over a fresh model": sizes[0] / sizes[1],
        "Size, over plain": sizes[0] / sizes[2],
    }
    print(row, file=sys.stderr)
    return row


if __name__ == "__main__":
    for part in sys.argv[1:] or ("blank", "verdicts", "chain"):
        {"blank": blank, "verdicts": verdicts, "chain": chain}[part]()
