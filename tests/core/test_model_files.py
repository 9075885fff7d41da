"""Model files, checkpoints, and the commands that make and show them."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import pywt
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import hdphmt
from hdphmt.cli import main
from hdphmt_core import InputError, load_model, save_model
from hdphmt_core.errors import ModelFileError
from hdphmt_core.runtime.model_file import fingerprint

FIXTURES = Path(__file__).parents[1] / "fixtures"
PICTURE = pywt.data.camera()[100:148, 200:248]
SMALL = {"features.levels": 2, "sampler.max_states": 4, "sampler.sweeps": 4, "stages.0.shifts": 1}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "prior.npz"
    denoiser = hdphmt.Denoiser("haar", settings=SMALL).fit([PICTURE, PICTURE.T])
    denoiser.save(path)
    return denoiser, path


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "clean").mkdir()
    Image.fromarray(PICTURE).save(tmp_path / "clean/grey.png")
    Image.fromarray(np.dstack([PICTURE, PICTURE.T, PICTURE])).save(tmp_path / "clean/colour.PNG")
    return tmp_path / "clean"


def training_command(pictures, output, **more):
    settings = [f"--set={key}={value}" for key, value in {**SMALL, **more}.items()]
    return ["train", "denoiser", str(pictures), "-o", str(output), "--preset=haar", *settings]


def with_manifest(source, target, edit):
    with np.load(source) as file:
        arrays = dict(file)
    text = edit(arrays["manifest"].tobytes().decode())
    np.savez(target, **{**arrays, "manifest": np.frombuffer(text.encode(), np.uint8)})
    return target


def test_a_loaded_denoiser_gives_the_same_result(saved):
    denoiser, path = saved
    assert_array_equal(
        hdphmt.load(path).restore(PICTURE, 9).mean, denoiser.restore(PICTURE, 9).mean
    )


def test_every_kind_of_file_opens_in_a_process_that_has_imported_nothing_else():
    paths = sorted(FIXTURES.glob("*.npz"))
    program = "import sys, hdphmt_core; [print(hdphmt_core.load_model(p)[0]) for p in sys.argv[1:]]"
    kinds = subprocess.check_output([sys.executable, "-c", program, *paths], text=True)
    assert set(kinds.split()) == {"categorizer", "denoiser", "image-model", "segmenter"}


def test_a_denoiser_of_format_1_opens_whole():
    stored = load_model(FIXTURES / "format-1-denoiser.npz")[1]["task"].learned.draws[0]
    expected = json.loads((FIXTURES / "format-1-denoiser.json").read_text())
    assert_allclose(stored.parameters["covariance"], expected["covariance"])
    assert_array_equal(stored.counts.occupancy, expected["occupancy"])
    noisy = PICTURE + 20 * np.random.default_rng(0).standard_normal(PICTURE.shape)
    clean = hdphmt.load(FIXTURES / "format-1-denoiser.npz").restore(noisy, 20).mean
    assert np.std(clean - PICTURE) < 13


def test_a_denoiser_with_stages_that_are_gone_gives_its_answer_or_a_better_one():
    clean = pywt.data.camera()[100:164, 200:280]
    with np.load(FIXTURES / "answers/denoiser.npz") as answers:
        noisy, before = answers["noisy"], answers["best"]
    now = hdphmt.load(FIXTURES / "format-1-denoiser-best.npz").restore(noisy, 20).mean
    assert np.std(now - clean) < 1.01 * np.std(before - clean)
    assert np.std(now - before) < 0.3 * np.std(before - clean)


@pytest.mark.parametrize("kind", ["photons", "varying"])
def test_a_noise_model_in_a_file_of_format_1_acts_as_it_did(kind):
    noise = load_model(FIXTURES / f"format-1-denoiser-{kind}.npz")[1]["task"].noise
    with np.load(FIXTURES / "answers/denoiser.npz") as answers:
        local = noise.for_tile(0, slice(0, 64), slice(0, 80))
        lit = answers["noisy"] > 60  # the transform has since changed for the fewest photons
        now, before = local.stabilise(answers["noisy"][None])[0, lit], answers[kind][0, lit]
        assert np.std(now - before) < 0.05 * np.std(before)
        assert_allclose(local.autocovariance(1), answers[f"{kind} lags"], rtol=1e-5)


def test_the_names_in_a_denoisers_file_are_the_files_own(saved):
    with np.load(saved[1]) as file:
        task = json.loads(file["manifest"].tobytes())["content"]["dict"]["task"]
    assert list(task["learned"]) == ["fit"]
    assert task["settings"]["features"]["settings"]["levels"] == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 99', "format 99, newer than"),
        ('"name": "wavelet"', '"name": "curvelet"', "plugin 'curvelet', which is not installed"),
        ('"level_gain"', '"future_setting"', "sets 'future_setting'.*Upgrade"),
        ('"record": "draw"', '"record": "os.system"', "no installed plugin defines"),
        ('"kind": "denoiser"', '"kind": "checkpoint"', "not a finished model"),
    ],
)
def test_a_file_that_cannot_be_used_names_the_cause(saved, tmp_path, old, new, message):
    edited = with_manifest(saved[1], tmp_path / "edited.npz", lambda text: text.replace(old, new))
    with pytest.raises(ModelFileError, match=message):
        hdphmt.load(edited)


def test_a_truncated_or_damaged_file_names_the_cause(saved, tmp_path):
    whole, path = saved[1].read_bytes(), tmp_path / "broken.npz"
    flipped = bytes(byte ^ 0xFF for byte in whole[100:110])
    for content in (
        b"",
        whole[:3],
        whole[:-40],
        whole[:100] + flipped + whole[110:],
        b"\x89PNG" * 50,
    ):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="truncated, damaged or not"):
            hdphmt.load(path)
    with pytest.raises(ModelFileError, match="No such file"):
        hdphmt.load(tmp_path / "absent.npz")


def test_a_categorizer_given_as_a_denoiser_is_refused(saved, pictures, tmp_path):
    other = with_manifest(
        saved[1], tmp_path / "other.npz", lambda t: t.replace('"denoiser"', '"categorizer"')
    )
    command = [
        "denoise",
        str(pictures / "grey.png"),
        "-o",
        str(tmp_path / "out.png"),
        "--model",
        str(other),
    ]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1
    assert "holds a categorizer, not a denoiser" in result.stderr
    assert not (tmp_path / "out.png").exists()


def test_a_kill_during_a_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "model.npz"
    save_model(path, "old", np.arange(5))
    script = f"""
