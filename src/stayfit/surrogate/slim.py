"""`slim`: explain the teacher, derive a smaller feature set, train a student and verify it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import polars as pl

from stayfit.arguments import ModelLike, SupportsForward, TableLike
from stayfit.drift.profiling import profile_of
from stayfit.errors import InputError
from stayfit.evaluation.expectations import with_expectations
from stayfit.explanation.explain import Method as Explainer
from stayfit.explanation.explained import TorchModule, open_model
from stayfit.keywords import Names, ProblemKeywords
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import headline_score
from stayfit.learning.seen import provenance_of
from stayfit.model.model import Model
from stayfit.model.predictors.linked import LinkLike
from stayfit.model.provenance import TrainingRows
from stayfit.model.scorers import ForeignScorer, OwnScorer, Scorer
from stayfit.options import Problem, Roles, check_number, keywords
from stayfit.progress import progress_bar
from stayfit.surrogate.distillation import Distillation, prepare
from stayfit.surrogate.feature_sets import FEATURE_PATHS
from stayfit.surrogate.linear import linear_students
from stayfit.surrogate.ranking import Choices, Method, Ranking, rank_columns
from stayfit.surrogate.result import Surrogate
from stayfit.surrogate.rows import hold_out, read_rows
from stayfit.surrogate.search import StudentSearch, Trial, student_shape
from stayfit.surrogate.tolerance import retraining_gap
from stayfit.surrogate.verdict import reason, remedy
from stayfit.surrogate.verification import MIN_ROWS
from stayfit.table.cells import fold
from stayfit.table.schema import Schema, fit_schema
from stayfit.table.table import open_table
from stayfit.table.times import write_moment


@keywords(Roles, Problem)
def slim(
    model: ModelLike | SupportsForward,
    data: TableLike,
    *,
    tolerance: float | None = None,
    method: Method = "columns",
    explainer: Explainer = "auto",
    links: Mapping[str, LinkLike] | None = None,
    protect: Names = (),
    column_costs: Mapping[str, float] | None = None,
    n_columns: int | None = None,
    min_importance: float | None = None,
    coverage: float | None = None,
    real_columns: bool = False,
    third: ModelLike | Sequence[str] | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[ProblemKeywords],
) -> Surrogate:
    """Train a student on fewer columns, and verify that it predicts like the teacher.

    Parameters
    ----------
    model
        The teacher: a ``stayfit.Model``, another library's fitted model, or a model file.
    data
        Rows with the teacher's columns, best ones that it was not trained on. Some are held out.
    tolerance
        The largest mean gap between the two models' probabilities or values. By default, the gap
        that retraining the teacher on a bootstrap sample would open; the loss must then also be
        within 2% of the teacher's, if there are labels.
    method
        "columns" keeps the fewest that verify, and "threshold" those above ``min_importance``.
        "pca" and "factor" use components of the explanation, "relational" adds features of
        ``links``, and "combined" ranks with a ``third`` model too.
    explainer
        The ``method`` of ``explain`` that gives the explainability vector.
    links
        A ``stayfit.Link`` for each linked table, by name.
    protect
        Columns that the student always reads.
    column_costs
        A cost for each column, 1 if not named. Cheap columns are preferred.
    n_columns
        Keep this many columns or components, in place of the search.
    min_importance
        For "threshold". By default 5% of the largest importance.
    coverage
        For "pca": the share of the explanation's variance to keep. By default 0.95, and
        more if that does not verify.
    real_columns
        For "pca" and "factor": keep the columns that span the components, in place of those.
    third
        For "combined": a model, or a list of the columns to train one on.

    Examples
    --------
    >>> import lightgbm, stayfit
    >>> from sklearn.datasets import make_friedman1
    >>> x, y = make_friedman1(3000, random_state=0)
    >>> teacher = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1).fit(x, y)
    >>> surrogate = stayfit.slim(teacher, x, tolerance=0.7)
    >>> surrogate.verified, surrogate.columns
    (True, ['x0', 'x1', 'x2', 'x3', 'x4'])
    """
    check_number("seed", seed, 0, whole=True)
    choices = Choices(
        method=method,
        explainer=explainer,
        tolerance=tolerance,
        n_columns=n_columns,
        protect=protect,
        column_costs=column_costs,
        min_importance=min_importance,
        coverage=coverage,
        real_columns=real_columns,
        third=third,
        links=links,
    )
    teacher = open_model(model, "teacher")
    rows, has_labels = read_rows(teacher, open_table(data, kinds=teacher.kinds), options)
    binary = has_labels and rows.outcome.task == "binary"
    if binary and isinstance(teacher, ForeignScorer) and isinstance(teacher.adapter, TorchModule):
        teacher = replace(teacher, adapter=replace(teacher.adapter, logit=True))
    with progress_bar("Slimming", None, progress):
        parts = hold_out(rows, seed)
        found = slim_rows(teacher, *parts, choices, has_labels=has_labels, advises=True, seed=seed)
    return replace(found, model=_with_profile(found.model, rows, has_labels, seed))


def _with_profile(student: Model, rows: Labelled, has_labels: bool, seed: int) -> Model:
    """The student with a profile: the teacher's if it had one, and otherwise that of the rows."""
    if student.profile is not None or not student.schema.names:
        return student
    roles = rows.roles if has_labels else replace(rows.roles, target=None)
    return replace(student, profile=profile_of(rows.table, roles, student.schema.names, seed))


