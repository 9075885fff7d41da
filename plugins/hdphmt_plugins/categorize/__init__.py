"""Scene categorization."""

from hdphmt_plugins.categorize.task import Categorize

__all__ = ["Categorize"]
