"""Files, and sets of files, that appear whole or not at all."""

import ctypes
import os
import secrets
import shutil
import signal
import sys
import threading
import time
from collections.abc import Collection, Generator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from stayfit.errors import InputError, StayfitError, cause_of, quoted

STAGE = ".stayfit-partial-"  # starts the name of anything that is still being written
ABANDONED = 86_400  # seconds after which such a thing can only be left from a killed run
MODEL_SUFFIX = ".stayfit"
_STOPS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # of Linux's renameat2


def write_whole(path: str | os.PathLike[str], content: bytes, *, mode: int = 0o666) -> None:
    """Write a file, replacing any earlier one only once the new one is complete."""
    with whole_file(path, mode=mode) as stage:
        stage.write_bytes(content)


@contextmanager
def whole_file(
    path: str | os.PathLike[str], *, mode: int = 0o666, overwrite: bool = True
) -> Generator[Path]:
    """Yield a scratch path beside ``path``, which takes its place if the block succeeds."""
    path = Path(path).resolve()
    stage = _stage_in(path.parent)
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        stage.touch(mode)
        try:
            yield stage
            _flush(stage)
            with _locked(path.parent):
                if path.exists():
                    refuse_existing([path], overwrite=overwrite)
                    shutil.copymode(path, stage)
                stage.replace(path)
        finally:
            stage.unlink(missing_ok=True)


def refuse_existing(
    paths: Collection[Path], *, overwrite: bool, inputs: Collection[Path] = ()
) -> None:
    """Raise unless everything that is already at ``paths`` may be replaced."""
    existing = [path for path in paths if path.exists()]
    for path in existing:
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input of this run. Choose another --out.")
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file belongs. Choose another --out.")
    if existing and not overwrite:
        folder = existing[0].absolute().parent
        names = quoted(path.name for path in existing)
        raise InputError(
            f"{folder} already holds {names}. Choose another --out, or add --overwrite."
        )


def publish(
    folder: Path, files: Mapping[str, bytes], *, owned: Collection[str], overwrite: bool
) -> None:
    """Put ``files`` into ``folder`` as one set, in place of every file named in ``owned``.

    A folder that holds nothing else is exchanged for a new one in a single step, where the system
    can. Otherwise the files are replaced in turn. Either way two sets never mix, and a folder that
    held a model holds one at every moment.
    """
    folder = folder.resolve()
    with _writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _locked(folder.parent):
            refuse_existing([folder / name for name in owned], overwrite=overwrite)
            whole = _can_swap(folder, owned)
            stage = _stage_in(folder.parent if whole else folder)
            new = stage / "new"
            try:
                new.mkdir(parents=True)
                for name, content in files.items():
                    (new / name).write_bytes(content)
                    _flush(new / name)
                with _signals_deferred():
                    if not folder.exists():
                        new.rename(folder)
                    elif not (whole and _exchange(new, folder)):
                        _replace_in_turn(folder, stage, [*files], owned)
                    shutil.rmtree(stage, ignore_errors=True)
            finally:
                shutil.rmtree(stage, ignore_errors=True)


def _can_swap(folder: Path, owned: Collection[str]) -> bool:
    return not folder.exists() or (
        all(entry.name in owned for entry in folder.iterdir())
        and folder != Path.cwd()
        and not folder.is_mount()
        and os.access(folder.parent, os.W_OK)
    )


def _exchange(new: Path, folder: Path) -> bool:
    """Swap two folders in one step, and say whether the system could."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 is None:
        return False
    shutil.copymode(folder, new)
    return renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0


def _replace_in_turn(folder: Path, stage: Path, names: list[str], owned: Collection[str]) -> None:
    """The old reports leave, the new model takes the old one's place, and its reports arrive."""
    new, old = stage / "new", stage / "old"
    old.mkdir()
    earlier = [name for name in owned if os.path.lexists(folder / name)]
    old_models = [name for name in earlier if name.endswith(MODEL_SUFFIX)]
    new_models = [name for name in names if name.endswith(MODEL_SUFFIX)]
    for name in old_models:
        shutil.copy2(folder / name, old / name, follow_symlinks=False)
    try:
        for name in (name for name in earlier if name not in old_models):
            (folder / name).rename(old / name)
        for name in new_models:
            (new / name).replace(folder / name)
        for name in (name for name in old_models if name not in names):
            (folder / name).unlink()
        for name in (name for name in names if name not in new_models):
            (new / name).replace(folder / name)
    except BaseException:
        for saved in [*old.iterdir()]:
            saved.replace(folder / saved.name)
        for name in (name for name in names if name not in earlier):
            (folder / name).unlink(missing_ok=True)
        raise


@contextmanager
def _signals_deferred() -> Generator[None]:
    """Let the block finish before a request to stop takes effect."""
    numbers = [getattr(signal, name) for name in _STOPS if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # only the main thread may set a handler
    received: list[int] = []
    handlers = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: handler for number, handler in handlers.items() if handler is not None}
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)


def _stage_in(folder: Path) -> Path:
    """A new scratch path, in a folder that is first cleared of abandoned ones."""
    with suppress(OSError):
        for left in folder.glob(f"{STAGE}*"):
            if time.time() - left.lstat().st_mtime > ABANDONED:
                if left.is_dir():
                    shutil.rmtree(left)
                else:
                    left.unlink()
    return folder / f"{STAGE}{secrets.token_hex(6)}"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _writing(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise StayfitError(f"Cannot write {path}: {cause_of(error)}.") from error


@contextmanager
def _locked(folder: Path) -> Generator[None]:
    """Hold a lock on a folder, which the system releases if the process is killed."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
