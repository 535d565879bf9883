"""A site: it holds rows, and answers the moderator's requests with anything but rows."""

import hashlib
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache

import numpy as np

from stayfit.errors import InputError
from stayfit.federation import descent
from stayfit.federation.declaration import Declaration
from stayfit.federation.descent import BATCH, Examples
from stayfit.federation.digests import PLAIN_ROWS, PRIVATE_ROWS, plain_digests, private_digests
from stayfit.federation.ledger import Ledger, Release
from stayfit.federation.messages import Message, checked_array, fingerprint
from stayfit.federation.privacy import Chance
from stayfit.federation.settings import DigestKind, Training
from stayfit.learning.labelled import relabel
from stayfit.learning.metrics import headline_score, row_losses
from stayfit.model.predictors.network import layers_of
from stayfit.model.scorer import Scorer
from stayfit.options import Roles, check_choice, check_number
from stayfit.table import hashing
from stayfit.table.table import Table

HELD_OUT, MAX_HELD_OUT = 0.2, 10_000
MIN_SPLIT = 10  # a site with fewer rows trains on them all
CHECKED_ROWS = 512  # the most training rows on which a site judges the moderator's step
ALONE_EPOCHS, ALONE_STEPS = 40, 100  # a site's own model stops after the larger of these
NO_DIGESTS, UNMADE = "none", "unmade"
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
    ) -> None:
        self.declaration, self.consent, self.ledger, self.seed = declaration, consent, ledger, seed
        declared = [*declaration.schema.names, declaration.target]
        names = table.require(declared, "which the schema declares")
        labelled = relabel(table, Roles(target=names[-1]), declaration.outcome)
        rows = declaration.inputs.expand(declaration.schema.encode(labelled.table))
        held, kept = split(labelled.table, names)
        self.rows, self.y = rows[kept], labelled.y[kept]
        self.held_rows, self.held_y = rows[held], labelled.y[held]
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
        return giving and not self._may_release and not self._has_released(kind)

    @property
    def _may_release(self) -> bool:
        return self.consent.new_release or not self.ledger.releases

    def _has_released(self, kind: DigestKind) -> bool:
        """Whether the latest digests of a kind are of these very rows, under this schema."""
        release = self.ledger.latest(kind, self.declaration.hash)
        return release is not None and release.rows_hash == self.rows_hash

    def answer(self, request: Message) -> Message:
        """The reply to a request, or the reason for refusing it."""
        tasks = {
            "train": self._train,
            "digests": self._digests,
            "check": self._check,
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
        except (KeyError, TypeError):
            return {"refused": "The request is malformed. Run one version of stayfit everywhere."}

    def _train(self, request: Message, training: Training) -> Message:
        weights = self._weights(request["weights"])
        check_number("decay", request["decay"], 0, descent.MAX_DECAY)
        examples = self.draw(training.steps * BATCH, self._random(1, request["round"]))
        trained = descent.descend(weights, examples, training.learning_rate, request["decay"])
        return {"update": trained - weights, "rows": len(self.y), "offer": self._offer(training)}

    def _check(self, request: Message, _: Training) -> Message:
        """How much a candidate lowers the loss. The held-out rows stay out of every decision."""
        check_number("rows", request["rows"], BATCH, CHECKED_ROWS, whole=True)
        count = min(request["rows"], 2 * len(self.y))
        examples = self.draw(count, self._random(2, request["round"]))
        before, after = (self._weights(request[name]) for name in ("weights", "candidate"))
        return {"gain": descent.loss(before, examples) - descent.loss(after, examples)}

    def _score(self, request: Message, _: Training) -> Message:
        return self._held_out(self._weights(request["weights"]))

    def _report(self, request: Message, training: Training) -> Message:
        baseline = self.baseline
        if baseline is None and request["baseline"] is not None:
            baseline = self._held_out(self._weights(request["baseline"]))
        federated = self._score(request, training)
        alone = self._held_out(self._alone(training))
        return {"federated": federated, "alone": alone, "baseline": baseline}

    def _alone(self, training: Training) -> np.ndarray:
        """The same network, trained on this site's rows only."""
        declaration, random = self.declaration, self._random(3)
        weights = descent.first_weights(
            declaration.inputs.width, declaration.outputs, training.seed
        )
        enough = max(ALONE_EPOCHS * len(self.y) // BATCH, ALONE_STEPS)
        for _ in range(min(training.rounds, -(-enough // training.steps))):
            examples = self.draw(training.steps * BATCH, random)
            decay = descent.decay_for(len(self.y))
            weights = descent.descend(weights, examples, training.learning_rate, decay)
        return weights

    def _kind(self, training: Training) -> DigestKind:
        """The more guarded of what is asked and what the site allows."""
        asked = (training.digests, self.consent.digests)
        if self.ledger.withdrawn or "off" in asked:
            return "off"
        return "private" if "private" in asked else "plain"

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
        chance = Chance() if self.seed is None else Chance(self._random(4).bytes)
        declaration, kind, size = self.declaration, self._kind(training), training.digest_rows
        encoded, epsilon = declaration.inputs.encode(self.rows), None
        if kind == "plain":
            made = plain_digests(declaration, encoded, self.y, size or PLAIN_ROWS, chance)
        else:
            epsilon = min(training.epsilon, self.consent.epsilon)
            size = size if size and training.digests == kind else PRIVATE_ROWS
            made = private_digests(declaration, encoded, self.y, size, epsilon, chance)
        digests = asdict(made)
        name = f"{len(self.ledger.releases) + 1}-{fingerprint(digests)}"
        return Release(name, kind, epsilon, declaration.hash, self.rows_hash, digests)

    def draw(self, count: int, random: np.random.Generator) -> Examples:
        """Random training rows, with what the digest producer makes of them."""
        drawn = random.integers(len(self.y), size=count)
        rows, labels = self.rows.take(drawn, axis=0), self.declaration.labels(self.y.take(drawn))
        return Examples(rows, rows * self._shortening.take(drawn, axis=0), labels)

    def _held_out(self, weights: np.ndarray) -> Message:
        if not len(self.held_y):
            return {"rows": 0}
        inputs, rows = self.declaration.inputs, self.held_rows
        layers = layers_of(weights, inputs.width, self.declaration.outputs)
        output = layers.forward(rows, inputs.encode(rows))[-1].astype(float)
        scores = self.declaration.network(weights).scores(output)
        floor = self.declaration.outcome.floor
        return self._measure(scores if floor is None else np.maximum(scores, floor))

    def _measure(self, scores: np.ndarray) -> Message:
        y, outcome = self.held_y, self.declaration.outcome
        loss, score = row_losses(y, scores, outcome).mean(), headline_score(y, scores, outcome)[1]
        return {"rows": len(y), "loss": float(loss), "score": float(score)}

    def _weights(self, value: object) -> np.ndarray:
        return checked_array(value, (self.declaration.size,), "The moderator's model")

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(None if self.seed is None else (*self.seed, *purpose))


def split(table: Table, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The held-out and the training rows.

    A row's own cells decide its side, so it stays there next month, and replacing a row moves no
    other.
    """
    draws = hashing.to_unit(hashing.numbered(hashing.row_hashes(table, names)), 0)
    held = (draws < min(HELD_OUT, MAX_HELD_OUT / len(table))) & (len(table) >= MIN_SPLIT)
    held &= not held.all()
    return np.flatnonzero(held), np.flatnonzero(~held)
