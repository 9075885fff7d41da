"""Conformance checks for plugins. Only the names in `__all__` are public."""

from hdphmt.testing.geweke import geweke_test

__all__ = ["geweke_test"]
