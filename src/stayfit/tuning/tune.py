"""``tune``: a model that keeps its gain and breaks few of the baseline's rows."""

from dataclasses import replace
from typing import Any

from stayfit.learning.labelled import label
from stayfit.learning.splits import Timeline, fresh_rows, hold_lottery, hold_out
from stayfit.model.scorer import as_scorer, with_implied_task
from stayfit.options import Problem, Roles, Search, check_number, keywords, pick
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table
from stayfit.tuning.calibration import recalibrate
from stayfit.tuning.method import find_recipe
from stayfit.tuning.result import Tuning, deliver
from stayfit.tuning.task import Task, schema_for


@keywords(Roles, Problem, Search)
def tune(
    data: Any,
    *,
    baseline: Any = None,
    validation: Any = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> Tuning:
    """Search for a model that improves on the baseline and regresses few rows.

    Parameters
    ----------
    data
        The labelled rows. The delivered model is trained on all of them.
    baseline
        The model in production, the path of one, or its predictions for every row. Without it,
        the search is on the loss alone.
    validation
        The rows that score each trial. By default the newest of ``data``, or a fifth of it.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights()
    >>> old = stayfit.tune(flights.head(2000), target="late", time="date", trials=2).model
    >>> len(stayfit.tune(flights.head(4000), baseline=old, trials=2).trials)
    2
    """
    check_number("seed", seed, 0, 2**31 - 1, whole=True)
    search, notes = pick(Search, options), []
    for_positive = options.get("positive") is not None
    old = None if baseline is None else as_scorer(baseline, "baseline", for_positive=for_positive)
    table = open_table(data, kinds=old.kinds if old else None)
    other = (
        None
        if validation is None
        else open_table(validation, "the validation table", kinds=table.text_kinds)
    )
    models = [old] if old else []
    rows = label(table, with_implied_task(options, table, models), models)
    old, old_for_held = old.divide(table, other) if old else (None, None)
    schema, left_out = fit_schema(rows.table, rows.roles.reserved)
    timeline = Timeline(rows, hold_lottery(rows, schema.names, old, seed, gates=False))
    everything = timeline.order
    train, held = hold_out(timeline) if other is None else (everything, everything)
    if old and (
        fix := recalibrate(
            old, rows, train, held, keep_threshold=options.get("threshold") is not None
        )
    ):
        old, old_for_held = fix.apply(old), fix.apply(old_for_held)
        rows, notes = replace(rows, outcome=fix.outcome), [fix.note]
    checks = rows.take(held) if other is None else rows.like(other)
    fresh = fresh_rows(rows, old)
    task = Task(
        rows=rows,
        schema=schema_for(schema, rows, search),
        train=train,
        validation=checks,
        search=search,
        seed=seed,
        baseline=old,
        answers=checks.predictions(old_for_held) if old_for_held else None,
        unseen=other is not None or (fresh is not None and bool(fresh[held].all())),
    )
    recipe = find_recipe(task, progress)
    until = timeline.last_time(everything)
    return deliver(recipe, recipe.fit_in_time(everything), left_out, notes, trained_until=until)
