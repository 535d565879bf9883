"""A first `refresh` beside Optuna, CatBoost and AutoGluon: the loss on test rows, and CPU time.

    uv run --group bench python benchmarks/accuracy.py [TABLE ...]

AutoGluon needs an environment of its own, with `autogluon.tabular[lightgbm,catboost,xgboost]`,
torch and pyarrow. Name its Python in AUTOGLUON_PYTHON, or it is left out.
"""

import os
import sys
import tempfile

import catboost
import lightgbm
import numpy as np
import optuna
from faults import Plain
from harness import in_process, print_table, timed
from tables import REPORTED, train_and_test

import stayfit
from stayfit.learning.metrics import row_losses
from stayfit.table.table import open_table

# It reports its own CPU time, so that its imports do not count.
AUTOGLUON = """
import sys, time, numpy, pandas
from autogluon.tabular import TabularPredictor
folder, task = sys.argv[1:]
train, test = (pandas.read_parquet(f"{folder}/{name}.parquet") for name in ("train", "test"))
metric, start = "rmse" if task == "regression" else "log_loss", time.process_time()
model = TabularPredictor("target", task, metric, f"{folder}/models", verbosity=0)
model.fit(train, presets="medium_quality", num_cpus=1, excluded_model_types=["FASTAI"])
print(time.process_time() - start)
found = model.predict(test) if task == "regression" else model.predict_proba(test)
numpy.save(f"{folder}/scores.npy", found.to_numpy()[:, 1] if task == "binary" else found.to_numpy())
"""


def scores_of(model, x, outcome):
    if not outcome.classes:
        return model.predict(x)
    return model.predict_proba(x)[:, 1] if outcome.task == "binary" else model.predict_proba(x)


def optuna_search(x, y, levels, outcome, trials=50):
    """The usual search: 50 trials on the loss of the last fifth, then a fit on all the rows."""
    kind, cut = lightgbm.LGBMClassifier if outcome.classes else lightgbm.LGBMRegressor, len(y) // 5

    def fit(rows, params):
        model = kind(verbosity=-1, n_jobs=1, **params)
        return model.fit(x[rows], y[rows], categorical_feature=levels)

    def objective(trial):
        params = {
            "n_estimators": trial.suggest_int("n_estimators", 50, 400, log=True),
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 8, 128, log=True),
            "min_child_samples": trial.suggest_int("min_child_samples", 5, 100, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.5, 1),
            "reg_lambda": trial.suggest_float("reg_lambda", 1e-3, 10, log=True),
        }
        scores = scores_of(fit(slice(-cut), params), x[-cut:], outcome)
        return row_losses(y[-cut:], scores, outcome).mean()

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    return fit(slice(None), study.best_params)


def for_catboost(frame, schema):
    """The columns as CatBoost takes them, and the names of those that hold text."""
    text = [name for name, kind in schema.kinds.items() if kind != "number"]
    pandas = frame[schema.names].to_pandas()
    return pandas.assign(**{name: pandas[name].astype(str).fillna("") for name in text}), text


def default_catboost(train, y, schema, outcome):
    kind = catboost.CatBoostClassifier if outcome.classes else catboost.CatBoostRegressor
    x, text = for_catboost(train, schema)
    return kind(verbose=0, thread_count=1, allow_writing_files=False).fit(x, y, cat_features=text)


def autogluon(python, train, y, test, task):
    with tempfile.TemporaryDirectory() as folder:
        train.with_columns(target=y).write_parquet(f"{folder}/train.parquet")
        test.write_parquet(f"{folder}/test.parquet")
        printed = in_process(python, "-W", "ignore", "-c", AUTOGLUON, folder, task, PYTHONPATH="")
        return np.load(f"{folder}/scores.npy"), float(printed.output.split()[-1])


def one_table(name):
    """By tool: its log loss or RMSE over default LightGBM's, and its CPU seconds."""
    train, test, options = train_and_test(name)
    plain = Plain(train, options)
    schema, outcome, y = plain.schema, plain.rows.outcome, plain.rows.y
    x, new = (schema.encode(open_table(frame)) for frame in (train, test))
    ours = timed(stayfit.refresh, train, **options)
    tuned = timed(optuna_search, x, y, np.flatnonzero(schema.categorical).tolist(), outcome)
    cat = timed(default_catboost, train, y, schema, outcome)
    found = {
        "stayfit": (ours.value.model.scores(test), ours.cpu),
        "Optuna": (scores_of(tuned.value, new, outcome), tuned.cpu),
        "CatBoost": (scores_of(cat.value, for_catboost(test, schema)[0], outcome), cat.cpu),
    }
    if python := os.environ.get("AUTOGLUON_PYTHON"):
        tables = train[schema.names], y, test[schema.names]
        found["AutoGluon"] = autogluon(python, *tables, outcome.task)
    truth = plain.rows.like(open_table(test)).y

    def loss(scores):
        return row_losses(truth, scores, outcome).mean() ** (1 if outcome.classes else 0.5)

    return {tool: (loss(s) / loss(plain.scores(test)), cpu) for tool, (s, cpu) in found.items()}


def main(names):
    train, _, options = train_and_test(names[0])
    stayfit.refresh(train[:1_000], **options, trials=1)  # compiles and imports
    results = {}
    for name in names:
        results[name] = one_table(name)
        print(name, results[name], file=sys.stderr)
    rows = [
        {"Table": name}
        | {f"{tool}, %": 100 * (loss - 1) for tool, (loss, _) in found.items()}
        | {f"{tool}, s": cpu for tool, (_, cpu) in found.items()}
        for name, found in results.items()
    ]
    print_table("Loss against default LightGBM's, and CPU time", rows)
    summary = []
    for tool in [*results[names[0]]][1:]:
        loss, cpu = np.array([np.divide(r["stayfit"], r[tool]) for r in results.values()]).T
        wins = f"{(loss < 1).sum()} of {len(loss)}"
        medians = {"Loss, %": 100 * (np.median(loss) - 1), "CPU time": np.median(cpu)}
        summary.append({"Peer": tool, "stayfit is ahead on": wins} | medians)
    print_table("stayfit against each peer, as medians", summary)


if __name__ == "__main__":
    main(sys.argv[1:] or REPORTED)
