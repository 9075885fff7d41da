"""The paper's views of a pyramid's coefficients and states."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtr

from hdphmt._seeds import RandomState, generator
from hdphmt.plots.canvas import literal, panels, show_picture
from hdphmt_core import (
    Array,
    Dataset,
    Emission,
    Forest,
    Observed,
    Problem,
    Rng,
    Sampler,
    build,
    resolve,
    run_chains,
)

MIXTURES = {"Gaussian": 1, "Two Gaussians": 2, "Dirichlet process mixture": 32}
MARGINAL_BINS = 101
PAIR_BINS = 41
LOG_SHARES = np.arange(-4, -0.9, 0.5)


def marginal_fits(coefficients: ArrayLike, random_state: RandomState = 0) -> Figure:
    """A band's histogram under three fitted zero-mean mixtures (journal Fig. 4).

    Each title gives the fit's relative entropy as a share of the histogram's entropy.

    Parameters
    ----------
    coefficients : array_like
        Of one band.
    random_state : int or numpy.random.Generator
        The seed.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> figure = marginal_fits(np.random.default_rng(0).laplace(size=500))
    """
    values, rng = np.ravel(coefficients).astype(float), generator(random_state)
    edges = np.linspace(-1, 1, MARGINAL_BINS + 1) * np.abs(values).max()
    centres, observed = (edges[1:] + edges[:-1]) / 2, np.histogram(values, edges)[0] / len(values)
    seen, width = observed > 0, edges[1] - edges[0]
    # The bins are mirrored into the lower tail, where the normal's integral is precise.
    lower = -np.abs(centres)[:, None] - width / 2
    figure, axes = panels(1, len(MIXTURES), 3.8, 3.2)
    for panel, (name, n_states) in zip(axes.flat, MIXTURES.items(), strict=True):
        weights, deviations = _fit_mixture(values, n_states, rng)
        fitted = (ndtr((lower + width) / deviations) - ndtr(lower / deviations)) @ weights
        logs = np.log(observed[seen]), np.log(np.maximum(fitted[seen], np.finfo(float).tiny))
        loss = observed[seen] @ (logs[0] - logs[1]) / -(observed[seen] @ logs[0])
        panel.semilogy(centres[seen], observed[seen], label="histogram")
        panel.semilogy(centres, fitted, "r--", label="fit")
        panel.set(title=f"{name}: {loss:.4f}", xlabel="Coefficient", ylim=(0.3 / len(values), 1))
    axes[0, 0].set_ylabel("Share of coefficients")
    axes[0, 0].legend()
    return figure


def _fit_mixture(values: Array, n_states: int, rng: Rng) -> tuple[Array, Array]:
    """Weights and deviations, from the engine on a forest of roots alone."""
    roots, column = np.zeros(len(values), int), values[:, None]
    data = Dataset([Observed(Forest(roots - 1, roots), column)])
    problem = Problem(data, resolve(Emission, "zero-mean-gaussian").bind(column))
    sampler = build(Sampler, {"name": "blocked", "max_states": n_states, "sweeps": 60})
    (draw,) = run_chains(sampler, problem, rng).draws
    return draw.transitions.root[0], np.sqrt(draw.parameters["covariance"].ravel())


def pairwise_histograms(pyramids: Mapping[str, Sequence[Sequence[Array]]]) -> Figure:
    """Joint and conditional histograms of neighbouring coefficients (journal Fig. 11).

    Parameters
    ----------
    pyramids : dict
        By name, a list of pyramids: two or more levels of (h, w, D), coarsest first.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> levels = [np.random.default_rng(0).normal(size=(n, n, 2)) for n in (16, 32)]
    >>> figure = pairwise_histograms({"Noise": [levels]})
    """
    pairs = {name: _neighbours(source) for name, source in pyramids.items()}
    first = next(iter(pairs.values()))
    figure, axes = panels(2 * len(pairs), len(first), 2.6, 2.2)
    for column, (relation, reference) in enumerate(first.items()):
        reach = np.percentile(np.abs(reference), 99, axis=1)
        reach[reach == 0] = 1
        edges = [np.linspace(-limit, limit, PAIR_BINS + 1) for limit in reach]
        centres = [(each[1:] + each[:-1]) / 2 for each in edges]
        axes[-1, column].set_xlabel(f"Coefficient {relation}")
        for row, (name, found) in enumerate(pairs.items()):
            counts = np.histogramdd(found[relation].T, edges)[0].T
            joint, conditional = axes[row, column], axes[len(pairs) + row, column]
            logs = np.log10(np.maximum(counts, 0.5) / found[relation].shape[1])
            contours = joint.contour(*centres, logs, levels=LOG_SHARES, linewidths=0.8)
            shades = conditional.pcolormesh(
                *edges, counts / np.maximum(counts.max(axis=0), 1), cmap="gray", rasterized=True
            )
            for panel in joint, conditional:
                panel.set_ylabel("" if column else f"{literal(name)}: coefficient")
                panel.tick_params(labelsize="small")
                panel.set_box_aspect(1)
    figure.colorbar(contours, ax=axes[: len(pairs)], label="Joint share, log10", shrink=0.8)
    figure.colorbar(shades, ax=axes[len(pairs) :], label="Conditional, over its peak", shrink=0.8)
    return figure


def _neighbours(pyramids: Sequence[Sequence[Array]]) -> dict[str, Array]:
    """(2, n) by relation: a neighbour's values, then those of the finest level's first band."""
    pairs: dict[str, list[Array]] = {}
    for *_, above, finest in pyramids:
        band = finest[..., 0]
        rows = np.arange(band.shape[0]) * above.shape[0] // band.shape[0]
        columns = np.arange(band.shape[1]) * above.shape[1] // band.shape[1]
        related = {
            "at the next orientation": (finest[..., 1 % finest.shape[-1]], band),
            "to the right": (band[:, 1:], band[:, :-1]),
            "below": (band[1:], band[:-1]),
            "of the parent": (above[rows][:, columns, 0], band),
        }
        for relation, pair in related.items():
            pairs.setdefault(relation, []).append(np.reshape(pair, (2, -1)))
    return {relation: np.hstack(found) for relation, found in pairs.items()}


def state_maps(picture: Array, states: Sequence[Array]) -> Figure:
    """A grey picture beside its states at each level, (h, w) coarsest first (journal Fig. 12).

    Parameters
    ----------
    picture : ndarray of shape (H, W)
        In any units.
    states : list of ndarray
        As from `ImageModel.state_maps`.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> figure = state_maps(np.eye(8), [np.eye(2, dtype=int), np.eye(4, dtype=int)])
    """
    figure, axes = panels(1, 1 + len(states), 2.6, 2.9)
    show_picture(axes[0, 0], picture, "Picture", (picture.min(), picture.max()))
    highest = max(level.max() for level in states)
    for panel, level in zip(axes[0, 1:], states, strict=True):
        panel.imshow(level, cmap="turbo", vmin=0, vmax=highest, interpolation="nearest")
        panel.set_title("States, {} x {}".format(*level.shape), fontsize="medium")
        panel.set_axis_off()
    figure.colorbar(
        panel.images[0], ax=axes, label="State", shrink=0.8, ticks=MaxNLocator(6, integer=True)
    )
    return figure
