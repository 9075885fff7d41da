"""Outside plugins: the conformance checks, the example, loading, and the reference page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import hdphmt
import hdphmt_core as core
from hdphmt.cli import main
from hdphmt.testing import check
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime.hooks import INTERFACES
from hdphmt_core.runtime.registry import registry

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "hdphmt-example" / "src"
POISSON = (EXAMPLE / "hdphmt_example" / "poisson.py").read_text()
BUILT_IN = [e.part for e in registry().entries.values() if e.distribution == "hdphmt"]
TRUTH = np.arange(200) // 50 % 2


@pytest.fixture(autouse=True)
def forget_registered_parts(monkeypatch):
    monkeypatch.setattr(registry(), "entries", dict(registry().entries))


@pytest.mark.parametrize("part", BUILT_IN, ids=lambda part: part.name)
def test_every_built_in_passes_its_checks(part):
    assert len(check(part)) > (part.kind != "task")


def poisson(right="", wrong=""):
    assert right in POISSON
    namespace = {}
    exec(POISSON.replace(right, wrong), namespace)
    return namespace["Poisson"]


def test_the_example_emission_is_short_and_sound():
    assert len(POISSON.splitlines()) < 60
    assert "Geweke" in check(poisson())


@attrs.frozen(kw_only=True, eq=False)
class Student(core.Emission):
    """Student's t of unit scale, whose locations take Metropolis steps under a Gaussian prior."""

    name = "student"
    step_size: float = 0.7

    def log_likelihood(self, parameters, values):
        squares = (values - parameters["location"]) ** 2
        return stats.t.logpdf(0, 3) - 2 * np.log1p(squares / 3)

    def simulate(self, parameters, states, rng):
        return (parameters["location"][states] + rng.standard_t(3, len(states)))[:, None]

    def sample_parameters(self, values, states, n_states, rng, current):
        def log_posterior(location):
            each = -2 * np.log1p((values[:, 0] - location[states]) ** 2 / 3)
            return np.bincount(states, each, n_states) - location**2 / 50

        location = current["location"] if current else rng.normal(0, 5, n_states)
        for _ in range(5):
            proposed = location + self.step_size * rng.standard_normal(n_states)
            gain = log_posterior(proposed) - log_posterior(location)
            location = np.where(self.accepts(gain, rng), proposed, location)
        return {"location": location}

    def accepts(self, gain, rng):
        return gain > np.log(rng.random(len(gain)))


def test_a_non_conjugate_emission_passes_and_segments():
    assert "Geweke" in check(Student)
    hdphmt.register(Student)
    values = 12 * TRUTH - 6 + np.random.default_rng(0).standard_t(3, len(TRUTH))
    states = hdphmt.HDPHMT("student", max_states=8, sweeps=40).fit(values).predict(values)
    assert max(np.mean(states == TRUTH), np.mean(states != TRUTH)) > 0.95
    with pytest.raises(core.ConfigError, match="needs the capability ConjugateEmission"):
        hdphmt.HDPHMT("student", "collapsed").fit(values)


def test_a_step_that_only_climbs_is_caught():
    class Greedy(Student):
        def accepts(self, gain, rng):
            return gain > 0

    with pytest.raises(core.PluginError, match=r"`sample_parameters` .* keep the posterior"):
        check(Greedy)


@pytest.mark.parametrize(
    ("accepts", "complaint"),
    [
        (lambda gain, rng: 2 * gain > np.log(rng.random(len(gain))), "keep the posterior"),
        (lambda gain, rng: gain / 2 > np.log(rng.random(len(gain))), "keep the posterior"),
        (lambda gain, rng: False, "never move"),
    ],
    ids=["too tight", "too loose", "stuck"],
)
def test_a_step_with_the_wrong_odds_is_caught(accepts, complaint):
    class Wrong(Student):
        def accepts(self, gain, rng):
            return accepts(gain, rng)

    with pytest.raises(core.PluginError, match=f"`sample_parameters` .* {complaint}"):
        check(Wrong)


def test_other_values_are_suggested_only_where_they_could_help():
    with pytest.raises(core.PluginError, match=r"only from `rng`.$"):
        check(poisson("rng.poisson", "np.random.poisson"))


@attrs.frozen(kw_only=True, eq=False)
class PlainGibbs(core.Sampler):
    name = "plain"

    def init(self, problem, rng, start):
        return start or self.first_draw(problem, rng)

    def step(self, problem, state, rng):
        (batch,), n_states = problem.data.batches, len(state.state_weights)
        seed, shape = (
            rng.integers(2**62),
            (len(state.transitions.root), len(state.transitions.child)),
        )
        states, log_likelihood = core.Inference(problem.emission, state).draw(batch, seed)
        root, child = core.count_transitions(
            batch.schedule.parent, batch.schedule.label, states, (*shape, n_states)
        )
        counts = core.Counts(root, child, np.empty((n_states, 0)))
        top = core.Franchise(state.state_weights, self.alpha, self.gamma).resample(counts, rng)
        parameters = problem.emission.sample_parameters(
            batch.values, states, n_states, rng, state.parameters
        )
        draw = attrs.evolve(
            state,
            transitions=top.sample_transitions(counts, rng),
            parameters=parameters,
            state_weights=top.state_weights,
        )
        return draw, {"log_likelihood": log_likelihood, "n_states": len(set(states))}

    def draw(self, problem, state, rng):
        return state


