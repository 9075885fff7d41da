"""Which planes show the same thing, and how far it has drifted between them."""

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.blur import dct, inverse_dct

# Planes whose noise-free structure correlates by less than this have nothing to tell each other.
MIN_CORRELATION = 0.2
# Far pairs are many, so chance would link some of them.
_MIN_FAR_CORRELATION = 0.5
# A pair's own correlation counts for half where its power is this many standard errors.
_BENEFIT = 3.0
# A peak of the cross-correlation is a match if it is this many deviations above the rest.
_PEAK_HEIGHT = 6.0
# A shift is kept if it explains this much of the squared difference, in variances of the noise.
_MIN_SHIFT_GAIN = 16.0
_MAX_PAD = 24


def related_sets(structures: Array) -> list[Array]:
    """The numbers of the planes (n, C, h, w) in each connected set of alike ones."""
    from scipy.sparse.csgraph import connected_components

    flat = structures.reshape(len(structures), -1)
    products = (flat @ flat.T).astype(float) - flat.shape[1] * np.eye(len(flat))
    powers = np.maximum(np.diag(products), 0)
    pair_powers = np.add.outer(powers, powers) / 2
    # Structure is band-limited, so about a quarter of its values are independent.
    benefit = _BENEFIT * np.sqrt(4 * flat.shape[1])
    totals = pair_powers + benefit
    # Each pair's correlation is shrunk towards that of all pairs in a row, and that one towards 1.
    weight = np.sqrt(len(flat)) / 2
    usual = (np.trace(products / totals, 1) + weight) / (np.trace(pair_powers / totals, 1) + weight)
    correlations = (products + usual * benefit) / totals
    distances = np.abs(np.subtract.outer(*[np.arange(len(flat))] * 2))
    linked = correlations > np.where(distances <= 2, MIN_CORRELATION, _MIN_FAR_CORRELATION)
    apart = np.flatnonzero(~np.diag(linked, 1))
    if apart.size:  # a plane may follow the last one with a jump
        _, peaks = _peaks(_spectra(structures[apart]), _spectra(structures[apart + 1]))
        linked[apart, apart + 1] = peaks > MIN_CORRELATION * pair_powers[apart, apart + 1]
    count, labels = connected_components(linked, directed=False)
    return [np.flatnonzero(labels == label) for label in range(count)]


def drift(structures: Array) -> Array:
    """Each plane's displacement (n, 2) in the picture's pixels; zero unless it is significant."""
    spectra = _spectra(structures)
    steps, _ = _peaks(spectra[:-1], spectra[1:])
    shifts = np.vstack([np.zeros(2), np.cumsum(steps, axis=0)])
    # Steps are noisy and their errors add up, so each plane is then matched to all the others.
    for _ in range(2):
        aligned = spectra * _phases(-shifts, structures.shape[-2:])[:, None]
        others = (aligned.sum(axis=0) - aligned) / (len(aligned) - 1)
        shifts += _peaks(others, aligned)[0] * (1 - 1 / len(aligned))
    shifts -= np.median(shifts, axis=0)
    aligned = spectra * _phases(-shifts, structures.shape[-2:])[:, None]
    before, after = (np.sum(np.abs(np.diff(one, axis=0)) ** 2) for one in (spectra, aligned))
    noise = after / spectra[1:].size
    is_better = before - after > _MIN_SHIFT_GAIN * len(shifts) * noise
    return 2 * shifts if is_better else np.zeros_like(shifts)


