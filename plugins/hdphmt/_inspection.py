"""Moved."""

from hdphmt._loading import records_in

__all__ = ["records_in"]
