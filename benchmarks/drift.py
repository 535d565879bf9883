"""`check_drift` beside feature-engine's PSI selector, adversarial validation, Evidently and SciPy.

    uv run --group bench python benchmarks/drift.py [quality | small | speed | memory]

Evidently takes part where it is installed. It needs a pandas older than 3.

Thresholds were chosen on synthetic tables, bank_marketing, electricity, adult, magic and
wine_quality. Few real tables have a time, so all those here have shaped some rule, at other splits.
The rules for small batches were chosen on those five alone, and `small` reports on other tables.
"""

import os
import resource
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from faults import FAULTS, WEAK_FAULTS, Plain, inject, split
from harness import print_table, timed
from scipy import stats
from sklearn.metrics import roc_auc_score

import stayfit
from stayfit.drift.statistics import ks_statistic
from stayfit.table.binning import sorted_present
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table

TIMED = ("bank_marketing", "electricity", "bike_hourly", "flights")
ENDS = (0.28, 0.395, 0.515, 0.63, 0.735, 0.865)
FAULTY = ("credit_default", "spambase", "california_housing", "bike_hourly", "flights")


def arrays(history, batch, roles):
    schema, _ = fit_schema(open_table(history), roles.values())
    return schema, *(schema.encode(open_table(frame)) for frame in (history, batch))


def psi_selector(history, batch, roles):
    import pandas as pd
    from feature_engine.selection import DropHighPSIFeatures

    schema, old, new = arrays(history, batch, roles)
    frame = pd.DataFrame(np.nan_to_num(np.vstack([old, new]), nan=-1e9), columns=schema.features)
    selector = DropHighPSIFeatures(cut_off=len(old) - 1, threshold=0.25, missing_values="ignore")
    with warnings.catch_warnings(action="ignore"):
        return selector.fit(frame).features_to_drop_


