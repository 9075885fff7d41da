"""Choosing the parts of a stack that are measured, wherever in it the data lies."""

import math
from functools import lru_cache, partial

import attrs
import numpy as np

from hdphmt_core import Array, NoiseSample
from hdphmt_plugins.restore.holes import holes_in, outliers_in
from hdphmt_plugins.restore.noise.evidence import compare_frames
from hdphmt_plugins.restore.stack import Stack, with_nan

# A sample holds this many values at most, from this range of numbers of planes.
_MAX_VALUES = 3 * 2**19
_MIN_PLANES, _MAX_PLANES = 8, 256
_PLANE_PIXELS = 2**17  # in a sample of one plane among many
_CROP_SIDE = 128
_ALIGNMENT = 16  # JPEG's grid, and so a mosaic's
_SUMMARY_VALUES = 4096
# Frames are compared this far apart. The planes of a volume may share noise with their neighbours.
_TIME_LAG, _DEPTH_LAG = 2, 4


def sample_of(stack: Stack) -> NoiseSample:
    """Half of it is spread evenly, and half is whatever differs most from the rest."""
    channels, height, width = stack.plane_shape
    max_pixels = _MAX_VALUES // max(channels, 2)
    wanted = int(np.clip(max_pixels // (height * width), _MIN_PLANES, _MAX_PLANES))
    numbers = np.arange(stack.count)
    if stack.count > wanted:
        summaries = np.array([_summary(stack.data(number)) for number in range(stack.count)])
        # Odd and even planes may come from two detectors.
        numbers = _varied(np.column_stack([numbers, numbers % 2 * stack.count]), summaries, wanted)
    return _sample(stack, numbers.tolist(), max_pixels // max(len(numbers), 1))


def _sample(stack: Stack, numbers: list[int], pixels_a_plane: int) -> NoiseSample:
    crops, origins = [], []
    for number in numbers:
        plane = stack.data(number)
        holes = holes_in(plane)
        for box in _boxes(plane, holes, pixels_a_plane):
            crop = np.where(holes[:, *box], np.float64("nan"), plane[:, *box])
            crop[outliers_in(crop)] = np.nan
            if not np.isnan(crop).all():
                crops.append(crop)
                origins.append((number, box[0].start, box[1].start))
    channels, height, width = stack.plane_shape
    return NoiseSample(
        crops=np.array(crops or np.full((1, channels, 1, 1), np.nan), np.float64),
        origins=np.array(origins or [(0, 0, 0)]),
        shape=(stack.count, height, width),
        read_plane=partial(_plane_sample, stack),
    )


def with_repeats(sample: NoiseSample, stack: Stack) -> NoiseSample:
    """The sample with the frames that repeat its scene, if the stack has any."""
    if not stack.related_axes:
        return sample
    axis = min(stack.related_axes, key=lambda axis: stack.axes[axis] != "T")
    length, stride = stack.shape[axis], math.prod(stack.shape[axis + 1 :])
    height, width = sample.crops.shape[2:]
    read = lru_cache(1)(lambda number: _without_holes(stack.data(number)))

    def others(lag: int) -> Array:
        crops = []
        for number, top, left in sample.origins.tolist():
            at = number // stride % length
            other = at + lag if at + lag < length else abs(at - lag)
            plane = read(number + ((other if other != at else 0) - at) * stride)
            crops.append(plane[:, top : top + height, left : left + width].astype(np.float64))
        return np.array(crops)

    lag = min(_TIME_LAG if stack.axes[axis] == "T" else _DEPTH_LAG, -(-length // 2))
    far = others(lag)
    for crop in far:
        crop[outliers_in(crop)] = np.nan
    is_repeated, is_still = compare_frames(sample.crops, others(1), far)
    return attrs.evolve(sample, repeats=far if is_repeated else None, is_still=is_still and lag > 1)


def grey_if_equal(sample: NoiseSample) -> NoiseSample:
    """Its first channel alone, if it is a grey picture that was stored as colour."""
    if sample.crops.shape[1] == 1 or not has_equal_channels(sample.crops.swapaxes(0, 1)):
        return sample
    return _first_channel(sample)


def has_equal_channels(pixels: Array) -> bool:
    return all(np.array_equal(pixels[0], channel, equal_nan=True) for channel in pixels[1:])


def _first_channel(sample: NoiseSample) -> NoiseSample:
    return attrs.evolve(
        sample,
        crops=sample.crops[:, :1],
        repeats=None if sample.repeats is None else sample.repeats[:, :1],
        read_plane=lambda number: _first_channel(sample.read_plane(number)),
    )


def _without_holes(plane: Array) -> Array:
    return with_nan(plane, holes_in(plane))


def _plane_sample(stack: Stack, number: int) -> NoiseSample:
    return _sample(stack, [number], _PLANE_PIXELS)


def _boxes(plane: Array, holes: Array, max_pixels: int) -> list[tuple[slice, slice]]:
    """The whole plane if it is small enough, or else equal crops of it."""
    height, width = plane.shape[1:]
    if height * width <= max_pixels:
        return [(slice(0, height), slice(0, width))]
    tall, wide = (
        min(n, max(_CROP_SIDE, _CROP_SIDE**2 // m)) for n, m in ((height, width), (width, height))
    )
    corners = [(top, left) for top in _starts(height, tall) for left in _starts(width, wide)]
    boxes = [(slice(top, top + tall), slice(left, left + wide)) for top, left in corners]
    summaries = [_summary(plane[:, *box], holes[:, *box]) for box in boxes]
    count = max(max_pixels // (tall * wide), 1)
    return [boxes[index] for index in _varied(np.array(corners), np.array(summaries), count)]


def _starts(length: int, side: int) -> list[int]:
    last = (length - side) // _ALIGNMENT * _ALIGNMENT
    return [*range(0, last, side), last]


def _summary(pixels: Array, holes: Array | None = None) -> Array:
    """A dark, a middle and a bright value of (C, H, W). NaN if it has no data, or one value."""
    coarse = int(np.sqrt(pixels.size / _SUMMARY_VALUES)) | 1
    for step in dict.fromkeys([coarse, 1]):
        values = pixels[:, ::step, ::step]
        known = np.isfinite(values) if holes is None else ~holes[:, ::step, ::step]
        values = np.sort(values[known].astype(np.float64))
        if len(values) and values[0] < values[-1]:
            return np.asarray(values[(np.array([0.05, 0.5, 0.995]) * len(values)).astype(int)])
    return np.full(3, np.nan)


def _varied(places: Array, summaries: Array, count: int) -> Array:
    """Indices of up to `count` items with data: each the farthest from those before it, by its
    place and by its summary in turn."""
    (known,) = np.nonzero(~np.isnan(summaries[:, 0]))
    if len(known) <= count:
        return known if len(known) else np.zeros(1, np.intp)
    spaces = places[known].astype(float), summaries[known]
    chosen = [int(np.argmax(spaces[1][:, -1]))]
    gaps = np.full((2, len(known)), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, [np.abs(one - one[chosen[-1]]).sum(axis=1) for one in spaces])
        gaps[:, chosen[-1]] = -1
        chosen.append(int(np.argmax(gaps[len(chosen) % 2])))
    return np.sort(known[chosen])
