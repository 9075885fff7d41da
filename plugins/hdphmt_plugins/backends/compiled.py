"""The fast path."""

from typing import ClassVar

from hdphmt_core import Backend, CompiledPropagator, Propagator, Transitions


class NumbaBackend(Backend):
    """Kernels compiled by numba."""

    name: ClassVar[str] = "numba"

    def propagator(self, transitions: Transitions) -> Propagator:
        return CompiledPropagator(transitions)
