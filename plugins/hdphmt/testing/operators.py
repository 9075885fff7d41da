"""Checks of an operator: that it is linear, its adjoint, and its reach."""

from collections.abc import Iterator

import numpy as np

from hdphmt.testing.tools import expect, expect_close, expect_repeatable, expect_shape, seeded
from hdphmt_core import Operator


def check_operator(operator: Operator) -> Iterator[str]:
    shape, rng = _data_shape(operator), seeded()
    data = rng.standard_normal(shape)
    given = data.copy()
    back = expect_repeatable("adjoint", lambda: operator.adjoint(given))
    expect_shape(back, np.shape(back), "adjoint")
    expect(np.array_equal(given, data), "adjoint", "changes the array that it is given.")
    scene, other = rng.standard_normal((2, *back.shape))
    given = scene.copy()
    seen = expect_repeatable("forward", lambda: operator.forward(given))
    expect_shape(seen, shape, "forward")
    expect(np.array_equal(given, scene), "forward", "changes the array that it is given.")
    expect(back[operator.frame(back.shape)].size, "frame", "leaves nothing of the scene.")
    yield "shapes"

    mixed = operator.forward(2 * scene - 3 * other)
    expect_close(mixed, 2 * seen - 3 * operator.forward(other), "forward", "is not linear")
    yield "linear"

    for one in (scene, other, back):
        seen = operator.forward(one)
        there, here = np.vdot(seen, data), np.vdot(one, back)
        # Against the size of such a product for unrelated arrays.
        size = np.linalg.norm(seen) + abs(there)
        expect(
            abs(there - here) <= 1e-3 * size,
            "adjoint",
            f"is not the transpose of `forward`: <A x, y> is {there:.6g}, and <x, A'y> {here:.6g}.",
        )
    yield "adjoint"

    if operator.reach is not None:
        _check_reach(operator, operator.reach, shape)
        yield "reach"


def _data_shape(operator: Operator) -> tuple[int, ...]:
    expect(operator.ndim in (2, 3), "ndim", f"must be 2 or 3, not {operator.ndim!r}.")
    if operator.missing is not None and operator.missing.ndim >= operator.ndim:
        return operator.missing.shape
    reach = operator.reach or (4,) * operator.ndim
    expect(len(reach) == operator.ndim, "reach", f"needs {operator.ndim} numbers, not {reach!r}.")
    sides = (12, 20, 28) if operator.ndim == 3 else (40, 48)
    return tuple(side + 4 * int(far) for side, far in zip(sides, reach, strict=True))


def _check_reach(operator: Operator, reach: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Two of the data's pixels share a part of the scene only within twice the reach."""
    point = np.zeros(shape)
    centre = np.array(shape) // 2
    point[*centre] = 1
    spread = np.abs(operator.forward(operator.adjoint(point)))
    found = np.abs(np.argwhere(spread > 1e-3 * spread.max()) - centre).max(axis=0, initial=0)
    expect(
        (found <= 2 * np.array(reach) + 1).all(),
        "reach",
        f"is {reach}, but a point spreads by {tuple((found // 2).tolist())}.",
    )