def test_an_outside_sampler_passes_and_segments():
    assert "Geweke" in check(hdphmt.register(PlainGibbs))
    values = 12 * TRUTH + np.random.default_rng(0).standard_normal(len(TRUTH))
    states = hdphmt.HDPHMT(sampler="plain", max_states=6, sweeps=30).fit(values).predict(values)
    assert not set(states[TRUTH == 0]) & set(states[TRUTH == 1])


class Rows(core.Topology):
    """Each row of each level is a chain."""

    name = "rows"

    def build(self, shapes):
        column = np.concatenate([np.tile(np.arange(width), height) for height, width in shapes])
        return core.Forest(np.where(column, np.arange(len(column)) - 1, -1), 0 * column)


def test_an_outside_topology_passes_and_denoises():
    check(hdphmt.register(Rows))
    clean = np.kron([[0.0, 200.0], [120.0, 40.0]], np.ones((16, 16)))
    noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    settings = {"topology": "rows", "sampler.sweeps": 4, "stages.0.shifts": 4}
    assert np.std(hdphmt.Denoiser("haar", settings=settings).restore(noisy, 20).mean - clean) < 12


class Looped(Rows):
    def build(self, shapes):
        nodes = np.arange(sum(height * width for height, width in shapes))
        return core.Forest(np.roll(nodes, 1), 0 * nodes)


def test_the_command_checks_a_part_by_name():
    result = CliRunner().invoke(main, ["plugins", "--check", "bag"])
    assert (result.exit_code, result.output.splitlines()[0]) == (0, "The topology 'bag' passes:")
    hdphmt.register(Looped)
    result = CliRunner().invoke(main, ["plugins", "--check", "rows"])
    assert result.exit_code == 1
    assert "`build` does not give a forest" in result.stderr


def run_beside(folder, plugins, *arguments):
    """Run Python as if each of `plugins` (distribution: module) were installed."""
    for name, module in plugins.items():
        (info := folder / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[hdphmt]\nextra = {module}\n")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(EXAMPLE)])}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_broken_and_duplicate_plugins_are_named_and_passed_over(tmp_path):
    (tmp_path / "crashing.py").write_text("import a_missing_library")
    (tmp_path / "clashing.py").write_text(POISSON.replace('"simple-poisson"', '"gaussian"'))
    plugins = {"broken": "crashing", "twin": "clashing:Poisson", "sound": "hdphmt_example"}
    listing = run_beside(tmp_path, plugins, "-m", "hdphmt", "plugins")
    assert "simple-poisson  (sound 1.0)\n      shape=1.0" in listing
    assert " gaussian  (hdphmt " in listing
    assert re.search("of broken was not loaded: .*a_missing_library", listing)
    assert re.search("of twin was not loaded: .*'gaussian' is already taken by hdphmt", listing)


@pytest.mark.slow
def test_the_plugin_pages_examples_run(tmp_path):
    arguments = ROOT / "examples" / "run_manual.py", ROOT / "docs" / "plugins.md"
    assert "`sample_posterior`" in run_beside(tmp_path, {"example": "hdphmt_example"}, *arguments)


@pytest.mark.slow
def test_the_tutorial_takes_one_short_file_through_the_framework(tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    assert page.read_text("utf-8").split("```")[1].count("\n") < 80
    printed = run_beside(tmp_path, {}, ROOT / "examples" / "run_manual.py", page)
    assert re.search(r"\| generalised-gaussian +\| [\d.]+ ± ", printed)


def test_every_hook_name_and_required_method_is_documented():
    page = (ROOT / "docs" / "plugins.md").read_text("utf-8")
    names = [*INTERFACES, *core.__all__]
    for member in map(vars(core).get, core.__all__):
        if isinstance(member, type) and issubclass(member, Part):
            names += member.__abstractmethods__
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("mistake", ["swaps alpha and gamma", "ignores the noise"])
def test_a_sampler_of_another_posterior_is_caught(mistake):
    class Mistaken(type(core.resolve(core.Sampler, "blocked"))):
        def step(self, problem, state, rng):
            data, swapped = problem.data, attrs.evolve(self, alpha=self.gamma, gamma=self.alpha)
            if mistake == "ignores the noise" and data.noise is not None:
                problem = attrs.evolve(problem, data=core.Dataset(data.observed, 1e-6 * data.noise))
            return super(Mistaken, swapped if "swaps" in mistake else self).step(
                problem, state, rng
            )

    with pytest.raises(core.PluginError, match="does not keep the posterior"):
        check(Mistaken)


def test_a_sampler_is_refused_what_it_does_not_say_that_it_reads():
    with pytest.raises(core.ConfigError, match="noisy data"):
        PlainGibbs().check(core.resolve(core.Emission, "zero-mean-gaussian"), noisy=True)
    with pytest.raises(core.ConfigError, match="cannot take censored values"):
        hdphmt.HDPHMT(sampler=PlainGibbs()).fit(5.0 + TRUTH, censored=TRUTH > 0)
