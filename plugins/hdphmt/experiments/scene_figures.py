"""What an image model has learned, shown on pictures that it has not seen (journal 4.2)."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import hdphmt
from hdphmt._scenes import read_picture
from hdphmt_core import (
    ConfigError,
    InvertibleTransform,
    Rng,
    WordTransform,
    require,
    split_levels,
)
from hdphmt_plugins.categorize.image_model import ModelImages
from hdphmt_plugins.categorize.trees import PictureTask, grey, last_means

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HISTOGRAM_PICTURES = 10


def check(task: PictureTask, figures: Sequence[str]) -> None:
    if figures and task.ndim != 2:
        raise ConfigError("figures: these are drawn of pictures, not of signals or volumes.")
    if "sampled-scenes" in figures:
        require(task.features, InvertibleTransform, "the figure 'sampled-scenes'")
    has_words = isinstance(task.features, WordTransform) and task.features.n_words
    if "pairwise-histograms" in figures and has_words:
        raise ConfigError("the figure 'pairwise-histograms' needs coefficients, not words.")


def _pairwise_histograms(model: ModelImages, paths: Sequence[Path], rng: Rng) -> "Figure":
    real = [model.levels(read_picture(path)) for path in paths[:HISTOGRAM_PICTURES]]
    simulated = [model.simulate(levels, rng) for levels in real]
    figure: Figure = hdphmt.plots.pairwise_histograms({"Pictures": real, "Model": simulated})
    return figure


def _state_maps(model: ModelImages, paths: Sequence[Path], rng: Rng) -> "Figure":
    picture = read_picture(paths[0])
    levels = model.levels(picture)
    states, parameters = model.states(levels), last_means(model.tree).parameters
    if "covariance" in parameters:
        states = np.linalg.slogdet(parameters["covariance"])[1].argsort().argsort()[states]
    figure: Figure = hdphmt.plots.state_maps(grey(picture), split_levels(states, levels))
    return figure


def _sampled_scenes(model: ModelImages, paths: Sequence[Path], rng: Rng) -> "Figure":
    given = read_picture(paths[0])
    picture, levels = model.view(model.tree.features, given), model.levels(given)
    low_pass = model.low_pass(picture)
    details = model.invert(model.simulate(levels, rng, model.states(levels)), picture.shape)
    shown = {
        "Picture": picture,
        "Its low-pass": low_pass,
        "Details drawn given its states": low_pass + details,
    }
    figure: Figure = hdphmt.plots.pictures(shown)
    return figure


FIGURES: dict[str, Callable[[ModelImages, Sequence[Path], Rng], "Figure"]] = {
    "pairwise-histograms": _pairwise_histograms,
    "state-maps": _state_maps,
    "sampled-scenes": _sampled_scenes,
}
