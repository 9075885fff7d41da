"""Point spread functions as people measure or describe them, made ready to convolve with.

A microscope's is the Debye integral of scalar diffraction, without aberrations (Born and Wolf,
"Principles of Optics"). Its lengths are in micrometres.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt_core import Array, InputError

# A background shows as a plateau: the farthest tenth of the focal plane, and the fifth next to it,
# differ by less than these shares of the background and of the peak. Tails keep falling.
_FAR, _NEXT = 0.9, 0.7
_MAX_SLOPE, _MAX_SLOPE_OF_PEAK = 0.35, 0.08
_MIN_MEASURED_SIDE = 7
# Smoothed values within this many deviations of the background's noise are not part of the spot.
_NOISE_DEVIATIONS = 3.5
# Edges that together hold less than this share of the light are cut off, which saves time.
_NEGLIGIBLE = 1e-6

_KEYS = {"widefield": ["na", "wavelength", "immersion", "spacing"]}
_KEYS["confocal"] = [*_KEYS["widefield"], "excitation", "pinhole"]
KINDS = ("gaussian", *_KEYS)
_MAX_WIDTH, _MAX_VOLUME_WIDTH = 200, 40  # of a Gaussian, in pixels
_OIL = 1.518
_EXCITATION = 0.94  # of the emitted wavelength, as for common dyes
# A widefield PSF never ends, so it is cut at so many times the distance to its first dark ring,
# and to its first dark point along the axis. A confocal one has no light left by half of that.
_RINGS, _DEPTHS = 12, 6
_MAX_VALUES = 2**24  # in a computed PSF
_RANGES = {
    "na": (0.01, 2.0),
    "wavelength": (0.1, 20.0),
    "immersion": (1.0, 2.0),
    "excitation": (0.1, 20.0),
    "pinhole": (0.0, 5.0),
}


def checked(psf: ArrayLike | None) -> Array:
    """As floats (C, H, W) or (C, Z, H, W), where C is 1 unless the channels differ."""
    try:
        values = np.asarray(psf)
    except ValueError as error:
        raise InputError(f"the PSF is not a rectangular array ({error})") from error
    if values.dtype.kind not in "buif":
        what = repr(psf) if values.ndim == 0 else f"values of type {values.dtype}"
        raise InputError(f"the PSF must be an array of real numbers, not {what}.")
    if values.size == 0:
        raise InputError(f"the PSF is empty: its shape is {values.shape}.")
    if values.ndim < 2 or values.size > math.prod(values.shape[-4:]):
        raise InputError(
            "the PSF must have 2 dimensions, or 3 for a volume, or be (C, Z, H, W) to give each "
            f"channel its own; its shape is {values.shape}."
        )
    if not np.isfinite(values).all():
        raise InputError("the PSF is not finite: it holds NaN or infinite values.")
    values = values.reshape((1, 1, *values.shape)[-4:]).astype(np.float64)
    if not values.any(axis=(1, 2, 3)).all():
        raise InputError("the PSF is empty: all its values are 0.")
    values = values[:1] if (values == values[0]).all() else values
    return values if values.shape[1] > 1 else values[:, 0]


def cleaned(psf: Array) -> tuple[Array, float]:
    """One channel's, centred on `shape // 2`, with odd sides and no background; and that."""
    scale = np.abs(psf).max()
    _check_not_wrapped(psf)
    values, background = _without_background(psf / scale)
    if values.sum() <= 1e-6 * np.abs(values).sum():
        raise InputError("the PSF is empty: its values do not sum to more than 0.")
    _check_centre(values)
    return np.pad(values, [(0, 1 - side % 2) for side in values.shape]), background * scale


def resampled(psfs: Array, ratios: Sequence[float]) -> Array:
    """(C, ...) on pixels that are `ratios` times as long. Each gets the light that falls in it."""
    from scipy.interpolate import CubicSpline

    for axis, ratio in enumerate(ratios, 1):
        if ratio != 1 and (side := psfs.shape[axis]) > 1:
            reach = math.ceil(side / 2 / ratio - 0.5)
            edges = (ratio * np.arange(-reach - 0.5, reach + 1) + side / 2).clip(0, side)
            light = np.insert(psfs, 0, 0, axis).cumsum(axis)
            psfs = np.diff(CubicSpline(np.arange(side + 1), light, axis)(edges), axis=axis)
    return psfs


