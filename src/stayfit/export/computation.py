"""A whole model's computation: the user's cells, the features, the scores, and the outputs."""

from dataclasses import dataclass

from stayfit.export.encoding import features_of
from stayfit.export.predictors import scores_of
from stayfit.export.values import CELLS, Value, apply, every_step, stack, where
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.outputs import BAND, PREDICTION, probability_names
from stayfit.table.schema import Column


@dataclass(frozen=True)
class ExportedValue:
    """One thing that an export gives for each row."""

    name: str  # as one array
    columns: tuple[str, ...]  # as columns of a table, one for each element
    value: Value
    labels: tuple[object, ...] = ()  # if there are any, the value is a position among them


@dataclass(frozen=True)
class Computation:
    """What every format is written from."""

    columns: tuple[Column, ...]  # the inputs
    outputs: tuple[ExportedValue, ...]

    @property
    def steps(self) -> list[Value]:
        return [*every_step(output.value for output in self.outputs)]


def describe(model: Model) -> Computation:
    """Raises InputError for a model that no format can hold."""
    features = [feature for column in model.schema.columns for feature in features_of(column)]
    outputs = _outputs(model.outcome, scores_of(model.predictor, features))
    steps = every_step(output.value for output in outputs)
    read = [step.detail for step in steps if step.operation in CELLS]
    columns = {column.name: column for column in (*model.schema.columns, *read)}
    return Computation(tuple(columns.values()), outputs)


def _outputs(outcome: Outcome, scores: Value) -> tuple[ExportedValue, ...]:
    """The last stage. It mirrors ``stayfit.model.outputs``, against which exports are checked."""
    if outcome.task == "regression":
        value = scores if outcome.floor is None else apply("maximum", scores, outcome.floor)
        if outcome.exposure:
            value = value * features_of(Column(outcome.exposure, "number"))[0]
        return (ExportedValue(PREDICTION, (PREDICTION,), value), *_band(outcome, value))
    if outcome.task == "binary":
        chance = scores if outcome.positive else 1 - scores
        decided = where(chance >= outcome.threshold, outcome.positive, 1 - outcome.positive)
        probabilities = stack([1 - scores, scores])
        band = _band(outcome, chance)
    else:
        decided = scores.argmax()
        probabilities = scores
        band = ()
    return (
        ExportedValue(PREDICTION, (PREDICTION,), decided, outcome.classes),
        ExportedValue("probabilities", probability_names(outcome), probabilities),
        *band,
    )


def _band(outcome: Outcome, ranking: Value) -> tuple[ExportedValue, ...]:
    if not outcome.bands:
        return ()
    first, *others = (where(ranking >= cut, 1, 0) for cut in outcome.bands)
    return (ExportedValue(BAND, (BAND,), sum(others, first), tuple(range(len(outcome.bands) + 1))),)
