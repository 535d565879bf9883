"""The result of a federation, and its report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.errors import StayfitError, quoted
from stayfit.federation.declaration import Declaration, declaration_of
from stayfit.federation.digests import Digests
from stayfit.federation.messages import Message
from stayfit.federation.moderator import Moderator
from stayfit.federation.state import Member
from stayfit.learning.metrics import LOSS_NAMES
from stayfit.model.model import Model
from stayfit.model.predictors.network import Network
from stayfit.model.provenance import Provenance, TrainingRows, library_versions
from stayfit.report.blocks import Bars, Block, Facts, Grid, Plot, Text, Trace, Verdict
from stayfit.report.result import Result, jsonable

SHOWN_SITES = 20
_SCORE_NAMES = {"binary": "AUC", "multiclass": "accuracy", "regression": "R²"}
_MODELS = ("federated", "alone", "baseline")
_NAMES = pl.List(pl.String)
_ROUND_TYPES = {"score": pl.Float64, "loss": pl.Float64} | dict.fromkeys(
    ("absent", "replaced", "replayed", "refused"), _NAMES
)
_SITE_TYPES = {"epsilon": pl.Float64, "lost_classes": _NAMES, "refused": pl.String} | {
    name + suffix: pl.Float64 for name in _MODELS for suffix in ("", "_loss")
}


@dataclass(frozen=True, repr=False, eq=False)
class Federation(Result):
    """A model that was trained across sites, and how it went.

    Attributes
    ----------
    model
        The running average of the general model, from its best round.
    table
        A row per round: its ``score`` and ``loss`` on held-out rows, how many sites were
        ``present``, and which were ``absent``, ``replaced``, ``replayed`` or ``refused``.
    sites
        A row per site: the score of the ``federated`` model, of LightGBM on its rows ``alone``
        and of the ``baseline``, each with its loss; its ``digests``, ``epsilon`` and
        ``lost_classes``.
    schema
        The declared schema, which ``federate`` takes back as ``schema=``.
    left_out
        The columns that a derived schema lacks, each with the reason.
    """

    title: ClassVar[str] = "Federation"
    model: Model
    table: pl.DataFrame
    sites: pl.DataFrame
    schema: dict[str, Any]
    left_out: dict[str, str]
    score_name: str
    simulated: bool

    def summary(self) -> list[Block]:
        return [self._verdict(), self._site_grid(SHOWN_SITES), *self._warnings()]

    def blocks(self) -> list[Block]:
        facts = {
            "Sites": len(self.sites),
            "Rounds": len(self.table),
            "Rounds with an absence": self.table.filter(pl.col("absent").list.len() > 0).height,
            f"Final {self.score_name}": self.table["score"][-1],
        }
        pictures = [*self._curve(), *self._bars()]
        tables = [self._site_grid(len(self.sites)), *self._absences()]
        return [
            self._verdict(),
            Facts(facts),
            *self._warnings(),
            *pictures,
            *tables,
            *self._notes(),
        ]

    @property
    def _loss_name(self) -> str:
        return LOSS_NAMES[self.model.outcome.metric]

    def _verdict(self) -> Verdict:
        scored = self.sites.drop_nulls(["federated_loss", "alone_loss"])
        # LightGBM is overconfident on few rows, so the loss alone would flatter the federation.
        behind = (pl.col("federated") < pl.col("alone")).fill_null(False)
        worse = scored.filter(behind | (pl.col("federated_loss") >= pl.col("alone_loss")))["site"]
        wins = f"{len(scored) - len(worse)} of {len(scored)} sites"
        headline = f"The federated model beats a site's own LightGBM at {wins}."
        detail = f"That is by both {self._loss_name} and {self.score_name}, on its held-out rows."
        if not len(scored):
            headline, detail = "The model is trained, but no site scored it.", ""
        if len(old := scored.drop_nulls("baseline_loss")):
            better = (old["federated_loss"] < old["baseline_loss"]).sum()
            detail += f" It beats the baseline at {better} of {len(old)}."
        advice = "Gate it against the model in use, with stayfit compare."
        if len(worse):
            advice += f" A local model may serve {quoted(worse)} better."
        return Verdict("neutral", headline, detail, advice)

    def _warnings(self) -> list[Block]:
        refused = self.sites.drop_nulls("refused").select("site", "refused").rows()
        lines = [f'Site "{name}" was refused. {reason}' for name, reason in refused[:SHOWN_SITES]]
        if silent := self.table.filter(pl.col("present") == 0)["round"].to_list():
            noun = "round" if len(silent) == 1 else "rounds"
            lines.append(f"Nobody answered in {noun} {_in_words(silent)}.")
        unseen = self.sites.filter(pl.col("refused").is_null(), pl.col("rounds_present") == 0)
        if len(unseen):
            lines.append(
                f"The model has learnt nothing from {quoted(unseen['site'])}: never present."
            )
        if len(plain := self.sites.filter(pl.col("digests") == "plain")["site"]):
            lines.append(f"The digests of {quoted(plain)} are plain: they can reveal who is there.")
        return [Text(line, "warning") for line in lines]

    def _curve(self) -> list[Block]:
        by_score = self.table["score"].is_not_null().any()
        figure, name = ("score", self.score_name) if by_score else ("loss", self._loss_name)
        known = self.table.drop_nulls(figure)
        if not len(known):
            return []
        missed = self.table.filter(pl.col("absent").list.len() > 0)["round"].to_list()
        bands = [(first - 0.5, last + 0.5) for first, last in _runs(missed)]
        whose = "all sites, the absent too" if self.simulated else "the sites that answered"
        caption = f"The mean over {whose}, weighted by held-out rows."
        if bands:
            caption += " Shaded rounds had an absent site."
        trace = Trace("federated", known["round"].to_numpy(), known[figure].to_numpy(), "both")
        return [Plot("Score by round", "round", name, [trace], bands, caption=caption)]

    def _bars(self) -> list[Block]:
        scored = self.sites.drop_nulls(["federated_loss", "alone_loss"])
        shown = scored.sort("rows", descending=True, maintain_order=True).head(SHOWN_SITES)
        name, power = ("Log loss", 1) if self.model.outcome.classes else ("RMSE", 0.5)
        labels = {"alone": "LightGBM on own rows", "federated": "federated", "baseline": "baseline"}
        bars = {
            label: shown[f"{model}_loss"].to_numpy() ** power
            for model, label in labels.items()
            if not shown[f"{model}_loss"].null_count()
        }
        caption = "Shorter is better."
        if len(shown) < len(scored):
            caption += " The largest sites are shown."
        figure = Bars(f"{name} at each site", shown["site"].to_list(), bars, caption=caption)
        return [figure] if len(shown) else []

    def _site_grid(self, most: int) -> Grid:
        models = [m for m in _MODELS if self.sites[f"{m}_loss"].is_not_null().any()]
        # A site with one class has no AUC, and the table must still say how it fared.
        unscored = self.sites.filter(pl.col("federated").is_null()).drop_nulls("federated_loss")
        name, suffix = (self._loss_name, "_loss") if len(unscored) else (self.score_name, "")
        shown = self.sites.select(
            "site",
            "rows",
            pl.col("rounds_present").alias("rounds"),
            *(pl.col(model + suffix).alias(f"{name} {model}") for model in models),
            "digests",
            pl.col("epsilon").alias("ε"),
        )
        return Grid(shown.to_dicts(), "Sites", most=most)

    def _absences(self) -> list[Block]:
        missed: dict[tuple[str, str], list[int]] = {}
        for row in self.table.iter_rows(named=True):
            substitutes = dict.fromkeys(row["replaced"], "a model of its digests")
            substitutes |= dict.fromkeys(row["replayed"], "its last update")
            for name in row["absent"]:
                missed.setdefault((name, substitutes.get(name, "nothing")), []).append(row["round"])
        absences = [
            {"site": name, "rounds": _in_words(rounds), "replaced by": substitute}
            for (name, substitute), rounds in sorted(missed.items())
        ]
        lost = [
            {"site": name, "too rare, or not there at all": quoted(classes)}
            for name, classes in self.sites.select("site", "lost_classes").iter_rows()
            if classes
        ]
        groups = "Classes" if self.model.outcome.classes else "Ranges of the target"
        grids = Grid(absences, "Absences"), Grid(lost, f"{groups} without digests")
        return [grid for grid in grids if grid.rows]

    def _notes(self) -> list[Block]:
        notes = [
            f'Column "{name}" was left out: it is {why}.' for name, why in self.left_out.items()
        ]
        notes = [*notes[:SHOWN_SITES], "ε covers a site's digests, and not its model updates."]
        if self.simulated:
            notes.append("A simulation draws its noise from a seed, so it has no guarantee.")
        return [Text(" ".join(notes), "footnote")]


def starting_weights(baseline: Model | None, declaration: Declaration) -> np.ndarray | None:
    """A baseline's weights, if it was federated with this schema."""
    declared = declaration_of(baseline)
    if baseline and declared == declaration and isinstance(baseline.predictor, Network):
        return baseline.predictor.weights
    return None


