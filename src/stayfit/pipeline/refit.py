"""The refit on all rows, which is checked against the model that was gated."""

from dataclasses import replace

import numpy as np

from stayfit.learning.boosting import Booster
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import Trees
from stayfit.surrogate.verification import row_gaps
from stayfit.tuning.recipe import Recipe

FAR_MORE = 3.0  # times the gap that retraining alone opens
SAMPLE_ROWS = 5_000


def refit_checked(
    recipe: Recipe, gated: Model, fitted_on: np.ndarray, everything: np.ndarray
) -> tuple[Model, str]:
    """The refitted model, or the gated one with a note on why.

    They are compared on rows that both were trained on. Adding rows should move the predictions
    there about as far as the step from the search's own model to the gated one did.
    """
    rows, slimmed = recipe.task.rows, "surrogate" in gated.info
    if slimmed and not isinstance(gated.predictor, Trees):
        return gated, "The slim model is of a kind that is not refitted."
    predictor = _refit_student(recipe, gated, everything) if slimmed else recipe.fit(everything)
    refitted = replace(gated, predictor=predictor)
    sample = rows.table.take(fitted_on[:: len(fitted_on) // SAMPLE_ROWS + 1])
    searched = Model(recipe.task.schema, gated.outcome, recipe.tied(recipe.searched))
    before = gated.scores(sample)
    moved, usual = (row_gaps(m.scores(sample), before).mean() for m in (refitted, searched))
    if usual and moved > FAR_MORE * usual and moved > 0.1 * np.std(before):
        return gated, (
            f"Refitting on all rows moved the predictions {moved / usual:.0f} times further than "
            "retraining usually does, so the gated model is delivered. Check the newest rows."
        )
    return refitted, ""


def _refit_student(recipe: Recipe, student: Model, everything: np.ndarray) -> Predictor:
    """Trees of the student's shape, on the mean of the labels and its own scores."""
    rows, schema = recipe.task.rows, student.schema
    train = rows.encode(schema, everything)
    scores = student.score_features(train.features)
    labels = np.eye(scores.shape[1])[train.y] if scores.ndim > 1 else train.y
    booster = Booster(
        replace(train, y=(labels + scores) / 2),
        rows.outcome,
        schema.categorical,
        rows.directions(schema),
        seed=recipe.task.seed,
    )
    return booster.fit(student.info["params"], rounds=student.info["rounds"])
