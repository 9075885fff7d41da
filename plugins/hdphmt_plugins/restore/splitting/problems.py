"""A block's channels as linear problems, and where their solutions start."""

import numpy as np

from hdphmt_core import Array, NoisyBlock, Operator
from hdphmt_plugins.restore.splitting.linear import LinearProblem

# No operator is known exactly, so the noise is taken as at least this, in grey levels of 255.
MIN_SIGMA = 0.25
# Nor is a blur's position, to better than this many pixels. That adds noise where data are steep.
_POSITION_ERROR = 0.05
# Correlated noise counts as this much white, or frequencies that it lacks would be trusted fully.
_WHITE_SHARE = 0.2
# A scene is taken for light, which is never negative, unless the mean of some 4 x 4 pixels is
# under zero by this many of its deviations, or the whole picture's is not above zero by as many.
_NEGATIVE_DEVIATIONS = 6.0


def linear_problems(block: NoisyBlock, operator: Operator) -> list[LinearProblem]:
    """One for each channel of each plane, or of each volume, in C order."""
    weights = np.ones_like(block.pixels) if block.weights is None else block.weights
    pixels, weights = as_pictures(block.pixels, operator.ndim), as_pictures(weights, operator.ndim)
    gain = _gain(operator, pixels.shape[-operator.ndim :])
    problems = []
    for index in np.ndindex(pixels.shape[: -operator.ndim]):
        lags, known = block.autocovariance[index[-1], index[-1]], weights[index] > 0
        centre = lags.shape[0] // 2, lags.shape[1] // 2
        variances = np.maximum(lags[centre] / np.where(known, weights[index], 1), MIN_SIGMA**2)
        if operator.missing is None:
            slopes = np.gradient(
                pixels[index], axis=np.flatnonzero(np.array(known.shape) > 1).tolist()
            )
            variances = variances + _POSITION_ERROR**2 * np.square(slopes).reshape(
                -1, *known.shape
            ).sum(axis=0)
        correlation = np.ones((1, 1))
        if np.count_nonzero(lags) > 1:
            correlation = lags / lags[centre]
            correlation[centre] += _WHITE_SHARE
        data = np.where(known, pixels[index], 0)
        is_light = _is_light(data, known, variances * np.abs(correlation).sum())
        problems.append(
            LinearProblem(
                operator=operator,
                gain=gain,
                data=data.astype(np.float32),
                known=known,
                variances=variances.astype(np.float32),
                correlation=correlation.astype(np.float32),
                floor=0.0 if is_light else None,
            )
        )
    return problems


def as_pictures(planes: Array, ndim: int) -> Array:
    """(T, Z, C, H, W) with the axes that an operator acts on last, after C; and back again."""
    return planes if ndim == 2 else planes.swapaxes(1, 2)


def first_guess(problem: LinearProblem) -> Array:
    """The data spread back over the scene, and continued smoothly to where none reaches."""
    known = problem.known.astype(np.float32)
    sums = problem.adjoint(problem.data)
    weights = problem.adjoint(known * problem.forward(np.ones_like(sums)))
    if weights.min() < -1e-3 * weights.max() or weights.max() < 1e-3:  # no average, as a gradient
        return np.zeros_like(sums)
    seen = weights > 1e-3 * weights.max()
    return _continued(np.where(seen, sums, 0), np.where(seen, weights, 0))


def _continued(sums: Array, weights: Array) -> Array:
    """Their ratio, and where there is no weight, that of ever wider neighbourhoods."""
    from scipy import ndimage

    if weights.all():
        return np.asarray(sums / weights)
    halved = (slice(None, None, 2),) * sums.ndim
    near_sums, near_weights = (
        ndimage.gaussian_filter(one, 0.8, radius=2) for one in (sums, weights)
    )
    wider = np.zeros_like(sums)
    if not near_weights.all():
        wider = _continued(near_sums[halved], near_weights[halved])
        wider = ndimage.gaussian_filter(wider[np.ix_(*(np.arange(n) // 2 for n in sums.shape))], 1)
    np.divide(near_sums, near_weights, out=wider, where=near_weights > 0)
    return np.asarray(np.divide(sums, weights, out=wider, where=weights > 0))


def _gain(operator: Operator, shape: tuple[int, ...]) -> float:
    """What the operator makes of a flat scene of 1, or of a random one if that is more."""
    flat = np.ones(operator.adjoint(np.zeros(shape, np.float32)).shape, np.float32)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), flat.shape)
    gain = max(np.sqrt(np.mean(operator.forward(one) ** 2, dtype=float)) for one in (flat, signs))
    return 1.0 if gain == 0 or abs(gain - 1) < 1e-3 else float(gain)


def _is_light(data: Array, known: Array, variances: Array) -> bool:
    from scipy import ndimage

    if data.min() >= 0:
        return True
    means, noise = (ndimage.uniform_filter(one, 4, axes=(-2, -1)) for one in (data, variances))
    is_bright = data.sum() > _NEGATIVE_DEVIATIONS * np.sqrt(variances[known].sum())
    return bool(is_bright and (means > -_NEGATIVE_DEVIATIONS * np.sqrt(noise / 16)).all())
