"""Mixes of the channels whose noise is uncorrelated, so that each can be measured alone."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import PARITY, RADIUS, Blocks
from hdphmt_plugins.noise.floor import NEGLIGIBLE, NOTHING, Floor, floor_of

_HIGH, _LOW = RADIUS >= 5, (RADIUS > 0) & (RADIUS < 2.5)
_MIDDLE = (RADIUS >= 3) & (RADIUS < 5)
_INDEPENDENT_BELOW = 0.2  # correlation between channels
# Demosaicing and JPEG leave the finest noise of red, green and blue at least this correlated.
_PHOTOGRAPH_ABOVE = 0.4
# A camera also leaves noise that is coarser in colour than in brightness, or nearly without colour
# at the finest scale, or smoothed until its low frequencies have many times the high ones' power.
_COARSER_COLOURS = 2.0
_SUBSAMPLED_ABOVE = 0.9
_SMOOTHED = 50.0
_LUMA = np.array([0.299, 0.587, 0.114])


@attrs.frozen(eq=False)
class Components:
    """The rows of `unmixing` are the mixes. A photograph's are brightness and then two colours."""

    unmixing: Array
    are_independent: bool = True
    is_photograph: bool = False


def components_of(blocks: Blocks, floors: Sequence[Floor]) -> Components:
    channels = len(floors)
    if channels == 1:
        return Components(np.eye(1))
    levels = np.array([floor.flat.mean() for floor in floors])
    chosen = floor_of(blocks, np.tensordot(1 / levels, blocks.coefficients**2, 1)).chosen
    high, low = (_covariance(blocks, chosen, band) for band in (_HIGH, _LOW))
    between = _correlations(high)
    # Strongly correlated noise leaves only the picture, which is alike in all channels, at the
    # highest frequencies. So the middle ones must agree.
    least = min(between.min(), _correlations(_covariance(blocks, chosen, _MIDDLE)).min())
    independent = bool(np.abs(between).max() < _INDEPENDENT_BELOW + 3 * floors[0].error(_HIGH))
    is_photograph = False
    if channels == len(_LUMA) and least > _PHOTOGRAPH_ABOVE:
        colours = np.linalg.eigh(high)[1][:, :2].T
        colours = np.linalg.eigh(colours @ low @ colours.T)[1].T @ colours
        unmixing = np.vstack([_LUMA, colours])
        fine, coarse = (np.diag(unmixing @ band @ unmixing.T) for band in (high, low))
        coarser_colours = (coarse / fine)[1:].max() > _COARSER_COLOURS * coarse[0] / fine[0]
        is_photograph = bool(
            coarser_colours
            or between.min() > _SUBSAMPLED_ABOVE
            or (coarse / fine).min() > _SMOOTHED
        )
    else:  # the mixes that are uncorrelated in both bands
        whitening = np.linalg.inv(np.linalg.cholesky(high))
        unmixing = np.linalg.eigh(whitening @ low @ whitening.T)[1].T @ whitening
    unmixing /= np.linalg.norm(unmixing, axis=1, keepdims=True)
    return Components(unmixing, independent, is_photograph)


def _correlations(covariance: Array) -> Array:
    """Of every pair of channels."""
    deviations = np.sqrt(np.diag(covariance))
    return np.asarray(
        (covariance / np.outer(deviations, deviations))[np.triu_indices(len(deviations), 1)]
    )


def _covariance(blocks: Blocks, chosen: Array, band: Array) -> Array:
    """Across channels, of the chosen blocks' coefficients in a band. Never quite singular."""
    parts = [
        blocks.coefficients[:, rows][..., band & (parity == PARITY)]
        for parity, rows in enumerate(chosen)
    ]
    values = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
    product = values @ values.T / values.shape[1]
    ridge = 1e-6 * np.diag(product) + NEGLIGIBLE * np.trace(product) + NOTHING
    return np.asarray(product + np.diag(ridge))
