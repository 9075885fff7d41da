"""Rules that hold for every method of every part, enforced while the other checks call them."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

import attrs
import numpy as np

from hdphmt.testing.tools import expect
from hdphmt_core import Dataset
from hdphmt_core.interfaces.part import Part

AnyPart = TypeVar("AnyPart", bound=Part)

# Only the first calls of a method are watched, since a Geweke test makes thousands.
WATCHED_CALLS = 30
# A larger array, such as a prior's, is not copied for comparison.
MAX_WATCHED_SIZE = 200_000


def watched(part: AnyPart) -> AnyPart:
    """A copy whose interface's methods fail if they change an input or use NumPy's global seed."""
    kind, calls = type(part), Counter[str]()
    interfaces = [base for base in kind.__mro__ if base.__module__.startswith("hdphmt_core.")]
    names = {name for base in interfaces for name in vars(base) if not name.startswith("_")}
    methods = {
        name: _guarded(name, method, calls)
        for name in names
        if inspect.isfunction(method := inspect.getattr_static(kind, name))
        and not str(method.__module__).startswith("hdphmt_core.")
    }
    subclass = type(kind.__name__, (kind,), {**methods, "__module__": kind.__module__})
    fields = (field for field in attrs.fields(kind) if field.init)
    copy: AnyPart = subclass(**{field.alias: getattr(part, field.name) for field in fields})
    if hasattr(part, "__dict__"):
        vars(copy).update(vars(part))
    return copy


def _guarded(name: str, method: Callable[..., Any], calls: Counter[str]) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @wraps(method)
    def _call(*arguments: Any, **keywords: Any) -> Any:
        calls[name] += 1
        if calls[name] > WATCHED_CALLS:
            return method(*arguments, **keywords)
        given = list(signature.bind(*arguments, **keywords).arguments.items())[1:]
        before = [(key, *pair) for key, value in given for pair in _copies(value)]
        position = _global_position()
        result = method(*arguments, **keywords)
        for key, now, then in before:
            expect(_is_same(now, then), name, f"changes its argument `{key}`. Work on a copy.")
        expect(
            _global_position() == position,
            name,
            "draws from np.random; take randomness only from `rng`.",
        )
        return result

    return _call


def _global_position() -> tuple[int, int]:
    state: Any = np.random.get_state()  # noqa: NPY002
    return int(state[1][0]), state[2]


def _copies(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each array, dict and list within `value`, with a shallow copy of it."""
    if (isinstance(value, np.ndarray) and value.size <= MAX_WATCHED_SIZE) or isinstance(
        value, dict | list
    ):
        yield value, value.copy()
    if isinstance(value, Dataset):
        value = value.observed
    elif attrs.has(type(value)) and not isinstance(value, Part):
        value = attrs.astuple(value, recurse=False)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _copies(item)


def _is_same(now: Any, then: Any) -> bool:
    if isinstance(now, np.ndarray):
        return bool(now.shape == then.shape and now.tobytes() == then.tobytes())
    if isinstance(now, dict):
        now, then = list(now.values()), list(then.values())
    return list(map(id, now)) == list(map(id, then))
