"""Geweke's (2004) test that a sampler leaves the model's joint distribution invariant.

Independent draws of parameters, states and values are compared with chains that alternate a sweep
with fresh values. Every chain starts from an exact draw, so their means are independent and
unbiased however slowly the sampler mixes.
"""

from collections.abc import Iterator

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Dataset,
    Draw,
    Emission,
    Forest,
    Inference,
    Observed,
    PluginError,
    Problem,
    Rng,
    Sampler,
    Transitions,
    bind,
    sample_dirichlet,
    simulate_states,
    simulate_values,
)
from hdphmt_core.runtime.context import runtime

# With 40 chains and some 30 scores, a correct sampler passes this in all but 1 run in 2,000.
MAX_STANDARD_ERRORS = 4.8
# A ragged tree and a chain, with two kinds of root and two of child, and twins of one kind.
SMALL_FOREST = Forest(
    [-1, 0, 0, 1, 1, 1, 3, 2, 2, 7, 7, 9, -1, *range(12, 23)],
    [0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 1, 1, 1, *[0] * 11],
)


@attrs.frozen(eq=False)
class _Sample:
    draw: Draw
    states: Array
    values: Array


@attrs.frozen(eq=False)
class _Model:
    """The generative model, written without any of a sampler's updates."""

    sampler: Sampler
    emission: Emission
    forest: Forest
    noise: Array | None
    missing: Array | None
    n_states: int
    no_values: Array

    def forward(self, rng: Rng) -> _Sample:
        alpha, gamma, stickiness = self.sampler.sample_hyperparameters(rng)
        n_states = self.n_states
        weights = sample_dirichlet(np.full(n_states, gamma / n_states), rng)
        child = alpha * weights + stickiness * np.eye(n_states)
        draw = Draw(
            transitions=Transitions(
                sample_dirichlet(np.tile(alpha * weights, (self.forest.n_root_labels, 1)), rng),
                sample_dirichlet(np.tile(child, (self.forest.n_child_labels, 1, 1)), rng),
            ),
            parameters=self.emission.sample_parameters(
                self.no_values, np.empty(0, np.int64), n_states, rng, None
            ),
            state_weights=weights,
            alpha=float(alpha),
            gamma=float(gamma),
            stickiness=stickiness,
        )
        return self.emit(draw, simulate_states(self.forest, draw.transitions, rng), rng)

    def emit(self, draw: Draw, states: Array, rng: Rng) -> _Sample:
        values = simulate_values(self.emission, draw.parameters, self.forest, states, rng)
        if self.noise is not None:
            roots = np.linalg.cholesky(self.noise)[self.group]
            values = values + np.einsum("nij,nj->ni", roots, rng.standard_normal(values.shape))
        if self.missing is not None:
            values = np.where(self.missing, np.nan, values)
        return _Sample(draw, states, values)

    @property
    def group(self) -> Array:
        n_groups = 1 if self.noise is None else len(self.noise)
        return (np.arange(len(self.forest)) % n_groups).astype(np.uint8)

    def problem(self, values: Array) -> Problem:
        data = Dataset([Observed(self.forest, values, self.group)], self.noise)
        return Problem(data, self.emission)

    def chain(self, steps: int, rng: Rng) -> Iterator[_Sample]:
        """Each sweep's parameters and states, with the values that it was given."""
        sampler, sample, state = self.sampler, self.forward(rng), None
        for _ in range(steps):
            problem = self.problem(sample.values)
            state = sampler.init(problem, rng, sample.draw) if state is None else state
            state = sampler.step(problem, state, rng)[0]
            draw = sampler.draw(problem, state, rng)
            states = sampler.assignments(problem, state)
            if states is None:
                states, state = self._posterior_states(problem, draw, rng), None
            yield _Sample(draw, states, sample.values)
            if state is None:  # the draw is the whole state, and new states mix faster
                states = simulate_states(self.forest, draw.transitions, rng)
            sample = self.emit(draw, states, rng)

    def _posterior_states(self, problem: Problem, draw: Draw, rng: Rng) -> Array:
        inference, seed = Inference(self.emission, draw, self.noise), int(rng.integers(2**63))
        return problem.data.per_node(lambda batch: inference.draw(batch, seed)[0])

    def statistics(self, sample: _Sample, rng: Rng) -> dict[str, float]:
        """Quantities that stay the same when states are renumbered, or unused ones pooled.

        A "fit" sets the data against what the parameters would generate. Most of the prior's
        variance cancels in it, so it shows a posterior that is too tight or too loose.
        """
        draw, states, forest = sample.draw, sample.states, self.forest
        is_root, sizes = forest.parent < 0, np.bincount(states)
        above, below = states[forest.parent[~is_root]], states[~is_root]
        roots = draw.transitions.root[forest.label[is_root]]
        rows = draw.transitions.child[forest.label[~is_root], above]
        likelihood = self._likelihood(sample)
        found = {
            "alpha": draw.alpha,
            "gamma": draw.gamma,
            "the stickiness": draw.stickiness,
            "the number of states": np.count_nonzero(sizes),
            "the largest state's size": sizes.max(),
            "the number of self-transitions": np.sum(above == below),
            "the weights of the nodes' states": draw.state_weights[states].mean(),
            "the roots' fit": _fit(roots, states[is_root]),
            "the transitions' fit": _fit(rows, below),
            "the transitions' entropy": -np.sum(rows * np.log(rows)),
            "the values' likelihood": likelihood,
            "the values' fit": likelihood - self._likelihood(self.emit(draw, states, rng)),
            "the values' mean": np.nanmean(sample.values),
            "the values' spread": np.nanstd(sample.values),
        }
        for name, parameter in draw.parameters.items():
            by_node = parameter[states].reshape(len(states), -1)
            found[f"the first node's {name}"] = by_node[0, 0]
            found[f"the nodes' mean {name}"] = by_node[:, -1].mean()
        return found

    def _likelihood(self, sample: _Sample) -> float:
        nodes = Observed(self.forest, sample.values)
        evidence = self.emission.log_likelihood(
            sample.draw.parameters, nodes.present(nodes.seen_by(self.emission))
        )
        return float(evidence[np.arange(len(evidence)), nodes.present(sample.states)].sum())