def cropped(psfs: Array, reach: Sequence[float]) -> Array:
    """(C, ...) within `reach` of the centre, without empty edges, and each with a sum of 1."""
    for axis, (side, far) in enumerate(zip(psfs.shape[1:], reach, strict=True), 1):
        profile = np.abs(np.moveaxis(psfs, axis, 0)).reshape(side, -1).sum(axis=1)
        outside = np.cumsum((profile + profile[::-1])[: side // 2])
        cut = int(max(np.count_nonzero(outside <= _NEGLIGIBLE * profile.sum()), side // 2 - far))
        psfs = psfs.take(np.arange(cut, side - cut), axis)
    sums = psfs.sum(axis=tuple(range(1, psfs.ndim)), keepdims=True)
    if (sums <= 0).any():
        raise InputError("the PSF is empty within the picture's size of its centre.")
    return np.asarray(psfs / sums)


def _without_background(values: Array) -> tuple[Array, float]:
    from scipy import ndimage

    # Out of focus, a microscope's light reaches the edges. In focus only the background does.
    plane = values if values.ndim == 2 else values[values.max(axis=(1, 2)).argmax()]
    if min(plane.shape) < _MIN_MEASURED_SIDE:
        return values, 0.0
    # One piece on exact zeros, such as a shake's path, was drawn or has been cleaned already.
    is_sparse = values.min() == 0 and 2 * np.count_nonzero(values) <= values.size
    if is_sparse and ndimage.label(values, np.ones((3,) * values.ndim))[1] == 1:
        return values, 0.0
    radii = np.hypot(*np.meshgrid(*(np.linspace(-1, 1, n) for n in plane.shape), indexing="ij"))
    inner, outer = np.quantile(radii, [_NEXT, _FAR])
    far, beside = plane[radii >= outer], plane[(radii >= inner) & (radii < outer)]
    level = float(np.median(far))
    # From the upper half, since the lower may have been clipped at zero.
    noise = float(np.quantile(far, 0.84)) - level if np.mean(far != level) > 0.3 else 0.0
    # What a half turn leaves unchanged is a formula's tail, and no noise.
    if np.allclose(far, far[::-1], rtol=1e-6, atol=0):
        noise = 0.0
    height = plane.max() - level
    slope = abs(np.median(beside) - level) - 3 * noise / np.sqrt(len(far))
    is_plateau = slope <= min(_MAX_SLOPE * abs(level), _MAX_SLOPE_OF_PEAK * height)
    if not is_plateau or height <= 0 or max(abs(level), noise) < _NEGLIGIBLE / values.size:
        return values, 0.0
    if not noise:
        return np.maximum(values - level, 0), level
    outside = np.concatenate([far, beside])
    if slope <= 0 and np.ptp(outside) < 10 * noise:  # the mean is finer than the steps of counts
        level = float(outside.mean())
    values = values - level
    smoothed = ndimage.uniform_filter(values, 3, mode="constant")
    pieces, _ = ndimage.label(smoothed > _NOISE_DEVIATIONS * noise / 3 ** (values.ndim / 2))
    light = np.bincount(pieces.ravel(), values.ravel())
    light[0] = 0
    spot = ndimage.binary_dilation((light > 0.05 * light.max())[pieces])
    if height < 5 * noise or not spot.any():
        raise InputError("the PSF is empty: nothing in it stands out from its background's noise.")
    return np.where(spot, values, 0), level


def _check_not_wrapped(values: Array) -> None:
    if values.flat[0] == values.max() > values.min() and max(values.shape) > 3:
        weights = (values - values.min()) ** 2
        if _moments(np.fft.fftshift(weights))[1] < _moments(weights)[1] / 2:
            raise InputError(
                "the PSF is far off centre: its peak is in a corner, as for an FFT. "
                "Centre it with numpy.fft.fftshift."
            )


def _check_centre(values: Array) -> None:
    sides = np.array(values.shape)
    # Every plane of a widefield PSF holds the same light, so only its square shows the focus.
    weights = np.maximum(values, 0) ** (values.ndim - 1)
    offsets, spread = _moments(weights)
    where = (
        f"its light is centred on {_place(offsets + sides // 2)}, and its middle is "
        f"{_place(sides // 2)}"
    )
    if (np.abs(offsets) > np.maximum(sides / 4, 1.5)).any():
        raise InputError(f"the PSF is far off centre: {where}. Crop or pad it around its spot.")
    if np.linalg.norm(offsets) > max(2, spread):
        warnings.warn(f"the PSF is off centre, which shifts the result: {where}.", stacklevel=2)


def _moments(weights: Array) -> tuple[Array, float]:
    """The centroid's offset from the middle, and the root mean square distance from it."""
    offsets, variance = [], 0.0
    for axis, side in enumerate(weights.shape):
        profile = np.moveaxis(weights, axis, 0).reshape(side, -1).sum(axis=1) / weights.sum()
        places = np.arange(side) - side // 2
        offsets.append(profile @ places)
        variance += profile @ (places - offsets[-1]) ** 2
    return np.array(offsets), float(np.sqrt(variance))


def _place(place: Array) -> str:
    return f"({', '.join(f'{value:.0f}' for value in place)})"


def gaussian(widths: Sequence[float]) -> Array:
    """The Gaussian with these standard deviations in pixels, out to four of them."""
    values = np.ones(())
    for width in widths:
        reach = int(4 * width + 0.5)
        profile = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (width or 1)) ** 2)
        values = np.multiply.outer(values, profile)
    return values


def described(text: str) -> "Array | Microscope":
    """What a text such as "gaussian:1.5" or "widefield:na=1.4,wavelength=0.52" stands for."""
    kind, _, rest = (part.strip() for part in text.lower().partition(":"))
    if kind not in KINDS:
        raise InputError(f"a PSF's text starts with one of {', '.join(KINDS)}; not {text!r}.")
    if kind != "gaussian":
        return Microscope.parsed(kind, rest)
    widths = _numbers(rest, ",")
    largest = _MAX_VOLUME_WIDTH if len(widths) == 3 else _MAX_WIDTH
    if not (len(widths) <= 3 and any(widths) and all(0 <= one <= largest for one in widths)):
        raise InputError(
            f"the PSF {text!r} needs one, two or three widths in pixels, above 0 and up to "
            f"{largest}, as in gaussian:1.5 or gaussian:3,1.2,1.2."
        )
    return gaussian(widths * 2 if len(widths) == 1 else widths)


@attrs.frozen(kw_only=True)
class Microscope:
    """An objective, with what is not known yet left empty. `pinhole` is in Airy units.

    There is one `wavelength` and `excitation`, or one for each channel. `spacing` is (Z,) Y, X.
    """

    kind: str
    na: tuple[float, ...] = ()
    wavelength: tuple[float, ...] = ()
    immersion: tuple[float, ...] = ()
    spacing: tuple[float, ...] = ()
    excitation: tuple[float, ...] = ()
    pinhole: tuple[float, ...] = (1.0,)

    @classmethod
    def parsed(cls, kind: str, text: str) -> Self:
        keys = _KEYS[kind]
        given: dict[str, tuple[float, ...]] = {}
        for item in filter(None, map(str.strip, text.split(","))):
            key, _, value = (part.strip() for part in item.partition("="))
            if key not in keys or key in given:
                raise InputError(
                    f"a {kind} PSF takes each of {', '.join(keys)} once at most, as in "
                    f"{kind}:na=1.4,wavelength=0.52,spacing=0.2/0.08/0.08; not {item!r}."
                )
            given[key] = _numbers(value, "/")
            _check(key, given[key], value)
        return cls(kind=kind, **given)

    def completed(self, metadata: Mapping[str, Any], is_volume: bool) -> Self:
        """With what the text left out taken from a file's metadata."""
        sizes, letters = metadata.get("pixel size", {}), "ZYX" if is_volume else "YX"
        known = {
            "na": [metadata.get("numerical aperture")],
            "wavelength": metadata.get("wavelengths") or [None],
            "immersion": [metadata.get("refractive index") or _OIL],
            "spacing": [sizes.get(letter) for letter in letters],
        }
        found: dict[str, Any] = {
            key: getattr(self, key) or tuple(values) for key, values in known.items()
        }
        if lacking := [key for key, values in found.items() if not all(values)]:
            spacing = "0.2/0.08/0.08" if is_volume else "0.08/0.08"
            raise InputError(
                f"the {self.kind} PSF needs {' and '.join(lacking)}, which the picture does not "
                f"give. Add it, as in {self.kind}:na=1.4,wavelength=0.52,spacing={spacing}."
            )
        for key, values in found.items():
            _check(key, values, _listed(values))
        if found["na"] >= found["immersion"]:
            raise InputError(
                f"na={found['na'][0]:g} must be under the refractive index, which is "
                f"immersion={found['immersion'][0]:g}."
            )
        if len(self.excitation) not in (0, 1, len(found["wavelength"])):
            raise InputError("give one excitation, or one for each wavelength.")
        found["spacing"] = found["spacing"][-len(letters) :]
        return attrs.evolve(self, **found)

    def summary(self) -> str:
        keys = _KEYS[self.kind]
        given = (f"{key}={_listed(getattr(self, key))}" for key in keys if getattr(self, key))
        return f"{self.kind}:{','.join(given)}"

    def psfs(self, sides: Sequence[float]) -> list[Array]:
        """One for each wavelength, of one shape, and no larger than data with these `sides`."""
        (na,), (index,), longest = self.na, self.immersion, max(self.wavelength)
        ring, depth = 0.61 * longest / na, longest / (index - math.sqrt(index**2 - na**2))
        lengths = np.array([_DEPTHS * depth, _RINGS * ring, _RINGS * ring])[-len(self.spacing) :]
        lengths /= 2 if self.kind == "confocal" else 1
        most = np.ceil(np.array(sides[-len(lengths) :]) / 2 - 1).clip(1)
        reach = np.minimum(np.ceil(lengths / self.spacing), most)
        if np.prod(2 * reach + 1) > _MAX_VALUES:
            raise InputError(
                f"{self.summary()} spreads a point over more than {_MAX_VALUES} pixels. Check "
                "that the spacing is in micrometres."
            )
        places = [step * np.arange(-n, n + 1) for n, step in zip(reach, self.spacing, strict=True)]
        emitted = np.array(self.wavelength)
        exciting = np.broadcast_to(self.excitation or _EXCITATION * emitted, emitted.shape)
        return [self._sampled(places, *pair) for pair in zip(emitted, exciting, strict=True)]

    def _sampled(self, places: Sequence[Array], emitted: float, exciting: float) -> Array:
        """Each pixel's mean over its area, since a coarse one may hold the whole spot."""
        *depths, down, across = places
        ring, pixel = 0.61 * emitted / self.na[0], self.spacing[-2:]
        radii = np.arange(0, 2 * _RINGS * ring, ring / 24)
        heights = depths[0] if depths else np.zeros(1)
        profiles = self._intensity(heights, radii, emitted)
        if self.kind == "confocal":
            profiles = _through_pinhole(profiles, radii, ring * self.pinhole[0])
            profiles *= self._intensity(heights, radii, exciting)
        counts = [min(math.ceil(2 * step / ring), 16) for step in pixel]
        values = np.zeros((len(heights), len(down), len(across)))
        for within in np.ndindex(*counts):
            y, x = ((np.array(within) + 0.5) / counts - 0.5) * np.minimum(pixel, 8 * ring)
            distances = np.hypot(down[:, None] + y, across + x)
            values += [np.interp(distances, radii, profile, right=0) for profile in profiles]
        return np.asarray((values if depths else values[0]) / values.sum())

    def _intensity(self, heights: Array, radii: Array, wavelength: float) -> Array:
        """(heights, radii). The midpoint rule over the pupil has several points to a fringe."""
        from scipy.special import j0

        sines, wavenumber = self.na[0] * (np.arange(400) + 0.5) / 400, 2 * np.pi / wavelength
        defocus = np.outer(heights, np.sqrt(self.immersion[0] ** 2 - sines**2))
        rings = sines[:, None] * j0(wavenumber * np.outer(sines, radii))
        return np.asarray(np.abs(np.exp(1j * wavenumber * defocus) @ rings) ** 2)


def _through_pinhole(profiles: Array, radii: Array, radius: float) -> Array:
    """Radial profiles convolved with a disc, by the share of each circle that lies in the disc."""
    if radius < radii[1]:
        return profiles
    circles, offsets = np.maximum(radii, 1e-9)[:, None], np.maximum(radii, 1e-9)
    cosines = (circles**2 + offsets**2 - radius**2) / (2 * circles * offsets)
    return np.asarray(profiles @ (circles * np.arccos(cosines.clip(-1, 1))))


def _numbers(text: str, separator: str) -> tuple[float, ...]:
    """Empty unless all are numbers."""
    try:
        return tuple(map(float, text.split(separator)))
    except ValueError:
        return ()


def _check(key: str, values: Sequence[float], text: str) -> None:
    if key == "spacing":
        if len(values) not in (2, 3) or not all(0 < one < math.inf for one in values):
            raise InputError(f"spacing must be Z/Y/X or Y/X, in micrometres; not {text!r}.")
        return
    (low, high), is_length = _RANGES[key], key in ("wavelength", "excitation")
    if not values or (values[1:] and not is_length) or not all(low <= v <= high for v in values):
        unit = " micrometres (520 nm is 0.52), or one for each channel, as 0.52/0.61" * is_length
        raise InputError(f"{key} must be a number from {low:g} to {high:g}{unit}; not {text!r}.")


def _listed(values: Sequence[float]) -> str:
    return "/".join(f"{one:.4g}" for one in values)
