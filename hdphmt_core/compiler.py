"""The one way that code is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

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
