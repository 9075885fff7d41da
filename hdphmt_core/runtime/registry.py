"""Finding parts by kind and name: in installed plugins, in single Python files, or registered.

Plugins are loaded on first use, never at import.
"""

import hashlib
import inspect
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import attrs
import pluggy

from hdphmt_core.errors import ConfigError, PluginError, unknown
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime.hooks import INTERFACES, PROJECT, SPECIFICATIONS

AnyPart = TypeVar("AnyPart", bound=Part)
logger = logging.getLogger("hdphmt")

_files_lock = threading.RLock()
_in_use: dict[Path, "PluginFile"] = {}


@attrs.frozen
class Entry:
    """A registered class. `distribution` is None for one registered at run time."""

    part: type[Part]
    distribution: str | None = None
    version: str | None = None

    @property
    def origin(self) -> str:
        if self.distribution:
            return f"{self.distribution} {self.version}"
        module = sys.modules.get(self.part.__module__)
        return getattr(module, "__file__", None) or "this program"


class Registry:
    """`entries` by (kind, name), and the `problems` of plugins that were passed over."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        self.problems: list[str] = []

    def load_installed(self) -> None:
        """Go through the entry points one by one: pluggy's loader hides a repeated name, and
        stops at the first broken plugin."""
        # The project's own come first, so that an installed plugin cannot displace them.
        points = entry_points(group=PROJECT)
        for point in sorted(points, key=lambda p: (_source(p)[0] != PROJECT, _source(p))):
            try:
                self.add(point.load(), *_source(point))
            except Exception as error:
                self.problems.append(
                    f"the plugin {point.name!r} of {_source(point)[0]} was not loaded: "
                    f"{type(error).__name__}: {error}"
                )
                logger.warning(self.problems[-1])

    def add(self, plugin: Any, distribution: str | None = None, version: str | None = None) -> None:
        """Add all of a plugin's parts, or none."""
        added: dict[tuple[str, str], Entry] = {}
        for part in _parts_of(plugin):
            key = part.kind, part.name
            taken = added.get(key) or self.entries.get(key)
            if taken and taken.part is part:
                continue
            # A notebook cell that is run again redefines its class.
            if taken and (taken.distribution or key in added):
                raise PluginError(
                    f"the {part.kind} name {part.name!r} is already taken by {taken.origin}. "
                    "Give the part another name."
                )
            added[key] = Entry(part, distribution, version)
        self.entries.update(added)

    def find(self, kind: str, name: str) -> Entry:
        if (kind, name) not in self.entries:
            names = [known for other, known in self.entries if other == kind]
            raise ConfigError(" ".join([unknown(kind, name, names), *self.problems]))
        return self.entries[kind, name]


def _source(point: EntryPoint) -> tuple[str, str]:
    return (point.dist.name, point.dist.version) if point.dist else (point.module, "")


def _parts_of(plugin: Any) -> list[type[Part]]:
    if isinstance(plugin, type) and issubclass(plugin, Part):
        parts = [_checked(plugin, kind) for kind in INTERFACES.values() if issubclass(plugin, kind)]
    else:
        parts = list(_parts_from_hooks(plugin))
    if not parts:
        raise PluginError(
            f"{plugin!r} offers no parts. Give a part's class, or a module of @hookimpl functions."
        )
    return parts


def _parts_from_hooks(plugin: Any) -> Iterator[type[Part]]:
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(SPECIFICATIONS)
    try:
        manager.register(plugin)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise PluginError(f"{error}. The hooks are {', '.join(INTERFACES)}.") from error
    for hook, interface in INTERFACES.items():
        for offered in getattr(manager.hook, hook)():
            yield from (_checked(part, interface) for part in offered)


def _checked(part: Any, interface: type[Part]) -> type[Part]:
    if not (isinstance(part, type) and issubclass(part, interface)):
        raise PluginError(f"{part!r} is not a subclass of {interface.__name__}.")
    if not isinstance(getattr(part, "name", None), str):
        raise PluginError(f"{part.__name__} needs a class attribute `name`.")
    if inspect.isabstract(part):
        missing = ", ".join(sorted(part.__abstractmethods__))
        raise PluginError(f"the {part.kind} {part.name!r} does not implement {missing}.")
    return part


_lock = threading.RLock()
_loaded: list[Registry] = []


def registry() -> Registry:
    with _lock:
        if not _loaded:
            _loaded.append(Registry())
            _loaded[0].load_installed()
        return _loaded[0]


def register(plugin: Any) -> Any:
    """Offer a part, or all of a module's, under their names.

    Parameters
    ----------
    plugin : class, module or object
        A part's class, or anything with hooks.

    Returns
    -------
    class, module or object
        `plugin` itself, so that this can decorate a class.

    Examples
    --------
    >>> import hdphmt, hdphmt_core
    >>> @hdphmt.register
    ... class Flip(hdphmt_core.Operator):
    ...     name = "flip"
    ...     forward = adjoint = lambda self, scene: scene[::-1]
    >>> hdphmt_core.resolve(hdphmt_core.Operator, "flip").name
    'flip'
    """
    registry().add(plugin)
    return plugin


def resolve(interface: Callable[..., AnyPart], part: AnyPart | str) -> AnyPart:
    """`part` itself, or the part of that name and `interface`, with its default settings."""
    kind = cast(type[Part], interface)
    if isinstance(part, str):
        return cast(AnyPart, registry().find(kind.kind, part).part())
    if not isinstance(part, kind):
        raise ConfigError(f"{part!r} is neither the name of a {kind.kind} nor an instance of one.")
    return part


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
    with _files_lock:
        return tuple(_in_use.values())


def _activate(path: Path, source: bytes) -> PluginFile:
    with _files_lock:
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
