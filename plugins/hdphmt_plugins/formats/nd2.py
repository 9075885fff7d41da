"""Nikon's ND2 files, through nd2. Read only."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hdphmt_core import Array, Format, Series
from hdphmt_plugins.formats.axes import split
from hdphmt_plugins.formats.guards import library
from hdphmt_plugins.formats.lazy import Planes
from hdphmt_plugins.formats.metadata import CHANNEL_NAMES, pixel_size, present


class Nd2(Format):
    name = "nd2"
    suffixes = (".nd2",)

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(library("nd2").ND2File(path))
        sizes = dict(file.sizes)
        loops = [length for letter, length in sizes.items() if letter not in "CYXS"]

        def read(index: tuple[int, ...]) -> Array:
            # A copy, since the frame is a view of a mapping that closes with the file.
            return np.array(file.read_frame(np.ravel_multi_index(index, loops) if loops else 0))

        channels = [] if file.is_legacy else file.metadata.channels or []
        steps = {}
        if file.is_legacy or (channels and channels[0].volume.axesCalibrated[0]):
            steps = {
                a: (n, "um") for a, n in zip("XYZ", file.voxel_size(), strict=True) if a in sizes
            }
        for loop in file.experiment:
            periods = getattr(loop.parameters, "periods", [loop.parameters])
            period, *others = {getattr(one, "periodMs", 0) for one in periods}
            if period and not others:
                steps["T"] = period, "ms"
        names = [one.channel.name for one in channels]
        series = Series(
            Planes(read, list(sizes.values()), file.dtype, len(sizes) - len(loops)),
            "".join(letter if letter in "PTZCYXS" else "Q" for letter in sizes),
            name="position" if "P" in sizes else "",
            metadata=present({"ND2 acquisition settings": True, CHANNEL_NAMES: names})
            | pixel_size(steps),
        )
        return split(series, "P")
