"""Figures. Each function returns a matplotlib `Figure`, and needs no screen."""

from hdphmt.plots.canvas import confusion_matrix, curves, pictures
from hdphmt.plots.pyramids import marginal_fits, pairwise_histograms, state_maps
from hdphmt.plots.states import model_summary, segmentation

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
