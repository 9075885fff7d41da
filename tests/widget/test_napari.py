"""The widget, off screen, on napari's model of a viewer, which needs no OpenGL."""

import os
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import hdphmt
from quick_denoiser import LocalWiener, scene, with_noise

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
napari = pytest.importorskip("napari")
pytest.importorskip("pytestqt")

NOISY = with_noise(scene(200, 240))


@pytest.fixture
def preset(tmp_path):
    path = tmp_path / "quick.toml"
    path.write_text('task = "denoise"\npreset = "haar"\nstages = ["local-wiener"]\n')
    return str(path)


@pytest.fixture
def widget(qtbot, preset):
    from hdphmt.napari.widget import DenoiseWidget

    qtbot.addWidget(found := DenoiseWidget(napari.components.ViewerModel()))
    found.preset.setCurrentText(preset)
    return found


def press(qtbot, widget, button):
    button.click()
    qtbot.waitUntil(widget.run.isEnabled, timeout=120_000)
    return widget.viewer.layers


def test_the_manifest_is_valid():
    from npe2 import PluginManifest

    PluginManifest.from_file(Path(hdphmt.__file__).parent / "napari/napari.yaml").validate_imports()


def test_a_run_adds_the_librarys_result_where_the_layer_lies(qtbot, widget, preset):
    stack = with_noise(np.stack(3 * [scene(64, 80)]))
    widget.viewer.add_image(stack, name="a", scale=(2, 1, 0.5), translate=(0, 5, 7))
    layers = press(qtbot, widget, widget.run)
    expected = hdphmt.Denoiser(preset).restore(stack)
    np.testing.assert_array_equal(layers["a denoised"].data, expected.mean)
    np.testing.assert_array_equal(layers["a deviation"].data, expected.std)
    np.testing.assert_array_equal(layers["a removed"].data, stack - expected.mean)
    for layer in layers:
        np.testing.assert_allclose(layer.data_to_world((1, 2, 4)), (2, 7, 9))
    assert widget.status.text() == expected.noise.summary()


@pytest.mark.parametrize("is_multiscale", [False, True])
def test_a_preview_covers_what_is_in_view(qtbot, widget, preset, is_multiscale, monkeypatch):
    if is_multiscale:
        monkeypatch.setattr("hdphmt.napari.widget._PREVIEW_SIDE", 64)
    viewer, stack = widget.viewer, np.stack([NOISY[::-1], NOISY])
    data = [stack, stack[:, ::2, ::2]] if is_multiscale else stack
    source = viewer.add_image(data, scale=(1, 2, 2), translate=(0, 30, -10))
    viewer.dims.set_current_step(0, 1)
    camera = getattr(viewer, "scene", viewer).camera
    camera.center = 0, 170, 330
    if not is_multiscale:
        source.corner_pixels = np.array([[0, 45, 140], [0, 95, 200]])  # as a canvas would set them
    widget.sigma.setText("10")
    for _ in range(2):
        _, preview = press(qtbot, widget, widget.preview)
    plane, top, left = np.round(source.world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
    _, height, width = preview.data.shape
    assert plane == 1 and 20 < top < 70 < top + height < 120 and left < 170 < left + width
    expected = hdphmt.denoise(stack, 10, preset=preset)[1, top : top + height, left : left + width]
    assert np.abs(preview.data[0] - expected).mean() < 0.5
    assert widget.layer.count() == 1


def test_colour_keeps_its_type_and_alpha(qtbot, widget):
    colour = with_noise(np.dstack(4 * [scene(64, 64)])).clip(0, 255).astype(np.uint8)
    widget.viewer.add_image(colour, rgb=True, name="a")
    found = press(qtbot, widget, widget.run)["a denoised"]
    assert found.rgb and found.data.dtype == np.uint8
    np.testing.assert_array_equal(found.data[..., 3], colour[..., 3])
    assert np.std(found.data[..., 0] - scene(64, 64)) < 6


def test_cancelling_stops_the_work_and_adds_nothing(qtbot, widget, monkeypatch):
    calls, released, apply = [], threading.Event(), LocalWiener.apply

    def held(*arguments):
        calls.append(1)
        released.wait(60)
        return apply(*arguments)

    monkeypatch.setattr(LocalWiener, "apply", held)
    widget.viewer.add_image(np.stack(200 * [NOISY[:64, :64]]))
    widget.axes.setText("QYX")
    widget.sigma.setText("10")
    widget.run.click()
    qtbot.waitUntil(lambda: bool(calls), timeout=60_000)
    (worker,) = (one for one in threading.enumerate() if one.name == "hdphmt widget")
    widget.cancel.click()
    released.set()
    qtbot.waitUntil(lambda: not worker.is_alive(), timeout=60_000)
    qtbot.wait(50)
    assert len(calls) < 100 and len(widget.viewer.layers) == 1 and widget.run.isEnabled()


def test_a_mistake_is_explained_in_the_widget(qtbot, widget):
    press(qtbot, widget, widget.run)
    assert "Open a picture" in widget.status.text()
    widget.viewer.add_image(NOISY)
    for sigma, axes, said in [("2,5", "", "number"), ("-1", "", "sigma"), ("", "YXC", "axes")]:
        widget.sigma.setText(sigma)
        widget.axes.setText(axes)
        for button in (widget.run, widget.preview):
            assert len(press(qtbot, widget, button)) == 1
            assert said in widget.status.text()


def test_a_warning_is_shown_with_the_result(qtbot, widget, monkeypatch):
    apply = LocalWiener.apply
    monkeypatch.setattr(
        LocalWiener, "apply", lambda *a: warnings.warn("a poor fit", stacklevel=1) or apply(*a)
    )
    widget.viewer.add_image(NOISY)
    press(qtbot, widget, widget.run)
    assert "Warning: a poor fit" in widget.status.text()


def test_a_calibration_is_used_and_labels_are_measured(qtbot, widget, preset, tmp_path):
    (calibration := tmp_path / "camera.toml").write_text('name = "white"\nsigma = 12\n')
    regions = (scene(200, 240) // 60).astype(int)
    widget.viewer.add_image(NOISY, name="a")
    labels = widget.viewer.add_labels(regions, translate=(0, 3))
    widget.calibration.setText(str(calibration))
    widget.labels.setCurrentIndex(1)
    press(qtbot, widget, widget.run)
    assert "scale or place" in widget.status.text()
    labels.translate = 0, 0
    found = press(qtbot, widget, widget.run)["a denoised"].metadata["regions"]
    assert found.equals(hdphmt.Denoiser(preset).restore(NOISY, 12).measure(regions))
    assert len(widget.table.toPlainText().splitlines()) == 1 + regions.max()
