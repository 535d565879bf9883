"""All that the moderator knows between rounds, and its checkpoint."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from stayfit.atomic import write_whole
from stayfit.errors import InputError, quoted
from stayfit.federation.declaration import Declaration
from stayfit.federation.descent import LEAST_DECAY
from stayfit.federation.digests import Digests, checked_digests
from stayfit.federation.messages import Message, from_bytes, to_bytes
from stayfit.federation.replacement import Absence
from stayfit.federation.site import NO_DIGESTS


@dataclass(eq=False)
class Member:
    """What the moderator keeps of one site."""

    rows: int = 0  # 0 until the site has sent an update
    rounds_present: int = 0
    update: np.ndarray | None = None  # its last, which is replayed if it has no digests
    absence: Absence | None = None  # while a replacement model trains in its place
    offer: str = NO_DIGESTS
    digests: Digests | None = None
    epsilon: float | None = 0.0
    refused: str | None = None  # the last reason


@dataclass(eq=False)
class State:
    """``run`` holds what must be equal for a checkpoint to be resumed."""

    run: Message
    weights: np.ndarray
    previous: np.ndarray  # the weights that the last round began with
    guidance: np.ndarray  # what the generator of synthetic rows has learnt
    members: dict[str, Member]
    velocity: np.ndarray  # the moderator's momentum
    average: np.ndarray  # a running average of the weights
    best: np.ndarray  # the best average so far, which is delivered
    decay: float = LEAST_DECAY
    history: list[Message] = field(default_factory=list)

    @property
    def rows(self) -> int:
        """The training rows of all sites that have sent an update."""
        return sum(member.rows for member in self.members.values())

    def save(self, path: Path) -> None:
        members = [asdict(member) for member in self.members.values()]
        write_whole(path, to_bytes(vars(self) | {"members": members}), mode=0o600)

    def resumed(self, path: Path, declaration: Declaration) -> State:
        """The state in a checkpoint of this run, or this state if there is no file."""
        if not path.exists():
            return self
        try:
            stored = from_bytes(path.read_bytes())
            if "velocity" not in stored:
                _upgrade(stored, self.run, declaration)
            changed = [key for key, value in self.run.items() if stored["run"][key] != value]
            if not changed:
                members = [_member(fields, declaration) for fields in stored.pop("members")]
                return State(**stored, members=dict(zip(self.members, members, strict=True)))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged or no checkpoint. Name another file, or delete it."
            ) from error
        raise InputError(
            f"The checkpoint {path} is from a run that differs in {quoted(changed)}. "
            "Give the same again to resume it, or delete it to start afresh."
        )


def checkpoint_schema(path: Path, derived: Declaration) -> Declaration:
    """A derived schema, without the fields that the release which wrote a checkpoint lacked."""
    try:
        stored = from_bytes(path.read_bytes())["run"]["schema"]
    except OSError, ValueError, KeyError, TypeError:  # resuming reports a damaged file
        return derived
    no_zones = tuple(replace(column, zone=None) for column in derived.columns)
    no_knots = tuple(replace(column, knots=(), size=0.0) for column in no_zones)
    earlier = (replace(derived, columns=columns) for columns in (no_zones, no_knots))
    return next((schema for schema in earlier if schema.hash == stored), derived)


def _upgrade(stored: Message, run: Message, declaration: Declaration) -> None:
    """Bring a checkpoint of a network without bins, which had no momentum, to today's form."""
    widened = declaration.architecture.widened
    seed = stored["run"]["seed"]
    stored["run"]["mix"] = "class"
    if stored["run"]["steps"] == 20 and run["steps"] is None:  # its default
        stored["run"]["steps"] = None
    for name in ("weights", "previous"):
        stored[name] = widened(stored[name], seed)
    stored |= {"average": stored["weights"], "best": stored["weights"]}
    stored["velocity"] = np.zeros_like(stored["weights"])
    for member in stored["members"]:
        if member["update"] is not None:
            member["update"] = widened(member["update"])
        if absence := member["absence"]:
            absence["model"] = widened(absence["model"], seed)
            absence["correction"] = widened(absence["correction"])


def _member(fields: Message, declaration: Declaration) -> Member:
    fields["digests"] = fields["digests"] and checked_digests(fields["digests"], declaration)
    fields["absence"] = fields["absence"] and Absence(**fields["absence"])
    return Member(**fields)
