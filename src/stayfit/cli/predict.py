"""``stayfit predict``."""

import json
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import polars as pl

from stayfit.atomic import refuse_existing
from stayfit.cli import REJECTED
from stayfit.cli.flags import flags
from stayfit.cli.run import say
from stayfit.cli.slim import Several, read_links
from stayfit.errors import StayfitError, quoted
from stayfit.model.model import Links, Model, load
from stayfit.options import Reading, pick
from stayfit.report.result import SCHEMA_VERSION, jsonable
from stayfit.report.text import printable
from stayfit.table.reading import read_with_cells
from stayfit.table.table import File, Table
from stayfit.table.writing import as_text, check_suffix, write_table


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where the scored rows go."""

    out: Annotated[Path | None, "A .csv, .tsv or .parquet file, in place of printing."] = None
    overwrite: Annotated[bool, "Replace an earlier file of that name."] = False
    json: Annotated[bool, "Print only JSON, which holds the rows if there is no --out."] = False
    exit_zero: Annotated[bool, "Exit with 0 in place of 3."] = False
    config: Annotated[Path | None, "A TOML file that gives any of these options."] = None


@flags(Reading, Output)
def command(
    model: Path, data: Path, /, *, no_check: bool = False, links: Several = None, **options: Any
) -> int:
    """Score a table with a model. Exits with 3, and writes nothing, if a column is broken.

    Parameters
    ----------
    model
        A .stayfit file.
    data
        The rows to score. They come back in order, with the prediction and each probability.
    no_check
        Score the rows without checking them against the model's profile.
    links
        For a relational model: NAME=FILE for each linked table.
    """
    output, reading = pick(Output, options), pick(Reading, options)
    linked = {name: link[0] for name, link in read_links(links).items()}
    if output.out is not None:
        check_suffix(output.out)
        inputs = [model, data, *linked.values()]
        refuse_existing([output.out], overwrite=output.overwrite, inputs=inputs)
    fitted = load(model)
    written, frame, lines = read_with_cells(data, reading, fitted.schema.kinds)
    table = Table(frame, str(data), lines=lines, file=File(data, reading))
    added = _score(fitted, table, {name: File(path, reading) for name, path in linked.items()})
    broken, doubts = ({}, {}) if no_check else _check(fitted, table)
    for name, reason in doubts.items():
        _tell(f'column "{name}" in {table.name} may be broken: {_sentence(reason)}')
    if broken:
        return _refuse(table, broken, doubts, output)
    typed = output.out.suffix.lower() == ".parquet" if output.out else output.json
    added = _named_apart(added, table)
    scored = (frame if typed else written).hstack(added)
    _deliver(scored, [series.name for series in added], doubts, output)
    return 0


def _score(model: Model, table: Table, links: Links) -> list[pl.Series]:
    """The prediction, and the probability of each class."""
    scores, classes = model.scores(table, links=links), model.outcome.classes
    if not classes:
        return [pl.Series("prediction", scores)]
    labels = pl.Series("prediction", classes, strict=False)
    chances = zip(classes, model.outcome.probabilities(scores).T, strict=True)
    return [
        labels.gather(model.outcome.decide(scores).astype(int)),
        *(pl.Series(f"probability_{label}", chance) for label, chance in chances),
    ]


def _check(model: Model, table: Table) -> tuple[dict[str, str], dict[str, str]]:
    """The model's columns that its profile shows to be broken, and those in doubt, with why."""
    if model.profile is None or not len(table):
        return {}, {}
    from stayfit.drift.check import Policy, check_against_model

    drift = check_against_model(model, table, Policy(read=list(model.feature_names_in_)), 0)
    reasons = dict(drift.table.select("column", "reason").iter_rows())
    return {name: reasons[name] for name in drift.dropped}, drift.doubts


def _named_apart(added: list[pl.Series], table: Table) -> list[pl.Series]:
    """The new columns, all numbered if the user has a column with the name of any."""
    for number in count(1):
        names = [f"{series.name}_{number}" if number > 1 else series.name for series in added]
        if set(names).isdisjoint(table.names):
            break
    if number > 1:
        _tell(f"{table.name} has a column of the same name, so the new ones are {quoted(names)}.")
    return [series.alias(name) for series, name in zip(added, names, strict=True)]


def _refuse(table: Table, broken: dict[str, str], doubts: dict[str, str], output: Output) -> int:
    for name, reason in broken.items():
        _tell(f'column "{name}" in {table.name} is broken: {_sentence(reason)}')
    _tell("nothing was written. Repair the table, or add --no-check to score it as it is.")
    if output.json:
        _say_json(broken, doubts, rows=0, out=None, added=[], table=None)
    return 0 if output.exit_zero else REJECTED


def _deliver(
    scored: pl.DataFrame, added: list[str], doubts: dict[str, str], output: Output
) -> None:
    if output.out is not None:
        write_table(scored, output.out, overwrite=output.overwrite)
    if output.json:
        rows = None if output.out else scored
        _say_json({}, doubts, rows=len(scored), out=output.out, added=added, table=rows)
    elif output.out is not None:
        say(printable(f"Scored {len(scored):,} row{'s' * (len(scored) != 1)}: {output.out}"))
    else:
        _print_rows(scored)


def _print_rows(scored: pl.DataFrame) -> None:
    """CSV in UTF-8, whatever the locale."""
    try:
        for text in as_text(scored, terminal=sys.stdout.isatty()):
            left = memoryview(text.encode())
            while left:  # an unbuffered stream may take only a part
                left = left[sys.stdout.buffer.write(left) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StayfitError(f"Cannot write to standard output: {error.strerror}.") from error


def _say_json(broken: dict[str, str], doubts: dict[str, str], **result: Any) -> None:
    result |= {"dropped": list(broken), "reasons": broken, "doubts": doubts}
    say(json.dumps(jsonable({"schema_version": SCHEMA_VERSION} | result), allow_nan=False))


def _sentence(reason: str) -> str:
    return reason if reason.endswith("?") else f"{reason}."


def _tell(message: str) -> None:
    print(f"stayfit: {printable(message)}", file=sys.stderr)
