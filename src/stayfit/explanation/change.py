"""Why each row's prediction differs between two models.

Shapley values are linear in the model, so those of a difference are the difference of the values.
"""

from collections.abc import Callable

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.explanation.exact import exact_shap
from stayfit.explanation.probe import open_probe
from stayfit.explanation.result import Attributions
from stayfit.explanation.sampled import sampled_shap
from stayfit.explanation.subject import Subject
from stayfit.model.predictors.trees import to_raw
from stayfit.table.cells import Matcher
from stayfit.table.table import Table

TRIED_ROWS = 200  # on which the two models' outputs are held against their exact values
AGREE = 1e-3  # some libraries compute in single precision


def explain_change(new: Subject, old: Subject, both: Subject, seed: int) -> Attributions:
    """The values of the new model's output less the old one's, over the columns of ``both``."""
    tried = both.table.take(slice(0, TRIED_ROWS))
    widths = [subject.outputs(tried).shape[1] for subject in (new, old)]
    order = _class_order(new, old, widths)
    as_odds = bool(new.scorer.classes or old.scorer.classes)

    def change(table: Table) -> np.ndarray:
        return _output(new, table, as_odds) - _reordered(_output(old, table, as_odds), order)

    scale = "prediction" if not as_odds else "log-odds" if widths[0] == 1 else "raw score"
    exact = [exact_shap(subject) for subject in (new, old)]
    if (found := exact[0]) is not None and (before := exact[1]) is not None:
        values = np.zeros((len(both.rows), len(both.names), widths[0]))
        values[:, [*map(both.names.index, new.names)]] += found.values
        values[:, [*map(both.names.index, old.names)]] -= _reordered(before.values, order)
        base = found.base - _reordered(before.base, order)
        if found.scale == before.scale == "log of the prediction":
            return Attributions(values, base, found.scale)
        # Exact values may be in two units, such as a probability and log-odds.
        gap = _centred(values[:TRIED_ROWS].sum(axis=1) + base) - change(tried)
        if np.median(np.abs(gap)) <= AGREE * (np.abs(change(tried)).mean() + AGREE):
            return Attributions(values, base, scale)
    return Attributions(*_sampled(change, new, old, both, seed), scale, exact=False)


def _sampled(
    change: Callable[[Table], np.ndarray], new: Subject, old: Subject, both: Subject, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    if any(subject.scorer.reads_links for subject in (new, old)):
        raise InputError("A relational model can only be set against another model of trees.")
    if len(both.rows) < 2:
        raise InputError(
            "For these two models, each row is compared with the others in the table. Give more "
            "rows, and pick yours with row=."
        )
    probe = open_probe(both.table, both.names, [*new.text_columns, *old.text_columns])
    return sampled_shap(lambda matrix: change(probe.rows(matrix)), probe.matrix, seed=seed)


def _output(subject: Subject, table: Table, as_odds: bool) -> np.ndarray:
    """Rows × outputs: predictions, or log-odds."""
    output = subject.outputs(table)
    if not as_odds or subject.gives_margins:
        return _centred(output)
    return _centred(to_raw(output, "logit" if output.shape[1] == 1 else "softmax"))


def _centred(raw: np.ndarray) -> np.ndarray:
    """The raw scores of several classes mean the same with any one number added to them all."""
    return raw if raw.shape[1] == 1 else raw - raw.mean(axis=1, keepdims=True)


def _class_order(new: Subject, old: Subject, widths: list[int]) -> list[int]:
    """For each of the new model's classes, its position among the old one's."""
    classes, others = new.scorer.classes, old.scorer.classes
    matcher, count = Matcher(others), max(len(classes), len(others))
    order = [position for label in classes if (position := matcher.find(label)) is not None]
    if len(order) == len(classes) == len(others) > 0:
        return order
    # Another library's model may name no classes, or only number them.
    is_unnamed = any(
        subject.adapter and subject.scorer.classes in ([], [*range(count)])
        for subject in (new, old)
    )
    if widths[0] == widths[1] and (is_unnamed or not count) and _suit(new, old):
        return [*range(max(count, widths[0]))]
    gives = [f"the classes {quoted(each)}" if each else "numbers" for each in (classes, others)]
    raise InputError(
        f"The model gives {gives[0]}, but the baseline gives {gives[1]}. Both must predict the "
        "same target."
    )


def _suit(new: Subject, old: Subject) -> bool:
    """Whether a model that names no classes may stand against the other."""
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
