"""FITS images, cubes and spectra, through astropy."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import picture_last
from hdphmt_plugins.formats.lazy import by_planes, elementwise
from hdphmt_plugins.formats.shared import library, starts_with
from hdphmt_plugins.formats.values import measurements

_SOURCE = "FITS headers, WCS and other extensions"
_TIME = ("TIME", "UTC", "TAI", "TT", "TDB", "MJD")
# Extensions that hold a power of an image's standard deviations. The first that is there is used.
_POWERS = {"ERR": 1, "VAR": 2, "VARIANCE": 2, "IVAR": -2, "WHT": -2}


class Fits(Format):
    name = "fits"
    suffixes = (".fits", ".fit", ".fts", ".fits.gz", ".fits.fz")

    def recognises(self, path: Path) -> bool:
        return starts_with(path, b"SIMPLE  =")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        units = resources.enter_context(_open(path))
        images = [at for at, unit in enumerate(units) if unit.is_image and unit.shape]
        found = {at: _series(path, at, units[at]) for at in images}
        previews = {f"FITS {one.name}": True for one in units if shared.is_preview(one.name)}
        for at, one in found.items():
            errors = _errors(units, at) if one.is_picture else []
            names = previews | {f"FITS {units[other].name}": True for other in errors}
            found[at] = one = attrs.evolve(one, metadata={**one.metadata, **names})
            for other in [other for other in errors if units[other].name in _POWERS][:1]:
                found[at] = _with_deviations(one, found[other], units[other].name)
        return list(found.values())

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("astropy.io.fits")
        for dtype in (one.pixels.dtype for one in series):
            if dtype == np.float16 or dtype.kind == "c":
                raise InputError(f"{path}: FITS cannot hold {dtype} values. Write a .tif.")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        fits = library("astropy.io.fits")
        if _SOURCE not in series[0].metadata:
            first, *others = map(_planar, series)
            units = fits.HDUList([fits.PrimaryHDU(first), *map(fits.ImageHDU, others)])
            for unit, one in zip(units, series, strict=True):
                _add_history(unit.header, one)
            return units.writeto(path)  # type: ignore[no-any-return]
        with _open(series[0].metadata[_SOURCE][0]) as units:
            cards = {key for unit in units for key in ("CHECKSUM", "DATASUM") if key in unit.header}
            results = {one.metadata[_SOURCE][1]: one for one in series}
            dropped = {at for at, unit in enumerate(units) if shared.is_preview(unit.name)}
            for at, one in results.items():
                for other in set(_errors(units, at)) - results.keys():
                    power = _POWERS.get(units[other].name)
                    if power and one.deviations is not None:
                        dtype = "f8" if units[other].header["BITPIX"] == -64 else "f4"
                        errors = _raised(np.asarray(one.deviations), power).astype(dtype)
                        _replace(units[other], Series(errors))
                    else:
                        dropped.add(other)
                _replace(units[at], one)
            for at in sorted(dropped - results.keys(), reverse=True):
                del units[at]
            checksum = "CHECKSUM" in cards or ("DATASUM" in cards and "datasum")
            # Real headers break the standard in small ways, which are not ours to mend.
            units.writeto(path, output_verify="ignore", checksum=checksum)


def _open(path: Path) -> Any:
    # Unscaled, since astropy would scale 16 bits in single precision, and needs whole units for it.
    options = {"memmap": False, "do_not_scale_image_data": True, "decompress_in_memory": True}
    return library("astropy.io.fits").open(path, **options)


def _series(path: Path, at: int, unit: Any) -> Series:
    header, bits, ndim = unit.header, unit.header["BITPIX"], len(unit.shape)
    dtype = np.dtype("u1" if bits == 8 else f"{'i' if bits > 0 else 'f'}{abs(bits) // 8}")
    types = (str(header.get(f"CTYPE{axis}", "")) for axis in range(ndim, 2, -1))
    stack = "".join("T" if one in _TIME else "Q" if one == "STOKES" else "I" for one in types)
    metadata = {_SOURCE: (path, at), shared.HISTORY: _history(header), shared.GRID: _grid(header)}
    return Series(
        by_planes(lambda index: unit.section[(*index, ...)], unit.shape, dtype, min(ndim, 2)),
        stack + "YX"[-ndim:],
        name=f"{unit.name or at}{f',{unit.ver}' if unit.ver > 1 else ''}",
        is_picture=unit.name == "SCI" or at == 0,  # beside these are their errors and flags
        scaling=(float(header.get("BSCALE", 1)), float(header.get("BZERO", 0))),
        no_data=header.get("BLANK") if bits > 0 else None,
        metadata=shared.present(metadata),
    )


def _grid(header: Any) -> tuple[str, Array] | None:
    """The linear part of the world coordinates."""
    grid = np.eye(4)
    try:
        for i, j in np.ndindex(2, 2):
            step = header.get(f"CDELT{i + 1}", 1) * header.get(f"PC{i + 1}_{j + 1}", int(i == j))
            grid[i, j] = header.get(f"CD{i + 1}_{j + 1}", 0) if "CD1_1" in header else step
        centre = [header[f"CRPIX{axis}"] - 1 for axis in (1, 2)]
        grid[:2, 3] = [header["CRVAL1"], header["CRVAL2"]] - grid[:2, :2] @ centre
    except (KeyError, TypeError):
        return None
    return "sky", grid


def _errors(units: Any, at: int) -> list[int]:
    """The extensions that give an image's errors, the most direct first."""
    image, kinds = units[at], [*_POWERS, "VAR_"]
    alike = [n for n, one in enumerate(units) if n != at and one.is_image and one.ver == image.ver]
    return [
        number
        for kind in kinds
        for number in alike
        if units[number].shape == image.shape
        and kind in (units[number].name, units[number].name[:4])
    ]


