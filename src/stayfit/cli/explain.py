"""``stayfit explain``."""

from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import stayfit
from stayfit.cli.flags import Several, flags
from stayfit.cli.links import paths_of, read_links
from stayfit.cli.run import Output, Run
from stayfit.errors import InputError
from stayfit.options import Reading, Roles, pick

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
    links: Several = None,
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
    linked = read_links(links, pick(Reading, options))
    run = Run(options, model, data, baseline, *paths_of(linked), also_writes=(VALUES,))
    if values and run.folder is None:
        raise InputError("--values needs a folder to write to. Add --out.")
    explanation = stayfit.explain(
        model,
        run.table(data),
        method=method,
        baseline=baseline,
        rows=rows,
        row=row,
        links=linked,
        seed=seed,
        progress=True,
        **run.options,
    )
    extra = {}
    if values:
        explanation.to_frame().write_parquet(buffer := BytesIO())
        extra[VALUES] = buffer.getvalue()
    return run.finish(explanation, extra=extra)
