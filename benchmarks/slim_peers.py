"""The peers of `slim`. They run in an environment of their own, since powershap needs NumPy 1.

Usage: python slim_peers.py ROWS.npz PEER...   It prints each peer's columns, and its CPU
seconds or its error.
"""

import contextlib
import importlib
import json
import sys
import time
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.feature_selection import RFECV
from sklearn.model_selection import KFold, train_test_split

FOLDS = KFold(5, shuffle=True, random_state=0)
STEP = 0.2
MODULES = {"RFECV": "sklearn", "probatus": "probatus.feature_elimination"}
MODULES |= {"shap-select": "shap_select", "powershap": "powershap"}


def learner(numeric):
    return (lgb.LGBMRegressor if numeric else lgb.LGBMClassifier)(verbose=-1, n_jobs=1)


def rfecv(x, y, numeric):
    step = max(1, x.shape[1] // 10)
    search = RFECV(learner(numeric), step=step, cv=FOLDS, scoring="r2" if numeric else "roc_auc")
    return x.columns[search.fit(x, y).support_]


def probatus(x, y, numeric):
    from probatus.feature_elimination import ShapRFECV

    scoring = "r2" if numeric else "roc_auc"
    search = ShapRFECV(learner(numeric), step=STEP, cv=FOLDS, scoring=scoring, n_jobs=1)
    search.fit(x, y, check_additivity=False)
    return search.get_reduced_features_set("best_parsimonious", standard_error_threshold=0.005)


def shapselect(x, y, numeric):
    from shap_select import shap_select

    train, held, train_y, held_y = train_test_split(x, y, random_state=0)
    model = learner(numeric).fit(train, train_y)
    table = shap_select(model, held, held_y, task="regression" if numeric else "binary")
    return table["feature name"][table["selected"] == 1]


def powershap(x, y, numeric):
    from powershap import PowerShap

    return x.columns[PowerShap(learner(numeric)).fit(x, y).get_support()]


PEERS = {"RFECV": rfecv, "probatus": probatus, "shap-select": shapselect, "powershap": powershap}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = np.load(sys.argv[1])
    x, y = pd.DataFrame(rows["x"]).add_prefix("x"), pd.Series(rows["y"])
    answers = {}
    for name in sys.argv[2:]:
        importlib.import_module(MODULES[name])  # outside its time
        start = time.process_time()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                kept = PEERS[name](x, y, bool(rows["numeric"]))
        except Exception as error:
            answers[name] = [], repr(error)[:200]
        else:
            answers[name] = [int(column[1:]) for column in kept], time.process_time() - start
    print(json.dumps(answers))