def adversarial(history, batch, roles):
    """Drop the most telling column until a classifier cannot tell the tables apart."""
    schema, old, new = arrays(history, batch, roles)
    x, dropped = np.vstack([old[:: len(old) // 3000 + 1], new[:3000]]), []
    y = np.arange(len(x)) >= len(x) - len(new[:3000])
    while len(dropped) < x.shape[1] - 1:
        params = {"objective": "binary", "verbosity": -1, "num_threads": 1, "num_leaves": 8}
        model = lightgbm.train(params, lightgbm.Dataset(x[::2], y[::2]), 20)
        if roc_auc_score(y[1::2], model.predict(x[1::2], num_threads=1)) < 0.7:
            break
        x[:, worst := model.feature_importance("gain").argmax()] = 0
        dropped.append(schema.features[worst])
    return dropped


def evidently_preset(history, batch, roles):
    """The columns that Evidently's default tests call drifted."""
    os.environ["DO_NOT_TRACK"] = "1"
    from evidently import Report
    from evidently.presets import DataDriftPreset

    names = [n for n in arrays(history, batch, roles)[0].names if batch[n].count()]
    empty = [n for n in batch.columns if not batch[n].count()]  # it refuses these
    with warnings.catch_warnings(action="ignore"):
        run = Report([DataDriftPreset()]).run(batch[names].to_pandas(), history[names].to_pandas())
    tests = [(m["config"], m["value"]) for m in run.dict()["metrics"] if "column" in m["config"]]
    return empty + [
        test["column"]
        for test, value in tests
        if (value < test["threshold"]) == ("p_value" in test["method"])
    ]


SELECTORS = {
    "stayfit": lambda old, new, roles: stayfit.check_drift(old, new, **roles).dropped,
    "stayfit, strict": lambda old, new, roles: (
        stayfit.check_drift(old, new, preset="strict", **roles).dropped
    ),
    "feature-engine PSI": psi_selector,
    "adversarial validation": adversarial,
} | ({"Evidently": evidently_preset} if find_spec("evidently") else {})


def quality():
    found = defaultdict(lambda: defaultdict(list))
    for name, end in ((name, end) for name in TIMED for end in ENDS):
        history, batch, roles = split(name, end)
        plain = Plain(history, roles)
        for tool, select in SELECTORS.items():
            dropped = select(history, batch, roles)
            found[tool]["change"].append(plain.points(batch, dropped) - plain.points(batch))
            found[tool]["dropped"] += [column in dropped for column in plain.schema.names]
            if tool == "stayfit" and dropped:
                print("dropped from untouched", name, end, dropped, file=sys.stderr)
    for name in FAULTY:
        history, batch, roles = split(name, 0.68)
        plain = Plain(history, roles)
        ranking = plain.ranking()
        text = [column for column in ranking if not history[column].dtype.is_numeric()]
        for column in dict.fromkeys(ranking[:3] + text[:2]):
            for fault in FAULTS + WEAK_FAULTS:
                broken = inject(batch, [column, *(c for c in ranking if c != column)], fault)
                if broken is not None:
                    record_fault(found, plain, history, broken, roles, column, fault)
    rows = [
        {
            "Selector": tool,
            "Worst untouched split, points": min(f["change"]),
            "Splits that lose over 1": f"{sum(c < -1 for c in f['change'])} of {len(f['change'])}",
            "Healthy columns dropped": np.mean(f["dropped"]),
            "Faults caught": np.mean(f["caught"]),
            "Lost score recovered": sum(f["won"]) / sum(f["possible"]),
        }
        for tool, f in found.items()
    ]
    print_table(f"Untouched splits, and {len(found['stayfit']['caught'])} injected faults", rows)
    kinds = {fault: found["stayfit"][fault] for fault in FAULTS + WEAK_FAULTS}
    print_table(
        "stayfit by fault", [{fault: f"{sum(c)} of {len(c)}" for fault, c in kinds.items()}]
    )


def record_fault(found, plain, history, broken, roles, column, fault):
    """The score that can be recovered is what dropping exactly the broken column wins."""
    for tool, select in SELECTORS.items() if fault in FAULTS else [*SELECTORS.items()][:1]:
        dropped = select(history, broken, roles)
        found[tool][fault].append(column in dropped)
        if fault in FAULTS:
            found[tool]["caught"].append(column in dropped)
            if (possible := plain.points(broken, [column]) - plain.points(broken)) > 0:
                found[tool]["possible"].append(possible)
                found[tool]["won"].append(plain.points(broken, dropped) - plain.points(broken))


def small(tables=FAULTY):
    """Batches of neighbouring rows, as a daily job scores them, against a saved profile."""
    found = defaultdict(lambda: defaultdict(list))
    for name in tables:
        history, batch, roles = split(name, 0.68)
        model = stayfit.refresh(history, **roles, trials=1, rules=False).model
        ranking = Plain(history, roles).ranking()
        main = [column for column in ranking if history[column].dtype.is_numeric()][:2]
        for size in (1, 5, 20, 100):
            for start in np.linspace(0, len(batch) - size, 40).astype(int).tolist():
                rows, tally = batch[start : start + size], found[size]
                healthy = stayfit.check_drift(model, rows)
                tally["Healthy, stopped"].append(bool(healthy.dropped))
                tally["Healthy, warned of"].append(bool(healthy.suspects))
                for label, factor in (("÷ 1,000", 1e-3), ("× 100", 100)):
                    drift = stayfit.check_drift(model, rows.with_columns(rows[main] * factor))
                    tally[f"{label}, stopped"].append(bool(drift.dropped))
                    tally[f"{label}, stopped or warned of"].append(
                        bool(drift.dropped or drift.suspects)
                    )
    rows = [{"Rows": n} | {k: np.mean(v) for k, v in tally.items()} for n, tally in found.items()]
    print_table("Shares of small batches, untouched or with two main columns in other units", rows)


def speed():
    rng = np.random.default_rng(0)
    old, new = (
        np.asfortranarray(rng.normal(size=(100_000, 100)) + rng.normal(size=(100_000, 1)))
        for _ in "ab"
    )
    frames, pairs = (pl.DataFrame(old), pl.DataFrame(new)), list(zip(old.T, new.T, strict=True))
    stayfit.check_drift(frames[0][:999], frames[1][:999])
    psi_selector(frames[0][:999], frames[1][:999], {})
    runs = {
        "KS scan, stayfit": timed(
            lambda: [ks_statistic(*map(sorted_present, pair)) for pair in pairs]
        ),
        "KS scan, SciPy loop": timed(
            lambda: [stats.ks_2samp(*pair, method="asymp").statistic for pair in pairs]
        ),
        "check_drift": timed(stayfit.check_drift, *frames),
        "feature-engine PSI": timed(psi_selector, *frames, {}),
    }
    gap = np.abs(np.subtract(*(run.value for run in [*runs.values()][:2]))).max()
    rows = [{"Call": name, "CPU s": run.cpu} for name, run in runs.items()]
    print_table(f"100,000 + 100,000 rows × 100 columns; KS values differ by {gap:.0e}", rows)


def memory():
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.parquet") for name in ("old", "new")]
        for seed, path in enumerate(paths):
            row = pl.first().hash(seed)
            columns = [((row % 999 + row.hash(j) % 99_991) / 7).alias(f"x{j}") for j in range(50)]
            pl.LazyFrame({"row": np.arange(10_000_000)}).select(columns).sink_parquet(
                path, compression="lz4"
            )
        run = timed(
            subprocess.run,
            [sys.executable, "-m", "stayfit", "drift", *paths],
            check=True,
            capture_output=True,
        )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print_table(
        "Two Parquet files of 10 million rows × 50 columns",
        [{"Seconds": run.wall, "Peak GB": peak}],
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("quality", "small", "speed", "memory"):
        {"quality": quality, "small": small, "speed": speed, "memory": memory}[part]()
