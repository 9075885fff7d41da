"""What an experiment does with one task: the `data` table of its config is a `Trial`."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The item whose metrics are those of the whole cell.
WHOLE = ""


@attrs.frozen(kw_only=True)
class Outcome:
    """Metrics by item (a picture, a category or `WHOLE`), and a confusion matrix of the items."""

    metrics: dict[str, dict[str, float]]
    confusion: list[list[int]] | None = None
    figures: "dict[str, Figure]" = attrs.Factory(dict)


class Trial(ABC):
    # Beside the task's own `metrics`.
    METRICS: ClassVar[tuple[str, ...]] = ()
    FIGURES: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def files(self) -> list[Path]:
        """Every file that it may read. Refuses data that is missing."""

    @abstractmethod
    def check(self, task: Any, figures: tuple[str, ...]) -> None:
        """Refuse a task or figures that cannot work here."""

    def ignored(self, task: Any, key: str) -> str | None:
        """Why a config's dotted `key` has no effect, if it has none."""
        reason: str | None = task.ignored([key]).get(key)
        return reason

    @abstractmethod
    def run(self, task: Any, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        """Measure the task. `cache` is a folder that all cells share."""
