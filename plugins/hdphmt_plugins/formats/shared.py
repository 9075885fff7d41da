"""What formats share: the names and units of metadata, and the checks of files and of text."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from hdphmt_core import InputError, Series

PIXEL_SIZE = "pixel size"  # by axis letter, in micrometres and seconds
CHANNEL_NAMES = "channel names"
WAVELENGTHS = "wavelengths"  # of each channel's emission, in micrometres
APERTURE = "numerical aperture"
IMMERSION = "refractive index"
ICC_PROFILE = "ICC profile"
EXIF = "EXIF"
XMP = "XMP"
HISTORY = "history"
# A name that ends so is true of the picture's values, and not of their deviations.
DISPLAY_RANGE = "display range"

# A name that starts with "_" is never reported as lost.
GRID = "_grid"  # the name of a space, and the matrix that takes the indices (X, Y, Z, 1) into it
PATIENT = "patient"  # NIfTI's space
VERIFY = "_verify"  # refuses a series that is incomplete, or gives the other files that hold it
DEVIATIONS = "_deviations"  # what the file calls them
VALID_RANGE = "_valid range"  # of stored values
MISSING_MARKS = "_missing marks"  # stored values that mean what `no_data` does
REPACKED = "_repacked"  # the file's own type, scaling and marks no longer hold
NEGATIVE = "_negative"  # what values are subtracted from, to be displayed
CMYK = "_cmyk"
PREMULTIPLIED = "_premultiplied"
IS_PHOTO = "_photo"

# JPEG and PNG, as they are, in base 64 and in hexadecimal; and Photoshop's thumbnails and layers.
_PICTURE = re.compile(
    rb"\xff\xd8\xff[\xc4\xdb\xe0-\xef]|\x89PNG\r\n|/9j/[24]|iVBORw0K|ffd8ff[de]"
    rb"|8BIM\x04[\x09\x0c]|Adobe Photoshop Document Data"
)
_XMP_THUMBNAILS = re.compile(rb"<(\w+):Thumbnails>.*?</\1:Thumbnails>", re.DOTALL)
_PREVIEW = re.compile(r"(.*/)?(thumbnail|preview)s?([./].*)?", re.IGNORECASE)

MICROMETRES_PER_INCH = 25400
PALETTE_NOTE = "palette colours are written as RGB"

_PREFIXES = {
    -15: ("f", "femto"),
    -12: ("p", "pico"),
    -9: ("n", "nano"),
    -6: ("u", "\u00b5", "\u03bc", "\\u00b5", "micro"),
    -3: ("m", "milli"),
    -2: ("c", "centi"),
    -1: ("d", "deci"),
    0: ("",),
    3: ("k", "kilo"),
}

# Height x width x channels of one plane: a 350-megapixel colour photograph fits.
MAX_PLANE_VALUES = 2**30
MAX_PLANES = 10**7
_MAX_SPARSE_VALUES = 2**28
_MIN_FILLED_SHARE = 0.001
# A spreadsheet runs a cell that starts with one of these, even after white space.
FORMULA_STARTS = ("=", "+", "-", "@")


def _prefixed(names: str, power: int) -> dict[str, float]:
    return {
        prefix + name: 10.0 ** (exponent + power)
        for exponent, prefixes in _PREFIXES.items()
        for prefix in prefixes
        for name in names.split()
    }


_MICROMETRES = (
    _prefixed("m meter meters metre metres", 6)
    | dict.fromkeys(("micron", "microns"), 1.0)
    | dict.fromkeys(("å", "a", "\\u00c5", "\\u212b", "angstrom", "angstroms"), 1e-4)
    | dict.fromkeys(("in", "inch", "inches"), float(MICROMETRES_PER_INCH))
)
_SECONDS = (
    _prefixed("s sec secs second seconds", 0)
    | dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0)
    | dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0)
    | dict.fromkeys(("d", "day", "days"), 86400.0)
)


def in_units(value: Any, unit: Any, *, is_time: bool = False) -> float:
    """In micrometres or seconds; 0 if the value or its unit is not known."""
    factor = (_SECONDS if is_time else _MICROMETRES).get(str(unit).strip().lower(), 0)
    size = abs(float(value or 0)) * factor
    return float(f"{size:.12g}") if math.isfinite(size) else 0


def pixel_size(steps: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """The "pixel size" entry, from each axis' step and unit. What has no known unit is left out."""
    sizes = {a: in_units(*step, is_time=a == "T") for a, step in steps.items() if a in "TZYX"}
    return present({PIXEL_SIZE: present(sizes)})


def present(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that hold something."""
    return {name: value for name, value in entries.items() if value}


def optics(nanometres: Iterable[Any], aperture: Any, immersion: Any) -> dict[str, Any]:
    """The entries that a point spread function is made from, from numbers or their text."""
    wavelengths = [float(one or 0) / 1000 for one in nanometres]
    lens = {APERTURE: float(aperture or 0), IMMERSION: float(immersion or 0)}
    return present({WAVELENGTHS: any(wavelengths) and wavelengths, **lens})


def without_pictures(data: bytes) -> bytes | None:
    """A block of metadata, unless it holds a thumbnail, which would show the old pixels."""
    data = _XMP_THUMBNAILS.sub(b"", data)
    return None if _PICTURE.search(data) else data


def xmp(packet: bytes) -> dict[str, Any]:
    """The entry for pixels that have been turned upright."""
    kept = without_pictures(re.sub(rb'(tiff:Orientation(="|>))\d', rb"\g<1>1", packet))
    return {"XMP that holds a picture": True} if kept is None else {XMP: kept}


def is_preview(name: str) -> bool:
    return bool(_PREVIEW.fullmatch(name))


def depth_note(bits: int) -> str:
    return f"{bits}-bit values are written as 8-bit, 0 to 255"


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def printable_ascii(line: str) -> str:
    return "".join(one if " " <= one <= "~" else ascii(one)[1:-1] for one in line)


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


def inert(text: str, prefix: str = "'") -> str:
    """Users' text for a CSV file, kept from running as a formula."""
    return prefix + text if text.lstrip().startswith(FORMULA_STARTS) else text
