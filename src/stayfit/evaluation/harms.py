"""The ways in which a candidate can be clearly worse, though its loss overall is not."""

from collections.abc import Iterator

import numpy as np

from stayfit.evaluation.bounds import estimate
from stayfit.evaluation.pair import (
    APPROXIMATE,
    CLEARLY,
    MIN_EVENTS,
    Groups,
    Pair,
    class_counts,
    testable,
)
from stayfit.learning.metrics import auc, mean, share_below
from stayfit.report.blocks import show

RECALL_SHARE, RECALL_BOUNDS = 1 / 3, (0.03, 0.1)  # the part of a class's recall that may go
RANKING_ROWS = 500_000  # ranks are slow, and more rows than this would not change the finding
MISCALIBRATED = 0.05  # of the true rate or mean: how much further off than the baseline is too far


def worse_groups(pair: Pair, codes: np.ndarray, margin: float, families: int = 1) -> list[int]:
    """The domains or audited groups in which the loss is clearly higher by over the margin."""
    tested = testable(class_counts(pair.rows, codes))
    if len(tested) < 2:
        return []
    excess = pair.losses[1] - (1 + margin) * pair.losses[0]
    suspects = np.flatnonzero(tested & (pair.by_group(codes, excess) > 0)).tolist()
    if not suspects:
        return []
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    level = CLEARLY / tested.sum() / families
    bounds = {g: estimate(excess[members[g]], pair.design.take(members[g])) for g in suspects}
    return [group for group, found in bounds.items() if found.below(level) > 0]


def group_harm(pair: Pair, groups: Groups, worse: list[int], where: str) -> str:
    """A sentence on the worst of the groups, which starts with ``where``."""
    names, codes = groups
    old, new = (pair.by_group(codes, losses) for losses in pair.losses)
    worst = max(worse, key=lambda group: new[group] - old[group])
    others = f" So it is in {len(worse) - 1} more." if len(worse) > 1 else ""
    return (
        f'{where} "{names[worst]}" its {pair.loss_name} is clearly higher '
        f"({show(new[worst])} against {show(old[worst])}).{others}"
    )


def worse_ranking(pair: Pair, margin: float) -> Iterator[str]:
    """DeLong's test that the share of pairs in the wrong order grew by more than the margin."""
    old, new = pair.aucs
    if not 1 - new > (1 + margin) * (1 - old):
        return
    rows = slice(None, None, len(pair.rows) // RANKING_ROWS + 1)
    y, design = pair.rows.y[rows], pair.design.take(rows)
    parts = [auc_parts(y, m.scores[rows], design.weight) for m in (pair.old, pair.new)]
    if estimate((1 - parts[1]) - (1 + margin) * (1 - parts[0]), design).below(CLEARLY) > 0:
        yield f"It ranks the rows clearly worse: its AUC is {new:.3f} against {old:.3f}."


def auc_parts(y: np.ndarray, scores: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """A value per row whose mean is the AUC, and whose variance is DeLong's."""
    if scores.ndim > 1:
        return np.mean([auc_parts(y == k, scores[:, k], weight) for k in np.unique(y)], axis=0)
    events, parts = y.astype(bool), np.empty(len(y))
    area = auc(y, scores, weight)
    for side, sign in ((events, 1), (~events, -1)):
        others = None if weight is None else weight[~side]
        placed = share_below(sign * scores[side], sign * scores[~side], others)
        parts[side] = area + (placed - area) / (mean(side, weight) or np.nan)
    return parts


def worse_recall(pair: Pair) -> Iterator[str]:
    outcome, y = pair.rows.outcome, pair.rows.y
    if not outcome.classes:
        return
    (old, new), counts = pair.recalls, pair.class_counts.sum(axis=0)
    allowed = np.clip(RECALL_SHARE * old, *RECALL_BOUNDS)
    tested = counts >= MIN_EVENTS
    for k in np.flatnonzero(tested & (old - new > allowed)):
        # A baseline that calls nearly everything one class recalls that class for free.
        overcalled = np.count_nonzero(pair.old.decided == k) > counts[k]
        if overcalled and np.nanmean(new) > np.nanmean(old):
            continue
        rows = np.flatnonzero(y == k)
        lost = (pair.old.decided[rows] == k).astype(float) - (pair.new.decided[rows] == k)
        if estimate(lost, pair.design.take(rows)).below(CLEARLY / tested.sum()) > allowed[k]:
            found = f'{new[k]:.0%} of the "{outcome.classes[k]}" rows, against {old[k]:.0%}'
            yield f"Its recall is clearly lower: it finds {found}.{_equivalent_threshold(pair)}"


def _equivalent_threshold(pair: Pair) -> str:
    outcome = pair.rows.outcome
    if outcome.task != "binary" or pair.new.labels_only:
        return ""
    flagged = mean(pair.old.decided == outcome.positive)
    threshold = np.quantile(outcome.chance(pair.new.scores), 1 - flagged)
    return f" A threshold of {threshold:.3g} would flag as many rows as the baseline does."


def worse_calibration(pair: Pair) -> Iterator[str]:
    """Whether the candidate's mean prediction is further from the truth than the baseline's."""
    outcome, y, weight = pair.rows.outcome, pair.rows.y, pair.rows.weight
    if pair.labels_only or outcome.metric in ("absolute", "quantile"):
        return
    old, new = (outcome.probabilities(model.scores) for model in (pair.old, pair.new))
    watched = [outcome.positive] if outcome.task == "binary" else range(len(outcome.classes))
    sets = [(y == k, old[:, k], new[:, k], f' of "{outcome.classes[k]}"') for k in watched]
    for truth, before, after, which in sets or [(y, old, new, "")]:
        seen, was, now = (mean(values, weight) for values in (truth, before, after))
        level = min(seen, 1 - seen) if which else mean(np.abs(y), weight)
        if abs(now - seen) - abs(was - seen) <= MISCALIBRATED * level:
            continue
        # It is further off if its error exceeds both the baseline's error and minus that.
        error, other = np.sign(now - seen) * (after - truth), before - truth
        bounds = (estimate(error + sign * other, pair.design) for sign in (1, -1))
        if all(bound.below(APPROXIMATE / max(len(sets), 1)) > 0 for bound in bounds):
            now, seen, was = (show(value, percent=bool(which)) for value in (now, seen, was))
            yield (
                f"It is clearly worse calibrated: on average it predicts {now}{which} where "
                f"{seen} is seen, and the baseline {was}."
            )
