"""Finding a file's format, by its contents or its name, and listing a folder's pictures."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hdphmt_core import Format, InputError, resolve
from hdphmt_core.errors import Error
from hdphmt_core.runtime.registry import registry


def formats() -> list[Format]:
    """Every format, with plugins' before the built-in ones, whose suffixes they may take."""
    return [resolve(Format, name) for kind, name in registry().entries if kind == "format"][::-1]


def can_write(one: Format) -> bool:
    return type(one).write is not Format.write


def suffixes(*, writable: bool = False) -> str:
    """For messages: the usual suffix of each format."""
    return ", ".join(sorted({one.suffixes[0] for one in formats() if can_write(one) >= writable}))


def named_format(path: Path) -> tuple[Format | None, str]:
    """The format with the longest suffix that ends the name, and the name without that."""
    name = path.name.lower()
    found = [(len(end), one) for one in formats() for end in one.suffixes if name.endswith(end)]
    length, best = max(found, key=lambda pair: pair[0], default=(0, None))
    return best, path.name[: -length or None] if best else path.stem


def reader_for(path: Path) -> Format:
    """The format that the name gives, unless the contents are clearly of another."""
    if not path.stat().st_size and not path.is_dir():
        raise InputError(f"{path} is empty.")
    named = named_format(path)[0]
    if named and (type(named).recognises is Format.recognises or named.recognises(path)):
        return named
    if found := next((one for one in formats() if one.recognises(path)), named):
        return found
    raise InputError(f"{path} is not in a format that can be read: {suffixes()}.")


def writer_for(path: Path) -> Format:
    named = named_format(path)[0]
    if named is None:
        raise InputError(
            f"Cannot tell a format from the name {path}. End it in {suffixes(writable=True)}."
        )
    if not can_write(named):
        raise InputError(f"{path}: {named.name} files are only read. Write a .ome.tif instead.")
    return named


def is_store(path: Path) -> bool:
    """Whether it is a folder that stands for one file, as a Zarr store does."""
    named = named_format(path)[0] if path.is_dir() else None
    return named is not None and named.recognises(path)


def list_images(folder: str | os.PathLike[str], *, recursive: bool = False) -> list[Path]:
    """A folder's pictures, sorted by name. Hidden files and other kinds of file are left out."""
    folder, ends = Path(folder), tuple(end for one in formats() for end in one.suffixes)
    with decoding(folder):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    found = []
    for entry in entries:
        if not entry.is_dir() or is_store(entry):
            found += [entry] if entry.name.lower().endswith(ends) else []
        elif recursive and entry.name != "__MACOSX" and not entry.is_symlink():
            found += list_images(entry, recursive=True)
    return found


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Name the file in whatever a decoder raises: on damaged data they raise nearly anything."""
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"Cannot read {path}: {error}") from error
    except (Error, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"Cannot read {path}: it is damaged or incomplete ({cause}).") from error
