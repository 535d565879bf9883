"""``stayfit predict``."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import polars as pl

from stayfit.atomic import refuse_existing
from stayfit.cli import REJECTED
from stayfit.cli.flags import Several, flags
from stayfit.cli.links import paths_of, read_links
from stayfit.cli.run import say
from stayfit.errors import StayfitError, quoted
from stayfit.model.model import Links, Model, load
from stayfit.model.outputs import named_apart, output_columns
from stayfit.options import Reading, check_number, pick
from stayfit.report.result import SCHEMA_VERSION, jsonable
from stayfit.report.text import printable
from stayfit.table.parts import Parts, open_parts
from stayfit.table.table import File, Table
from stayfit.table.writing import Scratch, as_text, check_suffix, spool, write_table


@dataclass(frozen=True, kw_only=True)
class ScoredOutput:
    """Where the scored rows go."""

    out: Annotated[Path | None, "A .csv, .tsv or .parquet file, in place of printing."] = None
    overwrite: Annotated[bool, "Replace an earlier file of that name."] = False
    json: Annotated[bool, "Print only JSON, which holds the rows if there is no --out."] = False
    exit_zero: Annotated[bool, "Exit with 0 in place of 3."] = False
    config: Annotated[Path | None, "A TOML file that gives any of these options."] = None


@flags(Reading, ScoredOutput)
def command(
    model: Path,
    data: Path,
    /,
    *,
    reasons: int | None = None,
    no_check: bool = False,
    links: Several = None,
    **options: Any,
) -> int:
    """Score a table with a model. Exits with 3, and writes nothing, if a column is broken.

    Parameters
    ----------
    model
        A .stayfit file, or an MLflow URI such as models:/NAME@champion.
    data
        The rows to score. They come back in order, with the prediction and each probability.
    reasons
        Add this many of each row's strongest reasons for the positive class or a higher value.
    no_check
        Score the rows without checking them against the model's profile.
    links
        For a relational model: NAME=FILE for each linked table.
    """
    output, reading = pick(ScoredOutput, options), pick(Reading, options)
    linked = read_links(links, reading)
    if reasons is not None:
        check_number("reasons", reasons, 1, whole=True)
    if output.out is not None:
        check_suffix(output.out)
        inputs = [model, data, *paths_of(linked)]
        refuse_existing([output.out], overwrite=output.overwrite, inputs=inputs)
    fitted = load(model)
    with Scratch() as scratch:
        parts = open_parts(File(data, reading), fitted.schema.kinds, scratch)
        typed = output.out.suffix.lower() == ".parquet" if output.out else output.json
        # Every row is scored before any is delivered, so a bad cell leaves no output.
        scored = spool(_scored(fitted, parts, linked, reasons, typed), scratch)
        broken, suspects = ({}, {}) if no_check else _check(fitted, parts.sample)
        for name, reason in suspects.items():
            _tell(f'column "{name}" in {data} may be broken: {_sentence(reason)}')
        if broken:
            return _refuse(parts.sample, broken, suspects, output)
        added = scored[0].collect_schema().names()[len(parts.sample.names) :]
        if added[0] != "prediction":
            _tell(f"{data} has a column of the same name, so the new ones are {quoted(added)}.")
        _deliver(scored, parts.rows, added, suspects, output)
    return 0


def _scored(
    model: Model, parts: Parts, links: Links, reasons: int | None, typed: bool
) -> Iterator[pl.DataFrame]:
    """Each part's rows, ``typed`` or as written, with the new columns."""
    for written, table in parts.read():
        added = output_columns(model.outcome, model.scores(table, links=links))
        if reasons:
            from stayfit.explanation.explain import reasons_for

            added = added.hstack(reasons_for(model, table, reasons, links))
        added.columns = named_apart(added.columns, table.names)
        yield (table.frame if typed else written).hstack(added)


def _check(model: Model, table: Table) -> tuple[dict[str, str], dict[str, str]]:
    """The model's columns that its profile shows to be broken, and the suspect ones, with why."""
    if not len(table):
        return {}, {}
    if model.profile is None:
        return {}, _against_schema(model, table)
    from stayfit.drift.check import Policy, check_against_model

    drift = check_against_model(model, table, Policy(read=list(model.feature_names_in_)), 0)
    reasons = dict(drift.table.select("column", "reason").iter_rows())
    return {name: reasons[name] for name in drift.dropped}, drift.suspects


def _against_schema(model: Model, table: Table) -> dict[str, str]:
    """A federated model has only its schema, from which a site's rows may rightly differ."""
    if model.provenance.method != "federate":
        return {}
    from stayfit.federation.conformity import column_faults
    from stayfit.federation.declaration import declaration_of

    declaration = declaration_of(model)
    faults = column_faults(table, declaration.columns if declaration else ())
    return {name: f"it {fault}" for name, fault in faults.items()}


def _refuse(
    table: Table, broken: dict[str, str], suspects: dict[str, str], output: ScoredOutput
) -> int:
    for name, reason in broken.items():
        _tell(f'column "{name}" in {table.name} is broken: {_sentence(reason)}')
    _tell("nothing was written. Repair the table, or add --no-check to score it as it is.")
    if output.json:
        _say_json(broken, suspects, rows=0, out=None, added=[], table=None)
    return 0 if output.exit_zero else REJECTED


def _deliver(
    scored: list[pl.LazyFrame],
    rows: int,
    added: list[str],
    suspects: dict[str, str],
    output: ScoredOutput,
) -> None:
    if output.out is not None:
        write_table(scored, output.out, overwrite=output.overwrite)
    if output.json:
        table = None if output.out else pl.concat(scored).collect()
        _say_json({}, suspects, rows=rows, out=output.out, added=added, table=table)
    elif output.out is not None:
        say(printable(f"Scored {rows:,} row{'' if rows == 1 else 's'}: {output.out}"))
    else:
        _print_rows(scored)


def _print_rows(scored: list[pl.LazyFrame]) -> None:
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


def _say_json(broken: dict[str, str], suspects: dict[str, str], **result: object) -> None:
    result |= {"dropped": list(broken), "reasons": broken, "suspects": suspects}
    say(json.dumps(jsonable({"schema_version": SCHEMA_VERSION} | result), allow_nan=False))


def _sentence(reason: str) -> str:
    return reason if reason.endswith("?") else f"{reason}."


def _tell(message: str) -> None:
    print(f"stayfit: {printable(message)}", file=sys.stderr)
