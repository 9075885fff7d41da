"""Stand-ins for pixels that are not data, continued smoothly from those that are."""

from collections.abc import Iterator, Sequence

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.blur import curvature, smoothed

# However much smoother the data are along one axis, another counts for this much. An axis along
# which they are unrelated counts for this little.
_MIN_WEIGHT, _UNRELATED = 0.02, 0.002
# With each halving of an axis, a cell counts as lost by its share of holes to this higher a power.
_NARROWING = 1.7
_TOLERANCE, _MAX_STEPS = 1e-5, 300
_CONTEXT = 16  # pixels around a hole, from which its axes' weights and its variance are measured


def filled(pixels: Array, holes: Array, axes: tuple[int, ...] = (-2, -1)) -> Array:
    """`pixels` with its `holes` continued from the data around them along `axes`."""
    if not holes.any():
        return pixels
    axes = tuple(axis % pixels.ndim for axis in axes if pixels.shape[axis] > 1)
    if np.count_nonzero(holes) * 4 * 3 ** len(axes) < holes.size:  # no need to blur the whole
        sums, weights = _around_holes(pixels, holes, axes)
        if weights.all():
            result = pixels.copy()
            result[holes] = sums / weights
            return result
    known = np.where(holes, 0, pixels)
    return np.where(holes, _spread(known, (~holes).astype(known.dtype), axes), pixels)


