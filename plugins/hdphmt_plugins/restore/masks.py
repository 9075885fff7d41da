"""Where a sparse mask is set."""

import numpy as np

from hdphmt_core import Array


def places_of(mask: Array) -> Array:
    """The rows and columns (2, n). `np.nonzero` gives the same, but is far slower in 2-D."""
    return np.array(np.divmod(np.flatnonzero(mask), mask.shape[1]))
