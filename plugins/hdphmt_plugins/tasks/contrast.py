"""The contrast of a picture, which sets the scale at which priors apply."""

import numpy as np

from hdphmt_core import Array

# The deviation of a usual photograph, as a share of its data range.
USUAL_DEVIATION = 55 / 255


def contrast_range(pixels: Array, autocovariance: Array | None = None) -> float:
    """The data range at which `pixels` (C, H, W) look like a photograph. Zero if constant."""
    return float(np.std(pixels)) / USUAL_DEVIATION
