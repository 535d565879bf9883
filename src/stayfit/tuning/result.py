"""The result of ``tune``, and its report."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.evaluation.findings import Finding, notes_of
from stayfit.learning.metrics import LOSS_NAMES
from stayfit.learning.splits import Split
from stayfit.model.model import Model
from stayfit.report.blocks import Block, Facts, Grid, Heading, Plot, Text, Trace, Verdict, show
from stayfit.report.result import Result, jsonable
from stayfit.table.table import series_of
from stayfit.tuning.method import Candidate
from stayfit.tuning.selection import stable_rows

_SHARES = ("improved", "regressed", "weight")


@dataclass(frozen=True, repr=False, eq=False)
class Tuning(Result):
    """A tuned model, and the search that found it.

    Attributes
    ----------
    model
        The candidate. It has not been through the gate.
    params
        The hyperparameters that have the most weight in it.
    trials
        A row per trial, with its weight in the bag, before any tie to the baseline.
    converged
        Whether the search had stopped finding better trials.
    validation, domains
        The tied bag's scores on held-out rows, overall and in each domain.
    """

    title: ClassVar[str] = "Tuning"
    model: Model
    params: dict[str, Any]
    trials: pl.DataFrame
    converged: bool
    chosen: int
    tie: dict[str, Any]
    leaves: int
    validation: dict[str, float]
    domains: pl.DataFrame
    keep_baseline: bool
    left_out: dict[str, str]
    findings: list[Finding]
    notes: list[str]

    def summary(self) -> list[Block]:
        return [self._verdict(), *map(Text, self.notes), self._facts()]

    def blocks(self) -> list[Block]:
        warnings = [Text(note, "warning") for note in self.notes]
        return [self._verdict(), self._facts(), *warnings, *self.details(), self.omissions()]

    def omissions(self) -> Grid:
        """The columns that are no use as features."""
        rows = [{"column": name, "why": f"it is {why}"} for name, why in self.left_out.items()]
        return Grid(rows, "Columns left out")

    def details(self) -> list[Block]:
        """The report without its verdict."""
        done = self.trials.filter(pl.col("loss").is_not_null())
        numbers, losses = done["trial"].to_numpy(), done["loss"].to_numpy()
        best = Trace("best so far", numbers, np.minimum.accumulate(losses))
        traces = [Trace("trial", numbers, losses, "points", muted=True), best]
        loss = LOSS_NAMES[self.model.outcome.metric]
        blocks: list[Block] = [Heading("The search"), Text(self._story())]
        blocks.append(Plot("Validation loss by trial", "trial", loss, traces))
        if "regressed" in self.validation:
            harm, gain = self.validation["regressed"], self.validation["improved"]
            traces = [
                Trace(
                    "trial, untied",
                    done["regressed"],
                    done["improved"] - done["regressed"],
                    "points",
                    True,
                ),
                Trace("the bag, tied", [harm], [gain - harm], "mark"),
            ]
            labels = "regressed rows", "improved less regressed"
            blocks.append(Plot("Gain against regressed rows", *labels, traces, percent="xy"))
        if len(self.domains) > 1:
            rows = (
                self.domains.drop("regressed_stable", strict=False)
                .rename(lambda name: name.replace("_", " "))
                .to_dicts()
            )
            blocks.append(Grid(rows, "Validation rows by domain", _SHARES))
        settings = ", ".join(f"{name} {show(value)}" for name, value in self.params.items())
        return [*blocks, Text(f"The main setting: {settings or 'the defaults'}.", "footnote")]

    def _story(self) -> str:
        ending = "converged" if self.converged else "stopped"
        used = (self.trials["weight"] > 0).sum()
        story = (
            f"The search {ending} after {len(self.trials)} trials. The model averages {used} of "
            "their settings, each trained five times without a different fifth of the rows."
        )
        if self.tie["share"]:
            story += f" To keep it steady, {self.tie['share']:.0%} of it is the old model."
        return story + (f" In all it has {self.leaves:,} leaves." if self.leaves else "")

    def _facts(self) -> Facts:
        figures: dict[str, Any] = {"Task": self.model.outcome.task, "Trials": len(self.trials)}
        figures["Validation loss"] = self.validation["loss"]
        if "regressed" in self.validation:
            figures["Baseline's loss"] = self.validation["baseline_loss"]
            figures |= {k.title(): show(self.validation[k], percent=True) for k in _SHARES[:2]}
        return Facts(figures)

    def _verdict(self) -> Verdict:
        if self.keep_baseline:
            detail = "No trial beat it on the validation rows, in loss or in changed rows."
            return Verdict(
                "inconclusive",
                "The best choice is to keep the baseline",
                detail,
                "Tune again with more rows.",
            )
        advice = "Gate it on rows that it has not seen, with stayfit compare."
        return Verdict("neutral", "A candidate is ready", self._story(), advice)


def describe_tuning(candidate: Candidate, model: Model, findings: list[Finding]) -> Tuning:
    """The result of a search, around the model that came of it."""
    task, searcher, answers = candidate.task, candidate.searcher, candidate.answers
    objective = task.objective(task.plan.judged, answers)
    if objective.baseline is not None:
        split = Split(searcher.job.train, task.plan.judged)
        objective = replace(objective, stable=stable_rows(task, split, objective))
    validation = objective.measure(candidate.scores)
    keep = False
    domains = {"domain": objective.names, "weight": objective.domain_weights}
    domains["rows"] = np.bincount(objective.codes, minlength=len(objective.names))
    if (errors := objective.baseline) and answers:
        improved, regressed = errors.changes(errors.outcome.decide(candidate.scores))
        masks = {"improved": improved, "regressed": regressed}
        masks["regressed_stable"] = regressed & objective.stable
        domains |= {name: objective.shares(mask) for name, mask in masks.items()}
        validation["baseline_loss"] = objective.loss(answers.scores)
        # The bag counts without its tie, which would make it look like the baseline.
        alone = objective.measure(candidate.untied)
        behind = answers.labels_only or validation["baseline_loss"] <= alone["loss"]
        keep = task.plan.fair and behind and alone["improved"] <= alone["regressed"]
    return Tuning(
        model=model,
        params=model.provenance.params,
        trials=_trials(candidate),
        converged=searcher.converged and not searcher.interrupted,
        chosen=next(iter(candidate.selection.settings)),
        tie={"share": candidate.recipe.share, "alignment": candidate.recipe.alignment},
        leaves=candidate.bag.leaves,
        validation=validation,
        domains=pl.DataFrame(domains),
        keep_baseline=keep,
        left_out=task.inputs.columns.left_out,
        findings=findings,
        notes=notes_of(findings),
    )


def _trials(candidate: Candidate) -> pl.DataFrame:
    """Times are left out, so that the same inputs give the same table."""
    rows = []
    for trial, record in enumerate(candidate.searcher.records):
        row = {
            key: value
            for key, value in record.items()
            if key not in ("params", "seconds", "ran_out")
        }
        setting = candidate.selection.settings.get(trial)
        row["weight"] = setting.weight if setting else 0.0
        for name, value in candidate.searcher.settings(trial).items():
            row[f"param_{name}"] = value if isinstance(value, int | float) else str(jsonable(value))
        rows.append(row)
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame([series_of(name, [row.get(name) for row in rows]) for name in names])
