"""Blocks as one self-contained HTML page."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from stayfit.report import blocks as kinds
from stayfit.report import charts
from stayfit.report.blocks import Block, Figure, Heading, show


def to_html(title: str, blocks: Sequence[Block]) -> str:
    """Render a page, with neighbouring figures side by side."""
    runs = [(figures, [*run]) for figures, run in groupby(blocks, lambda b: isinstance(b, Figure))]
    headings = [block.text for block in blocks if isinstance(block, Heading)]
    return _template().render(title=title, runs=runs, headings=headings)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("stayfit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(show=show)
    # For {% if block is a(kinds.Verdict) %}.
    environment.tests.update(a=lambda block, kind: isinstance(block, kind))
    return environment.get_template("page.html", globals={"charts": charts, "kinds": kinds})
