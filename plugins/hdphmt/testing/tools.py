"""What the checks of every kind share: comparing, blaming a method, and storing a part."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import attrs
import numpy as np

from hdphmt_core import Array, PluginError, Rng, load_model, save_model
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime.context import runtime
from hdphmt_core.runtime.registry import Entry, registry

Stored = TypeVar("Stored")

# Results may be computed in single precision.
TOLERANCE = 1e-4
# A Monte Carlo estimate this many standard errors out is no accident.
MAX_ERRORS = 5.5


class Fault(PluginError):
    """A broken contract. `check` adds the name of the part."""


def expect(condition: object, method: str, complaint: str) -> None:
    if not condition:
        raise Fault(f"`{method}` {complaint}")


def expect_shape(found: Any, shape: tuple[int, ...], method: str) -> None:
    expect(isinstance(found, np.ndarray), method, f"gave a {type(found).__name__}, not an array.")
    expect(found.shape == shape, method, f"gave the shape {found.shape}, not {shape}.")
    expect(not np.isnan(found).any(), method, "gave NaN.")


def expect_close(
    found: Any, wanted: Any, method: str, complaint: str, tolerance: float = TOLERANCE
) -> None:
    """Compare arrays, or any nesting of them, relative to the size of each array."""
    ours, theirs = list(_arrays(found)), list(_arrays(wanted))
    expect([a.shape for a in ours] == [b.shape for b in theirs], method, f"{complaint}.")
    for one, other in zip(ours, theirs, strict=True):
        size = np.abs(other[np.isfinite(other)]).max(initial=0)
        wrong = ~np.isclose(one, other, 0, tolerance * size + 1e-9, equal_nan=True)
        if wrong.any():
            raise Fault(f"`{method}` {complaint}: {one[wrong][0]:.6g}, not {other[wrong][0]:.6g}.")


def _arrays(nested: Any) -> Iterator[Array]:
    if attrs.has(type(nested)):
        nested = attrs.astuple(nested, recurse=False)
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from _arrays(item)
    elif not isinstance(nested, str | Path | None):
        yield np.array(nested, float, ndmin=1)


def seeded(seed: int = 0) -> Rng:
    return np.random.default_rng(seed)


def expect_repeatable(method: str, call: Callable[[], Stored]) -> Stored:
    """The result of `call`, which must be the same a second time."""
    result = call()
    expect_close(call(), result, method, "changes between calls; take randomness only from `rng`")
    return result


def expect_random(method: str, call: Callable[[Rng], Stored]) -> Stored:
    """The result of `call`, which must be the same for one seed and differ for another."""
    result = expect_repeatable(method, lambda: call(seeded()))
    moves = any(not is_equal(call(seeded(seed)), result) for seed in range(1, 4))
    expect(moves, method, "ignores `rng`: every seed gives the same result.")
    return result


def is_equal(one: Any, other: Any) -> bool:
    """Of arrays, or any nesting of them."""
    ours, theirs = list(_arrays(one)), list(_arrays(other))
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(np.array_equal(*p, equal_nan=True) for p in pairs)


def differs(one: Array, other: Array) -> bool:
    """Whether the means of two independent sets of draws (n, ...) differ in any entry."""
    error = np.sqrt(one.var(axis=0) / len(one) + other.var(axis=0) / len(other))
    gap = np.abs(one.mean(axis=0) - other.mean(axis=0))
    return bool((gap > MAX_ERRORS * error + TOLERANCE * (np.abs(one.mean(axis=0)) + 1e-3)).any())


def expect_reference(method: str, call: Callable[[], Any], tolerance: float = TOLERANCE) -> None:
    with runtime(backend="reference"):
        wanted = call()
    expect_close(
        call(), wanted, method, "differs between the compiled and NumPy back ends", tolerance
    )


def reloaded(content: Stored, method: str) -> Stored:
    """What a model file gives back for the `content` that `method` made."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "part.npz"
        try:
            save_model(path, "check", content)
        except ValueError as error:
            raise Fault(f"`{method}` gave something that cannot be saved: {error}") from error
        stored: Stored = load_model(path)[1]
    return stored


@contextmanager
def registered(part: Part) -> Iterator[None]:
    """Let the part's name stand for its class, as model files need, for the length of a check."""
    entries, key = registry().entries, (part.kind, part.name)
    before = entries.get(key)
    if before is None or before.part is not type(part):
        entries[key] = Entry(type(part))
    try:
        yield
    finally:
        if before is None:
            del entries[key]
        else:
            entries[key] = before