def _with_deviations(image: Series, errors: Series, name: str) -> Series:
    values = measurements(errors)
    deviations = elementwise(lambda part: _raised(part, 1 / _POWERS[name]), "f4", values)
    metadata = {**image.metadata, shared.DEVIATIONS: name}
    return attrs.evolve(image, deviations=deviations, metadata=metadata)


def _raised(values: Array, power: float) -> Array:
    """A pixel without an error has no weight."""
    with np.errstate(all="ignore"):
        return np.where(values > 0, values.astype(float) ** power, 0 if power < 0 else values)


def _replace(unit: Any, series: Series) -> None:
    old = unit.header.copy()
    unit.data = values = np.asarray(series.pixels)
    if hasattr(unit, "quantize_level"):  # compressed, and only these settings lose nothing
        is_lossy = values.dtype.kind == "f" or unit.compression_type.startswith("HCOMPRESS")
        unit.compression_type = "GZIP_2" if is_lossy else unit.compression_type
        unit.quantize_level = 0
    # astropy takes new data to be unscaled, and drops these cards.
    for key, value, plain in zip(("BSCALE", "BZERO"), series.scaling, (1, 0), strict=True):
        if key in old and series.scaling != (1, 0):
            unit.header.set(key, old[key], old.comments[key])
        elif unit.header.get(key, plain) != value:
            del unit.header[key]
    if values.dtype.kind == "f":
        unit.header.remove("BLANK", ignore_missing=True)
    if "DATAMIN" in old or "DATAMAX" in old:
        held = np.ma.masked_invalid(np.asarray(measurements(series))).compressed()
        unit.header.update({"DATAMIN": held.min(), "DATAMAX": held.max()} if held.size else {})
    _add_history(unit.header, series)


def _history(header: Any) -> str:
    return "\n".join(header.get("HISTORY", ()))


def _add_history(header: Any, series: Series) -> None:
    added = series.metadata.get(shared.HISTORY, "").removeprefix(_history(header))
    for line in filter(None, added.splitlines()):
        header.add_history(shared.printable_ascii(line))


def _planar(series: Series) -> Array:
    series = picture_last(series) if "Y" in series.axes else series
    values = np.asarray(series.pixels)
    return np.moveaxis(values, -1, -3) if series.axes.endswith("YXS") else values
