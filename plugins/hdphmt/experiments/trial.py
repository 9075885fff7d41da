"""What an experiment does with one task, and the hashes that say where its result comes from.

The `data` table of a config is a `Trial`.
"""

import hashlib
import inspect
import json
import marshal
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np
from matplotlib.figure import Figure

from hdphmt_core import Array, ConfigError, InputError, PluginError
from hdphmt_core.interfaces.part import Part

# The item whose metrics are those of the whole cell.
WHOLE = ""

# Classes of these packages change only with a version, which is hashed apart.
VERSIONED = ("hdphmt_core", "hdphmt_plugins", "abc", "builtins", "typing")


@attrs.frozen(kw_only=True)
class Outcome:
    """Metrics by item (a picture, a category or `WHOLE`), and a confusion matrix of the items.

    If a model was learned, `save` writes it to a path, and `traces` has its chains' traces by item.
    """

    metrics: dict[str, dict[str, float]]
    confusion: list[list[int]] | None = None
    figures: dict[str, Figure] = attrs.Factory(dict)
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

    def names_in(self, path: Path) -> tuple[str, ...]:
        """The parts of a file's path that may show in results, and so count beside its bytes."""
        return path.parts[-2:]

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


def digest(*items: Any) -> str:
    return hashlib.sha256(json.dumps(items, sort_keys=True, default=str).encode()).hexdigest()[:20]


def stamp(path: Path) -> str:
    """A hash of a file's bytes, or of the names and bytes in a folder.

    A name, a size and a date would not do: unpacking an archive gives many files the same.
    """
    try:
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.is_file())
            return digest([(file.relative_to(path), stamp(file)) for file in files])
        status = path.stat()
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _file_hash(path.absolute(), version)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


@lru_cache(maxsize=2**18)
def _file_hash(path: Path, _version: tuple[int, ...]) -> str:
    """Remembered, since every cell asks about every file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_of(part: Part) -> str:
    """A hash of an outside part's code and its base classes', so that an edit outdates results."""
    outside = [
        kind for kind in type(part).__mro__ if kind.__module__.split(".")[0] not in VERSIONED
    ]
    return digest(list(map(_code_of, outside)))


def _code_of(kind: type) -> str:
    try:
        return stamp(Path(inspect.getfile(kind)))
    except (OSError, TypeError, InputError):  # typed at a prompt, so only its bytecode is left
        own = [item for name, item in vars(kind).items() if not name.startswith("__")]
        codes = [item.__code__.replace(co_filename="") for item in own if inspect.isfunction(item)]
        return marshal.dumps(codes, 2).hex()  # later formats depend on reference counts


def without_roots(value: Any, roots: Sequence[Path]) -> Any:
    """With each absolute path, at any depth, given from the first of `roots` that holds it.

    Of a path under none of them, only the name is left.
    """
    if isinstance(value, dict):
        return {key: without_roots(item, roots) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_roots(item, roots) for item in value]
    if not isinstance(value, str | Path) or not (path := Path(value)).is_absolute():
        return value
    root = next(filter(path.is_relative_to, roots), path.parent)
    return path.relative_to(root).as_posix()


def without_folders(message: str, roots: Sequence[Path]) -> str:
    """A message or a traceback, with the folders taken off its absolute paths."""
    for root in (root for root in roots if root.name):
        message = message.replace(f"{root}{os.sep}", "")
    message = re.sub(r'(?<=File ")[^"\n]*[/\\]', "", message)
    return re.sub(r"""(?<![^\s'"(])(?:[A-Z]:)?(?:[/\\][^/\\\s'"]+)+[/\\]""", "", message)
