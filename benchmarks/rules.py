"""Rule trees beside CART, FIGS, RuleFit, RUG and STreeD.

Usage: python benchmarks/rules.py [quality[=TASK,...]] [optimal] [constraints] [scale] [small]

The peers need `pip install imodels six ruleopt pystreed`. Set OMP_NUM_THREADS=1 and
OPENBLAS_NUM_THREADS=1, so that CPU seconds compare. A random quarter of each table is the test set.
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from harness import print_table, public_table, timed
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import stayfit
from stayfit.errors import ConstraintError

SEED = int(os.environ.get("SPLIT_SEED", "0"))
TABLES = {
    "binary": [
        *("adult", "bank_marketing", "magic", "spambase", "electricity"),
        *("credit_default", "heart_hospitals", "flights"),
    ],
    "multiclass": ["letter", "satellite", "mfeat"],
    "regression": ["wine_quality", "bike_hourly", "california_housing", "communities_crime"],
}


class Split:
    """A table's rows as a frame for stayfit, and one-hot encoded and filled for the peers."""

    def __init__(self, name):
        frame, facts = public_table(name)
        frame = frame.sample(fraction=1, shuffle=True, seed=SEED)
        self.numeric = facts["task"] == "regression"
        y = frame[facts["target"]].to_numpy()
        y = y.astype(float) if self.numeric else np.unique(y, return_inverse=True)[1]
        frame = frame.drop(filter(None, [facts["target"], facts["time"]]))
        text = [name for name, kind in frame.schema.items() if not kind.is_numeric()]
        coded = (frame.to_dummies(text) if text else frame).cast(pl.Float64)
        matrix = coded.fill_null(strategy="mean").to_numpy()
        cut = len(y) * 3 // 4
        self.frames, self.matrices, self.y = ((x[:cut], x[cut:]) for x in (frame, matrix, y))

    def run(self, estimator, metric=None):
        """Fit an estimator. Return it, its test score and its CPU seconds."""
        own = type(estimator).__module__.startswith("stayfit")
        train, test = self.frames if own else self.matrices
        cpu = timed(estimator.fit, train, self.y[0]).cpu
        if self.numeric:
            score = r2_score(self.y[1], estimator.predict(test))
        elif self.y[0].max() > 1 or metric == "accuracy":
            score = np.mean(estimator.predict(test) == self.y[1])
        else:
            score = roc_auc_score(self.y[1], estimator.predict_proba(test)[:, 1])
        return estimator, score, cpu


def count_leaves(node):
    return 1 if node.left is None else count_leaves(node.left) + count_leaves(node.right)


def contenders(split, size):
    """Yield each method's name, test score and CPU seconds with `size` rules."""
    import imodels
    import ruleopt

    numeric, binary = split.numeric, not split.numeric and split.y[0].max() == 1
    ours = stayfit.RuleTreeRegressor if numeric else stayfit.RuleTreeClassifier
    cart = DecisionTreeRegressor if numeric else DecisionTreeClassifier
    figs = imodels.FIGSRegressor if numeric else imodels.FIGSClassifier
    yield "stayfit", *split.run(ours(size))[1:]
    yield "stayfit, one tree", *split.run(ours(size, beta=1))[1:]
    if numeric:
        yield "stayfit, linear leaves", *split.run(ours(size, leaves="linear"))[1:]
    yield "CART", *split.run(cart(max_leaf_nodes=size, random_state=0))[1:]
    yield "CART, twice the leaves", *split.run(cart(max_leaf_nodes=2 * size, random_state=0))[1:]
    # FIGS counts splits, so it gets as many as leave it `size` leaves, and then `size` splits.
    fitted, *generous = split.run(figs(max_rules=size, random_state=0))
    splits, result = size, generous
    while sum(map(count_leaves, fitted.trees_)) > size:
        splits -= 1
        fitted, *result = split.run(figs(max_rules=splits, random_state=0))
    yield "FIGS", *result
    yield "FIGS, as many splits", *generous
    if numeric or binary:
        rulefit = imodels.RuleFitRegressor if numeric else imodels.RuleFitClassifier
        yield "RuleFit", *split.run(rulefit(max_rules=size, cv=False, random_state=0))[1:]
    if not numeric:
        # RUG has no limit on rules, so it gets the best of several settings that stay within it.
        settings = [(depth, calls) for depth in (1, 2, 3, 4) for calls in (0, 1, 2, 3, 6)]
        runs = [
            split.run(ruleopt.RUGClassifier(max_depth=depth, max_rmp_calls=calls, random_state=0))
            for depth, calls in settings
            if 2**depth * (calls + 1) <= 2 * size
        ]
        yield "RUG", *max(run[1:] for run in runs if len(run[0].decision_rules) <= size)


