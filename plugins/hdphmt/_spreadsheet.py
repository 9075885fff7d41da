"""Moved."""

from hdphmt_plugins.formats.guards import inert

__all__ = ["inert"]
