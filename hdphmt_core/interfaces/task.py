"""Tasks: compositions of other parts. A task's settings are the top-level keys of a preset."""

from typing import ClassVar

from hdphmt_core.parts import Part


class Task(Part):
    """Refuses, when it is constructed, parts that cannot work together."""

    kind: ClassVar[str] = "task"
