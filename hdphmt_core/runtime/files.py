"""Writing a file or a folder whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from hdphmt_core.errors import InputError

_protected: ContextVar[tuple[Path, ...]] = ContextVar("hdphmt_protected", default=())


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
    hidden = target.parent / f".partial-{secrets.token_hex(4)}"
    try:
        try:
            # What replaces a private file must not be readable while it is written.
            hidden.mkdir(0o700 if os.name == "posix" else 0o777)
            yield (written := hidden / target.name)
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            _move(written, target)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from error


def _move(written: Path, target: Path) -> None:
    if target in _protected.get():
        try:
            # Both fail if the name is taken, and unlike a hard link they work on any file system.
            if written.is_dir():
                written.rename(target)
            else:
                target.touch(exist_ok=False)
                written.replace(target)
        except OSError:
            if not os.path.lexists(target) or not written.exists():
                raise
            raise InputError(
                f"{target} was written by something else meanwhile, and is left as it is. "
                "Give --overwrite to replace it."
            ) from None
        return
    with suppress(OSError):  # There is nothing to replace, or the file system has no modes.
        old = target.stat()
        for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
            with suppress(PermissionError):
                os.chown(written, owner, old.st_gid)
        shutil.copymode(target, written)
    if not (written.is_dir() and target.is_dir()):
        written.replace(target)
        return
    aside = written.with_name(f"replaced-{written.name}")
    try:
        target.rename(aside)
        written.rename(target)
    finally:
        if not os.path.lexists(target):
            aside.rename(target)
