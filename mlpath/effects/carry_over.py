"""Sums over routes of products of jointly normal paths: within a row, and over time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np

from mlpath.arrays import Array
from mlpath.effects.normal_products import NormalMoments, sd_across_groups
from mlpath.effects.structure import DIRECT, Route
from mlpath.errors import DataError, FormulaError
from mlpath.fitting.draws import even_normals, symmetric_roots
from mlpath.formula.graph import Reading

LONG_RUN: Final = "long-run"
# A number of steps, or their sum.
Lag = int | Literal["long-run"]
_MOST_PRODUCTS = 2**14
_MOST_STEPS = 2**12
_NEGLIGIBLE = 1e-9
_POINTS = 2**8
_BATCH = 2**15


@dataclass(frozen=True)
class Edge:
    """A path into `target`. One `from_cause` carries the cause's own change, and starts a route."""

    reading: Reading
    target: str
    passed: Route
    from_cause: bool = False

    @property
    def name(self) -> str:
        source, lag = self.reading.variable, self.reading.lag
        if lag:
            source = f"lag({source})" if lag == 1 else f"lag({source}, {lag})"
        return f"{f'group_mean({source})' if self.reading.by_group else source}->{self.target}"


class Products:
    """Routes that take no time, whose means are exact by Isserlis' theorem.

    Attributes
    ----------
    membership : (routes, edges)
        Which edges each route uses.
    """

    draws = 2**14

    def __init__(self, edges: Sequence[Edge], end: str, routes: Sequence[Route], lag: Lag) -> None:
        walks = dict(_walks(edges, end)) if lag in (0, LONG_RUN) else {}
        self._walks = list(walks)
        self._sums = np.reshape(
            [[1.0 * (each == route) for each in walks.values()] for route in routes],
            (len(routes), len(walks)),
        )
        uses = [[place in walk for place in range(len(edges))] for walk in walks]
        self.membership = self._sums @ np.reshape(uses, (len(walks), len(edges)))

    def means(self, means: Array, cov: Array) -> Array:
        """(routes, S), from the edges' (n, S) means and (n, n, S) covariances."""
        moments = NormalMoments(means, cov)
        products = [moments(walk) for walk in self._walks]
        return self._sums @ np.reshape(products, (len(products), means.shape[1]))

    def sd_across_groups(self, means: Array, cov: Array, sums: Array) -> Array:
        """The standard deviation across groups of some sums of routes."""
        if not self._walks:
            return np.zeros(len(sums))
        return sd_across_groups(means, cov, self._walks, sums @ self._sums)

    def single_edges(self, routes: Array) -> list[int] | None:
        """The edges that some routes add up, if none of them multiplies two."""
        walks = [walk for walk, used in zip(self._walks, routes @ self._sums, strict=True) if used]
        return None if any(len(walk) > 1 for walk in walks) else [walk[0] for walk in walks]


