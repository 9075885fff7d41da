"""`ImageModel`, and the commands `train image-model` and `score`."""

import csv
import io
from pathlib import Path

import attrs
import numpy as np
import pytest
import pywt
import tifffile
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import hdphmt
from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from hdphmt.cli import main
from hdphmt_plugins.categorize import image_model
from hdphmt_plugins.topologies.quadtree import Quadtree

pytestmark = pytest.mark.filterwarnings("ignore:the truncation binds")

QUICK = {"sampler.max_states": 8, "sampler.sweeps": 8}
BRICK = data.brick()


@pytest.fixture(scope="module")
def model():
    return hdphmt.ImageModel(settings=QUICK).fit([BRICK[:256, :192]])


def test_the_map_finds_a_patch_of_equal_mean_and_contrast(model):
    picture, patch = BRICK[256:397, 300:449].astype(float), data.gravel()[:32, :32]
    pasted = np.zeros(picture.shape, bool)
    pasted[50:82, 70:102] = True
    picture[pasted] = (
        (patch - patch.mean()) / patch.std()
    ).ravel() * picture.std() + picture.mean()
    assert roc_auc_score(pasted.ravel(), -model.score_map(picture).ravel()) > 0.95


def test_a_blank_region_is_unlike_the_training_set_though_it_is_likely(model):
    picture = BRICK[256:384, 300:428].copy()
    before = model.score(picture)
    picture[40:90, 40:90] = picture.mean()
    assert model.score(picture) > before
    assert model.score_map(picture)[55:75, 55:75].max() < np.median(model.score_map(picture))


def test_tiles_leave_no_seam(model, monkeypatch):
    picture = BRICK[:150, :140]
    whole = model.score_map(picture)
    monkeypatch.setitem(image_model.TILES, 2, (128, 64))
    np.testing.assert_allclose(model.score_map(picture), whole, atol=0.02)


def test_the_tree_explains_new_pictures_better_than_the_bag():
    seen, unseen = pywt.data.ascent()[:256, :256], pywt.data.camera()[100:356, 100:356]
    tree, bag = (
        hdphmt.ImageModel(settings=QUICK | {"topology": name}).fit([seen]).score([unseen])
        for name in ("quadtree", "bag")
    )
    assert tree > bag + 0.1


def test_units_do_not_matter_and_any_size_is_taken(model):
    picture = BRICK[:45, :70]
    assert model.score([picture / 255 - 3]) == pytest.approx(model.score([picture]), abs=1e-4)
    assert [level.shape for level in model.state_maps(picture)][::3] == [(3, 5), (24, 40)]
    for odd in picture[:1, :1], picture[:1], np.dstack([picture, picture, 0 * picture]):
        scores = model.score_map(odd)
        assert scores.shape == odd.shape[:2]
        assert np.isfinite(scores).all()


def test_a_sample_has_the_training_pictures_units_and_grain(model):
    sample, seen = model.sample((200, 150), random_state=1), BRICK[:256, :192].astype(float)
    assert np.array_equal(sample, model.sample((200, 150), random_state=1))
    assert sample.mean() == pytest.approx(seen.mean(), rel=0.1)
    assert sample.std() == pytest.approx(seen.std(), rel=0.25)
    assert np.diff(sample, axis=1).std() > 1.3 * np.diff(sample, axis=0).std()


def test_it_is_saved_whole_and_cloned_unfitted(model, tmp_path):
    model.save(tmp_path / "model.npz")
    copy, picture = hdphmt.load(tmp_path / "model.npz"), BRICK[:64, :64]
    assert np.array_equal(copy.score_map(picture), model.score_map(picture))
    assert copy.get_params() == model.get_params()
    with pytest.raises(hdphmt.Error, match="not been fitted"):
        clone(model).score([picture])


def test_a_file_of_the_first_format_gives_its_answers():
    fixtures, picture = Path(__file__).parents[1] / "fixtures", pywt.data.camera()[100:132, 200:240]
    model = hdphmt.load(fixtures / "format-1-image-model.npz")
    wanted = np.load(fixtures / "answers/picture-models.npz")
    assert model.score([picture]) == pytest.approx(wanted["score"], abs=1e-4)
    np.testing.assert_allclose(model.score_map(picture), wanted["score_map"], atol=1e-3)
    np.testing.assert_allclose(model.sample((16, 24)), wanted["sample"], atol=1e-2)
    assert np.array_equal(model.state_maps(picture)[-1], wanted["state_map"])


