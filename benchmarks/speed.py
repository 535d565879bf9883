"""Every feature through each interface, on five made-up tables, beside its usual peer.

    uv run --group bench python benchmarks/speed.py [TABLE ...] [FEATURE ...]

With no table or no feature named, all are run, except that `tune` and `backtest` keep to the small
table: `refresh` does their work on the others. A function's time excludes its imports and its
compiling. A command's includes its start, and is left out where the function alone takes long.
A peer that is not installed is left out. `scale.py` has the cold start and the larger tables.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import cache

import lightgbm
import numpy as np
import polars as pl
from harness import in_process, made_up, print_table, timed
from scipy.stats import ks_2samp
from sklearn.feature_selection import RFECV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stayfit

TABLES = {
    "small": {"rows": 2_000, "numbers": 9, "text": 1},
    "large": {"rows": 100_000, "numbers": 28, "text": 2},
    "wide": {"rows": 3_000, "numbers": 400, "text": 0},
    "text": {"rows": 30_000, "numbers": 5, "text": 15},
    "classes": {"rows": 4_000, "numbers": 11, "text": 1, "classes": 30},
}
WARM_UP = {"rows": 600, "numbers": 4, "text": 1}
# Slow peers are timed on a part of their job, and scaled.
PEER_TRIALS = 3  # of Optuna's 50
SHAP_ROWS, SCORED_ROWS = 100, 2_000
LIKE_REFRESH = {"tune", "backtest"}
LONG = 5  # CPU seconds of a function, from which its command is not run as well
REPEAT_SECONDS, REPEATS = 0.5, 200  # a quick call is repeated, and its least time is taken


class Case:
    """A table, a later batch and a model of the table's first half, also as files."""

    def __init__(self, rows, **shape):
        self.data = made_up(rows, **shape)
        self.batch = made_up(max(rows // 10, 1_000), **shape, seed=1)
        self.features, self.y = self.data.drop("y"), self.data["y"].to_numpy()
        self.old = stayfit.refresh(self.data[: rows // 2], target="y", trials=1, rules=False).model
        self.row = self.features.row(0, named=True)
        self.pandas = self.features.to_pandas()
        self.scores = self.old.scores(self.batch)
        self.other_scores = self.old.scores(self.batch.with_columns(x0=0.0))
        self.data.write_csv("data.csv")
        self.batch.write_csv("batch.csv")
        self.data.with_columns(site=pl.int_range(rows) % 4).write_csv("sites.csv")
        self.old.save("old.stayfit")
        # Peers get arrays of numbers that are ready, and the same trees.
        self.x, self.batch_x = self.old.encode(self.data), self.old.encode(self.batch)
        self.old.export("old.txt", check=False)
        self.booster = lightgbm.Booster(model_file="old.txt")


def psi_selector(case):
    from drift import psi_selector

    psi_selector(case.data, case.batch, {"target": "y"})


def optuna_search(case):
    from accuracy import optuna_search

    levels = np.flatnonzero(case.old.schema.categorical).tolist()
    optuna_search(case.x, case.y, levels, case.old.outcome, PEER_TRIALS)


def usual_scores(case):
    for scores in (case.scores, case.other_scores):
        roc_auc_score(case.batch["y"], scores, multi_class="ovr")
        log_loss(case.batch["y"], scores)


def contributions(case):
    return case.booster.predict(case.batch_x[:SHAP_ROWS], pred_contrib=True)


def eliminate_columns(case):
    RFECV(lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1), step=0.2, cv=3).fit(case.x, case.y)


def convert_to_onnx(case):
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = [("x", FloatTensorType([None, case.x.shape[1]]))]
    convert_lightgbm(case.booster, initial_types=inputs, zipmap=False).SerializeToString()


@dataclass(frozen=True)
class Peer:
    name: str
    call: Callable[[Case], object]
    times: Callable[[Case], float] = lambda case: 1  # how many such calls do the feature's job


PSI = Peer("feature-engine", psi_selector)
OPTUNA = Peer("Optuna", optuna_search, lambda c: 50 / PEER_TRIALS)
SHAP = Peer("pred_contrib", contributions, lambda c: len(c.batch) / SHAP_ROWS)
LIGHTGBM = Peer(
    "LightGBM", lambda c: c.booster.predict(c.x[:SCORED_ROWS]), lambda c: len(c.x) / SCORED_ROWS
)


@dataclass(frozen=True)
class Feature:
    call: Callable[[Case], object]
    command: str = ""
    peers: tuple[Peer, ...] = ()  # their times add up


FEATURES = {
    "read_table": Feature(
        lambda c: stayfit.read_table("data.csv"),
        peers=(Peer("polars", lambda c: pl.read_csv("data.csv")),),
    ),
    "check_drift": Feature(
        lambda c: stayfit.check_drift(c.data, c.batch, target="y"),
        "drift data.csv batch.csv --target y",
        (PSI,),
    ),
    "DriftSelector": Feature(
        lambda c: stayfit.DriftSelector().fit(c.features, c.y, batch=c.batch), peers=(PSI,)
    ),
    "compare": Feature(
        lambda c: stayfit.compare(c.batch, target="y", baseline=c.scores, candidate=c.other_scores),
        "compare batch.csv --baseline old.stayfit --candidate old.stayfit",
        (Peer("scikit-learn's AUC and log loss", usual_scores),),
    ),
    "tune": Feature(
        lambda c: stayfit.tune(c.data, baseline=c.old),
        "tune data.csv --baseline old.stayfit",
        (OPTUNA,),
    ),
    "refresh": Feature(
        lambda c: stayfit.refresh(c.data, baseline=c.old, batch=c.batch),
        "refresh data.csv --baseline old.stayfit --batch batch.csv",
        (PSI, OPTUNA, SHAP),
    ),
    # It trains on a quarter, a half and three quarters of the rows.
    "backtest": Feature(
        lambda c: stayfit.backtest(c.data, target="y", periods=2),
        "backtest data.csv --target y --periods 2",
        (Peer("Optuna", optuna_search, lambda c: 1.5 * OPTUNA.times(c)),),
    ),
    "explain": Feature(
        lambda c: stayfit.explain(c.old, c.batch), "explain old.stayfit batch.csv", (SHAP,)
    ),
    "reasons": Feature(
        lambda c: stayfit.explain(c.old, c.batch).reasons(4),
        "predict old.stayfit batch.csv --reasons 4 --out scored.csv --overwrite",
        (SHAP,),
    ),
    "slim": Feature(
        lambda c: stayfit.slim(c.old, c.data),
        "slim old.stayfit data.csv",
        (Peer("RFECV", eliminate_columns),),
    ),
    "RuleTreeClassifier": Feature(
        lambda c: stayfit.RuleTreeClassifier().fit(c.features, c.y),
        "rules data.csv --target y",
        (Peer("CART", lambda c: DecisionTreeClassifier(max_leaf_nodes=16).fit(c.x, c.y)),),
    ),
    "RuleTreeRegressor": Feature(
        lambda c: stayfit.RuleTreeRegressor().fit(c.features.drop("x0"), c.data["x0"]),
        "rules data.csv --target x0 --ignore y",
        (
            Peer(
                "CART",
                lambda c: DecisionTreeRegressor(max_leaf_nodes=16).fit(c.x[:, 1:], c.x[:, 0]),
            ),
        ),
    ),
    "predict": Feature(
        lambda c: c.old.predict_proba(c.data),
        "predict old.stayfit data.csv --out scored.csv --overwrite",
        (LIGHTGBM,),
    ),
    "predict_pandas": Feature(lambda c: c.old.predict_proba(c.pandas), peers=(LIGHTGBM,)),
    "predict_dict": Feature(
        lambda c: c.old.predict_proba(c.row),
        peers=(Peer("LightGBM", lambda c: c.booster.predict(c.x[:1])),),
    ),
    "monitor": Feature(
        lambda c: stayfit.monitor(c.old, c.features),
        "monitor old.stayfit data.csv",
        (LIGHTGBM, Peer("SciPy's KS test", lambda c: ks_2samp(c.batch_x, c.x, method="asymp"))),
    ),
    "federate": Feature(
        lambda c: stayfit.federate({f"s{i}": c.data[i::4] for i in range(4)}, target="y"),
        "federate simulate sites.csv --target y --site site",
    ),
    # A peer does not run what it writes, so only the commands check their exports.
    "export_onnx": Feature(
        lambda c: c.old.export("model.onnx", check=False),
        "export old.stayfit model.onnx --overwrite",
        (Peer("onnxmltools", convert_to_onnx),),
    ),
    "export_sql": Feature(
        lambda c: c.old.export("model.sql", check=False),
        "export old.stayfit model.sql --overwrite",
    ),
    "export_lightgbm": Feature(
        lambda c: c.old.export("model.txt", check=False),
        "export old.stayfit model.txt --overwrite",
        (Peer("LightGBM", lambda c: c.booster.save_model("peer.txt")),),
    ),
}


@cache
def seconds(call, case):
    """The CPU seconds of a call, or None if it needs a library that is not installed."""
    try:
        times = [timed(call, case).cpu]
    except ModuleNotFoundError:
        return None
    while sum(times) < REPEAT_SECONDS and len(times) < REPEATS:
        times.append(timed(call, case).cpu)
    return min(times)


def peer_seconds(peers, case):
    times = [seconds(peer.call, case) for peer in peers]
    if not peers or None in times:
        return None
    return sum(peer.times(case) * time for peer, time in zip(peers, times, strict=True))


def measure(name, case):
    feature = FEATURES[name]
    ours, theirs = seconds(feature.call, case), peer_seconds(feature.peers, case)
    command = None
    if feature.command and ours < LONG:
        command = in_process(sys.executable, "-m", "stayfit", *feature.command.split())
    return {
        "Feature": name,
        "CPU s": ours,
        "Peer": ", ".join(peer.name for peer in feature.peers),
        "Times the peer's speed": theirs and theirs / ours,
        "Command, CPU s": command and command.cpu,
        "Command, peak MB": command and round(command.peak),
    }


def warm_up(names):
    """Do the imports and the compiling of both sides."""
    case = Case(**WARM_UP)
    for name in names:
        seconds(FEATURES[name].call, case)
        peer_seconds(FEATURES[name].peers, case)


def main(chosen):
    if unknown := set(chosen) - {*TABLES, *FEATURES}:
        raise SystemExit(f"Unknown: {sorted(unknown)}. Choose from {[*TABLES, *FEATURES]}.")
    tables = [name for name in TABLES if name in chosen] or TABLES
    names = [name for name in FEATURES if name in chosen] or FEATURES
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        warm_up(names)
        for table in tables:
            case = Case(**TABLES[table])
            skipped = set() if table == "small" else LIKE_REFRESH - set(chosen)
            rows = [measure(name, case) for name in names if name not in skipped]
            print_table(f"{table}: {TABLES[table]}", rows)
    print(f"In all: {sum(os.times()[:4]) / 60:.1f} CPU minutes")


if __name__ == "__main__":
    main(sys.argv[1:])
