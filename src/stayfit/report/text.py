"""Blocks as text: for a terminal, and as Markdown."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len

from stayfit.report.blocks import (
    Bars,
    Block,
    Code,
    Facts,
    Grid,
    Heading,
    Text,
    Tree,
    Verdict,
    show,
)

WIDTH = 92
# Control characters, and those that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# What Markdown reads as markup, and what makes GitHub link an address or notify a person.
_MARKUP = re.compile(r"[\\`*_\[\]<>|#~&$!]|^[-+=]|:(?=//)|(?<=www)\.")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that none reaches a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def to_terminal(blocks: Sequence[Block]) -> str:
    """Plain text. Histograms and plots are left out."""
    return "\n\n".join(filter(None, map(_terminal_block, blocks)))


def to_markdown(title: str, blocks: Sequence[Block]) -> str:
    """Markdown in which users' text stays text. Histograms and plots are left out."""
    return "\n\n".join(filter(None, [f"# {title}", *map(_markdown_block, blocks)])) + "\n"


def _terminal_block(block: Block) -> str:
    match block:
        case Verdict():
            parts = block.headline, block.detail, block.advice and f"Next: {block.advice}"
            return "\n".join(_wrap(part) for part in parts if part)
        case Heading() | Text():
            return _wrap(block.text)
        case Code():
            return "\n".join(f"  {printable(line)}" for line in block.text.splitlines())
        case Facts():
            return _wrap(" · ".join(f"{k}: {show(v)}" for k, v in block.figures.items()))
        case Grid():
            return _terminal_grid(block)
        case Bars():
            return _terminal_grid(_bars_as_grid(block))
        case Tree():
            return "\n".join(_outline(block, printable))
    return ""


def _terminal_grid(grid: Grid) -> str:
    if not grid.rows:
        return ""
    rows = [[printable(cell) for cell in row] for row in (grid.headings, *grid.cells)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    numeric = grid.numeric
    lines = ["  ".join(map(_padded, row, widths, numeric, strict=True)).rstrip() for row in rows]
    return "\n".join(filter(None, [printable(grid.title), *lines, grid.remainder]))


def _padded(cell: str, width: int, to_the_right: bool) -> str:
    spaces = " " * (width - cell_len(cell))
    return spaces + cell if to_the_right else cell + spaces


def _markdown_block(block: Block) -> str:
    match block:
        case Verdict():
            advice = block.advice and f"**Next:** {_escape(block.advice)}"
            parts = f"**{_escape(block.headline)}**", _escape(block.detail), advice
            return "\n\n".join(filter(None, parts))
        case Heading():
            return f"## {_escape(block.text)}"
        case Text():
            return ("> " if block.tone == "warning" else "") + _escape(block.text)
        case Code():
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", block.text))))
            return "\n".join([fence, *map(printable, block.text.splitlines()), fence])
        case Facts():
            return _markdown_grid(Grid([block.figures]))
        case Grid():
            return _markdown_grid(block)
        case Bars():
            return _markdown_grid(_bars_as_grid(block))
        case Tree():
            return "\n".join(_outline(block, _escape))
    return ""


def _markdown_grid(grid: Grid) -> str:
    if not grid.rows:
        return ""
    rule = ["---:" if numeric else "---" for numeric in grid.numeric]
    head, *body = ([_escape(cell) for cell in row] for row in (grid.headings, *grid.cells))
    table = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
    title = grid.title and f"**{_escape(grid.title)}**"
    return "\n\n".join(filter(None, [title, table, grid.remainder]))


def _bars_as_grid(bars: Bars) -> Grid:
    rows = [
        {"": label} | {name: float(values[index]) for name, values in bars.series.items()}
        for index, label in enumerate(bars.labels)
    ]
    return Grid(rows, bars.title, percent=list(bars.series) if bars.percent else ())


def _outline(tree: Tree, clean: Callable[[str], str], depth: int = 0) -> Iterator[str]:
    yield f"{'  ' * depth}- {clean(tree.label)}" + (tree.note and f": {clean(tree.note)}")
    for branch in tree.branches:
        yield from _outline(branch, clean, depth + 1)


def _wrap(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    return _LIST_NUMBER.sub(r"\g<0>\\", escaped).replace("@", "@\u2060")
