"""Conformance checks for plugins. Only the names in `__all__` are public."""

from hdphmt.testing.conformance import check
from hdphmt.testing.geweke import geweke_test

__all__ = ["check", "geweke_test"]
