"""Regressed rows, gain and CPU time of `tune`, beside Optuna, FLAML and plain retraining.

    uv run --group bench python benchmarks/tuning.py [TABLE ...]

The baseline is trained on the first 40% of a table and every candidate on the first 80%. The last
20% is the test. Defaults were chosen on other tables: adult, magic, wine_quality, electricity
and bike_hourly.
"""

import os
import sys

import lightgbm
import numpy as np
import optuna
from harness import print_table, public_table, timed

import stayfit
from stayfit.comparison.changes import yardstick
from stayfit.learning.labelled import label
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table

TABLES = (
    "credit_default",
    "spambase",
    "satellite",
    "flights",
    "california_housing",
    "communities_crime",
)
SEEDS = range(int(os.environ.get("SEEDS", "2")))


def score(y, answers, classes):
    return np.mean(y == answers) if classes else -np.sqrt(np.mean((y - answers) ** 2))


def fit(x, y, levels, classes, seed, **params):
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    model = kind(verbosity=-1, n_jobs=1, random_state=seed, **params)
    return model.fit(x, y, categorical_feature=levels)


def optuna_search(x, y, levels, classes, seed, trials=50):
    """The usual search: accuracy or RMSE on the last fifth, then a fit on all the rows."""
    cut = int(0.8 * len(y))

    def objective(trial):
        params = {
            "n_estimators": trial.suggest_int("n_estimators", 50, 400, log=True),
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 8, 128, log=True),
            "min_child_samples": trial.suggest_int("min_child_samples", 5, 100, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.5, 1),
            "reg_lambda": trial.suggest_float("reg_lambda", 1e-3, 10, log=True),
        }
        model = fit(x[:cut], y[:cut], levels, classes, seed, **params)
        return score(y[cut:], model.predict(x[cut:]), classes)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials)
    return fit(x, y, levels, classes, seed, **study.best_params)


class Contest:
    """One table and seed: the rows, the baseline, and the score of any candidate."""

    def __init__(self, name, seed):
        frame, facts = public_table(name, seed)
        frame = frame[: len(frame) * (10 - seed) // 10] if facts["time"] else frame
        self.options = {key: facts[key] for key in ("target", "time", "task")} | {"seed": seed}
        cut = int(0.8 * len(frame))
        self.seed, self.data, self.test = seed, frame[:cut], frame[cut:]
        rows = label(open_table(frame), self.options)
        self.outcome, (self.schema, _) = rows.outcome, fit_schema(rows.table, rows.roles.reserved)
        self.x, self.x_test = np.split(self.schema.encode(rows.table), [cut])
        self.y, self.y_test = np.split(rows.y, [cut])
        self.levels = np.flatnonzero(self.schema.categorical).tolist()
        self.baseline = stayfit.tune(frame[: cut // 2], trials=1, **self.options).model
        self.old = self.answers(self.baseline)

    def answers(self, model):
        return model.outcome.decide(model.scores(self.test))

    def judge(self, answers):
        regressed = yardstick(self.y_test, self.outcome, self.old).changes(answers)[1].sum()
        new, old = (score(self.y_test, a, self.outcome.classes) for a in (answers, self.old))
        return regressed, new - old

    def plain(self):
        return fit(self.x, self.y, self.levels, bool(self.outcome.classes), self.seed).predict(
            self.x_test
        )

    def optuna(self):
        model = optuna_search(self.x, self.y, self.levels, bool(self.outcome.classes), self.seed)
        return model.predict(self.x_test)

    def flaml(self, seconds):
        from flaml import AutoML

        task, metric = (
            ("classification", "accuracy") if self.outcome.classes else ("regression", "rmse")
        )
        search = AutoML(task=task, metric=metric, estimator_list=["lgbm"], n_jobs=1, verbose=0)
        search.fit(self.x, self.y, time_budget=seconds, seed=self.seed)
        return search.predict(self.x_test)

    def stayfit(self, form):
        baseline = {
            "own": self.baseline,
            "foreign": Opaque(self.baseline),
            "predictions": self.baseline.scores(self.data),
        }[form]
        return self.answers(stayfit.tune(self.data, baseline=baseline, **self.options).model)


class Opaque:
    """The same baseline, as another library's model whose insides cannot be read."""

    def __init__(self, model):
        self.predict, self.feature_names_in_ = model.predict, model.feature_names_in_
        if model.outcome.classes:
            self.predict_proba, self.classes_ = model.predict_proba, model.classes_


def main(tables):
    rows = []
    for name in tables:
        for seed in SEEDS:
            contest = Contest(name, seed)
            runs = {"Optuna": timed(contest.optuna), "plain retraining": timed(contest.plain)}
            for form in ("own", "foreign", "predictions"):
                runs[f"stayfit, {form}"] = timed(contest.stayfit, form)
            runs["FLAML"] = timed(contest.flaml, runs["stayfit, own"].cpu)
            harm, gain = contest.judge(runs["Optuna"].value)
            for tool, run in runs.items():
                regressed, gained = contest.judge(run.value)
                kept = gained / gain if gain > 0 else np.nan  # no gain, so no share of it
                kind = "classes" if contest.outcome.classes else "numbers"
                rows.append(
                    (tool, kind, harm / max(regressed, 1), kept, run.cpu / runs["Optuna"].cpu)
                )
                print(name, seed, *rows[-1], file=sys.stderr)
    headings = ("Times fewer regressed", "Gain kept", "CPU time")
    medians = [
        {"Tool": tool, "Target": kind}
        | dict(
            zip(
                headings,
                np.nanmedian([r[2:] for r in rows if r[:2] == (tool, kind)], axis=0),
                strict=True,
            )
        )
        for tool, kind in sorted({row[:2] for row in rows}, key=lambda key: key[::-1])
    ]
    print_table("Against Optuna on accuracy or RMSE, 50 trials: medians", medians)


if __name__ == "__main__":
    main(sys.argv[1:] or TABLES)
