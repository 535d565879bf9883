"""Small synthetic tables whose truth is known."""

import numpy as np
import polars as pl

FEATURES = ["a", "b", "c", "d", "region"]


def customers(rows, seed=0, task="binary", start=0, offset=0.0):
    """`a`, `b`, `c` and `region` drive the target. `a`, `b` and `d` move together."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=rows)
    a, b, d = (shared + rng.normal(scale=0.7, size=rows) for _ in range(3))
    c, region = rng.lognormal(size=rows), rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    signal = 1.5 * a - b + np.log(c) + 0.8 * (region == 1) + np.sin(3 * a) + offset
    noisy = signal + rng.logistic(size=rows)
    y = {
        "binary": np.where(noisy > 1, "yes", "no"),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(noisy, [-1, 1.5])],
        "regression": noisy,
    }[task]
    names = np.array(["north", "south", "west"])[region]
    day = start + np.arange(rows) // 20
    return pl.DataFrame({"a": a + 5, "b": b, "c": c, "d": d, "region": names, "day": day, "y": y})


def untimed(rows, seed=0, task="binary", offset=0.0):
    return customers(rows, seed, task, offset=offset).drop("day")


def shuffled(frame, *names, seed=0):
    return frame.with_columns(
        frame[list(names)][np.random.default_rng(seed).permutation(len(frame))]
    )


def blank(frame, name, share=1.0):
    hit = pl.Series(np.random.default_rng(1).random(len(frame)) < share)
    return frame.with_columns(pl.when(~hit).then(pl.col(name)).alias(name))
