"""`explain` beside LightGBM's pred_contrib, shap, woodelf, lime and Captum.

Usage: python benchmarks/explain.py [shap] [lime] [others]

It needs woodelf_explainer and captum as well as the bench group. Each time is of a whole call,
from the fitted model to the values. Ratios are of CPU seconds.
"""

import sys
import tracemalloc
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import shap
import xgboost as xgb
from harness import print_table, public_table, timed
from sklearn import ensemble, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stayfit

PEER_ROWS = 1000  # pred_contrib and shap take the same time for each row, so they stop here


def table(name, codes=True):
    """Features and labels. Text becomes numbers, or else pandas categories."""
    frame, facts = public_table(name)
    y = frame[facts["target"]].rank("dense").to_numpy() - 1
    x = frame.drop(facts["target"])
    x = (x.with_columns(pl.col(pl.String).rank("dense")) if codes else x).to_pandas()
    return x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category")), y


def fastest(function, *arguments, **options):
    runs = [timed(function, *arguments, **options)]
    while len(runs) < 5 and sum(run.wall for run in runs) < 1:
        runs.append(timed(function, *arguments, **options))
    return min(runs, key=lambda run: run.cpu)


def tree_shap():
    from woodelf import WoodelfExplainer

    def by_shap(model, x):
        return shap.TreeExplainer(model).shap_values(x, check_additivity=False)

    def by_woodelf(model, x):
        return WoodelfExplainer(model).shap_values(x, verbose=False)

    rows = []
    for name, trees, leaves in [
        ("credit_default", 100, 31),
        ("adult", 100, 31),
        ("credit_default", 300, 63),
    ]:
        x, y = table(name, codes=name != "adult")
        x[x.columns[0]] = x.iloc[:, 0].where(np.arange(len(x)) % 10 > 0)
        params = {"objective": "binary", "num_leaves": leaves, "verbose": -1}
        model = lgb.train(params, lgb.Dataset(x, y), trees)
        stayfit.explain(model, x[:9])
        contrib = fastest(model.predict, x[:PEER_ROWS], pred_contrib=True)
        peer = fastest(by_shap, model, x[:PEER_ROWS])
        for count in (1000, 10_000, 100_000):
            data = x.iloc[np.arange(count) % len(x)].reset_index(drop=True)
            own, scale = fastest(stayfit.explain, model, data), count / PEER_ROWS
            # woodelf is timed on the models without categorical splits.
            elf = fastest(by_woodelf, model, data) if name != "adult" else None
            rows.append(
                {
                    "model": f"{name}, {trees} × {leaves}",
                    "rows": count,
                    "seconds": own.wall,
                    "CPU s": own.cpu,
                    "× pred_contrib": contrib.cpu * scale / own.cpu,
                    "× shap": peer.cpu * scale / own.cpu,
                    "× woodelf": elf and elf.cpu / own.cpu,
                    "error": np.abs(own.value.values[:PEER_ROWS] - contrib.value[:, :-1]).max(),
                }
            )
        tracemalloc.start()
        size = stayfit.explain(model, data).values.nbytes
        print(f"Peak memory: {tracemalloc.get_traced_memory()[1] / size:.2f} times the output")
        tracemalloc.stop()
    print_table("Tree SHAP of LightGBM", rows)
    x, y = table("credit_default")
    rows = []
    for model in (xgb.XGBClassifier(n_jobs=1), ensemble.RandomForestClassifier(2, random_state=0)):
        model.fit(x, y)
        own, peer = (fastest(f, model, x[:PEER_ROWS]) for f in (stayfit.explain, by_shap))
        expected = peer.value if peer.value.ndim == 2 else peer.value[:, :, 1]
        error = np.abs(own.value.values - expected).max()
        rows.append(
            {
                "model": type(model).__name__,
                "seconds": own.wall,
                "× shap": peer.cpu / own.cpu,
                "error": error,
            }
        )
    print_table("Other trees, 1,000 rows", rows)


def lime(peer_rows=30):
    from lime.lime_tabular import LimeTabularExplainer

    rows = []
    for name in ("magic", "letter", "satellite"):  # lime fails on some columns with many ties
        x, y = table(name)
        model = lgb.LGBMClassifier(verbose=-1, n_jobs=1).fit(x.to_numpy(float), y % 2)
        x = x.to_numpy(float)[:1000]

        def by_lime(seed, x=x, model=model):
            peer, d = LimeTabularExplainer(x, random_state=seed), x.shape[1]
            found = [
                peer.explain_instance(r, model.predict_proba, num_features=d) for r in x[:peer_rows]
            ]
            return np.array([[w for _, w in sorted(each.local_exp[1])] for each in found])

        own, peer = fastest(stayfit.explain, model, x, method="lime"), timed(by_lime, 0)
        rows.append(
            {
                "table": name,
                "seconds": own.wall,
                "× lime": peer.cpu * len(x) / peer_rows / own.cpu,
                "cosine": cosine(own.value.values[:peer_rows], peer.value),
                "lime to itself": cosine(by_lime(1), peer.value),
            }
        )
    print_table("LIME, 1,000 rows", rows)


def cosine(a, b):
    return np.mean(np.sum(a * b, axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))


def others():
    import torch
    from captum.attr import LayerAttribution, LayerGradCam
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ReLU()
    network, images = (
        nn.Sequential(*layers, nn.Flatten(), nn.Linear(200, 5)),
        torch.randn(500, 1, 16, 16),
    )
    maps = LayerGradCam(network, network[3]).attribute(
        images, network(images).argmax(1), relu_attributions=True
    )
    expected = LayerAttribution.interpolate(maps, (16, 16)).detach().flatten(1).numpy()
    error = np.abs(stayfit.explain(network, images).values - expected).max()
    print(f"Grad-CAM differs from Captum's by at most {error:.1e}")
    for name in ("magic", "satellite"):
        x, y = table(name)
        model = make_pipeline(StandardScaler(), svm.SVC()).fit(x[:3000], y[:3000])
        run = timed(stayfit.explain, model, x[-1000:])
        moved = pd.DataFrame(
            run.value.counterfactuals.cast(pl.Float64).to_numpy(), columns=x.columns
        )
        flipped = np.mean(model.predict(moved) != model.predict(x[-1000:]))
        print(f"Counterfactuals on {name}: {flipped:.1%} of 1,000 flip, in {run.cpu:.1f} CPU s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["shap", "lime", "others"]:
        {"shap": tree_shap, "lime": lime, "others": others}[part]()
