import enum
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import hdphmt
from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from textures import QUICK, textures

pytestmark = pytest.mark.filterwarnings("ignore:the truncation binds", "ignore:.*are unknown")

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRAIN, LABELS = textures(6, seed=0)
TEST, TRUTH = textures(4, seed=1)


def quick(preset="default", changes=None, **options):
    return hdphmt.Categorizer(preset, settings=QUICK[preset] | (changes or {}), **options)


@pytest.fixture(scope="module")
def categorizer():
    return quick().fit(TRAIN, LABELS)


@pytest.mark.parametrize("preset", QUICK)
def test_every_preset_learns_and_survives_saving(preset, tmp_path):
    model = quick(preset).fit(TRAIN, LABELS)
    probabilities = model.predict_proba(TEST)
    assert list(model.predict(TEST)) == TRUTH
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    model.save(tmp_path / "model")
    for copy in hdphmt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict_proba(TEST), probabilities)
        assert copy.get_params() == model.get_params()


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("sift-hmt", {"head.independent": True, "sampler.sweeps": 1, "head.sweeps": 4}),
        ("sift-hmt", {"sampler.n_chains": 2, "sampler.draws": 2, "head.sweeps": 4}),
        ("sift-hmt", {"sampler.name": "collapsed"}),
        ("sift-hmt", {"head": "fisher"}),
        ("default", {"head": "likelihood"}),
        ("sift-hmt", {"topology": {"complete": True, "root_grid": []}}),
        ("default", {"topology.complete": True}),
        ("steerable-hmt", {"features.orientations": 8}),
    ],
)
def test_parts_can_be_swapped(preset, changes):
    settings = {key: value for key, value in QUICK[preset].items() if key not in changes}
    model = hdphmt.Categorizer(preset, settings=settings | changes)
    assert model.fit(TRAIN, LABELS).score(TEST, TRUTH) > 0.9


@pytest.mark.parametrize("preset", ["default", "sift-hmt"])
def test_one_seed_gives_one_result_on_any_number_of_threads(preset):
    one, three, other = (
        quick(preset, n_jobs=jobs, random_state=seed).fit(TRAIN, LABELS).predict_proba(TEST)
        for jobs, seed in ((1, 0), (3, 0), (1, 1))
    )
    assert np.array_equal(one, three)
    assert not np.array_equal(one, other)


@pytest.mark.parametrize("preset", ["default", "sift-hmt"])
def test_labels_that_mean_nothing_get_no_confidence(preset):
    images = textures(40, seed=2)[0][:40]
    model = quick(preset).fit(images[:30], [0, 1] * 15)
    assert model.predict_proba(images[30:]).max(axis=1).mean() < 0.75


def test_it_works_with_scikit_learn(categorizer):
    assert not hasattr(clone(categorizer), "classes_")
    assert cross_val_score(quick(), TRAIN, LABELS, cv=2).min() > 0.85
    one_word = QUICK["sift-bow"] | {"features.words": 1}
    search = GridSearchCV(quick("sift-bow"), {"settings": [one_word, QUICK["sift-bow"]]}, cv=2)
    assert search.fit(TRAIN, LABELS).best_index_ == 1


@pytest.mark.parametrize("preset", ["default", "sift-hmt"])
def test_tree_features_feed_another_classifier(preset):
    features = hdphmt.TreeFeatures(preset, settings=QUICK[preset])
    assert make_pipeline(features, LogisticRegression()).fit(TRAIN, LABELS).score(TEST, TRUTH) == 1


@pytest.mark.parametrize(
    "names", [(7, -1, 3), (0.5, 2.5, 1.5), (1, "1", None), (("a", 1), ("a", 2), ("b", 1))]
)
def test_labels_come_back_as_they_were_given(names, tmp_path):
    rename = dict(zip(dict.fromkeys(LABELS), names, strict=True))
    quick().fit(TRAIN, [rename[label] for label in LABELS]).save(tmp_path / "model")
    model, wanted = hdphmt.load(tmp_path / "model"), [rename[label] for label in TRUTH]
    assert model.predict(TEST).tolist() == wanted
    assert model.score(TEST, wanted) == 1


def test_enums_are_labels_too():
    kinds = enum.StrEnum("Kinds", list(dict.fromkeys(LABELS)))
    model = quick().fit(TRAIN, [kinds[label] for label in LABELS])
    assert model.predict(TEST[:1])[0] is kinds[TRUTH[0]]


def test_colour_alpha_and_units_do_not_change_the_answer(categorizer):
    grey = TEST[0]
    alpha = np.random.default_rng(0).integers(256, size=grey.shape)
    forms = [grey, grey / 255, grey.astype(np.uint16) * 257, grey[..., None], grey.tolist()]
    forms += [np.dstack([grey] * 3), np.dstack([grey, alpha]), np.dstack([grey] * 3 + [alpha])]
    probabilities = categorizer.predict_proba(forms)
    np.testing.assert_allclose(probabilities - probabilities[0], 0, atol=1e-4)


@pytest.mark.parametrize("preset", ["default", "sift-hmt", "steerable-hmt"])
def test_blank_tiny_and_lone_pictures_are_learned_from(preset):
    odd = [np.zeros((30, 30)), np.ones((1, 1)), TRAIN[0][:1], TRAIN[0] > 128]
    probabilities = quick(preset).fit(odd, ["blank", "blank", "strip", "bits"]).predict_proba(odd)
    assert probabilities.shape == (4, 3)
    assert probabilities[0].argmax() == 1
    blank = quick(preset).fit(odd[:2], ["a", "b"]).predict_proba(odd[:1])
    np.testing.assert_allclose(blank, 0.5, atol=0.2)


