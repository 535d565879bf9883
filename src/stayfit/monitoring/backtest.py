"""``backtest``: what refreshing would have done on a history, beside two plainer policies."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from stayfit.arguments import ModelLike, Moment, TableLike
from stayfit.errors import InputError
from stayfit.evaluation.baseline import compared_model
from stayfit.evaluation.changes import baseline_errors, telling_threshold
from stayfit.evaluation.columns import choose_columns
from stayfit.evaluation.cutoffs import movement
from stayfit.evaluation.inputs import open_model, read_rows
from stayfit.evaluation.overlap import stated_rows
from stayfit.keywords import RefreshKeywords
from stayfit.learning.boosting import Booster, link_of
from stayfit.learning.classes import HANDFUL
from stayfit.learning.labelled import Labelled, label
from stayfit.learning.metrics import headline_score, mean, row_losses
from stayfit.learning.seen import seen_rows
from stayfit.model.model import Model
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import Bag, Generation
from stayfit.model.scorers import GivenScorer, OwnScorer, Scorer, as_scorer
from stayfit.monitoring.backtest_result import POLICIES, Backtest
from stayfit.monitoring.periods import PeriodRows, group_rows, period_starts
from stayfit.options import Gate, Problem, Roles, Search, check_number, keywords, names_of, pick
from stayfit.pipeline.refresh import refresh
from stayfit.progress import progress_bar
from stayfit.table.table import Table, open_table

FIRST_ROWS, PERIOD_ROWS = 100, 20  # the fewest that train the first model, and make a period
REPLAYED = 0.5  # of the rows, where no length of a period is given
LIGHTGBM_ROUNDS = 100


@keywords(Roles, Problem, Gate, Search)
def backtest(
    history: TableLike,
    *,
    periods: int = 12,
    every: str | float | None = None,
    baseline: ModelLike | None = None,
    baseline_until: Moment | None = None,
    labels_until: Moment | None = None,
    protect: Iterable[str] = (),
    on_fault: Literal["drop", "stop"] = "drop",
    slim: bool = False,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[RefreshKeywords],
) -> Backtest:
    """Replay the last periods of a history under three policies. No step sees a later row.

    Before each period, "refresh" runs ``refresh`` and deploys what passes, "retrain" trains default
    LightGBM, and "keep" does nothing. All start one period earlier, from a first model.

    Parameters
    ----------
    history
        The labelled rows. Without ``time`` they are taken in the order given.
    periods
        How many periods are scored.
    every
        The length of a period, such as "1w" or "1mo". By default they share the later half of the
        rows.
    baseline
        The first model, which must be older than those periods. By default one is trained.
    baseline_until, labels_until, protect, on_fault, slim
        As in ``refresh``.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights().head(3000)
    >>> replay = stayfit.backtest(flights, target="late", time="date", periods=2, trials=1)
    >>> replay.table["policy"].to_list()[:3]
    ['refresh', 'retrain', 'keep']
    """
    check_number("periods", periods, 1, whole=True)
    if options.get("journal") is not None:
        raise InputError("A journal holds one search, and a backtest runs many. Leave it out.")
    first = None if baseline is None else open_model(baseline, "baseline", options)
    if isinstance(first, GivenScorer):
        raise InputError("A backtest needs the baseline itself, not its predictions.")
    table = open_table(history, "the history", kinds=first.kinds if first else None)
    rows = read_rows(table, options, [first] if first else [], labels_until, training=True)[0]
    known, ((_, skipped), *scored) = _periods(rows, periods, every)
    if first:
        _refuse_seen(first, baseline_until, rows, scored)
    protect = names_of(protect)
    refreshed = partial(
        refresh, protect=protect, on_fault=on_fault, slim=slim, rules=False, seed=seed, **options
    )
    with progress_bar("Replaying", len(scored) + 1, progress) as advance:
        if first is None:
            first = as_scorer(refreshed(rows.table.take(known)).model, "baseline")
        rows = replace(label(rows.table, options, [first], training=True), unlabelled=0)
        live = {
            "refresh": first,
            "retrain": _retrained(_learnable(rows.take(known), first), first, options),
            "keep": first,
        }
        advance()
        known, records = np.union1d(known, skipped), []
        for key, own in scored:
            earlier = _learnable(rows.take(known), live["refresh"])
            until = baseline_until if live["refresh"] is first else None
            run = refreshed(earlier, baseline=live["refresh"], baseline_until=until)
            deployed = live | {"retrain": _retrained(earlier, first, options)}
            if run.verdict == "pass":
                deployed["refresh"] = as_scorer(run.model, "baseline")
            period = rows.take(own)
            for policy in POLICIES:
                old = compared_model(live[policy], period, options).predict(period.table)
                new = compared_model(deployed[policy], period, options).predict(period.table)
                verdict = run.verdict if policy == "refresh" else None
                facts = {"period": key, "policy": policy, "rows": len(period), "verdict": verdict}
                records.append(facts | period_figures(period, old, new))
            live, known = deployed, np.union1d(known, own)
            advance()
    return Backtest.of(pl.DataFrame(records, infer_schema_length=None), rows.outcome)


def period_figures(rows: Labelled, old: Predictions, new: Predictions) -> dict[str, float]:
    """How a model does on some rows, and how far it differs there from the one before it."""
    outcome = rows.outcome
    counted = telling_threshold(rows.y, outcome, old, new)
    before, after = (
        m.decided if counted == outcome else counted.decide(m.scores) for m in (old, new)
    )
    improved, regressed = baseline_errors(rows.y, counted, before, rows.domains[1]).changes(after)
    return {
        "loss": mean(row_losses(rows.y, new.scores, outcome), rows.weight),
        "score": headline_score(rows.y, new.scores, outcome, rows.weight)[1],
        "improved": mean(improved),
        "regressed": mean(regressed),
    } | movement(old, new, outcome).metrics


def _refuse_seen(
    baseline: Scorer, until: Moment | None, rows: Labelled, scored: list[PeriodRows]
) -> None:
    """Raise if the baseline is known to have been trained on a period that is scored."""
    if until is not None:
        trained_on = stated_rows(rows, [], until)
    elif isinstance(baseline, OwnScorer):
        trained_on = replace(baseline.provenance.trained_on, held_out_by=None)
    else:
        return
    seen = seen_rows(trained_on, rows)
    if seen is not None and (keys := [key for key, own in scored if seen[own].any()]):
        raise InputError(
            f"The baseline was trained on rows of the period {keys[-1]}, which would flatter it. "
            "Give an older baseline or none, or replay only later periods with every and periods."
        )


def _learnable(rows: Labelled, model: Scorer) -> Table:
    """The rows, less those of a class that is new to the model and still too rare to learn."""
    if not rows.outcome.classes:
        return rows.table
    known = np.isin(rows.y, compared_model(model, rows).known_classes)
    return rows.table.take(np.flatnonzero(known | (np.bincount(rows.y)[rows.y] >= HANDFUL)))


def _retrained(table: Table, first: Scorer, options: Mapping[str, Any]) -> Scorer:
    """LightGBM at its defaults, on the same loss, constraints and columns as a refresh."""
    rows = label(table, options, [first])
    schema = choose_columns(rows, first, pick(Search, options)).schema
    booster = Booster(
        rows.encode(schema), rows.outcome, schema.categorical, rows.directions(schema)
    )
    bag = Bag((Generation((booster.boost({}, LIGHTGBM_ROUNDS).forest,)),), link_of(rows.outcome))
    return OwnScorer("baseline", Model(schema, rows.outcome, bag))


def _periods(
    rows: Labelled, count: int, every: str | float | None
) -> tuple[np.ndarray, list[PeriodRows]]:
    """The rows for the first model, and the periods after them. The first is not scored."""
    if every is not None:
        groups = group_rows(period_starts(rows.table, rows.roles.time, every))
    else:
        groups = _even_periods(rows, count + 1)
    merged: list[PeriodRows] = []
    for key, own in groups:  # a short period, such as an unfinished one, joins the one before
        if merged and len(own) < PERIOD_ROWS and len(merged[-1][1]) >= PERIOD_ROWS:
            key, own = merged[-1][0], np.union1d(merged.pop()[1], own)
        merged.append((key, own))
    starts = np.cumsum([0, *(len(own) for _, own in merged)])
    usable = [
        p
        for p, (_, own) in enumerate(merged)
        if starts[p] >= FIRST_ROWS and len(own) >= PERIOD_ROWS
    ]
    if len(usable) < 2:
        raise InputError(
            f"{rows.table.subject} has too few periods with enough rows: a backtest needs "
            f"{FIRST_ROWS} rows for a first model, and then two periods of {PERIOD_ROWS}. Give "
            "more rows, fewer periods, or another every."
        )
    first = usable[-count - 1 :][0]
    before = np.sort(np.concatenate([own for _, own in merged[:first]]))
    return before, merged[first:]


def _even_periods(rows: Labelled, count: int) -> list[PeriodRows]:
    """The earlier rows, and then runs of about equal size. Equal times stay together."""
    times = np.arange(len(rows)) if rows.times is None else rows.times
    order = np.argsort(times, kind="stable")
    places = (len(rows) * (1 - REPLAYED * np.arange(count, 0, -1) / count)).astype(int)
    cuts = np.unique([0, *np.searchsorted(times[order], times[order][places]), len(rows)])
    keys = rows.table.typed(rows.roles.time) if rows.roles.time else rows.table.position(times)
    return [(keys[int(order[start])], np.sort(order[start:end])) for start, end in pairwise(cuts)]
