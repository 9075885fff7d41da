"""The plugin's entry point: one hook for each kind of part that it offers."""

from hdphmt_core import Emission, FeatureTransform, hookimpl
from hdphmt_example.edges import EdgeCounts
from hdphmt_example.poisson import Poisson


@hookimpl
def hdphmt_emissions() -> list[type[Emission]]:
    return [Poisson]


@hookimpl
def hdphmt_features() -> list[type[FeatureTransform]]:
    return [EdgeCounts]
