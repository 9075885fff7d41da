"""The metadata that formats share, and its units."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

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


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def printable_ascii(line: str) -> str:
    return "".join(one if " " <= one <= "~" else ascii(one)[1:-1] for one in line)
