"""Run with `pytest`, after `pip install ".[test]"`."""

import numpy as np
from hdphmt_example.edges import EdgeCounts
from hdphmt_example.poisson import Poisson
from hypothesis import given, settings

from hdphmt.testing import PartSuite, strategies


class TestPoisson(PartSuite):
    part = Poisson


class TestEdgeCounts(PartSuite):
    part = EdgeCounts(levels=2)


@settings(deadline=None, derandomize=True)
@given(strategies.pictures())
def test_every_level_counts_the_same_edges(picture):
    totals = [level.sum(axis=(0, 1)) for level in EdgeCounts().forward(picture)]
    assert not np.ptp(totals, axis=0).any()
