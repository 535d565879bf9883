"""What the public functions take as a table, a model and a moment, for editors and checkers.

The libraries are optional, so their types are described by what they have and not by name.
"""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from stayfit.model.model import Model
    from stayfit.model.scorers import InColumn, Scorer
    from stayfit.table.table import File, Table


class Frame(Protocol):
    """A polars or pandas DataFrame, a LazyFrame, or an Arrow table."""

    @property
    def columns(self) -> object: ...


class SupportsPredict(Protocol):
    """A fitted scikit-learn style estimator or Pipeline, or a Booster."""

    def predict(self, *arguments: Any, **options: Any) -> object: ...


class Learner(Protocol):
    """A scikit-learn style estimator that is yet to be fitted."""

    def fit(self, *arguments: Any, **options: Any) -> object: ...


class SupportsSubmit(Protocol):
    """A ``concurrent.futures.Executor`` or a Dask client."""

    def submit(self, *arguments: Any, **options: Any) -> object: ...


class OnnxSession(Protocol):
    def get_inputs(self) -> object: ...


class SupportsForward(Protocol):
    """A torch module, which ``explain`` and ``slim`` take."""

    def forward(self, *arguments: Any, **options: Any) -> object: ...


class Array(Protocol):
    """A NumPy array, a Series or a frame of numbers."""

    def __array__(self) -> object: ...


type FilePath = str | os.PathLike[str]
type Row = Mapping[str, object]
type TableLike = FilePath | Frame | np.ndarray | Row | Sequence[Row] | Table | File
type ModelLike = Model | FilePath | SupportsPredict | OnnxSession | Scorer
type PredictionsLike = Array | Sequence[object] | InColumn  # a label, value or probabilities a row
type Moment = date | np.datetime64 | str | float  # a value of the time column
