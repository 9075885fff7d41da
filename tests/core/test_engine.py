"""The HDP updates, the Gaussian's kernels, the topologies and the chain driver."""

import importlib
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info
from tqdm import tqdm

import hdphmt_core
import hdphmt_plugins
from forests import SHAPES, random_forest, seeds
from hdphmt import runtime
from hdphmt_core import (
    Backend,
    Dataset,
    Fit,
    InputError,
    Observed,
    Problem,
    compiled,
    count_transitions,
    parallel_map,
    progress,
    resolve,
    run_chains,
    sample_dirichlet,
    sample_tables,
)
from hdphmt_core.runtime import compiler
from hdphmt_core.runtime.model_file import fingerprint
from hdphmt_plugins.emissions.wishart import unpack
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.samplers.blocked import BlockedGibbs
from hdphmt_plugins.topologies.bag import Bag
from hdphmt_plugins.topologies.quadtree import Quadtree


def gaussian_problem(n_nodes, n_forests=1, dtype=np.float64, noise=None):
    rng = np.random.default_rng(0)
    forest = random_forest("quadtree", n_nodes, rng)
    shape = (n_forests, len(forest))
    values = (rng.standard_normal((*shape, 2)) * rng.choice([1, 5], (*shape, 1))).astype(dtype)
    data = Dataset([Observed(forest, one) for one in values], noise)
    return Problem(data, ZeroMeanGaussian().bind(values[0]))


def quick_fit(_=None):
    problem = gaussian_problem(200, n_forests=20, dtype=np.float32)
    return fingerprint(
        run_chains(BlockedGibbs(max_states=4, sweeps=3), problem, np.random.default_rng(0))
    )


