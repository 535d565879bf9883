"""The record that `slim` returns, and its report."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from stayfit.model.model import Model
from stayfit.report.blocks import (
    Bars,
    Block,
    Facts,
    Grid,
    Heading,
    Plot,
    Text,
    Trace,
    Verdict,
    show,
)
from stayfit.report.result import Result
from stayfit.surrogate.verification import RISK

_RANKED = 25  # columns in the chart


@dataclass(frozen=True, repr=False, eq=False)
class Surrogate(Result):
    """A student model on fewer features, and the evidence that it predicts like its teacher.

    Attributes
    ----------
    model
        The student. It predicts without the teacher.
    columns, dropped
        The columns that the student reads, and those of the teacher's that it does not.
    features
        What the student derives from its input: components, factors or linked features.
    verified, reason
        Whether ``bound`` is within ``tolerance`` and any ``extra_loss_bound`` within 2%, and why.
    gap
        The mean distance from the teacher on the ``rows`` held-out rows.
    bound
        An upper limit on the true gap. It is approximate for numbers.
    tolerance
        The largest gap that is accepted.
    extra_loss, extra_loss_bound
        The share by which the student's loss exceeds the teacher's, and an upper limit on that.
        None without labels, or with a given tolerance.
    importance
        The explainability vector from which the features were derived.
    metric, score, teacher_score
        Both models' scores on the held-out rows, if there were labels.
    trials
        A row for each student that was tried.
    """

    title = "Surrogate model"

    model: Model
    method: str
    columns: list[str]
    dropped: list[str]
    features: list[str]
    verified: bool
    reason: str
    gap: float
    bound: float
    tolerance: float
    extra_loss: float | None
    extra_loss_bound: float | None
    rows: int
    importance: dict[str, float]
    metric: str | None
    score: float | None
    teacher_score: float | None
    trials: pl.DataFrame
    _size: int  # The student's place on the curve,
    _unit: str  # and what that counts.

    def summary(self) -> list[Block]:
        return [
            self._verdict(),
            self._facts(),
            Text(f"Columns: {', '.join(self.columns)}"),
            *self._derived(),
        ]

    def blocks(self) -> list[Block]:
        names = list(self.importance)[:_RANKED]
        labels = [f"{name} ({'kept' if name in self.columns else 'dropped'})" for name in names]
        kind = "holds at any number of rows" if self._has_classes else "is approximate"
        return [
            self._verdict(),
            self._facts(),
            *self._curves(),
            Heading("What the student reads"),
            Text(", ".join(self.columns)),
            *self._derived(),
            Bars(
                "Importance to the teacher",
                labels,
                {"importance": [self.importance[n] for n in names]},
            ),
            Heading("Students tried"),
            Grid(self.trials.rename({"size": self._unit}).to_dicts()),
            Text(
                f"The gap is the mean distance between the models' predictions on {self.rows:,} "
                f"held-out rows. The chance of a false verification is at most {RISK:.0%}, over "
                f"the whole search. That {kind}.",
                "footnote",
            ),
        ]

    @property
    def _has_classes(self) -> bool:
        return bool(self.model.outcome.classes)

    def _verdict(self) -> Verdict:
        total = len({*self.columns, *self.dropped, *self.importance})
        size = f"{len(self.columns)} of {total} columns"
        if self._unit != "columns":
            size = f"{self._size} {self._unit} of {len(self.columns)} columns"
        elif self.features:
            noun = "feature" if len(self.features) == 1 else "features"
            size += f" and {len(self.features)} linked {noun}"
        cost = ""
        if self.score is not None and self.teacher_score is not None:
            cost = f", with {self.metric} {self.score:.3f} against {self.teacher_score:.3f}"
        if self.verified:
            return Verdict(
                "pass", f"Verified: a model on {size} predicts like the teacher{cost}", self.reason
            )
        advice = "Keep the teacher, unless this student is close enough for your purpose."
        return Verdict("fail", f"Not verified: the model on {size}{cost}", self.reason, advice)

    def _facts(self) -> Facts:
        figures: dict[str, float | None] = {
            "gap": self.gap,
            "bound": self.bound,
            "tolerance": self.tolerance,
        }
        if self.metric:
            figures |= {
                f"student's {self.metric}": self.score,
                f"teacher's {self.metric}": self.teacher_score,
            }
        facts = {name: show(figure) for name, figure in figures.items()}
        if self.extra_loss is not None:
            facts["loss over the teacher's"] = f"{self.extra_loss:+.1%}"
        return Facts(facts)

    def _derived(self) -> list[Block]:
        return (
            [Grid([{"derived feature": name} for name in self.features])] if self.features else []
        )

    def _curves(self) -> Iterator[Block]:
        curve = self.trials.unique("size", keep="first").sort("size")
        sizes = curve["size"].to_list()
        ends = [0, curve["size"].max()]
        traces = [
            Trace("gap", sizes, curve["gap"], "both"),
            Trace("bound", sizes, curve["bound"], "both"),
            Trace("tolerance", ends, [self.tolerance] * 2, "dashed", muted=True),
            Trace("chosen", [self._size], [self.gap], "mark"),
        ]
        caption = "For another point, set tolerance or n_columns."
        yield Plot("Gap to the teacher", self._unit, "gap", traces, caption=caption)
        if self.metric:
            traces = [
                Trace("student", sizes, curve["score"], "both"),
                Trace("teacher", ends, [self.teacher_score] * 2, "dashed", muted=True),
                Trace("chosen", [self._size], [self.score], "mark"),
            ]
            caption = "The teacher's score is too high if it was trained on these rows."
            yield Plot(
                "Score on the held-out rows", self._unit, self.metric, traces, caption=caption
            )
