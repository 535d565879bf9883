"""The base of every result record."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import date
from html import escape
from pathlib import Path
from typing import Any, ClassVar

from stayfit.atomic import write_whole
from stayfit.errors import InputError
from stayfit.report.blocks import Block
from stayfit.report.text import to_markdown, to_terminal

SCHEMA_VERSION = 1


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A frozen record that describes itself in blocks.

    Subclasses are dataclasses with ``repr=False``. Fields that hold an array, or whose name
    starts with an underscore, stay out of the JSON.
    """

    title: ClassVar[str] = "Report"

    def summary(self) -> list[Block]:
        """The few blocks for a terminal."""
        return self.blocks()

    def blocks(self) -> list[Block]:
        """The whole report."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """The record as strict JSON values."""
        return {"schema_version": SCHEMA_VERSION, **_public_fields(self)}

    def to_json(self) -> str:
        """``to_dict`` as text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def to_html(self) -> str:
        """The report as one page that needs no network."""
        from stayfit.report.page import to_html

        return to_html(self.title, self.blocks())

    def to_markdown(self) -> str:
        """The report as Markdown, without its pictures."""
        return to_markdown(self.title, self.blocks())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as ``.html``, ``.json`` or ``.md``, by the suffix of ``path``."""
        writers = {".html": self.to_html, ".json": self.to_json, ".md": self.to_markdown}
        writer = writers.get(Path(path).suffix.lower())
        if writer is None:
            raise InputError(f"Cannot save a report as {path}. End it in .html, .json or .md.")
        write_whole(path, writer().encode())

    def __repr__(self) -> str:
        return to_terminal(self.summary())

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook, and the notebook's out of the page.
        style = "width:100%;height:720px;border:0"
        page = escape(self.to_html())
        return f'<iframe title="{self.title}" sandbox style="{style}" srcdoc="{page}"></iframe>'


def jsonable(value: object) -> Any:
    """A value in strict JSON terms: frames as lists of rows, a model as its ``info``."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    for attribute in ("to_dicts", "tolist"):
        if hasattr(value, attribute):
            return jsonable(getattr(value, attribute)())
    if isinstance(info := getattr(value, "info", None), Mapping):
        return jsonable(info)
    if is_dataclass(value):
        return _public_fields(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def _public_fields(record: Any) -> dict[str, Any]:
    values = {f.name: getattr(record, f.name) for f in fields(record) if f.name[0] != "_"}
    return {name: jsonable(v) for name, v in values.items() if not getattr(v, "ndim", 0)}
