"""The pluggy hooks: one per kind of part, each returning a list of classes."""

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

# For pluggy: no hook takes an argument.
SPECIFICATIONS = type("Hooks", (), {hook: hookspec(lambda self: None) for hook in INTERFACES})
