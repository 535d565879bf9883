"""Training a bag's members: one model for all the domains, or one for each."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.learning.boosting import BINNING, Boosted, Booster, Rows, link_of
from stayfit.learning.learner import fit_learner
from stayfit.learning.metrics import row_losses
from stayfit.model.forest import Forest, add_forests
from stayfit.model.outcome import Outcome
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.bag import Member, raw_to_scores
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.learned import LearnedMean
from stayfit.model.surgery import within_levels
from stayfit.table.schema import Schema

POOLED = ""  # names the model of all the domains
MAX_ROUNDS = 1_000
FEWEST_ROUNDS, FULL_BOOST = 20, 4.0  # with few leaves to spend: rounds, and rounds × rate
MAX_STEP = 2.0  # bounds a leaf of a rare class or count, where Newton's step would overshoot
DOMAIN_ROWS, DOMAIN_EVENTS = 300, 20  # what a domain needs for a model of its own
PRUNE_SIGMAS = 2.0
# Each round grows a tree for each class. With many classes, each has too few rows to make use of
# fine bins, and boosting stops once it no longer lowers the loss by a share worth the time.
MANY_CLASSES = 10
COARSE_BINS, LEAST_GAIN = 63, 0.004


@dataclass(frozen=True, eq=False)
class Clock:
    """When boosting must stop: at a deadline, or once ``stopped`` has an item."""

    deadline: float = float("inf")  # on time.time(), which a cluster's machines share
    stopped: list[bool] = field(default_factory=list)

    @property
    def left(self) -> float:
        return 0.0 if self.stopped else self.deadline - time.time()


@dataclass(frozen=True, eq=False)
class Job:
    """One fit of one setting. Rows are sorted positions among the trainer's."""

    params: Mapping[str, Any]
    train: np.ndarray
    max_leaves: int
    number: int = 0  # varies the seed, so that members differ in more than their rows
    held: np.ndarray | None = None  # rows on which boosting stops early
    rounds: Mapping[str, int] = field(default_factory=dict)  # the most, by domain
    best_losses: np.ndarray | None = None  # on the held rows; a fit that falls behind is pruned
    clock: Clock = field(default_factory=Clock)
    sharing: int = 1  # how many jobs run at once


@dataclass(frozen=True, eq=False)
class Fit:
    """What came of a job: its models by domain. A pruned or failed one has none."""

    parts: Mapping[str, Boosted | Predictor] = field(default_factory=dict)
    seconds: float = 0.0
    error: str = ""

    @property
    def ran_out(self) -> bool:
        """Whether boosting had to stop while its loss still fell."""
        pooled = self.parts[POOLED]
        return isinstance(pooled, Boosted) and bool(pooled.curve.argmin() > 0.9 * len(pooled.curve))


