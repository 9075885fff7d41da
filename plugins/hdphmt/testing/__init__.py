"""Checks and tests for plugins. The names in `__all__` are public, and so is `strategies`."""

from importlib import import_module
from typing import Any

from hdphmt.testing.conformance import check
from hdphmt.testing.geweke import geweke_test
from hdphmt.testing.suite import PartSuite

__all__ = ["PartSuite", "check", "geweke_test"]


def __getattr__(name: str) -> Any:
    if name == "strategies":  # on first use, since only it needs Hypothesis
        return import_module("hdphmt.testing.strategies")
    raise AttributeError(f"module 'hdphmt.testing' has no attribute {name!r}")
