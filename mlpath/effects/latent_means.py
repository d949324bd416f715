"""Latent group means as variables of their own, read from the covariances of the intercepts.

In a model with nothing group-centred, the intercept of a later outcome covaries with a
mediator's latent mean. Their regression κ is that mean's path. The intercept's fitted predictors
hold what passes along it, so the structural equation is the fitted one plus κ times the mean's
difference from what those predictors lead one to expect.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.stored_columns import copy_of
from mlpath.effects.completion import AS_FITTED
from mlpath.effects.slopes import NotLinear, affine_slope, group_level
from mlpath.effects.structure import Derived, Node, Structure, Term
from mlpath.errors import DataError, FormulaError
from mlpath.fitting.draws import Parameters
from mlpath.formula.graph import Reading
from mlpath.formula.names import coefficient_name
from mlpath.specification.arguments import GAUSSIAN
from mlpath.specification.layout import Interaction, Regressor

# Fuller's ridge, in squared standard errors of a covariate's variance between groups.
_RIDGE = 3.0
# The least variance of a mean that has a path, in such standard errors.
_LEAST_VARIANCE = 0.5
_STEP = 1e-6


def latent_name(variable: str) -> str:
    return f"latent_mean({variable})"


def _expected_name(variable: str) -> str:
    return f"E[{latent_name(variable)}]"


@dataclass(frozen=True)
class _Regression:
    """One part of an equation's intercept, on earlier latent means, as places among `variables`.

    `moderators` are the group-level pieces that multiply this part.
    """

    equation: int
    moderators: Interaction
    predictors: list[int]
    first: int


def with_latent_means(structure: Structure, factor: str) -> Structure:
    """The structure with a node for each latent mean that the cause moves, and with their paths."""
    return _LatentMeans(structure, factor).structure()


class _LatentMeans:
    def __init__(self, structure: Structure, factor: str) -> None:
        self.given, self.factor, self.design = structure, factor, structure.design
        layout, graph = self.design.layout, self.design.graph
        self.names = [outcome.name for outcome in layout.outcomes]
        self.rows = list(range(len(layout.all_random))[layout.rows_of(factor)])
        block = {row: rows for rows in layout.blocks for row in rows}
        blocks = {
            r.equation: block[row] for row in self.rows if not (r := layout.all_random[row]).pieces
        }
        self.moved = {k for k, name in enumerate(self.names) if name in structure.arrivals}
        self.causes = {
            k
            for k in blocks
            if self.names[k] == structure.cause.name
            or (
                self.names[k] not in structure.nodes
                and Reading(structure.cause.name) in structure.readings(graph.outcomes[k])
            )
        }
        self.moved |= self.causes
        initial = [
            k for k in graph.order if layout.outcomes[k].group_level and not graph.outcomes[k].names
        ]
        involved = self.moved.union(*(graph.ancestors(k, over_time=True) for k in self.moved))
        level_1 = sorted(
            (k for k in graph.order if k in blocks and k in involved),
            key=lambda k: (k in self.moved, k not in self.causes, self._follows_end(k)),
        )
        self.variables = [*initial, *level_1]
        self.regressions: list[_Regression] = []
        count = len(layout.params)
        for place, k in enumerate(level_1):
            if k in self.moved - self.causes:
                ancestors = graph.ancestors(k, over_time=True)
                earlier = [
                    j
                    for j in level_1[:place]
                    if blocks[j] == blocks[k] and (j in ancestors or j not in self.moved)
                ]
                for moderators in self._parts(k) if earlier else ():
                    self.regressions.append(_Regression(k, moderators, earlier, count))
                    count += len(earlier)
        self.read = {j for each in self.regressions for j in each.predictors}

    def _follows_end(self, k: int) -> bool:
        graph = self.design.graph
        return any(self.names[j] == self.given.end for j in (k, *graph.ancestors(k)))

    def _parts(self, k: int) -> list[Interaction]:
        random = (self.design.layout.all_random[row] for row in self.rows)
        return list(dict.fromkeys(r.between for r in random if r.equation == k and not r.within))

    def structure(self) -> Structure:
        given, nodes = self.given, dict[str, Node]()
        if not self.read:
            return given
        pending = [k for k in self.variables if k in self.read]
        for name, node in given.nodes.items():
            if node.equation is not None and not node.group_level:
                node = replace(node, terms=(*node.terms, *self._contextual_terms(node.equation)))
            nodes[name] = node
        for k in pending:
            nodes |= self._mean_nodes(k)
        moving = {*(given.moving or given.nodes), *(nodes.keys() - given.nodes.keys())}
        nodes = _in_order(replace(given, nodes=nodes))
        return replace(given, nodes=nodes, moving=moving, derived=self._derived())

    def _mean_nodes(self, k: int) -> dict[str, Node]:
        """The mean that an equation's group-level predictors lead one to expect, and the real one.

        Both are changes from the factual world. A covariate's real mean is held, so it has none.
        """
        name, given = self.names[k], self.given
        nodes = {_expected_name(name): Node(tuple(self._mean_terms(k, _expected_name)))}
        if k in self.causes:
            own = Regressor(coefficient_name((name,), latent_name(name)), k, (name,))
            nodes[latent_name(name)] = Node((Term(own, None),))
        elif k in self.moved:
            terms = (*self._mean_terms(k, latent_name), *self._contextual_terms(k))
            nodes[latent_name(name)] = Node(
                terms, label=name if given.merged else latent_name(name)
            )
        return nodes

    def _contextual_terms(self, k: int) -> Iterator[Term]:
        for regression in (each for each in self.regressions if each.equation == k):
            for place, j in enumerate(regression.predictors, regression.first):
                signs = {_expected_name(self.names[j]): -1.0}
                signs |= {latent_name(self.names[j]): 1.0} if j in self.moved else {}
                for mean, sign in signs.items():
                    name = coefficient_name((mean,), self.names[k], regression.moderators)
                    yield Term(Regressor(name, k, (), (mean, *regression.moderators)), place, sign)

    def _mean_terms(self, k: int, node_of: Callable[[str], str]) -> Iterator[Term]:
        """An equation's terms for a whole group, with earlier variables at their latent means."""
        layout = self.design.layout
        for place in layout.params_of(k):
            r = layout.params[place]
            if r.centring == "group":
                continue
            source = self._source(r)
            if source is None and any(map(self._reads_observed_cause, r.within)):
                yield Term(r, place)
                continue
            plain = Regressor(r.name, k, (), r.between)
            if r.between:
                yield Term(plain, place, self._level(r))
            if source is not None:
                j, slope = source
                yield Term(
                    replace(plain, between=(node_of(self.names[j]), *r.between)), place, slope
                )

    def _reads_observed_cause(self, piece: str) -> bool:
        found = self.given.readings(self.given.expression(piece))
        return not self.causes and {each.variable for each in found} == {self.given.cause.name}

    def _level(self, r: Regressor) -> float:
        """The mean of a regressor's level-1 part."""
        if not r.within:
            return 1.0
        return 0.0 if r.centring else self.design.centres.overall[r.column]

    def _source(self, r: Regressor) -> tuple[int, float] | None:
        """The earlier latent mean with which a column's mean rises in a line, and the slope."""
        design, graph = self.design, self.design.graph
        earlier = self.variables[: self.variables.index(r.equation)]
        earlier = [j for j in earlier if j in self.moved and j in self.read]
        found = {}
        for piece in r.within:
            expression = design.expression_of(piece)
            if copy := copy_of(design, piece, (self.names[j] for j in earlier)):
                found[piece] = self.names.index(copy.variable), copy.own + copy.mean
            elif sources := graph.sources(expression, over_time=True).intersection(earlier):
                found[piece] = min(sources), np.nan
                if len(expression.inputs) == 1 and piece not in self.names:
                    with suppress(NotLinear):
                        slope = affine_slope(design, expression, piece, expression.inputs[0])
                        found[piece] = min(sources), slope
        if not found or r.centring == "group":
            return None
        piece, (j, slope) = next(iter(found.items()))
        for other, how in zip(r.within, r.inner or [None] * len(r.within), strict=True):
            if other != piece:
                slope *= (
                    np.nan
                    if other in found
                    else 0.0
                    if how
                    else design.centres.overall.get((other,), np.nan)
                )
        on_own_scale = j in self.causes or design.layout.outcomes[j].family == GAUSSIAN
        if not np.isnan(slope) and on_own_scale:
            return j, slope
        if any(j in self.causes for j, _ in found.values()):
            raise FormulaError(
                f"'{r.name}' is not linear in '{self.given.cause.name}', so the effect between "
                f"groups is no product of paths. Put group_mean({self.given.cause.name}) in the "
                "model, and observed means take the place of latent ones."
            )
        return None

    def _derived(self) -> Derived:
        design, layout = self.design, self.design.layout
        index = {k: place for place, k in enumerate(self.variables)}
        size = len(index)
        # Each variable's mean is its own residual plus `carried` times the earlier ones'.
        carried: list[tuple[int, int, int, float]] = []
        for k, a in index.items():
            for place in layout.params_of(k):
                r = layout.params[place]
                mean = float(np.mean(group_level(design, r.between, {})))
                if k in self.read and (source := self._source(r)):
                    carried.append((a, index[source[0]], place, source[1] * mean))
                elif len(r.pieces) == 1 and r.between and r.between[0] in self.names:
                    j = self.names.index(r.between[0])
                    carried += [(a, index[j], place, 1.0)] if j in index else []
        places = sorted({place for _, _, place, _ in carried})
        random = [layout.all_random[row] for row in self.rows]
        levels = np.array([self._level(r) for r in random])
        moderators = np.array([np.mean(group_level(design, r.between, {})) for r in random])
        residuals = (
            np.array([[r.equation == k for r in random] for k in index]) * levels * moderators
        )
        initial = [a for k, a in index.items() if layout.outcomes[k].group_level]
        starts = [self.variables[a] for a in initial]
        ridge = np.zeros((size, size))

        def covariances(drawn: Parameters) -> tuple[Array, Array, Array]:
            """The paths, the latent means' loadings on U, and their covariance."""
            paths = np.zeros((len(drawn), size, size))
            for a, b, place, weight in carried:
                paths[:, a, b] += weight * drawn.gamma[:, places.index(place)]
            total = np.linalg.inv(np.eye(size) - paths)
            own = residuals @ drawn.tau @ residuals.T
            own[:, initial, initial] = drawn.psi[:, starts, starts]
            return paths, total @ residuals, total @ own @ total.mT

        def values(drawn: Parameters) -> Array:
            if not drawn.normal:
                return regressions(drawn)
            # A slope's estimate is nearer to normal than a variance's. Normal draws of τ would
            # come close to zero too often, and the intervals would be too wide.
            fitted = regressions(centre)
            return fitted + (regressions(centre.towards(drawn, _STEP)) - fitted) / _STEP

        def regressions(drawn: Parameters) -> Array:
            (paths, loadings, cov), slopes = covariances(drawn), []
            for each in self.regressions:
                predictors, a = [index[j] for j in each.predictors], index[each.equation]
                part = (
                    levels
                    * [
                        r.equation == each.equation
                        and (r.between if not r.within else ()) == each.moderators
                        for r in random
                    ]
                    * np.where([bool(r.within) for r in random], moderators, 1)
                )
                cross = loadings[:, predictors] @ (drawn.tau @ part)[..., None]
                if not each.moderators:
                    cross += cov[:, predictors][:, :, initial] @ paths[:, a, initial, None]
                among = (cov + ridge)[:, predictors][:, :, predictors]
                slopes.append(np.linalg.solve(among, cross)[..., 0])
            return np.hstack(slopes)

        centre = Parameters.of([self.given.fit.estimates]).part(places, self.rows)
        cov = covariances(centre)[2][0]
        held = [index[j] for j in self.read - self.moved]
        ridge[np.ix_(held, held)] = self._ridge(
            cov[np.ix_(held, held)], [self.variables[a] for a in held]
        )
        for each in self.regressions:
            predictors = [index[j] for j in each.predictors]
            self._require_variation((cov + ridge)[np.ix_(predictors, predictors)], each.predictors)
        spare = min(
            len(design.levels[self.factor].sizes)
            - len(layout.params_at(self.factor, each.equation, ()))
            - len(each.predictors)
            for each in self.regressions
        )
        return Derived(places, self.rows, values, spare)

    def _noise(self, equations: Sequence[int]) -> Array:
        """The standard errors of some variances between groups, were those zero."""
        sizes = self.design.levels[self.factor].sizes
        errors = np.diag(self.given.fit.estimates.psi)[list(equations)]
        return np.where(errors > 0, errors, 1) / sizes.mean() * np.sqrt(2 / len(sizes))

    def _ridge(self, cov: Array, equations: Sequence[int]) -> Array:
        """Adjusting for a covariate whose groups hardly differ would divide by noise.

        The ridge is about the standard error of its variance there, and fades as that grows.
        """
        error = np.diag(self._noise(equations))
        return _RIDGE * error @ np.linalg.solve(cov + error, error)

    def _require_variation(self, cov: Array, equations: Sequence[int]) -> None:
        """A slope on a variance that is lost in its own noise would be noise too."""
        for size, (k, error) in enumerate(zip(equations, self._noise(equations), strict=True)):
            shared = np.linalg.lstsq(cov[:size, :size], cov[:size, size])[0] @ cov[:size, size]
            if k in self.moved and cov[size, size] - shared < _LEAST_VARIANCE * error:
                raise DataError(
                    f"'{self.names[k]}' has next to no variance of its own between the groups of "
                    f"'{self.factor}', so the path of its group mean is not identified. {AS_FITTED}"
                )


def _in_order(structure: Structure) -> dict[str, Node]:
    """The nodes with each after those that it reads in the same row."""
    parents = {
        name: [
            e.variable
            for term in node.terms
            for e in structure.term_readings(term.regressor)
            if not e.lag and e.variable in structure.nodes
        ]
        for name, node in structure.nodes.items()
    }
    ordered: dict[str, Node] = {}

    def visit(name: str) -> None:
        if name not in ordered:
            for parent in sorted(parents[name], key=list(parents).index):
                visit(parent)
            ordered[name] = structure.nodes[name]

    for name in parents:
        visit(name)
    return ordered
