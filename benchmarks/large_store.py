"""Peak memory of `hdphmt denoise` from a Zarr store to a Zarr store. Needs no data.

python benchmarks/large_store.py [--gigabytes 4] [--side 1024] [--box-filter] [OPTION...]

Other options go to the command. The box filter stands in for the preset's stages, so that the way
of the data can be measured in minutes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pywt.data
import zarr
from measured_run import run_measured

BOX_FILTER = """
import numpy as np
from scipy import ndimage
import hdphmt
from hdphmt_core import Estimate, Stage

@hdphmt.register
class Box(Stage):
    name = "box"
    def apply(self, model, picture, previous, rng):
        mean = ndimage.uniform_filter(picture.pixels, (1, 1, 5))
        return Estimate(mean, np.ones_like(mean))
"""
SIGMA, CHUNK = 20, 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--side", type=int, default=1024, help="of a plane; a multiple of 512")
    parser.add_argument("--box-filter", action="store_true")
    arguments, options = parser.parse_known_args()
    side, clean = arguments.side, pywt.data.camera().astype(float)
    shape = max(round(arguments.gigabytes * 2**30 / 8 / side**2), 1), side, side
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        source, target, plugin = (Path(folder, name) for name in ("a.zarr", "b.zarr", "box.py"))
        layout = {"shape": shape, "chunks": (1, CHUNK, CHUNK), "dtype": float, "compressors": None}
        store = zarr.create_array(source, dimension_names=("t", "y", "x"), **layout)
        for index in np.ndindex(store.cdata_shape):
            store.blocks[index] = rng.normal(clean, SIGMA)[None]
        command = ["denoise", source, "-o", target]
        if arguments.box_filter:
            plugin.write_text(BOX_FILTER)
            command = ["--plugin", plugin, *command]
            options += ["--preset", "haar", "--set", 'stages=["box"]']
        _, cpu, megabytes = run_measured(*command, *options)
        error = np.std(zarr.open_array(target)[-1, -CHUNK:, -CHUNK:] - clean)
    print(
        f"{shape}, {store.nbytes / 1e9:.1f} GB: peak {megabytes:.0f} MB, "
        f"{cpu:.0f} CPU s; error {SIGMA} -> {error:.1f}"
    )


if __name__ == "__main__":
    main()
