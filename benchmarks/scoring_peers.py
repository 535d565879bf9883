"""One compiler of trees, for scoring.py. It prints its seconds to compile and to score."""

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np


def with_lleaves(folder):
    import lleaves

    model = lleaves.Model(str(folder / "m.txt"))
    model.compile()
    return lambda matrix: model.predict(matrix, n_jobs=1)


def with_tl2cgen(folder):
    import tl2cgen
    import treelite

    model = treelite.frontend.load_lightgbm_model(folder / "m.txt")
    tl2cgen.export_lib(model, "gcc", folder / "m.so", {"parallel_comp": 8}, nthread=1)
    predictor = tl2cgen.Predictor(folder / "m.so", nthread=1)
    return lambda matrix: predictor.predict(tl2cgen.DMatrix(matrix))


def measure(peer, folder):
    rows, start = np.load(folder / "rows.npz"), time.perf_counter()
    predict = {"lleaves": with_lleaves, "tl2cgen": with_tl2cgen}[peer](folder)
    compiling, matrix, times = time.perf_counter() - start, rows["matrix"], []
    for _ in range(3):
        start = time.process_time()
        found = predict(matrix)
        times.append(time.process_time() - start)
    np.testing.assert_allclose(found.ravel(), rows["expected"], atol=1e-6)
    return compiling, min(times)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2])) if find_spec(sys.argv[1]) else None))
