"""A site: it holds rows, and answers the moderator's requests with anything but rows."""

import hashlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache

import numpy as np

from stayfit.errors import InputError
from stayfit.federation import descent
from stayfit.federation.conformity import check_conformity
from stayfit.federation.declaration import Declaration
from stayfit.federation.descent import BATCH, Examples
from stayfit.federation.digests import (
    PLAIN_ROWS,
    PRIVATE_ROWS,
    mixed_digests,
    plain_digests,
    private_digests,
)
from stayfit.federation.ledger import Ledger, Release
from stayfit.federation.local import local_scores
from stayfit.federation.messages import Message, checked_array, fingerprint
from stayfit.federation.privacy import RandomSource
from stayfit.federation.settings import MAX_STEPS, DigestKind, Training
from stayfit.federation.skew import logit_offsets
from stayfit.learning.labelled import relabel
from stayfit.learning.metrics import headline_score, row_losses
from stayfit.learning.splits import Split, draws
from stayfit.model.provenance import RowHash
from stayfit.model.scorers import Scorer
from stayfit.options import Roles, check_choice, check_number
from stayfit.table.table import Table

HELD_OUT, MAX_HELD_OUT = 0.2, 10_000
MIN_SPLIT = 10  # a site with fewer rows trains on them all
CHECKED_ROWS = 512  # the most training rows on which a site judges the moderator's step
NO_DIGESTS, UNMADE = "none", "unmade"
_TRAINING, _CHECKING, _RELEASING = 1, 2, 4  # each has its own stream of random numbers
_checked_training = lru_cache(maxsize=1, typed=True)(Training)  # every request repeats them


@dataclass(frozen=True)
class Consent:
    """The most that a site gives, whatever the moderator asks."""

    digests: DigestKind = "private"
    epsilon: float = 4.0
    new_release: bool = False  # whether rows that have changed may cost a further release


