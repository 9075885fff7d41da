"""TIFF, with its OME, ImageJ, Micro-Manager and GeoTIFF flavours."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from hdphmt_core import Format, Series
from hdphmt_plugins.formats.shared import starts_with


class Tiff(Format):
    name = "tiff"
    suffixes = (".tif", ".tiff", ".btf")

    def recognises(self, path: Path) -> bool:
        return starts_with(path, b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        from hdphmt_plugins.formats.tiff._reader import read_tiff

        return read_tiff(path, resources)

    def check(self, path: Path, series: Sequence[Series]) -> None:
        from hdphmt_plugins.formats.tiff._writer import check_tiff

        check_tiff(path, series)

    def write(self, path: Path, series: Sequence[Series]) -> None:
        from hdphmt_plugins.formats.tiff._writer import write_tiff

        write_tiff(path, series)