def _fit(rows: Array, chosen: Array) -> float:
    """The log-probability of the `chosen` (n,) entries of `rows` (n, K), less its expectation."""
    logs = np.log(rows)
    return float(logs[np.arange(len(rows)), chosen].sum() - np.sum(rows * logs))


def geweke_test(
    sampler: Sampler,
    emission: Emission,
    values: Array,
    forest: Forest = SMALL_FOREST,
    *,
    noise: Array | None = None,
    missing: Array | None = None,
    n_states: int | None = None,
    chains: int = 40,
    steps: int = 25,
    random_state: int = 0,
) -> dict[str, float]:
    """Raise a `PluginError` unless the sampler and the emission agree with their own prior.

    The prior is that of the sampler's `sample_hyperparameters`.

    Parameters
    ----------
    sampler : Sampler
        The sampler under test.
    emission : Emission
        The family under test.
    values : ndarray of shape (n, D)
        What the emission is bound to.
    forest : Forest
        The N nodes that are simulated. By default, a small tree and a chain.
    noise : ndarray of shape (groups, D, D), optional
        Covariances that are dealt to the nodes in turn.
    missing : ndarray of bool of shape (N, D), optional
        Values to hide.
    n_states : int, optional
        The prior's. By default `max_states`; make it large for an untruncated sampler.
    chains, steps : int
        The number of chains, and their length.
    random_state : int
        The seed.

    Returns
    -------
    dict
        How far each statistic is from its prior, in standard errors.

    References
    ----------
    Geweke, "Getting It Right: Joint Distribution Tests of Posterior Simulators", 2004.

    Examples
    --------
    >>> import numpy as np, hdphmt_core as core
    >>> sampler = core.build(core.Sampler, {"name": "blocked", "max_states": 3})
    >>> values = np.random.default_rng(0).normal(size=(50, 1))
    >>> scores = geweke_test(sampler, core.resolve(core.Emission, "gaussian"), values, steps=5)
    """
    chain = Observed(Forest(np.arange(len(values)) - 1, np.zeros(len(values), int)), values)
    emission, rng = bind(emission, chain), np.random.default_rng(random_state)
    sampler = attrs.evolve(sampler, burn_in=0)  # what it does while burning in need not be exact
    sampler.check(emission, noisy=noise is not None)
    n_states, no_values = n_states or sampler.max_states, chain.seen_by(emission)[:0]
    model = _Model(sampler, emission, forest, noise, missing, n_states, no_values)
    with runtime(n_jobs=1):
        prior = [model.statistics(model.forward(rng), rng) for _ in range(chains * steps)]
        swept = [model.statistics(s, rng) for _ in range(chains) for s in model.chain(steps, rng)]
    scores = {}
    for name in prior[0]:
        # Single precision, so that rounding cannot split a tie.
        expected, found = (np.array([s[name] for s in run], np.float32) for run in (prior, swept))
        ranks = _centred_ranks(expected, expected), _centred_ranks(found, expected)
        scores[name] = _score(*ranks, chains)
        scores[f"the spread of {name}"] = _score(np.abs(ranks[0]), np.abs(ranks[1]), chains)
    worst = max(scores, key=lambda name: abs(scores[name]))
    if abs(scores[worst]) > MAX_STANDARD_ERRORS:
        raise PluginError(
            f"the sampler {sampler.name!r} with the emission {emission.name!r} fails the Geweke "
            f"test: {worst} is {scores[worst]:+.1f} standard errors from its prior."
        )
    return scores


def _centred_ranks(values: Array, among: Array) -> Array:
    """From -1 to 1: bounded, so that heavy tails neither hide a fault nor fake one."""
    ordered = np.sort(among)
    twice_below = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return twice_below / len(among) - 1


def _score(expected: Array, found: Array, chains: int) -> float:
    means = found.reshape(chains, -1).mean(axis=1)
    variance = expected.var() / len(expected) + means.var(ddof=1) / chains
    return float((means.mean() - expected.mean()) / np.sqrt(variance + np.finfo(float).eps))
