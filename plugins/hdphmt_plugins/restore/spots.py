"""Keeping the brightness of isolated spots, which people measure."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, Estimate, NoisyPicture, Rng, Stage, TreeModel
from hdphmt_plugins.restore.holes import places_of

_REACH = 7  # pixels from a spot's peak to the ring that gives its background
_MIN_HEIGHT = 4.0  # above all of that ring, in deviations of the noise
_ROWS, _COLUMNS = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1].reshape(2, -1)
_DISTANCE = np.hypot(_ROWS, _COLUMNS)
_RING = (_DISTANCE > _REACH - 1) & (_DISTANCE <= _REACH)
_INSIDE = _DISTANCE <= _REACH - 1
_CORE = 0.25  # a spot is its pixels above this share of its height


@attrs.frozen(kw_only=True, eq=False)
class SpotBrightness(Stage):
    """Rescales each isolated bright spot to the sum that the noisy picture gives it.

    A prior for photographs finds such spots unlikely, so their posterior mean is too dim.
    """

    name: ClassVar[str] = "spot-brightness"

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        if previous is None:
            raise ConfigError(f"the stage {self.name!r} needs another stage before it.")
        mean = previous.mean.copy()
        for channel, (noisy, plane) in enumerate(zip(picture.pixels, mean, strict=True)):
            sigma = np.sqrt(picture.autocovariance[channel, channel].max())
            _rescale_spots(plane, noisy, _MIN_HEIGHT * sigma)
        return Estimate(mean, previous.variance)


def _rescale_spots(plane: Array, noisy: Array, least_height: float) -> None:
    rows, columns = _peaks(plane, least_height)
    places = rows[:, None] + _ROWS, columns[:, None] + _COLUMNS
    windows = plane[places]
    peaks = plane[rows, columns]
    isolated = (peaks > windows[:, _RING].max(axis=1) + least_height) & (
        windows.argmax(axis=1) == len(_ROWS) // 2
    )
    places, windows = (places[0][isolated], places[1][isolated]), windows[isolated]
    shapes = (windows - np.median(windows[:, _RING], axis=1, keepdims=True)) * _INSIDE
    shapes /= shapes.max(axis=1, keepdims=True)
    # Squared, since the dimming is mostly at the peak.
    shapes = np.where(shapes > _CORE, shapes, 0) ** 2
    lost = ((noisy[places] - windows) * shapes).sum(axis=1) / (shapes**2).sum(axis=1)
    np.add.at(plane, places, lost[:, None] * shapes)


def _peaks(plane: Array, least_height: float) -> tuple[Array, Array]:
    """Pixels above their four neighbours, and well above four points of the ring."""
    if min(plane.shape) <= 2 * _REACH:
        return np.zeros(0, int), np.zeros(0, int)
    inner, left = plane[_REACH:-_REACH, _REACH:-_REACH], plane[_REACH:-_REACH, : -2 * _REACH]
    # One test leaves few pixels for the rest.
    rows, columns = places_of(inner - least_height >= left) + _REACH
    for step, margin in ((_REACH, least_height), (1, 0.0)):
        for down, across in ((0, step), (step, 0), (-step, 0), (0, -step)):
            kept = plane[rows, columns] - margin >= plane[rows + down, columns + across]
            rows, columns = rows[kept], columns[kept]
    return rows, columns
