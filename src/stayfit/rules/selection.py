"""Choose the model that keeps the constraints, each with its margin, and errs least."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from stayfit.rules.assembly import RuleModel, assemble
from stayfit.rules.checks import error_of, keeps, measure, misses, on_labels
from stayfit.rules.constraints import GAPS, Constraints, Settings
from stayfit.rules.growth import Effort
from stayfit.rules.margins import margins, purity_margin, tightened
from stayfit.rules.sample import Sample
from stayfit.rules.search import SearchResult, TreeSearch

# Searches under tightened limits. Each learns its margins from the model of the last.
ATTEMPTS = 4
# Thresholds on the score of weighted rules that are tried.
THRESHOLDS = 200
# A tree is made smaller while a margin would take more than this share of a limit's room for error.
MOST_ROOM = 0.7


def select(
    sample: Sample, order: np.ndarray, settings: Settings, constraints: Constraints, effort: Effort
) -> RuleModel:
    """Return the best model that keeps the constraints, or else the nearest.

    `order` lists the features by their importance.
    """
    search = TreeSearch.over(sample, order, settings, constraints, effort)
    selection = _Selection(sample, search, settings, constraints, effort)
    constrains_labels = bool(sample.classes) and constraints.on_predictions
    models = []
    if not constraints.min_purity:
        # Under a time limit, a search that may prove useless leaves most of the time to the next.
        with effort.part(1 / 3 if constrains_labels else 1):
            models = [selection.assemble(found) for found in search.unconstrained()]
        if kept := selection.best(models):
            return kept
    if not constrains_labels:
        return min(models, key=selection.error)
    shifted = selection.best([moved for model in models for moved in selection.shifted(model)])
    trees = list(selection.constrained(models[0] if models else None, retry=shifted is None))
    return selection.best([*filter(None, [shifted]), *trees]) or min(trees, key=selection.miss)


@dataclass(frozen=True)
class _Selection:
    sample: Sample
    search: TreeSearch
    settings: Settings
    constraints: Constraints
    effort: Effort

    def assemble(self, found: SearchResult) -> RuleModel:
        return assemble(self.sample, found, self.settings, self.constraints)

    def error(self, model: RuleModel) -> float:
        return error_of(self.sample, model.predict(self.sample))

    def miss(self, model: RuleModel) -> float:
        return sum(misses(self.sample, model, self.constraints).values())

    def best(self, models: list[RuleModel]) -> RuleModel | None:
        """The model with the least error among those that keep the constraints."""
        models = sorted(models, key=self.error) if len(models) > 1 else models
        return next((model for model in models if not self.miss(model)), None)

    def shifted(self, model: RuleModel) -> Iterator[RuleModel]:
        """Weighted rules with the shift of their log-odds that keeps the limits and errs least."""
        sample, outcome = self.sample, self.sample.outcome
        if sample.classes != 2 or not model.target.log_odds:
            return
        odds = logit(model.scores(sample).clip(1e-12, 1 - 1e-12))
        distinct = np.unique(odds.round(6))
        cuts = (distinct[1:] + distinct[:-1]) / 2
        if len(cuts) > THRESHOLDS:
            cuts = np.unique(
                cuts[np.searchsorted(cuts[:-1], np.sort(odds)[:: len(odds) // THRESHOLDS])]
            )
        errors = {}
        for cut in cuts.tolist():
            labels = (odds > cut).astype(int)
            needed = margins(sample, labels, self.constraints, model.found.splits, aimed=False)
            if keeps(on_labels(sample, labels, self.constraints), needed):
                errors[cut] = error_of(sample, labels)
        if errors:
            border = logit(outcome.threshold) * (1 if outcome.positive else -1)
            yield self.assemble(
                replace(model.found, shift=border - min(errors, key=errors.__getitem__))
            )

    def constrained(self, start: RuleModel | None, *, retry: bool) -> Iterator[RuleModel]:
        """Single trees under tightened limits, until one keeps its own margins.

        A margin depends on the model, so it is guessed from the one before. Where the tightened
        limits are out of reach, a tree of half the size needs less margin.
        """
        sample, constraints, size = self.sample, self.constraints, self.settings.max_rules
        labels = start.predict(sample) if start else sample.target
        attempts = ATTEMPTS if retry and constraints.holds_on == "new" else 1
        for attempt in range(attempts):
            needed = margins(sample, labels, constraints, size - 1, aimed=True)
            while size > 3 and _leaves_no_room(constraints, needed):
                size //= 2
                needed = margins(sample, labels, constraints, size - 1, aimed=True)
            if constraints.min_purity:
                needed["min_purity"] = purity_margin(constraints, sample.weights[::size])
            # A later guess is padded, so that the margins do not creep up by ever smaller steps.
            limits = tightened(constraints, {n: m * (1 + attempt / 10) for n, m in needed.items()})
            # With no room left for a gap, only a constant would do. The failure shows a real model.
            hopeless = any(getattr(limits, gap) == 0 < needed.get(gap, 0) for gap in GAPS)
            limits = constraints if hopeless else limits
            found = self.search.constrained(limits, size)
            model = self.assemble(
                replace(found, impossible=found.impossible and limits == constraints)
            )
            yield model
            if not self.miss(model) or self.effort.spent() or hopeless:
                return
            if keeps(measure(sample, model, limits), {}):
                labels = model.predict(sample)
            elif (size := size // 2) < 2:
                return


def _leaves_no_room(constraints: Constraints, needed: dict[str, float]) -> bool:
    """Whether a margin leaves little between a floor and perfection."""
    floors = {name: getattr(constraints, name) for name in needed if name.startswith("min")}
    return any(needed[name] > MOST_ROOM * (1 - floor) for name, floor in floors.items())