def registered(planes: Array, shifts: Array) -> Array:
    """Planes (n, ..., H, W) moved back by their drift, on a mirrored canvas. Noise is unchanged."""
    from scipy import fft

    if not shifts.any():
        return planes
    pads = np.minimum(np.ceil(np.abs(shifts).max(axis=0)).astype(int) + 2, _MAX_PAD)
    sides = planes.shape[-2:]
    extra = [fft.next_fast_len(n + 2 * pad, True) - n for n, pad in zip(sides, pads, strict=True)]
    widths = [(0, 0)] * (planes.ndim - 2) + [(more // 2, more - more // 2) for more in extra]
    return _shifted(np.pad(planes, widths, "symmetric"), -shifts)


def unregistered(planes: Array, shifts: Array, sides: tuple[int, ...]) -> Array:
    """The inverse of `registered`, for planes that had these `sides`."""
    if planes.shape[-2:] == sides:
        return planes
    top, left = ((now - side) // 2 for now, side in zip(planes.shape[-2:], sides, strict=True))
    return _shifted(planes, shifts)[..., top : top + sides[0], left : left + sides[1]]


def _shifted(planes: Array, shifts: Array) -> Array:
    from scipy import fft

    shape, moved = planes.shape[-2:], np.empty_like(planes)
    for number, shift in enumerate(shifts):
        if np.array_equal(shift, shift.round()):
            moved[number] = np.roll(planes[number], shift.astype(int), (-2, -1))
        else:
            phases = _phases(shift[None], shape)[0, :, : shape[1] // 2 + 1]
            moved[number] = fft.irfft2(fft.rfft2(planes[number]) * phases, shape)
    return moved


def _phases(shifts: Array, shape: tuple[int, ...]) -> Array:
    """What multiplies a Fourier transform to shift it: (n, H, W), of modulus 1."""
    factors = []
    for shift, size in zip(shifts.T, shape, strict=True):
        frequencies = np.fft.fftfreq(size)
        # The highest frequency of a real picture moves only by whole pixels.
        moves = np.where(frequencies == -0.5, shift.round()[:, None], shift[:, None])
        factors.append(np.exp(-2j * np.pi * moves * frequencies).astype(np.complex64))
    return np.asarray(factors[0][:, :, None] * factors[1][:, None])


def _spectra(structures: Array) -> Array:
    from scipy import fft

    # Without a taper, the frame's own edges would match best at no shift.
    down, across = (
        np.sin(np.pi / 2 * np.minimum((np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5) / 4, 1))
        for n in structures.shape[-2:]
    )
    return np.asarray(
        fft.fft2(structures * np.outer(down, across).astype(np.float32), norm="ortho")
    )


def _peaks(first: Array, second: Array) -> tuple[Array, Array]:
    """The shift (n, 2) from each of `first` to its `second`, and their product there; or zeros."""
    from scipy import fft

    cross = np.sum(first.conj() * second, axis=1)
    shape = np.array(cross.shape[1:])
    surfaces = fft.ifft2(cross, norm="forward").real.reshape(len(cross), -1)
    peaks = surfaces.max(axis=1)
    is_match = peaks > _PEAK_HEIGHT * 1.4826 * np.median(np.abs(surfaces), axis=1)
    places = np.transpose(np.unravel_index(surfaces.argmax(axis=1), cross.shape[1:]))
    shifts = ((places + shape // 2) % shape - shape // 2).astype(float)
    # The peak between pixels, from the correlation on a grid eight times as fine, by a parabola.
    offsets = np.linspace(-0.75, 0.75, 13)
    down, across = (np.exp(2j * np.pi * np.outer(offsets, np.fft.fftfreq(n))) for n in shape)
    centred = cross * _phases(-shifts, cross.shape[1:])
    fine = (down.astype(np.complex64) @ centred @ across.T.astype(np.complex64)).real
    for axis in range(2):
        profile = fine.max(axis=2 - axis)
        best = np.clip(profile.argmax(axis=1), 1, len(offsets) - 2)
        left, middle, right = (profile[np.arange(len(best)), best + step] for step in (-1, 0, 1))
        vertex = (right - left) / (2 * np.maximum(2 * middle - left - right, 1e-20))
        shifts[:, axis] += offsets[best] + np.clip(vertex, -1, 1) * (offsets[1] - offsets[0])
    return shifts * is_match[:, None], peaks * is_match


# Rings of frequency are a half octave wide, and the first holds this many coefficients or so.
_FIRST_RING_SIZE = 12
# A ring's power counts as signal past this many standard errors of the noise's.
_RING_SIGNIFICANCE = 2.0
# No frequency's noise is taken to be under this share of the mean.
_MIN_NOISE_SHARE = 0.02


def noise_spectrum(lags: Array, shape: tuple[int, ...]) -> Array:
    """The variance (C, H, W) of each DCT coefficient, under noise of autocovariance (C, h, w)."""
    down, across = (
        np.cos(np.pi * np.outer(np.arange(size) / size, np.arange(reach) - reach // 2))
        for size, reach in zip(shape, lags.shape[1:], strict=True)
    )
    return np.asarray(np.maximum(down @ lags @ across.T, _MIN_NOISE_SHARE).astype(np.float32))


def signal_to_noise(whitened: Array) -> Array:
    """The ratio at each frequency (C, H, W), pooled over rings and over planes (n, C, H, W)."""
    height, width = whitened.shape[-2:]
    below = np.add.outer(
        np.arange(height) ** 2 * width / height, np.arange(width) ** 2 * height / width
    )
    rings = np.log2(np.maximum(2 * below / _FIRST_RING_SIZE, 1)).astype(np.intp).ravel()
    sizes = np.maximum(np.bincount(rings), 1)
    powers = np.einsum("ncyx,ncyx->cyx", whitened, whitened) / len(whitened)
    excess = np.stack([np.bincount(rings, power.ravel()) / sizes - 1 for power in powers])
    excess -= _RING_SIGNIFICANCE * np.sqrt(2 / (sizes * len(whitened)))
    return np.maximum(excess, 0).astype(np.float32)[:, rings].reshape(powers.shape)


def structure(planes: Array, spectrum: Array) -> Array:
    """What planes (n, C, H, W) are compared by: (n, C, H / 2, W / 2), with noise of variance 1.

    The picture is whitened where it is above the noise, and cut where it is not, so that its fine
    detail counts as much as its shading.
    """
    height, width = planes.shape[-2] // 2, planes.shape[-1] // 2
    whitened = np.stack([dct(plane)[:, :height, :width] for plane in planes])
    whitened /= np.sqrt(spectrum[:, :height, :width])
    whitened[..., 0, 0] = 0
    ratio = signal_to_noise(whitened) + np.float32(1e-3)
    weights = np.sqrt(ratio) / (1 + ratio)
    return inverse_dct(whitened * (weights / np.sqrt(np.mean(weights**2))))
