"""Run with `pytest`, after `pip install ".[test]"`."""

import numpy as np
import pytest
from hdphmt_example.edges import EdgeCounts
from hdphmt_example.poisson import Poisson
from hypothesis import given, settings

from hdphmt import HDPHMT
from hdphmt.testing import PartSuite, strategies


class TestPoisson(PartSuite):
    part = Poisson


class TestEdgeCounts(PartSuite):
    part = EdgeCounts(levels=2)


@pytest.mark.parametrize("sampler", ["blocked", "collapsed"])
def test_both_samplers_find_two_rates(sampler):
    truth = np.arange(600) // 100 % 2
    counts = np.random.default_rng(0).poisson(np.array([2.0, 15.0])[truth])
    states = (
        HDPHMT("simple-poisson", sampler, sweeps=60, initial_states=2).fit(counts).predict(counts)
    )
    assert max(np.mean(states == truth), np.mean(states != truth)) > 0.95


@settings(deadline=None, derandomize=True)
@given(strategies.pictures())
def test_every_level_counts_the_same_edges(picture):
    totals = [level.sum(axis=(0, 1)) for level in EdgeCounts().forward(picture)]
    assert not np.ptp(totals, axis=0).any()
