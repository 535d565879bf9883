"""What passes between the moderator and a site: JSON values and arrays of floats, never code."""

import base64
import hashlib
import json
from collections.abc import Collection
from typing import Any, Protocol

import numpy as np

from stayfit.errors import InputError

type Message = dict[str, Any]
MAX_REASON = 500  # characters of another party's text that are kept


class Transport(Protocol):
    """How the moderator reaches its sites."""

    sites: list[str]

    def begin(self, round_number: int) -> None:
        """Return when the round may start."""

    def ask(self, request: Message, sites: Collection[str]) -> dict[str, Message]:
        """Send a request to some sites, and return the replies of those that answer."""


def to_bytes(message: Message, indent: int | None = None) -> bytes:
    """A message, a ledger or a checkpoint as JSON."""
    return json.dumps(message, default=_store, indent=indent).encode()


def from_bytes(content: bytes) -> Message:
    """The reverse of ``to_bytes``. Raises ValueError on anything else."""
    try:
        message = json.loads(content, object_hook=_restore)
    except (TypeError, KeyError, RecursionError) as error:
        raise ValueError("an array is malformed") from error
    if not isinstance(message, dict):
        raise ValueError("it is no JSON object")
    return message


def fingerprint(message: Message) -> str:
    """A short hash of a message."""
    return hashlib.sha256(to_bytes(message)).hexdigest()[:32]


def checked_array(value: object, shape: tuple[int, ...], what: str) -> np.ndarray:
    """An array from another party, unless it has the wrong shape or is not finite."""
    if not isinstance(value, np.ndarray) or value.shape != shape:
        found = f"the shape {value.shape}" if isinstance(value, np.ndarray) else "no array"
        raise InputError(f"{what} has {found}, where the shape {shape} is expected.")
    if not np.isfinite(value).all():
        raise InputError(f"{what} holds values that are not finite.")
    return value


def _store(array: np.ndarray) -> Message:
    return {
        "shape": array.shape,
        "$floats": base64.b64encode(array.astype("<f4").tobytes()).decode(),
    }


def _restore(value: Message) -> Message | np.ndarray:
    if "$floats" not in value:
        return value
    floats = np.frombuffer(base64.b64decode(value["$floats"]), "<f4")
    return floats.reshape(value["shape"]).astype(np.float32)
