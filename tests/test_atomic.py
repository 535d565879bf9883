import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from stayfit import InputError, StayfitError
from stayfit.atomic import ABANDONED, STAGE, publish, write_whole

OWNED = ("report.html", "report.json", "model.stayfit")
OLD, NEW = dict.fromkeys(OWNED, b"old"), dict.fromkeys(OWNED, b"new")

# Python announces each call to the file system, so a hook can strike just before any one of them.
STRIKE = f"""
import os, signal, sys
from pathlib import Path
from stayfit import StayfitError
from stayfit.atomic import publish, write_whole
fault, writer, left, folder = *sys.argv[1:3], int(sys.argv[3]), Path(sys.argv[4])
def strike(event, arguments):
    global left
    if event in ("open", "os.rename", "os.mkdir", "os.chmod") or (
        fault != "full" and event in ("os.remove", "os.rmdir")
    ):
        left -= 1
        if left == 0 and fault != "full":
            os.kill(os.getpid(), getattr(signal, "SIG" + fault.upper()))
        elif left == 0:
            raise OSError({errno.ENOSPC}, "No space left on device")
sys.addaudithook(strike)
try:
    if writer == "file":
        write_whole(folder / "model.stayfit", b"new")
    else:
        publish(folder, {NEW}, owned={OWNED}, overwrite=True)
except StayfitError:
    os._exit(2)
except KeyboardInterrupt:
    os._exit(130)
os._exit(0 if left > 0 else 5)
"""
CODES = {"kill": [-9], "term": [-15], "int": [130], "full": [2, 5]}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and folder locks")


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def strikes(tmp_path, fault, writer, before):
    """The exit code and the folder after a fault at each point in turn."""
    for point in count(1):
        folder = tmp_path / str(point) / "out"
        folder.mkdir(parents=True)
        for name, content in before.items():
            (folder / name).write_bytes(content)
        command = [sys.executable, "-c", STRIKE, fault, writer, str(point), folder]
        code = subprocess.run(command, check=False).returncode
        if code == 0:
            assert point > 3
            return
        assert code in CODES[fault]
        yield code, folder


@posix
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_file_is_the_old_one_or_the_new_one_after_any_fault(tmp_path, fault):
    for _, folder in strikes(tmp_path, fault, "file", OLD):
        assert visible(folder) in (OLD, OLD | {"model.stayfit": b"new"})


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's exchange of two folders")
def test_a_killed_run_leaves_its_own_folder_whole(tmp_path):
    for _, folder in strikes(tmp_path, "kill", "set", OLD):
        assert visible(folder) in (OLD, NEW)
        publish(folder, NEW, owned=OWNED, overwrite=True)
        assert visible(folder) == NEW


@posix
def test_a_killed_run_beside_other_files_leaves_a_model_and_no_mix(tmp_path):
    for _, folder in strikes(tmp_path, "kill", "set", OLD | {"notes.txt": b"mine"}):
        files = visible(folder)
        assert files.pop("notes.txt") == b"mine"
        assert len(set(files.values())) <= 1
        assert "model.stayfit" in files


@posix
@pytest.mark.parametrize("fault", ["int", "term"])
def test_a_request_to_stop_leaves_a_whole_set(tmp_path, fault):
    mine = {"notes.txt": b"mine"}
    for _, folder in strikes(tmp_path, fault, "set", OLD | mine):
        assert visible(folder) in (OLD | mine, NEW | mine)


@posix
@pytest.mark.parametrize("others", [{}, {"notes.txt": b"mine"}])
def test_a_full_disk_leaves_the_earlier_set(tmp_path, others):
    for code, folder in strikes(tmp_path, "full", "set", OLD | others):
        assert visible(folder) == (OLD if code == 2 else NEW) | others


@posix
@pytest.mark.parametrize("overwrite", [False, True])
def test_runs_aimed_at_one_folder_do_not_mix(tmp_path, overwrite):
    def run(number):
        files = dict.fromkeys(OWNED, b"%d" % number)
        try:
            publish(tmp_path / "out", files, owned=OWNED, overwrite=overwrite)
        except InputError:
            return None
        return files

    with ThreadPoolExecutor(8) as pool:
        written = list(filter(None, pool.map(run, range(24))))
    assert len(written) == (24 if overwrite else 1)
    assert visible(tmp_path / "out") in written


def test_what_a_killed_run_left_is_cleared_once_it_is_old(tmp_path):
    old, recent = tmp_path / f"{STAGE}old", tmp_path / f"{STAGE}recent"
    (old / "new").mkdir(parents=True)
    recent.touch()
    os.utime(old, (old.stat().st_mtime - 2 * ABANDONED,) * 2)
    write_whole(tmp_path / "file", b"")
    assert set(tmp_path.iterdir()) == {recent, tmp_path / "file"}


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StayfitError, match=r"Cannot write .*below"):
        write_whole(Path(tmp_path, "file", "below"), b"")
