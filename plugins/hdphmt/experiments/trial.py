"""What an experiment does with one task: the `data` table of its config is a `Trial`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, PluginError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The item whose metrics are those of the whole cell.
WHOLE = ""


@attrs.frozen(kw_only=True)
class Outcome:
    """Metrics by item (a picture, a category or `WHOLE`), and a confusion matrix of the items.

    If a model was learned, `save` writes it to a path, and `traces` has its chains' traces by item.
    """

    metrics: dict[str, dict[str, float]]
    confusion: list[list[int]] | None = None
    figures: "dict[str, Figure]" = attrs.Factory(dict)
    save: Callable[[Path], None] | None = None
    traces: dict[str, dict[str, Array]] = attrs.Factory(dict)


@attrs.frozen(kw_only=True)
class Trial:
    """As it stands, the trial of a plugin's task, which names its own files and measures itself."""

    FIGURES: ClassVar[tuple[str, ...]] = ()

    def metrics(self, task: Any) -> tuple[str, ...]:
        """The names of all that `run` may measure."""
        return tuple(task.metrics)

    def files(self) -> list[Path]:
        """Every file that it may read. Refuses data that is missing."""
        return []

    def check(self, task: Any, figures: tuple[str, ...]) -> None:
        """Refuse a task or figures that cannot work here."""
        if not task.metrics:
            raise ConfigError(f"the task {task.name!r} has no `metrics` to measure.")

    def ignored(self, task: Any, key: str) -> str | None:
        """Why a config's dotted `key` has no effect, if it has none."""
        reason: str | None = task.ignored([key]).get(key)
        return reason

    def run(self, task: Any, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        """Measure the task. `cache` is a folder that all cells share."""
        measured = task.measure(np.random.default_rng(seed))
        if set(measured) != set(task.metrics):
            raise PluginError(
                f"the task {task.name!r} measured {sorted(measured)}, "
                f"but its `metrics` are {sorted(task.metrics)}."
            )
        return Outcome(metrics={WHOLE: {name: float(measured[name]) for name in task.metrics}})


def means(by_item: dict[str, dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the items that have it."""
    names = dict.fromkeys(name for row in by_item.values() for name in row)
    return {n: float(np.mean([row[n] for row in by_item.values() if n in row])) for n in names}
