"""``stayfit drift``."""

from pathlib import Path
from typing import Any, Literal

import stayfit
from stayfit.cli import REJECTED
from stayfit.cli.flags import Several, flags
from stayfit.cli.run import Output, Run
from stayfit.options import Reading, Roles


@flags(Roles, Reading, Output)
def command(
    reference: Path,
    batch: Path,
    /,
    *,
    protect: Several = None,
    preset: Literal["guarded", "strict"] = "guarded",
    drop_irrelevant: bool = False,
    seed: int = 0,
    **options: Any,
) -> int:
    """Find the columns that broke in a batch. Exits with 3 if any is dropped.

    Parameters
    ----------
    reference
        The training table, or a .stayfit model with its profile.
    batch
        The new rows, which need no labels.
    protect
        Columns that are reported but never dropped.
    preset
        How readily a column is dropped. Strict drops many under natural drift.
    drop_irrelevant
        Also drop columns that show no relation to the target on their own.
    seed
        The seed of the sample in which relations are measured.
    """
    run = Run(options, reference, batch)
    drift = stayfit.check_drift(
        run.table(reference),
        run.table(batch),
        protect=protect or (),
        preset=preset,
        drop_irrelevant=drop_irrelevant,
        seed=seed,
        progress=True,
        **run.options,
    )
    return run.finish(drift, REJECTED if drift.dropped else 0)
