"""The engine, and all that a plugin needs. Only the names in `__all__` are public."""

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.errors import ConfigError, InputError, PluginError, unknown
from hdphmt_core.interfaces.backend import Backend
from hdphmt_core.interfaces.emission import (
    CensoredEmission,
    CompiledPredictive,
    ConditionalEmission,
    ConjugateEmission,
    ContinuousEmission,
    Emission,
    IncompleteEmission,
    LogPredictive,
    NoisyEmission,
    Update,
    WienerEmission,
)
from hdphmt_core.interfaces.features import FeatureTransform, InvertibleTransform
from hdphmt_core.interfaces.format import Format, Series
from hdphmt_core.interfaces.head import DifferentiableEmission, Head, Scene, WordTransform
from hdphmt_core.interfaces.noise import NoiseModel, NoiseSample
from hdphmt_core.interfaces.operator import Operator
from hdphmt_core.interfaces.part import fitted, positive, require, within
from hdphmt_core.interfaces.propagator import (
    Beam,
    Evidence,
    ImpossibleError,
    Linear,
    Lookup,
    Marginals,
    Propagator,
)
from hdphmt_core.interfaces.sampler import Problem, Sampler, StickySampler
from hdphmt_core.interfaces.stage import (
    Estimate,
    Inner,
    NoisyBlock,
    NoisyPicture,
    Pass,
    StackPass,
    Stage,
    TreeModel,
)
from hdphmt_core.interfaces.task import Task
from hdphmt_core.interfaces.topology import Topology, split_levels
from hdphmt_core.model.chain import run_chains, truncation_binds, warn_if_unsettled
from hdphmt_core.model.data import Batch, Dataset, Observed, bind
from hdphmt_core.model.forest import Forest, Schedule
from hdphmt_core.model.hdp import (
    Franchise,
    count_transitions,
    sample_concentration,
    sample_dirichlet,
    sample_tables,
)
from hdphmt_core.model.inference import Inference, Tally, simulate_states, simulate_values
from hdphmt_core.model.products import multiply, product
from hdphmt_core.model.propagation import CompiledPropagator
from hdphmt_core.model.pyramids import sample_trees, word_start
from hdphmt_core.model.records import PROBABILITY_FLOOR, Counts, Draw, Fit, Transitions, storable
from hdphmt_core.runtime.blas import aligned_copy
from hdphmt_core.runtime.compiler import jit
from hdphmt_core.runtime.config import build, describe
from hdphmt_core.runtime.execution import distribute, parallel_map, progress, thread_count
from hdphmt_core.runtime.files import NUMPY_HEADERS, read_arrays
from hdphmt_core.runtime.hooks import hookimpl
from hdphmt_core.runtime.instructions import Code, instruction
from hdphmt_core.runtime.kernels import compiled, compiled_with_callbacks, propagator
from hdphmt_core.runtime.model_file import load_model, save_model
from hdphmt_core.runtime.registry import resolve

__all__ = [
    "NUMPY_HEADERS",
    "PROBABILITY_FLOOR",
    "Array",
    "Backend",
    "Batch",
    "Beam",
    "CensoredEmission",
    "Code",
    "CompiledPredictive",
    "CompiledPropagator",
    "ConditionalEmission",
    "ConfigError",
    "ConjugateEmission",
    "ContinuousEmission",
    "Counts",
    "Dataset",
    "DifferentiableEmission",
    "Draw",
    "Emission",
    "Estimate",
    "Evidence",
    "FeatureTransform",
    "Fit",
    "Forest",
    "Format",
    "Franchise",
    "Head",
    "ImpossibleError",
    "IncompleteEmission",
    "Inference",
    "Inner",
    "InputError",
    "InvertibleTransform",
    "Linear",
    "LogPredictive",
    "Lookup",
    "Marginals",
    "NoiseModel",
    "NoiseSample",
    "NoisyBlock",
    "NoisyEmission",
    "NoisyPicture",
    "Observed",
    "Operator",
    "Parameters",
    "Pass",
    "PluginError",
    "Problem",
    "Propagator",
    "Rng",
    "Sampler",
    "Scene",
    "Schedule",
    "Series",
    "StackPass",
    "Stage",
    "StickySampler",
    "Tally",
    "Task",
    "Topology",
    "Transitions",
    "TreeModel",
    "Update",
    "WienerEmission",
    "WordTransform",
    "aligned_copy",
    "bind",
    "build",
    "compiled",
    "compiled_with_callbacks",
    "count_transitions",
    "describe",
    "distribute",
    "fitted",
    "hookimpl",
    "instruction",
    "jit",
    "load_model",
    "multiply",
    "parallel_map",
    "positive",
    "product",
    "progress",
    "propagator",
    "read_arrays",
    "require",
    "resolve",
    "run_chains",
    "sample_concentration",
    "sample_dirichlet",
    "sample_tables",
    "sample_trees",
    "save_model",
    "simulate_states",
    "simulate_values",
    "split_levels",
    "storable",
    "thread_count",
    "truncation_binds",
    "unknown",
    "warn_if_unsettled",
    "within",
    "word_start",
]
