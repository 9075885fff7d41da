"""Finding parts by kind and name. Plugins are loaded on first use, never at import."""

import inspect
import logging
import sys
import threading
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import attrs
import pluggy

from hdphmt_core.errors import ConfigError, PluginError, unknown
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime import hooks

AnyPart = TypeVar("AnyPart", bound=Part)
logger = logging.getLogger("hdphmt")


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
        points = entry_points(group=hooks.PROJECT)
        for point in sorted(points, key=lambda p: (_source(p)[0] != hooks.PROJECT, _source(p))):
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
        plugin = _offering(plugin)
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    try:
        manager.register(plugin)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise PluginError(f"{error}. The hooks are {', '.join(hooks.INTERFACES)}.") from error
    parts = [
        _checked(part, interface)
        for hook, interface in hooks.INTERFACES.items()
        for offered in getattr(manager.hook, hook)()
        for part in offered
    ]
    if not parts:
        raise PluginError(
            f"{plugin!r} offers no parts. Give a part's class, or a module of @hookimpl functions."
        )
    return parts


def _offering(part: type[Part]) -> SimpleNamespace:
    """A plugin whose one hook returns `part`."""
    matching = [hook for hook, kind in hooks.INTERFACES.items() if issubclass(part, kind)]
    return SimpleNamespace(**{hook: hooks.hookimpl(lambda: [part]) for hook in matching})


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
