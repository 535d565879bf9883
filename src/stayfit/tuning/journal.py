"""The journal: a line of JSON for each finished trial, from which a killed search resumes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stayfit.atomic import write_whole
from stayfit.errors import InputError, StayfitError
from stayfit.report.result import jsonable

FORMAT = "stayfit journal 2"


@dataclass(frozen=True)
class Journal:
    """The file, and a fingerprint of the data and options that it belongs to."""

    path: Path
    fingerprint: str

    def resume(self) -> list[dict[str, Any]]:
        """The trials so far. A line that a kill cut short is removed."""
        head = json.dumps({"format": FORMAT, "fingerprint": self.fingerprint}).encode()
        try:
            content = self.path.read_bytes() if self.path.exists() else b""
            first, *lines, rest = (content or head + b"\n").split(b"\n")
            if not json.loads(first)["format"].startswith("stayfit journal"):
                raise ValueError(first)
            records = [dict(json.loads(line)) for line in lines]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{self.path} is not a stayfit journal. Name a new file.") from error
        if first != head:
            raise InputError(
                f"The journal {self.path} is from a search on other data, with other options or "
                "by another release. Name a new file, or delete that one."
            )
        if rest or not content:
            write_whole(self.path, b"\n".join([head, *lines, b""]))
        # Two runs may have shared the file, so each trial counts once.
        return [record for _, record in sorted({r["trial"]: r for r in reversed(records)}.items())]

    def append(self, record: dict[str, Any]) -> None:
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(jsonable(record)) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise StayfitError(f"Cannot write {self.path}: {error.strerror}.") from error
