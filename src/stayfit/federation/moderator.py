"""The round loop, which serves every transport."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from stayfit.errors import InputError
from stayfit.federation import descent
from stayfit.federation.declaration import Declaration
from stayfit.federation.descent import BATCH, Examples
from stayfit.federation.digests import Digests, checked_digests
from stayfit.federation.guidance import Guidance
from stayfit.federation.messages import MAX_REASON, Message, Transport, checked_array, fingerprint
from stayfit.federation.replacement import Replacer
from stayfit.federation.settings import Training
from stayfit.federation.site import CHECKED_ROWS, NO_DIGESTS
from stayfit.federation.state import Member, State
from stayfit.options import check_number

Answer = TypeVar("Answer")
CHECKED_IN_ALL = 2_048  # rows, over all sites, that are enough to judge the moderator's step
MODERATOR_SHARE = 0.5  # of a site's steps and rate, since digests say less than rows


class Moderator:
    """Trains the general model through a transport, from ``baseline``'s weights if given."""

    def __init__(
        self,
        transport: Transport,
        declaration: Declaration,
        training: Training,
        baseline: np.ndarray | None = None,
    ) -> None:
        self.transport, self.declaration, self.training = transport, declaration, training
        self.baseline, width = baseline, declaration.inputs.width
        first = descent.first_weights(width, declaration.outputs, training.seed)
        run = {key: value for key, value in asdict(training).items() if key != "rounds"}
        run |= {"schema": declaration.hash, "sites": transport.sites}
        first = first if baseline is None else baseline
        self.state = State(
            run | {"baseline": fingerprint({"weights": baseline})},
            weights=first,
            previous=first,
            guidance=np.zeros((2, width), np.float32),
            members={name: Member() for name in transport.sites},
        )
        self._checkpoint: Path | None = None
        self._refused: dict[str, str] = {}  # in this round
        # Found before a transport starts: that search deadlocks with another thread's import.
        self._pools = ThreadpoolController()

    def resume(self, checkpoint: Path) -> None:
        """Continue from a checkpoint if there is one, and write it after every round."""
        self.state, self._checkpoint = self.state.resumed(checkpoint, self.declaration), checkpoint
        if len(self.state.history) > self.training.rounds:
            raise InputError(
                f"The checkpoint {checkpoint} is at round {len(self.state.history)} already. "
                "Give at least as many rounds, or delete it to start afresh."
            )

    def run(self, announce: Callable[[Message], Any] | None = None) -> dict[str, Message]:
        """Play the remaining rounds, and return each site's closing report."""
        with self._pools.limit(limits=1):  # threads only slow down matrices this small
            while len(self.state.history) < self.training.rounds:
                self.transport.begin(self._round)
                self.state.history.append(self.play_round())
                if self._checkpoint is not None and self.state.rows:
                    self.state.save(self._checkpoint)
                if announce:
                    announce(self.state.history[-1])
            ending = {"weights": self.state.weights, "baseline": self.baseline}
            return self._ask("report", self.transport.sites, _read_report, **ending)

    def play_round(self) -> Message:
        """One round. Returns its row of the table."""
        state, self._refused = self.state, {}
        random = np.random.default_rng((self.training.seed, self._round))
        decay = descent.decay_for(state.rows)

        updates = self._collect_updates(decay)
        present = list(updates)
        absent = [name for name in state.members if name not in updates]
        replaced = self._replace(absent, decay, random)
        replayed = self._replay([name for name in absent if name not in replaced])
        state.previous = state.weights
        state.weights = state.weights + self._aggregate(updates | replaced | replayed)
        moderated = self._moderate(present, decay, random)

        scores = self._ask("score", self.transport.sites, _read_score, weights=state.weights)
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

    def _ask(
        self, task: str, sites: Collection[str], read: Callable[[Message], Answer], **fields: Any
    ) -> dict[str, Answer]:
        """What ``read`` makes of each reply. A site whose reply is unsound is left out."""
        head = {"task": task, "round": self._round, "schema": self.declaration.hash}
        request = head | {"training": asdict(self.training)} | fields
        sites = [name for name in sites if name not in self._refused]
        replies, answers = self.transport.ask(request, sites) if sites else {}, {}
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
        longest = descent.longest_update(weights, training.steps, training.learning_rate, decay)

        def read(reply: Message) -> Message:
            update = checked_array(reply.get("update"), weights.shape, "Its update")
            if np.linalg.norm(update.astype(float)) > longest:
                raise InputError("Its update is longer than the round's steps can make it.")
            check_number("Its count of rows", reply.get("rows"), 1, 1e12, whole=True)
            return reply

        replies = self._ask("train", members, read, weights=weights, decay=decay)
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

    def _replace(
        self, absent: list[str], decay: float, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """The update of a replacement model for each absent site that has digests."""
        state, held, updates = self.state, self._digests(), {}
        guidance = Guidance(self.declaration.inputs, state.guidance)
        replacer = Replacer(guidance, self.training, decay, random)
        for name in absent:
            member = state.members[name]
            if name in held and member.update is not None:
                if member.absence is None:  # it has just left, so its update was to `previous`
                    member.absence = replacer.absence(state.previous, member.update, held[name])
                updates[name] = replacer.update(state.weights, held[name], member.absence)
                member.absence.rounds += 1
        return updates

    def _replay(self, absent: list[str]) -> dict[str, np.ndarray]:
        """The last update of each absent site without digests, as in MIFA."""
        if self.training.digests == "off":
            return {}
        last = {name: self.state.members[name].update for name in absent}
        return {name: update for name, update in last.items() if update is not None}

    def _aggregate(self, updates: Mapping[str, np.ndarray]) -> np.ndarray:
        """The mean of the updates, weighted by rows."""
        rows = {name: self.state.members[name].rows for name in updates}
        mean, total = np.zeros_like(self.state.weights), sum(rows.values())
        for name, update in updates.items():
            mean += rows[name] / total * update
        return mean

    def _moderate(self, present: list[str], decay: float, random: np.random.Generator) -> bool:
        """Train the aggregate on all digests. Returns whether that step was kept."""
        state, training, held = self.state, self.training, self._digests()
        if not held:
            return False
        guidance = Guidance(self.declaration.inputs, state.guidance)
        rows = np.array([state.members[name].rows for name in held], float)
        count = math.ceil(MODERATOR_SHARE * training.steps) * BATCH
        shares = zip(held.values(), random.multinomial(count, rows / rows.sum()), strict=True)
        parts = [guidance.examples(digests, share, random) for digests, share in shares if share]
        order = random.permutation(count)
        examples = Examples(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))
        rate = MODERATOR_SHARE * training.learning_rate
        candidate = descent.descend(state.weights, examples, rate, decay)
        if training.guidance == "learned":
            state.guidance = guidance.trained(candidate, examples).learned
        # The step is sure to help only where plain digests speak for an absent site.
        doubtful = any(digests.noise for digests in held.values()) or set(held) <= set(present)
        if doubtful and self._gain(candidate, present) <= 0:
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


def _read_score(reply: Any) -> Message:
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
