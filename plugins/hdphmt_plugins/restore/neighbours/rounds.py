"""From related planes to the estimates that are blended: a pilot, then rounds of groups."""

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.neighbours import groups, spectra
from hdphmt_plugins.restore.neighbours.alignment import drift
from hdphmt_plugins.restore.neighbours.pilot import pilot
from hdphmt_plugins.restore.neighbours.series import Series

# Under noise of this deviation, in grey levels, float32 cannot tell patches apart.
_MIN_GROUPED_SIGMA = 0.4


@attrs.frozen(eq=False)
class Estimates:
    """All are (T, Z, C, H, W), or one plane of that, in units of the noise that is not shared.

    `first` and `last` are the results of those rounds, and `spread` is the last one's cubes less
    its flat patches. `unit` is in the series' units, and `sigma` the same in grey levels.
    """

    noisy: Array
    pilot: Array
    pilot_variance: Array
    first: Array
    last: Array
    spread: Array
    shared_variance: Array
    unit: float
    sigma: float

    def plane(self, place: tuple[int, ...]) -> "Estimates":
        values = attrs.astuple(self, recurse=False)
        return Estimates(*(one[place] if isinstance(one, np.ndarray) else one for one in values))


def estimates(series: Series, rounds: int) -> Estimates:
    n_times, n_depths, _, height, width = series.planes.shape
    spectrum = spectra.noise_spectrum(series.lags, (height, width))
    # A volume drifts as a whole, so its middle plane stands for it.
    shifts = drift(spectra.structure(series.planes[:, n_depths // 2], spectrum))
    found = pilot(series, shifts)
    unit = found.noise**0.5
    noisy, start, variance = found.noisy, found.mean, found.variance
    if unit != 1:
        noisy, start, variance = noisy / unit, start / unit, variance / unit**2
    shared = found.shared_variance / unit**2
    del found
    sigma = unit * float(np.sqrt(np.sum(series.synthesis**2) / len(series.synthesis)))

    def refined(current: Array, patches: groups.Patches, axis: int, phase: int) -> Array:
        moves = np.zeros((n_depths, 2)) if axis else shifts
        lines = zip(
            *(np.moveaxis(one, 1 - axis, 0) for one in (noisy, current, variance)), strict=True
        )
        results = [groups.refine(a, b, c, series.lags, moves, patches, phase) for a, b, c in lines]
        return np.stack(results, axis=1 - axis)

    first = last = start
    spread = np.zeros_like(start)
    can_group = min(height, width) >= groups.MIN_SIDE and sigma >= _MIN_GROUPED_SIGMA
    for number in range(rounds if can_group else 0):
        spread = refined(last, groups.CUBES, int(n_depths > 1), number)
        last = refined(last, groups.FLATS, int(n_depths > n_times), number)
        spread -= last
        last += spread / 2
        first = first if number else last
    return Estimates(noisy, start, variance, first, last, spread, shared, unit, sigma)
