"""The one type of model that stayfit delivers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from stayfit.arguments import FilePath, TableLike
from stayfit.atomic import write_whole
from stayfit.errors import InputError, first_line, quoted
from stayfit.model.file import content_id, pack, read_format_1, unpack
from stayfit.model.outcome import Outcome
from stayfit.model.predictors import Predictor
from stayfit.model.provenance import Ancestor, Provenance
from stayfit.report.result import jsonable
from stayfit.table.profile import Profile
from stayfit.table.schema import DATE_PARTS, Schema
from stayfit.table.table import Table, open_table
from stayfit.threads import row_blocks

if TYPE_CHECKING:
    from stayfit.export.export import Export
    from stayfit.model.predictors.linked import Link

PLAIN_ROWS = 64  # up to this many dicts are encoded faster without building a frame
BLOCK_CELLS = 1 << 23  # cells that are encoded at a time, which bounds the memory of predict
MAX_ANCESTORS = 60

type Links = Mapping[str, TableLike | Link] | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model that picks its columns by name.

    It works in scikit-learn's scorers and ``partial_dependence`` and, as a ``FrozenEstimator``, in
    ``CalibratedClassifierCV``. It can be pickled, and is safe to call from several threads.

    Attributes
    ----------
    classes_
        The sorted classes, as the user wrote them. A model of numbers has none.
    feature_names_in_
        The columns that ``predict`` needs.
    info
        The id, options, data hash, parent model, verdict and library versions behind the model.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights().head(2000)
    >>> model = stayfit.tune(flights, target="late", time="date", trials=1).model
    >>> model.predict_proba(flights.row(0, named=True)).shape
    (1, 2)
    """

    schema: Schema
    outcome: Outcome
    predictor: Predictor
    provenance: Provenance = field(default_factory=Provenance)
    profile: Profile | None = None

    @cached_property
    def classes_(self) -> np.ndarray:
        if self.outcome.task == "regression":
            raise AttributeError("A model of numbers has no classes_.")
        classes = self.outcome.classes
        return np.array(classes, object if isinstance(classes[0], str) else None)

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = [*self.predictor.columns(self.schema), *filter(None, [self.outcome.exposure])]
        return np.array(names, object)

    @cached_property
    def id(self) -> str:
        """A hash of all that the model predicts with, and of where it came from."""
        return content_id(self.schema, self.outcome, self.predictor, self.provenance)

    @property
    def info(self) -> dict[str, Any]:
        return jsonable({"id": self.id} | self.provenance.as_info())

    @property
    def lineage(self) -> tuple[Ancestor, ...]:
        """What a model that descends from this one records as its ancestors."""
        own = self.provenance
        parent = Ancestor(self.id, own.method, own.data_hash, own.trained_on.until, own.verdict)
        return (parent, *own.ancestors)[:MAX_ANCESTORS]

    def predict(self, table: TableLike, *, links: Links = None) -> np.ndarray:
        """The class or value of each row of a table, a dict, or a list of dicts."""
        return self.answers(self.scores(table, links=links))

    def predict_proba(self, table: TableLike, *, links: Links = None) -> np.ndarray:
        """The probability of each class for each row, in the order of ``classes_``."""
        if self.outcome.task == "regression":
            raise InputError("This model predicts numbers, not probabilities. Use predict.")
        return self.outcome.probabilities(self.scores(table, links=links))

    def predict_band(self, table: TableLike, *, links: Links = None) -> np.ndarray:
        """Each row's band, from 0 for the scores below the first of ``bands``."""
        if not self.outcome.bands:
            raise InputError("This model has no bands. Give bands to refresh or tune.")
        return self.outcome.band(self.scores(table, links=links))

    def answers(self, scores: np.ndarray) -> np.ndarray:
        """What ``predict`` gives for these scores."""
        return self.classes_[self.outcome.decide(scores)] if self.outcome.classes else scores

    def scores(self, table: TableLike, *, links: Links = None) -> np.ndarray:
        """The model's output, in the shape that ``stayfit.model.outcome`` describes."""
        rows = [table] if isinstance(table, dict) else table
        few = isinstance(rows, list) and 0 < len(rows) <= PLAIN_ROWS and isinstance(rows[0], dict)
        if few and not (self.predictor.reads_links or self.outcome.exposure):
            features = self.schema.encode_plain(rows)
            if features is not None:
                return self.score_features(features)
        table = self.open(table)
        size = max(BLOCK_CELLS // max(len(self.schema.features), 1), 1)
        whole = len(table) <= size or self.predictor.reads_links
        parts = [table] if whole else map(table.take, row_blocks(len(table), size))
        encoded = (self.predictor.encode(self.schema, part, links) for part in parts)
        scores = np.concatenate([self.score_features(features) for features in encoded])
        return scores * self.outcome.exposures(table) if self.outcome.exposure else scores

    def score_features(self, features: np.ndarray) -> np.ndarray:
        """Scores of rows that are already encoded, for one unit of exposure."""
        scores = self.predictor.predict(features)
        return scores if self.outcome.floor is None else np.maximum(scores, self.outcome.floor)

    def encode(self, table: TableLike, *, links: Links = None) -> np.ndarray:
        """The features of each row, as the model's export to LightGBM reads them."""
        return self.predictor.encode(self.schema, self.open(table), links)

    def open(self, table: TableLike) -> Table:
        """A table to be scored. A file is read with the model's column types."""
        return open_table(table, kinds=self.schema.kinds, allow_empty=True)

    def save(self, path: FilePath, *, profile: bool = True) -> None:
        """Write a ``.stayfit`` file. ``profile=False`` leaves out the training data's profile."""
        write_whole(path, self.to_bytes(profile=profile))

    def export(
        self,
        path: FilePath,
        *,
        dialect: str | None = None,
        table: str | Sequence[str] | None = None,
        check: bool | TableLike = True,
    ) -> "Export":  # noqa: UP037 (inspect.signature evaluates a bare name, which is not imported)
        """Write the model for another runtime. Nothing is written if that gives other results.

        Parameters
        ----------
        path
            A ``.onnx`` graph or a ``.sql`` query, which take the table's own columns. Or a
            ``.txt`` file of LightGBM's, which takes what ``encode`` gives.
        dialect
            For SQL: "duckdb" (the default), "postgres", "sqlite", or another of SQLGlot's.
        table
            For SQL: the table that the query reads, such as "sales.rows". By default "rows".
        check
            A table on which to compare the export with ``predict``. By default rows are made up,
            if the runtime is installed. False turns the check off.

        Examples
        --------
        >>> import stayfit
        >>> flights = stayfit.flights().head(500)
        >>> model = stayfit.RuleTreeClassifier().fit(flights[["hour"]], flights["late"]).model_
        >>> model.export("late.sql", dialect="sqlite", check=flights).rows
        500
        """
        from stayfit.export.export import export_model

        return export_model(self, path, dialect=dialect, table=table, check=check)

    def to_bytes(self, *, profile: bool = True) -> bytes:
        """The content of the model's file."""
        parts = {"schema": self.schema, "outcome": self.outcome, "predictor": self.predictor}
        return pack(
            parts | {"profile": self.profile if profile else None}, self.provenance, self.id
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "info" in state:  # pickled while models were of format 1
            state["provenance"] = read_format_1(state.pop("info"), state["outcome"].classes)
        vars(self).update(state)

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        """Raises, since a model never changes. scikit-learn takes only estimators that have it."""
        raise InputError(
            "A stayfit model cannot be fitted again: refresh and tune make a new one. Where "
            "scikit-learn would fit it, pass sklearn.frozen.FrozenEstimator(model)."
        )

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        target = TargetTags(required=True)
        if self.outcome.classes:
            return Tags("classifier", target, classifier_tags=ClassifierTags(), requires_fit=False)
        return Tags("regressor", target, regressor_tags=RegressorTags(), requires_fit=False)

    def __repr__(self) -> str:
        kind = self.predictor.kind
        return f"<stayfit.Model: {self.outcome.task}, {kind}, {quoted(self.feature_names_in_)}>"


def is_uri(model: object) -> bool:
    """Whether a model is named by its place in MLflow, as in ``models:/NAME@champion``."""
    is_name = isinstance(model, str | os.PathLike)
    return is_name and str(model).replace(os.sep, "/").startswith(("models:/", "runs:/"))


def load(path: FilePath) -> Model:
    """Open a ``.stayfit`` file, or an MLflow URI. Loading runs no code from the file.

    Raises
    ------
    InputError
        If the file is absent, cut off, altered, or from a newer release.
    """
    if is_uri(path):
        from stayfit.mlflow import load_model

        return load_model(str(path))
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    types = {"schema": Schema, "outcome": Outcome, "predictor": Predictor}
    try:
        parts, model_id = unpack(path, types | {"profile": Profile | None})
        model = Model(**parts)
        _check(model)
    except InputError, MemoryError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # damaged bytes can surface as nearly any kind of error
        cause = first_line(error)
        remedy = "Copy it again from its source."
        if path.suffix.lower() != ".stayfit":
            remedy = "Give a .stayfit file: an export or another library's model will not do here."
        raise InputError(
            f"{path} is cut off, altered or not a stayfit model ({cause}). {remedy}"
        ) from error
    vars(model)["id"] = model_id  # it stays, however a later release would compute it
    return model


def _check(model: Model) -> None:
    """Raise unless the parts of a loaded model fit together."""
    outcome, width = model.outcome, len(model.schema.features)
    classes = {"regression": [0], "binary": [2]}.get(outcome.task, range(3, 1 << 30))
    if len(outcome.classes) not in classes or not 0 <= outcome.positive < max(outcome.outputs, 2):
        raise ValueError("the classes do not suit the task")
    if not 0 < outcome.threshold < 1:
        raise ValueError("the threshold is no probability")
    for column in model.schema.columns:
        is_date = column.kind == "date"
        if not set(column.parts) <= set(DATE_PARTS) or bool(column.parts) != is_date:
            raise ValueError("a column has calendar parts that do not suit it")
    model.predictor.check(width)
    if not model.predictor.reads_links:
        # The least code, the greatest and a missing value reach the ends of every lookup table.
        greatest = [len(c.levels) if c.kind == "text" else 1e6 for c in model.schema.columns]
        rows = np.outer([0, 1, np.nan], np.array(greatest)[model.schema.owners])
        with np.errstate(all="ignore"):
            scores = model.predictor.predict(rows)
        if scores.shape != ((3, outcome.outputs) if outcome.outputs > 1 else (3,)):
            raise ValueError("the predictor does not suit the task")
    if model.profile is not None:
        model.profile.check()
