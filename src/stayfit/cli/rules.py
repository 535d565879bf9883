"""``stayfit rules``."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from stayfit.cli.flags import flags
from stayfit.cli.run import Output, Run, say
from stayfit.errors import ConstraintError
from stayfit.options import Problem, Reading, Roles, check_number, pick
from stayfit.rules.constraints import Constraints, Settings

_NOT_FOR_RULES = "domain", "exposure", "audit", "metric", "quantile", "bands", "top", "monotone"
SQL_FILE = "rules.sql"
Pair = Annotated[list[tuple[str, str]] | None, Parameter(group=Group("Column pairs", sort_key=3.5))]


@flags(Roles, Problem, Settings, Constraints, Reading, Output, without=_NOT_FOR_RULES)
def command(
    data: Path,
    /,
    *,
    test: Path | None = None,
    never_together: Pair = None,
    only_together: Pair = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Fit a few readable rules, under constraints. Exits with 3 if those cannot be met.

    Parameters
    ----------
    data
        The labelled table. The rules are fitted to all of it.
    test
        Labelled rows to score the rules on. Without them, a second fit holds out a fifth.
    never_together
        Two columns of which a rule reads at most one. Repeat the flag for more pairs.
    only_together
        Two columns of which a rule reads both or neither. Repeat the flag for more pairs.
    seed
        The seed of the search.
    """
    from stayfit.learning.labelled import label
    from stayfit.report.result import SCHEMA_VERSION
    from stayfit.rules.fitting import fit_rules
    from stayfit.rules.request import require_positive
    from stayfit.table.table import open_table

    run = Run(options, data, test, makes_model=True, also_writes=(SQL_FILE,))
    pairs = {"never_together": never_together, "only_together": only_together}
    settings, constraints = pick(Settings, run.options), pick(Constraints, run.options, pairs)
    check_number("seed", seed, 0, 2**31 - 1, whole=True)
    labelled = label(open_table(run.table(data)), run.options)
    require_positive(labelled, constraints, run.options.get("positive"))
    try:
        held = run.table(test)
        rules = fit_rules(
            labelled, settings, constraints, test=held, estimate=True, seed=seed, progress=True
        )
    except ConstraintError as error:
        if run.output.json:  # With --exit-zero, nothing else tells a scheduler.
            say(json.dumps({"schema_version": SCHEMA_VERSION, "model": None, "reason": str(error)}))
        raise
    return run.finish(rules, model=rules.model, extra={SQL_FILE: f"{rules.to_sql()}\n".encode()})
