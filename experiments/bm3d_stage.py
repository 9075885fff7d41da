"""BM3D (Dabov, Foi, Katkovnik and Egiazarian 2007) as a stage, to compare with.

It needs `pip install bm3d`, whose licence is for non-commercial use.
"""

import attrs
import numpy as np

from hdphmt_core import Estimate, Stage


@attrs.frozen(kw_only=True)
class Bm3d(Stage):
    name = "bm3d"

    def apply(self, model, picture, previous, rng):
        import bm3d

        sigma = float(np.sqrt(picture.autocovariance.max()))
        mean = np.array([255 * bm3d.bm3d(plane / 255, sigma / 255) for plane in picture.pixels])
        return Estimate(mean, np.zeros_like(mean))
