"""A pytest suite for one part: the conformance checks, and the properties of its kind."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hdphmt.testing.conformance import check, instance_of
from hdphmt.testing.emissions import example_for, without_parents
from hdphmt.testing.pictures import training_pictures
from hdphmt.testing.tools import seeded
from hdphmt.testing.watching import watched
from hdphmt_core import Backend, ConjugateEmission, Emission, FeatureTransform, Sampler, Topology
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime.context import runtime

# The functions of `properties`, with the interface that each is about.
_PROPERTIES: dict[str, type] = {
    "evidence_equals_reference": Emission,
    "inference_equals_reference": Emission,
    "any_assignment_gives_parameters": Emission,
    "statistics_add_up": ConjugateEmission,
    "levels_equal_reference": FeatureTransform,
    "any_pyramid_gives_a_forest": Topology,
    "sweep_equals_reference": Sampler,
    "propagator_equals_reference": Backend,
}


class PartSuite:
    """Subclass it as ``Test...``, and pytest runs `check` and the properties that suit the part.

    Hypothesis draws each property's inputs, and shrinks any that fail.

    Attributes
    ----------
    part : instance, class or name
        What to test.
    values : array_like of shape (n, D), optional
        What an emission is bound to, as for `check`.
    max_examples : int
        Inputs for each property.

    Examples
    --------
    >>> class TestBag(PartSuite):
    ...     part = "bag"
    >>> TestBag().test_any_pyramid_gives_a_forest()
    """

    part: ClassVar[Part | type[Part] | str]
    values: ClassVar[ArrayLike | None] = None
    max_examples: ClassVar[int] = 30

    def __init_subclass__(cls) -> None:
        if "part" not in vars(cls):
            return
        part = instance_of(cls.part) if isinstance(cls.part, str) else cls.part
        kind = part if isinstance(part, type) else type(part)
        for name, interface in _PROPERTIES.items():
            if f"test_{name}" not in vars(cls):
                setattr(cls, f"test_{name}", _test(name) if issubclass(kind, interface) else None)

    def test_conformance(self) -> None:
        check(self.part, self.values)


def _test(name: str) -> Callable[[PartSuite], None]:
    def test(suite: PartSuite) -> None:
        from hypothesis import HealthCheck, given, settings
        from hypothesis.strategies import data

        from hdphmt.testing import properties

        part, example = _prepared(watched(instance_of(suite.part)), suite.values)

        # No deadline, since a kernel's first call compiles it.
        @settings(
            max_examples=suite.max_examples,
            derandomize=True,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=[HealthCheck.too_slow],
        )
        @given(data())
        def holds(data: Any) -> None:
            getattr(properties, name)(part, example, data)

        with runtime(n_jobs=1, progress=False):
            holds()

    return test


def _prepared(part: Part, values: ArrayLike | None) -> tuple[Part, Any]:
    """Bound or fitted, with the values that an emission was bound to."""
    if isinstance(part, Emission):
        part = without_parents(part)
        given = example_for(part) if values is None else np.asarray(values)
        example = given.reshape(len(given), -1)
        return part.bind(example), example
    if isinstance(part, FeatureTransform):
        return part.fit(training_pictures(part), seeded()), None
    return part, None
