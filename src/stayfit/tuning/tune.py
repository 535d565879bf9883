"""``tune``: a model that keeps its gain and breaks few of the baseline's rows."""

from dataclasses import replace
from typing import Unpack

from stayfit.arguments import ModelLike, PredictionsLike, TableLike
from stayfit.drift.profiling import profile_of
from stayfit.evaluation.columns import with_domain
from stayfit.evaluation.inputs import read_inputs
from stayfit.keywords import TuneKeywords
from stayfit.options import Problem, Roles, Search, check_number, keywords, pick
from stayfit.tuning.delivery import deliver
from stayfit.tuning.method import train_candidate
from stayfit.tuning.plan import plan_rows, plan_with_validation
from stayfit.tuning.result import Tuning, describe_tuning
from stayfit.tuning.task import TrainingTask


@keywords(Roles, Problem, Search)
def tune(
    data: TableLike,
    *,
    baseline: ModelLike | PredictionsLike | None = None,
    validation: TableLike | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[TuneKeywords],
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
        The rows that score each trial. By default ``data`` does, out of fold or by time.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights()
    >>> old = stayfit.tune(flights.head(2000), target="late", time="date", trials=2).model
    >>> len(stayfit.tune(flights.head(4000), baseline=old, trials=2).trials)
    2
    """
    check_number("seed", seed, 0, 2**31 - 1, whole=True)
    search = pick(Search, options)
    names = ("the table", "the validation table")
    inputs = read_inputs(data, baseline, options, seed, test=validation, names=names)
    plan = plan_rows(inputs, gates=False)
    if inputs.test is not None:
        plan = plan_with_validation(len(inputs.rows), len(inputs.test))
    schema = with_domain(inputs.columns.schema, inputs.rows, search)
    candidate = train_candidate(
        TrainingTask(inputs, plan, schema, search, seed, inputs.test), progress
    )
    model, findings = deliver(candidate, "tune")
    profile = profile_of(inputs.rows.table, inputs.rows.roles, schema.names, seed)
    return describe_tuning(candidate, replace(model, profile=profile), findings + inputs.findings)
