"""Tasks: compositions of other parts. A task's settings are the top-level keys of a preset."""

from typing import ClassVar

from hdphmt_core.arrays import Rng
from hdphmt_core.parts import Part


class Task(Part):
    """Refuses, when it is constructed, parts that cannot work together."""

    kind: ClassVar[str] = "task"
    # The names of the figures that `measure` returns.
    metrics: ClassVar[tuple[str, ...]] = ()

    def measure(self, rng: Rng) -> dict[str, float]:
        """Do the task as one cell of an experiment. Its `Path` settings name its data."""
        raise NotImplementedError(f"the task {self.name!r} has `metrics`, but no `measure`.")
