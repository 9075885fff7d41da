"""Moved."""

from hdphmt_plugins.formats._table_nodes import Nodes, read_nodes

__all__ = ["Nodes", "read_nodes"]