class Responses:
    """The impulse response at a lag, or its sum, followed step by step at points of the paths.

    A normal path has some chance of exceeding one, so the long-run effect has no mean in the
    strict sense. Its average is Gauss-Hermite's on three points along each principal axis.
    """

    draws = 2**12

    def __init__(
        self,
        edges: Sequence[Edge],
        end: str,
        routes: Sequence[Route],
        lag: Lag,
        means: Array,
        cov: Array,
    ) -> None:
        self._edges, self._end, self._routes, self._summed = edges, end, routes, lag == LONG_RUN
        self._random = np.flatnonzero(np.einsum("aas->as", cov).any(axis=1))
        self._points, self._weights = _cubature(len(self._random), self._summed)
        self._steps = self._horizon(means, cov) if isinstance(lag, str) else lag
        self.membership = np.array([[edge.passed <= route for edge in edges] for route in routes])
        if len(self._weights) > _POINTS // 2:
            self.draws = 2**10

    def means(self, means: Array, cov: Array) -> Array:
        size = max(_BATCH // len(self._weights), 1)
        batches = (slice(start, start + size) for start in range(0, means.shape[1], size))
        return np.hstack(
            [self._at_points(means[:, b], cov[..., b]) @ self._weights for b in batches]
        )

    def sd_across_groups(self, means: Array, cov: Array, sums: Array) -> Array:
        values = sums @ self._at_points(means[:, None], cov[..., None])[:, 0]
        deviations = (values - (values @ self._weights)[:, None]) * (np.ptp(values, axis=1) > 0)[
            :, None
        ]
        return np.sqrt(np.maximum(deviations**2 @ self._weights, 0))

    def single_edges(self, routes: Array) -> list[int] | None:
        if self._summed:
            return None
        # With every path at one, the response counts the walks.
        ones, first = np.ones((len(self._edges), 1, 1)), []
        walks = routes @ self._response(ones)[:, 0, 0]
        for place, edge in enumerate(self._edges):
            arrives = (
                edge.from_cause and edge.target == self._end and edge.reading.lag == self._steps
            )
            first += [place] if arrives and routes[self._routes.index(DIRECT)] else []
        return first if walks == len(first) else None

    def _at_points(self, means: Array, cov: Array) -> Array:
        return self._response(self._paths(means, cov))

    def _paths(self, means: Array, cov: Array) -> Array:
        """The edges' (n, S, points) values."""
        paths = np.repeat(means[..., None], len(self._weights), axis=-1)
        roots = symmetric_roots(cov[np.ix_(self._random, self._random)].transpose(2, 0, 1))
        paths[self._random] += (roots @ self._points).transpose(1, 0, 2)
        return paths

    def _response(self, paths: Array) -> Array:
        total = np.zeros((len(self._routes), *paths.shape[1:]))
        # A draw of the estimates may be unstable, and then widens the interval without limit.
        with np.errstate(over="ignore", invalid="ignore"):
            for step, changes in zip(range(self._steps + 1), self._changes(paths), strict=False):
                if self._summed or step == self._steps:
                    for route, change in changes.get(self._end, {}).items():
                        total[self._routes.index(route)] += change
        return np.clip(np.nan_to_num(total), -1e100, 1e100)

    def _changes(self, paths: Array) -> Iterator[dict[str, dict[Route, Array]]]:
        """At each step after the cause's, each variable's change by route."""
        history: list[dict[str, dict[Route, Array]]] = []
        longest = max(edge.reading.lag for edge in self._edges)
        for step in range(2**62):
            history = [{}, *history[:longest]]
            for edge, path in zip(self._edges, paths, strict=True):
                lag, arrived = edge.reading.lag, history[0].setdefault(edge.target, {})
                if edge.from_cause:
                    incoming = {DIRECT: 1.0} if lag == step else {}
                else:
                    incoming = history[lag].get(edge.reading.variable, {}) if lag <= step else {}  # type: ignore[assignment]
                for route, change in incoming.items():
                    arrived[route | edge.passed] = (
                        arrived.get(route | edge.passed, 0) + path * change
                    )
            yield history[0]

    def _horizon(self, means: Array, cov: Array) -> int:
        """The steps after which nothing is left to add, with room for less stable draws."""
        longest, sizes = max(edge.reading.lag for edge in self._edges), []
        with np.errstate(over="ignore", invalid="ignore"):
            for step, changes in zip(
                range(_MOST_STEPS), self._changes(self._paths(means, cov)), strict=False
            ):
                own = [
                    np.abs(each).max() for routes in changes.values() for each in routes.values()
                ]
                sizes.append(max(own, default=0.0))
                if step > longest and max(sizes[-longest:]) <= _NEGLIGIBLE * max(sizes) < np.inf:
                    return 2 * step
        raise DataError(
            f"'{self._end}' has no long-run effect: its lags are not stable, on average or in many "
            "groups. If their paths are random, fix them with a bar such as (1 | id); or ask for "
            "a level-1 cause's effect at a given `lag`."
        )


def _walks(edges: Sequence[Edge], end: str) -> Iterator[tuple[tuple[int, ...], Route]]:
    """Each sequence of edges from the cause to the outcome, and its route."""
    walks: list[tuple[tuple[int, ...], Route]] = [
        ((place,), DIRECT) for place, edge in enumerate(edges) if edge.from_cause
    ]
    for walk, route in walks:
        last = edges[walk[-1]].target
        if last == end:
            yield walk, route
        walks += [
            ((*walk, place), route | edge.passed)
            for place, edge in enumerate(edges)
            if edge.reading.variable == last and not edge.from_cause
        ]
        if len(walks) > _MOST_PRODUCTS:
            raise FormulaError(
                f"The effects on '{end}' are sums of more than {_MOST_PRODUCTS:,} products of "
                "paths. Ask about a part of the model."
            )


def _cubature(dimensions: int, sparse: bool) -> tuple[Array, Array]:
    """Standard normal points and their weights, exact for polynomials of the third degree."""
    if sparse or not dimensions:
        axes = np.sqrt(3) * np.eye(dimensions)
        weights = np.append(1 - dimensions / 3, np.full(2 * dimensions, 1 / 6))
        return np.hstack([np.zeros((dimensions, 1)), axes, -axes]), weights
    half = even_normals(_POINTS // 2, dimensions, 0).T
    points = np.hstack([half, -half])
    whitened = np.linalg.solve(np.linalg.cholesky(points @ points.T / _POINTS), points)
    return whitened, np.full(_POINTS, 1 / _POINTS)
