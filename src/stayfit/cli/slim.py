"""``stayfit slim``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import stayfit
from stayfit.cli import REJECTED
from stayfit.cli.flags import Several, flags
from stayfit.cli.links import paths_of, read_links
from stayfit.cli.run import Output, Run
from stayfit.options import Problem, Reading, Roles, pick


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What the columns cost to collect."""

    column_costs: Annotated[
        dict[str, float] | None, "Each column's cost, 1 if not named. Cheap ones are preferred."
    ] = None


@flags(Costs, Roles, Problem, Reading, Output)
def command(
    model: Path,
    data: Path,
    /,
    *,
    tolerance: float | None = None,
    method: Literal["columns", "threshold", "pca", "factor", "relational", "combined"] = "columns",
    explainer: Literal["auto", "shap", "lime", "gam", "gradcam", "counterfactual"] = "auto",
    protect: Several = None,
    n_columns: int | None = None,
    min_importance: float | None = None,
    coverage: float | None = None,
    real_columns: bool = False,
    third: Several = None,
    links: Several = None,
    seed: int = 0,
    **options: Any,
) -> int:
    """Find a model on fewer columns that predicts the same. Exits with 3 if it is not verified.

    Parameters
    ----------
    model
        The teacher: a .stayfit, LightGBM, XGBoost, CatBoost or ONNX file.
    data
        Rows with the teacher's columns, best ones that it was not trained on.
    tolerance
        The largest mean gap between the models. By default, what retraining would open.
    method
        How the smaller feature set is derived.
    explainer
        The method that ranks the columns.
    protect
        Columns that the student always reads.
    n_columns
        Keep this many columns or components, in place of the search.
    min_importance
        For threshold. By default a twentieth of the largest importance.
    coverage
        For pca: the share of the explanation's variance to keep. By default 0.95.
    real_columns
        For pca and factor: keep the columns that span the components.
    third
        For combined: a model file, or the columns to train a third model on.
    links
        For relational: NAME=FILE,KEY or NAME=FILE,KEY,TIME for each linked table.
    seed
        The seed of the split and of every sample.
    """
    linked = read_links(links, pick(Reading, options))
    third_file = Path(third[0]) if third and len(third) == 1 and Path(third[0]).is_file() else None
    inputs = model, data, third_file, *paths_of(linked)
    run = Run(options, *inputs, makes_model=True)
    surrogate = stayfit.slim(
        model,
        run.table(data),
        tolerance=tolerance,
        method=method,
        explainer=explainer,
        links=linked or None,
        protect=protect or (),
        n_columns=n_columns,
        min_importance=min_importance,
        coverage=coverage,
        real_columns=real_columns,
        third=third_file or third,
        seed=seed,
        progress=True,
        **run.options,
    )
    return run.finish(surrogate, 0 if surrogate.verified else REJECTED, surrogate.model)
