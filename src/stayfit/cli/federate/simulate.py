"""``stayfit federate simulate``."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import stayfit
from stayfit.cli.flags import Several, flags
from stayfit.cli.run import Output, Run
from stayfit.errors import InputError
from stayfit.federation.settings import MAX_ROUNDS, Training
from stayfit.options import Reading, Task, pick

if TYPE_CHECKING:
    from stayfit.arguments import TableLike
    from stayfit.federation.declaration import Declaration
    from stayfit.table.table import File, Table

_ROUNDS = re.compile(r"\s*(\d{1,6})\s*(-\s*(\d{1,6})?)?\s*")


@flags(Training, Reading, Output)
def command(
    *tables: Path,
    target: str | None = None,
    site: str | None = None,
    absent: Several = None,
    schema: Path | None = None,
    baseline: Path | None = None,
    ignore: Several = None,
    protect: Several = None,
    task: Task | None = None,
    positive: str | None = None,
    checkpoint: Path | None = None,
    **options: Any,
) -> int:
    """Run the moderator and every site in this process.

    Parameters
    ----------
    tables
        A file for each site, or one file with --site. With none, the embedded flights: a site
        for each airport, one of which leaves halfway.
    target
        The column to predict. By default the schema's.
    site
        The column that names each row's site. It is no feature.
    absent
        The rounds that a site misses, such as JFK=11-20,35 or JFK=11- for good.
    schema
        A declared schema. By default it is derived from the rows.
    baseline
        A model that each site scores. A federated one is also the starting point.
    ignore
        Columns that are no features.
    protect
        Columns in which sites really differ, so that none is refused for its units or levels.
    task
        The kind of target. By default it is inferred.
    positive
        The class of interest. By default the rarer one.
    checkpoint
        A file that is written after every round, and from which a stopped run resumes.
    """
    from stayfit.federation.declaration import read_declaration

    run = Run(options, *tables, schema, baseline, makes_model=True)
    declaration = read_declaration(schema) if schema else None
    target = target or (declaration.target if declaration else None)
    files = [run.table(path) for path in tables]
    ignore = ignore or []
    if not tables:
        if absent is None and site is None:
            absent = [f"JFK={pick(Training, run.options).rounds // 2 + 1}-"]
        target, site = target or "late", site or "origin"
    if target is None:
        raise InputError("No target was given. Name the column to predict with --target.")
    if site is None:
        sites = _by_file(files)
    else:
        sites = _by_column(files or [stayfit.flights().drop("date")], site, declaration)
    federation = stayfit.federate(
        sites,
        target=target,
        schema=declaration,
        baseline=baseline,
        absent=_schedule(absent or []),
        ignore=[*ignore, site] if site and not schema else ignore,
        protect=protect or (),
        task=task,
        positive=positive,
        checkpoint=checkpoint,
        progress=True,
        **run.options,
    )
    return run.finish(federation, model=federation.model)


def _by_file(files: list[File]) -> dict[str, File]:
    """Sites named after their files, or after their whole paths where those names repeat."""
    if len(files) == 1:
        raise InputError("Give a file for each site, or name the column of sites with --site.")
    if len({file.path.resolve() for file in files}) < len(files):
        raise InputError("A file is given twice. Give each site's file once.")
    distinct = len({file.path.stem for file in files}) == len(files)
    return {file.path.stem if distinct else str(file.path): file for file in files}


def _by_column(
    sources: Sequence[TableLike], site: str, declaration: Declaration | None
) -> dict[str, Table]:
    import numpy as np

    from stayfit.federation.simulation import MAX_SITES
    from stayfit.table.cells import partition
    from stayfit.table.table import open_table

    if len(sources) > 1:
        raise InputError("--site splits one file. Leave it out where each file is a site.")
    table = open_table(sources[0], kinds=declaration.schema.kinds if declaration else None)
    names, codes = partition(table.column(table.require([site], "given as site")[0]))
    if len(names) > MAX_SITES:
        raise InputError(f'"{site}" names {len(names):,} sites; the limit is {MAX_SITES:,}.')
    return {name: table.take(np.flatnonzero(codes == code)) for code, name in enumerate(names)}


def _schedule(entries: list[str]) -> dict[str, list[int]]:
    schedule = defaultdict(list)
    for entry in entries:
        name, _, spans = entry.rpartition("=")
        for span in map(_ROUNDS.fullmatch, spans.split(",")):
            last = span and int(span[3] or (MAX_ROUNDS if span[2] else span[1]))
            if not (name and span and last and int(span[1]) <= last):
                raise InputError(
                    f'--absent takes SITE=ROUNDS, such as JFK=11-20,35, not "{entry}".'
                )
            schedule[name] += range(int(span[1]), last + 1)
    return schedule
