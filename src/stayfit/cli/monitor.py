"""``stayfit monitor``."""

from pathlib import Path
from typing import Any

import stayfit
from stayfit.cli.flags import Several, flags
from stayfit.cli.links import paths_of, read_links
from stayfit.cli.run import Output, Run
from stayfit.options import Reading, Roles, pick

EXIT_CODES = {"ok": 0, "repair": 3, "retrain": 5}


@flags(Roles, Reading, Output)
def command(
    model: str,
    data: Path,
    /,
    *,
    every: str | None = None,
    history: Path | None = None,
    links: Several = None,
    **options: Any,
) -> int:
    """Check the rows that a model has scored, period by period, and say what to do.

    Exits with 0 for ok, 3 for repair and 5 for retrain.

    Parameters
    ----------
    model
        The model in production: a file, or a URI in MLflow.
    data
        Its rows, with whatever labels have arrived: a file, a folder, or a glob in quotes.
    every
        The length of a period, such as 1d, 1w or 1mo. By default each file is one.
    history
        Labelled rows from before, which another library's model needs.
    links
        For a relational model: NAME=FILE for each linked table.
    """
    linked = read_links(links, pick(Reading, options))
    run = Run(options, Path(model), data, history, *paths_of(linked))
    monitoring = stayfit.monitor(
        model,
        run.table(data),
        every=every,
        history=run.table(history),
        links=linked,
        progress=True,
        **run.options,
    )
    return run.finish(monitoring, EXIT_CODES[monitoring.action])
