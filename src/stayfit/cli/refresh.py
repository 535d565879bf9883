"""``stayfit refresh``."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import stayfit
from stayfit.cli.cluster import executor_at
from stayfit.cli.flags import Several, flags
from stayfit.cli.run import EXIT_CODES, Output, Run, model_or_column, say
from stayfit.mlflow import registry
from stayfit.options import Gate, Problem, Reading, Roles, Search
from stayfit.report.text import printable


@flags(Roles, Problem, Gate, Search, Reading, Output)
def command(
    history: Path,
    /,
    *,
    batch: Path | None = None,
    baseline: Path | None = None,
    baseline_column: str | None = None,
    test: Path | None = None,
    baseline_until: str | None = None,
    labels_until: str | None = None,
    protect: Several = None,
    on_fault: Literal["drop", "stop"] = "drop",
    slim: bool = False,
    rules: Annotated[bool, Parameter(negative="--no-rules")] = True,
    register: str | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Check a batch, tune a new model against the old, and gate it.

    Exits with 0 on a pass, 3 on a fail and 4 if the gate is inconclusive.

    Parameters
    ----------
    history
        The labelled rows.
    batch
        The unlabelled rows to be scored next.
    baseline
        The model in production: a .stayfit, LightGBM, XGBoost, CatBoost or ONNX file, or an
        MLflow URI such as models:/NAME@champion.
    baseline_column
        A column that holds the baseline's predictions instead.
    test
        The gate rows. By default the history gates, out of fold or by time.
    baseline_until
        The last time that the baseline was trained on or, without --time, how many leading
        rows. A stayfit model records it.
    labels_until
        The last time whose labels are complete.
    protect
        Columns that are never dropped.
    on_fault
        Whether a broken column is dropped, or ends the run with a fail.
    slim
        Shrink the model to fewer columns.
    rules
        Describe the model in a few rules.
    register
        Log the run in MLflow. On a pass, also register the model under this name. It becomes the
        champion if it was gated against the one before.
    scheduler
        The address of a Dask scheduler that runs the trials.
    seed
        The seed of every random choice.
    """
    run = Run(options, history, batch, baseline, test, makes_model=True)
    if register is not None:
        with redirect_stdout(sys.stderr):
            registry.champion_of(register)  # a fault in the registry shows before the work
    with executor_at(scheduler) as executor:
        result = stayfit.refresh(
            run.table(history),
            batch=run.table(batch),
            baseline=model_or_column(baseline, baseline_column, "baseline"),
            test=run.table(test),
            baseline_until=baseline_until,
            labels_until=labels_until,
            protect=protect or (),
            on_fault=on_fault,
            slim=slim,
            rules=rules,
            executor=executor,
            seed=seed,
            progress=True,
            **run.options,
        )
    code = run.finish(result, EXIT_CODES[result.verdict], result.model)
    if register is not None:
        with redirect_stdout(sys.stderr):  # MLflow prints links, which must stay out of the JSON
            registered = printable(str(registry.register(result, register)))
        if run.output.json:
            print(registered, file=sys.stderr)
        else:
            say(registered)
    return code
