"""Compiled functions that the back end may replace by their NumPy twins."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

from hdphmt_core.interfaces.backend import Backend
from hdphmt_core.interfaces.propagator import Propagator
from hdphmt_core.model.records import Transitions
from hdphmt_core.runtime.compiler import Function, jit
from hdphmt_core.runtime.execution import current_runtime
from hdphmt_core.runtime.registry import resolve


def current_backend() -> Backend:
    runtime = current_runtime()
    if not runtime.found:
        runtime.found.append(resolve(Backend, runtime.backend))
    return runtime.found[0]


def propagator(transitions: Transitions) -> Propagator:
    """Belief propagation under `transitions` on the runtime's back end. Keep it for all batches."""
    return current_backend().propagator(transitions)


def compiled(function: Function) -> Function:
    """Compile a kernel that Python calls. Those that only kernels call are decorated with `jit`.

    The reference back end runs its twin in `hdphmt_reference`, or else its source, uncompiled.
    """
    kernel = jit(function)

    @wraps(function)
    def dispatch(*arguments: Any) -> Any:
        return (current_backend().twin(function) or kernel)(*arguments)

    dispatch.kernel = kernel  # type: ignore[attr-defined]
    return cast(Function, dispatch)


def compiled_with_callbacks(signature: Any) -> Callable[[Function], Function]:
    """Compile a kernel that takes other `compiled` functions. numba caches it only by `signature`.

    Given plain Python functions instead, the kernel's source runs in the interpreter.
    """

    def decorate(function: Function) -> Function:
        kernel = cache(lambda: jit(function, signature))  # a signature compiles at once

        @wraps(function)
        def dispatch(*arguments: Any) -> Any:
            if twin := current_backend().twin(function):
                return twin(*arguments)
            if any(callable(item) and not hasattr(item, "kernel") for item in arguments):
                return function(*arguments)
            return kernel()(*(getattr(item, "kernel", item) for item in arguments))

        dispatch.kernel = kernel  # type: ignore[attr-defined]
        return cast(Function, dispatch)

    return decorate
