"""`explain`: pick the method that suits a model, run it, and rank the columns."""

from dataclasses import replace
from typing import Any, Literal, Unpack, cast, get_args

import numpy as np
import polars as pl

from stayfit.arguments import Array, ModelLike, SupportsForward, TableLike
from stayfit.errors import InputError
from stayfit.explanation import gradcam
from stayfit.explanation.background import shap_against_training
from stayfit.explanation.change import explain_change
from stayfit.explanation.exact import exact_shap, gam_terms, is_gam
from stayfit.explanation.explained import Explained, TorchModule, log_odds, open_model
from stayfit.explanation.reasons import strongest
from stayfit.explanation.result import Attributions, Explanation, most_moved_row, rank
from stayfit.explanation.sampled import sampled_shap
from stayfit.keywords import RoleKeywords
from stayfit.learning.splits import random_rows
from stayfit.model.adapters.libraries import is_from
from stayfit.model.model import Links, Model
from stayfit.model.predictors.linked import Linked
from stayfit.model.scorers import ForeignScorer, OwnScorer, Scorer
from stayfit.options import Roles, check_choice, check_number, keywords, pick
from stayfit.progress import progress_bar
from stayfit.table.table import Table, open_table

type Layer = str | SupportsForward | None  # of a torch network: a module, or its name
Method = Literal["auto", "shap", "lime", "gam", "gradcam", "counterfactual"]


@keywords(Roles)
def explain(
    model: ModelLike | SupportsForward,
    data: TableLike | Array,
    *,
    method: Method = "auto",
    baseline: ModelLike | SupportsForward | None = None,
    rows: int | None = None,
    row: int | None = None,
    layer: Layer = None,
    links: Links = None,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[RoleKeywords],
) -> Explanation:
    """Say how strongly each column drives a model, overall and for each row.

    Parameters
    ----------
    model
        A ``stayfit.Model``, another library's fitted model, or the path of a model file.
    data
        A table with the model's columns. If the model knows no names, it reads all the columns
        that have no role. A network also takes an array or tensor.
    method
        By default exact SHAP for trees and linear models, the terms of a GAM, Grad-CAM for a
        convolutional network, counterfactuals for a support vector machine, LIME for any other
        library's classifier, and sampled SHAP for the rest.
    baseline
        Another model of the same target. The values then explain the model's output less the
        baseline's, over the columns of both.
    rows
        Explain a random sample of this many rows.
    row
        The explained row that the report breaks down. By default the one with the largest values.
    layer
        For Grad-CAM, a module or its name. By default the last convolution.
    links
        The linked tables of a relational model.

    Examples
    --------
    >>> import stayfit
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from sklearn.datasets import make_friedman1
    >>> x, y = make_friedman1(300, random_state=0)
    >>> explanation = stayfit.explain(RandomForestRegressor(random_state=0).fit(x, y), x)
    >>> next(iter(explanation.importance)), explanation.values.shape
    ('x3', (300, 10))
    """
    check_choice("method", method, get_args(Method))
    check_number("seed", seed, 0, whole=True)
    scorer = open_model(model)
    roles = pick(Roles, options)
    old = None
    if baseline is not None:
        if method not in ("auto", "shap"):
            raise InputError(f'With a baseline, method must be "shap", and not "{method}".')
        before = open_model(baseline, "baseline")
        data = open_table(cast(TableLike, data), kinds=before.kinds | scorer.kinds)
        old = _open(before, data, roles, links)
    explained = _open(scorer, data, roles, links)
    if rows is not None:
        check_number("rows", rows, 1, whole=True)
        explained = sample(explained, rows, seed)
        old = old and sample(old, rows, seed)
    if row is not None:
        check_number("row", row, 0, len(explained.rows) - 1, whole=True)
    with progress_bar("Explaining", None, progress):
        if old is None:
            explanation = run_method(explained, method, layer=layer, seed=seed)
        else:
            explanation = _change(explained, old, seed)
    return explanation if row is None else replace(explanation, row=row)


def reasons_for(model: Model, table: Table, count: int, links: Links) -> pl.DataFrame:
    """``Explanation.reasons`` for any rows of a file that is being scored."""
    if not len(table) or not model.schema.columns:
        names = pl.DataFrame(schema=dict.fromkeys(model.schema.names or [""], pl.String))
        return strongest(np.zeros((0, names.width)), names, count).clear(len(table))
    explained = _open(open_model(model), table, Roles(), links)
    found = exact_shap(explained) or shap_against_training(explained, model)
    return _record(explained, "shap", found or _run(explained, "shap", None, 0)).reasons(count)


def _change(new: Explained, old: Explained, seed: int) -> Explanation:
    names = list(dict.fromkeys([*new.names, *old.names]))
    derived = [old.table.column(name) for name in old.names if name not in new.table.names]
    both = Explained(new.scorer, new.table.with_columns(derived), names)
    explanation = _record(both, "shap", explain_change(new, old, both, seed))
    return replace(explanation, change=True, classes=new.scorer.classes or old.scorer.classes)


def sample(explained: Explained, count: int, seed: int) -> Explained:
    """At most `count` of the rows, in their order."""
    rows = explained.rows
    if len(rows) <= count:
        return explained
    chosen = random_rows(len(rows), count, seed)
    return replace(explained, rows=rows.take(chosen) if isinstance(rows, Table) else rows[chosen])