def slim_rows(
    model: ModelLike,
    train: Labelled,
    held: Labelled,
    choices: Choices | None = None,
    *,
    has_labels: bool = True,
    advises: bool = False,
    seed: int = 0,
) -> Surrogate:
    """Slim a model on rows that are already read and split.

    Students are fitted on `train` and verified on `held`, with the weights, the problem and the
    monotone constraints of `train`. `advises` adds to a failure what the caller of `slim` could
    do about it, which a user of `refresh` cannot.
    """
    teacher = open_model(model, "teacher")
    choices = choices or Choices()
    parts = _at_unit_exposure(train), _at_unit_exposure(held)
    distillation = prepare(
        teacher, _schema(teacher, train), *parts, has_labels=has_labels, seed=seed
    )
    ranking = rank_columns(distillation, choices)
    path = FEATURE_PATHS[choices.method](ranking)
    tolerance = (
        retraining_gap(distillation) if choices.tolerance is None else float(choices.tolerance)
    )
    linear = None if path.at(path.low).derived else linear_students(distillation)
    search = StudentSearch(
        distillation, path, tolerance, linear, guards_loss=choices.tolerance is None
    )
    best = search.run()
    surrogate = _record(search, best, search.model_of(best, train.outcome), ranking)
    if advises and not best.verified and len(held) >= MIN_ROWS:
        return replace(surrogate, reason=f"{surrogate.reason} {remedy(search, best)}")
    return surrogate


def _at_unit_exposure(rows: Labelled) -> Labelled:
    """The rows with rates as targets, on which the teacher predicts rates too."""
    if rows.outcome.exposure is None:
        return rows
    (name,) = rows.table.require([rows.outcome.exposure])
    ones = pl.repeat(1.0, len(rows), eager=True).alias(name)
    return replace(rows.as_rates(), table=rows.table.with_columns([ones]))


def _schema(teacher: Scorer, train: Labelled) -> Schema:
    """The teacher's columns, less those that have a role or are of no use."""
    table, reserved = train.table, train.roles.reserved
    if teacher.reads_links:
        raise InputError("A relational model cannot be slimmed again. Slim its teacher instead.")
    names = {name for name in teacher.columns(table, reserved) if name not in reserved}
    if not names:
        raise InputError(
            "The teacher reads no column, or each is ignored or has a role. Leave it some."
        )
    if isinstance(teacher, OwnScorer):
        schema = teacher.model.schema
        return schema.select(name for name in schema.names if table.find(name) in names)
    return fit_schema(table, exclude=set(table.names) - names)[0]


def _record(search: StudentSearch, best: Trial, student: Model, ranking: Ranking) -> Surrogate:
    distillation = search.distillation
    held, own = distillation.held, distillation.explained.model
    metric = teacher_score = None
    if distillation.has_labels:
        rows = held.rows
        metric, teacher_score = headline_score(
            rows.y, held.predicted.scores, rows.outcome, rows.weight
        )
    columns = student.feature_names_in_.tolist()
    kept = set(held.rows.table.require(columns))
    figures = {"gap": best.gap, "bound": best.bound, "tolerance": search.tolerance}
    verified = best.verified and len(held.rows) >= MIN_ROWS
    details = {"surrogate": figures | {"method": ranking.choices.method, "verified": verified}}
    train = distillation.train.rows
    monotone = {name: sign for name, sign in train.monotone.items() if name in columns}
    provenance = provenance_of(
        replace(train, monotone=monotone),
        "slim",
        ancestors=own.lineage if own else (),
        given_threshold=own.provenance.given_threshold if own else None,
        # A student knows what its teacher saw, so its own rows would not show what it has seen.
        trained_on=TrainingRows(
            len(train), time=train.roles.time, until=_trained_until(distillation)
        ),
        details=details | _student_params(distillation, best),
    )
    vector = search.path.vector or ranking.explanation.importance
    fields = ["size", "student", "gap", "bound", "verified"]
    if distillation.has_labels:
        fields.append("score")
    model = replace(student, provenance=provenance, profile=distillation.teacher.profile)
    if distillation.has_labels and not model.predictor.reads_links:
        model = with_expectations(model, held.rows)
    return Surrogate(
        model=model,
        method=ranking.choices.method,
        columns=columns,
        dropped=[name for name in distillation.explained.names if name not in kept],
        features=best.features.names,
        verified=verified,
        reason=reason(search, best),
        gap=best.gap,
        bound=best.bound,
        tolerance=search.tolerance,
        extra_loss=best.extra_loss,
        extra_loss_bound=best.extra_loss_bound,
        rows=len(held.rows),
        importance=dict(sorted(vector.items(), key=lambda entry: -entry[1])),
        metric=metric,
        score=best.score,
        teacher_score=teacher_score,
        trials=pl.DataFrame({f: [getattr(trial, f) for trial in search.trials] for f in fields}),
        _size=best.size,
        _unit=search.path.unit,
    )


def _trained_until(distillation: Distillation) -> str | float | None:
    """The time of the latest label that either model has learnt, or None if that is unknown."""
    teacher, rows = distillation.teacher, distillation.train.rows
    until = teacher.provenance.trained_on.until
    if until is None or not distillation.has_labels:
        return until
    if rows.times is None or fold(rows.roles.time) != fold(teacher.inherited.get("time")):
        return None
    latest = max(rows.times.max(), rows.moment(until, "trained_until"))
    return write_moment(latest, rows.table, str(rows.roles.time))


def _student_params(distillation: Distillation, best: Trial) -> dict[str, object]:
    """The student's kind, and for trees the settings with which it could be fitted again."""
    if best.student == "linear":
        return {"student": best.student}
    params = student_shape(distillation, best.student)
    return {"student": best.student, "rounds": params.pop("rounds"), "params": params}
