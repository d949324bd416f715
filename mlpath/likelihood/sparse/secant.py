"""A quasi-Newton (BFGS) update of the average information.

The average information alone converges linearly, and most slowly in the variance of a factor with
few levels. The last step points along just that direction, and the secant condition on its change
in gradient measures the true curvature there.
"""

from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array

# Past this ratio of measured to assumed curvature, or its inverse, the step was too long to tell.
_TRUSTED_RATIO = 2.0
# The deviance that a step must span to be measured: above rounding, and short of a standard error.
_SHORTEST, _LONGEST = 1e-12, 1.0


@dataclass(frozen=True)
class Iterate:
    """A point of a search, with its average information."""

    theta: Array
    gradient: Array
    average: Array


def corrected_average(before: Iterate | None, now: Iterate) -> Array:
    """One BFGS update, which keeps the matrix positive semidefinite."""
    if before is None:
        return now.average
    step = now.theta - before.theta
    assumed = now.average @ step
    # The change in gradient gives the curvature at the step's middle; this moves it to the end.
    measured = now.gradient - before.gradient + (assumed - before.average @ step) / 2
    length, measured_length = step @ assumed, step @ measured
    if not (
        _SHORTEST < length < _LONGEST
        and length / _TRUSTED_RATIO < measured_length < length * _TRUSTED_RATIO
    ):
        return now.average
    change = np.outer(measured, measured) / measured_length - np.outer(assumed, assumed) / length
    return now.average + change
