"""Universal Binary JSON as XGBoost writes it. Its arrays need no parsing, unlike those of JSON."""

from struct import Struct
from typing import Any

import numpy as np

_CODES = dict(zip(b"iUIlLdD", "bBhiqfd", strict=True))  # each type of number, as struct names it
_NUMBERS = {marker: Struct(f">{code}") for marker, code in _CODES.items()}
_ARRAYS = {marker: np.dtype(f">{code}") for marker, code in _CODES.items()}
_CONSTANTS = dict(zip(b"TFZ", (True, False, None), strict=True))
_OBJECT, _OBJECT_END, _LIST, _TYPED, _TEXT = b"{}[$S"


def read_ubjson(data: bytes) -> Any:
    """The document, in which a list of numbers of one type is a read-only array."""
    return _value(data, 0)[0]


def _value(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts at a position, and where it ends."""
    marker = data[at]
    if marker == _LIST:
        return _list(data, at + 1)
    if marker == _TEXT:
        return _text(data, at + 1)
    if marker == _OBJECT:
        fields, at = {}, at + 1
        while data[at] != _OBJECT_END:
            key, at = _text(data, at)
            fields[key], at = _value(data, at)
        return fields, at + 1
    return (_CONSTANTS[marker], at + 1) if marker in _CONSTANTS else _number(data, at)


def _number(data: bytes, at: int) -> tuple[Any, int]:
    layout = _NUMBERS[data[at]]
    return layout.unpack_from(data, at + 1)[0], at + 1 + layout.size


def _text(data: bytes, at: int) -> tuple[str, int]:
    length, at = _number(data, at)
    return data[at : at + length].decode(errors="replace"), at + length


def _list(data: bytes, at: int) -> tuple[Any, int]:
    """XGBoost always gives a list's length, after a "#"."""
    if data[at] == _TYPED:
        dtype, (count, at) = _ARRAYS[data[at + 1]], _number(data, at + 3)
        return np.frombuffer(data, dtype, count, at), at + count * dtype.itemsize
    items, (count, at) = [], _number(data, at + 1)
    for _ in range(count):
        item, at = _value(data, at)
        items.append(item)
    return items, at
