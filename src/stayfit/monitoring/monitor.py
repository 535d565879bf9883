"""``monitor``: is the model still all right, and should it be retrained?"""

from dataclasses import replace
from typing import Unpack

import polars as pl

from stayfit.arguments import ModelLike, TableLike
from stayfit.errors import InputError
from stayfit.evaluation.expectations import expectations_of, of_predictions
from stayfit.keywords import RoleKeywords
from stayfit.learning.labelled import Labelled
from stayfit.model.expectations import Expectations
from stayfit.model.model import Links
from stayfit.model.outcome import Outcome
from stayfit.monitoring.alarms import FEWEST_RUNS
from stayfit.monitoring.deployment import open_deployment
from stayfit.monitoring.periods import periods_in_a_year
from stayfit.monitoring.result import Monitoring
from stayfit.monitoring.scoring import COMPLETE, usable_labels
from stayfit.monitoring.stream import Period, files_of, read_periods
from stayfit.monitoring.timeline import MIN_ROWS, PeriodLog
from stayfit.options import Roles, keywords
from stayfit.progress import progress_bar
from stayfit.table.table import Table


@keywords(Roles)
def monitor(
    model: ModelLike,
    data: TableLike,
    *,
    every: str | float | None = None,
    history: TableLike | None = None,
    links: Links = None,
    progress: bool = False,
    **options: Unpack[RoleKeywords],
) -> Monitoring:
    """Check the rows that a model has scored, period by period, and say what to do.

    Parameters
    ----------
    model
        The model in production, or the path of one.
    data
        Its rows, with whatever labels have arrived: a table, a folder of files, or a glob.
    every
        The length of a period, such as "1d", "1w" or "1mo". By default each file is one.
    history
        Labelled rows from before. Another library's model needs them, and with them the estimate
        under a broken column is better.
    links
        The linked tables of a relational model, by name.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights().sample(4000, shuffle=True, seed=0)
    >>> model = stayfit.refresh(flights[:3000], target="late", trials=1, rules=False).model
    >>> stayfit.monitor(model, flights[3000:].drop("late")).action
    'ok'
    """
    deployment = open_deployment(model, history, links, options)
    with progress_bar("Scoring", None, progress):
        periods, domains = read_periods(files_of(data), deployment, every)
    if not (large := [period for period in periods if len(period) >= MIN_ROWS]):
        raise InputError(
            f"No period has {MIN_ROWS} rows: the largest has {max(map(len, periods), default=0)}. "
            "Give more rows, or a longer every."
        )
    notes = list(deployment.notes)
    expected = deployment.expected
    if expected is None:
        expected = _from_first(large, deployment.model.outcome)
        notes.append(
            "The model stores nothing to expect, so its predictions are compared with its first "
            "period, and its loss with the first that has labels."
        )
    elif deployment.roles.weight and large[-1].weight is None:
        notes.append(
            f'The rows lack the weight "{deployment.roles.weight}", so their loss is not weighted '
            "as the expected one is."
        )
    if len(large) < len(periods):
        notes.append(
            f"{len(periods) - len(large)} periods have under {MIN_ROWS} rows, and are left out."
        )
    log = PeriodLog(deployment, expected, domains, max(periods_in_a_year(every), FEWEST_RUNS))
    with progress_bar("Checking", len(large), progress) as advance:
        for period in large:
            log.add(period)
            advance()
    return log.result(large[-1], notes)


def _from_first(periods: list[Period], outcome: Outcome) -> Expectations:
    """Expectations from the first period's predictions, and from the first labelled period's loss.

    A period with all its labels goes before one with only some.
    """
    first = of_predictions(periods[0].predictions, outcome, [])
    readable = (period for period in periods if not period.unreadable)
    usable = [(period, usable_labels(period, outcome, first)) for period in readable]
    usable = [(period, labelled) for period, labelled in usable if labelled.any()]
    if not usable:
        return first
    period, labelled = max(usable, key=lambda pair: pair[1].mean() >= COMPLETE)
    y = period.labels(labelled, outcome)
    weight = period.weights(labelled)
    rows = Labelled(Table(pl.DataFrame({"y": y}), "the table"), Roles(), outcome, y, weight, {})
    found = expectations_of(rows, period.predictions.take(labelled))
    return replace(first, loss=found.loss, calibration=found.calibration, errors=found.errors)
