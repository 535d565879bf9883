"""Editors and type checkers see every keyword, and reject wrong calls."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import stayfit

FUNCTIONS = [name for name in stayfit.__all__ if hasattr(getattr(stayfit, name), "__wrapped__")]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_typed_keywords_are_those_that_the_function_takes(name):
    function = getattr(stayfit, name)
    own = dict(inspect.signature(function.__wrapped__).parameters)
    (typed,) = get_args(own.pop("options").annotation)
    assert {*own, *typed.__annotations__} == set(inspect.signature(function).parameters)


def test_a_type_checker_rejects_wrong_calls_and_accepts_right_ones(tmp_path):
    lines = [
        "import stayfit",
        'stayfit.refresh("h.csv", target="y", margin=0.1, ignore=["id"], bands=[0.1]).verdict',
        'stayfit.refresh("h.csv", targt="y")',
        'stayfit.refresh("h.csv", margin="high")',
        "stayfit.refersh",
    ]
    (tmp_path / "calls.py").write_text("\n".join(lines))
    source = Path(stayfit.__file__).parents[1]
    command = [sys.executable, "-m", "ty", "check", "calls.py", "--output-format=concise"]
    command += [f"--python={sys.prefix}", f"--extra-search-path={source}"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    rejected = {line.split(":")[1] for line in printed.splitlines() if line.startswith("calls.py")}
    assert rejected == {"3", "4", "5"}, printed
