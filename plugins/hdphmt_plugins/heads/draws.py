"""The parameters that heads score with."""

from hdphmt_core import ConjugateEmission, Draw, Emission, posterior_mean


def smoothed(draw: Draw, emission: Emission) -> Draw:
    """Posterior means where the emission has them, since a draw's noise only blurs a score."""
    if isinstance(emission, ConjugateEmission) and draw.counts is not None:
        return posterior_mean(draw, emission)
    return draw
