"""Each kind of predictor, described as its own ``predict`` computes it."""

from collections.abc import Sequence
from functools import cache, singledispatch

import numpy as np

from stayfit.errors import InputError
from stayfit.export.values import (
    Value,
    all_of,
    apply,
    cases,
    constant,
    is_in,
    look_up,
    stack,
    trees,
    where,
    within,
)
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.bag import Bag
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import NUDGE, Held, Tie
from stayfit.model.predictors.linked import Linked
from stayfit.model.predictors.network import FARTHEST, Bins, Inputs, Network
from stayfit.model.predictors.projection import Linear, LinearMap, Projected
from stayfit.model.predictors.rules import Test, WeightedRules
from stayfit.model.predictors.trees import CLIP, LinkFunction, Trees, to_raw

EXPONENT = 700  # beyond it, PostgreSQL's EXP raises an error


@singledispatch
def scores_of(predictor: Predictor, features: Sequence[Value]) -> Value:
    """A predictor's scores. This case is for another library's learner."""
    raise InputError(
        "This model holds another library's learner, which stayfit cannot export. Train it "
        "without learner=, or export the student that slim makes of it."
    )


@scores_of.register
def _linked(predictor: Linked, features: Sequence[Value]) -> Value:
    raise InputError(
        "This model sums up linked tables, and an export reads one row at a time. Score it with "
        "stayfit predict, or add those sums to your table as columns and train on that."
    )


@scores_of.register
def _forest(predictor: Trees | Bag, features: Sequence[Value]) -> Value:
    if predictor.forest is None:
        return scores_of(Predictor(), features)
    return _to_scores(trees(features, predictor.forest), predictor.link)


def _to_scores(raw: Value, link: LinkFunction) -> Value:
    if link == "softmax":
        odds = apply("exp", apply("maximum", raw - raw.max(), -EXPONENT))
        return odds / odds.sum()
    if link == "logit":
        return 1 / (apply("exp", (0 - raw).clip(-EXPONENT, EXPONENT)) + 1)
    return apply("exp", raw) if link == "log" else raw


@scores_of.register
def _linear(predictor: Linear, features: Sequence[Value]) -> Value:
    return _to_scores(_mapped(predictor.terms, features), predictor.link)


@scores_of.register
def _projected(predictor: Projected, features: Sequence[Value]) -> Value:
    return scores_of(predictor.trees, _mapped(predictor.projection, features).parts())


def _mapped(terms: LinearMap, features: Sequence[Value]) -> Value:
    cells = stack(features)
    total = (cells - terms.centre).filled(0) @ terms.slopes
    total += where(cells.missing(), 1, 0) @ terms.blanks
    for feature, table in zip(terms.coded, terms.tables, strict=True):
        total += look_up(features[feature], np.vstack([table, np.zeros(total.width)]))
    return total + terms.offset


@scores_of.register
def _rules(predictor: WeightedRules, features: Sequence[Value]) -> Value:
    @cache  # rules share most of their conditions
    def admitted(test: Test, admits: tuple[bool, ...]) -> Value:
        return _admitted(features[test.feature], test.edges, np.array(admits))

    weights = []
    for rule, weight in enumerate(predictor.weights):
        tests = [test for test in predictor.tests if not test.admits[:, rule].all()]
        conditions = [admitted(test, tuple(test.admits[:, rule])) for test in tests]
        weights.append(where(all_of(conditions), weight, 0))
    covering = stack(weights)
    raw = covering @ predictor.values.reshape(len(weights), -1)
    for slope in predictor.slopes:
        inputs = features[slope.feature].filled(slope.fill).clip(slope.low, slope.high)
        raw += (covering * inputs) @ slope.coefficients.reshape(len(weights), -1)
    return _to_scores(raw, predictor.link)


def _admitted(feature: Value, edges: np.ndarray, admits: np.ndarray) -> Value:
    """Whether a feature lies in one of the admitted stretches of a ``Test``."""
    missing = bool(admits[edges.searchsorted(np.nan)])
    if feature.operation == "feature" and (column := feature.detail[0]).kind == "text":
        codes = np.arange(len(column.levels) + 1)
        return is_in(feature, codes[admits[edges.searchsorted(codes)]], missing=missing)
    turns = np.flatnonzero(np.diff(admits[: len(edges)], prepend=False, append=False))
    ranges = np.append(-np.inf, edges)[turns].reshape(-1, 2)
    return within(feature, [(low, high) for low, high in ranges], missing=missing)


