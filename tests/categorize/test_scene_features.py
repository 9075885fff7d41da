import attrs
import numpy as np
import pytest
import pywt

from hdphmt_core import ConfigError, InputError
from hdphmt_plugins.features.descriptors import DenseSift, DenseTexture
from hdphmt_plugins.features.pictures import standard_picture
from hdphmt_plugins.features.steerable import SceneSteerable

PHOTO = pywt.data.camera()[60:260, 150:400].astype(float)
SMALL = {"size": 64, "grid": 16, "levels": 3}


def sift_by_definition(picture, row, column, cell):
    """The raw histograms of the patch centred at (row, column), pixel by pixel."""
    down, across = np.gradient(picture.astype(float))
    direction = np.arctan2(down, across) / (np.pi / 4)
    centres = np.indices(picture.shape) + 0.5
    histograms = np.empty((4, 4, 8))
    for i, j, k in np.ndindex(histograms.shape):
        near = np.maximum(0, 1 - abs(centres[0] - row - (i - 1.5) * cell) / cell)
        near *= np.maximum(0, 1 - abs(centres[1] - column - (j - 1.5) * cell) / cell)
        aligned = np.maximum(0, 1 - abs((direction - k + 4) % 8 - 4))
        histograms[i, j, k] = (np.hypot(down, across) * near * aligned).sum() / cell**2
    return histograms.ravel()


@pytest.mark.parametrize(("level", "row", "column"), [(0, 7, 9), (0, 0, 15), (2, 1, 2)])
def test_sift_equals_its_definition(level, row, column):
    picture, step = standard_picture(PHOTO, 64), 4 << level
    raw = sift_by_definition(picture, (row + 0.5) * step, (column + 0.5) * step, step)
    length = np.linalg.norm(raw)
    clipped = np.minimum(raw / length, 0.2)
    wanted = {
        "clip": clipped / np.linalg.norm(clipped) * length / (length + 1),
        "root": np.sqrt(raw / (raw.sum() + 6.4)),
    }
    for normalization, descriptor in wanted.items():
        levels = list(DenseSift(normalization=normalization, **SMALL).descriptors(picture))
        np.testing.assert_allclose(levels[level][row, column], descriptor, atol=1e-3)


@pytest.mark.parametrize("orientations", [6, 8])
def test_steerable_bands_are_those_of_pyrtools(orientations):
    from pyrtools.pyramids import SteerablePyramidFreq, SteerablePyramidSpace

    kind = SteerablePyramidSpace if orientations == 6 else SteerablePyramidFreq
    pyramid = kind(standard_picture(PHOTO, 128), height=4, order=orientations - 1)
    levels = SceneSteerable(orientations=orientations, border="wrap").forward(PHOTO)
    for depth, level in enumerate(reversed(levels)):
        wanted = np.dstack([pyramid.pyr_coeffs[depth, band] for band in range(orientations)])
        wanted *= 1 if orientations == 6 else 2.0 ** (1 - depth)
        np.testing.assert_allclose(level, wanted, atol=1e-3 * wanted.std())


def test_a_mirrored_border_puts_no_edge_between_the_ground_and_the_sky():
    horizon = np.repeat([0.0, 1.0], 64)[:, None] * np.ones(128)
    mirrored, wrapped = (
        np.abs(SceneSteerable(orientations=8, border=border).forward(horizon)[-1]).max(axis=(1, 2))
        for border in ("mirror", "wrap")
    )
    assert mirrored[0] < 0.01 * mirrored[64]
    assert wrapped[0] == pytest.approx(wrapped[64], rel=0.01)


def test_dither_has_the_deviation_asked_for():
    finest = SceneSteerable(dither=1.5).forward(np.zeros((9, 9)))[-1]
    assert finest.std() == pytest.approx(1.5, rel=0.02)


@pytest.mark.parametrize("kind", [DenseSift, DenseTexture])
def test_the_mirrored_half_describes_the_flipped_picture(kind):
    plain = kind(words=0, dimensions=8, **SMALL).fit([PHOTO], np.random.default_rng(0))
    both = attrs.evolve(plain, mirror=True).forward(PHOTO)
    halves = zip(plain.forward(PHOTO), plain.forward(PHOTO[:, ::-1]), strict=True)
    for level, pair in zip(both, halves, strict=True):
        np.testing.assert_allclose(level, np.hstack(pair), atol=5e-3)


@pytest.mark.parametrize("kind", [DenseSift, DenseTexture])
def test_vectors_are_white_on_the_pictures_they_were_fitted_to(kind):
    features = kind(words=0, dimensions=8, **SMALL).fit([PHOTO], np.random.default_rng(0))
    values = np.concatenate([level.reshape(-1, 8) for level in features.forward(PHOTO)])
    np.testing.assert_allclose(values.T @ values / len(values), np.eye(8), atol=1e-3)


def test_a_word_is_the_nearest_centre_and_neighbouring_words_are_alike():
    features = DenseSift(words=40, **SMALL).fit([PHOTO, PHOTO.T], np.random.default_rng(0))
    centres = features.weights.T
    finest = next(features.descriptors(standard_picture(PHOTO, 64)))
    nearest = np.linalg.norm(finest[:, :, None] - centres, axis=3).argmin(axis=2)
    assert np.array_equal(features.forward(PHOTO)[-1][..., 0], nearest)
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    assert np.diag(distances, 1).mean() < 0.85 * distances.mean()


@pytest.mark.parametrize(("gain", "offset"), [(257, 0), (1e-30, 0), (1, 1e9), (1e200, 0)])
def test_units_do_not_matter(gain, offset):
    wanted = standard_picture(PHOTO, 32)
    np.testing.assert_allclose(standard_picture(PHOTO * gain + offset, 32), wanted, atol=1e-3)


def test_impossible_settings_are_refused():
    with pytest.raises(ConfigError, match="multiples of 8"):
        DenseSift(grid=20)
    with pytest.raises(ConfigError, match="at least 64"):
        SceneSteerable(size=32)
    with pytest.raises(InputError, match="too few for 1000 words"):
        DenseSift(words=1000, **SMALL).fit([PHOTO], np.random.default_rng(0))
