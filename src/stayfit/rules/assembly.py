"""Turn found trees into a model that predicts, and into rules that people read."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.rules import Slope, Test, WeightedRules
from stayfit.report import blocks
from stayfit.rules.conditions import RuleCondition, locate, to_condition
from stayfit.rules.constraints import Constraints, Settings
from stayfit.rules.kernels import MISSING
from stayfit.rules.layers import Layer
from stayfit.rules.margins import purity_margin
from stayfit.rules.rule import Rule, Target, Term, draw, reading_order
from stayfit.rules.sample import Sample
from stayfit.rules.search import SearchResult
from stayfit.rules.space import Path
from stayfit.rules.values import Values, fit_values


@dataclass(frozen=True)
class RuleModel:
    """A model and its rules, in the same order."""

    found: SearchResult
    model: Model
    predictor: WeightedRules
    rules: tuple[Rule, ...]
    target: Target
    drawings: tuple[blocks.Tree, ...]

    def features(self, sample: Sample) -> np.ndarray:
        """Return the part of a sample that the model reads."""
        return sample.matrix[:, sample.schema.positions(self.model.schema.names)]

    def scores(self, sample: Sample) -> np.ndarray:
        """Return the model's output for a sample."""
        return self.predictor.predict(self.features(sample))

    def predict(self, sample: Sample) -> np.ndarray:
        """Return the model's class positions or numbers for a sample."""
        return sample.outcome.decide(self.scores(sample))


def assemble(
    sample: Sample, found: SearchResult, settings: Settings, constraints: Constraints
) -> RuleModel:
    """Fit the values of found rules on all the rows, and word them."""
    outcome, space = sample.outcome, found.space
    leaves = [space.leaf_of(tree) for tree in found.trees]
    values = fit_values(sample, found, leaves, settings)
    target = Target(
        sample.name, outcome.classes, outcome.positive, outcome.threshold, values.log_odds
    )

    @cache
    def condition(feature: int, mask: int) -> RuleCondition:
        return to_condition(sample.schema, found.layers[feature], mask, space.has_missing[feature])

    # Rules are numbered as the search left them, and then put in the order in which they are read.
    numbers, paths, rules, drawings = [], [], [], []
    starts = np.cumsum([0, *(tree.size for tree in found.trees)]).tolist()
    for place, index in enumerate(np.argsort(-values.weights[starts[:-1]], kind="stable"), start=1):
        tree, by_path = found.trees[index], {}
        for path in reading_order(tree):
            number = starts[index] + tree.leaves().index(path)
            conditions = tuple(condition(*step) for step in path)
            rule = _rule(sample, found, path, number, values, place, conditions)
            if constraints.min_purity:
                margin = purity_margin(constraints, sample.weights[space.rows(path)])
                needed = constraints.min_purity + margin - 1e-9
                rule = replace(rule, decided=(rule.purity or 0.0) >= needed)
            by_path[path] = rule
            numbers.append(number)
        paths += by_path
        rules += by_path.values()
        label = f"Tree {place}, weight {rules[-1].weight:.0%}" if len(leaves) > 1 else "All rows"
        notes = {path: target.note(rule) for path, rule in by_path.items()}
        drawings.append(draw(tree, label, lambda *step: condition(*step).text, notes))
    schema = sample.schema.select(column for rule in rules for column in rule.columns)
    kept = sample.schema.positions(schema.names).tolist()
    predictor = _predictor(found, paths, values, np.array(numbers), kept, outcome)
    model = Model(schema, outcome, predictor)
    return RuleModel(found, model, predictor, tuple(rules), target, tuple(drawings))


def _rule(
    sample: Sample,
    found: SearchResult,
    path: Path,
    number: int,
    values: Values,
    tree: int,
    conditions: tuple[RuleCondition, ...],
) -> Rule:
    rows = found.space.rows(path)
    if sample.classes:
        mass = sample.mass.take(rows, axis=0).sum(axis=0)
        shares = tuple((mass / mass.sum()).tolist())
        label = int(mass.argmax() if found.labels is None else found.labels[number])
        if found.labels is None and len(found.trees) == 1:
            label = int(sample.outcome.decide(_as_scores(values.values[[number]], False))[0])
        outcome, purity = sample.outcome.classes[label], shares[label]
    else:
        outcome = float(np.average(sample.target[rows], weights=sample.weights[rows]))
        purity, shares = None, ()
    terms = []
    for position, fill, formula in zip(
        values.inputs, values.fills.tolist(), values.formulas[number].T.tolist(), strict=True
    ):
        if formula[0]:
            column, part = locate(sample.schema, position)
            name = sample.schema.features[position]
            terms.append(Term(name, column.name, column.kind, part, *formula, fill=fill))
    return Rule(
        tree,
        conditions,
        float(values.weights[number]),
        len(rows),
        outcome,
        purity,
        shares,
        tuple(values.values[number].tolist()),
        tuple(terms),
    )


def _predictor(
    found: SearchResult,
    paths: list[Path],
    values: Values,
    order: np.ndarray,
    kept: list[int],
    outcome: Outcome,
) -> WeightedRules:
    """Store the rules. `kept` lists the features that the model's own schema still has."""
    tests = []
    for feature in sorted({feature for path in paths for feature, _ in path}):
        layer = found.layers[feature]
        masks = np.array([dict(path).get(feature, layer.bins) for path in paths])
        tests.append(_test(kept.index(layer.position), layer, masks))
    slopes = tuple(
        Slope(kept.index(position), float(values.fills[place]), *values.formulas[order, :, place].T)
        for place, position in enumerate(values.inputs)
    )
    link = ("logit" if outcome.task == "binary" else "softmax") if values.log_odds else "identity"
    stored = _as_scores(values.values[order], values.log_odds)
    return WeightedRules(tuple(tests), values.weights[order], stored, link, slopes)


def _as_scores(values: np.ndarray, log_odds: bool) -> np.ndarray:
    """Keep one value for each rule, unless there are more than two classes."""
    if values.shape[1] > 2:
        return values
    return values[:, -1] - values[:, 0] if log_odds else values[:, -1]


def _test(feature: int, layer: Layer, masks: np.ndarray) -> Test:
    """Tabulate each rule's bins, keeping only the edges at which some rule changes."""
    if layer.levels is None:
        edges, bins = layer.edges, np.arange(layer.size)
    else:
        codes = np.arange(layer.levels.max(initial=0) + 2.0)
        edges = codes[:-1]
        bins = layer.encode(codes).astype(np.int64)
    admits = (masks >> np.append(bins, MISSING)[:, None] & 1).astype(bool)
    changes = (admits[:-2] != admits[1:-1]).any(axis=1)
    kept = np.append(changes, [True, True])  # the last bin, and that of missing values
    return Test(feature, np.append(edges[changes], np.inf), admits[kept])
