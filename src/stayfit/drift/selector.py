"""The drift check as a scikit-learn transformer."""

import os
from collections.abc import Iterable
from typing import Any, Self

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from stayfit.arguments import TableLike
from stayfit.drift.check import Preset, check_drift
from stayfit.errors import InputError
from stayfit.table.native import native
from stayfit.table.table import Table, open_table, series_of

_TARGET = "\0target"  # no column of the user's has this name


class DriftSelector(TransformerMixin, BaseEstimator):
    """Keep the columns that are not broken in an unlabelled batch.

    Parameters
    ----------
    batch
        The batch, where ``fit`` is given none. Give it here under cross-validation, which slices
        a fit parameter that happens to be as long as ``X``.
    protect, preset, drop_irrelevant, time, seed
        As in ``check_drift``.

    Attributes
    ----------
    drift_
        The result of the check, or None without a batch, when every column is kept.

    Examples
    --------
    >>> import numpy as np, stayfit
    >>> old, new = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> stayfit.DriftSelector().fit(old, batch=new * [1, 100, 1]).get_support().tolist()
    [True, False, True]
    """

    __metadata_request__fit = {"batch": True}  # noqa: RUF012

    def __init__(
        self,
        *,
        batch: TableLike | None = None,
        protect: Iterable[str] = (),
        preset: Preset = "guarded",
        drop_irrelevant: bool = False,
        time: str | None = None,
        seed: int = 0,
    ) -> None:
        self.batch = batch
        self.protect = protect
        self.preset = preset
        self.drop_irrelevant = drop_irrelevant
        self.time = time
        self.seed = seed

    def fit(self, X: TableLike, y: ArrayLike | None = None, batch: TableLike | None = None) -> Self:
        """Check ``batch`` against the training rows ``X``."""
        rows = self._validate(_read(X), reset=True)
        batch = self.batch if batch is None else batch
        self.drift_, self.support_ = None, np.ones(rows.shape[1], bool)
        if batch is None:
            return self
        table = open_table(rows, "X")
        names = table.names
        batch = np.asarray(batch) if isinstance(rows, np.ndarray) else batch
        if isinstance(batch, np.ndarray):
            if batch.shape[1:] != rows.shape[1:]:
                raise InputError(f"The batch has shape {batch.shape}, but X has {rows.shape}.")
            batch = pl.DataFrame([*map(series_of, names, batch.T, strict=True)])
        if y is not None and np.size(y) != len(table):
            raise InputError(f"y has {np.size(y):,} values, but X has {len(table):,} rows.")
        if y is not None:
            table = Table(table.frame.with_columns(series_of(_TARGET, np.ravel(y))), table.name)
        options = {k: v for k, v in self.get_params(deep=False).items() if k != "batch"}
        self.drift_ = check_drift(table, batch, target=None if y is None else _TARGET, **options)
        self.support_ = ~np.isin(names, self.drift_.dropped)
        return self

    def transform(self, X: TableLike) -> Any:
        """The kept columns, in the type that ``X`` has. A frame may lack the dropped ones."""
        check_is_fitted(self)
        rows = _read(X)
        by_name = hasattr(self, "feature_names_in_") and hasattr(rows, "columns")
        if by_name and not self.support_.all():
            table = open_table(rows, "X", allow_empty=True)
            return native(table, table.require(self.get_feature_names_out()))
        rows = self._validate(rows, reset=False)
        kept = self.get_support(indices=True).tolist()
        return nw.to_native(nw.from_native(rows, pass_through=True)[:, kept], pass_through=True)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """A mask of the kept columns, or their positions."""
        check_is_fitted(self)
        return np.flatnonzero(self.support_) if indices else self.support_

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the kept columns."""
        kept = self.get_support()
        return _check_feature_names_in(self, input_features)[kept]

    def _validate(self, X: Any, *, reset: bool) -> Any:
        if hasattr(X, "columns"):  # an array could not hold its mix of types
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _read(X: TableLike) -> Any:
    return open_table(X).frame if isinstance(X, str | os.PathLike) else X
