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


@pytest.mark.parametrize("name", stayfit.__all__)
def test_every_public_signature_can_be_inspected(name):
    public = getattr(stayfit, name)
    members = [f for key, f in vars(public).items() if inspect.isfunction(f) and key[0] != "_"]
    for function in members if inspect.isclass(public) else [public]:
        assert inspect.signature(function).return_annotation is not inspect.Signature.empty


def test_a_type_checker_rejects_wrong_calls_and_accepts_right_ones(tmp_path):
    right = [
        "import stayfit, pathlib, datetime, lightgbm, numpy, pandas, polars, pyarrow",
        "from sklearn.pipeline import Pipeline",
        "from concurrent.futures import ThreadPoolExecutor",
        'stayfit.tune("h.csv", learner=Pipeline([]), executor=ThreadPoolExecutor(), positive=1)',
        'stayfit.refresh("h.csv", target="y", margin=0.1, ignore=["id"], bands=[0.1]).verdict',
        "stayfit.refresh(pandas.DataFrame(), batch=polars.DataFrame(), baseline=Pipeline([]))",
        "stayfit.refresh(pyarrow.table({}), baseline_until=datetime.date.today())",
        'stayfit.tune(pathlib.Path("h.csv"), baseline=lightgbm.Booster())',
        'stayfit.compare("h.csv", baseline=numpy.zeros(3), candidate=[0, 1, 1])',
        'stayfit.compare("h.csv", baseline=polars.Series([0]), candidate=stayfit.load("m"))',
        'stayfit.load("m").predict({"age": 3})',
    ]
    wrong = [
        'stayfit.refresh("h.csv", targt="y")',
        'stayfit.refresh("h.csv", margin="high")',
        "stayfit.refersh",
        'stayfit.refresh(3, target="y")',
        'stayfit.tune("h.csv", baseline=0.5)',
        'stayfit.tune("h.csv", executor=3)',
        'stayfit.tune("h.csv", learner=3)',
        "stayfit.Link(3)",
        'stayfit.load("m").predict(None)',
    ]
    lines = right + wrong
    (tmp_path / "calls.py").write_text("\n".join(lines))
    source = Path(stayfit.__file__).parents[1]
    command = [sys.executable, "-m", "ty", "check", "calls.py", "--output-format=concise"]
    command += [f"--python={sys.prefix}", f"--extra-search-path={source}"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    rejected = {line.split(":")[1] for line in printed.splitlines() if line.startswith("calls.py")}
    assert {lines[int(number) - 1] for number in rejected} == set(wrong), printed
