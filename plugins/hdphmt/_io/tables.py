"""Moved."""

from hdphmt_plugins.formats._table import Table

__all__ = ["Table"]
