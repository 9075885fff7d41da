"""`hdphmt denoise`: what it writes, what it refuses, and what a failure leaves behind."""

import errno
import os
import shutil
import signal
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import hdphmt
from hdphmt._io.images import read_image
from hdphmt_plugins.restore.pipeline import Restoration
from picture_files import run, write_image
from quick_denoiser import QUICK, LocalWiener, scene, with_noise

NOISY = with_noise(scene(64, 80)).clip(0, 255).round().astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("in.png", NOISY)
    return tmp_path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_result_is_the_librarys_rounded_and_the_noise_is_reported():
    report = run("in.png -o out.png --std std.tif")
    expected = hdphmt.Denoiser(**QUICK).restore(NOISY)
    assert f"white noise, sigma {expected.noise.sigma:.3g}" in report
    np.testing.assert_array_equal(read_image("out.png").pixels, expected.mean.round())
    np.testing.assert_array_equal(tifffile.imread("std.tif"), expected.std, strict=True)
    run("in.png -o float.npy --float")
    np.testing.assert_array_equal(np.load("float.npy"), expected.mean, strict=True)


def test_equal_pixels_give_one_result_in_any_encoding(folder):
    colour = with_noise(np.dstack(3 * [scene(64, 80)])).clip(0, 255).astype(np.uint8)
    (folder / "all").mkdir()
    Image.fromarray(colour).save("all/a.png")
    np.save("all/b.npy", colour)
    tifffile.imwrite("all/c.tif", colour, compression="lzw", tile=(16, 16))
    tifffile.imwrite("all/d.TIF", colour.transpose(2, 0, 1), photometric="rgb")
    run("all -o out --channel-axis -1")
    first = read_image("out/a.png").pixels
    planar = tifffile.imread("out/d.TIF").transpose(1, 2, 0)
    for other in (np.load("out/b.npy"), tifffile.imread("out/c.tif"), planar):
        np.testing.assert_array_equal(other, first, strict=True)


def test_alpha_passes_through_at_sixteen_bits(folder):
    pixels = np.random.default_rng(0).integers(0, 65535, (40, 40, 4), np.uint16)
    (folder / "rgba.png").write_bytes(imagecodecs.png_encode(pixels))
    run("rgba.png -o out.png --std std.npy")
    written = imagecodecs.imread("out.png")
    np.testing.assert_array_equal(written[..., 3], pixels[..., 3], strict=True)
    assert written[..., :3].std() < pixels.std() / 2 and np.load("std.npy").shape == (40, 40, 3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32])
def test_integers_are_clipped_not_wrapped(monkeypatch, dtype):
    limits, apply = np.iinfo(dtype), LocalWiener.apply

    def overshooting(*arguments):
        found = apply(*arguments)
        return type(found)(found.mean * 3, found.variance)

    monkeypatch.setattr(LocalWiener, "apply", overshooting)
    np.save("in.npy", np.tile(np.linspace(limits.min, limits.max * 0.99, 50), (9, 1)).astype(dtype))
    assert "float" in run(f"in.npy -o wide.npy --sigma {limits.max / 100}")
    assert np.load("wide.npy").max() > 1.5 * limits.max
    run(f"in.npy -o out.npy --sigma {limits.max / 100} --keep-type")
    row = np.load("out.npy")[4]
    assert row.dtype == dtype and (row[1:] >= row[:-1]).all() and row[0] == limits.min


def test_costly_rounding_gives_floats_or_is_refused():
    write_image("faint.png", with_noise(scene(64, 80) / 40, 1).round().clip(0).astype(np.uint8))
    assert "--keep-type" in run("faint.png -o a.png", 1)
    assert "written as float32" in run("faint.png -o a.tif")
    assert "float" not in run("in.png -o b.tif") + run("faint.png -o c.png --keep-type")


def test_each_channel_of_a_stack_has_one_estimate():
    clean = np.broadcast_to(10 * scene(64, 80), (5, 2, 64, 80))
    noisy = with_noise(clean, np.array([20, 80])[:, None, None]).astype(np.uint16)
    tifffile.imwrite("in.ome.tif", noisy, metadata={"axes": "ZCYX", "PhysicalSizeZ": 0.3})
    assert run("in.ome.tif -o out.ome.tif --std std.ome.tif").count("white noise") == 2
    for channel in (0, 1):
        expected = hdphmt.denoise(noisy[:, channel], **QUICK).round()
        np.testing.assert_array_equal(tifffile.imread("out.ome.tif")[:, channel], expected)
    with tifffile.TiffFile("std.ome.tif") as file:
        assert (file.series[0].axes, file.asarray().dtype) == ("ZCYX", np.float32)
        assert 'PhysicalSizeZ="0.3"' in file.ome_metadata


def test_a_stacks_memory_does_not_grow_with_its_planes(monkeypatch):
    peaks, planes_of = [], Restoration.planes
    # From the end of the noise estimate, whose sample is bounded but larger than these stacks.
    monkeypatch.setattr(
        Restoration, "planes", lambda *a, **k: tracemalloc.reset_peak() or planes_of(*a, **k)
    )
    for planes in (4, 16, 64):
        tifffile.imwrite(
            "stack.tif", with_noise(np.zeros((planes + 1, 64, 64))), compression="zlib"
        )
        tracemalloc.start()
        run("stack.tif -o out.tif --std std.tif --sigma 10 --overwrite --jobs 1 --no-neighbours")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.25 * 48 * 64 * 64 * 8


def test_noise_settings_are_taken_from_the_command_line():
    report = run("in.png -o out.png --noise poisson-gaussian --set noise.gain=2.5")
    assert "gain 2.5, offset 0" in report


