"""Real splits into history and batch, and faults to inject into the batch."""

import lightgbm
import numpy as np
import polars as pl
from harness import public_table

from stayfit.learning.labelled import label
from stayfit.learning.metrics import auc
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table

FAULTS = ("all missing", "constant", "100× units", "renamed levels", "shuffled")
WEAK_FAULTS = ("permuted levels", "2.2× units", "half shuffled", "three shuffled together")


def split(name, end, seed=0, size=0.1):
    """The rows before the share `end` of a table, the `size` that follow, and the roles."""
    frame, facts = public_table(name, seed)
    cut = int(end * len(frame))
    roles = {key: facts[key] for key in ("target", "time")}
    return frame[:cut], frame[cut : cut + max(int(size * len(frame)), 600)], roles


def inject(batch, columns, fault, seed=0):
    """The batch with a fault in the first column, or None if the fault does not suit its type."""
    series, rng = batch[columns[0]], np.random.default_rng(seed)
    is_text, order = not series.dtype.is_numeric(), rng.permutation(len(batch))
    if ("units" in fault and is_text) or ("levels" in fault and not is_text):
        return None
    if fault == "three shuffled together":
        return batch.with_columns(batch[columns[:3]][order])
    if fault == "half shuffled":
        order = np.where(rng.random(len(batch)) < 0.5, order, np.arange(len(batch)))
    if "shuffled" in fault:
        broken = series[order]
    elif "units" in fault:
        broken = series * float(fault.partition("×")[0])
    elif fault == "permuted levels":
        levels = rng.permutation(series.drop_nulls().unique().sort().to_list()).tolist()
        broken = series.cast(pl.String).replace(levels, levels[1:] + levels[:1])
    elif fault == "renamed levels":
        broken = "new " + series.cast(pl.String)
    else:
        value = None if fault == "all missing" else series.drop_nulls().sort()[len(series) // 3]
        broken = pl.Series([value] * len(series), dtype=series.dtype)
    return batch.with_columns(broken.alias(series.name))


class Plain:
    """Default LightGBM on one history, with any set of columns left out."""

    def __init__(self, history, roles):
        self.rows = label(open_table(history), roles)
        self.schema, _ = fit_schema(self.rows.table, self.rows.roles.reserved)
        self.fits = {}

    def model(self, dropped=()):
        if (key := frozenset(dropped)) not in self.fits:
            schema = self.schema.select(set(self.schema.names) - key)
            kind = lightgbm.LGBMClassifier if self.rows.outcome.classes else lightgbm.LGBMRegressor
            fitted = schema.names and kind(verbosity=-1, n_jobs=1).fit(
                schema.encode(self.rows.table),
                self.rows.y,
                categorical_feature=np.flatnonzero(schema.categorical).tolist(),
            )
            self.fits[key] = schema, fitted
        return self.fits[key]

    def ranking(self):
        schema, fitted = self.model()
        gains = np.bincount(schema.owners, fitted.booster_.feature_importance("gain"))
        return [schema.names[position] for position in np.argsort(-gains)]

    def scores(self, batch, dropped=()):
        schema, fitted = self.model(dropped)
        if not fitted:
            return np.full(len(batch), self.rows.y.mean())
        return fitted.booster_.predict(schema.encode(open_table(batch)), num_threads=1)

    def points(self, batch, dropped=()):
        return self.points_of(batch, self.scores(batch, dropped))

    def points_of(self, batch, scores):
        """A score in points: 0.01 AUC, or 1% of RMSE. Higher is better."""
        y = self.rows.like(open_table(batch)).y
        if self.rows.outcome.classes:
            return 100 * auc(y, scores)
        return -50 * np.log(np.mean((y - scores) ** 2))
