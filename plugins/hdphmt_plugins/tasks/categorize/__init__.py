"""Scene categorization."""

from hdphmt_plugins.tasks.categorize.task import Categorize

__all__ = ["Categorize"]
