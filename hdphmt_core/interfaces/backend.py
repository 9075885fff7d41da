"""Back ends: who runs the numerical kernels."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from hdphmt_core.interfaces.part import Part
from hdphmt_core.interfaces.propagator import Propagator
from hdphmt_core.model.records import Transitions


class Backend(Part):
    """What runs belief propagation, and may replace compiled kernels by twins."""

    kind: ClassVar[str] = "backend"

    @abstractmethod
    def propagator(self, transitions: Transitions) -> Propagator:
        """Belief propagation under `transitions`."""

    def twin(self, source: Callable[..., Any]) -> Callable[..., Any] | None:
        """The function to run in place of the kernel that is compiled from `source`, if any."""
        return None
