"""The round loop, which serves every transport."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from stayfit.errors import InputError
from stayfit.federation import descent
from stayfit.federation.declaration import Declaration
from stayfit.federation.descent import BATCH, MAX_DECAY, Examples
from stayfit.federation.digests import Digests, checked_digests
from stayfit.federation.messages import MAX_REASON, Message, Transport, checked_array, fingerprint
from stayfit.federation.replacement import Replacer
from stayfit.federation.settings import Training
from stayfit.federation.site import CHECKED_ROWS, NO_DIGESTS
from stayfit.federation.skew import class_counts, logit_offsets, novelty
from stayfit.federation.state import Member, State
from stayfit.federation.synthetic import RowGenerator
from stayfit.options import check_number

CHECKED_IN_ALL = 2_048  # rows, over all sites, that are enough to judge the moderator's step
MODERATOR_SHARE = 0.5  # of a site's steps and rate, since digests say less than rows
MOMENTUM = 0.6
AVERAGING = 0.2  # the newest weights' share of the running average
FEWEST_STEPS, MOST_STEPS = 8, 200  # a site's steps in a round, by default
DECAY_GROWTH = 1.5  # of the weight decay, in each round that does not improve on the best
STOPPING_ROWS = 50  # fewer held-out rows than this cannot tell which of two models is better


class Moderator:
    """Trains the general model through a transport, from ``baseline``'s weights if given."""

    replay_fading = 0.7  # each round; an old update that is repeated in full overshoots

    def __init__(
        self,
        transport: Transport,
        declaration: Declaration,
        training: Training,
        baseline: np.ndarray | None = None,
    ) -> None:
        self.transport, self.declaration, self.training = transport, declaration, training
        self.architecture, width = declaration.architecture, declaration.inputs.width
        self.baseline = (
            None if baseline is None else self.architecture.widened(baseline, training.seed)
        )
        run = {key: value for key, value in asdict(training).items() if key != "rounds"}
        run |= {"schema": declaration.hash, "sites": transport.sites}
        first = (
            self.architecture.first_weights(training.seed)
            if self.baseline is None
            else self.baseline
        )
        self.state = State(
            run | {"baseline": fingerprint({"weights": baseline})},
            weights=first,
            previous=first,
            guidance=np.zeros((2, width), np.float32),
            members={name: Member() for name in transport.sites},
            velocity=np.zeros_like(first),
            average=first,
            best=first,
        )
        self._classes: np.ndarray | None = None  # the rows of each, as the digests show them
        self._checkpoint: Path | None = None
        self._refused: dict[str, str] = {}  # in this round
        # Found before a transport starts: that search deadlocks with another thread's import.
        self._pools = ThreadpoolController()

    def resume(self, checkpoint: Path) -> None:
        """Continue from a checkpoint if there is one, and write it after every round."""
        self.state = self.state.resumed(checkpoint, self.declaration)
        self._checkpoint = checkpoint
        if len(self.state.history) > self.training.rounds:
            raise InputError(
                f"The checkpoint {checkpoint} is at round {len(self.state.history)} already. "
                "Give at least as many rounds, or delete it to start afresh."
            )

    def run(self, announce: Callable[[Message], object] | None = None) -> dict[str, Message]:
        """Play the remaining rounds, and return each site's closing report."""
        with self._pools.limit(limits=1):  # threads only slow down matrices this small
            while len(self.state.history) < self.training.rounds:
                self.transport.begin(self._round)
                self.state.history.append(self.play_round())
                if self._checkpoint is not None and self.state.rows:
                    self.state.save(self._checkpoint)
                if announce:
                    announce(self.state.history[-1])
            ending = {"weights": self.state.best, "baseline": self.baseline}
            return self._ask("report", self.transport.sites, _read_report, **ending)

    def play_round(self) -> Message:
        """One round. Returns its row of the table."""
        state, self._refused = self.state, {}
        random = np.random.default_rng((self.training.seed, self._round))
        decay, self._classes = state.decay, self._count_classes()

        updates = self._collect_updates(decay)
        present = list(updates)
        absent = [name for name in state.members if name not in updates]
        shares = self._novelties(absent, present)
        replaced = self._replace(shares, decay, random)
        replayed = self._replay([name for name in absent if name not in replaced])
        state.previous = state.weights
        state.velocity = MOMENTUM * state.velocity + self._aggregate(
            updates | replaced | replayed, shares
        )
        state.weights = state.weights + state.velocity
        moderated = self._moderate(present, shares, decay, random)
        share = max(AVERAGING, 2 / (self._round + 1))
        state.average = state.average + share * (state.weights - state.average)
        self._keep_best(present, complete=not absent)

        scores = self._ask("score", self.transport.sites, _read_score, weights=state.best)
        return {
            "round": self._round,
            "score": _pooled(scores.values(), "score"),
            "loss": _pooled(scores.values(), "loss"),
            "scored_rows": sum(score["rows"] for score in scores.values()),
            "present": len(present),
            "absent": absent,
            "replaced": list(replaced),
            "replayed": list(replayed),
            "refused": [f"{name}: {reason}" for name, reason in self._refused.items()],
            "moderated": moderated,
        }

    @property
    def _round(self) -> int:
        return len(self.state.history) + 1

    @property
    def _steps(self) -> int:
        """The same for every site, since the updates are weighted by rows already."""
        rows = [member.rows for member in self.state.members.values() if member.rows]
        one_pass = math.ceil(np.mean(rows) / BATCH) if rows else 0
        return self.training.steps or min(max(one_pass, FEWEST_STEPS), MOST_STEPS)

    def _keep_best(self, present: list[str], *, complete: bool) -> None:
        """Early stopping: keep the average unless it does worse on the held-out rows."""
        state = self.state
        models = {"weights": self.state.best, "candidate": self.state.average}
        replies = self._ask("validate", present, _read_validation, **models).values()
        rows = sum(reply["rows"] for reply in replies)
        worse = sum(reply["rows"] * reply["gain"] for reply in replies) < 0
        if rows < STOPPING_ROWS or not worse or self._round == 1:
            state.best = state.average
        elif complete:  # it has begun to fit noise
            state.decay = min(DECAY_GROWTH * state.decay, MAX_DECAY)

    def _ask[Answer](
        self, task: str, sites: Collection[str], read: Callable[[Message], Answer], **fields: object
    ) -> dict[str, Answer]:
        """What ``read`` makes of each reply. A site whose reply is unsound is left out."""
        head = {"task": task, "round": self._round, "schema": self.declaration.hash}
        request = head | {"training": asdict(self.training), "classes": self._classes} | fields
        sites = [name for name in sites if name not in self._refused]
        replies = self.transport.ask(request, sites) if sites else {}
        answers = {}
        for name in (name for name in sites if name in replies):
            try:
                if "refused" in replies[name]:
                    raise InputError(str(replies[name]["refused"]))
                answers[name] = read(replies[name])
            except InputError as error:
                self._refused[name] = self.state.members[name].refused = str(error)[:MAX_REASON]
        return answers

    def _collect_updates(self, decay: float) -> dict[str, np.ndarray]:
        """Send the general model, and request digests wherever a site's offer has changed."""
        weights, members, training = self.state.weights, self.state.members, self.training
        steps = self._steps
        longest = descent.longest_update(weights, steps, training.learning_rate, decay)

        def read(reply: Message) -> Message:
            update = checked_array(reply.get("update"), weights.shape, "Its update")
            if np.linalg.norm(update.astype(float)) > longest:
                raise InputError("Its update is longer than the round's steps can make it.")
            check_number("Its count of rows", reply.get("rows"), 1, 1e12, whole=True)
            return reply

        replies = self._ask("train", members, read, weights=weights, decay=decay, steps=steps)
        changed = [name for name in replies if replies[name].get("offer") != members[name].offer]
        for name in changed:  # a withdrawal holds even if the site answers nothing more
            members[name].offer, members[name].digests = NO_DIGESTS, None
        for name, answer in self._ask("digests", changed, self._read_digests).items():
            members[name].offer, members[name].digests, members[name].epsilon = answer
        updates = {name: r["update"] for name, r in replies.items() if name not in self._refused}
        for name, update in updates.items():
            members[name].rows, members[name].update = replies[name]["rows"], update
            members[name].absence = None
            members[name].rounds_present += 1
        return updates

    def _read_digests(self, reply: Message) -> tuple[str, Digests | None, float | None]:
        digests, epsilon = reply.get("digests"), reply.get("epsilon")
        if epsilon is not None:
            check_number("Its total epsilon", epsilon, 0)
        digests = None if digests is None else checked_digests(digests, self.declaration)
        return str(reply.get("offer"))[:MAX_REASON], digests, epsilon

    def _digests(self) -> dict[str, Digests]:
        """The digests of each site that has any."""
        return {name: m.digests for name, m in self.state.members.items() if m.digests and m.rows}

    def _count_classes(self) -> np.ndarray | None:
        held = self._digests().values()
        if not (held and self.declaration.classes):
            return None
        counts = np.sum([class_counts(digests, self.declaration) for digests in held], axis=0)
        return counts.clip(0).astype(np.float32)

    def _novelties(self, absent: list[str], present: list[str]) -> dict[str, float]:
        """For each absent site that has digests, the share of its weight that they get."""
        held = self._digests()
        others = [held[name] for name in present if name in held]
        return {n: novelty(held[n], others, self.declaration) for n in absent if n in held}

    def _replace(
        self, shares: Mapping[str, float], decay: float, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """The update of a replacement model for each absent site that has digests."""
        state = self.state
        held = self._digests()
        updates = {}
        generator = RowGenerator(self.declaration.inputs, state.guidance)
        steps, rate = self._steps, self.training.learning_rate
        for name, share in shares.items():
            member = state.members[name]
            digests = held[name]
            offsets = 0.0
            if member.update is None:
                continue
            if self._classes is not None:
                offsets = logit_offsets(class_counts(digests, self.declaration), self._classes)
            replacer = Replacer(self.architecture, generator, steps, rate, decay, random, offsets)
            if member.absence is None:  # it has just left, so its update was to `previous`
                member.absence = replacer.absence(state.previous, member.update, digests)
            updates[name] = (
                replacer.update(state.weights, digests, member.absence)
                if share
                else np.zeros_like(state.weights)
            )
            member.absence.rounds += 1
        return updates

    def _replay(self, absent: list[str]) -> dict[str, np.ndarray]:
        """The last update of each absent site without digests, as in MIFA, but fading."""
        if self.training.digests == "off":
            return {}
        replayed = {}
        for name in absent:
            member = self.state.members[name]
            if member.update is not None:
                replayed[name] = member.update = self.replay_fading * member.update
        return replayed

    def _aggregate(
        self, updates: Mapping[str, np.ndarray], shares: Mapping[str, float]
    ) -> np.ndarray:
        """The mean of the updates, weighted by rows and by a replacement's share."""
        rows = {name: self.state.members[name].rows * shares.get(name, 1.0) for name in updates}
        mean = np.zeros_like(self.state.weights)
        total = sum(rows.values())
        for name, update in updates.items():
            mean += rows[name] / total * update
        return mean

    def _moderate(
        self,
        present: list[str],
        novelties: Mapping[str, float],
        decay: float,
        random: np.random.Generator,
    ) -> bool:
        """Train the aggregate on all digests. Returns whether that step was kept."""
        state = self.state
        training = self.training
        held = self._digests()
        if not held:
            return False
        generator = RowGenerator(self.declaration.inputs, state.guidance)
        rows = np.array([state.members[name].rows for name in held], float)
        count = math.ceil(MODERATOR_SHARE * self._steps) * BATCH
        counts = random.multinomial(count, rows / rows.sum()).tolist()
        shares = zip(held.values(), counts, strict=True)
        parts = [generator.examples(digests, share, random) for digests, share in shares if share]
        order = random.permutation(count)
        examples = Examples(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))
        rate = MODERATOR_SHARE * training.learning_rate
        candidate = self.architecture.descend(state.weights, examples, rate, decay)
        if training.guidance == "learned":
            state.guidance = generator.trained(self.architecture, candidate, examples).learned
        # The step is sure to help only where plain digests speak for an absent site that is missed.
        needs_check = (
            any(digests.noise for digests in held.values())
            or max(novelties.values(), default=0) < 1
        )
        if needs_check and self._gain(candidate, present) <= 0:
            return False
        state.weights = candidate
        return True

    def _gain(self, candidate: np.ndarray, present: list[str]) -> float:
        """How much a candidate lowers the summed loss on the present sites' rows."""
        rows = int(np.clip(CHECKED_IN_ALL / max(len(present), 1), BATCH, CHECKED_ROWS))
        models = {"weights": self.state.weights, "candidate": candidate}
        gains = self._ask("check", present, _read_gain, rows=rows, **models)
        return sum(self.state.members[name].rows * gain for name, gain in gains.items())


