"""Fit the solver's error bars on damaged training pictures, and print `variance.WEIGHTS`.

python benchmarks/fit_deblurring.py DATA
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import damage
import numpy as np
from scipy import ndimage
from sklearn.linear_model import QuantileRegressor

from hdphmt_core import Array
from hdphmt_plugins.restore.splitting import variance

RANGE = 255.0  # given, so that the solver's units are the pictures'
PIXELS = 150  # taken from each case


def cases(data: Path) -> Iterator[damage.Case]:
    kernels, rng = damage.kernels(data), np.random.default_rng(0)
    for number, picture in enumerate(damage.pictures(data / "train400")[3::25]):
        picture = picture[:140, :140]
        if number % 2:  # many pictures are softer than these
            picture = ndimage.zoom(picture[:90, :90], 14 / 9).clip(0, 255)
        shake, soft = kernels[f"k{1 + number % 8}"], damage.gaussian_psf(rng.uniform(0.8, 2.5))
        yield damage.blurred(picture, shake, rng.uniform(1, 9))
        yield damage.blurred(picture, soft, np.exp(rng.uniform(0, 2.7)))
        yield damage.blurred(picture, soft, None, np.exp(rng.uniform(3, 6.5)))
        yield damage.masked(picture, str(rng.uniform(0.15, 0.8)), rng.choice([0, 0, 5, 20]))
        yield damage.masked(picture, ("scratches", "lettering")[number // 2 % 2])


def examples(case: damage.Case, rng: np.random.Generator) -> tuple[Array, Array]:
    """The terms at some pixels, and the logs of their squared errors over 1.645 ** 2."""
    with mock.patch.object(variance, "error_terms", wraps=variance.error_terms) as spy:
        found = case.restored(data_range=case.peak)
    terms = np.stack(np.broadcast_arrays(*variance.error_terms(*spy.call_args.args)), axis=-1)
    terms = terms[spy.call_args.args[0].operator.frame(terms.shape[:-1])][found.std > 0]
    errors = ((found.mean - case.truth) * RANGE / case.peak / 1.645)[found.std > 0]
    chosen = rng.integers(len(errors), size=PIXELS)
    return terms[chosen], np.log(errors[chosen] ** 2 + 1e-3)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    rows = [examples(case, generator) for case in cases(Path(sys.argv[1]))]
    design, targets = map(np.concatenate, zip(*rows, strict=True))
    model = QuantileRegressor(quantile=0.9, alpha=0, fit_intercept=False).fit(design, targets)
    print("WEIGHTS =", tuple(model.coef_.round(3).tolist()))
    inside = (targets < model.predict(design)).reshape(-1, 5, PIXELS)
    print("covered, for each kind of damage:", inside.mean(axis=(0, 2)).round(2))
