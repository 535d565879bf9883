"""``stayfit compare``."""

from pathlib import Path
from typing import Any

import stayfit
from stayfit.cli.flags import flags
from stayfit.cli.run import EXIT_CODES, Output, Run, model_or_column
from stayfit.errors import InputError
from stayfit.options import Gate, Problem, Reading, Roles


@flags(Roles, Problem, Gate, Reading, Output)
def command(
    data: Path,
    /,
    *,
    baseline: Path | None = None,
    baseline_column: str | None = None,
    candidate: Path | None = None,
    candidate_column: str | None = None,
    labels_until: str | None = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Gate a candidate against the baseline, on labelled rows that neither has seen.

    Exits with 0 on a pass, 3 on a fail and 4 if the gate is inconclusive.

    Parameters
    ----------
    data
        The labelled rows.
    baseline
        The model in production: a .stayfit, LightGBM, XGBoost, CatBoost or ONNX file.
    baseline_column
        A column that holds the baseline's predictions instead.
    candidate
        The new model.
    candidate_column
        A column that holds the candidate's predictions instead.
    labels_until
        The last time whose labels are complete.
    seed
        Taken as by every command. A comparison makes no random choice.
    """
    run = Run(options, data, baseline, candidate)
    old = model_or_column(baseline, baseline_column, "baseline")
    new = model_or_column(candidate, candidate_column, "candidate")
    if old is None or new is None:
        role = "baseline" if old is None else "candidate"
        raise InputError(f"No {role} was given. Add --{role} FILE or --{role}-column NAME.")
    comparison = stayfit.compare(
        run.table(data),
        baseline=old,
        candidate=new,
        labels_until=labels_until,
        seed=seed,
        **run.options,
    )
    return run.finish(comparison, EXIT_CODES[comparison.verdict])
