"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hdphmt_core.errors import InputError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden temporary path beside `path`, and rename it if the block succeeds.

    The temporary name keeps the extensions, by which libraries choose a format.
    """
    target = Path(path)
    temporary = target.parent / f".partial-{secrets.token_hex(4)}{''.join(target.suffixes[-2:])}"
    try:
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}.") from error
