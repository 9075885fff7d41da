"""Tasks: compositions of other parts. A task's settings are the top-level keys of a preset."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from hdphmt_core.arrays import Rng
from hdphmt_core.interfaces.part import Part


class Task(Part):
    """Refuses, when it is constructed, parts that cannot work together."""

    kind: ClassVar[str] = "task"
    # The names of the figures that `measure` returns.
    metrics: ClassVar[tuple[str, ...]] = ()

    def ignored(self, keys: Iterable[str], training: bool = False) -> dict[str, str]:
        """Those of the dotted `keys` that have no effect, each with the reason and a remedy.

        `training` matters to a task that can be used without being fitted first.
        """
        return self._ignored_in("clean", keys)

    def given(self, settings: Mapping[str, Any]) -> Self:
        """Warn of those of a user's own `settings`, by dotted key, that have no effect.

        A task that cannot tell yet returns a copy that warns when it is used.
        """
        self._warn(self.ignored(settings))
        return self

    def _ignored_in(self, use: str, keys: Iterable[str]) -> dict[str, str]:
        reasons = self.ignored_settings(use)
        return {
            key: reason
            for key in keys
            for stem, reason in reasons.items()
            if f"{key}.".startswith(f"{stem.lstrip('/')}.")
        }

    @staticmethod
    def _warn(ignored: Mapping[str, str]) -> None:
        for reason in dict.fromkeys(ignored.values()):
            keys = [key for key in ignored if ignored[key] == reason]
            verb = "have" if keys[1:] else "has"
            warnings.warn(f"{', '.join(keys)} {verb} no effect here: {reason}", stacklevel=2)

    def measure(self, rng: Rng) -> dict[str, float]:
        """Do the task as one cell of an experiment. Its `Path` settings name its data."""
        raise NotImplementedError(f"the task {self.name!r} has `metrics`, but no `measure`.")
