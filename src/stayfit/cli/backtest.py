"""``stayfit backtest``."""

from pathlib import Path
from typing import Any, Literal

import stayfit
from stayfit.cli.cluster import executor_at
from stayfit.cli.flags import Several, flags
from stayfit.cli.run import Output, Run
from stayfit.options import Gate, Problem, Reading, Roles, Search


@flags(Roles, Problem, Gate, Search, Reading, Output, without=("journal",))
def command(
    history: Path,
    /,
    *,
    periods: int = 12,
    every: str | None = None,
    baseline: str | None = None,
    baseline_until: str | None = None,
    labels_until: str | None = None,
    protect: Several = None,
    on_fault: Literal["drop", "stop"] = "drop",
    slim: bool = False,
    scheduler: str | None = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Replay the last periods of a history: refresh, retrain LightGBM, or keep the first model.

    Parameters
    ----------
    history
        The labelled rows.
    periods
        How many periods are scored.
    every
        The length of a period, such as 1w or 1mo. By default they share the later half of the rows.
    baseline
        The first model, which must be older than those periods. By default one is trained.
    baseline_until
        The last time that it was trained on.
    labels_until
        The last time whose labels are complete.
    protect
        Columns that are never dropped.
    on_fault
        Whether a broken column is dropped, or ends a refresh with a fail.
    slim
        Shrink each model to fewer columns.
    scheduler
        The address of a Dask scheduler that runs the fits.
    seed
        The seed of every random choice.
    """
    run = Run(options, history, makes_model=True)
    with executor_at(scheduler) as executor:
        result = stayfit.backtest(
            run.table(history),
            periods=periods,
            every=every,
            baseline=baseline,
            baseline_until=baseline_until,
            labels_until=labels_until,
            protect=protect or (),
            on_fault=on_fault,
            slim=slim,
            executor=executor,
            seed=seed,
            progress=True,
            **run.options,
        )
    return run.finish(result)
