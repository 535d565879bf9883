"""`slim` beside RFECV, probatus, shap-select and powershap, and how often it verifies falsely.

Usage: python benchmarks/slim.py [tables[=TABLE,...]] [unseen[=TABLE,...]] [false] [flights]
                                 [peers=PYTHON[,NAME...]]

`tables` slims on the teacher's own training rows. `unseen` gives each of the two a half of them.

PYTHON is the interpreter of an environment that has the peers; see slim_peers.py. Names after it
pick tables and peers, since probatus takes many minutes on the large tables.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import lightgbm as lgb
import numpy as np
import polars as pl
from harness import print_table, public_table, timed
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

import stayfit

# Students were tuned on magic, wine_quality, california_housing, satellite and electricity.
WITH_PEERS = ("spambase", "communities_crime", "credit_default", "bank_marketing", "adult")
TABLES = (*WITH_PEERS, "bike_hourly", "flights")
PEERS = ("RFECV", "probatus", "shap-select", "powershap")


class Case:
    """A table as numbers, split at random, and LightGBM at its defaults as the teacher."""

    def __init__(self, name, unseen=False):
        frame, facts = public_table(name)
        frame = frame.sample(min(len(frame), 50_000), shuffle=True, seed=1)
        self.numeric = facts["task"] == "regression"
        y = frame[facts["target"]]
        self.y = (y if self.numeric else y.cast(pl.String).rank("dense") - 1).to_numpy()
        x = frame.drop(facts["target"], *filter(None, [facts["time"]]))
        self.x = x.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy()
        self.cut = len(self.y) * 3 // 4
        half = self.cut // 2
        self.first = slice(half if unseen else self.cut)
        self.second = slice(half if unseen else 0, self.cut)
        self.teacher = self.fit(slice(None))
        self.taught = self.outputs(self.teacher, self.x[self.cut :])

    def fit(self, columns):
        learner = (lgb.LGBMRegressor if self.numeric else lgb.LGBMClassifier)(verbose=-1, n_jobs=1)
        return learner.fit(self.x[self.first, columns], self.y[self.first])

    def outputs(self, model, x):
        return model.predict(x) if self.numeric else model.predict_proba(x)

    def slim(self, **options):
        rows = pl.DataFrame(
            self.x[self.second], [f"x{j}" for j in range(self.x.shape[1])], orient="row"
        )
        return timed(
            stayfit.slim,
            self.teacher,
            rows.with_columns(y=self.y[self.second]),
            target="y",
            **options,
        )

    def judge(self, model, columns=slice(None)):
        """The gap to the teacher and the score, on the test rows."""
        outputs, y = self.outputs(model, self.x[self.cut :, columns]), self.y[self.cut :]
        gaps = np.abs(outputs - self.taught)
        if self.numeric:
            return gaps.mean(), r2_score(y, outputs)
        two = outputs.shape[1] == 2
        score = (
            roc_auc_score(y, outputs[:, 1]) if two else accuracy_score(y, outputs.argmax(axis=1))
        )
        return gaps.sum(axis=1).mean() / 2, score


def tables(*names, unseen=False):
    rows = []
    for name in names or TABLES:
        case = Case(name, unseen)
        run = case.slim()
        (gap, score), surrogate = case.judge(run.value.model), run.value
        rows.append(
            {
                "table": name,
                "columns": f"{len(surrogate.columns)} of {case.x.shape[1]}",
                "kept": round(len(surrogate.columns) / case.x.shape[1], 2),
                "verified": surrogate.verified,
                "tolerance": surrogate.tolerance,
                "test gap": gap,
                "score lost": case.judge(case.teacher)[1] - score,
                "extra loss": surrogate.extra_loss,
                "its bound": surrogate.extra_loss_bound,
                "CPU s": run.cpu,
            }
        )
    print_table("Columns kept and score lost" + ", on rows new to the teacher" * unseen, rows)
    kept, lost = ([row[key] for row in rows] for key in ("kept", "score lost"))
    print(f"Median share kept {np.median(kept):.2f}; mean score lost {np.mean(lost):.4f}\n")


def peers(python, *only):
    chosen = [peer for peer in PEERS if peer in only] or PEERS
    for name in [name for name in WITH_PEERS if name in only] or WITH_PEERS:
        case, rows = Case(name), []
        own = case.slim()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.npz")
            np.savez(path, x=case.x[: case.cut], y=case.y[: case.cut], numeric=case.numeric)
            command = [python, Path(__file__).with_name("slim_peers.py"), path, *chosen]
            answers = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        for peer, (columns, cpu) in answers.items():
            if not columns:
                print(f"{peer} keeps no column of {name}: {cpu}", flush=True)
                continue
            gap, score = case.judge(case.fit(sorted(columns)), sorted(columns))
            same = case.slim(n_columns=min(len(columns), case.x.shape[1])).value
            # The same learner on the same rows, so that only the columns differ.
            kept = sorted(int(column[1:]) for column in same.columns)
            own_gap, own_score = case.judge(case.fit(kept), kept)
            rows.append(
                {"peer": peer, "columns": len(columns), "gap": gap, "score": score}
                | {"slim's gap": own_gap, "slim's score": own_score, "times slower": cpu / own.cpu}
                | {"student's score": case.judge(same.model)[1]}
            )
        print_table(f"{name}: slim keeps {len(own.value.columns)} in {own.cpu:.2f} CPU s", rows)


def false_verification(repeats=100):
    """The true gap is measured on 100,000 new rows, and compared with each student's bound."""
    rows = []
    for label, shift, size in [("even", 0, 3000), ("1% positive", -7, 900), ("numbers", None, 900)]:
        rng = np.random.default_rng(1)

        def draw(count, rng=rng, shift=shift):
            x = rng.normal(size=(count, 8))
            signal = x @ (1.6 * 0.7 ** np.arange(8))
            if shift is None:
                return x, np.exp(signal / 3) + rng.normal(size=count) / 3
            return x, 1 * (signal + shift + rng.logistic(size=count) > 0)

        kind = lgb.LGBMRegressor if shift is None else lgb.LGBMClassifier
        teacher = kind(n_estimators=30, num_leaves=8, reg_lambda=5, verbose=-1, n_jobs=1).fit(
            *draw(20_000)
        )
        new, method = draw(100_000)[0], "predict" if shift is None else "predict_proba"
        taught, by_bound, by_estimate = getattr(teacher, method)(new), 0, 0
        for seed in range(repeats):
            x, y = draw(size)
            table = pl.DataFrame(x, [f"x{j}" for j in range(8)], orient="row").with_columns(y=y)
            surrogate = stayfit.slim(teacher, table, target="y", seed=seed)
            true = np.abs(getattr(surrogate.model, method)(new) - taught).mean()
            by_bound, by_estimate = (
                by_bound + (surrogate.bound < true),
                by_estimate + (surrogate.gap < true),
            )
        rows.append(
            {
                "target": label,
                "runs": repeats,
                "bound too low": by_bound,
                "gap too low": by_estimate,
            }
        )
    print_table("Runs in which some tolerance would be verified falsely", rows)


