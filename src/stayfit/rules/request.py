"""Check that a request for rules suits its table, and encode the table."""

from dataclasses import replace

import numpy as np

from stayfit.errors import InputError
from stayfit.learning.labelled import Labelled
from stayfit.rules.constraints import OF_POSITIVE, Constraints, Settings
from stayfit.rules.sample import Sample
from stayfit.table.cells import distinct, partition
from stayfit.table.schema import Schema

# Time and memory grow with the classes, and the constraints with the square of the levels.
MAX_CLASSES = 100
MAX_LEVELS = 20


def check_request(labelled: Labelled, settings: Settings, constraints: Constraints) -> Constraints:
    """Refuse what does not suit the target. Return the constraints in the table's spelling."""
    classes = len(labelled.outcome.classes)
    target = labelled.roles.target
    if classes > MAX_CLASSES:
        raise InputError(
            f'The target "{target}" has {classes:,} classes; rules take at most {MAX_CLASSES}. '
            "Merge some, or treat it as a number."
        )
    if classes and settings.leaves == "linear":
        raise InputError(f'Linear leaves need a numeric target, but "{target}" holds classes.')
    for name in ("min_purity", *OF_POSITIVE):
        if not classes and getattr(constraints, name) is not None:
            raise InputError(f'{name} needs classes, but the target "{target}" holds numbers.')
    if classes and (constraints.max_error or 0) > 1:
        raise InputError(f"max_error is a share of the rows, so not {constraints.max_error:g}.")

    def spelt(option: str, *names: str) -> list[str]:
        found = [labelled.table.require([name], f"given in {option}")[0] for name in names]
        if target in found:
            raise InputError(f'{option} cannot name the target, "{target}".')
        return found

    pairs = {
        option: [spelt(option, *pair) for pair in getattr(constraints, option)]
        for option in ("never_together", "only_together")
    }
    costs, sensitive = constraints.column_costs, constraints.sensitive
    return replace(
        constraints,
        **pairs,
        sensitive=sensitive and spelt("sensitive", sensitive)[0],
        column_costs=costs
        and dict(zip(spelt("column_costs", *costs), costs.values(), strict=True)),
    )


def require_positive(labelled: Labelled, constraints: Constraints, positive: object) -> None:
    """Raise if a constraint is about the positive class, and among many none was named."""
    if labelled.outcome.task != "multiclass" or positive is not None:
        return
    for name in OF_POSITIVE:
        if getattr(constraints, name) is not None:
            raise InputError(
                f'{name} is about one class, and "{labelled.roles.target}" has '
                f"{len(labelled.outcome.classes)}. Name it with positive."
            )


def encode(labelled: Labelled, schema: Schema, constraints: Constraints) -> Sample:
    """Return labelled rows as arrays."""
    groups = np.zeros(len(labelled), np.int32)
    if constraints.max_parity_gap is not None or constraints.max_recall_gap is not None:
        levels, groups = partition(labelled.table.column(str(constraints.sensitive)))
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f'The sensitive column "{constraints.sensitive}" has {len(levels):,} levels; the '
                f"limit is {MAX_LEVELS}. Group them first, such as ages into bands."
            )
    weights = np.ones(len(labelled)) if labelled.weight is None else labelled.weight
    group = labelled.roles.group
    # A prediction is exactly the weighted mean of its rules, so it is not floored at 0.
    outcome = replace(labelled.outcome, floor=None)
    return Sample(
        schema,
        outcome,
        str(labelled.roles.target),
        schema.encode(labelled.table),
        labelled.y,
        weights / weights.mean(),
        groups,
        clusters=distinct(labelled.table.column(group))[1] if group else None,
    )