import os, numpy
from hdphmt_core import save_model
def die(file, **arrays):
    file.write(b"half"); file.flush(); os._exit(9)
numpy.savez_compressed = die
save_model({str(path)!r}, "new", 1)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert load_model(path)[0] == "old"


def test_a_failed_save_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="cannot hold a set"):
        save_model(tmp_path / "model.npz", "denoiser", {"task": {1}})
    with pytest.raises(InputError, match="cannot write"):
        save_model(tmp_path / "absent/model.npz", "denoiser", 1)
    assert list(tmp_path.iterdir()) == []


def test_a_run_killed_and_resumed_gives_the_same_model(pictures, tmp_path):
    longer = {
        "sampler.sweeps": 150,
        "sampler.n_chains": 2,
        "sampler.draws": 3,
        "sampler.burn_in": 0,
    }
    command = training_command(pictures, tmp_path / "resumed.npz", **longer)
    often = "import hdphmt_core.model.chain as c; c.CHECKPOINT_SECONDS = 0; "
    often += "import hdphmt.cli; hdphmt.cli.main()"
    checkpoints = tmp_path / "resumed.npz.checkpoints"
    with subprocess.Popen([sys.executable, "-c", often, *command]) as process:
        while process.poll() is None and not list(checkpoints.glob("chain-*")):
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "resumed.npz").exists()

    resumed = CliRunner().invoke(main, command)
    assert "Resuming after sweep" in resumed.stderr
    assert not checkpoints.exists()
    CliRunner().invoke(main, training_command(pictures, tmp_path / "alone.npz", **longer))
    assert fingerprint(load_model(tmp_path / "resumed.npz")) == fingerprint(
        load_model(tmp_path / "alone.npz")
    )


def test_training_does_not_replace_a_file_unasked(pictures, tmp_path):
    (tmp_path / "model.npz").write_text("precious")
    result = CliRunner().invoke(main, training_command(pictures, tmp_path / "model.npz"))
    assert "--overwrite" in result.stderr
    assert (tmp_path / "model.npz").read_text() == "precious"


def test_inspect_prints_the_parts_and_draws_the_model(pictures, tmp_path):
    model, drawing = tmp_path / "model.npz", tmp_path / "model.png"
    CliRunner().invoke(
        main, training_command(pictures, model, **{"sampler.n_chains": 2, "sampler.sweeps": 20})
    )
    result = CliRunner().invoke(main, ["inspect", str(model), "-o", str(drawing)])
    for expected in (
        "features 'wavelet' from hdphmt",
        "levels = 2",
        "2 draw(s) of 4 states",
        "R-hat",
    ):
        assert expected in result.stdout
    assert np.ptp(np.asarray(Image.open(drawing))) == 255


def test_demo_writes_a_comparison_and_reports_the_gain(tmp_path):
    result = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "demo.png")])
    before, after = (float(word) for word in result.stdout.split() if word[0].isdigit())
    assert after > before + 8
    assert Image.open(tmp_path / "demo.png").width > 1000