def test_every_compiled_kernel_has_a_numpy_twin():
    modules = [
        importlib.import_module(info.name)
        for package in (hdphmt_core, hdphmt_plugins)
        for info in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    members = [member for module in modules for member in vars(module).values()]
    sources = {m.__wrapped__ for m in members if hasattr(m, "__wrapped__") and hasattr(m, "kernel")}
    assert {"count_tables", "reassign_nodes", "quadratic_features"} <= {s.__name__ for s in sources}
    twins = map(resolve(Backend, "reference").twin, sources)
    assert {twin.__module__.partition(".")[0] for twin in twins} == {"hdphmt_reference"}


def test_an_outside_kernel_runs_uncompiled_on_the_reference_whatever_its_name():
    @compiled
    def count_tables(number):
        return number * number

    assert count_tables(2**32) == 0  # a machine's integer wraps round
    with runtime(backend="reference"):
        assert count_tables(2**32) == 2**64


@given(seeds, st.sampled_from([1e-9, 0.3, 20.0]))
def test_table_counts_equal_the_reference(seed, concentration):
    customers = np.random.default_rng(seed).integers(0, 40, (3, 5))
    fast = sample_tables(customers, concentration, np.random.default_rng(seed))
    with runtime(backend="reference"):
        assert_array_equal(
            fast, sample_tables(customers, concentration, np.random.default_rng(seed))
        )
    assert ((fast > 0) == (customers > 0)).all()


@given(seeds, st.sampled_from(SHAPES), st.integers(1, 200), st.integers(1, 9))
def test_transition_counts_equal_the_reference(seed, shape, n_nodes, n_states):
    rng = np.random.default_rng(seed)
    forest = random_forest(shape, n_nodes, rng)
    states = rng.integers(n_states, size=len(forest))
    sizes = forest.n_root_labels, forest.n_child_labels, n_states
    fast = count_transitions(forest.parent, forest.label, states, sizes)
    with runtime(backend="reference"):
        slow = count_transitions(forest.parent, forest.label, states, sizes)
    for found, expected in zip(fast, slow, strict=True):
        assert_array_equal(found, expected)
    with pytest.raises(IndexError):
        count_transitions(forest.parent, forest.label, states + n_states, sizes)


def test_a_bar_that_a_message_draws_early_is_wiped(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with runtime(progress=True):
        for _ in progress(range(2), "Work"):
            tqdm.write("note", file=sys.stderr)
    assert capsys.readouterr().err.split("Work")[-1].split("\r")[1].isspace()


def test_table_counts_have_the_exact_mean():
    tables = sample_tables(np.full(20_000, 30), 2.0, np.random.default_rng(0))
    assert_allclose(tables.mean(), (2 / (2 + np.arange(30))).sum(), atol=0.05)


@pytest.mark.parametrize("scale", [1e-8, 1e-2, 5])
def test_dirichlet_draws_survive_tiny_concentrations(scale):
    draws = sample_dirichlet(
        np.tile(scale * np.array([1, 3]), (20_000, 1)), np.random.default_rng(0)
    )
    assert draws.min() > 0
    assert_allclose(draws.sum(axis=1), 1)
    assert_allclose(draws.mean(axis=0), [0.25, 0.75], atol=0.015)


@given(seeds, st.integers(1, 6), st.integers(1, 700), st.sampled_from(["numba", "reference"]))
def test_gaussian_kernels_equal_their_definitions(seed, dimension, n_values, backend):
    rng = np.random.default_rng(seed)
    values, states = rng.standard_normal((n_values, dimension)), rng.integers(3, size=n_values)
    emission = ZeroMeanGaussian(scale=1).bind(values)
    parameters = emission.sample_posterior(np.zeros((3, len(emission.prior_statistics))), rng)
    expected = [stats.multivariate_normal(cov=c).logpdf(values) for c in parameters["covariance"]]
    with runtime(backend=backend):
        found = emission.log_likelihood(parameters, values)
        statistics = emission.hard_statistics(values, states, 3)
    assert_allclose(found.T, np.reshape(expected, (3, -1)), rtol=1e-9, atol=1e-9)
    assert_allclose(statistics, emission.statistics(values, np.eye(3)[states]), atol=1e-9)


@pytest.mark.parametrize("n_values", [0, 1, 2, 4, 9])
def test_clean_scatter_is_that_of_clean_values_drawn_one_by_one(n_values):
    rng, repeats = np.random.default_rng(n_values), 6000
    noisy, noise = 2 * rng.standard_normal((n_values, 3)), np.diag([0.5, 1, 2]) + 0.3
    signal = np.eye(3) + np.outer([1, -1, 2], [1, -1, 2])
    emission = ZeroMeanGaussian(scale=1).bind(np.ones((1, 3)))
    statistics = np.repeat(emission.statistics(noisy, np.ones((n_values, 1))), repeats, axis=0)
    parameters = {"covariance": np.tile(signal, (repeats, 1, 1))}
    found = unpack(emission.sample_clean_statistics(parameters, statistics, noise, rng)[:, 1:])
    covariance = np.linalg.inv(np.linalg.inv(signal) + np.linalg.inv(noise))  # eq. 54 as printed
    clean = noisy @ np.linalg.solve(noise, covariance)
    clean = clean + rng.multivariate_normal(np.zeros(3), covariance, (repeats, n_values))
    for row, column in [(0, 0), (0, 2), (2, 2)]:
        direct = (clean[..., row] * clean[..., column]).sum(axis=1)
        assert stats.ks_2samp(found[:, row, column], direct).pvalue > 1e-3


def test_quadtree_links_each_node_to_the_one_above_it():
    forest = Quadtree(root_grid=(1, 2)).build(((1, 2), (2, 4), (2, 4)))
    assert forest.parent.tolist() == [-1, -1, 0, 0, 1, 1, 0, 0, 1, 1, *range(2, 10)]
    assert forest.label.tolist() == [0, 1, 0, 1, 0, 1, 2, 3, 2, 3, *[4] * 8]
    shapes = ((2, 2), (3, 4), (6, 9))
    kinds = ("tied", "direction", "level-direction")
    assert [Quadtree(transitions=kind).build(shapes).n_child_labels for kind in kinds] == [1, 4, 8]
    with pytest.raises(InputError, match="double"):
        Quadtree().build(((2, 2), (8, 8)))


def test_bag_is_all_roots_labelled_by_level():
    forest = Bag().build(((1, 1), (1, 2)))
    assert (forest.parent.tolist(), forest.label.tolist()) == ([-1, -1, -1], [0, 1, 1])


@pytest.mark.parametrize("noise", [None, np.eye(2)[None]])
def test_a_whole_fit_is_the_same_on_the_reference(noise):
    problem, fits = gaussian_problem(100, 2, noise=noise), []
    sampler = BlockedGibbs(
        max_states=4, sweeps=4, resample_concentrations=True, updates_per_sweep=2
    )
    for backend in ("numba", "reference"):
        with runtime(backend=backend):
            fits.append(run_chains(sampler, problem, np.random.default_rng(0)))
    assert_allclose(*(fit.trace["log_likelihood"] for fit in fits), rtol=1e-6)
    assert_array_equal(*(fit.draws[0].counts.child for fit in fits))


def test_one_seed_gives_one_fit_on_any_number_of_threads():
    found = set()
    for n_jobs in (1, 2, 5):
        with runtime(n_jobs=n_jobs):
            found.add(quick_fit())
    assert len(found) == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_fits_work_from_several_threads_and_after_a_fork():
    expected = quick_fit()
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(quick_fit, range(3))) == {expected}
    with multiprocessing.get_context("fork").Pool(1) as processes:
        assert processes.apply_async(quick_fit).get(60) == expected


def test_the_blas_is_serial_inside_a_map_and_restored_after():
    def blas_threads(_=None):
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    quick_fit()
    before = blas_threads()
    assert {count for counts in parallel_map(blas_threads, range(3)) for count in counts} == {1}
    assert blas_threads() == before


def test_chains_differ_and_keep_the_draws_asked_for():
    sampler = BlockedGibbs(max_states=4, sweeps=30, burn_in=10, draws=4, n_chains=3)
    fit = run_chains(sampler, gaussian_problem(100), np.random.default_rng(0))
    assert len(fit.draws) == 12
    assert fit.trace["log_likelihood"].shape == (3, 30)
    assert len(set(fit.trace["log_likelihood"][:, -1])) == 3


def test_diagnostics_tell_mixed_chains_from_stuck_ones():
    noise = np.random.default_rng(0).standard_normal((4, 500))
    trace = {"mixed": noise, "apart": noise + 3 * np.arange(4)[:, None], "constant": 0 * noise}
    found = Fit((), trace, burn_in=100).diagnostics()
    assert found["mixed"]["r_hat"] < 1.02 < 1.5 < found["apart"]["r_hat"]
    assert found["mixed"]["ess"] == pytest.approx(1600, rel=0.2)
    assert np.isnan(found["constant"]["r_hat"])


def test_compiling_with_no_cache_says_how_to_get_one(caplog):
    namespace = {"__name__": "hdphmt_example"}
    exec("def double(x): return 2 * x", namespace)  # it has no file beside which to be cached
    with event.install_listener("numba:compile", compiler._Notice()):
        assert compiler.jit(namespace["double"])(2) == 4
    assert "NUMBA_CACHE_DIR" in caplog.text
