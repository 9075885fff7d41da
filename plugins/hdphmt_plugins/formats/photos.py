"""Formats of one picture a file: PNG, JPEG, BMP and WebP."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from hdphmt_core import Format, InputError, Series
from hdphmt_plugins.formats.shared import CMYK, only, starts_with


class _Photo(Format):
    signature: ClassVar[tuple[bytes, int]]  # and where in the file it stands
    longest_side: ClassVar[int]
    types: ClassVar[tuple[str, ...]] = ("uint8",)
    holds_alpha: ClassVar[bool] = False
    holds_cmyk: ClassVar[bool] = False

    def recognises(self, path: Path) -> bool:
        return starts_with(path, self.signature[0], at=self.signature[1])

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        from hdphmt_plugins.formats._photo_codecs import read_photo

        return [read_photo(path, self.name.upper())]

    def write(self, path: Path, series: Sequence[Series]) -> None:
        from hdphmt_plugins.formats._photo_codecs import write_photo

        write_photo(path, series[0], self.name.upper())

    def check(self, path: Path, series: Sequence[Series]) -> None:
        if lacks := self._lacks(only(path, series, self.name.upper())):
            raise InputError(
                f"{path}: {self.name.upper()} cannot hold {lacks}. Write a .tif instead."
            )

    def _lacks(self, series: Series) -> str | None:
        sizes = list(zip(series.axes, series.pixels.shape, strict=True))
        planes = math.prod(size for letter, size in sizes if letter not in "YXS")
        colours = dict(sizes).get("S", 1) - (series.alpha is not None)
        if planes > 1:
            return f"a stack of {planes} planes"
        if series.pixels.dtype.name not in self.types:
            return f"{series.pixels.dtype} values"
        if CMYK in series.metadata and not self.holds_cmyk:
            return "CMYK"
        if CMYK not in series.metadata and colours not in (1, 3):
            return f"{colours} channels"
        if series.alpha is not None and not self.holds_alpha:
            return "an alpha channel"
        if max(series.pixels.shape) > self.longest_side:
            return f"a side over {self.longest_side} pixels"
        return None


class Png(_Photo):
    name = "png"
    suffixes = (".png",)
    longest_side = 10**6
    types = ("uint8", "uint16")
    holds_alpha = True
    signature = b"\x89PNG", 0


class Jpeg(_Photo):
    name = "jpeg"
    suffixes = (".jpg", ".jpeg")
    longest_side = 65500
    holds_cmyk = True
    signature = b"\xff\xd8", 0


class Bmp(_Photo):
    name = "bmp"
    suffixes = (".bmp",)
    longest_side = 2**31 - 1
    signature = b"BM", 0


class Webp(_Photo):
    name = "webp"
    suffixes = (".webp",)
    longest_side = 16383
    holds_alpha = True
    signature = b"WEBP", 8