def test_no_pictures_give_no_labels(categorizer):
    assert categorizer.predict_proba([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (TRAIN, LABELS[1:], "18 pictures but 17 labels"),
        (TRAIN[:3], ["sea"] * 3, "labelled 'sea'"),
        ([], [], "no pictures"),
        (TRAIN[:2], None, "list of labels"),
        (TRAIN[:2], [1.0, np.nan], "picture 1 is missing"),
        (TRAIN[:2], [[0, 1], [1, 0]], "one label"),
        (TRAIN[0], [0], r"\[picture\]"),
        (np.zeros((9, 9, 3)), [0] * 9, r"\[picture\]"),
        ([TRAIN[0], np.zeros((3, 9, 9))], [0, 1], r"picture 1 has the shape \(3, 9, 9\)"),
        ([TRAIN[0], np.full((9, 9), np.nan)], [0, 1], "picture 1 has NaN"),
        ([TRAIN[0], None], [0, 1], "picture 1 holds object"),
        ([TRAIN[0], "absent.png"], [0, 1], "absent.png"),
    ],
)
def test_bad_input_is_named(images, labels, message):
    with pytest.raises(hdphmt.Error, match=message):
        quick().fit(images, labels)


def test_a_users_truncation_that_binds_is_reported():
    with pytest.warns(UserWarning, match="truncation binds: 2 of max_states = 2"):
        quick("sift-hmt", {"sampler.max_states": 2}).fit(TRAIN, LABELS)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError, match="not been fitted"):
        quick().predict(TEST)


def test_features_that_do_not_suit_the_emission_are_refused():
    load_task("categorize", "sift-hmt").prepared(Pictures(TEST)).check()
    task = load_task("categorize", "sift-hmt", {"features.words": 0})
    with pytest.raises(hdphmt.Error, match="'dense-sift' do not suit"):
        task.prepared(Pictures(TEST)).check()


@pytest.mark.parametrize("kind", ["", "-words", "-colour", "-steerable"])
def test_a_file_of_the_first_format_gives_its_answers(kind, tmp_path):
    pictures = [*TEST[::2], np.zeros((48, 48))]
    if kind == "-colour":
        pictures = [p[..., None] * np.roll([1, 0.8, 0.7], i % 3) for i, p in enumerate(pictures)]
    wanted = np.load(FIXTURES / "answers/picture-models.npz")[f"categorizer{kind}"]
    model = hdphmt.load(FIXTURES / f"format-1-categorizer{kind}.npz")
    model.save(tmp_path / "again.npz")
    for copy in model, hdphmt.load(tmp_path / "again.npz"):
        np.testing.assert_allclose(copy.predict_proba(pictures), wanted, atol=1e-3)


def waves(shape, count):
    """Noise that is smooth along the first axis, or rough, in turn."""
    noise = np.random.default_rng(0).normal(size=(count, *shape))
    return np.array([one.cumsum(0) if at % 2 else one for at, one in enumerate(noise)])


@pytest.mark.parametrize(
    ("shape", "axes"), [((200,), None), ((1, 200), None), ((200,), "X"), ((16, 20, 3), "ZYX")]
)
def test_signals_and_volumes_are_categorized_with_no_preset(shape, axes, tmp_path):
    data, labels = waves(shape[shape[0] == 1 :], 20).reshape(20, *shape), np.arange(20) % 2
    data = data if axes else list(data)
    model = hdphmt.Categorizer(settings={"sampler.sweeps": 4, "head.sweeps": 2})
    model.fit(data[:12], labels[:12], axes=axes).save(tmp_path / "model.npz")
    assert hdphmt.load(tmp_path / "model.npz").score(data[12:], labels[12:]) == 1
    with pytest.raises(hdphmt.Error, match=r"axes should be|cannot take a picture"):
        model.predict(TEST)


def test_a_preset_of_pictures_names_the_one_for_signals():
    with pytest.raises(hdphmt.Error, match=r"takes pictures, not signals.*'wavelet-hmt'"):
        quick("sift-hmt").fit(list(waves((64,), 4)), [0, 1, 0, 1])


def test_without_standardising_the_amplitude_tells():
    signals = list(np.random.default_rng(0).normal(size=(10, 2, 128)) * [[1], [2]])
    signals, labels = np.concatenate(signals), [0, 1] * 10
    model = hdphmt.Categorizer(settings={"standardise": False, "sampler.sweeps": 4})
    assert model.fit(signals[:12], labels[:12], axes="X").score(signals[12:], labels[12:]) == 1


def test_a_picture_unlike_every_category_is_flagged():
    model = hdphmt.Categorizer(settings={"sampler.max_states": 16, "sampler.sweeps": 4})
    model.fit(*textures(10, seed=2))
    odd = [np.zeros((48, 48)), np.full((48, 48), 255), np.random.default_rng(0).random((48, 48))]
    assert model.is_unknown(odd).all() and model.is_unknown(TEST).mean() < 0.1
    with pytest.warns(UserWarning, match="unlike"):
        assert model.predict_proba(odd[:1]).max() < 0.4


def test_categories_that_differ_only_in_hue():
    greys, hues = textures(8, seed=3)[0], np.arange(24) % 2
    tinted = [
        one[..., None] * np.roll([1, 0.7, 0.7], 2 * hue)
        for one, hue in zip(greys, hues, strict=True)
    ]
    kept = np.arange(24) % 4 < 2
    seen, unseen = ([tinted[at] for at in np.flatnonzero(flags)] for flags in (kept, ~kept))
    assert quick().fit(seen, hues[kept]).score(unseen, hues[~kept]) == 1
