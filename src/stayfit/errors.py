"""The errors that stayfit raises on purpose, and the wording that they share."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

QUOTED = 300  # characters of another library's message
LISTED = 8  # names that one message spells out; more are counted


class StayfitError(Exception):
    """An expected failure. The message names the cause and the remedy."""


class InputError(StayfitError, ValueError):
    """A file, column, value or option that stayfit cannot use."""


class AmbiguousCell(InputError):
    """A cell that can be read in two ways. Whoever knows its table raises ``explained``."""

    def __init__(self, cell: str, readings: str, remedy: str) -> None:
        super().__init__(f'"{cell}" is ambiguous. {readings} {remedy}')
        self.cell = cell
        self.readings = readings
        self.remedy = remedy

    def row_in(self, cells: Iterable[str | None]) -> int:
        """The first row that holds the cell, padded or not."""
        rows = (row for row, cell in enumerate(cells) if cell and self.cell == cell.strip())
        return next(rows, 0)

    def explained(self, column: str, source: str, place: str, remedy: str = "") -> InputError:
        """The error for the user."""
        return InputError(
            f'Column "{column}" in {source} holds "{self.cell}" {place}, which is ambiguous. '
            f"{self.readings} {remedy or self.remedy}"
        )


class ConstraintError(StayfitError):
    """Constraints that no model found could meet."""


def quoted(names: Iterable[object]) -> str:
    """List names for a message, such as ``"a", "b" and 3 more``."""
    names = [f'"{name}"' for name in names]
    if len(names) > LISTED:
        names = [*names[:LISTED], f"{len(names) - LISTED} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def nearest(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choice of which the name may be a misspelling, if there is one."""
    spelt = {str(choice).casefold(): choice for choice in choices}
    near = get_close_matches(str(name).casefold(), spelt, n=1)
    return f'Did you mean "{spelt[near[0]]}"?' if near else ""


def suggestion(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest of the choices, or else lists them."""
    choices = list(choices)
    return nearest(name, choices) or f"Choose from {quoted(dict.fromkeys(choices))}."


def cause_of(error: BaseException) -> str:
    """The start of another library's or the system's message, to quote in one of ours."""
    message = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return message.strip().partition("\n")[0][:300].rstrip(".")


def first_line(error: Exception) -> str:
    """The start of another library's message, to be quoted in one of stayfit's."""
    return str(error).strip().partition("\n")[0][:QUOTED]


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras provides."""
    try:
        return import_module(module)
    except ImportError as error:
        if module == "onnxruntime" and sys.version_info >= (3, 15):
            raise StayfitError(
                "This needs onnxruntime. Run pip install onnxruntime, on Python 3.14 if it has no "
                "build for yours."
            ) from error
        raise StayfitError(
            f'This needs {module}, from the "{extra}" extra. '
            f'In a checkout of stayfit, run: pip install ".[{extra}]"'
        ) from error