@dataclass(frozen=True, eq=False)
class Trainer:
    """The encoded rows, and all else that is the same in every fit."""

    rows: Rows
    schema: Schema
    outcome: Outcome
    directions: np.ndarray
    seed: int
    ranks: np.ndarray | None = None  # each row's place in time
    learner: Any = None
    domain: int | None = None  # the feature by which each domain gets its own model
    hidden: bool = False  # whether that feature serves only to choose the model
    _boosters: dict[str, Booster] = field(default_factory=dict, init=False)

    def run(self, job: Job) -> Fit:
        start = time.perf_counter()
        parts = {}
        excesses = []
        for name, own in self._domains(job):
            parts[name] = self._fit(name, own)
            if job.best_losses is not None and job.held is not None and own.held is not None:
                best = job.best_losses[np.searchsorted(job.held, own.held)]
                alone = Fit({POOLED: parts[name]})
                excesses.append(
                    self.losses(self.member(alone, best_rounds([alone])), own.held) - best
                )
                excess = np.concatenate(excesses)
                if excess.mean() > PRUNE_SIGMAS * excess.std() / np.sqrt(len(excess)):
                    return Fit(seconds=time.perf_counter() - start)
        pooled = replace(job, max_leaves=job.max_leaves // 2) if parts else job
        parts[POOLED] = self._fit(POOLED, pooled)
        return Fit(parts, time.perf_counter() - start)

    def member(self, fit: Fit, rounds: Mapping[str, int]) -> Member:
        """A fit's models as one, each cut off at its number of rounds."""
        boosted = {name: part for name, part in fit.parts.items() if isinstance(part, Boosted)}
        codes = {name: self._codes[name] for name in fit.parts if name != POOLED}
        if not boosted:
            learned: Any = dict(fit.parts)
            model = learned.pop(POOLED)
            if self.domain is not None:
                model = PerDomain(self.domain, (*codes.values(),), (*learned.values(),), model)
            return LearnedMean((model,), (1.0,), link_of(self.outcome), self.outcome.outputs)
        forests = {n: part.after(rounds.get(n, rounds[POOLED])) for n, part in boosted.items()}
        if self.domain is None or not codes:
            return forests[POOLED]
        shares = self._shares[[*codes.values()]]
        listed = np.array([*codes.values()])
        rest = max(1 - shares.sum(), 1e-6)
        fenced = [within_levels(forests[POOLED], self.domain, listed, rest, listed=False)] + [
            within_levels(forests[name], self.domain, np.array([code]), share, listed=True)
            for (name, code), share in zip(codes.items(), shares, strict=True)
        ]
        return add_forests(fenced, [1.0] * len(fenced))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_boosters": {}}

    @cached_property
    def _shares(self) -> np.ndarray:
        """Each domain's share of the rows, by its code."""
        cells = self.rows.features[:, self.domain]
        return np.bincount(cells[~np.isnan(cells)].astype(int), minlength=1) / len(cells)

    @cached_property
    def _codes(self) -> dict[str, int]:
        """The domains with enough rows for a model, largest first. Code 0 pools the rare ones."""
        if self.domain is None:
            return {}
        levels = self.schema.columns[self.schema.owners[self.domain]].levels
        large = self._shares * len(self.rows.y) >= DOMAIN_ROWS
        ranked = np.argsort(-self._shares, kind="stable").tolist()
        return {levels[code - 1]: code for code in ranked if code and large[code]}

    def _domains(self, job: Job) -> Iterator[tuple[str, Job]]:
        """The job of each domain that gets a model. They share half of the leaves."""
        for name, code in self._codes.items():
            inside = self.rows.features[:, self.domain] == code
            train = job.train[inside[job.train]]
            held = None if job.held is None else job.held[inside[job.held]]
            counts = np.bincount(self.rows.y[train], minlength=2) if self.outcome.classes else None
            events = len(train) if counts is None else np.sort(counts)[-2]
            leaves = int(job.max_leaves / 2 * self._shares[code])
            if events >= DOMAIN_EVENTS and leaves >= 3 * FEWEST_ROUNDS * self.outcome.outputs:
                held = held if held is not None and len(held) else None
                yield name, replace(job, train=train, held=held, max_leaves=leaves)

    @cached_property
    def _readable(self) -> Rows:
        if not self.hidden:
            return self.rows
        features = self.rows.features.copy(order="K")
        features[:, self.domain] = 0
        return replace(self.rows, features=features)

    def _fit(self, name: str, job: Job) -> Boosted | Predictor:
        params = dict(job.params)
        seed = (self.seed + job.number) % 2**31
        if self.learner is not None:
            train = self._readable.take(job.train)
            categorical = self.schema.categorical
            return fit_learner(
                self.learner, params, train, self.outcome, categorical, self.directions, seed
            )
        weight = self._recent_first(job.train, params.pop("recency", 0))
        leaves = job.max_leaves // self.outcome.outputs
        params = self._defaults | {"seed": seed} | params
        params, most = within_leaves(params, leaves, self.domain is not None)
        return self._booster(params).boost(
            params,
            min(most, job.rounds.get(name) or job.rounds.get(POOLED, most)),
            job.train,
            job.held,
            weight=weight,
            out_of_time=lambda: job.clock.left <= 0,
            sharing=job.sharing,
            least_gain=LEAST_GAIN if self.outcome.outputs > MANY_CLASSES else 0.0,
        )

    @property
    def _defaults(self) -> dict[str, Any]:
        """LightGBM's parameters, where a setting leaves them open."""
        defaults: dict[str, Any] = {"bagging_freq": 1}
        if link_of(self.outcome) != "identity":
            defaults["max_delta_step"] = MAX_STEP
        if self.outcome.outputs > MANY_CLASSES:
            defaults["max_bin"] = COARSE_BINS
        return defaults

    def _booster(self, params: Mapping[str, Any]) -> Booster:
        """The binned rows. Fits share them, unless their setting asks for other bins."""
        binning = {key: params[key] for key in BINNING if key in params}
        booster = Booster(
            self._readable,
            self.outcome,
            self.schema.categorical,
            self.directions,
            self.seed,
            binning,
        )
        is_usual = binning.items() <= self._defaults.items()
        return self._boosters.setdefault("shared", booster) if is_usual else booster

    def _recent_first(self, train: np.ndarray, recency: float) -> np.ndarray | None:
        """Weights that fall to exp(-recency) from the newest training row to the oldest."""
        if not recency or self.ranks is None:
            return None
        ranks = self.ranks[train]
        weight = np.exp(recency * np.minimum(self.ranks - ranks.max(), 0) / max(np.ptp(ranks), 1))
        weight = weight if self.rows.weight is None else weight * self.rows.weight
        return weight / weight[train].mean()

    def losses(self, member: Member, rows: np.ndarray) -> np.ndarray:
        held = self.rows.take(rows)
        scores = raw_to_scores(member.raw(held.features), link_of(self.outcome))
        return row_losses(held.y, scores, self.outcome)


def within_leaves(
    params: Mapping[str, Any], leaves: int, by_domain: bool = False
) -> tuple[dict[str, Any], int]:
    """LightGBM's parameters, and the most rounds at which one output has at most so many leaves.

    Where that is few, the trees get smaller and the steps larger.
    """
    params, extra = dict(params), 1 if by_domain else 0  # the split on the domain adds a leaf
    wanted = params.pop("rounds", MAX_ROUNDS)
    size = min(params.get("num_leaves", 31), max(leaves // min(wanted, FEWEST_ROUNDS) - extra, 2))
    rounds = max(leaves // (size + extra), 1)
    rate = params.get("learning_rate", 0.1)
    if rounds < wanted:
        rate = max(rate, min(FULL_BOOST / rounds, 0.5))
    return params | {"num_leaves": size, "learning_rate": rate}, min(rounds, wanted)


def best_rounds(fits: Sequence[Fit], longer: float = 1.0) -> dict[str, int]:
    """By domain, the round at which fits on different rows have the least loss together."""
    curves: dict[str, list[np.ndarray]] = {}
    for name, part in (item for fit in fits for item in fit.parts.items()):
        if isinstance(part, Boosted) and len(part.curve):
            curves.setdefault(name, []).append(part.curve)
    rounds = {}
    for name, own in curves.items():
        length = max(map(len, own))
        total = np.sum([np.pad(curve, (0, length - len(curve)), "edge") for curve in own], axis=0)
        rounds[name] = round(longer * (int(total.argmin()) + 1))
    return rounds


def mean_of(members: Sequence[Member], weights: Sequence[float]) -> Member:
    """The weighted mean of members that left out the same rows."""
    learned = [member for member in members if isinstance(member, LearnedMean)]
    if learned:
        return replace(learned[0], parts=tuple(m.parts[0] for m in learned), weights=tuple(weights))
    return add_forests([member for member in members if isinstance(member, Forest)], weights)
