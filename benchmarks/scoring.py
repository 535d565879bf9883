"""The speed of scoring, beside LightGBM and the compilers of trees, and the memory of streaming.

    OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 python benchmarks/scoring.py [trees delivered streaming]

lleaves and TL2cgen are measured where they are installed. They need older libraries than stayfit's,
so PEERS_PYTHON may name the interpreter of an environment of their own. No default was chosen on
these tables, except the size of a block and the number of rows that still walk, on the flights.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import polars as pl
from harness import in_process, print_table, public_table, timed

import stayfit
from stayfit.model.lightgbm_text import read_lightgbm
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import Trees
from stayfit.table.schema import Column, Schema, fit_schema
from stayfit.table.table import open_table

ROWS, LARGE_ROWS, STREAMED_ROWS = 20_000, 200_000, 20_000_000
SAME_TREES = [("magic", 300, 31), ("adult", 300, 31), ("magic", 1000, 8), ("magic", 100, 127)]
DELIVERED = ["flights", "adult", "california_housing"]


def least(function, *arguments, repeats=3):
    """CPU seconds of the quickest of some calls."""
    return min(timed(function, *arguments).cpu for _ in range(repeats))


def repeated(frame, rows):
    return frame.sample(rows, with_replacement=True, seed=0)


def in_onnxruntime(booster, schema, matrix, folder):
    """Seconds to prepare and to score. The graph is stayfit's, on encoded features."""
    plain = Schema(tuple(Column(f"x{j}", "number") for j in range(len(schema.features))))
    trees = Trees(booster.model_to_string(), "identity")
    stayfit.Model(plain, Outcome("regression", "squared"), trees).export(
        folder / "m.onnx", check=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = timed(onnxruntime.InferenceSession, folder / "m.onnx", options)
    feed = {name: matrix[:, [j]] for j, name in enumerate(plain.names)}
    return session.cpu, least(session.value.run, None, feed, repeats=2)


def compiled(peer, folder):
    """Seconds to compile and to score, or None if the peer is not installed."""
    python = os.environ.get("PEERS_PYTHON", sys.executable)
    script = Path(__file__).with_name("scoring_peers.py")
    return json.loads(subprocess.check_output([python, script, peer, folder]).splitlines()[-1])


def same_trees(folder):
    for name, trees, leaves in SAME_TREES:
        frame, facts = public_table(name)
        schema = fit_schema(open_table(frame), [facts["target"]])[0]
        y = frame[facts["target"]].rank("dense").to_numpy() - 1
        codes = np.flatnonzero(schema.categorical).tolist()
        data = lightgbm.Dataset(schema.encode(open_table(frame)), y, categorical_feature=codes)
        settings = {"objective": "regression", "num_leaves": leaves, "verbose": -1}
        booster = lightgbm.train(settings | {"learning_rate": 0.02}, data, trees)
        matrix = np.ascontiguousarray(schema.encode(open_table(repeated(frame, ROWS))))
        forest, reference = read_lightgbm(booster.model_to_string()), timed(booster.predict, matrix)
        assert (forest.raw(matrix)[:, 0] == reference.value).all()
        own = least(forest.raw, matrix)
        booster.save_model(folder / "m.txt")
        np.savez(folder / "rows.npz", matrix=matrix, expected=reference.value)
        peers = {"onnxruntime": in_onnxruntime(booster, schema, matrix, folder)}
        peers |= {peer: compiled(peer, folder) for peer in ("lleaves", "tl2cgen")}
        row = {"table": name, "trees": f"{trees} × {leaves}", "µs a row": own / ROWS * 1e6}
        row["lay-out, s"] = timed(replace(forest).raw, matrix[:100]).cpu
        row["× LightGBM"] = reference.cpu / own
        for peer, seconds in peers.items():
            if seconds:
                row |= {f"× {peer}": seconds[1] / own, f"{peer} compiles, s": seconds[0]}
        yield row


def delivered():
    for name in DELIVERED:
        frame, facts = public_table(name)
        target, is_number = facts["target"], facts["task"] == "regression"
        model = stayfit.refresh(frame, target=target, rules=False).model
        large = repeated(frame.drop(target), LARGE_ROWS)

        def for_lightgbm(rows):
            days = pl.col(pl.Date, pl.Datetime).to_physical()
            return rows.with_columns(days, pl.col(pl.String).cast(pl.Categorical)).to_pandas()

        peer = (lightgbm.LGBMRegressor if is_number else lightgbm.LGBMClassifier)(verbose=-1)
        peer.fit(for_lightgbm(frame.drop(target)), frame[target].to_numpy())
        ready, one = for_lightgbm(large), large.row(0, named=True)
        own, first = least(model.predict, large, repeats=2), ready.head(1)
        one_dict = least(model.predict, one, repeats=200)
        yield {
            "table": name,
            "leaves": model.predictor.leaves,
            "trees": len(model.predictor.forest.roots),
            "µs a row": own / LARGE_ROWS * 1e6,
            "of LightGBM's time": own / least(peer.predict, ready, repeats=2),
            "one dict, µs": one_dict * 1e6,
            "of LightGBM's time on one row": one_dict / least(peer.predict, first, repeats=200),
        }


def streaming(folder):
    flights = stayfit.flights()
    model = stayfit.refresh(flights, target="late", trials=1, rules=False, max_leaves=10_000).model
    model.save(folder / "m.stayfit")
    some = repeated(flights.drop("late"), 1_000_000).lazy()
    pl.concat([some] * (STREAMED_ROWS // 1_000_000)).sink_parquet(folder / "in.parquet")
    pl.concat([some] * 5).sink_csv(folder / "in.csv")
    for name in ("in.parquet", "in.csv"):
        files = folder / "m.stayfit", folder / name, "--out", folder / "out.parquet", "--overwrite"
        run = in_process(sys.executable, "-m", "stayfit", "predict", *map(str, files))
        rows = pl.scan_parquet(folder / "out.parquet").select(pl.len()).collect().item()
        yield {"file": name, "rows": rows, "CPU, s": run.cpu, "peak, MB": run.peak}


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["trees", "delivered", "streaming"]
    with tempfile.TemporaryDirectory() as scratch:
        if "trees" in wanted:
            print_table("The same trees, on one thread", [*same_trees(Path(scratch))])
        if "delivered" in wanted:
            print_table("The delivered model and default LightGBM", [*delivered()])
        if "streaming" in wanted:
            print_table("stayfit predict, to Parquet", [*streaming(Path(scratch))])
