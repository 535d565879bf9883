"""`monitor` beside NannyML: its estimates, its intervals, its alarms and its speed.

    uv run python benchmarks/monitor.py [estimates | intervals | alarms | speed]

NannyML needs an environment of its own, with nannyml, statsmodels and pyarrow. Name its Python in
NANNYML_PYTHON. No constant of `monitor` was chosen on these tables.
"""

import json
import os
import sys
import tempfile

import numpy as np
import polars as pl
from faults import FAULTS, inject
from harness import in_process, made_up, print_table, public_table, timed
from scipy.special import expit, ndtr, ndtri
from sklearn.metrics import roc_auc_score
from tables import shuffled_table

import stayfit
from stayfit.learning.metrics import row_losses

TABLES = ("adult", "credit_default", "spambase", "modeldata/wa_churn", "DAAG/nassCDS")
QUICK = {"trials": 2, "rules": False}

# For each batch in a folder, CBPE's accuracy and AUC. With "drift", it also checks each column.
NANNYML = """
import json, pathlib, sys, time, nannyml, pandas
folder, drift = pathlib.Path(sys.argv[1]), sys.argv[2] == "drift"
reference = pandas.read_parquet(folder / "reference.parquet")
batches = [pandas.read_parquet(path) for path in sorted(folder.glob("batch*.parquet"))]
start, found, chunks = time.process_time(), [], {"chunk_size": 20_000} if drift else {}
roles = {"y_pred_proba": "chance", "y_pred": "answer", "y_true": "truth"}
task = {"problem_type": "classification_binary"}
estimator = nannyml.CBPE(["accuracy", "roc_auc"], **roles, **task, **chunks)
estimator.fit(reference)
for batch in batches:
    if drift:
        columns = [name for name in batch.columns if name not in roles.values()]
        nannyml.UnivariateDriftCalculator(columns, **chunks).fit(reference).calculate(batch)
    else:
        estimator.chunker = nannyml.chunk.CountBasedChunker(1)
    last = estimator.estimate(batch).to_df().iloc[-1]
    found.append([last["accuracy", "value"], last["roc_auc", "value"]])
print(json.dumps([found, time.process_time() - start]))
"""


def nannyml(model, target, reference, batches, *, drift=False):
    def scored(frame):
        positive, outcome = model.classes_[model.outcome.positive], model.outcome
        scores = model.scores(frame)
        columns = {
            "chance": outcome.chance(scores),
            "answer": (outcome.decide(scores) == outcome.positive) * 1,
        }
        columns["truth"] = (frame[target].to_numpy() == positive) * 1
        return frame.drop(target).with_columns(**columns) if drift else pl.DataFrame(columns)

    with tempfile.TemporaryDirectory() as folder:
        scored(reference).write_parquet(f"{folder}/reference.parquet")
        for number, batch in enumerate(batches):
            scored(batch).drop("truth").write_parquet(f"{folder}/batch{number:03}.parquet")
        command = os.environ["NANNYML_PYTHON"], "-W", "ignore", "-c", NANNYML, folder
        quiet = {"NML_DISABLE_USAGE_LOGGING": "1", "PYTHONPATH": ""}
        printed = in_process(*command, "drift" if drift else "", **quiet).output
    return json.loads(printed.splitlines()[-1])


def truth(model, batch, target):
    y = batch[target].to_numpy()
    area = roc_auc_score(y == model.classes_[1], model.scores(batch))
    return np.array([np.mean(model.predict(batch) == y), area])


def estimated(model, batch, **options):
    metrics = stayfit.monitor(model, batch, **options).metrics
    return np.array([metrics["accuracy"], metrics["auc"]])