def _read_gain(reply: Message) -> float:
    check_number("Its gain", reply.get("gain"), -1e30)
    return reply["gain"]


def _read_validation(reply: Message) -> Message:
    check_number("Its count of held-out rows", reply.get("rows"), 0, 1e12, whole=True)
    return {"rows": reply["rows"], "gain": _read_gain(reply)}


def _read_score(reply: object) -> Message:
    """Held-out rows, with their loss and score where those are defined."""
    reply = reply if isinstance(reply, dict) else {"rows": 0}
    check_number("Its count of held-out rows", reply.get("rows"), 0, 1e12, whole=True)
    figures = {name: reply.get(name) for name in ("loss", "score")}
    known = {
        k: v if isinstance(v, float) and math.isfinite(v) else None for k, v in figures.items()
    }
    return {"rows": reply["rows"]} | known


def _read_report(reply: Message) -> Message:
    return {name: _read_score(reply.get(name)) for name in ("federated", "alone", "baseline")}


def _pooled(scores: Collection[Message], figure: str) -> float | None:
    """The mean of a figure over the sites that have it, weighted by held-out rows."""
    known = [score for score in scores if score[figure] is not None and score["rows"]]
    rows = sum(score["rows"] for score in known)
    return sum(score["rows"] * score[figure] for score in known) / rows if rows else None
