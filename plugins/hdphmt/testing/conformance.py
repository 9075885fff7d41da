"""`check`: the checks of a part's kind, with a failure traced to the part's method."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt._presets import SHIPPED, load_task
from hdphmt.testing import denoising, learning, pictures
from hdphmt.testing.emissions import check_emission
from hdphmt.testing.formats import check_format
from hdphmt.testing.operators import check_operator
from hdphmt.testing.tools import Fault, expect, registered, reloaded
from hdphmt.testing.watching import watched
from hdphmt_core import (
    ConfigError,
    Emission,
    InputError,
    PluginError,
    Task,
    build,
    describe,
    unknown,
)
from hdphmt_core.interfaces.part import Part, setting_fields
from hdphmt_core.runtime.context import runtime
from hdphmt_core.runtime.registry import Registry, registry

_CHECKS: dict[str, Callable[[Any], Iterator[str]]] = {
    "sampler": learning.check_sampler,
    "topology": pictures.check_topology,
    "backend": learning.check_backend,
    "task": learning.check_task,
    "features": pictures.check_features,
    "noise": denoising.check_noise,
    "stage": denoising.check_stage,
    "format": check_format,
    "operator": check_operator,
    "head": pictures.check_head,
}


def check(part: Part | type[Part] | str, values: ArrayLike | None = None) -> list[str]:
    """Run the checks of a part's kind and capabilities.

    Parameters
    ----------
    part : instance, class or name
        It need not be registered.
    values : array_like of shape (n, D), optional
        What an emission is bound to. By default, small counts.

    Returns
    -------
    list of str
        The names of the checks that passed.

    Raises
    ------
    PluginError
        At the first failure. It names the method at fault.

    Examples
    --------
    >>> import hdphmt
    >>> hdphmt.testing.check("bag")[-1]
    'builds forests'
    """
    instance = watched(instance_of(part))
    if values is not None and not isinstance(instance, Emission):
        raise InputError(f"only an emission is checked on values, not a {instance.kind}.")
    try:
        with registered(instance), runtime(n_jobs=1, progress=False):
            passed = list(_check_settings(instance))
            if isinstance(instance, Emission):
                example = None if values is None else np.reshape(values, (np.shape(values)[0], -1))
                return passed + list(check_emission(instance, example))
            return passed + list(_CHECKS.get(instance.kind, lambda _: ())(instance))
    except Exception as error:
        cause = str(error) if isinstance(error, Fault) else _crash(instance, error)
        notes = " ".join(["", *getattr(error, "__notes__", ())])
        raise PluginError(f"the {instance.kind} {instance.name!r} fails: {cause}{notes}") from error


def classes_named(name: str) -> list[type[Part]]:
    """The registered parts of that name, of which there may be one of each kind."""
    entries = registry().entries
    found = [entry.part for (_, known), entry in entries.items() if known == name]
    if not found:
        raise ConfigError(unknown("part", name, {known for _, known in entries}))
    return found


def instance_of(part: Part | type[Part] | str) -> Part:
    if isinstance(part, str):
        part, *others = classes_named(part)
        if others:
            raise ConfigError(f"parts of several kinds are named {part.name!r}. Give the class.")
    kind = part if isinstance(part, type) else type(part)
    Registry().add(kind)  # refuses a class without a name, or with methods missing
    if isinstance(part, Part):
        return part
    if issubclass(kind, Task) and (SHIPPED / kind.name).is_dir():
        task: Task = load_task(kind.name, "default")
        return task
    for name, field in setting_fields(kind).items():
        if field.default is attrs.NOTHING:
            raise ConfigError(
                f"the {kind.kind} {kind.name!r} has no default for {name!r}. "
                "Give an instance to hdphmt.testing.check."
            )
    return kind()


def _check_settings(part: Part) -> Iterator[str]:
    table = describe(part)
    given = {key: value for key, value in table.items() if value is not None}
    for copy in build(type(part), given), reloaded(part, "its settings"):
        expect(describe(copy) == table, "its settings", "change on the way through a file.")
    yield "settings survive configs and model files"


def _crash(part: Part, error: Exception) -> str:
    """Name the innermost public method of the part that the error passed through."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = (f.f_code.co_name for f in frames if isinstance(f.f_locals.get("self"), type(part)))
    methods = [name for name in own if not name.startswith(("_", "<"))]
    where = f"`{methods[-1]}` raised" if methods else "what it returned led to"
    return f"{where} {type(error).__name__}: {error}"
