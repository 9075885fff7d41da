"""Calibrations, maps of the noise and tables of regions, from the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from click.testing import CliRunner

import hdphmt
from hdphmt.cli import main
from picture_files import run
from quick_denoiser import QUICK, scene, with_noise

pytestmark = pytest.mark.usefixtures("folder")

CLEAN = scene(48, 64)
REGIONS = (CLEAN // 60).astype(np.uint8)
SIGMAS = np.where(np.arange(64) < 32, 4, 20) * np.ones((48, 1), np.float32)
UNEVEN = with_noise(CLEAN, SIGMAS).astype(np.float32)


def test_each_channel_gets_its_part_of_one_calibration():
    Path("repeats").mkdir()
    for at in range(6):
        frame = with_noise(np.stack(2 * [CLEAN]), np.array([3, 12])[:, None, None], at)
        tifffile.imwrite(f"repeats/{at}.ome.tif", frame.astype("f4"), metadata={"axes": "CYX"})
    words = ["calibrate", "repeats", "--stack", "T", "--noise", "white", "-o", "camera.toml"]
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    said = run("repeats/0.ome.tif -o out.ome.tif --noise camera.toml")
    sigmas = [float(line.split()[-1]) for line in said.splitlines() if "white noise" in line]
    assert sigmas == pytest.approx([3, 12], rel=0.05)
    assert "--overwrite" in CliRunner().invoke(main, words).stderr
    assert "drop --set" in run("repeats -o out --noise camera.toml --set noise.sigma=1", 2)


def test_a_map_of_sigma_gives_what_it_gives_in_python():
    np.save("in.npy", UNEVEN), tifffile.imwrite("sigma.tif", SIGMAS)
    run("in.npy -o out.npy --sigma sigma.tif")
    np.testing.assert_array_equal(np.load("out.npy"), hdphmt.denoise(UNEVEN, SIGMAS, **QUICK))
    assert "no number" in run("in.npy -o other.npy --sigma 2,5", 2)


@pytest.mark.parametrize(
    ("name", "power", "factor"), [("ERR", 1, 1), ("VAR", 2, 1), ("WHT", -2, 1e5)]
)
def test_a_fits_files_errors_are_used_and_renewed(name, power, factor):
    fits = pytest.importorskip("astropy.io.fits")
    errors = [
        fits.ImageHDU(factor * SIGMAS**power, name=name),
        fits.ImageHDU(SIGMAS, name="VAR_FLAT"),
    ]
    fits.HDUList([fits.PrimaryHDU(UNEVEN), *errors]).writeto("in.fits")
    assert "not kept: FITS VAR_FLAT" in run("in.fits -o out.fits")
    expected = hdphmt.Denoiser(**QUICK).restore(UNEVEN, SIGMAS)
    assert np.std(fits.getdata("out.fits") - expected.mean) < (0.5 if factor > 1 else 1e-3)
    assert np.median(fits.getdata("out.fits", name) ** (1 / power) / expected.std) == pytest.approx(
        1, abs=0.1
    )


def test_regions_are_measured_in_each_file_frame_and_channel():
    Path("study").mkdir()
    noisy = with_noise(np.broadcast_to(CLEAN, (2, 3, 2, 48, 64))).astype("f4")
    for name, values in zip(["=a", "b"], noisy, strict=True):
        tifffile.imwrite(f"study/{name}.ome.tif", values, metadata={"axes": "TCYX"})
    tifffile.imwrite("cells.tif", REGIONS)
    line = "study -o out --labels cells.tif --table cells.csv --sigma 10"
    run(line)
    table = pd.read_csv("cells.csv")
    assert list(table) == ["label", "mean", "std", "T", "C", "file"]
    assert list(table["file"].unique()) == ["'=a.ome.tif", "b.ome.tif"]
    expected = hdphmt.Denoiser(**QUICK).restore(noisy[1, :, 1], 10, axes="TYX").measure(REGIONS)
    np.testing.assert_allclose(table.query("file == 'b.ome.tif' and C == 1").iloc[:, :4], expected)
    assert "done already" in run(line)
    Path("cells.csv").unlink()
    run(line)
    assert pd.read_csv("cells.csv").equals(table)
    assert "cells.csv exists" in run(line.replace("-o out", "-o other"), 1)
    assert "cannot replace" in run(line.replace("-o out", "-o study --overwrite"), 1)


def test_labels_of_a_volume_run_through_its_planes():
    tifffile.imwrite(
        "in.ome.tif", with_noise(np.broadcast_to(CLEAN, (2, 5, 48, 64))), metadata={"axes": "TZYX"}
    )
    np.save("cells.npy", np.stack(5 * [REGIONS]))
    run("in.ome.tif -o out.ome.tif --labels cells.npy --table cells.csv --sigma 10")
    table = pd.read_csv("cells.csv")
    assert list(table) == ["label", "mean", "std", "T"]
    assert table["std"][0] == pytest.approx(10 / np.sqrt(5 * np.sum(REGIONS == 1)), rel=0.02)
