"""FITS images and cubes, through astropy."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats.axes import picture_last
from hdphmt_plugins.formats.guards import library, starts_with
from hdphmt_plugins.formats.lazy import Planes

_SOURCE = "FITS headers, WCS and other extensions"
_TIME = ("TIME", "UTC", "TAI", "TT", "TDB", "MJD")


class Fits(Format):
    name = "fits"
    suffixes = (".fits", ".fit", ".fts", ".fits.gz", ".fits.fz")

    def recognises(self, path: Path) -> bool:
        return starts_with(path, b"SIMPLE  =")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        units = resources.enter_context(_open(path))
        images = [at for at, unit in enumerate(units) if unit.is_image and len(unit.shape) >= 2]
        return [_series(path, at, units[at]) for at in images]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("astropy.io.fits")
        if any(one.pixels.dtype == np.float16 for one in series):
            raise InputError(f"{path}: FITS cannot hold float16 values. Give --float.")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        fits = library("astropy.io.fits")
        if _SOURCE not in series[0].metadata:
            first, *others = map(_planar, series)
            fits.HDUList([fits.PrimaryHDU(first), *map(fits.ImageHDU, others)]).writeto(path)
            return
        with _open(series[0].metadata[_SOURCE][0]) as units:
            has_checksums = any("CHECKSUM" in unit.header for unit in units)
            for one in series:
                _replace(units[one.metadata[_SOURCE][1]], one)
            # Real headers break the standard in small ways, which are not ours to mend.
            units.writeto(path, output_verify="ignore", checksum=has_checksums)


def _open(path: Path) -> Any:
    options = {"memmap": False, "do_not_scale_image_data": True, "decompress_in_memory": True}
    return library("astropy.io.fits").open(path, **options)


def _series(path: Path, at: int, unit: Any) -> Series:
    header, bits = unit.header, unit.header["BITPIX"]
    dtype = np.dtype("u1" if bits == 8 else f"{'i' if bits > 0 else 'f'}{abs(bits) // 8}")
    types = (str(header.get(f"CTYPE{axis}", "")) for axis in range(len(unit.shape), 2, -1))
    stack = "".join("T" if one in _TIME else "Q" if one == "STOKES" else "I" for one in types)
    return Series(
        Planes(lambda index: unit.section[(*index, ...)], unit.shape, dtype),
        stack + "YX",
        name=f"{unit.name or at}{f',{unit.ver}' if unit.ver > 1 else ''}",
        # Beside these are their errors, weights and flags.
        is_picture=unit.name == "SCI" or at == 0,
        scaling=(header.get("BSCALE", 1), header.get("BZERO", 0)),
        no_data=header.get("BLANK") if bits > 0 else None,
        metadata={_SOURCE: (path, at)},
    )


def _replace(unit: Any, series: Series) -> None:
    old = unit.header.copy()
    unit.data = values = _values(series)
    # astropy takes new data to be unscaled, and drops these cards.
    for key, value, plain in zip(("BSCALE", "BZERO"), series.scaling, (1, 0), strict=True):
        if key in old and series.scaling != (1, 0):
            unit.header.set(key, value, old.comments[key])
        elif unit.header.get(key, plain) != plain:
            del unit.header[key]
    if values.dtype.kind == "f":
        unit.header.remove("BLANK", ignore_missing=True)
    if "DATAMIN" in old or "DATAMAX" in old:
        held = values[np.isfinite(values) & (values != series.no_data)]
        ends = np.array([held.min(), held.max()] if held.size else [0, 0], float)
        low, high = np.sort(ends * series.scaling[0] + series.scaling[1])
        unit.header.update(DATAMIN=low, DATAMAX=high)


def _planar(series: Series) -> Array:
    series = picture_last(series)
    values = _values(series)
    return np.moveaxis(values, -1, -3) if series.axes.endswith("S") else values


def _values(series: Series) -> Array:
    values = np.asarray(series.pixels)
    if values.dtype.kind == "f" and series.no_data is not None:
        return np.where(values == series.no_data, np.nan, values)  # FITS has no other mark
    return values
