"""The prior's step: the preset's denoiser, on scenes that are pictures or volumes."""

from functools import partial

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, Inner, NoisyBlock
from hdphmt_plugins.restore.splitting.problems import as_pictures

_PATCH_SIDE = 8
# A volume at least this deep is denoised in slices along each of its axes in turn.
_MIN_SLICED_DEPTH = 12
# Its slices are joined into sheets of about this height, since a narrow picture costs more a pixel.
_SHEET_HEIGHT = 400


@attrs.frozen(eq=False)
class Prior:
    """For scenes (n, ...) that are a block's pictures in this `layout`. It sees the part `near`."""

    inner: Inner
    layout: tuple[int, ...]
    near: tuple[slice, ...]

    def denoise(
        self, scenes: Array, level: float, contrast: float, *, turn: int, draft: bool
    ) -> Estimate:
        """Remove white noise of deviation `level`, with all values times `contrast` meanwhile.

        Each `turn` lays the patches' grid elsewhere, so that its errors do not build up.
        """
        part = scenes[:, *self.near]
        ndim = part.ndim - 1
        planes = as_pictures(part.reshape(self.layout + part.shape[1:]), ndim)
        is_sliced = ndim == 3 and planes.shape[1] >= _MIN_SLICED_DEPTH
        across = (1, 3, 4)[turn % 3] if is_sliced else 1
        planes = planes.swapaxes(1, across)
        is_turned = across == 4  # so that Z, which is short, runs down the slices
        planes = planes.swapaxes(3, 4) if is_turned else planes
        count, height = planes.shape[1], planes.shape[3]
        joined = -(-count // -(-count * height // max(_SHEET_HEIGHT, height))) if ndim == 3 else 1

        top, left = 3 * turn % _PATCH_SIDE, (5 * turn + turn // 2) % _PATCH_SIDE
        padded = np.pad(_sheets(planes, joined), [(0, 0)] * 3 + [(top, 0), (left, 0)], "symmetric")
        noise = (contrast * level) ** 2 * np.eye(planes.shape[2])[..., None, None]
        block = NoisyBlock(np.multiply(padded, contrast, dtype=float), noise)
        if draft or ndim == 3:
            found = block.map_planes(partial(self.inner, draft=draft))
        else:
            found = self.inner(block)

        def placed(values: Array, whole: Array) -> Array:
            values = _slices(values[..., top:, left:], joined)[:, :count]
            values = values.swapaxes(3, 4) if is_turned else values
            whole[:, *self.near] = as_pictures(values.swapaxes(1, across), ndim).reshape(part.shape)
            return whole

        return Estimate(
            placed(found.mean / contrast, scenes.copy()),
            placed(found.variance / contrast**2, np.full_like(scenes, level**2)),
        )


def _sheets(planes: Array, joined: int) -> Array:
    """Slices (T, Z, C, H, W) one under another, every other one upside down so that they meet."""
    if joined == 1:
        return planes
    planes = np.pad(planes, [(0, 0), (0, -planes.shape[1] % joined), *[(0, 0)] * 3], "edge")
    times, _, channels, height, width = planes.shape
    groups = planes.reshape(times, -1, joined, channels, height, width)
    groups[:, :, 1::2] = groups[:, :, 1::2, :, ::-1]
    return groups.swapaxes(2, 3).reshape(times, -1, channels, joined * height, width)


def _slices(sheets: Array, joined: int) -> Array:
    if joined == 1:
        return sheets
    times, count, channels, _, width = sheets.shape
    groups = sheets.reshape(times, count, channels, joined, -1, width).swapaxes(2, 3).copy()
    groups[:, :, 1::2] = groups[:, :, 1::2, :, ::-1]
    return groups.reshape(times, count * joined, channels, -1, width)
