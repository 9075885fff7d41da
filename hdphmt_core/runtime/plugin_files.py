"""Plugins that are one Python file, with no package around it."""

import hashlib
import os
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from hdphmt_core.errors import PluginError
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime.registry import registry

_lock = threading.RLock()
_in_use: dict[Path, "PluginFile"] = {}


@attrs.frozen(eq=False)
class PluginFile:
    """A file that has been run. It pickles as its source, and unpickling runs it, so a worker
    that is sent it ahead of a job knows the job's classes without seeing the file."""

    path: Path
    source: bytes
    parts: tuple[type[Part], ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _activate, (self.path, self.source)


def load_plugin_file(path: str | os.PathLike[str]) -> PluginFile:
    """Run a file, unless it has run as it stands, and register its parts.

    Those are the parts that it registers or its hooks offer, or else all its named classes.
    """
    file = Path(path).expanduser().resolve()
    try:
        source = file.read_bytes()
    except OSError as error:
        raise PluginError(f"cannot read the plugin {os.fspath(path)}: {error.strerror}.") from error
    return _activate(file, source)


def plugin_files() -> tuple[PluginFile, ...]:
    """The files in use, in the order of loading."""
    with _lock:
        return tuple(_in_use.values())


def _activate(path: Path, source: bytes) -> PluginFile:
    with _lock:
        known = _in_use.get(path)
        if known and known.source == source:
            for part in known.parts:  # another file may have taken the name since
                registry().add(part)
        else:
            known = PluginFile(path, source, _run(path, source))
        _in_use.pop(path, None)
        _in_use[path] = known
        return known


def _run(path: Path, source: bytes) -> tuple[type[Part], ...]:
    # Named for its path, so that a file called numpy.py or two called plugin.py displace nothing.
    module = ModuleType(f"hdphmt_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__, entries = str(path), registry().entries
    before = dict(entries)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    try:
        exec(compile(source, path, "exec"), vars(module))
        if any(
            name.startswith("hdphmt_") and callable(item) for name, item in vars(module).items()
        ):
            registry().add(module)
        elif entries == before:
            for part in _named_classes(module):
                registry().add(part)
    except Exception as error:
        entries.clear()
        entries.update(before)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise PluginError(
            f"the plugin {path}{''.join(lines[-1:])} was not loaded: "
            f"{type(error).__name__}: {error}"
        ) from error
    added = tuple(entry.part for key, entry in entries.items() if before.get(key) != entry)
    if not added and not any(_is_offered(item) for item in vars(module).values()):
        raise PluginError(f"the plugin {path} defines no part. Give a part's class a `name`.")
    return added


def _named_classes(module: ModuleType) -> list[type[Part]]:
    classes = [item for item in vars(module).values() if isinstance(item, type)]
    own = [item for item in classes if item.__module__ == module.__name__]
    return [item for item in own if issubclass(item, Part) and "name" in vars(item)]


def _is_offered(item: Any) -> bool:
    """Whether it is a class that this program registered, as a file that it imports may have."""
    entries = registry().entries.values()
    return any(entry.part is item and not entry.distribution for entry in entries)
