"""One noise model from many pictures, and the TOML file that holds it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, NoiseModel, NoiseSample, build, describe
from hdphmt_plugins.restore.noise.automatic import AutomaticNoise
from hdphmt_plugins.restore.noise.models import RecordedNoise, model_of
from hdphmt_plugins.restore.noise.record import NoiseRecord
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser
from hdphmt_plugins.restore.noise.steps import InterleavedNoise, OneStep
from hdphmt_plugins.restore.sampling import grey_if_equal, sample_of, with_repeats
from hdphmt_plugins.restore.stack import Stack

_SIDE = 128  # of the crops that are pooled
_MAX_VALUES = 2**22  # in all of them


@attrs.frozen(eq=False)
class _Crop:
    pixels: Array
    repeat: Array | None
    is_still: bool
    corner: tuple[int, int]
    frame: tuple[int, ...]


def calibrate(stacks: Iterable[Stack], noise: NoiseModel) -> NoiseModel:
    """Estimate what `noise` leaves open from all the stacks, holding only a sample of each."""
    if isinstance(noise, InterleavedNoise):
        raise InputError("calibrate each of several detectors from its own planes.")
    rng, ranked = np.random.default_rng(0), list[tuple[tuple[bool, float], _Crop]]()
    for stack in stacks:
        sample = grey_if_equal(with_repeats(sample_of(stack), stack))
        if ranked and len(ranked[0][1].pixels) != sample.crops.shape[1]:
            raise InputError(
                f"one calibration is for one detector, and these pictures have "
                f"{len(ranked[0][1].pixels)} and {sample.crops.shape[1]} channels."
            )
        ranked += [((not crop.is_still, rng.random()), crop) for crop in _crops(sample)]
        ranked.sort(key=lambda pair: pair[0])
        del ranked[
            np.searchsorted(np.cumsum([crop.pixels.size for _, crop in ranked]), _MAX_VALUES) + 1 :
        ]
    if not ranked:
        raise InputError("there is no picture with data to calibrate from.")
    if isinstance(noise, AutomaticNoise):
        noise = attrs.evolve(noise, may_be_clean=False)
    return noise.estimate_from_sample(_pooled([crop for _, crop in ranked]))


def _crops(sample: NoiseSample) -> Iterator[_Crop]:
    tall, wide = (min(side, _SIDE) for side in sample.crops.shape[2:])
    tops, lefts = (
        range(0, n - side + 1, side)
        for n, side in zip(sample.crops.shape[2:], (tall, wide), strict=True)
    )
    for number, top, left in product(range(len(sample.crops)), tops, lefts):
        box = np.s_[number, :, top : top + tall, left : left + wide]
        if not np.isnan(sample.crops[box]).all():
            repeat = None if sample.repeats is None else sample.repeats[box].copy()
            corner = tuple(sample.origins[number, 1:] + (top, left))
            yield _Crop(sample.crops[box].copy(), repeat, sample.is_still, corner, sample.shape[1:])


def _pooled(crops: list[_Crop]) -> NoiseSample:
    """As one plane. Where there are still frames, only those count, and darker ones."""
    darkest = min((np.nanmean(crop.pixels) for crop in crops if crop.is_still), default=np.inf)
    crops = [crop for crop in crops if crop.is_still or np.nanmean(crop.pixels) < darkest]
    shape = np.max([crop.pixels.shape for crop in crops], axis=0)

    def padded(pixels: Array | None) -> Array:
        whole = np.full(shape, np.nan)
        if pixels is not None:
            whole[:, : pixels.shape[1], : pixels.shape[2]] = pixels
        return whole

    # A place on the sensor means nothing if the frames differ in size.
    is_one_frame = len({crop.frame for crop in crops}) == 1
    height, width = crops[0].frame if is_one_frame else shape[1:]
    sample: NoiseSample = NoiseSample(
        crops=np.array([padded(crop.pixels) for crop in crops]),
        repeats=np.array([padded(crop.repeat) for crop in crops]),
        is_still=any(crop.is_still for crop in crops),
        origins=np.array([(0, *crop.corner) for crop in crops]) * is_one_frame,
        shape=(1, height, width),
        read_plane=lambda _: sample,
    )
    return sample


def calibration_text(model: NoiseModel) -> str:
    """All of an estimated model, as TOML."""
    return f"# {' '.join(model.summary().split())}\n" + "".join(_lines(_table(model), ""))


def from_table(table: Mapping[str, Any]) -> NoiseModel:
    """What `calibration_text` wrote; or a model's name and settings, as in a preset."""
    settings = dict(table)
    try:
        if "curves" in settings:
            return model_of(_record(settings))
        learned = {key: _array(value) for key, value in settings.pop("learned", {}).items()}
        if isinstance(settings.get("base"), Mapping):
            settings["base"] = from_table(settings["base"])
        return attrs.evolve(build(NoiseModel, settings), **learned)
    except ConfigError:
        raise
    except (TypeError, ValueError, AttributeError, KeyError, IndexError) as error:
        raise ConfigError(f"it is not as `hdphmt calibrate` wrote it: {error}") from error


def _table(model: NoiseModel) -> dict[str, Any]:
    if isinstance(model, RecordedNoise):
        return {"name": model.name, **attrs.asdict(model.estimated)}
    base = {"base": _table(model.base)} if isinstance(model, OneStep) else {}
    return {**describe(model), **base, "learned": model.fitted_values()}


def _record(table: dict[str, Any]) -> NoiseRecord:
    def curve(own: Mapping[str, Any]) -> Stabiliser:
        values: dict[str, Any] = {key: _array(value) for key, value in own.items()}
        found = attrs.evolve(Stabiliser(**values), limits=tuple(own["limits"]))
        if found.levels.shape != found.variances.shape or min(*found.variances, found.gain) < 0:
            raise ValueError("a curve needs a variance from 0 for each of its levels")
        return found

    del table["name"]
    parts: dict[str, Any] = {
        "curves": tuple(map(curve, table["curves"])),
        "frame": tuple(table["frame"]),
    }
    if "luma" in table:
        parts["luma"] = curve(table["luma"])
    record = NoiseRecord(**{key: _array(value) for key, value in table.items()} | parts)
    if record.covariance.shape[:-2] != (len(record.curves),) * 2:
        raise ValueError("the covariance needs the shape (channels, channels, rows, columns)")
    return record


def _array(value: Any) -> Any:
    is_numbers = isinstance(value, list) and not any(isinstance(one, dict) for one in value)
    return np.array(value, float) if is_numbers else value


def _lines(table: Mapping[str, Any], path: str) -> Iterator[str]:
    """Arrays are written a row to a line, where a TOML library would give each number its own."""
    tables: list[tuple[str, str, Any]] = []
    for key, value in table.items():
        if isinstance(value, Mapping):
            tables.append((f"[{path}{key}]", key, value))
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            tables += [(f"[[{path}{key}]]", key, one) for one in value]
        elif value is not None:
            text = json.dumps(value, default=lambda array: array.tolist())
            yield f"{key} = {text}\n".replace("Infinity", "inf").replace("], ", "],\n  ")
    for header, key, value in tables:
        yield f"\n{header}\n"
        yield from _lines(value, f"{path}{key}.")
