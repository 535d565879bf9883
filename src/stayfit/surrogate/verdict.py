"""Why a student is verified or not, in words, and what would help."""

import math

from stayfit.learning.metrics import mean, row_losses
from stayfit.report.blocks import show
from stayfit.surrogate.search import StudentSearch, Trial
from stayfit.surrogate.verification import LOSS_MARGIN, MIN_ROWS, RISK, loss_in_words, rows_needed

_MEMORISED = 0.5  # of the best student's loss


def reason(search: StudentSearch, best: Trial) -> str:
    """The evidence on the chosen student."""
    rows = len(search.distillation.held.rows)
    tolerance = search.tolerance
    origin = ", which is how far retraining would move the teacher" if search.guards_loss else ""
    found = f"On {rows:,} held-out rows the mean gap is {show(best.gap)}"
    limit = f"the tolerance of {show(tolerance)}{origin}"
    if rows < MIN_ROWS:
        return f"{rows} held-out rows are too few to verify anything. It takes at least {MIN_ROWS}."
    loss = ""
    if best.extra_loss is not None and best.extra_loss_bound is not None:
        loss = f" {loss_in_words(best.extra_loss, best.extra_loss_bound)}"
    if best.bound <= tolerance:
        return f"{found}, and at most {show(best.bound)}. That is within {limit}.{loss}"
    if best.gap >= tolerance:
        return f"{found}, above {limit}."
    if math.isinf(best.bound):
        return f"{found}, but they are of too few groups to show that it is within {limit}."
    # The bound nears the gap with the square root of the rows.
    needed = rows * ((best.bound - best.gap) / (tolerance - best.gap)) ** 2
    if search.distillation.outcome.classes:
        needed = max(needed, rows_needed(tolerance, RISK))
    return (
        f"{found}, but those are too few rows to show that it is within {limit}. "
        f"It would take roughly {needed / rows:,.1f} times as many."
    )


def remedy(search: StudentSearch, best: Trial) -> str:
    """What the caller of `slim` can do about a student that is not verified."""
    unseen = "If the teacher was trained on these rows, give rows that it has not seen."
    if best.bound <= search.tolerance:  # so only the loss failed
        first = unseen if (best.extra_loss or 0) > LOSS_MARGIN else "More rows may settle that."
        return f"{first} To judge by the gap alone, give a tolerance."
    if math.isinf(best.bound):
        return "Give rows of more groups."
    advice = f"A tolerance of {show(best.bound * 1.01)} would pass."
    if _has_memorised(search):
        return f"{advice} The teacher does far better on these rows than any student. {unseen}"
    return advice


def _has_memorised(search: StudentSearch) -> bool:
    """Whether the teacher's loss on the held-out rows is too low to be believed."""
    distillation, rows = search.distillation, search.distillation.held.rows
    if not distillation.has_labels or distillation.held.predicted.labels_only:
        return False
    loss = mean(row_losses(rows.y, distillation.held.predicted.scores, rows.outcome), rows.weight)
    return loss < _MEMORISED * min(trial.loss for trial in search.trials)
