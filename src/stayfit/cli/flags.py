"""Flags, made from the records that define each group of keywords."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin

from cyclopts import Group, Parameter, Token

from stayfit.errors import InputError
from stayfit.options import parameters_of

Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]  # as in --protect a b

_PAIRS = " Give NAME=NUMBER, once for each."
_LISTS = {tuple[str, ...]: list[str], tuple[float, ...]: list[float]}
_LISTED = " Repeat the flag, or give several."


def flags[Command: Callable[..., int]](
    *groups: type, without: tuple[str, ...] = ()
) -> Callable[[Command], Command]:
    """Give a command a flag for each keyword of these groups that a shell can express.

    The command's ``**options`` then holds the flags that were given, and only those.
    """

    def decorate(command: Any) -> Any:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        taken = {*without, *(parameter.name for parameter in own)}
        added = [
            _flag(parameter, Group(group.__name__, sort_key=position))
            for position, group in enumerate(groups)
            for parameter in parameters_of(group)
            if parameter.name not in taken and get_args(parameter.annotation)[0] is not object
        ]
        command.__signature__ = signature.replace(parameters=[*own, *added])
        return command

    return decorate


def _flag(parameter: inspect.Parameter, group: Group) -> inspect.Parameter:
    kind, description = get_args(parameter.annotation)[:2]
    settings: dict[str, Any] = {}
    members = get_args(kind) if get_origin(kind) is Union else (kind,)
    origins = [get_origin(member) for member in members]
    if dict in origins:
        settings = {
            "converter": _pairs,
            "consume_multiple": True,
            "n_tokens": -1,
            "accepts_keys": False,
        }
        kind, description = Any, description + _PAIRS
    elif kind in _LISTS:
        kind, description = _LISTS[kind], description + _LISTED
        settings = {"consume_multiple": True}
    elif os.PathLike in origins:
        kind = Path
    elif kind is Any:
        kind = str
    if parameter.default not in (None, (), False):
        description += f" [default: {parameter.default}]"
    flag = Parameter(help=description, group=group, show_default=False, **settings)
    optional = kind if kind is Any else kind | None
    annotation = Annotated[optional, flag]  # ty: ignore[invalid-type-form]
    return parameter.replace(annotation=annotation, default=None)


def _pairs(_: object, tokens: Sequence[Token]) -> float | dict[str, float]:
    """NAME=NUMBER pairs as a dict, or one bare number as itself."""
    try:
        pairs = [str(token.value).rpartition("=") for token in tokens]
        numbers = {name: float(number) for name, _, number in pairs}
    except ValueError as error:
        raise InputError(f"expected NAME=NUMBER ({error})") from error
    whole = {name: int(n) if n % 1 == 0 else n for name, n in numbers.items()}
    return numbers[""] if list(numbers) == [""] else whole
