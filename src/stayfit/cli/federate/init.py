"""``stayfit federate init``."""

from pathlib import Path
from shlex import quote
from typing import Annotated, Any

from cyclopts import Parameter

from stayfit.cli.federate.serve import PORT
from stayfit.cli.flags import Several, flags
from stayfit.cli.run import say
from stayfit.errors import InputError
from stayfit.options import Problem, Reading, Task, pick
from stayfit.report.text import printable


@flags(Reading)
def command(
    sample: Path,
    /,
    *,
    sites: Annotated[list[str], Parameter(consume_multiple=True)],
    target: str | None = None,
    host: Several = None,
    ignore: Several = None,
    task: Task | None = None,
    positive: str | None = None,
    out: Path = Path("federation"),
    overwrite: bool = False,
    **options: Any,
) -> int:
    """Write the schema for review, the certificates, and a key for each site.

    Parameters
    ----------
    sample
        Rows whose statistics every site may see, or a schema.json that is already reviewed.
    sites
        The name of each site.
    target
        The column to predict.
    host
        The names or addresses at which sites on other machines reach the moderator.
    ignore
        Columns that are no features.
    task
        The kind of target. By default it is inferred.
    positive
        The class of interest. By default the rarer one.
    out
        The federation's folder.
    overwrite
        Replace the schema, the certificates and all keys there. Ledgers stay.
    """
    from stayfit.federation.declaration import read_declaration
    from stayfit.federation.derivation import derive
    from stayfit.federation.flower.folder import Folder, create
    from stayfit.table.table import File, open_table

    if sample.suffix.lower() == ".json":
        declaration, left_out = read_declaration(sample), {}
    elif target is None:
        raise InputError("No target was given. Name the column to predict with --target.")
    else:
        table = open_table(File(sample, pick(Reading, options)))
        problem = Problem(task=task, positive=positive)
        declaration, left_out = derive([table], target, ignore or (), problem)
    folder = Folder(out)
    create(folder, declaration, sites, host or (), overwrite=overwrite)
    where = quote(str(out))
    address = f" --moderator {host[0]}:{PORT}" if host else ""
    lines = [
        *(f'Left out "{name}": it is {why}.' for name, why in left_out.items()),
        f"1. Review {folder.schema}. Every site will see its levels, scales and knots.",
        "2. Give each site schema.json, ca.crt and its own sites/NAME.key, in the same layout.",
        f"3. Here:      stayfit federate serve {where}{' --host 0.0.0.0' if host else ''}",
        f"4. Each site: stayfit federate join {where} ROWS.csv --site {sites[0]}{address}",
    ]
    say("\n".join(map(printable, lines)))
    return 0