def trained(name):
    """A model of half a table, with a quarter as NannyML's reference and a quarter as a batch."""
    frame, target, _ = shuffled_table(name)
    size = min(len(frame) // 4, 4_000)
    history, reference, batch = (
        frame[: 2 * size],
        frame[2 * size : 3 * size],
        frame[3 * size : 4 * size],
    )
    return stayfit.refresh(history, target=target, **QUICK), target, history, reference, batch


def estimates():
    errors = []
    for name in TABLES:
        run, target, history, reference, batch = trained(name)
        model, scores = run.model, run.model.scores(batch)
        rng = np.random.default_rng(0)
        mixes = [expit(tilt * (scores - scores.mean()) / scores.std()) for tilt in (-1, 0, 1)]
        cases = [("Healthy", batch.filter(rng.random(len(batch)) < kept)) for kept in mixes]
        for column in [*run.importance][:2]:
            broken = (inject(batch, [column], fault) for fault in FAULTS)
            cases += [("A broken column", each) for each in broken if each is not None]
        theirs = nannyml(model, target, reference, [rows for _, rows in cases])[0]
        for (kind, rows), peer in zip(cases, theirs, strict=True):
            found = {"NannyML": peer, "stayfit": estimated(model, rows.drop(target))}
            found["stayfit, with history"] = estimated(model, rows.drop(target), history=history)
            for tool, values in found.items():
                accuracy, auc = 100 * np.abs(values - truth(model, rows, target))
                errors.append({"Batch": kind, "Tool": tool, "Accuracy": accuracy, "AUC": auc})
    groups = pl.DataFrame(errors).group_by("Batch", "Tool", maintain_order=True)
    means = groups.agg(pl.len().alias("Cases"), pl.mean("Accuracy", "AUC"))
    print_table("Mean error of the estimate, in points", means.to_dicts())


def intervals():
    """With a random 5% of labels: how often the interval holds the batch's true score."""
    cases = [("Random rows", *(lambda t: (t[0].model, t[1], t[4]))(trained(n))) for n in TABLES[:2]]
    for name in ("flights", "bank_marketing"):
        frame, facts = public_table(name)
        roles, half = {key: facts[key] for key in ("target", "time")}, len(frame) // 2
        model = stayfit.refresh(frame[half - 12_000 : half], **roles, **QUICK).model
        later = (frame[start : start + 4_000] for start in range(half, len(frame) - 4_000, 7_000))
        cases += [("Later periods", model, facts["target"], rows) for rows in later]
    found = []
    for kind, model, target, batch in cases:
        real = truth(model, batch, target)
        right = model.predict(batch) == batch[target].to_numpy()
        for seed in range(25):
            known = np.random.default_rng(seed).random(len(batch)) < 0.05
            some = batch.with_columns(pl.when(pl.Series(known)).then(target))
            metrics = stayfit.monitor(model, some).metrics
            row = {"Batch": kind}
            for score, value in zip(("accuracy", "auc"), real, strict=True):
                row[f"Covers the {score}"] = (
                    metrics[f"{score}_low"] <= value <= metrics[f"{score}_high"]
                )
            alone = 2 * 1.96 * right[known].std(ddof=1) / np.sqrt(known.sum())
            found.append(
                row
                | {
                    "Width, over labels alone": (metrics["accuracy_high"] - metrics["accuracy_low"])
                    / alone
                }
            )
    means = pl.DataFrame(found).group_by("Batch", maintain_order=True).mean()
    print_table("95% intervals from 5% of the labels", means.to_dicts())


def stream(rows, seed, task, noise=1.0):
    """Weeks of 2,000 made-up rows. `noise` scales what no column explains."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    y = 1.5 * x[:, 0] - x[:, 1] + x[:, 2] * x[:, 3] + noise * rng.logistic(size=rows)
    frame = pl.DataFrame(x).with_columns(y=y if task == "regression" else (y > 1) * 1)
    return frame.with_columns(week=np.arange(rows) // 2_000)


def best_power(model, rows):
    """The power of a test of two weeks that knows the usual loss, at 5% for 52 runs."""
    losses = row_losses(rows["y"].to_numpy(), model.scores(rows), model.outcome)
    error = losses.std() / losses.mean() / np.sqrt(4_000)
    return ndtr(np.log(1.1) / error + ndtri(0.05 / 52))


def alarms(years=30):
    rows = []
    for task in ("binary", "regression"):
        alarmed, called = [], []
        for year in range(years):
            options = {"target": "y", "ignore": "week", "space": {"num_leaves": [12]}, "trials": 1}
            model = stayfit.refresh(stream(8_000, year, task), **options, rules=False).model

            def weekly(data, model=model):
                return stayfit.monitor(model, data, time="week", every=1)

            stable = weekly(stream(52 * 2_000, 1_000 + year, task)).table
            alarmed.append((stable["action"] != "ok").any())
            if not year:  # the noise at which the loss is 10% higher
                noises = np.linspace(1, 1.4, 5)
                losses = [
                    stayfit.monitor(model, stream(100_000, 1, task, n)).metrics["loss"]
                    for n in noises
                ]
                noise = np.interp(1.1 * losses[0], losses, noises)
                limit = best_power(model, stream(100_000, 1, task))
            for seed in range(5):
                worse = weekly(stream(4_000, [year, seed], task, noise))
                called.append("retrain" in worse.table["action"])
        figures = {
            "Years with a false alarm": f"{sum(alarmed)} of {years}",
            "A 10% rise is called": np.mean(called),
            "Knowing the usual loss": limit,
        }
        rows.append({"Target": task} | figures)
    print_table("Weekly runs on a made-up stream", rows)


def speed():
    frame = made_up(1_040_000, 10).with_columns(week=pl.int_range(1_040_000) // 20_000)
    model = stayfit.refresh(frame[:20_000], target="y", ignore="week", rules=False).model
    reference, rows = frame[20_000:40_000], frame[40_000:]
    stayfit.monitor(model, reference)  # compiles
    ours = timed(stayfit.monitor, model, rows.drop("y"), time="week", every=1).cpu
    scoring = timed(model.predict, rows).cpu
    theirs = nannyml(model, "y", reference.drop("week"), [rows.drop("week")], drift=True)[1]
    figures = {"monitor": ours, "of which scoring": scoring, "NannyML, given the scores": theirs}
    figures["Times as fast, scoring aside"] = theirs / (ours - scoring)
    print_table("A million rows in 50 periods, CPU seconds", [figures])


if __name__ == "__main__":
    parts = {"estimates": estimates, "intervals": intervals, "alarms": alarms, "speed": speed}
    for part in sys.argv[1:] or parts:
        parts[part]()
