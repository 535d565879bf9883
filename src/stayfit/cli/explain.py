"""``stayfit explain``."""

from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import stayfit
from stayfit.cli.flags import flags
from stayfit.cli.run import Output, Run
from stayfit.cli.slim import read_links
from stayfit.errors import InputError
from stayfit.options import Reading, Roles

VALUES = "values.parquet"


@flags(Roles, Reading, Output)
def command(
    model: Path,
    data: Path,
    /,
    *,
    method: Literal["auto", "shap", "lime", "gam", "gradcam", "counterfactual"] = "auto",
    baseline: Path | None = None,
    rows: int | None = None,
    row: int | None = None,
    values: bool = False,
    links: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Rank the columns by how strongly they drive a model.

    Parameters
    ----------
    model
        A .stayfit, LightGBM text or ONNX file, or an MLflow URI.
    data
        A table with the model's columns.
    method
        By default the one that suits the model.
    baseline
        Another model. The values then explain the model's output less the baseline's.
    rows
        Explain a random sample of this many rows.
    row
        The row that the report breaks down, from 0. By default the one with the largest values.
    values
        Also write every row's values to values.parquet in the --out folder.
    links
        NAME=FILE for each linked table of a relational model.
    seed
        The seed of every sample.
    """
    linked = read_links(links)
    run = Run(
        options,
        model,
        data,
        baseline,
        *(link[0] for link in linked.values()),
        also_writes=(VALUES,),
    )
    if values and run.folder is None:
        raise InputError("--values needs a folder to write to. Add --out.")
    explanation = stayfit.explain(
        model,
        run.table(data),
        method=method,
        baseline=baseline,
        rows=rows,
        row=row,
        links={name: run.table(link[0]) for name, link in linked.items()},
        seed=seed,
        progress=True,
        **run.options,
    )
    extra = {}
    if values:
        explanation.to_frame().write_parquet(buffer := BytesIO())
        extra[VALUES] = buffer.getvalue()
    return run.finish(explanation, extra=extra)
