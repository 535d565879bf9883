"""What every command does around its call: name its inputs, write its folder, print, and exit."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Any, overload

from stayfit.atomic import publish, refuse_existing
from stayfit.errors import InputError
from stayfit.options import Reading, pick
from stayfit.report.result import Result
from stayfit.report.text import printable

if TYPE_CHECKING:
    from stayfit.model.model import Model
    from stayfit.model.scorers import InColumn
    from stayfit.table.table import File

REPORTS = ("report.html", "report.json", "report.md")
CANDIDATE, ACCEPTED = MODELS = ("candidate.stayfit", "model.stayfit")
ABOUT_A_MODEL = ("rules.sql", "values.parquet")  # these are stale once another model takes over
EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where a command's results go."""

    out: Annotated[Path | None, "The folder for the report, and the model if one is made."] = None
    overwrite: Annotated[bool, "Replace stayfit's earlier files there."] = False
    json: Annotated[bool, "Print only the result, as JSON."] = False
    exit_zero: Annotated[bool, "Exit with 0 in place of 3, 4 and 5."] = False
    config: Annotated[Path | None, "A TOML file that gives any of these options."] = None


class Run:
    """One run of a command. Making it checks, before any work, that its output can be written.

    ``options`` is what the command's flags gave, less those of ``Output`` and ``Reading``.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        *inputs: Path | None,
        makes_model: bool = False,
        also_writes: tuple[str, ...] = (),
    ) -> None:
        self.output, self.reading = pick(Output, given), pick(Reading, given)
        own = {field.name for group in (Output, Reading) for field in fields(group)}
        self.options = {k: v for k, v in given.items() if k not in own and v is not None}
        self.owned: tuple[str, ...] = (*also_writes, *REPORTS, *(MODELS if makes_model else ()))
        self.inputs = [path for path in inputs if path is not None]
        self.folder = self.output.out
        if self.folder is None and makes_model:
            self.folder = Path("stayfit-runs", f"{datetime.now():%Y-%m-%d-%H%M%S}-{token_hex(2)}")
        if self.folder is not None:
            if any(path.is_file() for path in (self.folder, *self.folder.parents)):
                raise InputError(f"--out must be a folder, but a file is in the way: {self.folder}")
            nearest = next(filter(Path.exists, (self.folder, *self.folder.absolute().parents)))
            if not os.access(nearest, os.W_OK):
                raise InputError(f"{nearest} cannot be written to. Choose another --out.")
            refuse_existing(
                [self.folder / name for name in self.owned],
                overwrite=self.output.overwrite,
                inputs=self.inputs,
            )

    @overload
    def table(self, path: Path) -> File: ...
    @overload
    def table(self, path: Path | None) -> File | None: ...
    def table(self, path: Path | None) -> File | None:
        """A path as a table, with the flags for reading it."""
        from stayfit.table.table import File

        return None if path is None else File(path, self.reading)

    def finish(
        self,
        result: Result,
        code: int = 0,
        model: Model | None = None,
        extra: Mapping[str, bytes] | None = None,
    ) -> int:
        """Write the folder, print the summary or the JSON, and return the exit code."""
        as_json = result.to_json() if self.folder or self.output.json else ""
        lines = [repr(result), ""]
        if self.folder is not None:
            reports = result.to_html(), as_json, result.to_markdown()
            files = dict(extra or {}) | dict(zip(REPORTS, map(str.encode, reports), strict=True))
            lines.append(f"Report: {printable(str(self.folder / REPORTS[0]))}")
            if model is not None:
                name = CANDIDATE if code else ACCEPTED
                files[name] = model.to_bytes()
                lines.append(f"Model:  {printable(str(self.folder / name))}")
            # A rejected candidate never takes the place of a model that was accepted.
            keeps_model = ACCEPTED not in files and (self.folder / ACCEPTED).exists()
            if keeps_model and ACCEPTED in self.owned:
                lines.append(f"Kept:   {printable(str(self.folder / ACCEPTED))}, of an earlier run")
            replaced = [*files]
            if model is not None and not keeps_model:
                replaced = [*self.owned, *self._stale(self.folder)]
            publish(self.folder, files, owned=replaced, overwrite=self.output.overwrite)
        say(as_json if self.output.json else "\n".join(lines))
        return 0 if self.output.exit_zero else code

    def _stale(self, folder: Path) -> list[str]:
        """What another command wrote about the model that this run replaces."""
        if not any((folder / name).exists() for name in MODELS):
            return []
        read = {path.resolve() for path in self.inputs}
        others = (name for name in ABOUT_A_MODEL if name not in self.owned)
        return [name for name in others if (folder / name).resolve() not in read]


def say(text: str, end: str = "\n") -> None:
    """Print to standard output, even where its encoding lacks some of the characters."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.rstrip().encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def model_or_column(path: Path | None, column: str | None, role: str) -> Path | InColumn | None:
    """What ``--baseline`` or ``--baseline-column`` gave, and likewise for the candidate."""
    from stayfit.model.scorers import InColumn

    if path is not None and column is not None:
        raise InputError(f"Give --{role} or --{role}-column, not both.")
    return path if column is None else InColumn(column)
