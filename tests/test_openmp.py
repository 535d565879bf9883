"""LightGBM's threads sleep where stayfit loads it, and the user's environment stays as it was."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
{first}
from stayfit.openmp import threads_sleep
print(threads_sleep(), os.environ.get("OMP_WAIT_POLICY"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads what GNU OpenMP prints")
@pytest.mark.parametrize(("first", "sleeps"), [("", True), ("import lightgbm", False)])
def test_stayfit_knows_whether_the_threads_sleep(first, sleeps):
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(first=first)],
        env=variables | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert run.stdout.split() == [str(sleeps), "None"]
    assert ("GOMP_SPINCOUNT = '0'" in run.stderr) == sleeps
