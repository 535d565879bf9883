"""Every feature through each interface, on four made-up tables, beside its fastest peer.

    uv run --group bench python benchmarks/speed.py [small | large | wide | text ...]

Each call runs in a process of its own, for its peak memory. A command's time includes start-up;
a function's excludes its imports. `scale.py` has the cold start and the larger tables.
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from harness import in_process, made_up, print_table, timed

import stayfit

# Rows, columns of numbers, columns of text.
TABLES = {
    "small": (2_000, 9, 1),
    "large": (100_000, 28, 2),
    "wide": (3_000, 400, 0),
    "text": (30_000, 5, 15),
}
SCRIPT = Path(__file__).resolve()
PEER_TRIALS = 10  # Optuna's 50 trials are timed as five times this many
COMMANDS = {
    "check_drift": "drift data.csv batch.csv --target y",
    "compare": "compare batch.csv --baseline old.stayfit --candidate old.stayfit",
    "tune": "tune data.csv --baseline old.stayfit",
    "refresh": "refresh data.csv --baseline old.stayfit --batch batch.csv --exit-zero",
    "explain": "explain old.stayfit batch.csv",
    "slim": "slim old.stayfit data.csv --exit-zero",
    "rules": "rules data.csv --target y",
    "predict": "predict old.stayfit data.csv --out scored.csv --overwrite",
    "federate": "federate simulate sites.csv --target y --site site",
    "monitor": "monitor old.stayfit data.csv --exit-zero",
    "export": "export old.stayfit model.onnx --overwrite",
}
PEERS = {
    "read_table": "polars",
    "check_drift": "feature-engine",
    "compare": "scikit-learn's AUC and log loss",
    "tune": "Optuna",
    "refresh": "feature-engine, Optuna, shap",
    "explain": "pred_contrib",
    "slim": "RFECV",
    "rules": "CART",
    "predict": "LightGBM",
    "federate": "",
    "monitor": "",
    "export": "",
}


def ours(data, batch, old):
    sites, scores = {f"s{i}": data[i::4] for i in range(4)}, old.scores(batch)
    return {
        "read_table": lambda: stayfit.read_table("data.csv"),
        "check_drift": lambda: stayfit.check_drift(data, batch, target="y"),
        "compare": lambda: stayfit.compare(
            batch, target="y", baseline=scores, candidate=scores**1.1
        ),
        "tune": lambda: stayfit.tune(data, baseline=old),
        "refresh": lambda: stayfit.refresh(data, baseline=old, batch=batch),
        "explain": lambda: stayfit.explain(old, batch),
        "slim": lambda: stayfit.slim(old, data),
        "rules": lambda: stayfit.RuleTreeClassifier().fit(data.drop("y"), data["y"]),
        "predict": lambda: old.predict_proba(data),
        "federate": lambda: stayfit.federate(sites, target="y"),
        "monitor": lambda: stayfit.monitor(old, data),
        "export": lambda: old.export("model.onnx"),
        "DriftSelector": lambda: stayfit.DriftSelector().fit(
            data.drop("y"), data["y"], batch=batch
        ),
    }


def theirs(data, batch, old):
    import lightgbm
    from accuracy import optuna_search
    from drift import psi_selector
    from sklearn.feature_selection import RFECV
    from sklearn.metrics import log_loss, roc_auc_score
    from sklearn.tree import DecisionTreeClassifier

    x, new, y = old.encode(data), old.encode(batch), data["y"].to_numpy()
    booster, scores = lightgbm.Booster(model_file="old.txt"), old.scores(batch)
    levels = np.flatnonzero(old.schema.categorical).tolist()
    learner = lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1)
    return {
        "read_table": lambda: pl.read_csv("data.csv"),
        "check_drift": lambda: psi_selector(data, batch, {"target": "y"}),
        "compare": lambda: [
            f(batch["y"], s) for f in (roc_auc_score, log_loss) for s in (scores, scores**1.1)
        ],
        "tune": lambda: optuna_search(x, y, levels, old.outcome, PEER_TRIALS),
        "explain": lambda: booster.predict(new, pred_contrib=True),
        "slim": lambda: RFECV(learner, step=0.2, cv=3).fit(x, y),
        "rules": lambda: DecisionTreeClassifier(max_leaf_nodes=16).fit(x, y),
        "predict": lambda: booster.predict(x),
    }


def child(side, feature):
    """Time one call, after a call on a few rows has done its imports."""
    warnings.simplefilter("ignore")
    data, batch, old = (
        pl.read_parquet("data.parquet"),
        pl.read_parquet("batch.parquet"),
        stayfit.load("old.stayfit"),
    )
    calls = ours if side == "ours" else theirs
    calls(data[:300], batch[:300], old)[feature]()
    print(json.dumps(timed(calls(data, batch, old)[feature]).cpu))


def measure(side, feature):
    run = in_process(sys.executable, SCRIPT, "child", side, feature)
    return json.loads(run.output.splitlines()[-1]), run.peak


def one_table(name):
    rows, numbers, text = TABLES[name]
    data, batch = made_up(rows, numbers, text, 0), made_up(max(rows // 10, 1_000), numbers, text, 1)
    for stem, frame in (("data", data), ("batch", batch)):
        frame.write_csv(f"{stem}.csv")
        frame.write_parquet(f"{stem}.parquet")
    data.with_columns(site=pl.int_range(rows) % 4).write_csv("sites.csv")
    old = stayfit.refresh(data[: rows // 2], target="y", trials=1, rules=False).model
    old.save("old.stayfit")
    old.export("old.txt")
    peers = {f: measure("theirs", f)[0] for f in PEERS if PEERS[f] and f != "refresh"}
    peers["tune"] *= 50 / PEER_TRIALS
    peers["refresh"] = peers["check_drift"] + peers["tune"] + peers["explain"]
    peers["DriftSelector"] = peers["check_drift"]
    for feature in [*PEERS, "DriftSelector"]:
        cpu, peak = measure("ours", feature)
        words = COMMANDS.get(feature)
        command = words and in_process(sys.executable, "-m", "stayfit", *words.split())
        yield {
            "Table": name,
            "Feature": feature,
            "CPU s": cpu,
            "Peer": PEERS.get(feature, "feature-engine"),
            "Times the peer's speed": peers[feature] / cpu if feature in peers else None,
            "Command, CPU s": command and command.cpu,
            "Peak MB": round(max(peak, command.peak if command else 0)),
        }


def main(names):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            print_table(f"{name}: {TABLES[name]}", list(one_table(name)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(*sys.argv[2:])
    else:
        main(sys.argv[1:] or TABLES)
