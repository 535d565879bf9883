"""``stayfit tune``."""

from pathlib import Path
from typing import Any

import stayfit
from stayfit.cli.cluster import executor_at
from stayfit.cli.flags import flags
from stayfit.cli.run import Output, Run, model_or_column
from stayfit.options import Problem, Reading, Roles, Search


@flags(Roles, Problem, Search, Reading, Output)
def command(
    data: Path,
    /,
    *,
    baseline: Path | None = None,
    baseline_column: str | None = None,
    validation: Path | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Search for a model that improves on the baseline and breaks few of its rows.

    Parameters
    ----------
    data
        The labelled rows.
    baseline
        The model in production: a .stayfit, LightGBM, XGBoost, CatBoost or ONNX file.
    baseline_column
        A column that holds the baseline's predictions instead.
    validation
        The rows that score each trial. By default they are held out of the data.
    scheduler
        The address of a Dask scheduler that runs the trials.
    seed
        The seed of every random choice.
    """
    run = Run(options, data, baseline, validation, makes_model=True)
    with executor_at(scheduler) as executor:
        tuning = stayfit.tune(
            run.table(data),
            baseline=model_or_column(baseline, baseline_column, "baseline"),
            validation=run.table(validation),
            executor=executor,
            seed=seed,
            progress=True,
            **run.options,
        )
    return run.finish(tuning, model=tuning.model)
