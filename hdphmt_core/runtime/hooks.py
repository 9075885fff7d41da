"""The pluggy hooks: one per kind of part, each returning a list of classes."""

from collections.abc import Iterable

import pluggy

from hdphmt_core.interfaces.backend import Backend
from hdphmt_core.interfaces.emission import Emission
from hdphmt_core.interfaces.features import FeatureTransform
from hdphmt_core.interfaces.format import Format
from hdphmt_core.interfaces.head import Head
from hdphmt_core.interfaces.noise import NoiseModel
from hdphmt_core.interfaces.operator import Operator
from hdphmt_core.interfaces.part import Part
from hdphmt_core.interfaces.sampler import Sampler
from hdphmt_core.interfaces.stage import Stage
from hdphmt_core.interfaces.task import Task
from hdphmt_core.interfaces.topology import Topology

PROJECT = "hdphmt"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

INTERFACES: dict[str, type[Part]] = {
    "hdphmt_features": FeatureTransform,
    "hdphmt_emissions": Emission,
    "hdphmt_topologies": Topology,
    "hdphmt_samplers": Sampler,
    "hdphmt_noise_models": NoiseModel,
    "hdphmt_stages": Stage,
    "hdphmt_operators": Operator,
    "hdphmt_heads": Head,
    "hdphmt_formats": Format,
    "hdphmt_tasks": Task,
    "hdphmt_backends": Backend,
}


@hookspec
def hdphmt_features() -> Iterable[type[FeatureTransform]] | None:
    """Feature transforms."""


@hookspec
def hdphmt_emissions() -> Iterable[type[Emission]] | None:
    """Emission families."""


@hookspec
def hdphmt_topologies() -> Iterable[type[Topology]] | None:
    """Tree topologies."""


@hookspec
def hdphmt_samplers() -> Iterable[type[Sampler]] | None:
    """Samplers and other learners."""


@hookspec
def hdphmt_noise_models() -> Iterable[type[NoiseModel]] | None:
    """Noise models."""


@hookspec
def hdphmt_stages() -> Iterable[type[Stage]] | None:
    """Stages of a denoiser."""


@hookspec
def hdphmt_operators() -> Iterable[type[Operator]] | None:
    """Linear operators, such as blurs."""


@hookspec
def hdphmt_heads() -> Iterable[type[Head]] | None:
    """Heads of a categorizer."""


@hookspec
def hdphmt_formats() -> Iterable[type[Format]] | None:
    """File formats."""


@hookspec
def hdphmt_tasks() -> Iterable[type[Task]] | None:
    """Tasks."""


@hookspec
def hdphmt_backends() -> Iterable[type[Backend]] | None:
    """Back ends."""
