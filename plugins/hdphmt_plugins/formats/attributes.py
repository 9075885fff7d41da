"""What the attributes of an HDF5 or Zarr array say, by the CF conventions and ilastik's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hdphmt_core import Series
from hdphmt_plugins.formats.axes import axis_letters
from hdphmt_plugins.formats.metadata import PIXEL_SIZE, pixel_size

_SCALING = ("scale_factor", "add_offset")
_STORED_VALUES = ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max")


def described(
    pixels: Any, name: str, names: Sequence[Any], attributes: Mapping[str, Any], **metadata: Any
) -> Series:
    """An array that may or may not be a picture. `names` are those of its dimensions."""
    if "axistags" in attributes:
        names = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    axes = axis_letters(names) if len(names) == len(pixels.shape) else ""
    sizes = np.ravel(attributes.get("element_size_um", ()))[::-1]
    slope, intercept, no_data = (_number(attributes.get(key)) for key in (*_SCALING, "_FillValue"))
    return Series(
        pixels,
        axes,
        name=name,
        is_picture=False,
        scaling=(slope or 1.0, intercept or 0.0),
        no_data=no_data,
        metadata=metadata | pixel_size({a: (n, "um") for a, n in zip("XYZ", sizes, strict=False)}),
    )


def outdated(attributes: Mapping[str, Any], series: Series) -> list[str]:
    """The attributes that told of stored values, if the series holds others."""
    was_scaled = (
        _number(attributes.get(_SCALING[0])) or 1,
        _number(attributes.get(_SCALING[1])) or 0,
    )
    stale: tuple[str, ...] = _SCALING + _STORED_VALUES if was_scaled != series.scaling else ()
    stale = stale or (_STORED_VALUES if series.no_data is None else ())
    return [key for key in stale if key in attributes]


def new_attributes(series: Series) -> dict[str, Any]:
    size = series.metadata.get(PIXEL_SIZE, {})
    sizes = [size[axis] for axis in "ZYX" if axis in size]
    return {"element_size_um": sizes} if size.keys() >= {"Y", "X"} else {}


def dimension_names(series: Series) -> list[str]:
    return [
        {"I": f"dim_{at}", "Q": f"q{at}"}.get(letter, letter.lower())
        for at, letter in enumerate(series.axes)
    ]


def _number(value: Any) -> float | None:
    values = np.ravel(value)
    return float(values[0]) if values.size == 1 and values.dtype.kind in "iuf" else None
