"""The main job on real tables.

uv run python benchmarks/refresh.py [blank | verdicts]
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from faults import FAULTS, Plain, inject, split
from harness import SHARED, print_table

import stayfit
from stayfit.cli import main as command_line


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


if __name__ == "__main__":
    for part in sys.argv[1:] or ("blank", "verdicts"):
        {"blank": blank, "verdicts": verdicts}[part]()
