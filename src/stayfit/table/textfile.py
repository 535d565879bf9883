"""A text file as UTF-8, with its separator, and its rows one at a time."""

import codecs
import csv
import io
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.options import Reading
from stayfit.table.layout import SAMPLE_ROWS, Record

MAX_LINE = 1 << 24  # characters
SEPARATORS = ("\t", ";", ",", "|")  # a tie goes to the one that is rarer inside cells
BLOCK = 1 << 18  # bytes at a time, which stay in the cache


@dataclass(frozen=True)
class TextFile:
    """UTF-8 text. A large file is mapped, not copied, and ``source`` is then its path."""

    name: str
    source: Path | bytes
    content: mmap.mmap | bytes
    separator: str = ","
    first_line: int = 1  # in its file, of which it may be a part

    def blocks(self, start: int = 0, overlap: int = 0) -> Iterator[np.ndarray]:
        """The bytes, a block at a time."""
        codes = np.frombuffer(self.content, np.uint8)
        return (codes[at : at + BLOCK + overlap] for at in range(start, len(codes), BLOCK))

    def count(self, mark: str, start: int) -> int:
        """How often a character occurs from a position on."""
        return sum(int(np.count_nonzero(block == ord(mark))) for block in self.blocks(start))

    def records(self) -> Iterator[Record]:
        """Each row with its line, by Python's reader, which is slow but can place a fault."""
        dialect: dict[str, Any] = {"delimiter": self.separator, "skipinitialspace": True}
        line, spanned = self.first_line, []
        try:
            for cells in csv.reader(self._lines(spanned), **dialect):
                if len(spanned) > 1:  # a stray quote would swallow rows in silence
                    next(csv.reader(spanned, strict=True, **dialect))
                yield line, cells
                line += len(spanned)
                spanned.clear()
        except UnicodeError:
            raise _not_text(self.name) from None
        except csv.Error as error:
            raise InputError(
                f"In {self.name}, line {line:,} opens a quote that is not closed, or has too long "
                f'a cell ({error}). Close the quote, and write a quote inside a cell as "".'
            ) from None

    def _lines(self, taken: list[str]) -> Iterator[str]:
        binary = (
            self.source.open("rb") if isinstance(self.source, Path) else io.BytesIO(self.source)
        )
        with io.TextIOWrapper(binary, "utf-8-sig", newline="") as stream:
            while text := stream.readline(MAX_LINE):
                if len(text) == MAX_LINE:
                    raise InputError(
                        f"{self.name} has a line past the limit of {MAX_LINE:,} characters. "
                        "Check that it is a table."
                    )
                taken.append(text)
                yield text


def open_text(path: Path, reading: Reading) -> TextFile:
    """A file's text and separator, as given or else as found."""
    with path.open("rb") as file:
        if path.stat().st_size > BLOCK:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            text = TextFile(str(path), path.resolve(), mapped)
        else:
            text = TextFile(str(path), content := file.read(), content)
    text = _as_utf8(text, reading.encoding)
    return replace(text, separator=_given_separator(reading) or _find_separator(text))


def text_parts(path: Path, reading: Reading, size: int) -> Iterator[tuple[TextFile, bool]]:
    """A file in parts of whole rows, each with whether it is the last. That one is not short."""
    separator = _given_separator(reading)
    line = 1
    encoding = reading.encoding or _encoding_of(path)
    try:
        with path.open(encoding=encoding, newline="") as stream:
            lines = stream.readlines(size)
            while lines:
                head = "".join(lines[: 2 * SAMPLE_ROWS]).encode()
                separator = separator or _find_separator(TextFile(str(path), head, head))
                lines += _rest_of_row(lines, stream, separator)
                following = stream.readlines(size)
                if sum(map(len, following)) < size:
                    lines, following = lines + following, []
                content = "".join(lines).removeprefix("\ufeff").encode()
                yield TextFile(str(path), content, content, separator, line), not following
                line, lines = line + len(lines), following
    except (LookupError, UnicodeError) as error:
        raise _undecodable(str(path), encoding, error) from None


def _encoding_of(path: Path) -> str:
    """The encoding of a large file, going by its first stretch that is not ASCII."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(BLOCK) + file.readline(MAX_LINE), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
    return _find_encoding(block, str(path))


def _find_encoding(content: mmap.mmap | bytes, name: str) -> str:
    """What a byte order mark says, or else UTF-8 or Windows-1252, whichever fits first."""
    if content[:4] in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if np.frombuffer(content, np.uint8).max(initial=0) < 128:  # ASCII needs no decoding
        return "utf-8"
    for encoding in ("utf-8", "windows-1252"):
        with suppress(UnicodeError):
            str(content, encoding)
            return encoding
    raise _not_text(name)


def _rest_of_row(lines: list[str], stream: Iterator[str], separator: str) -> list[str]:
    """The further lines that close a quoted cell which is open at the end of these."""
    rest: list[str] = []

    def further() -> Iterator[str]:
        for line in stream:
            rest.append(line)
            yield line

    if any('"' in line for line in lines):
        rows = csv.reader(chain(lines, further()), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # reading the part names the fault
            next(row for row in rows if rows.line_num >= len(lines))
    return rest


def _as_utf8(text: TextFile, given: str | None) -> TextFile:
    encoding = given or _find_encoding(text.content, text.name)
    if not given and encoding == "utf-8":
        return text
    try:
        content = str(text.content, encoding).encode()
    except (LookupError, ValueError) as error:
        raise _undecodable(text.name, encoding, error) from None
    return TextFile(text.name, content, content)


def _undecodable(name: str, encoding: str, error: Exception) -> InputError:
    return InputError(f"Cannot read {name} as {encoding}: {error}. Give its --encoding.")


def _not_text(name: str) -> InputError:
    return InputError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Give its --encoding, such as "
        "cp1251, or save it as CSV, Parquet or xlsx."
    )


def _given_separator(reading: Reading) -> str | None:
    separator = "\t" if reading.separator in ("\\t", "tab") else reading.separator
    if separator is not None and not re.fullmatch(r'[^"\r\n\x80-\U0010ffff]', str(separator)):
        raise InputError(f'separator must be one ASCII character or "tab", not {separator!r}.')
    return separator


def _find_separator(text: TextFile) -> str:
    """The separator that splits the most rows into the same number of cells."""
    head = text.content[:BLOCK]
    if head.count(b"\0", 0, 16) > 2:
        raise _not_text(text.name)
    scores = {",": (0, 0)}
    for separator in (mark for mark in SEPARATORS if mark.encode() in head):
        widths = []
        with suppress(InputError):  # the right separator meets the fault again, and reports it
            for _, cells in islice(TextFile("", head, head, separator).records(), SAMPLE_ROWS):
                if cells:
                    widths.append(len(cells))
        for width, rows in Counter(width for width in widths if width > 1).most_common(1):
            if widths[0] == width or (rows > 1 and 3 * rows >= len(widths)):
                scores[separator] = rows, width
    return max((mark for mark in SEPARATORS if mark in scores), key=scores.__getitem__)
