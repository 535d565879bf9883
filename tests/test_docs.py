"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import stayfit
from stayfit.cli import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
DOCTESTED = sorted(path for path in ROOT.glob("src/**/*.py") if ">>> " in path.read_text())


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_python_examples_run(page, cli):
    names = {"__name__": "example"}
    for example in examples(page):
        if "import onnxruntime" in example:
            pytest.importorskip("onnxruntime")
        exec(compile(example, page, "exec"), names)
    assert names["stayfit"] is stayfit


@pytest.mark.parametrize("path", DOCTESTED, ids=lambda path: path.stem)
def test_the_docstring_examples_give_what_they_show(path, cli):
    module = importlib.import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
    assert doctest.testmod(module).failed == 0


def test_every_link_leads_to_a_file():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_anchor_is_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = [
        (page.name, target, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text())
        if anchor not in anchors(page.parent / target if target else page)
    ]
    assert broken == []


def test_every_python_file_that_a_page_names_exists():
    files = [path.as_posix() for path in ROOT.glob("[bset]*/**/*.py")]
    pages = [page for page in PAGES if page.name != "CHANGELOG.md"]
    named = {name for page in pages for name in re.findall(r"`([\w/]+\.py)\b", page.read_text())}
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/reference.md").read_text()
    functions = stayfit.refresh, stayfit.tune, stayfit.compare, stayfit.check_drift
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    wanted = [*stayfit.__all__, *keywords, *(f"stayfit {name}" for name in COMMANDS)]
    assert [name for name in wanted if not re.search(rf"\b{name}\b", reference)] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, cli):
    run = cli(command, "--help")
    assert run.code == 0 and f"Usage: stayfit {command}" in run.out
