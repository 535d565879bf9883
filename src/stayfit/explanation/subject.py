"""The model that is explained, with the rows that it is explained on."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from stayfit.errors import InputError, StayfitError
from stayfit.explanation.gradcam import evaluating, run_network
from stayfit.explanation.pipelines import Stages, unwrap
from stayfit.explanation.probe import Probe, open_probe
from stayfit.model.foreign import Foreign
from stayfit.model.scorer import Scorer, as_scorer
from stayfit.table.table import Table, open_table
from stayfit.threads import row_blocks

_PART_ROWS = 8192  # rows that are encoded at a time


@dataclass(frozen=True, eq=False)
class Network(Foreign):
    """A torch module on ordered columns. Several outputs are classes, and one is a number."""

    logit: bool = False  # Whether a single output is the log-odds of a class.

    def output(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        rows = np.column_stack([table.values(name, "number") for name in columns])
        with evaluating(self.model):
            output = run_network(self.model, rows)
        if output.shape[1] == 1:
            return expit(output[:, 0]) if self.logit else output[:, 0]
        shares = output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=1e-4)
        return output if shares else softmax(output, axis=1)


class PyGam(Foreign):
    """A model of pyGAM, whose `predict` would round a probability."""

    @property
    def width(self) -> int:
        return self.model.statistics_["m_features"]

    @property
    def is_regressor(self) -> bool:
        return str(self.model.distribution) != "binomial"

    def output(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        return self.model.predict_mu(np.asarray(table.native(columns), float))


def open_model(model: Any, role: str = "model") -> Scorer:
    """Take whatever `as_scorer` does, except bare predictions, and torch and pyGAM models too."""
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        model = Network(model)
    elif library_of(model) == "pygam":
        model = PyGam(model)
    scorer = as_scorer(model, role)
    if scorer.given is not None:
        raise InputError(f"The {role} must be a fitted model or its file, not its predictions.")
    estimator = scorer.foreign.model if scorer.foreign else None
    if hasattr(estimator, "get_params") and hasattr(estimator, "__sklearn_tags__"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            if library_of(estimator) in ("sklearn", "lightgbm", "xgboost"):
                check_is_fitted(estimator)
        except NotFittedError as error:
            raise InputError(f"The {role} is not fitted. Call its fit first.") from error
    return scorer


def library_of(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Subject:
    """A model, and rows with its columns. An array stays one until a method needs a table."""

    scorer: Scorer
    rows: Table | np.ndarray
    names: list[str]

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
        return unwrap(self.scorer.foreign.model if self.scorer.foreign else self.scorer.own)

    @cached_property
    def probe(self) -> Probe:
        text = [self.table.find(n) or n for n, kind in self.scorer.kinds.items() if kind == "text"]
        return open_probe(self.table, self.names, text)

    @property
    def gives_margins(self) -> bool:
        """Whether the model is a classifier with a decision function and no probabilities."""
        model = self.scorer.foreign.model if self.scorer.foreign else None
        return hasattr(model, "decision_function") and not hasattr(model, "predict_proba")

    @property
    def scale(self) -> str:
        """The unit of `outputs`."""
        if self.gives_margins:
            return "decision value"
        return "probability" if self.scorer.classes else "prediction"

    def native(self, table: Table) -> Any:
        """The model's columns as a foreign model takes them."""
        frame, names = table.native(self.names), getattr(self.scorer.foreign, "names", None)
        if names is None:
            return np.asarray(frame)
        return frame if names == self.names else _with_names(frame, names)

    def outputs(self, table: Table) -> np.ndarray:
        """Rows × outputs. Two classes have one output, which is for the last."""
        own, foreign, classes = self.scorer.own, self.scorer.foreign, self.scorer.classes
        if own or not foreign:
            assert own is not None
            return own.scores(table).reshape(len(table), -1)
        if self.gives_margins:
            output = self.guarded(lambda: foreign.model.decision_function(self.native(table)))
        else:
            output = self.guarded(lambda: foreign.output(table, self.names))
            output = (
                output[:, None] == np.array(classes) if classes and output.ndim == 1 else output
            )
        output = np.asarray(output, float).reshape(len(table), -1)
        shares = output.shape[1] == 2 and (classes or np.allclose(output.sum(axis=1), 1, atol=1e-4))
        return output[:, 1:] if shares else output

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """`outputs` of the rows that a matrix of the probe stands for."""
        return self.outputs(self.probe.rows(matrix))

    def guarded(self, call: Callable[[], Any]) -> Any:
        """Call a foreign model, and report its failure as bad input."""
        try:
            return call()
        except StayfitError:
            raise
        except Exception as error:  # another library's model can raise anything
            cause = str(error).strip().partition("\n")[0][:300]
            raise InputError(f"The {self.scorer.role} cannot read the table: {cause}") from error


def _with_names(frame: Any, names: list[str]) -> Any:
    import narwhals

    wrapped = narwhals.from_native(frame)
    return wrapped.rename(dict(zip(wrapped.columns, names, strict=True))).to_native()
