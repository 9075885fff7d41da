"""Hierarchical Dirichlet process hidden Markov trees. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdphmt._estimators.categorizer import Categorizer, TreeFeatures
    from hdphmt._estimators.deblurring import deblur, inpaint
    from hdphmt._estimators.denoiser import Denoiser, calibrate, denoise
    from hdphmt._estimators.hdphmt import HDPHMT
    from hdphmt._estimators.image_model import ImageModel
    from hdphmt._loading import load
    from hdphmt.experiments.runner import run
    from hdphmt_core.errors import Error
    from hdphmt_core.runtime.context import runtime
    from hdphmt_core.runtime.registry import register

__all__ = [
    "HDPHMT",
    "Categorizer",
    "Denoiser",
    "Error",
    "ImageModel",
    "TreeFeatures",
    "calibrate",
    "deblur",
    "denoise",
    "inpaint",
    "load",
    "register",
    "run",
    "runtime",
]

# Names are imported on first use, so that nobody waits for libraries that they do not need.
_HOMES = {
    "HDPHMT": "hdphmt._estimators.hdphmt",
    "Categorizer": "hdphmt._estimators.categorizer",
    "TreeFeatures": "hdphmt._estimators.categorizer",
    "ImageModel": "hdphmt._estimators.image_model",
    "Denoiser": "hdphmt._estimators.denoiser",
    "denoise": "hdphmt._estimators.denoiser",
    "calibrate": "hdphmt._estimators.denoiser",
    "deblur": "hdphmt._estimators.deblurring",
    "inpaint": "hdphmt._estimators.deblurring",
    "load": "hdphmt._loading",
    "run": "hdphmt.experiments.runner",
    "Error": "hdphmt_core.errors",
    "register": "hdphmt_core.runtime.registry",
    "runtime": "hdphmt_core.runtime.context",
}
_SUBMODULES = ("inference", "noise", "operators", "plots", "testing")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hdphmt")
    if name in _SUBMODULES:
        return import_module(f"hdphmt.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'hdphmt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
