"""Moved."""

from hdphmt_plugins.formats._table_reader import read_table

__all__ = ["read_table"]
