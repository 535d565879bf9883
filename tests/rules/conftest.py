from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest


def make_loans(seed, rows=1500):
    """A table with every kind of column, awkward names and holes, and three targets."""
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, rows), rng.lognormal(10, 0.6, rows)
    jobs = np.array(["clerk", "o'brien; --", 'say "hi"', "<b>cook</b>", "a, b", "rare"])
    job = rng.choice(6, rows, p=[0.3, 0.2, 0.2, 0.15, 0.147, 0.003])
    sex, owner, day = rng.random(rows) < 0.4, rng.random(rows) < 0.5, rng.integers(0, 700, rows)
    unknown = rng.random(rows) < 0.1
    risk = 1.5 * (age < 35) - np.log(income / 22000) + 1.2 * (job % 2) - owner + 1.5 * unknown
    risk += 1.2 * (day % 7 > 4) + sex
    noisy = risk + rng.logistic(size=rows) * 0.6
    frame = pl.DataFrame(
        {
            "age": age,
            'net "income"': np.where(unknown, np.nan, income * (1 - 0.3 * sex)),
            "job": [None if rng.random() < 0.05 else name for name in jobs[job].tolist()],
            "owner": owner,
            "opened": [date(2024, 1, 1) + timedelta(int(days)) for days in day],
            "sex": np.where(sex, "f", "m"),
        },
        nan_to_null=True,
    )
    targets = {
        "binary": np.where(noisy > 2.3, "won't pay", "pays"),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(noisy, [0.7, 2.3])],
        "regression": noisy + age / 20,
    }
    return frame, targets, rng.uniform(0.2, 3, rows)


@pytest.fixture(scope="session")
def loans():
    return make_loans(0)


@pytest.fixture(scope="session")
def many():
    return make_loans(2, 20_000)[0]


@pytest.fixture(scope="session")
def unseen():
    """New rows, with holes in every column and levels that the training rows lack."""
    frame, _, _ = make_loans(1, 600)
    row = pl.int_range(pl.len())
    frame = frame.with_columns(
        job=pl.when(row % 9 == 0).then(pl.lit("new")).otherwise("job"),
        age=pl.when(row % 17 == 0).then(500).otherwise("age"),
    )
    holes = [pl.when(row % 11 != place).then(name) for place, name in enumerate(frame.columns)]
    return frame.with_columns(holes)