def run_method(
    explained: Explained,
    method: Method,
    *,
    layer: Layer = None,
    seed: int = 0,
    slow_rows: int | None = None,
) -> Explanation:
    """Run a method. One that has to call the model for each row gets at most `slow_rows` rows."""
    if not explained.names:
        raise InputError("The model reads no column, so it gives every row the same prediction.")
    method = _by_structure(explained) if method == "auto" else method
    if isinstance(explained.rows, np.ndarray) and explained.rows.ndim > 2 and method != "gradcam":
        raise InputError('Rows with several axes need a convolution, and method="gradcam".')
    found = exact_shap(explained) if method in ("auto", "shap") else None
    if method == "auto":
        is_foreign_classifier = explained.adapter and explained.scorer.classes
        method = "lime" if found is None and is_foreign_classifier else "shap"
    if found is None:
        if slow_rows and method in ("shap", "counterfactual"):
            explained = sample(explained, slow_rows, seed)
        found = _run(explained, method, layer, seed)
    return _record(explained, method, found)


def _record(explained: Explained, method: Method, found: Attributions) -> Explanation:
    single, own = found.values.shape[2] == 1, explained.model
    cells = explained.rows
    if isinstance(cells, Table):
        cells = pl.DataFrame([cells.column(name) for name in explained.names])
    elif cells.ndim > 2:  # An image is shown as the mean of its channels.
        cells = cells.reshape(len(cells), -1, len(explained.names)).mean(axis=1)
    return Explanation(
        method=method,
        importance=rank(explained.names, found.values, by_spread=method == "gam"),
        values=found.values[:, :, 0] if single else found.values,
        base=float(found.base[0]) if single else found.base,
        columns=explained.names,
        classes=explained.scorer.classes,
        scale=found.scale,
        exact=found.exact,
        row=most_moved_row(found.values),
        _rows=cells,
        _counterfactuals=found.moved,
        _positive=own.outcome.positive if own and own.outcome.classes else 1,
    )


def _open(scorer: Scorer, data: Any, roles: Roles, links: Links) -> Explained:
    adapter = scorer.adapter if isinstance(scorer, ForeignScorer) else None
    if isinstance(adapter, TorchModule) and hasattr(data, "detach"):
        data = data.detach().cpu().numpy()
    numbers = isinstance(data, np.ndarray) and data.dtype.kind in "fiu" and len(data)
    if numbers and data.ndim > 2 and isinstance(adapter, TorchModule):
        axes = gradcam.last_convolution(adapter.model).weight.ndim - 2
        positions = np.ndindex(data.shape[-axes:])
        return Explained(scorer, data, [",".join(map(str, position)) for position in positions])
    unnamed = adapter and adapter.names is None
    if numbers and data.ndim == 2 and unnamed and not roles.reserved:
        return Explained(scorer, data, scorer.columns(open_table(data[:1])))
    table = open_table(data, kinds=scorer.kinds)
    names = scorer.columns(table, table.resolve(roles).reserved)
    if isinstance(scorer, OwnScorer) and isinstance(scorer.model.predictor, Linked):
        derived = scorer.model.predictor.derive(table, links)
        names = table.require(scorer.model.schema.names) + [series.name for series in derived]
        table = table.with_columns(derived)
    return Explained(scorer, table, names)


def _by_structure(explained: Explained) -> Method:
    """The method that is made for this kind of model. "auto" leaves SHAP and LIME open."""
    learner = explained.stages.learner
    if isinstance(explained.adapter, TorchModule):
        return "gradcam" if gradcam.has_convolution(learner) else "auto"
    if is_from(learner, "sklearn.svm") and explained.scorer.classes:
        return "counterfactual"
    return "gam" if is_gam(explained) else "auto"


def _run(explained: Explained, method: Method, layer: Layer, seed: int) -> Attributions:
    if method == "gam":
        return gam_terms(explained)
    if method == "gradcam":
        return _grad_cam(explained, layer)
    if method == "counterfactual":
        from stayfit.explanation.counterfactual import counterfactuals

        return counterfactuals(explained)
    if explained.scorer.reads_links:
        raise InputError('A relational model can only be explained with method="shap".')
    view = explained.numeric
    if len(view.matrix) < 2:
        raise InputError(
            f'For this model, method="{method}" compares each row with the others in the table. '
            "Give it a table of typical rows that includes yours."
        )
    if method == "lime":
        from stayfit.explanation.lime import lime_weights

        values, base = lime_weights(explained.predict, view, seed)
        return Attributions(values, base, explained.scale, exact=False)
    if not explained.has_log_odds:
        values, base = sampled_shap(explained.predict, view.matrix, seed=seed)
        return Attributions(values, base, explained.scale, exact=False)
    values, base = sampled_shap(
        lambda rows: log_odds(explained.predict(rows)), view.matrix, seed=seed
    )
    scale = "log-odds" if len(explained.scorer.classes) == 2 else "raw score"
    return Attributions(values, base, scale, exact=False)


def _grad_cam(explained: Explained, layer: Layer) -> Attributions:
    network, rows = explained.stages.learner, explained.rows
    if not isinstance(explained.adapter, TorchModule):
        raise InputError(
            f"Grad-CAM needs a convolutional network of torch, not a {type(network).__name__}. "
            'Use method="shap" or method="lime".'
        )
    if isinstance(rows, Table):
        rows = np.column_stack([rows.values(name, "number") for name in explained.names])
    layer = gradcam.last_convolution(network, layer)
    with gradcam.evaluating(network):
        maps = gradcam.grad_cam(network, gradcam.as_input(network, rows), layer)
    if maps[0].size != len(explained.names):
        raise InputError(
            "The network reshapes its rows before it convolves them. "
            'Pass an array in the shape that the convolution reads, or use method="shap".'
        )
    return Attributions(maps.reshape(len(rows), -1, 1), np.zeros(1), "activation")
