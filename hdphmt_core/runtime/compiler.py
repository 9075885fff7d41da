"""The one way that code is compiled."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from hdphmt_core.runtime.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# All of fastmath but "ninf": evidence of minus infinity is legal. NaN is refused before a kernel.
_FASTMATH = ("nnan", "nsz", "arcp", "contract", "reassoc")


def jit(function: Function, signature: Any = None) -> Function:
    """Compile a serial function that releases the GIL. It may assume that no value is NaN.

    With a numba `signature`, it is compiled at once and for those types alone.
    """
    dispatcher = numba.njit(nogil=True, fastmath=set(_FASTMATH), error_model="numpy")(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT
        return function
    with suppress(RuntimeError):  # numba found nowhere to write its cache
        dispatcher._cache = KernelCache(function, " ".join(_FASTMATH))
    if signature is not None:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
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
