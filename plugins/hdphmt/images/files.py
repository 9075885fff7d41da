"""Opening a file by its contents, writing one by its name, and listing a folder's pictures."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attrs
import numpy as np

from hdphmt.images import npy, photos, tiff_reader, tiff_writer
from hdphmt.images.series import Pixels, Series, decoding
from hdphmt_core import InputError

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".btf": "TIFF",
    ".npy": "NPY",
    ".bmp": "BMP",
    ".webp": "WEBP",
}
_LONGEST_SIDE = {"JPEG": 65500, "WEBP": 16383, "PNG": 10**6, "BMP": 2**31 - 1}


@contextmanager
def open_image(
    path: str | os.PathLike[str], channel_axis: int | None = None
) -> Iterator[list[Series]]:
    """The series of a file, from its header alone; their planes can be read inside the block.

    `channel_axis` applies only to arrays whose file does not name their axes.
    """
    path = Path(path)
    with ExitStack() as resources:
        with decoding(path):
            found = _read_header(path, channel_axis, resources)
        yield [attrs.evolve(series, read=decoding(path)(series.read)) for series in found]


def _read_header(path: Path, channel_axis: int | None, resources: ExitStack) -> list[Series]:
    with path.open("rb") as file:
        start = file.read(12)
    if start.startswith(b"\x89PNG"):
        return [photos.read_png(path)]
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return tiff_reader.read_tiff(path, channel_axis, resources)
    if start.startswith(b"\x93NUMPY"):
        return [npy.read_npy(path, channel_axis)]
    if start.startswith((b"\xff\xd8", b"BM")) or start[8:] == b"WEBP":
        return [photos.read_photo(path, is_jpeg=start.startswith(b"\xff\xd8"))]
    cause = "is not a PNG, JPEG, TIFF, BMP, WebP or .npy file" if start else "is empty"
    raise InputError(f"{path} {cause}.")


def check_writable(name: Path, every: Sequence[Series]) -> None:
    """Raise unless the format that `name` asks for holds these series without loss."""
    format_name = FORMATS.get(name.suffix.lower())
    if format_name is None:
        raise InputError(
            f"Cannot tell a format from the name {name}. End it in {', '.join(FORMATS)}."
        )
    if format_name == "TIFF":
        unfit = {series.dtype.name for series in every} & {"float16", "int64", "uint64"}
        if unfit and name.stem.lower().endswith(".ome"):
            raise InputError(f"{name}: OME-TIFF cannot hold {unfit.pop()} values. Give --float.")
        return
    series = every[0]
    lacks = None
    if len(every) > 1:
        lacks = f"{len(every)} separate images"
    elif format_name == "NPY":
        return
    elif series.planes > 1:
        lacks = f"a stack of {series.planes} planes"
    elif series.dtype not in ((np.uint8, np.uint16) if format_name == "PNG" else (np.uint8,)):
        lacks = f"{series.dtype} values"
    elif series.cmyk and format_name != "JPEG":
        lacks = "CMYK"
    elif not series.cmyk and len(series.colours) not in (1, 3):
        lacks = f"{len(series.colours)} channels"
    elif series.alpha is not None and format_name in ("JPEG", "BMP"):
        lacks = "an alpha channel"
    elif max(series.height, series.width) > _LONGEST_SIDE[format_name]:
        lacks = f"a side over {_LONGEST_SIDE[format_name]} pixels"
    if lacks:
        raise InputError(f"{name}: {format_name} cannot hold {lacks}. Write a .tif instead.")


def write_series(
    path: Path, contents: Sequence[tuple[Series, Iterable[Pixels]]], *, name: Path
) -> None:
    """Write each series' (samples, height, width) planes to `path`, in the format of `name`."""
    check_writable(name, [series for series, _ in contents])
    format_name = FORMATS[name.suffix.lower()]
    series, planes = contents[0]
    if format_name == "TIFF":
        tiff_writer.write_tiff(path, contents, named_ome=name.stem.lower().endswith(".ome"))
    elif format_name == "NPY":
        npy.write_npy(path, series, planes)
    elif format_name == "PNG":
        photos.write_png(path, series, *planes)
    else:
        (plane,) = planes
        photos.write_photo(path, series, plane, format_name)


def as_measurement(series: Series) -> Series:
    """The layout of a float32 map of the series' colours, such as their standard deviation."""
    native = series.native
    if isinstance(native, tiff_reader.TiffDetails):
        native = attrs.evolve(
            native,
            ome_xml=native.ome_xml if series.alpha is None else None,
            imagej=tiff_writer.without_display_range(native),
        )
    samples = len(series.colours)
    return attrs.evolve(
        series,
        dtype=np.dtype(np.float32),
        samples=samples,
        sample_axis=None if samples == 1 < series.samples else series.sample_axis,
        alpha=None,
        icc_profile=None,
        native=native,
    )


def list_images(folder: str | os.PathLike[str], *, recursive: bool = False) -> list[Path]:
    """A folder's pictures, sorted by name. Hidden files and other kinds of file are left out."""
    folder = Path(folder)
    with decoding(folder):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    found = []
    for entry in entries:
        if not entry.is_dir():
            found += [entry] if entry.suffix.lower() in FORMATS else []
        elif recursive and entry.name != "__MACOSX" and not entry.is_symlink():
            found += list_images(entry, recursive=True)
    return found
