"""The parameters that pictures are scored with."""

import attrs

from hdphmt_core import ConjugateEmission, Draw, Emission, Franchise


def smoothed(draw: Draw, emission: Emission) -> Draw:
    """Posterior means where the emission has them, since a draw's noise only blurs a score."""
    if not isinstance(emission, ConjugateEmission) or draw.counts is None:
        return draw
    franchise = Franchise(draw.state_weights, draw.alpha, draw.gamma)
    return attrs.evolve(
        draw,
        transitions=franchise.mean_transitions(draw.counts),
        parameters=emission.mean_parameters(draw.counts.statistics),
    )
