"""xarray and dask arrays come back as their own kind, with the NumPy result."""

from typing import ClassVar

import attrs
import numpy as np
import pytest

import hdphmt
from hdphmt_core import Estimate, StackPass
from quick_denoiser import QUICK, LocalWiener, scene, with_noise

xr, da = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
pytestmark = pytest.mark.filterwarnings("ignore:what was removed")  # by the stand-in pass

FILM = with_noise(np.stack(6 * [scene(32, 40)])).astype(np.float32)


@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class WindowMean(StackPass):
    """Its result depends on every plane of a window, and on where the window starts."""

    name: ClassVar[str] = "window-mean"

    def run(self, model, block, inner, rng):
        running = np.cumsum(np.cumsum(block.pixels, axis=0), axis=1)
        return Estimate(block.pixels + 0.01 * running, np.abs(running))


WINDOWED = {"preset": "haar", "settings": {"stages": ["local-wiener"], "passes": ["window-mean"]}}


@pytest.mark.parametrize(
    ("dims", "axes"),
    [
        (("time", "y", "x"), "TYX"),
        (("x", "depth", "y"), "XZY"),
        (("lat", "lon", "band"), "YXC"),
        (("subject", "row", "col"), "QYX"),
        (("height", "lat", "lon"), "QYX"),
        (("a", "b", "c"), None),
    ],
)
def test_a_data_array_gives_its_axes_and_keeps_its_labels(dims, axes):
    at = axes.find(axes.strip("YX")) if axes else 0
    values = np.moveaxis(FILM, 0, at)
    given = xr.DataArray(values, {dims[at]: 0.5 * np.arange(6)}, dims, "signal", {"units": "K"})
    given.encoding["dtype"] = "uint8"
    found = hdphmt.Denoiser(**WINDOWED).restore(given, 10)
    expected = hdphmt.Denoiser(**WINDOWED).restore(values, 10, axes=axes)
    xr.testing.assert_identical(found.mean, given.copy(data=expected.mean))
    xr.testing.assert_identical(found.std, given.copy(data=expected.std))
    assert "dtype" not in found.mean.encoding


def test_a_labelled_mask_is_matched_by_name_and_a_fill_value_is_no_data():
    mask = xr.DataArray(np.random.default_rng(0).random((40, 32)) < 0.1, dims=("x", "y"))
    given = xr.DataArray(FILM.copy(), dims=("t", "y", "x"), attrs={"_FillValue": -999})
    given[2, 5, 6] = -999
    both = mask.values.T | (given.values == -999)
    expected = hdphmt.denoise(given.values, 10, mask=both, **WINDOWED)
    for array in (given, given.chunk(t=2)):
        np.testing.assert_array_equal(hdphmt.denoise(array, 10, mask=mask, **WINDOWED), expected)
    with pytest.raises(hdphmt.Error, match="one variable"):
        hdphmt.denoise(given.to_dataset(name="a"))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((20, 24), "YX"),
        ((80, 12, 12), "TYX"),
        ((3, 2, 4, 8, 8), "TQZYX"),
        pytest.param((41, 2, 40, 8, 8), "TQZYX", marks=pytest.mark.slow),
        ((9, 3, 9, 45), "YCXT"),
    ],
)
def test_a_dask_array_gives_the_numpy_result(shape, axes):
    rng = np.random.default_rng(0)
    noisy, mask = rng.normal(100, 10, shape).astype("f4"), rng.random(shape) < 0.01
    denoiser = hdphmt.Denoiser(**WINDOWED)
    expected = denoiser.restore(noisy, 10, axes=axes, mask=mask if len(shape) < 5 else None)
    lazy = da.from_array(noisy, 17)
    found = denoiser.restore(
        lazy, 10, axes=axes, mask=da.from_array(mask) if len(shape) < 5 else None
    )
    assert found.mean.chunks == lazy.chunks
    for values, wanted in zip(
        da.compute(found.mean, found.std), (expected.mean, expected.std), strict=True
    ):
        np.testing.assert_array_equal(values, wanted, strict=True)


def test_only_what_is_asked_for_is_denoised(monkeypatch):
    calls, apply = [], LocalWiener.apply
    monkeypatch.setattr(LocalWiener, "apply", lambda *given: calls.append(1) or apply(*given))
    lazy = hdphmt.denoise(da.from_array(FILM, (1, 16, 16)), 10, neighbours=False, **QUICK)
    assert not calls
    plane = lazy[3].compute()
    assert len(calls) == 1
    np.testing.assert_array_equal(plane, hdphmt.denoise(FILM, 10, neighbours=False, **QUICK)[3])


@pytest.mark.slow
def test_two_workers_give_the_numpy_result():
    distributed = pytest.importorskip("distributed")
    noisy = with_noise(np.stack(41 * [scene(48, 48)]))
    expected = hdphmt.denoise(noisy, preset="fast", axes="TYX")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        lazy = hdphmt.denoise(
            da.from_array(noisy, (8, 24, 48)).persist(), preset="fast", axes="TYX"
        )
        np.testing.assert_array_equal(lazy.compute(), expected)
    threaded = hdphmt.denoise(da.from_array(noisy, 20), preset="fast", axes="TYX")
    np.testing.assert_array_equal(threaded.compute(scheduler="threads"), expected)
