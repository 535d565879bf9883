"""A computation that is one forest, as LightGBM's model text. It reads ``Model.encode``."""

import re

from stayfit.errors import InputError
from stayfit.export.computation import Computation
from stayfit.model.lightgbm_text import write_lightgbm
from stayfit.model.model import Model
from stayfit.model.predictors.bag import Bag
from stayfit.model.predictors.trees import Trees

_OLD_KINDS = ("held", "domains")  # of format 1, which joined several sums of trees
_OBJECTIVES = {
    "identity": "regression",
    "log": "poisson",
    "logit": "binary sigmoid:1",
    "softmax": "multiclass num_class:{outputs}",
}


def write_text(model: Model, computation: Computation) -> str:
    """The model's trees, with the objective that turns their sum into its scores."""
    predictor, schema = model.predictor, model.schema
    if not isinstance(predictor, Trees | Bag):
        refreshed = ", or refresh it, which gives one" if predictor.kind in _OLD_KINDS else ""
        raise InputError(
            "LightGBM text holds one sum of trees, and this model is of the kind "
            f'"{predictor.kind}". Export it as .onnx or .sql{refreshed}.'
        )
    (forest,) = (step.detail for step in computation.steps if step.operation == "trees")
    # A code's name differs from its column's, so that no one feeds it the column itself.
    names = [
        re.sub(r'[\s"\',:=\[\]{}\x00-\x1f]', "_", name) + ("_code" if is_code else "")
        for name, is_code in zip(schema.features, schema.categorical, strict=True)
    ]
    if len(set(names)) < len(names):
        names = [f"{name}_{position}" for position, name in enumerate(names)]
    objective = _OBJECTIVES[predictor.link].format(outputs=forest.width)
    return write_lightgbm(forest, len(names), names=names, objective=objective)


def left_to_the_caller(model: Model) -> list[str]:
    """What ``predict`` does that LightGBM's file cannot."""
    outcome = model.outcome
    notes = ["LightGBM reads the matrix that Model.encode gives, and not the table's own cells."]
    if outcome.task == "binary":
        last, positive = outcome.classes[1], outcome.classes[outcome.positive]
        notes.append(
            f'It gives the probability of "{last}". The model answers "{positive}" where the '
            f"probability of that is at least {outcome.threshold!r}."
        )
    if outcome.floor is not None:
        notes.append(f"It has no floor: raise any prediction below {outcome.floor:g} to that.")
    if outcome.exposure:
        notes.append(f'It gives a rate: multiply that by "{outcome.exposure}".')
    if outcome.bands:
        notes.append(f"It gives no band. The cut-offs are {list(outcome.bands)}.")
    return notes
