"""Figures. Each function returns a matplotlib `Figure`, and needs no screen."""

from hdphmt.plots.canvas import pictures
from hdphmt.plots.model import model_summary
from hdphmt.plots.pyramids import marginal_fits, pairwise_histograms, state_maps
from hdphmt.plots.scores import confusion_matrix, curves
from hdphmt.plots.states import segmentation

__all__ = [
    "confusion_matrix",
    "curves",
    "marginal_fits",
    "model_summary",
    "pairwise_histograms",
    "pictures",
    "segmentation",
    "state_maps",
]
