"""Commands on a full disk, and on oversized input under a cap on memory."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import stayfit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

LIMITED = """
import resource, sys
from stayfit.cli import main
resource.setrlimit(getattr(resource, sys.argv[1]), (int(sys.argv[2]),) * 2)
sys.exit(main(sys.argv[3:]))
"""
MEMORY = "RLIMIT_DATA", 1 << 30


def limited(*arguments, stdout=subprocess.PIPE):
    command = [sys.executable, "-B", "-c", LIMITED, *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)


def assert_refused(run, cause):
    assert run.returncode == 2, run.stderr
    assert cause in run.stderr
    assert run.stderr.count("\n") == 1


@pytest.fixture
def inputs(flights, cli):
    rows = flights.sample(2000, seed=0)
    rows.write_csv("rows.csv")
    stayfit.tune(rows, target="late", trials=1).model.save("m.stayfit")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict m.stayfit rows.csv --out s.csv",
        "predict m.stayfit rows.csv --out s.parquet",
        "drift rows.csv rows.csv --target late --out report",
    ],
)
def test_a_write_that_runs_out_of_room_leaves_the_earlier_output(cli, inputs, command):
    assert cli(*command.split()).code == 0
    before = contents()
    assert_refused(limited("RLIMIT_FSIZE", 2000, *command.split(), "--overwrite"), "Cannot write")
    assert contents() == before


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_is_reported(inputs, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with Path("s.csv").open("wb") as out:
        run = limited("RLIMIT_FSIZE", 2000, "predict", "m.stayfit", "rows.csv", stdout=out)
    assert_refused(run, "Cannot write to standard output")


def test_a_zip_that_unpacks_past_the_limit_is_refused_as_a_model_or_a_workbook(inputs):
    with zipfile.ZipFile("big.xlsx", "w") as archive:
        archive.writestr("manifest.json", "{}")
        archive.writestr("xl/sharedStrings.xml", " ")
        archive.filelist[-1].file_size = 3 << 30
    assert_refused(limited(*MEMORY, "predict", "big.xlsx", "rows.csv"), "unpacks to over")
    assert_refused(limited(*MEMORY, "predict", "m.stayfit", "big.xlsx"), "unpacks to more")


@pytest.mark.parametrize(("cells", "cause"), [(10**6, "limit is 20,000"), (10**7, "characters")])
def test_too_many_columns_are_refused(inputs, cells, cause):
    Path("wide.csv").write_text("a," * cells + "\n1\n")
    assert_refused(limited(*MEMORY, "predict", "m.stayfit", "wide.csv"), cause)
