"""Writing a file or a folder whole or not at all, and reading arrays on any thread."""

import hashlib
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.errors import InputError

_protected: ContextVar[tuple[Path, ...]] = ContextVar("hdphmt_protected", default=())
# NumPy parses headers with `ast`, which two threads cannot use at once before Python 3.11.8.
NUMPY_HEADERS = threading.Lock()


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Every array of an .npz file."""
    with NUMPY_HEADERS, Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return dict(arrays)


@contextmanager
def not_replacing(*paths: Path) -> Iterator[None]:
    """Within the block, `atomic_write` refuses these paths if they exist when it comes to rename.

    A check before the work is not enough, since another process may write there meanwhile.
    """
    token = _protected.set((*_protected.get(), *(path.absolute() for path in paths)))
    try:
        yield
    finally:
        _protected.reset(token)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder, and move it to `path` on success.

    It has the same name, in a hidden folder beside `path`. What it replaces gives it its
    permissions. A folder replaces a folder with all that is in it.
    """
    target = Path(path).absolute()
    hidden = target.parent / f"{_prefix(target)}{secrets.token_hex(4)}"
    try:
        try:
            # What replaces a private file must not be readable while it is written.
            hidden.mkdir(0o700 if os.name == "posix" else 0o777)
            for part in ("new", "old"):
                (hidden / part).mkdir()
            yield (written := hidden / "new" / target.name)
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            (hidden / "old").stat()  # fails if another process has cleared the folder meanwhile
            _move(written, target, hidden / "old" / target.name)
        finally:
            _put_back(hidden)
            shutil.rmtree(hidden, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from error


def recover(folder: Path) -> list[Path]:
    """Put back any folder that a killed process was replacing, and list what such runs left."""
    left = list(folder.glob(".partial-*-*"))
    for hidden in left:
        _put_back(hidden)
    return left


def clear(left: list[Path], target: Path) -> None:
    """Remove those of `recover`'s folders that were for this target."""
    for hidden in left:
        if hidden.name.startswith(_prefix(target)):
            with suppress(OSError):  # renamed first, in case its process is still writing
                shutil.rmtree(hidden.rename(f"{hidden}x"))


def _prefix(target: Path) -> str:
    return f".partial-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}-"


def _put_back(hidden: Path) -> None:
    for old in hidden.glob("old/*"):
        if any(hidden.glob("new/*")) and not os.path.lexists(hidden.parent / old.name):
            old.rename(hidden.parent / old.name)


def _move(written: Path, target: Path, aside: Path) -> None:
    if target in _protected.get() and os.path.lexists(target):
        raise InputError(
            f"{target} was written by something else meanwhile, and is left as it is. "
            "Give --overwrite to replace it."
        )
    with suppress(OSError):  # There is nothing to replace, or the file system has no modes.
        old = target.stat()
        for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
            with suppress(PermissionError):
                os.chown(written, owner, old.st_gid)
        shutil.copymode(target, written)
    if written.is_dir() and target.is_dir():
        target.rename(aside)
    written.replace(target)
