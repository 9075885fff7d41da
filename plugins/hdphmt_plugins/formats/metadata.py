"""The metadata that formats share, and its units."""

import math
from collections.abc import Mapping
from typing import Any

PIXEL_SIZE = "pixel size"  # by axis letter, in micrometres and seconds
CHANNEL_NAMES = "channel names"
ICC_PROFILE = "ICC profile"
EXIF = "EXIF"
# A name that ends so is true of the picture's values, and not of their deviations.
DISPLAY_RANGE = "display range"

# How values are stored. A name that starts with "_" is never reported as lost.
BITS = "_bits"  # of each value, where that is fewer than its type has
CMYK = "_cmyk"
PREMULTIPLIED = "_premultiplied"
IS_PHOTO = "_photo"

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


def pixel_size(steps: Mapping[str, tuple[Any, Any]]) -> dict[str, dict[str, float]]:
    """The "pixel size" entry, from each axis' step and unit. What has no known unit is left out."""
    sizes = {}
    for letter, (step, unit) in steps.items():
        factor = (_SECONDS if letter == "T" else _MICROMETRES).get(str(unit).strip().lower())
        if letter in "TZYX" and factor and step and math.isfinite(float(step)):
            sizes[letter] = float(f"{abs(float(step)) * factor:.12g}")
    return {PIXEL_SIZE: sizes} if sizes else {}


def present(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that hold something."""
    return {name: value for name, value in entries.items() if value}
