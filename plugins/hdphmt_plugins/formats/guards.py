"""What every format checks: its library, what a file declares, and users' text."""

import gzip
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from hdphmt_core import InputError, Series

# Height x width x channels of one plane: a 350-megapixel colour photograph fits.
MAX_PLANE_VALUES = 2**30
MAX_PLANES = 10**7
_MAX_SPARSE_VALUES = 2**28
_MIN_FILLED_SHARE = 0.001
# A spreadsheet runs a cell that starts with one of these, even after white space.
FORMULA_STARTS = ("=", "+", "-", "@")


def library(name: str) -> Any:
    """Import a library of the `formats` extra."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this format needs the library {name.split('.')[0]}. "
            'Install it with: pip install "hdphmt[formats]"'
        ) from error


def starts_with(path: Path, *signatures: bytes, at: int = 0) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(at)
        return file.read(16).startswith(signatures)


def check_size(path: Path, plane_shape: Sequence[int], planes: int = 1) -> None:
    """Refuse, from the header's figures alone, what is empty or too large to decode."""
    size = " x ".join(map(str, plane_shape))
    if math.prod(plane_shape) > MAX_PLANE_VALUES:
        raise InputError(
            f"{path} declares a picture of {size} values, over the limit of "
            f"{MAX_PLANE_VALUES:,}. If that is its true size, split it into parts."
        )
    if planes > MAX_PLANES:
        raise InputError(f"{path} declares {planes:,} planes, over the limit of {MAX_PLANES:,}.")
    if min(*plane_shape, planes) < 1:
        raise InputError(f"{path} holds no pixels.")


def check_filled(name: str, shape: Sequence[int], filled_share: Callable[[], float]) -> None:
    """Refuse a large chunked array that is nearly all absent: its chunks would read as blank."""
    if math.prod(shape) > _MAX_SPARSE_VALUES and filled_share() < _MIN_FILLED_SHARE:
        raise InputError(
            f"{name or 'its array'} declares the shape {tuple(shape)}, and under "
            f"{_MIN_FILLED_SHARE:.1%} of that is stored. It is damaged or incomplete."
        )


def only(path: Path, series: Sequence[Series], format_name: str) -> Series:
    """The series of a format that holds just one."""
    if len(series) > 1:
        raise InputError(
            f"{path}: {format_name} cannot hold {len(series)} separate images. "
            "Write a .tif instead, or choose one with --dataset."
        )
    return series[0]


def opened(path: Path, mode: str) -> Any:
    """Open a file, through gzip if its name says so; undated, so that equal results are equal."""
    is_packed = path.suffix.lower() == ".gz"
    return gzip.GzipFile(path, mode, mtime=0) if is_packed else path.open(mode)


def unpacked(path: Path, resources: ExitStack) -> Path | Callable[[], IO[bytes]]:
    """The file for a `Mapped`. A compressed one is unpacked on first use, as it cannot seek."""

    def unpack() -> IO[bytes]:
        copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with opened(path, "rb") as file:
            shutil.copyfileobj(file, copy)
        copy.flush()
        return copy

    return unpack if path.suffix.lower() == ".gz" else path


def inert(text: str, prefix: str = "'") -> str:
    """Users' text for a CSV file, kept from running as a formula."""
    return prefix + text if text.lstrip().startswith(FORMULA_STARTS) else text
