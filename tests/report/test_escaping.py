"""Users' names and values stay text, wherever a report goes."""

import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from stayfit.report import blocks
from stayfit.report.page import to_html
from stayfit.report.text import to_markdown, to_terminal

NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</text></svg><b>",
    "{{ 7 * 7 }} &amp; $x$",
    "[a](javascript:alert(1)) ![b](x) <http://example.com>",
    "a | b \\| c \\",
    "**bold** _em_ `code` ~~gone~~",
    "```",
    "# heading",
    "- item",
    "12. item",
    "> quote",
    "---",
    "one\n\n# two\r\n",
    "\x1b[2J\x1b]0;title\x07\x9b\u202e",
    "東京 Ünï",
]


def every_block(name):
    series = {name: [1.0, 2.0], "other": [2.0, 1.0]}
    traces = [blocks.Trace(name, [0, 1], [0, 1]), blocks.Trace("other", [0, 1], [1, 0])]
    return [
        blocks.Verdict("pass", name, name, name),
        blocks.Heading(name),
        blocks.Text(name),
        blocks.Text(name, "warning"),
        blocks.Code(name),
        blocks.Facts({name: name}),
        blocks.Grid([{name: name, "other": 1}], name),
        blocks.Bars(name, [name, "other"], series, caption=name),
        blocks.Histogram(name, [name, "other"], series, name),
        blocks.Plot(name, name, name, traces, caption=name),
        blocks.Heat([name], {name: [0.5]}, {name: [False]}, {name: name}, name),
        blocks.Tree(name, name, [blocks.Tree(name)]),
    ]


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [key for key, _ in attributes if key != "class"]))

    def handle_data(self, data):
        self.text += data


def from_markdown(name):
    renderer = MarkdownIt().enable(["table", "strikethrough"])
    return Parsed(renderer.render(to_markdown("Report", every_block(name))))


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_adds_no_element_or_attribute_to_a_page(name):
    page = Parsed(to_html("Report", every_block(name)))
    assert page.tags == Parsed(to_html("Report", every_block("plain"))).tags
    assert name in page.text


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_adds_no_markup_to_markdown(name):
    page, plain = from_markdown(name), from_markdown("plain")
    assert page.tags == plain.tags
    assert not name.isprintable() or page.text == plain.text.replace("plain", name)


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_sends_no_control_character_to_a_terminal(name):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", to_terminal(every_block(name)))


def test_an_error_message_sends_no_control_character_to_a_terminal(cli, tmp_path):
    (tmp_path / "t.csv").write_text("a\x1b[2J,b\n1,2\n")
    run = cli("drift", "t.csv", "t.csv", "--target", "zzz")
    assert run.code == 2
    assert "a\\x1b[2J" in run.err