def linked_flights():
    """The teacher lacks earlier flights' delays, which are linked by origin and by carrier."""
    flights = stayfit.flights()
    own = flights.select("hour", "distance", "weekday", "precip").to_pandas()
    teacher = lgb.LGBMClassifier(verbose=-1, n_jobs=1).fit(
        own[::2], flights["late"][::2].to_numpy()
    )
    earlier = flights.select("date", "origin", "carrier", was_late=pl.col("late").cast(pl.Int8))
    links = {f"by_{key}": stayfit.Link(earlier, key, "date") for key in ("origin", "carrier")}
    run = timed(
        stayfit.slim,
        teacher,
        flights[1::2],
        target="late",
        time="date",
        method="relational",
        links=links,
    )
    print(run.value, f"\n{run.cpu:.1f} CPU s\n")


if __name__ == "__main__":
    stayfit.slim(
        Case("heart_hospitals").teacher, Case("heart_hospitals").x
    )  # Imports and compiles.
    parts = {
        "tables": tables,
        "unseen": partial(tables, unseen=True),
        "false": false_verification,
        "flights": linked_flights,
        "peers": peers,
    }
    for argument in sys.argv[1:] or ["tables", "false", "flights"]:
        name, _, values = argument.partition("=")
        parts[name](*filter(None, values.split(",")))
