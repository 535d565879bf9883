"""The result of ``tune``, and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.learning.metrics import LOSS_NAMES
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.report.blocks import Block, Facts, Grid, Heading, Plot, Text, Trace, Verdict, show
from stayfit.report.result import Result, jsonable
from stayfit.table.table import series_of
from stayfit.tuning.recipe import Recipe

_SHARES = ("improved", "regressed", "regressed stable", "weight")


@dataclass(frozen=True, repr=False, eq=False)
class Tuning(Result):
    """A tuned model, and the search that found it.

    Attributes
    ----------
    model
        The candidate. It has not been through the gate.
    params
        Its hyperparameters.
    trials
        A row per trial, before any tie to the baseline.
    converged
        Whether the search had stopped finding better trials.
    validation, domains
        The chosen trial's scores once it is tied, overall and in each domain.
    """

    title: ClassVar[str] = "Tuning"
    model: Model
    params: dict[str, Any]
    trials: pl.DataFrame
    converged: bool
    chosen: int
    tie: dict[str, float]
    validation: dict[str, float]
    domains: pl.DataFrame
    keep_baseline: bool
    left_out: dict[str, str]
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
                Trace("chosen, tied", [harm], [gain - harm], "mark"),
            ]
            labels = "regressed rows", "improved less regressed"
            blocks.append(Plot("Gain against regressed rows", *labels, traces, percent="xy"))
        if len(self.domains) > 1:
            rows = self.domains.rename(lambda name: name.replace("_", " ")).to_dicts()
            blocks.append(Grid(rows, "Validation rows by domain", _SHARES))
        settings = ", ".join(
            f"{k} {show(v)}" for k, v in self.params.items() if k != "domain_rounds"
        )
        return [*blocks, Text(f"Settings: {settings or 'the defaults'}.", "footnote")]

    def _story(self) -> str:
        ending = "converged" if self.converged else "stopped"
        story = (
            f"The search {ending} after {len(self.trials)} trials, and chose trial {self.chosen}."
        )
        if any(self.tie.values()):
            story += (
                " The model keeps the baseline's answer where it is not sure enough to change it."
            )
        if "regressed" in self.validation:
            shares = (
                show(self.validation[k], percent=True) for k in ("regressed", "regressed_stable")
            )
            story += " Of the validation rows {} regress, or {} without the unstable ones.".format(
                *shares
            )
        return story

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


def deliver(
    recipe: Recipe,
    predictor: Predictor,
    left_out: Mapping[str, str],
    notes: Sequence[str],
    **info: Any,
) -> Tuning:
    """The result of a search, around the model that was fitted from its recipe."""
    task, searcher, objective = recipe.task, recipe.searcher, recipe.searcher.objective
    scores = recipe.tied(recipe.searched).predict(searcher.crew.bench.validation.features)
    validation, keep = objective.measure(scores), False
    domains = {"domain": objective.names, "weight": objective.domain_weights}
    domains["rows"] = np.bincount(objective.codes, minlength=len(objective.names))
    if measure := objective.baseline:
        improved, regressed = measure.changes(measure.outcome.decide(scores))
        masks = {
            "improved": improved,
            "regressed": regressed,
            "regressed_stable": regressed & objective.stable,
        }
        domains |= {name: objective.shares(mask) for name, mask in masks.items()}
        validation["baseline_loss"] = (
            objective.loss(task.answers.scores) if task.answers else np.nan
        )
        # The trial counts without its tie, which would make it look like the baseline.
        trial = searcher.records[recipe.chosen]
        behind = validation["baseline_loss"] <= trial["loss"] or bool(
            task.answers and task.answers.labels_only
        )
        keep = task.unseen and behind and trial["improved"] <= trial["regressed"]
    notes = [
        *notes,
        *["The search was interrupted. This is its best model so far."] * searcher.interrupted,
    ]
    if task.rows.unlabelled:
        notes.append(f"{task.rows.unlabelled:,} rows have no target and are left out.")
    own = task.baseline.own if task.baseline else None
    usual = task.search.learner is None and task.search.space is None
    facts = {
        "params": recipe.params if usual else {},
        "seed": task.seed,
        "parent": own and own.identity,
    }
    return Tuning(
        model=Model(
            task.schema, task.rows.outcome, predictor, task.rows.info("tune", **facts, **info)
        ),
        params=recipe.params,
        trials=_trials(recipe),
        converged=searcher.converged and not searcher.interrupted,
        chosen=recipe.chosen,
        tie={"blend": recipe.tie.blend, "reach": recipe.tie.reach},
        validation=validation,
        domains=pl.DataFrame(domains),
        keep_baseline=keep,
        left_out=dict(left_out),
        notes=notes,
    )


def _trials(recipe: Recipe) -> pl.DataFrame:
    """Times are left out, so that the same inputs give the same table."""
    rows = [
        {key: value for key, value in record.items() if key not in ("params", "seconds")}
        | {
            f"param_{name}": value if isinstance(value, int | float) else str(jsonable(value))
            for name, value in recipe.searcher.plan.settings(record["params"]).items()
        }
        for record in recipe.searcher.records
    ]
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame([series_of(name, [row.get(name) for row in rows]) for name in names])