class Site:
    """One site's rows. With a ``seed`` it is simulated, and its digests have no guarantee."""

    def __init__(
        self,
        table: Table,
        declaration: Declaration,
        consent: Consent,
        ledger: Ledger,
        baseline: Scorer | None = None,
        seed: tuple[int, ...] | None = None,
        protect: Collection[str] = (),
    ) -> None:
        self.declaration, self.consent, self.ledger, self.seed = declaration, consent, ledger, seed
        names = table.require(declaration.names, "which the schema declares")
        labelled = relabel(table, Roles(target=names[-1]), declaration.outcome)
        features = declaration.schema.encode(labelled.table)
        check_conformity(labelled.table, labelled.y, declaration, protect)
        rows = declaration.inputs.expand(features)
        parts = split(labelled.table, names)
        kept, held = parts.train, parts.held
        self.rows, self.y = rows[kept], labelled.y[kept]
        self.held_rows, self.held_y = rows[held], labelled.y[held]
        self._features = features[kept], features[held]
        self._shortening = declaration.inputs.shortening(self.rows)
        self.baseline: Message | None = None
        if baseline is not None and len(held):
            self.baseline = self._measure(labelled.take(held).predictions(baseline).scores)

    @cached_property
    def rows_hash(self) -> str:
        return hashlib.sha256(self.rows.tobytes() + self.y.tobytes()).hexdigest()

    @property
    def lacks_consent(self) -> bool:
        """Whether the digests that the site allows would be a new release, which it does not."""
        kind = self.consent.digests
        giving = kind != "off" and not self.ledger.withdrawn
        released = self._has_released(kind) or (kind == "plain" and self._has_released("mixed"))
        return giving and not self._may_release and not released

    @property
    def _may_release(self) -> bool:
        return self.consent.new_release or not self.ledger.releases

    def _has_released(self, kind: str) -> bool:
        """Whether the latest digests of a kind are of these very rows, under this schema."""
        release = self.ledger.latest(kind, self.declaration.hash)
        return release is not None and release.rows_hash == self.rows_hash

    def answer(self, request: Message) -> Message:
        """The reply to a request, or the reason for refusing it."""
        tasks = {
            "train": self._train,
            "digests": self._digests,
            "check": self._check,
            "validate": self._validate,
            "score": self._score,
            "report": self._report,
        }
        try:
            if request.get("schema") != self.declaration.hash:
                raise InputError("Its schema differs from the moderator's. Share one schema.json.")
            check_choice("The request", request.get("task"), tuple(tasks))
            check_number("round", request["round"], 0, whole=True)
            return tasks[request["task"]](request, _checked_training(**request["training"]))
        except InputError as error:
            return {"refused": str(error)}
        except KeyError, TypeError:
            return {"refused": "The request is malformed. Run one version of stayfit everywhere."}

    def _train(self, request: Message, training: Training) -> Message:
        weights = self._adjusted(request, "weights")
        check_number("decay", request["decay"], 0, descent.MAX_DECAY)
        check_number("steps", request["steps"], 1, MAX_STEPS, whole=True)
        examples = self.draw(request["steps"] * BATCH, self._random(_TRAINING, request["round"]))
        descend = self.declaration.architecture.descend
        trained = descend(weights, examples, training.learning_rate, request["decay"])
        return {"update": trained - weights, "rows": len(self.y), "offer": self._offer(training)}

    def _check(self, request: Message, _: Training) -> Message:
        """How much a candidate lowers the loss on some training rows."""
        check_number("rows", request["rows"], BATCH, CHECKED_ROWS, whole=True)
        count = min(request["rows"], 2 * len(self.y))
        examples = self.draw(count, self._random(_CHECKING, request["round"]))
        return {"gain": self._gain(request, examples)}

    def _validate(self, request: Message, _: Training) -> Message:
        """How much a candidate lowers the loss on the held-out rows."""
        rows, declaration = self.held_rows, self.declaration
        examples = Examples(rows, declaration.inputs.encode(rows), declaration.labels(self.held_y))
        return {"rows": len(rows), "gain": self._gain(request, examples) if len(rows) else 0.0}

    def _gain(self, request: Message, examples: Examples) -> float:
        before, after = (self._adjusted(request, name) for name in ("weights", "candidate"))
        loss = self.declaration.architecture.loss
        return loss(before, examples) - loss(after, examples)

    def _adjusted(self, request: Message, name: str) -> np.ndarray:
        """A model from a request, with its logits adjusted for the classes that the site lacks."""
        weights = self._weights(request[name])
        outputs = self.declaration.outputs
        if request.get("classes") is None:
            return weights
        overall = checked_array(request["classes"], (outputs,), "The moderator's count of classes")
        if outputs == 1 or overall.min() < 0 or not overall.any():
            raise InputError("The moderator's count of classes cannot be.")
        offsets = logit_offsets(np.bincount(self.y, minlength=outputs), overall)
        return self.declaration.architecture.offset(weights, offsets)

    def _score(self, request: Message, _: Training) -> Message:
        return self._held_out(self._weights(request["weights"]))

    def _report(self, request: Message, training: Training) -> Message:
        baseline = self.baseline
        if baseline is None and request["baseline"] is not None:
            baseline = self._held_out(self._weights(request["baseline"]))
        federated = self._score(request, training)
        return {"federated": federated, "alone": self._alone(), "baseline": baseline}

    def _alone(self) -> Message:
        """What the site would do without the others: LightGBM on its own rows."""
        if not len(self.held_y):
            return {"rows": 0}
        train, held = self._features
        return self._measure(local_scores(self.declaration, train, self.y, held))

    def _kind(self, training: Training) -> str:
        """The more guarded of what is asked and what the site allows."""
        asked = (training.digests, self.consent.digests)
        if self.ledger.withdrawn or "off" in asked:
            return "off"
        if "private" in asked:
            return "private"
        return "mixed" if training.mix == "any" else "plain"

    def _offer(self, training: Training) -> str:
        """The name of the digests that a request would get."""
        self.ledger.reread()
        kind, schema = self._kind(training), self.declaration.hash
        if kind == "off":
            return NO_DIGESTS
        if self._may_release and not self._has_released(kind):
            return UNMADE
        release = self.ledger.latest(kind, schema) or self.ledger.latest("private", schema)
        return release.name if release else NO_DIGESTS

    def _digests(self, _: Message, training: Training) -> Message:
        if self._offer(training) == UNMADE:
            self.ledger.record(self._release(training))
        offer = self._offer(training)
        digests = next((r.digests for r in self.ledger.releases if r.name == offer), None)
        return {"offer": offer, "digests": digests, "epsilon": self.ledger.epsilon}

    def _release(self, training: Training) -> Release:
        random = (
            RandomSource() if self.seed is None else RandomSource(self._random(_RELEASING).bytes)
        )
        declaration = self.declaration
        kind = self._kind(training)
        size = training.digest_rows
        encoded = declaration.inputs.encode(self.rows)
        epsilon = None
        if kind != "private":
            make = mixed_digests if kind == "mixed" else plain_digests
            made = make(declaration, encoded, self.y, size or PLAIN_ROWS, random)
        else:
            epsilon = min(training.epsilon, self.consent.epsilon)
            size = size if size and training.digests == kind else PRIVATE_ROWS
            made = private_digests(declaration, encoded, self.y, size, epsilon, random)
        digests = asdict(made)
        name = f"{len(self.ledger.releases) + 1}-{fingerprint(digests)}"
        return Release(name, kind, epsilon, declaration.hash, self.rows_hash, digests)

    def draw(self, count: int, random: np.random.Generator) -> Examples:
        """Training rows in random order, as each of the two extractors takes them."""
        drawn = np.resize(random.choice(len(self.y), min(count, len(self.y)), replace=False), count)
        rows = self.rows.take(drawn, axis=0)
        labels = self.declaration.labels(self.y.take(drawn))
        return Examples(rows, rows * self._shortening.take(drawn, axis=0), labels)

    def _held_out(self, weights: np.ndarray) -> Message:
        if not len(self.held_y):
            return {"rows": 0}
        inputs, rows = self.declaration.inputs, self.held_rows
        output = self.declaration.architecture.output(weights, rows, inputs.encode(rows))
        scores = self.declaration.network(weights).scores(output.astype(float))
        floor = self.declaration.outcome.floor
        return self._measure(scores if floor is None else np.maximum(scores, floor))

    def _measure(self, scores: np.ndarray) -> Message:
        y, outcome = self.held_y, self.declaration.outcome
        loss = row_losses(y, scores, outcome).mean()
        score = headline_score(y, scores, outcome)[1]
        return {"rows": len(y), "loss": float(loss), "score": float(score)}

    def _weights(self, value: object) -> np.ndarray:
        return checked_array(value, (self.declaration.size,), "The moderator's model")

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(None if self.seed is None else (*self.seed, *purpose))


def split(table: Table, names: list[str]) -> Split:
    """The training and the held-out rows.

    A row's own cells decide its side, so it stays there next month, and replacing a row moves no
    other.
    """
    share = min(HELD_OUT, MAX_HELD_OUT / len(table))
    held = draws(table, RowHash(tuple(names), seed=0, numbered=True)) < share
    if len(table) < MIN_SPLIT or held.all():
        held[:] = False
    return Split.holding(held)
