"""A site's own model, against which it judges the federated one."""

from dataclasses import replace

import numpy as np

from stayfit.federation.declaration import Declaration
from stayfit.learning.boosting import Booster, Rows, link_of
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.trees import to_scores

ROUNDS = 100  # LightGBM's default, as are the other settings
# With a tree for each of many classes, scanning fine bins would be most of a federation's time.
MANY_CLASSES, COARSE_BINS = 10, 63


def local_scores(
    declaration: Declaration, features: np.ndarray, y: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    """The scores that default LightGBM, trained on a site's rows, gives to the rows ``scored``."""

    def predicted(labels: np.ndarray, outcome: Outcome) -> np.ndarray:
        binning = {"max_bin": COARSE_BINS} if outcome.outputs > MANY_CLASSES else {}
        rows = Rows(features, labels)
        categorical = declaration.schema.categorical
        booster = Booster(rows, outcome, categorical, binning=binning)
        raw = booster.boost({}, ROUNDS).forest.raw(scored)
        return to_scores(raw if outcome.task == "multiclass" else raw[:, 0], link_of(outcome))

    if declaration.ranges:
        return predicted(y, replace(declaration.outcome, floor=None))
    # It learns the classes that it has. Together, the others get the chance of one unseen row.
    seen, labels = np.unique(y, return_inverse=True)
    chances = np.full((len(scored), declaration.outputs), 1 / (len(y) + 1) / declaration.outputs)
    if len(seen) == 1:
        chances[:, seen] = 1.0
    else:
        task = "binary" if len(seen) == 2 else "multiclass"
        scores = predicted(labels, Outcome(task, "log_loss", tuple(seen.tolist())))
        chances[:, seen] = np.column_stack([1 - scores, scores]) if len(seen) == 2 else scores
    chances /= chances.sum(axis=1, keepdims=True)
    return chances[:, 1] if declaration.outputs == 2 else chances