@scores_of.register
def _network(predictor: Network, features: Sequence[Value]) -> Value:
    inputs, layers = predictor.inputs, predictor.layers
    rows = _expanded(inputs, features)
    length = apply("sqrt", (rows * rows).sum())
    shortening = inputs.radius / apply("maximum", length, inputs.radius)
    first = _with_bins(predictor.bins, rows) @ layers.first
    extracted = stack([first, (rows @ layers.second) * shortening])
    extracted = apply("maximum", extracted + layers.extracted_bias, 0)
    hidden = apply("maximum", extracted @ layers.hidden + layers.hidden_bias, 0)
    output = hidden @ layers.output + layers.output_bias
    if predictor.outputs == 1:
        return output * predictor.scale + predictor.centre
    chances = _to_scores(output, "softmax")
    return chances.part(1) if predictor.outputs == 2 else chances


def _with_bins(bins: Bins, rows: Value) -> Value:
    if not len(bins):
        return rows
    numbers = cache(rows.part)
    binned = stack([numbers(int(position)) for position in bins.inputs])
    return stack([rows, ((binned - bins.lows) / (bins.highs - bins.lows)).clip(0, 1) - 0.5])


def _expanded(inputs: Inputs, features: Sequence[Value]) -> Value:
    parts = []
    for j in inputs.numbers:
        scaled = (features[j] - inputs.centres[j]) / inputs.scales[j]
        parts.append(scaled.filled(0).clip(-FARTHEST, FARTHEST))
    parts += [where(features[j].missing(), 1, 0) for j in np.flatnonzero(inputs.flagged).tolist()]
    for j in np.flatnonzero(inputs.levels).tolist():
        parts.append(where(apply("equal", features[j], np.arange(inputs.levels[j])), 1, 0))
    return stack(parts)


# Only files of format 1 hold the kinds below.


@scores_of.register
def _by_domain(predictor: PerDomain, features: Sequence[Value]) -> Value:
    branches = [
        (apply("equal", features[predictor.feature], value), scores_of(part, features))
        for value, part in zip(predictor.values, predictor.parts, strict=True)
        if not np.isnan(value)
    ]
    return cases(branches, scores_of(predictor.pooled, features))


@scores_of.register
def _held(predictor: Held, features: Sequence[Value]) -> Value:
    anchor, tie, link = predictor.anchor, predictor.tie, predictor.link
    given = [features[position] for position in anchor.positions]
    for feature, codes in anchor.recodes:
        given[feature] = look_up(given[feature], np.append(codes, np.nan))
    scores, old = scores_of(predictor.main, features), scores_of(anchor.predictor, given)
    if tie.blend:
        raw = (1 - tie.blend) * _to_raw(scores, link) + tie.blend * _to_raw(old, link)
        scores = _to_scores(raw, link)
    return _held_to(old, scores, tie, link) if tie.reach else scores


def _held_to(old: Value, scores: Value, tie: Tie, link: LinkFunction) -> Value:
    if link == "softmax":
        is_old = apply("equal", old.argmax(), np.arange(old.width))
        own, top = where(is_old, scores, 0).sum(), scores.max()
        raised = where(is_old, top * np.exp(NUDGE), scores)
        return where((own < top) & (own > top * np.exp(-tie.reach)), raised / raised.sum(), scores)
    if link == "logit":
        side = where(old >= tie.anchor_cut, 1, -1)
        cut = constant(to_raw(np.array(tie.cut), link))
        margin = side * (_to_raw(scores, link) - cut)
        held = (margin > -tie.reach) & (margin < NUDGE)
        return where(held, _to_scores(cut + side * NUDGE, link), scores)
    pull = scores.clip(old - tie.free, old + tie.free) - scores
    if tie.smooth:
        return scores + pull.clip(-tie.reach, tie.reach)
    return where(apply("abs", pull) < tie.reach, scores + pull, scores)


def _to_raw(scores: Value, link: LinkFunction) -> Value:
    if link == "logit":
        scores = scores.clip(CLIP, 1 - CLIP)
        return apply("log", scores / (1 - scores))
    return scores if link == "identity" else apply("log", apply("maximum", scores, CLIP))
