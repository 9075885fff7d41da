"""The one way that code is compiled."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# All of fastmath but "ninf": evidence of minus infinity is legal. NaN is refused before a kernel.
_FASTMATH = {"nnan", "nsz", "arcp", "contract", "reassoc"}


def jit(function: Function, signature: Any = None) -> Function:
    """Compile a serial function that releases the GIL. It may assume that no value is NaN."""
    options = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
    try:
        dispatcher = numba.njit(signature, cache=True, **options)(function)
    except RuntimeError:  # numba found nowhere to write its cache
        dispatcher = numba.njit(signature, **options)(function)
    return cast(Function, dispatcher)


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the wait the first time that one of our kernels is not in numba's cache."""

    given = False

    def on_start(self, started: Any) -> None:
        dispatcher, logger = started.data["dispatcher"], logging.getLogger("hdphmt")
        if self.given or not dispatcher.py_func.__module__.startswith("hdphmt"):
            return
        self.given = True
        if dispatcher.stats.cache_path:
            logger.info("Compiling for this machine. Later runs skip this.")
        else:
            logger.warning(
                "Compiling for this machine, with nowhere to keep the result. "
                "Set NUMBA_CACHE_DIR to a writable folder, so that later runs skip this."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