@pytest.mark.parametrize(("shape", "axes"), [((4000,), None), ((24, 40, 36), "ZYX")])
def test_a_signal_or_a_volume_is_modelled_along_all_its_axes(shape, axes):
    rng, blur = np.random.default_rng(0), (2, 0.5, 0.5)[: len(shape)]
    seen, unseen = (gaussian_filter(rng.normal(size=shape), blur) for _ in range(2))
    model = hdphmt.ImageModel(settings=QUICK).fit(seen, axes=axes)
    assert model.score(unseen) > model.score(rng.permutation(unseen)) + 0.5
    middle = np.s_[len(unseen) // 3 : len(unseen) // 2]
    unseen[middle] = rng.permutation(unseen)[middle]
    assert (
        middle.start - 2
        <= np.unravel_index(model.score_map(unseen).argmin(), shape)[0]
        < middle.stop + 2
    )
    sample = model.sample(shape)
    assert np.diff(sample, axis=0).std() < 0.85 * np.diff(rng.permutation(sample), axis=0).std()
    assert model.state_maps(unseen)[-1].ndim == len(shape)


def test_a_model_of_volume_files_takes_arrays_too(tmp_path):
    volume = np.random.default_rng(0).normal(size=(16, 16, 16))
    np.save(path := tmp_path / "volume.npy", volume)
    model = hdphmt.ImageModel(settings=QUICK).fit([path])
    assert model.score([volume]) == model.score(volume) == pytest.approx(model.score([path]))


def test_a_truncation_that_binds_is_raised_unless_the_user_set_it():
    task = load_task("image-model", "default")
    small = attrs.evolve(task, sampler=attrs.evolve(task.sampler, max_states=2, sweeps=6))
    raised = small.fit_unlabelled(Pictures([BRICK[:64, :64]]), np.random.default_rng(0))
    assert raised.tree.fit.draws[-1].transitions.n_states > 2
    settings = {"sampler.max_states": 2, "sampler.sweeps": 6, "sampler.n_chains": 2}
    with pytest.warns(UserWarning, match="truncation binds"):
        fixed = hdphmt.ImageModel(settings=settings).fit([BRICK[:64, :64]])
    assert fixed.trace_["n_states"].shape == (2, 6)
    assert (fixed.n_states_, len(fixed.draws_), fixed.draw_.transitions.n_states) == (2, 2, 2)


def test_a_chain_starts_from_one_state_or_from_many():
    quick = {"sampler.max_states": 12, "sampler.sweeps": 1, "sampler.split_merge": 1}
    one, many = (
        hdphmt.ImageModel(settings=quick | {"start": start}).fit([BRICK[:48, :48]]).n_states_
        for start in ("one", "many")
    )
    assert one <= 2 and many >= 8


@pytest.mark.parametrize(
    "shapes", [((3, 5), (6, 10)), ((5,), (10,), (20,)), ((2, 2, 3), (4, 4, 6))]
)
def test_hidden_nodes_complete_a_forest_into_one_tree(shapes):
    levels = [np.ones((*shape, 2)) for shape in shapes]
    apart, whole = (Quadtree(complete=flag).observe(levels) for flag in (False, True))
    count, is_child = len(apart.forest), apart.forest.parent >= 0
    assert np.count_nonzero(whole.forest.parent < 0) == 1
    assert np.array_equal(whole.forest.parent[:count][is_child], apart.forest.parent[is_child])
    assert np.array_equal(whole.hidden, np.arange(len(whole.forest)) >= count)
    assert np.bincount(whole.forest.parent + 1).max() == 2 ** len(shapes[0])


def test_bad_input_is_named(model):
    words = {"features": {"name": "dense-sift", "size": 32, "grid": 8, "levels": 2, "words": 5}}
    of_words = hdphmt.ImageModel(settings=QUICK | words | {"emission": "multinomial"})
    assert of_words.fit([BRICK[:64, :64]]).score_map(BRICK[:50, :30]).shape == (50, 30)
    for call, message in [
        (lambda: of_words.sample((32, 32)), "InvertibleTransform"),
        (lambda: model.sample((0, 5)), "whole pixels"),
        (lambda: model.score([]), "no pictures"),
        (lambda: clone(model).fit([np.ones((32, 32))]), "constant"),
    ]:
        with pytest.raises(hdphmt.Error, match=message):
            call()


def test_the_commands_train_and_score_and_replace_no_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    Image.fromarray(BRICK[:96, :96]).save("in/a.tif")
    Image.fromarray(data.grass()[:40, :50]).save("b.png")

    def run(words):
        return CliRunner().invoke(main, words.split(), catch_exceptions=False)

    assert run("train image-model in -o m.npz --set sampler.sweeps=3").exit_code == 0
    scored = run("score m.npz in b.png gone.png --maps maps")
    like, unlike = csv.DictReader(io.StringIO(scored.stdout))
    assert float(like["log_likelihood"]) == pytest.approx(
        hdphmt.load("m.npz").score("in/a.tif"), 1e-4
    )
    assert float(unlike["lowest"]) < float(like["lowest"])
    assert tifffile.imread("maps/b.tif").shape == (40, 50)
    assert scored.exit_code == 1
    assert "gone.png" in scored.stderr
    assert "is an input" in run("score m.npz in --maps in --overwrite").stderr
