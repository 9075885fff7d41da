"""`check` must catch each of these mistakes, and name the method that makes it."""

from pathlib import Path

import attrs
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import hdphmt_core as core
from hdphmt.testing import check
from hdphmt_core.runtime.registry import registry

ROOT = Path(__file__).parents[2]
SOUND = {
    "Poisson": (ROOT / "examples/hdphmt-example/src/hdphmt_example/poisson.py").read_text(),
    "Student": (ROOT / "plugins/hdphmt_plugins/emissions/zero_mean_student.py").read_text(),
    "Gaussian": (ROOT / "plugins/hdphmt_plugins/emissions/zero_mean_gaussian.py").read_text(),
    "Wavelet": (ROOT / "plugins/hdphmt_plugins/features/wavelet.py").read_text(),
    "Fisher": """
from hdphmt_plugins.categorize.heads import FisherHead
class Fisher(FisherHead):
    def fit(self, trees, scenes, categories, rng):
        return super().fit(trees, scenes, categories, rng)
    def scorer(self, trees):
        score = super().scorer(trees)
        return lambda scene: score(scene)
""",
    "Npy": (ROOT / "plugins/hdphmt_plugins/formats/npy.py").read_text().replace(".npy", ".raw"),
    "Ghost": """
class Ghost(core.Operator):
    def forward(self, scene):
        return scene + np.roll(scene, 2, 1) / 2
    def adjoint(self, data):
        return data + np.roll(data, -2, 1) / 2
""",
    "Waits": """
class Waits(core.CensoredEmission, core.IncompleteEmission):
    def log_likelihood(self, parameters, values):
        each = np.log(parameters["rate"]) - values[:, None] * parameters["rate"]
        return np.nansum(each, axis=2)
    def simulate(self, parameters, states, rng):
        return rng.exponential(1 / parameters["rate"][states])
    def sample_parameters(self, values, states, n_states, rng, current):
        members = np.eye(n_states)[states].T
        count, total = members @ ~np.isnan(values), members @ np.nan_to_num(values)
        return {"rate": rng.gamma(3 + count, 1 / (3 + total))}
    def impute(self, parameters, values, states, rng):
        gaps = np.isnan(values) & ~np.isnan(values).all(axis=1, keepdims=True)
        return np.where(gaps, self.simulate(parameters, states, rng), values)
    def censored_log_likelihood(self, parameters, values, censored):
        return self.log_likelihood(parameters, values) - censored @ np.log(parameters["rate"]).T
    def uncensor(self, parameters, values, censored, states, rng):
        return values + censored * self.simulate(parameters, states, rng)
""",
    "Level": """
class Level(type(core.resolve(core.Emission, "gaussian")), core.ContinuousEmission):
    def continuous_columns(self):
        return np.arange(len(self.unit))
""",
    "Gibbs": """
class Gibbs(core.Sampler):
    def init(self, problem, rng, start):
        return start or self.first_draw(problem, rng)
    def step(self, problem, state, rng):
        (batch,), n_states = problem.data.batches, len(state.state_weights)
        inference = core.Inference(problem.emission, state)
        states, log_likelihood = inference.draw(batch, rng.integers(2**62))
        shape = len(state.transitions.root), len(state.transitions.child), n_states
        tree = batch.schedule
        root, child = core.count_transitions(tree.parent, tree.label, states, shape)
        counts = core.Counts(root, child, np.empty((n_states, 0)))
        top = core.Franchise(state.state_weights, self.alpha, self.gamma).resample(counts, rng)
        parameters = problem.emission.sample_parameters(batch.values, states, n_states, rng, None)
        transitions, weights = top.sample_transitions(counts, rng), top.state_weights
        draw = attrs.evolve(
            state, transitions=transitions, parameters=parameters, state_weights=weights
        )
        return draw, {"log_likelihood": log_likelihood, "n_states": len(set(states))}
    def draw(self, problem, state, rng):
        return state
""",
    "Rows": """
class Rows(core.Topology):
    def build(self, shapes):
        column = np.concatenate([np.tile(np.arange(width), height) for height, width in shapes])
        return core.Forest(np.where(column, np.arange(len(column)) - 1, -1), 0 * column)
    def observe(self, levels):
        return super().observe([level for level in levels])
""",
    "White": """
class White(core.NoiseModel):
    def estimate(self, crops):
        sigma = np.nanstd(np.diff(crops, axis=2)) / np.sqrt(2)
        return attrs.evolve(self, sigma=self.sigma or float(sigma))
    def autocovariance(self, channels):
        return (self.sigma / 4) ** 2 * np.eye(channels)[..., None, None]
    def stabilise(self, pixels):
        return pixels / 4
    def undo(self, mean, variance, noisy):
        return 4 * mean, 16 * variance
""",
    "Soften": """
class Soften(core.Stage):
    def apply(self, model, picture, previous, rng):
        mean = previous.mean
        mean = 0.9 * mean + 0.1 * gaussian_filter(mean, (0, 1, 1))
        return core.Estimate(mean, previous.variance)
    def draft(self):
        return self
""",
    "Flipped": """
class Flipped(core.Pass):
    def run(self, model, block, inner, rng):
        flipped = inner(attrs.evolve(block, pixels=block.pixels[..., ::-1].copy()))
        return core.Estimate(flipped.mean[..., ::-1], flipped.variance[..., ::-1])
""",
    "Engine": """
class Engine(core.Backend):
    def propagator(self, transitions):
        return core.CompiledPropagator(core.Transitions(transitions.root, transitions.child))
""",
    "Toss": """
class Toss(core.Task):
    metrics = ("heads",)
    def measure(self, rng):
        return {"heads": rng.random()}
""",
}
OWN_SEED = "np.random.default_rng(0)"
# The part, the method to blame, the sound text and the mistake.
MISTAKES = [
    ("Poisson", "log_likelihood", " - gammaln(counts + 1)", ""),
    ("Poisson", "log_likelihood", "- rates -", "- 2 * rates -"),
    ("Poisson", "log_likelihood", ".sum(axis=2)", ".sum(axis=2).T"),
    ("Poisson", "simulate", '["rates"][states]', '["rates"][0 * states]'),
    ("Poisson", "simulate", '["rates"][states]', '["rates"][states] + 0.5'),
    ("Poisson", "simulate", "rng.poisson", "np.random.poisson"),
    ("Poisson", "simulate", "rng.poisson", f"{OWN_SEED}.poisson"),
    ("Poisson", "statistics", "weights.T @", "(weights > 0).T @"),
    ("Poisson", "statistics", "factorials, values]", "factorials, 2 * values]"),
    ("Poisson", "statistics", "weights.T @", "np.sqrt(weights, out=weights).T ** 2 @"),
    ("Poisson", "sample_posterior", "shape, 1 / exposure", "shape, exposure"),
    ("Poisson", "sample_posterior", "gamma(shape, 1", "gamma(shape + 1, 1"),
    ("Poisson", "sample_posterior", "rng.gamma", f"{OWN_SEED}.gamma"),
    ("Poisson", "mean_parameters", "shape / exposure}", "(shape - 1) / exposure}"),
    ("Poisson", "mean_parameters", "shape / exposure}", "shape / exposures}"),
    ("Poisson", "log_marginal", "(after - before)", "after"),
    ("Poisson", "log_marginal", " - statistics[:, 1])", ")"),
    ("Poisson", "log_marginal", "- shape * np.log(exposure)", "- shape * np.log(exposure + 1)"),
    ("Student", "log_likelihood", "np.log(np.pi * tail)", "np.log(tail)"),
    ("Student", "log_likelihood", "values @ each.T", "values @ each"),
    ("Student", "simulate", "/ np.sqrt(precisions)", "/ precisions"),
    ("Student", "sample_parameters", "self.tail_index + values.shape[1]", "self.tail_index"),
    ("Student", "sample_parameters", "values = values *", "values *="),
    ("Gaussian", "simulate", "roots[state].T", "roots[state]"),
    ("Gaussian", "noisy_evidence", '["covariance"] + noise', '["covariance"] + noise.diagonal()'),
    ("Gaussian", "clean_moments", "transpose(2, 1, 0)", "transpose(1, 2, 0)"),
    ("Gaussian", "clean_moments", " + between_states", ""),
    ("Waits", "censored_log_likelihood", "- censored @", "- 0 * censored @"),
    ("Waits", "uncensor", "values + censored * self", "values + 2 * censored * self"),
    ("Waits", "impute", "gaps, self.simulate(parameters, states, rng)", "gaps, 1.0"),
    ("Level", "continuous_columns", "np.arange(len(self.unit))", "np.arange(len(self.unit)) + 1"),
    ("Wavelet", "inverse", "np.moveaxis(level, -1, 0)", "np.moveaxis(level, -1, 0)[::-1]"),
    ("Wavelet", "noise_covariance", "(autocovariance, grid)", "(autocovariance.T, grid)"),
    ("Wavelet", "noise_covariance", "both.conj() / side", "both.conj()"),
    ("Gibbs", "init", "start or ", ""),
    ("Gibbs", "step", "Counts(root, child,", "Counts(root, child.mT,"),
    ("Gibbs", "step", "        inference =", f"        rng = {OWN_SEED}\n        inference ="),
    ("Gibbs", "step", "state.state_weights, s", "state.state_weights.__imul__(0.5) * 2, s"),
    ("Rows", "build", "np.where(column, np.arange(len(column)) - 1, -1)", "np.roll(0 * column, 1)"),
    ("Rows", "build", "np.arange(width), height", "np.arange(width), width"),
    ("Rows", "observe", "[level for", "[level[::-1] for"),
    ("White", "estimate", " / np.sqrt(2)", ""),
    ("White", "estimate", "nanstd", "std"),
    ("White", "autocovariance", "(self.sigma / 4) ** 2", "self.sigma / 4"),
    ("White", "stabilise", "pixels / 4", "np.divide(pixels, 4, out=pixels)"),
    ("White", "undo", "16 * variance", "4 * variance"),
    ("Soften", "apply", "Estimate(mean,", "Estimate(mean + rng.normal(0, 6, mean.shape),"),
    ("Soften", "apply", "Estimate(mean,", "Estimate(mean + 3,"),
    ("Soften", "apply", "mean = 0.9", "mean[:] = 0.9"),
    ("Soften", "apply", "Estimate(mean,", "Estimate(mean[:1],"),
    ("Soften", "apply", "mean = previous.mean", "mean = picture.pixels"),
    ("Soften", "draft", "return self", "return None"),
    ("Flipped", "run", "flipped.mean[..., ::-1]", "flipped.mean"),
    ("Flipped", "run", "pixels=block", "autocovariance=block.autocovariance / 4, pixels=block"),
    ("Flipped", "run", "[..., ::-1].copy()", "[..., ::-1].__iadd__(1) - 1"),
    ("Fisher", "scorer", "score(scene)", "-score(scene)"),
    ("Fisher", "fit", "fit(trees, scenes, categories", "fit(trees, scenes, (categories + 1) % 3"),
    ("Engine", "propagator", "transitions.child)", "transitions.child.mT)"),
    ("Ghost", "adjoint", "data, -2", "data, 2"),
    ("Ghost", "forward", "return scene +", "return 1 + scene +"),
    ("Npy", "write", '"fortran_order": False', '"fortran_order": True'),
    ("Npy", "recognises", "return starts_with", "return not starts_with"),
    ("Toss", "measure", "rng.random", "np.random.default_rng().random"),
    ("Toss", "measure", '{"heads"', '{"tails"'),
]
# These are found late, after seconds of other checks.
SLOW = {"noisy_evidence", "clean_moments", "impute", "adapted", "extended", "fit", "scorer", "run"}