def quality(*tasks):
    for task in tasks or TABLES:
        splits = {name: Split(name) for name in TABLES[task]}
        for size in 8, 16:
            found = defaultdict(dict)
            for name, split in splits.items():
                for method, score, cpu in contenders(split, size):
                    found[method][name] = score, cpu
            rows = [
                {"method": method}
                | dict(
                    zip(("mean", "CPU s"), np.mean([*by.values()], axis=0).round(3), strict=True)
                )
                | {name: round(score, 3) for name, (score, _) in by.items()}
                for method, by in found.items()
            ]
            print_table(f"{task}, {size} rules", rows)


def optimal():
    """One tree with priority on error, against the optimal tree of depth 4."""
    from pystreed import STreeDClassifier

    rows = []
    for name in TABLES["binary"][:5]:
        split = Split(name)
        peer = STreeDClassifier(max_depth=4, n_thresholds=5, time_limit=30)
        own = stayfit.RuleTreeClassifier(16, beta=1, priority="error")
        figures = [*split.run(own, "accuracy")[1:], *split.run(peer, "accuracy")[1:]]
        headings = ["stayfit", "stayfit CPU s", "STreeD", "STreeD CPU s"]
        rows.append({"table": name} | dict(zip(headings, figures, strict=True)))
    means = {key: np.mean([row[key] for row in rows]) for key in headings}
    print_table("accuracy with 16 leaves", [*rows, {"table": "mean"} | means])


CONSTRAINED = [
    ("adult", {"sensitive": "sex", "max_parity_gap": 0.03}),
    ("adult", {"min_precision": 0.85}),
    ("magic", {"min_recall": 0.9}),
    ("credit_default", {"min_recall": 0.6}),
    ("spambase", {"min_precision": 0.9}),
    ("spambase", {"min_precision": 0.97}),
]


def constraints(splits=2):
    """How often a limit holds on new rows. Margins were chosen on R's tables in tables.py."""
    rows = []
    for name, limits in CONSTRAINED:
        checks, scores = [], []
        for seed in range(int(splits)):
            frame, facts = public_table(name, seed)
            cut, target = min(len(frame) * 3 // 4, 12_000), facts["target"]
            tree = stayfit.RuleTreeClassifier(constraints=stayfit.Constraints(**limits))
            with contextlib.suppress(ConstraintError):
                tree.fit(frame[:cut], target, test=(frame[cut:], target))
                checks.append(tree.rules_.constraints)
                scores.append(tree.rules_.held_out["accuracy"])
        row = {
            "table": name,
            "limit": "{}={}".format(*[*limits.items()][-1]),
            "fitted": len(checks),
        }
        row |= dict.fromkeys(("held", "accuracy", "training", "held_out"))
        if checks:
            found = pl.concat(checks)
            row |= {"held": found["holds_held_out"].sum(), "accuracy": np.mean(scores)}
            row |= {part: found[part].mean() for part in ("training", "held_out")}
        rows.append(row)
    print_table(f"constraints, 16 rules, {splits} splits", rows)


def synthetic(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20))
    return x, x[:, 0] + x[:, 1] * (x[:, 2] > 0) - abs(x[:, 3]) + rng.logistic(size=rows) > 0


def scale():
    """Run this alone: the peak memory is that of the whole process so far."""
    rows = []
    for count in 10_000, 100_000, 1_000_000:
        x, y = synthetic(count)
        tree, row = stayfit.RuleTreeClassifier(), {"rows": count}
        row["fit s"] = timed(tree.fit, x, y).cpu
        row["predict s"] = timed(tree.predict_proba, x).cpu
        row["one tree s"] = timed(stayfit.RuleTreeClassifier(beta=1).fit, x, y).cpu
        recall = stayfit.RuleTreeClassifier(constraints=stayfit.Constraints(min_recall=0.9))
        row["with min_recall s"] = timed(recall.fit, x, y, test=(x[:99], y[:99])).cpu
        row["peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        row["CART s"] = timed(DecisionTreeClassifier(max_leaf_nodes=16).fit, x, y).cpu
        rows.append(row)
    print_table("20 numeric columns, 16 rules", rows)


def small():
    """The command, from its start to its exit, with and without compiled kernels on disk."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        command = [Path(sys.executable).with_name("stayfit"), "rules", "f.csv", "--target", "late"]
        for run, count in ("first", 1000), ("later", 1000), ("later", 60_000):
            stayfit.flights().head(count).write_csv(Path(folder, "f.csv"))
            before = os.times().children_user + os.times().children_system
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            cpu = os.times().children_user + os.times().children_system - before
            rows.append({"run": run, "rows": count, "CPU s": cpu})
    print_table("stayfit rules, with its second fit for held-out figures", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    stayfit.RuleTreeClassifier().fit(*synthetic(500))  # loads the compiled kernels
    parts = {part.__name__: part for part in (scale, quality, optimal, constraints, small)}
    for argument in sys.argv[1:] or parts:
        name, _, values = argument.partition("=")
        parts[name](*filter(None, values.split(",")))
