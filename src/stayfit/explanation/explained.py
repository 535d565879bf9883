"""The model that is explained, with the rows that it is explained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.explanation.gradcam import evaluating, run_network
from stayfit.explanation.numeric_view import NumericView, numeric_view
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.libraries import is_a
from stayfit.model.adapters.stages import Stages
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Held
from stayfit.model.predictors.learned import Learned
from stayfit.model.predictors.trees import to_raw, to_scores
from stayfit.model.scorers import ForeignScorer, OwnScorer, Scorer, as_model
from stayfit.table.table import Table, open_table
from stayfit.threads import row_blocks

_PART_ROWS = 8192  # rows that are encoded at a time


@dataclass(frozen=True, eq=False)
class TorchModule(Foreign):
    """A torch module on ordered columns. Several outputs are classes, and one is a number."""

    logit: bool = False  # Whether a single output is the log-odds of a class.

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        rows = np.column_stack([cells.values(name, "number") for name in columns])
        with evaluating(self.model):
            output = run_network(self.model, rows)
        if output.shape[1] == 1:
            return to_scores(output[:, 0], "logit") if self.logit else output[:, 0]
        shares = output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=1e-4)
        return output if shares else to_scores(output, "softmax")


def open_model(model: object, role: str = "model") -> Scorer:
    """Take whatever `as_model` does, and torch's models too."""
    return as_model(TorchModule(model) if is_a(model, "torch.nn", "Module") else model, role)


@dataclass(frozen=True, eq=False)
class Explained:
    """A model, and rows with its columns. An array stays one until a method needs a table."""

    scorer: Scorer
    rows: Table | np.ndarray
    names: list[str]

    @property
    def model(self) -> Model | None:
        """The model, if it is stayfit's."""
        return self.scorer.model if isinstance(self.scorer, OwnScorer) else None

    @property
    def adapter(self) -> Foreign | None:
        """The model, if it is another library's."""
        return self.scorer.adapter if isinstance(self.scorer, ForeignScorer) else None

    @cached_property
    def table(self) -> Table:
        return open_table(self.rows)

    def parts(self) -> Iterator[Table]:
        """The rows, a run at a time."""
        if len(self.rows) <= _PART_ROWS:
            yield self.table
            return
        for run in row_blocks(len(self.rows), _PART_ROWS):
            yield (
                self.rows.take(run) if isinstance(self.rows, Table) else open_table(self.rows[run])
            )

    @cached_property
    def stages(self) -> Stages:
        return self.adapter.stages if self.adapter else Stages((), self.model)

    @property
    def text_columns(self) -> list[str]:
        """The columns that the model reads as levels, whatever they hold."""
        return [self.table.find(n) or n for n, kind in self.scorer.kinds.items() if kind == "text"]

    @cached_property
    def numeric(self) -> NumericView:
        return numeric_view(self.table, self.names, self.text_columns)

    @property
    def gives_margins(self) -> bool:
        """Whether the model is a classifier with a decision function and no probabilities."""
        model = self.adapter.model if self.adapter else None
        return hasattr(model, "decision_function") and not hasattr(model, "predict_proba")

    @property
    def has_log_odds(self) -> bool:
        """Whether the model is stayfit's, and its raw output is log-odds."""
        own = self.model
        if own is None or not own.outcome.classes:
            return False
        main = main_predictor(own)
        return not isinstance(main, Learned) and getattr(main, "link", None) != "identity"

    @property
    def scale(self) -> str:
        """The unit of `outputs`."""
        if self.gives_margins:
            return "decision value"
        return "probability" if self.scorer.classes else "prediction"

    def native(self, table: Table) -> Any:
        """The model's columns as a foreign model takes them."""
        assert self.adapter is not None
        return self.adapter.given(table, self.names)

    def outputs(self, table: Table) -> np.ndarray:
        """Rows × outputs. Two classes have one output, which is for the last."""
        own, foreign, classes = self.model, self.adapter, self.scorer.classes
        if own:
            return own.scores(table).reshape(len(table), -1)
        assert foreign is not None
        with self.scorer.blamed(table.name):
            if self.gives_margins:
                output = foreign.model.decision_function(self.native(table))
            else:
                output = foreign.output(table, self.names)
        if classes and output.ndim == 1 and not self.gives_margins:
            output = output[:, None] == np.array(classes)
        output = np.asarray(output, float).reshape(len(table), -1)
        shares = output.shape[1] == 2 and (classes or np.allclose(output.sum(axis=1), 1, atol=1e-4))
        return output[:, 1:] if shares else output

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """`outputs` of the rows that a matrix of `numeric` stands for."""
        return self.outputs(self.numeric.rows(matrix))


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Rows × outputs of probabilities as log-odds. Those of several classes have a mean of 0."""
    return centred(to_raw(probabilities, "logit" if probabilities.shape[1] == 1 else "softmax"))


def centred(raw: np.ndarray) -> np.ndarray:
    """The raw scores of several classes mean the same with any one number added to them all."""
    return raw if raw.shape[1] == 1 else raw - raw.mean(axis=1, keepdims=True)


def main_predictor(model: Model) -> Predictor:
    """A model's predictor, without format 1's tie to a baseline or its models for each domain."""
    main = model.predictor.main if isinstance(model.predictor, Held) else model.predictor
    return main.pooled if isinstance(main, PerDomain) else main
