"""Config keys and metrics in the words of a paper, for axes, legends, tables and file names."""

import re
from collections.abc import Mapping
from typing import Any

from hdphmt.experiments.cell import text_of

LABELS = {
    "accuracy": "Accuracy (%)",
    "adjusted_rand_index": "Adjusted Rand index",
    "held_out_log_likelihood": "Held-out log-likelihood (nats per node)",
    "input_psnr": "Input PSNR (dB)",
    "n_states": "States in use",
    "psnr": "PSNR (dB)",
    "seconds": "Time (s)",
    "ssim": "SSIM",
    "data.folder": "Pictures",
    "data.sigma": "Noise standard deviation",
    "data.train_images": "Training pictures",
    "data.train_per_category": "Training pictures per category",
    "sampler.alpha": "Concentration alpha",
    "sampler.gamma": "Concentration gamma",
    "sampler.max_states": "Maximum states",
}
# File systems allow 255 bytes, and a character may take four.
MAX_SLUG = 55


def label(key: str) -> str:
    """A key that is not listed is named by its last step, as "Tail index" or "Emission"."""
    words = key.removesuffix(".name").rpartition(".")[2].replace("_", " ")
    return LABELS.get(key, words[:1].upper() + words[1:])


def describe_point(coordinates: Mapping[str, Any]) -> str:
    """Names speak for themselves, and other values follow their key's label."""
    return ", ".join(
        value if isinstance(value, str) else f"{label(key).lower()} {text_of(value)}"
        for key, value in coordinates.items()
    )


def slug(*texts: str) -> str:
    """Part of a file's name that any file system, and LaTeX, takes."""
    return "-".join(re.findall(r"[^\W_]+", " ".join(texts).lower()))[:MAX_SLUG].strip("-")
