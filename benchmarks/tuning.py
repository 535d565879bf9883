"""`tune` beside Optuna, FLAML and plain retraining, and `refresh` beside a stitched pipeline.

    uv run --group bench python benchmarks/tuning.py [TABLE ...]

The baseline is trained on the first 40% of a table and every candidate on the first 80%. The last
20% is the test. Defaults were chosen on other tables: adult, magic, letter, wine_quality,
electricity and bike_hourly.
"""

import sys
import warnings

import lightgbm
import numpy as np
import optuna
import polars as pl
from drift import psi_selector
from harness import print_table, public_table, timed

import stayfit
from stayfit.evaluation.changes import baseline_errors
from stayfit.learning.labelled import label
from stayfit.model.scorer import as_scorer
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
SEEDS = (3, 4, 5)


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
    """One table and seed: the rows, the baselines, and the score of any candidate."""

    def __init__(self, name, seed):
        frame, facts = public_table(name, seed)
        frame = frame[: len(frame) * (23 - seed) // 20] if facts["time"] else frame
        self.roles = {key: facts[key] for key in ("target", "time")}
        self.options = self.roles | {"task": facts["task"], "seed": seed}
        cut = int(0.8 * len(frame))
        self.seed, self.data, self.test, self.old = (
            seed,
            frame[:cut],
            frame[cut:],
            frame[: cut // 2],
        )
        rows = label(open_table(frame), self.options)
        self.outcome, (self.schema, _) = rows.outcome, fit_schema(rows.table, rows.roles.reserved)
        self.x, self.x_test = np.split(self.schema.encode(rows.table), [cut])
        self.y, self.y_test = np.split(rows.y, [cut])
        self.levels = np.flatnonzero(self.schema.categorical).tolist()
        self.classes = bool(self.outcome.classes)

    def answers(self, model):
        return as_scorer(model).predict(open_table(self.test), self.outcome).decided

    def judge(self, old, answers):
        regressed = baseline_errors(self.y_test, self.outcome, old).changes(answers)[1].sum()
        return regressed, self.score(answers) - self.score(old)

    def score(self, answers):
        return score(self.y_test, answers, self.classes)

    def default_lightgbm(self):
        """As a user would have it: fitted on a pandas frame, with categories."""
        x = self.old[self.schema.names].with_columns(pl.col(pl.String).cast(pl.Categorical))
        y = self.old[self.roles["target"]].to_numpy()
        return fit(x.to_pandas(), y, "auto", self.classes, self.seed)

    def plain(self):
        return fit(self.x, self.y, self.levels, self.classes, self.seed).predict(self.x_test)

    def optuna(self, without=()):
        hidden = np.isin(self.schema.features, without)
        return optuna_search(
            np.where(hidden, 0, self.x), self.y, self.levels, self.classes, self.seed
        )

    def flaml(self, seconds):
        from flaml import AutoML

        task, metric = ("classification", "accuracy") if self.classes else ("regression", "rmse")
        search = AutoML(task=task, metric=metric, estimator_list=["lgbm"], n_jobs=1, verbose=0)
        search.fit(self.x, self.y, time_budget=seconds, seed=self.seed)
        return search.predict(self.x_test)

    def tune(self, baseline):
        return self.answers(stayfit.tune(self.data, baseline=baseline, **self.options).model)


class Opaque:
    """A baseline that can be called, but whose insides cannot be read."""

    def __init__(self, model, contest):
        scorer, self.feature_names_in_ = as_scorer(model), contest.schema.names
        self.scores = lambda rows: scorer.predict(open_table(rows), contest.outcome).scores
        self.predict = self.scores
        if contest.classes:
            self.classes_ = contest.outcome.classes
            self.predict_proba = lambda rows: contest.outcome.probabilities(self.scores(rows))


def searches(contest, usual):
    """Each tool's regressed rows, gain and time, as ratios to those of Optuna's run, `usual`."""
    own = stayfit.tune(contest.old, trials=1, **contest.options).model
    foreign = contest.default_lightgbm()
    opaque = Opaque(foreign, contest)
    ours = timed(contest.tune, own)
    runs = {
        "stayfit, from its own model": (own, ours),
        "stayfit, from LightGBM's": (foreign, timed(contest.tune, foreign)),
        "stayfit, from a black box": (foreign, timed(contest.tune, opaque)),
        "stayfit, from predictions": (foreign, timed(contest.tune, opaque.scores(contest.data))),
        "FLAML": (own, timed(contest.flaml, ours.cpu)),
        "plain retraining": (own, timed(contest.plain)),
    }
    for tool, (baseline, run) in runs.items():
        old = contest.answers(baseline)
        harm, gain = contest.judge(old, usual.value.predict(contest.x_test))
        regressed, gained = contest.judge(old, run.value)
        yield {
            "Tool": tool,
            "Times fewer regressed": harm / max(regressed, 1),
            "Gain kept": gained / gain if gain > 0 else None,  # no gain, so no share of it
            "CPU time": run.cpu / usual.cpu,
        }


def whole_job(contest, usual):
    """`refresh` on an intact batch, beside feature-engine, Optuna and shap on 2,000 rows."""
    import shap

    batch = contest.test.drop(contest.roles["target"])
    baseline = stayfit.refresh(contest.old, trials=1, rules=False, **contest.options).model
    ours = timed(stayfit.refresh, contest.data, batch=batch, baseline=baseline, seed=contest.seed)
    selected = timed(psi_selector, contest.data, batch, contest.roles)
    search = timed(contest.optuna, selected.value) if selected.value else usual
    explained = timed(lambda: shap.TreeExplainer(search.value).shap_values(contest.x[:2_000]))
    new, theirs = contest.answers(ours.value.model), search.value.predict(contest.x_test)
    harms = [contest.judge(contest.answers(baseline), answers)[0] for answers in (theirs, new)]
    unit = 1 if contest.classes else -contest.score(theirs)
    return {
        "Times fewer regressed": harms[0] / max(harms[1], 1),
        "Points ahead": 100 * (contest.score(new) - contest.score(theirs)) / unit,
        "CPU time": ours.cpu / (selected.cpu + search.cpu + explained.cpu),
    }


def main(tables):
    warnings.simplefilter("ignore")
    tuned, refreshed = [], []
    for seed in SEEDS:
        for name in tables:
            contest = Contest(name, seed)
            usual, kind = timed(contest.optuna), {"Target": ("numbers", "classes")[contest.classes]}
            tuned += (rows := [kind | row for row in searches(contest, usual)])
            refreshed.append(kind | whole_job(contest, usual))
            for row in (*rows, refreshed[-1]):
                print(name, seed, *row.values(), file=sys.stderr, flush=True)
    for title, rows, keys in (
        ("tune against Optuna on accuracy or RMSE, 50 trials", tuned, ["Target", "Tool"]),
        ("refresh against feature-engine, Optuna and shap", refreshed, ["Target"]),
    ):
        medians = pl.DataFrame(rows).group_by(keys, maintain_order=True).median()
        print_table(f"{title}: medians", medians.to_dicts())


if __name__ == "__main__":
    main(sys.argv[1:] or TABLES)
