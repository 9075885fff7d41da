"""The manual's format plugin, through every command that takes pictures."""

import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import hdphmt
from hdphmt.cli import main
from hdphmt_core.runtime.registry import registry
from quick_denoiser import QUICK, QUICK_OPTIONS, scene, with_noise

PAGE = (Path(__file__).parents[2] / "docs/files.md").read_text("utf-8")
(SOURCE,) = (one for one in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "(Format)" in one)
NOISY = with_noise(scene(64, 64))


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    exec(SOURCE, {})
    np.savetxt("in.grid", NOISY)


def run(line, *options):
    result = CliRunner().invoke(main, [*line.split(), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_example_is_short_and_sound():
    assert len(SOURCE.splitlines()) < 30
    assert len(hdphmt.testing.check("text-grid")) > 2


def test_it_serves_as_picture_mask_psf_result_and_deviation():
    mask, psf = np.eye(64), np.ones((3, 3))
    np.savetxt("mask.grid", mask)
    np.savetxt("psf.grid", psf)
    for command, expected in {
        "denoise": hdphmt.denoise(NOISY, 10, **QUICK),
        "deblur --psf psf.grid": hdphmt.deblur(NOISY, psf, 10, **QUICK),
        "inpaint --mask mask.grid": hdphmt.inpaint(NOISY, mask, 10, **QUICK),
    }.items():
        run(f"{command} in.grid -o out.grid --std std.grid --sigma 10 --overwrite", *QUICK_OPTIONS)
        np.testing.assert_allclose(np.loadtxt("out.grid"), expected)
        assert np.loadtxt("std.grid").min() > 0


@pytest.mark.slow
def test_models_are_trained_on_it_and_applied_to_it():
    for name in ("a", "b"):
        Path("set", name).mkdir(parents=True)
        for seed in range(4):
            np.savetxt(f"set/{name}/{seed}.grid", with_noise(scene(96, 96), ord(name) - 96, seed))
    few = "--set sampler.sweeps=2 --set sampler.max_states=16"
    run(f"train denoiser set/a -o denoiser.npz {few}")
    run(f"train image-model set/a -o model.npz {few}")
    assert "in.grid" in run("score model.npz in.grid")
    run(f"train categorizer set -o categorizer.npz {few}")
    assert "in.grid" in run("categorize categorizer.npz in.grid")


def test_a_store_is_one_picture_to_score_and_an_empty_folder_is_reported():
    zarr = pytest.importorskip("zarr")
    zarr.create_array("b.zarr", data=NOISY)
    Path("empty").mkdir()
    hdphmt.ImageModel(settings={"sampler.sweeps": 2}).fit([NOISY]).save("model.npz")
    result = CliRunner().invoke(main, "score model.npz in.grid empty b.zarr --maps maps")
    _, grid, store = (line.split(",") for line in result.stdout.splitlines())
    assert store == ["b.zarr", *grid[1:]]
    assert result.exit_code == 1 and "empty holds no pictures" in result.stderr