def conclude(
    moderator: Moderator,
    reports: Mapping[str, Message],
    *,
    simulated: bool,
    baseline: Model | None = None,
    left_out: Mapping[str, str] | None = None,
) -> Federation:
    """The result of the rounds that a moderator has played."""
    state, declaration = moderator.state, moderator.declaration
    if not state.rows:
        reasons = [
            f' "{n}" was refused. {m.refused}' for n, m in state.members.items() if m.refused
        ]
        remedy = reasons[0] if reasons else " At least one site must be present."
        raise StayfitError(f"Nobody answered in any round, so there is no model.{remedy}")
    outcome = declaration.outcome
    options = {"target": declaration.target, "task": outcome.task, "metric": outcome.metric}
    details = {
        "training": asdict(moderator.training),
        "schema": declaration.to_dict(),
        "parent": baseline and (baseline.provenance.data_hash or state.run["baseline"]),
    }
    provenance = Provenance(
        "federate",
        jsonable(options | {"positive": declaration.positive}),
        trained_on=TrainingRows(count=state.rows),
        data_hash=state.run.get("rows"),
        ancestors=baseline.lineage if baseline else (),
        versions=library_versions(),
        details=jsonable(details),
    )
    sites = [_site_row(n, m, reports.get(n, {}), declaration) for n, m in state.members.items()]
    return Federation(
        Model(declaration.schema, outcome, declaration.network(state.best), provenance),
        pl.DataFrame(state.history, schema_overrides=_ROUND_TYPES),
        pl.DataFrame(sites, schema_overrides=_SITE_TYPES),
        declaration.to_dict(),
        dict(left_out or {}),
        _SCORE_NAMES[outcome.task],
        simulated,
    )


