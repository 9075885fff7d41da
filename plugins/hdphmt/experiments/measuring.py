"""The protocol of a task from a plugin, which measures itself."""

from pathlib import Path

import attrs
import numpy as np

from hdphmt.experiments.trial import WHOLE, Outcome, Trial
from hdphmt_core import ConfigError, PluginError, Task


@attrs.frozen(kw_only=True)
class MeasuringTrial(Trial):
    """It has no keys: the task's own settings say what to read."""

    def files(self) -> list[Path]:
        return []

    def check(self, task: Task, figures: tuple[str, ...]) -> None:
        if not task.metrics:
            raise ConfigError(f"the task {task.name!r} has no `metrics` to measure.")

    def run(self, task: Task, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        measured = task.measure(np.random.default_rng(seed))
        if set(measured) != set(task.metrics):
            raise PluginError(
                f"the task {task.name!r} measured {sorted(measured)}, "
                f"but its `metrics` are {sorted(task.metrics)}."
            )
        return Outcome(metrics={WHOLE: {name: float(measured[name]) for name in task.metrics}})
