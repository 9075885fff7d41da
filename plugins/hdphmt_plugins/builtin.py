"""The entry point of the built-ins: each hook offers this package's named parts of one kind."""

import importlib
import pkgutil
from functools import cache
from typing import Any

import hdphmt_core as core
import hdphmt_plugins


@cache
def _named_classes() -> list[type]:
    found = pkgutil.walk_packages(hdphmt_plugins.__path__, "hdphmt_plugins.")
    # A private module holds no part, and may import a library that few runs need.
    public = (info.name for info in found if "._" not in info.name)
    return [
        member
        for module in map(importlib.import_module, public)
        for member in vars(module).values()
        if isinstance(member, type) and isinstance(vars(member).get("name"), str)
    ]


def _offer(interface: type) -> list[Any]:
    return [part for part in _named_classes() if issubclass(part, interface)]


@core.hookimpl
def hdphmt_features() -> list[Any]:
    return _offer(core.FeatureTransform)


@core.hookimpl
def hdphmt_emissions() -> list[Any]:
    return _offer(core.Emission)


@core.hookimpl
def hdphmt_topologies() -> list[Any]:
    return _offer(core.Topology)


@core.hookimpl
def hdphmt_samplers() -> list[Any]:
    return _offer(core.Sampler)


@core.hookimpl
def hdphmt_noise_models() -> list[Any]:
    return _offer(core.NoiseModel)


@core.hookimpl
def hdphmt_stages() -> list[Any]:
    return _offer(core.Stage)


@core.hookimpl
def hdphmt_operators() -> list[Any]:
    return _offer(core.Operator)


@core.hookimpl
def hdphmt_heads() -> list[Any]:
    return _offer(core.Head)


@core.hookimpl
def hdphmt_formats() -> list[Any]:
    return _offer(core.Format)


@core.hookimpl
def hdphmt_tasks() -> list[Any]:
    return _offer(core.Task)


@core.hookimpl
def hdphmt_backends() -> list[Any]:
    return _offer(core.Backend)