def _around_holes(pixels: Array, holes: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """What `smoothed` gives at the holes, for the data and for its weights."""
    places = np.unravel_index(np.flatnonzero(holes), holes.shape)
    sums, weights = np.zeros((2, len(places[0])))
    for steps in np.ndindex(*[3] * len(axes)):
        near = list(places)
        for axis, step in zip(axes, steps, strict=True):
            near[axis] = np.clip(places[axis] + step - 1, 0, holes.shape[axis] - 1)
        weight = 2.0 ** steps.count(1) * ~holes[*near]
        sums += weight * np.where(holes[*near], 0, pixels[*near])
        weights += weight
    return sums, weights


def _spread(sums: Array, weights: Array, axes: tuple[int, ...]) -> Array:
    """Push and pull (Gortler et al. 1996): local means, ever wider until they hold some data."""
    sums, weights = smoothed(sums, axes), smoothed(weights, axes)
    means: Array = sums / np.where(weights > 0, weights, 1)
    if weights.all() or all(sums.shape[axis] <= 2 for axis in axes):
        return means
    halved = tuple(slice(None, None, 1 + (axis in axes)) for axis in range(sums.ndim))
    wider = _spread(sums[halved], weights[halved], axes)
    for axis in axes:
        wider = wider.take(np.arange(sums.shape[axis]) // 2, axis)
    return np.where(weights > 0, means, smoothed(wider, axes))


def boxes_around(holes: Array, margins: Sequence[int]) -> list[tuple[slice, ...]]:
    """Boxes that do not overlap, each with some of the holes and `margins` around them."""
    from scipy import ndimage

    cells = holes
    for axis, (side, margin) in enumerate(zip(holes.shape, margins, strict=True)):
        if min(side, margin) > 1:
            cells = np.logical_or.reduceat(cells, np.arange(0, side, margin), axis)
    near, before = ndimage.maximum_filter(cells, 3), -1
    while len(boxes := ndimage.find_objects(ndimage.label(near)[0])) != before:
        before = len(boxes)
        for box in boxes:
            near[box] = True
    return [
        tuple(slice(at.start * n, at.stop * n) for at, n in zip(box, margins, strict=True))
        for box in boxes
    ]


def interpolated(values: Array, holes: Array) -> Array:
    """For planes (T, Z, H, W), four arrays like them, of which all but the first are 0 at data.

    They are the planes with a spline across their holes; about its squared error; the distance to
    the data; and how much it leans on other planes, up to 1.
    """
    from scipy import ndimage

    found = np.stack([values, *np.zeros((3, *values.shape))])
    for box in boxes_around(holes, (2, 2, _CONTEXT, _CONTEXT)):
        shape = holes[box].shape
        sides = [side for side in shape if side > 1] or [1]
        part, gaps = values[box].reshape(sides), holes[box].reshape(sides)
        n_stacked = sum(side > 1 for side in shape[:2])
        weights = _axis_weights(part, gaps, n_stacked)
        part = _spline(part, gaps, weights)
        errors = _spline_variance(part, gaps.astype(float), weights) * gaps
        distances = ndimage.distance_transform_edt(gaps, np.power(weights, -0.5))
        across = max(weights[:n_stacked], default=0) * gaps
        found[:, *box] = np.reshape([part, errors, distances, across], (4, *shape))
    return found


def _axis_weights(values: Array, holes: Array, n_stacked: int) -> list[float]:
    """By how smooth the data are along each axis. The first `n_stacked` run across planes."""
    data = np.where(holes, np.nan, values)
    steps = np.full(data.ndim, np.nan)
    for axis in range(data.ndim):
        squares = np.diff(data, axis=axis) ** 2
        steps[axis] = np.nanmean(squares) if np.isfinite(squares).any() else np.nan
    if not np.nansum(steps):
        return [1.0] * data.ndim
    steps = np.nan_to_num(steps, nan=float(np.nanmean(steps))) + 1e-6 * np.nanmax(steps)
    if n_stacked < data.ndim:
        steps[n_stacked:] = steps[n_stacked:].mean()
    weights = np.maximum(steps.min() / steps, _MIN_WEIGHT)
    correlations = (1 - steps[:n_stacked] / (2 * np.nanvar(data))).clip(0)
    weights[:n_stacked] *= np.maximum(correlations**2, _UNRELATED)
    return list((weights / weights.max()).tolist())


def _spline(values: Array, holes: Array, weights: Sequence[float]) -> Array:
    """The biharmonic spline, which has the least squared curvature, by conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg

    start = filled(values, holes, tuple(range(values.ndim)))

    def gradient(whole: Array) -> Array:
        return curvature(curvature(whole, weights), weights)[holes]

    def placed(inside: Array) -> Array:
        whole = np.zeros(holes.shape)
        whole[holes] = inside
        return whole

    levels, shape = list(_deep_cells(holes, weights)), (np.count_nonzero(holes),) * 2
    system = LinearOperator(shape, lambda one: gradient(placed(one)), dtype=float)
    inverse = LinearOperator(
        shape, lambda one: _multilevel(placed(one), levels)[holes], dtype=float
    )
    change, _ = cg(system, -gradient(start), rtol=_TOLERANCE, maxiter=_MAX_STEPS, M=inverse)
    return start + placed(change)


def _coarser(shape: Sequence[int], weights: Sequence[float]) -> tuple[list[int], list[float]]:
    """The smoothest axes, which are halved next, and the axes' weights after that."""
    long = [weight * (side > 1) for side, weight in zip(shape, weights, strict=True)]
    axes = [axis for axis, weight in enumerate(long) if 2 * weight > max(long)]
    return axes, [weight / 4 ** (axis in axes) for axis, weight in enumerate(long)]


def _halved(values: Array, axes: Sequence[int]) -> Array:
    return smoothed(smoothed(values, axes), axes)[_every_other(values.ndim, axes)]


def _doubled(values: Array, axes: Sequence[int], shape: Sequence[int]) -> Array:
    whole = np.zeros(shape)
    whole[_every_other(len(shape), axes)] = values * 2 ** len(axes)
    return smoothed(smoothed(whole, axes), axes)


def _every_other(ndim: int, axes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(None, None, 1 + (axis in axes)) for axis in range(ndim))


Level = tuple[Array, float, list[int]]


def _deep_cells(holes: Array, weights: Sequence[float]) -> Iterator[Level]:
    """On ever coarser grids: the cells wholly in a hole, the weights' sum, and the axes halved."""
    while holes.any():
        axes, coarser = _coarser(holes.shape, weights)
        yield holes, sum(weights), axes
        holes, weights = (_halved(1.0 * holes, axes) > 0.9) & bool(axes), coarser


def _multilevel(residual: Array, levels: Sequence[Level]) -> Array:
    """Bramble, Pasciak and Xu's preconditioner: a step of Jacobi on every grid, summed."""
    (holes, weight, axes), *coarser = levels
    step = residual * holes / weight**2
    if coarser:
        wider = _multilevel(_halved(residual * holes, axes), coarser)
        step += _doubled(wider, axes, holes.shape) * holes
    return np.asarray(step)


def _spline_variance(
    values: Array, shares: Array, weights: Sequence[float], power: float = 2.0
) -> Array:
    """A hole loses the detail of each scale, as strong as around it, as far as it is that wide."""
    axes, coarser = _coarser(values.shape, weights)
    if not axes or shares.max() ** power < 1e-4:
        return np.zeros(values.shape)
    known = (1 - shares).clip(0) ** 2
    detail = values
    for _ in range(3):
        detail = detail - smoothed(smoothed(detail, axes), axes)
    detail = detail**2
    every = tuple(range(values.ndim))
    strength = _spread(smoothed(known * detail), smoothed(known), every)
    wider = _spline_variance(
        _halved(values, axes), _halved(shares, axes), coarser, power * _NARROWING ** len(axes)
    )
    for axis in axes:
        wider = wider.take(np.arange(values.shape[axis]) // 2, axis)
    return np.asarray(shares**power * strength + smoothed(wider, axes))