def made(name, right="", wrong=""):
    assert right in SOUND[name]
    space = {"__name__": __name__, "core": core, "attrs": attrs, "np": np}
    space |= {"gaussian_filter": gaussian_filter}
    exec(SOUND[name].replace(right, wrong), space)
    (part,) = (
        one for one in space.values() if isinstance(one, type) and one.__module__ == __name__
    )
    part.name = "planted"
    return part


def row(name, method, right, wrong):
    marks = [pytest.mark.slow] * (method in SLOW)
    return pytest.param(name, method, right, wrong, marks=marks, id=f"{name}.{method}")


@pytest.mark.parametrize(("name", "method", "right", "wrong"), [row(*each) for each in MISTAKES])
def test_a_planted_mistake_is_traced_to_its_method(name, method, right, wrong):
    before = dict(registry().entries)
    named = rf"'planted' fails: (`\w+` (disagrees with|and) )?`{method}"
    with pytest.raises(core.PluginError, match=named):
        check(made(name, right, wrong))
    assert registry().entries == before


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
def test_without_its_mistake_each_part_passes(name):
    assert len(check(made(name))) > 1


def test_a_dropped_constant_is_caught_in_many_columns():
    values = np.random.default_rng(0).standard_normal((50, 8))
    with pytest.raises(core.PluginError, match="`log_likelihood`"):
        check(made("Student", " - gammaln(tail / 2)", ""), values)
