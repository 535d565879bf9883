"""Why each row's prediction differs between two models.

Shapley values are linear in the model, so those of a difference are the difference of the values.
"""

from collections.abc import Callable

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.explanation.exact import exact_shap
from stayfit.explanation.explained import Explained, centred, log_odds
from stayfit.explanation.numeric_view import numeric_view
from stayfit.explanation.result import Attributions
from stayfit.explanation.sampled import sampled_shap
from stayfit.table.cells import Matcher
from stayfit.table.table import Table

TRIED_ROWS = 200  # on which the two models' outputs are held against their exact values
AGREE = 1e-3  # some libraries compute in single precision


def explain_change(new: Explained, old: Explained, both: Explained, seed: int) -> Attributions:
    """The values of the new model's output less the old one's, over the columns of ``both``."""
    tried = both.table.take(slice(0, TRIED_ROWS))
    widths = [explained.outputs(tried).shape[1] for explained in (new, old)]
    order = _class_order(new, old, widths)
    as_odds = bool(new.scorer.classes or old.scorer.classes)

    def change(table: Table) -> np.ndarray:
        return _output(new, table, as_odds) - _reordered(_output(old, table, as_odds), order)

    scale = "prediction" if not as_odds else "log-odds" if widths[0] == 1 else "raw score"
    if (found := exact_shap(new)) and (before := exact_shap(old)):
        values = np.zeros((len(both.rows), len(both.names), widths[0]))
        values[:, [both.names.index(name) for name in new.names]] += found.values
        values[:, [both.names.index(name) for name in old.names]] -= _reordered(
            before.values, order
        )
        base = found.base - _reordered(before.base, order)
        if found.scale == before.scale == "log of the prediction":
            return Attributions(values, base, found.scale)
        # Exact values may be in two units, such as a probability and log-odds.
        gap = centred(values[:TRIED_ROWS].sum(axis=1) + base) - change(tried)
        if np.median(np.abs(gap)) <= AGREE * (np.abs(change(tried)).mean() + AGREE):
            return Attributions(values, base, scale)
    return Attributions(*_sampled(change, new, old, both, seed), scale, exact=False)


def _sampled(
    change: Callable[[Table], np.ndarray],
    new: Explained,
    old: Explained,
    both: Explained,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    if any(explained.scorer.reads_links for explained in (new, old)):
        raise InputError("A relational model can only be set against another model of trees.")
    if len(both.rows) < 2:
        raise InputError(
            "For these two models, each row is compared with the others in the table. Give more "
            "rows, and pick yours with row=."
        )
    view = numeric_view(both.table, both.names, [*new.text_columns, *old.text_columns])
    return sampled_shap(lambda matrix: change(view.rows(matrix)), view.matrix, seed=seed)


def _output(explained: Explained, table: Table, as_odds: bool) -> np.ndarray:
    """Rows × outputs: predictions, or log-odds."""
    output = explained.outputs(table)
    return log_odds(output) if as_odds and not explained.gives_margins else centred(output)


def _class_order(new: Explained, old: Explained, widths: list[int]) -> list[int]:
    """For each of the new model's classes, its position among the old one's."""
    classes, others = new.scorer.classes, old.scorer.classes
    matcher = Matcher(others)
    count = max(len(classes), len(others))
    order = [position for label in classes if (position := matcher.find(label)) is not None]
    if len(order) == len(classes) == len(others) > 0:
        return order
    # Another library's model may name no classes, or only number them.
    is_unnamed = any(
        explained.adapter and explained.scorer.classes in ([], [*range(count)])
        for explained in (new, old)
    )
    if widths[0] == widths[1] and (is_unnamed or not count) and _suit(new, old):
        return [*range(max(count, widths[0]))]
    gives = [f"the classes {quoted(each)}" if each else "numbers" for each in (classes, others)]
    raise InputError(
        f"The model gives {gives[0]}, but the baseline gives {gives[1]}. Both must predict the "
        "same target."
    )


def _suit(new: Explained, old: Explained) -> bool:
    """Whether a model that names no classes can be compared with the other."""
    if bool(new.scorer.classes) == bool(old.scorer.classes):
        return True
    unnamed = old if new.scorer.classes else new
    outputs = unnamed.outputs(unnamed.table.take(slice(0, TRIED_ROWS)))
    return unnamed.model is None and bool(((outputs >= 0) & (outputs <= 1)).all())


def _reordered(raw: np.ndarray, order: list[int]) -> np.ndarray:
    """The old model's numbers, whose last axis is its outputs, for the new model's classes."""
    if raw.shape[-1] > 1:
        return raw[..., order]
    return -raw if order == [1, 0] else raw
