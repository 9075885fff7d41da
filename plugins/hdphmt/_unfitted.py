"""The refusal of an estimator that has learned nothing."""

from sklearn import exceptions

from hdphmt_core import InputError


class NotFittedError(InputError, exceptions.NotFittedError):  # type: ignore[misc]
    """Also an AttributeError, so that `hasattr` is false for a result that is not there yet."""

    @classmethod
    def of(cls, estimator: object) -> "NotFittedError":
        return cls(f"this {type(estimator).__name__} has not been fitted. Call `fit` first.")
