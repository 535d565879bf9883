"""The gate's error rates in simulation, and its speed.

uv run python benchmarks/gate.py
"""

import numpy as np
from harness import print_table, timed
from scipy import optimize, signal
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import stayfit

PAIRS, ROWS = 1_000, 2_000


def binary(offset):
    def draw(rng, noise, rows):
        odds = rng.normal(offset, 1.5, rows)
        models = expit(odds + rng.normal(size=(2, rows)) * [[0.5], [0.5 * noise]])
        return {"y": rng.random(rows) < expit(odds)}, *models

    return draw


def numeric(rng, noise, rows):
    y = rng.normal(size=rows)
    return {"y": y}, *(y + rng.standard_t(8, size=(2, rows)) * [[1], [noise]])


def autocorrelated(rng, noise, rows):
    errors = signal.lfilter([0.14], [1, -0.99], rng.normal(size=(2, rows + 500)))[:, 500:]
    y = rng.normal(size=rows)
    return {"y": y, "time": np.arange(rows)}, *(y + errors * [[1], [noise]])


def compare(data, old, new, **options):
    roles = {role: role for role in ("time", "domain") if role in data}
    return stayfit.compare(data, target="y", baseline=old, candidate=new, **roles, **options)


def worse_by_the_margin(draw):
    """The noise at which the candidate's true loss is 5% above the baseline's."""
    if draw in (numeric, autocorrelated):
        return 1.05**0.5

    def excess(noise):
        found = compare(*draw(np.random.default_rng(0), noise, 2_000_000)).metrics
        return found["candidate_loss"] / found["baseline_loss"] - 1.05

    return optimize.brentq(excess, 1, 3, xtol=0.003)


def share(verdict, draw, noise, rows=ROWS, **options):
    rng = np.random.default_rng(1)
    return np.mean(
        [compare(*draw(rng, noise, rows), **options).verdict == verdict for _ in range(PAIRS)]
    )


def main():
    kinds = {
        "balanced": binary(0),
        "2% positives": binary(-5),
        "numeric": numeric,
        "autocorrelated, 0.99": autocorrelated,
    }
    rows = [
        {
            "Target": name,
            "Equal models pass, margin 0": share("pass", draw, 1, margin=0),
            "Worse by the margin, pass": share("pass", draw, worse_by_the_margin(draw)),
        }
        for name, draw in kinds.items()
    ]
    print_table(f"False passes in {PAIRS:,} pairs of {ROWS:,} rows", rows)

    def domains(rng, noise, rows):
        data, *models = binary(0)(rng, noise, rows)
        return data | {"domain": np.arange(rows) % 20}, *models

    rng = np.random.default_rng(1)
    results = [
        compare(*domains(rng, 0.95, 6_000), margin=m) for m in (0.05, 0) for _ in range(PAIRS)
    ]
    failures = [
        {
            "Margin": margin,
            "A domain fails": np.mean([result.table["worse"].any() for result in part]),
            "Any failure": np.mean([result.verdict == "fail" for result in part]),
        }
        for margin, part in ((0.05, results[:PAIRS]), (0, results[PAIRS:]))
    ]
    print_table("A candidate that is slightly better in each of 20 domains", failures)
    data, *models = binary(0)(np.random.default_rng(2), 0.9, 10_000_000)
    ours, theirs = (
        timed(compare, data, *models),
        timed(lambda: [roc_auc_score(data["y"], m) for m in models]),
    )
    print_table(
        "10 million rows, CPU s", [{"compare": ours.cpu, "roc_auc_score twice": theirs.cpu}]
    )


if __name__ == "__main__":
    main()