def test_nothing_is_replaced_unless_asked(folder):
    shutil.copy("in.png", "other.png")
    before = (folder / "in.png").read_bytes()
    assert "is the input" in run("in.png -o in.png", 1)
    assert "--overwrite" in run("in.png -o other.png", 1)
    assert "2 of 2" in run(". -o .", 1)
    assert "two results" in run("in.png -o same.tif --std same.tif --overwrite", 1)
    assert {path.read_bytes() for path in folder.iterdir()} == {before}
    run("in.png -o in.png --overwrite")
    assert (folder / "in.png").read_bytes() != before


def test_a_bad_file_in_a_batch_is_reported_and_the_rest_are_written(folder):
    (folder / "broken.png").write_bytes((folder / "in.png").read_bytes()[:300])
    (folder / "notes.txt").write_text("not a picture")
    write_image("z.JPG", NOISY)
    report = run(". missing.tif -o out --std std", 1)
    assert all(part in report for part in ("broken.png", "missing.tif", "2 of 4"))
    assert names(folder / "out") == ["in.png", "z.JPG"]
    assert names(folder / "std") == ["in.tif", "z.tif"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("in.png -o out.png --sigma -1", "sigma"),
        ("in.png -o out.png --noise pink", "poisson-gaussian"),
        ("in.png -o out.png --float", "float32"),
        ("in.png -o out.png --std std.png", "float32"),
        ("in.png -o nowhere/out.png", "does not exist"),
        ("absent.png -o out.png", "absent.png"),
        (". -o out.png", "folder"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(folder, line, cause):
    report = run(line, 1)
    assert cause in report and report.count("\n") == 1
    assert names(folder) == ["in.png"]


def test_a_full_disk_leaves_nothing(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in run("in.png -o out.png --std std.tif", 1)
    assert names(folder) == ["in.png"]


def test_being_terminated_mid_stack_leaves_nothing(folder, monkeypatch):
    write_image("stack.tif", np.stack(5 * [NOISY]))
    calls, apply = iter(range(5)), LocalWiener.apply

    def terminated(*arguments):
        if next(calls) == 3:
            signal.raise_signal(signal.SIGTERM)
        return apply(*arguments)

    monkeypatch.setattr(LocalWiener, "apply", terminated)
    run("stack.tif -o out.tif --jobs 1", 128 + signal.SIGTERM)
    assert names(folder) == ["in.png", "stack.tif"]


@pytest.mark.parametrize("suffix", ["npy", "tif"])
def test_a_last_axis_of_one_is_a_grey_channel(suffix):
    np.save("deep.npy", NOISY[..., None])
    tifffile.imwrite("deep.tif", NOISY[..., None])
    run("in.png -o flat.npy")
    run(f"deep.{suffix} -o out.{suffix}")
    written = np.load("out.npy") if suffix == "npy" else tifffile.imread("out.tif")
    np.testing.assert_array_equal(written, np.load("flat.npy")[..., None], strict=True)


@pytest.mark.parametrize("axes", ["QYX", "CYX", "YXC", "YTX"])
def test_axes_mean_what_they_do_for_an_array(axes):
    noisy = np.moveaxis(with_noise(np.stack(3 * [scene(40, 48)])), 0, axes.find(axes.strip("YX")))
    np.save("in.npy", noisy)
    run(f"in.npy -o out.npy --axes {axes.lower()} --sigma 10")
    expected = hdphmt.denoise(noisy, 10, axes=axes, **QUICK)
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    assert "--axes TZYX does not fit in.npy" in run("in.npy -o other.npy --axes TZYX", 1)


@pytest.mark.parametrize("name", ["plane.png", "painted.png", "whole.npy", "by-time.tif"])
def test_a_mask_file_marks_pixels_that_come_back_as_they_are(name):
    noisy = with_noise(np.broadcast_to(scene(40, 48), (3, 2, 40, 48))).astype(np.float32)
    mask = np.random.default_rng(1).random(noisy.shape) < 0.1
    mask[:] = {"whole.npy": mask, "by-time.tif": mask[:, :1]}.get(name, mask[0, 0])
    tifffile.imwrite("in.ome.tif", np.where(mask, 1e6, noisy), metadata={"axes": "TCYX"})
    np.save("whole.npy", mask)
    tifffile.imwrite("by-time.tif", mask[:, 0].astype(np.uint8), photometric="minisblack")
    Image.fromarray(mask[0, 0]).save("plane.png")
    Image.fromarray(mask[0, 0, ..., None] * np.uint8([0, 255, 0])).save("painted.png")
    assert "the mask marks" in run(f"in.ome.tif -o out.tif --mask {name} --sigma 10")
    found = tifffile.imread("out.tif")
    assert (found[mask] == 1e6).all() and (found - scene(40, 48))[~mask].std() < 6
    assert "does not fit in.png" in run(f"in.png -o out.png --mask {name}", 1)


def test_the_report_draws_the_noise_that_was_fitted(monkeypatch):
    from matplotlib.figure import Figure

    drawn, savefig = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, to: drawn.append(self) or savefig(self, to))
    np.save("counts.npy", 2.0 * np.random.default_rng(0).poisson(scene(96, 96)))
    run("counts.npy -o out.npy --report r.png --noise poisson-gaussian --set noise.gain=2")
    assert Image.open("r.png").width > 1000
    fitted, removed = (line.get_xydata().T for line in drawn[0].axes[3].lines)
    np.testing.assert_allclose(fitted[1], np.sqrt(2 * fitted[0]), rtol=0.02)
    assert np.median(removed[1] / np.sqrt(2 * removed[0])) == pytest.approx(0.95, abs=0.1)
    assert "picture format" in run("in.png -o out.png --report r.xyz", 1)
