"""A kernel runs whatever becomes of its cache."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import stayfit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

MODULE = """
from stayfit.compiled import kernel

@kernel()
def double(x):
    return 2 * x
"""
CALL = "from doubling import double; print(double(21), len(double.stats.cache_hits))"


def call(folder, before="pass"):
    """The kernel's answer and its cache hits, for a user whose home cannot be written."""
    if not (folder / "doubling.py").exists():
        (folder / "doubling.py").write_text(MODULE)
    nowhere = str(folder / "doubling.py" / "below")
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), nowhere)
    command = [sys.executable, "-B", "-c", f"{before}; {CALL}"]
    run = subprocess.run(
        command, cwd=folder, env=os.environ | homeless, capture_output=True, text=True, check=False
    )
    assert run.stderr == ""
    return run.stdout.split()


def test_a_kernel_runs_where_no_folder_can_be_written(tmp_path):
    (tmp_path / "__pycache__").touch()  # permissions would not stop root
    assert call(tmp_path) == ["42", "0"]


def test_a_full_disk_or_a_damaged_cache_only_costs_a_compilation(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert call(tmp_path, full) == ["42", "0"]
    assert call(tmp_path) == ["42", "0"]
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    assert call(tmp_path) == ["42", "0"]
    assert call(tmp_path) == ["42", "1"]


def test_a_cache_that_names_a_class_that_is_gone_only_costs_a_compilation(tmp_path):
    assert call(tmp_path) == ["42", "0"]
    index = next(tmp_path.rglob("*.nbi"))
    index.write_bytes(pickle.dumps(numba.__version__) + b"cdoubling\nRenamed\n.")
    assert call(tmp_path) == ["42", "0"]
    assert call(tmp_path) == ["42", "1"]


def test_no_kernel_uses_numbas_own_cache():
    sources = Path(stayfit.__file__).parent.rglob("*.py")
    cached = [path.name for path in sources if "cache=True" in path.read_text("utf-8")]
    assert cached == ["compiled.py"]
