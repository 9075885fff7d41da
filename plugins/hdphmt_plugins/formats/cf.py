"""What the attributes of an HDF5 or Zarr array say, by the CF conventions and ilastik's."""

import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from hdphmt_core import Array, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import axis_letters
from hdphmt_plugins.formats.lazy import elementwise
from hdphmt_plugins.formats.shared import library
from hdphmt_plugins.formats.values import UNSCALED, Storage

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_VALID = ("valid_range", "valid_min", "valid_max")


def described(
    pixels: Any,
    name: str,
    dimensions: Sequence[Any],
    attributes: Mapping[str, Any],
    coordinates: Callable[[int], Any],
    metadata: dict[str, Any],
) -> Series:
    """An array that may or may not be a picture. `coordinates` gives an axis' array, or None."""
    if "axistags" in attributes:
        dimensions = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    axes = axis_letters(dimensions) if len(dimensions) == len(pixels.shape) else ""
    sizes = zip("XYZ", np.ravel(attributes.get("element_size_um", ()))[::-1], strict=False)
    metadata = metadata | shared.pixel_size({letter: (size, "um") for letter, size in sizes})
    metadata |= shared.present({shared.HISTORY: shared.text(attributes.get("history", ""))})
    grid = np.eye(4)
    for row, at in enumerate(map(axes.find, "XYZ")):
        along = coordinates(at) if at >= 0 else None
        if along is not None and along.dtype.kind in "iuf" and along[-1] != along[0]:
            step = (float(along[-1]) - float(along[0])) / (along.shape[0] - 1)
            grid[row, [row, 3]] = step, along[0]
            metadata[shared.GRID] = "coordinates", grid
    series = Series(pixels, axes, name=name, is_picture=False, metadata=metadata)
    return _decoded(series, attributes)


def _decoded(series: Series, attributes: Mapping[str, Any]) -> Series:
    """With the measurements that xarray's decoder gives, and the storage that they came from."""
    pixels, stored = series.pixels, series.pixels.dtype
    numbers = {key: np.ravel(attributes[key]) for key in _PACKING + _VALID if key in attributes}
    numbers = {k: v for k, v in numbers.items() if v.dtype.kind in "iuf" and not np.isnan(v).all()}
    kind = {"true": "u", "false": "i"}.get(shared.text(attributes.get("_Unsigned", "")).lower())
    if kind and stored.kind in "iu":
        meant = np.dtype(f"{kind}{stored.itemsize}")
        pixels = elementwise(lambda part: part.astype(meant), meant, pixels)
        numbers |= {k: v.astype(meant) for k, v in numbers.items() if k not in _PACKING[:2]}
    slope, intercept, low, high = (
        float(numbers.get(key, [default])[0])
        for key, default in zip(_PACKING[:2] + _VALID[1:], (1, 0, -math.inf, math.inf), strict=True)
    )
    low, high = map(float, numbers.get("valid_range", (low, high)))
    marks = [float(mark) for key in _PACKING[2:] for mark in numbers.get(key, ())]
    series = attrs.evolve(
        series,
        pixels=pixels,
        scaling=(slope, intercept),
        no_data=marks[0] if marks else None,
        metadata={**series.metadata, shared.VALID_RANGE: (low, high), shared.MISSING_MARKS: marks},
    )
    if series.scaling == UNSCALED and not numbers:
        return series
    packing = {key: np.squeeze(numbers[key])[()] for key in _PACKING if key in numbers}
    decode = partial(_decode, packing, low, high)
    return attrs.evolve(
        series, measured=elementwise(decode, Storage.of(series).measured_type, pixels)
    )


def _decode(packing: dict[str, Any], low: float, high: float, stored: Array) -> Array:
    xarray = library("xarray")
    warnings.filterwarnings("ignore", "variable .* has multiple fill values")
    packed = xarray.Dataset({"values": ("all", stored.ravel(), packing)})
    values = xarray.decode_cf(packed)["values"].values.reshape(stored.shape)
    return np.where((stored < low) | (stored > high), np.nan, values)  # xarray leaves these in


def outdated(attributes: Mapping[str, Any], series: Series) -> list[str]:
    """The names of the attributes that do not hold of the series as it is now."""
    stale = ["history", "actual_range"]
    if shared.REPACKED in series.metadata:
        stale += [*_PACKING, *_VALID, "_Unsigned"]
    return [key for key in stale if key in attributes]


def history(series: Series) -> dict[str, Any]:
    return shared.present({"history": series.metadata.get(shared.HISTORY)})


def dimension_names(series: Series) -> list[str]:
    return [
        {"I": f"dim_{at}", "Q": f"q{at}"}.get(letter, letter.lower())
        for at, letter in enumerate(series.axes)
    ]
