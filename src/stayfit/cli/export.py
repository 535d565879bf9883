"""``stayfit export``."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from stayfit.atomic import refuse_existing
from stayfit.cli.flags import flags
from stayfit.cli.run import say
from stayfit.errors import InputError
from stayfit.export.export import export_model
from stayfit.model.model import load
from stayfit.options import Reading, pick
from stayfit.report.result import SCHEMA_VERSION, jsonable
from stayfit.table.table import File


@dataclass(frozen=True, kw_only=True)
class ExportOutput:
    """What is written and printed."""

    overwrite: Annotated[bool, "Replace an earlier file of that name."] = False
    json: Annotated[bool, "Print only the result, as JSON."] = False
    config: Annotated[Path | None, "A TOML file that gives any of these options."] = None


@flags(Reading, ExportOutput)
def command(
    model: Path,
    out: Path,
    /,
    *,
    dialect: str | None = None,
    table: str | None = None,
    check: Path | None = None,
    no_check: bool = False,
    **options: Any,
) -> int:
    """Write a model as ONNX, SQL or LightGBM text. Nothing is written if it gives other results.

    Parameters
    ----------
    model
        A .stayfit file, or an MLflow URI such as models:/NAME@champion.
    out
        A .onnx, .sql or, for LightGBM, .txt file.
    dialect
        For SQL: duckdb (the default), postgres, sqlite, or another of SQLGlot's.
    table
        For SQL: the table that the query reads. By default "rows".
    check
        A table on which to compare the export with the model. By default rows are made up.
    no_check
        Write the file without running it.
    """
    output = pick(ExportOutput, options)
    if check is not None and no_check:
        raise InputError("Give --check or --no-check, not both.")
    if out.exists() and not output.overwrite:
        raise InputError(f"{out} exists already. Choose another name, or add --overwrite.")
    refuse_existing([out], overwrite=True, inputs=[model, *filter(None, [check])])
    rows = not no_check if check is None else File(check, pick(Reading, options))
    written = export_model(
        load(model), out, dialect=dialect, table=table, check=rows, overwrite=output.overwrite
    )
    as_json = json.dumps(jsonable({"schema_version": SCHEMA_VERSION} | asdict(written)))
    say(as_json if output.json else repr(written))
    return 0
