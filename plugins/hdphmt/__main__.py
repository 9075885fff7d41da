"""The `hdphmt` program."""

import atexit
import gc
import os

from hdphmt.cli import main

# Importing numba and SciPy makes some hundred thousand objects, none of them garbage. At the usual
# threshold of a few hundred, searching them is a fifth of a short command's time.
COLLECTION_THRESHOLD = 100_000


def run() -> None:
    # Apple's BLAS can be held to one thread only before NumPy is imported.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    gc.set_threshold(COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    run()
