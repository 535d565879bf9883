"""Files, and sets of files, that appear whole or not at all."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Collection, Generator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from stayfit.errors import InputError, StayfitError, quoted

STAGE = ".stayfit-partial-"  # starts the name of anything that is still being written
ABANDONED = 86_400  # seconds after which such a thing can only be left from a killed run


def write_whole(path: str | os.PathLike[str], content: bytes, *, mode: int = 0o666) -> None:
    """Write a file, replacing any earlier one only once the new one is complete."""
    with whole_file(path, mode=mode) as stage:
        stage.write_bytes(content)


@contextmanager
def whole_file(
    path: str | os.PathLike[str], *, mode: int = 0o666, overwrite: bool = True
) -> Generator[Path, None, None]:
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
        folder, names = existing[0].absolute().parent, quoted(path.name for path in existing)
        raise InputError(
            f"{folder} already holds {names}. Choose another --out, or add --overwrite."
        )


def publish(
    folder: Path, files: Mapping[str, bytes], *, owned: Collection[str], overwrite: bool
) -> None:
    """Put ``files`` into ``folder`` as one set, in place of every file named in ``owned``.

    A folder that holds nothing else is swapped by renaming. Beside other files, the old set
    leaves last name first and the new one arrives in order, so two sets never mix and the last
    name in ``owned`` and ``files``, the model, is only ever there with the rest.
    """
    folder = folder.resolve()
    with _writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _locked(folder.parent):
            refuse_existing([folder / name for name in owned], overwrite=overwrite)
            swap = _can_swap(folder, owned)
            stage = _stage_in(folder.parent if swap else folder)
            new, old = stage / "new", stage / "old"
            try:
                new.mkdir(parents=True)
                for name, content in files.items():
                    (new / name).write_bytes(content)
                    _flush(new / name)
                if swap and folder.exists():
                    shutil.copymode(folder, new)
                if swap:
                    _rename_all([(folder, old), (new, folder)])
                else:
                    old.mkdir()
                    leaving = [(folder / name, old / name) for name in reversed([*owned])]
                    _rename_all(leaving + [(new / name, folder / name) for name in files])
            finally:
                shutil.rmtree(stage, ignore_errors=True)


def _can_swap(folder: Path, owned: Collection[str]) -> bool:
    return not folder.exists() or (
        all(entry.name in owned for entry in folder.iterdir())
        and folder != Path.cwd()
        and not folder.is_mount()
        and os.access(folder.parent, os.W_OK)
    )


def _rename_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename each source that exists, and undo them all if one fails."""
    done: list[tuple[Path, Path]] = []
    try:
        for source, destination in moves:
            if os.path.lexists(source):
                source.rename(destination)
                done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise


def _stage_in(folder: Path) -> Path:
    """A new scratch path, in a folder that is first cleared of abandoned ones."""
    with suppress(OSError):
        for left in folder.glob(f"{STAGE}*"):
            if time.time() - left.lstat().st_mtime > ABANDONED:
                (shutil.rmtree if left.is_dir() else os.unlink)(left)
    return folder / f"{STAGE}{secrets.token_hex(6)}"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _writing(path: Path) -> Generator[None, None, None]:
    try:
        yield
    except OSError as error:
        raise StayfitError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _locked(folder: Path) -> Generator[None, None, None]:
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
