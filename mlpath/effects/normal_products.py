"""The moments of products of correlated normal paths."""

from collections.abc import Iterable, Sequence

import numpy as np

from mlpath.arrays import Array
from mlpath.optimise.variances import matrix_root

# Beyond this many paths in all routes together, exact second moments grow too dear.
_EXACT_SPREAD = 40


class NormalMoments:
    """Expected products of normal variables with (n, S) means and (n, n, S) covariances."""

    def __init__(self, means: Array, cov: Array) -> None:
        self._means, self._cov, self._linked = means, cov, np.count_nonzero(cov, axis=-1)
        self._known: dict[tuple[int, ...], Array] = {(): np.ones(means.shape[-1])}

    def __call__(self, factors: Iterable[int]) -> Array:
        """Isserlis' theorem: E[X f] = E[X] E[f] + Σ cov(X, Y) E[∂f/∂Y]."""
        key = tuple(sorted(factors))
        if key not in self._known:
            first, rest = key[0], key[1:]
            total = self._means[first] * self(rest)
            for place, other in enumerate(rest):
                if self._linked[first, other]:
                    total += self._cov[first, other] * self(rest[:place] + rest[place + 1 :])
            self._known[key] = total
        return self._known[key]


def sd_across_groups(
    means: Array, cov: Array, routes: Sequence[tuple[int, ...]], sums: Array
) -> Array:
    """The standard deviation of each sum of routes, for (n,) normal paths."""
    if sum(map(len, routes)) <= _EXACT_SPREAD and max(map(len, routes)) <= 7:
        moments = NormalMoments(means[:, None], cov[..., None])
        first = np.array([moments(route)[0] for route in routes])
        second = np.array([[moments(a + b)[0] for b in routes] for a in routes])
        between = second - np.outer(first, first)
    else:
        noise = np.random.default_rng(0).standard_normal((len(means), 100_000))
        paths = means[:, None] + matrix_root(cov) @ noise
        between = np.atleast_2d(np.cov([paths[list(route)].prod(axis=0) for route in routes]))
    variances = np.sum(sums @ between * sums, axis=1)
    # The variances are differences of squares, so what is this small beside those is rounding.
    squares = sums @ [np.prod(means[list(r)] ** 2 + cov[r, r]) for r in routes]
    return np.sqrt(np.where(variances > 1e-13 * squares, variances, 0))
