"""Complete and quasi-complete separation, found by linear programming with row generation.

A direction b separates when x'b never points against a row's `separation_side`, is zero where that
is, and is not zero everywhere. The likelihood then has no maximum. Linear programs look for one on
a few rows, and rows that contradict their answer join them until none does. A few rows usually rule
out every direction.
"""

import numpy as np
from scipy.optimize import linprog

from mlpath.arrays import Array
from mlpath.families import Family

_FIRST_ROWS = 200
_ROWS_PER_COLUMN = 10
# Margins below this are rounding, for columns and directions of order one.
_TOLERANCE = 1e-8
_SOLVER_OPTIONS = {"primal_feasibility_tolerance": 1e-9}


def separated(outcome: Array, fixed: Array, family: Family) -> Array | None:
    """A direction in γ along which the fit improves without end, or None if there is none.

    Parameters
    ----------
    outcome : (N,)
    fixed : (p, N)
        Columns of comparable size.

    Returns
    -------
    (p,) or None
        Its largest entry is ±1. Entries are zero exactly for the columns left out, and none of
        the others can be spared.
    """
    sides = family.separation_side(outcome)
    if not sides.any() or not len(fixed):
        return None
    search, used = _Search(sides, fixed), np.ones(len(fixed), bool)
    direction = search.among(used)
    if direction is None:
        return None
    # A constant column is the last to go, since it names nothing and centred columns need it.
    for column in np.lexsort((np.abs(direction), np.ptp(fixed, axis=1) == 0)):
        used[column] = False
        sparser = search.among(used) if direction[column] else direction
        if sparser is None:
            used[column] = True
        else:
            direction = sparser
    return direction


class _Search:
    """The linear program, with the rows that have mattered so far."""

    def __init__(self, sides: Array, fixed: Array) -> None:
        self._sides, self._fixed = sides, fixed
        self._batch = _FIRST_ROWS + _ROWS_PER_COLUMN * len(fixed)
        # The objective sums the margins of all rows, so that it sees those not yet included.
        self._total = fixed @ sides
        self._rows = np.concatenate(
            [_evenly(np.flatnonzero(sides == side), self._batch // 2) for side in (-1, 0, 1)]
        )

    def among(self, used: Array) -> Array | None:
        """A separating direction within some of the columns."""
        while (direction := self._best(used)) is not None:
            predictor = direction @ self._fixed
            margins = np.where(self._sides, self._sides * predictor, -np.abs(predictor))
            against = np.setdiff1d(np.flatnonzero(margins < -_TOLERANCE), self._rows)
            if not len(against):
                return direction if margins.max() > 100 * _TOLERANCE else None
            worst = against[np.argsort(margins[against])]
            self._rows = np.append(self._rows, _evenly(worst, self._batch))
        return None

    def _best(self, used: Array) -> Array | None:
        sides, rows = self._sides[self._rows], self._fixed[:, self._rows].T
        limited, level = -(sides[:, None] * rows)[sides != 0], rows[sides == 0]
        solution = linprog(
            -self._total / max(np.abs(self._total).max(), 1),
            A_ub=limited,
            b_ub=np.zeros(len(limited)),
            A_eq=level,
            b_eq=np.zeros(len(level)),
            bounds=np.outer(used, [-1, 1]),
            options=_SOLVER_OPTIONS,
        )
        # The feasible directions form a cone, so the best one reaches the bounds or is zero.
        if not solution.success or np.abs(solution.x).max() < 0.5:
            return None
        direction = solution.x / np.abs(solution.x).max()
        return np.where(np.abs(direction) > _TOLERANCE**1.5, direction, 0.0)


def _evenly(rows: Array, most: int) -> Array:
    return rows[:: len(rows) // most + 1]
