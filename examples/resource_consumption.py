"""Predict each user's resource consumption from a wide profile, then from a few columns.

A hosting company keeps 120 columns about each account, and predicts the processor hours that the
account will use next month. The accounts here are simulated: six traits drive consumption, each
is measured several times over, and the other columns are noise.

Run it with: python examples/resource_consumption.py [FOLDER]
"""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

import stayfit

TRAITS = ("sessions", "storage", "api_calls", "seats", "batch_jobs", "video_minutes")
WINDOWS = {"30d": 0.05, "7d": 0.3, "90d": 0.2, "peak": 0.5, "weekend": 0.7}  # and their noise
SETTINGS = 90


def simulate_accounts(count, seed):
    rng = np.random.default_rng(seed)
    traits = {name: rng.lognormal(0, 0.6, count) for name in TRAITS}
    profile = {
        f"{name}_{window}": 10 * trait * rng.lognormal(0, noise, count)
        for name, trait in traits.items()
        for window, noise in WINDOWS.items()
    }
    profile |= {f"setting_{n:02}": rng.integers(5, size=count) for n in range(SETTINGS)}
    hours = (
        12 * traits["sessions"] * np.sqrt(traits["seats"])
        + 9 * traits["api_calls"]
        + 25 * (traits["batch_jobs"] > 1.5)
        + 5 * traits["video_minutes"]
        + 2 * traits["storage"]
    )
    return pl.DataFrame(profile | {"cpu_hours": hours * rng.lognormal(0, 0.15, count)})


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    past, recent, future = (simulate_accounts(10_000, seed) for seed in range(3))
    profile = past.drop("cpu_hours")
    rows = lightgbm.Dataset(profile.to_numpy(), past["cpu_hours"].to_numpy())
    teacher = lightgbm.train({"verbose": -1}, rows.set_feature_name(profile.columns))

    explanation = stayfit.explain(teacher, recent)
    explanation.save(folder / "explanation.html")
    print(explanation, end="\n\n")

    surrogate = stayfit.slim(teacher, recent, target="cpu_hours")
    surrogate.save(folder / "surrogate.html")
    surrogate.model.save(folder / "small.stayfit")
    print(surrogate, end="\n\n")

    # From here on only the kept columns are collected, and the teacher is not needed.
    small = stayfit.load(folder / "small.stayfit")
    predictions = {
        f"teacher, {profile.width} columns": teacher.predict(future[profile.columns].to_numpy()),
        f"student, {len(surrogate.columns)} columns": small.predict(future[surrogate.columns]),
    }
    for name, predicted in predictions.items():
        error = np.abs(predicted - future["cpu_hours"].to_numpy()).mean()
        print(f"{name}: off by {error:.2f} hours on new accounts")
    return surrogate


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "stayfit-runs/resource-consumption"))