def _site_row(name: str, member: Member, report: Message, declaration: Declaration) -> Message:
    scores = {model: report.get(model, {}) for model in _MODELS}
    digests, kind, lost = member.digests, "none", []
    if digests is not None:
        kind = "private" if digests.noise else "plain"
        lost = np.setdiff1d(range(declaration.groups), _groups_in(digests, declaration)).tolist()
    return {
        "site": name,
        "rows": member.rows,
        "held_out": scores["federated"].get("rows", 0),
        "rounds_present": member.rounds_present,
        **{model: score.get("score") for model, score in scores.items()},
        **{f"{model}_loss": score.get("loss") for model, score in scores.items()},
        "digests": kind,
        "epsilon": member.epsilon,
        "lost_classes": [declaration.group_name(group) for group in lost],
        "refused": member.refused,
    }


def _groups_in(digests: Digests, declaration: Declaration) -> np.ndarray:
    """The classes, or ranges of the target, of which some digest holds rows."""
    if not (digests.mixed and len(digests)):
        return digests.groups
    if declaration.classes:
        return np.flatnonzero(digests.labels.any(axis=0))
    return np.arange(declaration.groups)


def _runs(rounds: list[int]) -> list[tuple[int, int]]:
    """The first and last of each unbroken run of rounds."""
    runs = np.split(rounds, np.flatnonzero(np.diff(rounds) > 1) + 1) if rounds else []
    return [(int(run[0]), int(run[-1])) for run in runs]


def _in_words(rounds: list[int]) -> str:
    return ", ".join(f"{a}" if a == b else f"{a} to {b}" for a, b in _runs(rounds))
