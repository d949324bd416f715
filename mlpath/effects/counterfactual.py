"""Effects on the outcome's own scale, where routes are not linear.

Each is the mean difference between two simulated worlds. Routes switch to the cause's new value
one after another, the direct one first, so that their effects add up to the total.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from mlpath.arrays import Array
from mlpath.design.predictor import PredictionRows, linear_predictor
from mlpath.design.scenario import at_group_means, is_variable, values_of
from mlpath.effects.carry_over import LONG_RUN, Lag
from mlpath.effects.causes import two_values
from mlpath.effects.estimand import Estimand
from mlpath.effects.population import Population
from mlpath.effects.structure import Selection, Structure
from mlpath.effects.worlds import Timeline, Worlds, branches
from mlpath.errors import DataError
from mlpath.fitting.draws import Parameters, symmetric_roots
from mlpath.formula.expressions import GroupStatistic
from mlpath.progress import Progress
from mlpath.specification import needs

# Rows for the estimate, for each change in it that other parameters make, and in one batch.
_FINE, _COARSE, _BATCH = 2**17, 2**10, 2**15
_FEWEST_GROUPS = 2**7
# Where a group's mean is simulated, this many rows stand for a larger group.
_MOST_ROWS = 16
# Steps in which lagged outcomes settle before the cause changes, and the runs after it.
_RUN_IN, _FEWEST_STEPS, _MOST_STEPS = 4, 6, 96

RandomEffects = Callable[[Parameters, Population], Array]


class Simulation:
    """The differences that each route makes, for any parameters and any sample of groups.

    Attributes
    ----------
    size
        The rows in each simulated group.
    sampled
        Whether some discrete outcome has been drawn, and not summed over.
    """

    def __init__(self, structure: Structure, lag: Lag, factor: str, seed: int) -> None:
        if not structure.design.has_rows and _means_suffice(structure):
            fit = replace(structure.fit, design=at_group_means(structure.design))
            structure = replace(structure, fit=fit)
        design, cause = structure.design, structure.cause
        if cause.change is None and is_variable(design, cause.name):
            values = values_of(design, cause.name, np.arange(len(design.rows)))
            structure = replace(structure, cause=replace(cause, change=two_values(values)))
        self.structure, self.design, self.factor, self.seed = structure, design, factor, seed
        nodes = structure.nodes.values()
        covariates, self._loadings, self._residuals = _observed_means(structure, factor)
        self.selection = structure.select(
            (term.place for node in nodes for term in node.terms),
            (*(term.place or 0 for node in nodes for term in node.random), *covariates),
        )
        estimates = Parameters.of([structure.fit.estimates])
        self.centre = estimates.part(self.selection.places, self.selection.rows)
        terms = [term for node in nodes for term in (*node.terms, *node.random)]
        readings = {each for term in terms for each in structure.term_readings(term.regressor)}
        simulated = [each for each in readings if each.variable in structure.nodes]
        typical = int(np.clip(np.median(design.levels[factor].sizes), 2, _MOST_ROWS))
        self.size = typical if any(each.by_group for each in simulated) else 2
        self.sampled, self._summed = False, lag == LONG_RUN and not structure.whole_group
        self._run_in = _RUN_IN * max((each.lag for each in simulated), default=0)
        longest = max((each.lag for each in readings if structure.moves(each)), default=0)
        self._steps = lag if isinstance(lag, int) else longest
        if lag == LONG_RUN and any(each.lag and structure.moves(each) for each in simulated):
            self._run_in *= self._summed
            self._settle(longest)

    @property
    def cost(self) -> int:
        """How many times a row is worked out for one world."""
        steps = self._run_in + self._steps
        return 1 + steps if steps else branches(self.structure) or 1

    def population(self, rows: int, groups: Array | None = None) -> Population:
        count = 2 ** int(np.log2(max(rows // self.size, _FEWEST_GROUPS)))
        return Population.draw(self.design, self.factor, count, self.size, self.seed, groups)

    def differences(
        self, drawn: Parameters, population: Population, random: RandomEffects | None = None
    ) -> Array:
        """(routes, S, R, G): what switching each route on adds."""
        structure, selected, first = self.structure, self.selection(drawn), -self._steps
        timeline = Timeline(first - self._run_in, first, 0 if structure.whole_group else first)
        effects = (random or self._random_effects)(selected, population)
        worlds = Worlds(structure, population, self.selection, selected, effects, timeline)
        read = range(first + (structure.end == structure.cause.name), 1) if self._summed else [0]
        means = [
            np.sum([worlds.mean_outcome(s, frozenset(structure.routes[:count])) for s in read], 0)
            for count in range(len(structure.routes) + 1)
        ]
        self.sampled |= worlds.sampled
        return np.diff(means, axis=0)

    def at_estimates(self, population: Population) -> Array:
        """(routes, R, G), a batch of groups at a time."""
        count, size = len(population.groups), max(_BATCH // self.size // self.cost, 2**10)
        parts = (population.part(slice(start, start + size)) for start in range(0, count, size))
        return np.concatenate([self.differences(self.centre, each)[:, 0] for each in parts], axis=2)

    def _random_effects(self, selected: Parameters, population: Population) -> Array:
        """(Q, S, R, G), given the observed means of any predictors that have latent ones."""
        rows, shape = self.selection.random, population.rows.shape
        cross = selected.tau @ self._loadings[rows]
        roots = symmetric_roots(selected.tau - cross @ cross.mT)
        effects = roots @ population.effects[rows].reshape(len(rows), population.rows.size)
        expected = cross @ self._residuals[:, population.groups]
        return (effects.reshape(len(selected), len(rows), *shape) + expected[:, :, None]).swapaxes(
            0, 1
        )

    def _settle(self, longest: int) -> None:
        """Lengthen the run until the effect stops changing."""
        before, self._steps = None, max(_FEWEST_STEPS, 2 * longest)
        population = self.population(4 * _COARSE)
        while self._steps <= _MOST_STEPS:
            with np.errstate(over="ignore", invalid="ignore"):
                total = self.at_estimates(population).sum(axis=0).mean(axis=0)
                if before is not None:
                    size, noise = abs(total.mean()), np.std(total - before) / np.sqrt(len(total))
                    steady = np.std(total) <= 2 * np.std(before) + 1e-9 * size
                    if steady and abs(np.mean(total - before)) <= 0.05 * size + 2 * noise:
                        return
            before, self._steps = total, 2 * self._steps
        raise DataError(
            f"'{self.structure.end}' has no long-run effect: it has not settled after "
            f"{_MOST_STEPS} steps. If its lags' paths are random, fix them with a bar such as "
            "(1 | id); or ask for a level-1 cause's effect at a given `lag`."
        )


def counterfactual_effects(structure: Structure, lag: Lag, factor: str, seed: int) -> Estimand:
    simulation, fit = Simulation(structure, lag, factor, seed), structure.fit
    (labels, sums), selection = structure.rows(), simulation.selection
    population = simulation.population(_FINE // (1 + simulation.cost // 6))
    fine = np.tensordot(sums, simulation.at_estimates(population), 1)
    estimate = fine.mean(axis=(1, 2))
    # Two rows of a group share only what is the group's, which isolates the spread across groups.
    variance = np.prod(fine[:, :2] - estimate[:, None, None], axis=1).mean(axis=1)
    # Drawn events make the effect a step function of the parameters, which more rows smooth.
    rows = _COARSE * (4 if simulation.sampled else 1)
    coarse = population.part(slice(max(rows // simulation.size, _FEWEST_GROUPS)))
    offset = estimate - sums @ simulation.differences(simulation.centre, coarse).mean((1, 2, 3))

    def values(drawn: Parameters) -> Array:
        parts, size = [], max(_BATCH // coarse.rows.size, 1)
        with Progress("Averaging effects", -(-len(drawn) // size)) as progress:
            for start in range(0, len(drawn), size):
                found = simulation.differences(drawn[start : start + size], coarse)
                parts.append(found.mean(axis=(2, 3)))
                progress.step()
        return (sums @ np.hstack(parts)).T + offset

    paths, freedom = _moved_coefficients(structure, selection, simulation.centre)
    work = simulation.cost * coarse.rows.size // _COARSE
    return Estimand(
        fit=fit,
        labels=labels,
        places=selection.places,
        rows=selection.rows,
        values=values,
        sd=np.sqrt(np.where(variance > 1e-13 * (fine**2).mean(axis=(1, 2)), variance, 0)),
        freedom=np.full(len(labels), max(freedom, 1.0)),
        contrasts=[None] * len(labels),
        draws=2**10 if work <= 2 else 2**8,
        step=1.0 if simulation.sampled else 0.01,
        paths=paths,
        simulated=True,
    )


def own_counterfactual_effects(structure: Structure, lag: Lag, seed: int) -> Array:
    """Each group's (routes, J) effects, over its own rows and its random effects' posterior."""
    design = structure.design
    needs.SIMULATED_GROUP_EFFECTS.require(needs.traits(design.layout))
    simulation = Simulation(structure, lag, design.layout.groups, seed)
    posterior, rows = (
        structure.fit.random_effects[design.layout.groups],
        simulation.selection.random,
    )
    roots = symmetric_roots(posterior.cov[np.ix_(rows, rows)].transpose(2, 0, 1))

    def given_data(_: Parameters, population: Population) -> Array:
        noise = np.einsum("gab,brg->arg", roots[population.groups], population.effects[rows])
        return (posterior.mean[rows][:, None, population.groups] + noise)[:, None]

    count, parts = len(roots), []
    size = 2 ** int(np.log2(max(_BATCH // simulation.size // _FEWEST_GROUPS, 1)))
    for start in range(0, count, size):
        groups = np.repeat(np.minimum(np.arange(start, start + size), count - 1), _FEWEST_GROUPS)
        population = simulation.population(len(groups) * simulation.size, groups)
        found = simulation.differences(simulation.centre, population, given_data).mean(axis=(1, 2))
        parts.append(found.reshape(len(found), size, -1).mean(axis=-1))
    return np.hstack(parts)[:, :count]


def _means_suffice(structure: Structure) -> bool:
    """Whether only group-level variables bend the routes, so that a group's mean row can serve."""
    design = structure.design
    nodes = structure.nodes.values()
    regressors = [term.regressor for node in nodes for term in (*node.terms, *node.random)]
    changing = {*structure.nodes, *structure.cause.inputs, *structure.at}

    def is_plain(piece: str) -> bool:
        expression = structure.expression(piece)
        return piece in changing or not (expression.names | expression.lagged) & changing

    return (
        design.has_moments
        and not design.layout.stored
        and all(len(r.within) <= 1 and all(map(is_plain, r.within)) for r in regressors)
        and all(s.statistic == "group_mean" and s.argument.bare for s in _statistics(structure))
    )


def _statistics(structure: Structure) -> Iterator[GroupStatistic]:
    for expression in map(structure.design.expression_of, structure.design.layout.sources):
        for source in expression.inputs:
            if isinstance(source, GroupStatistic) and structure.readings_of(source):
                yield source


def _observed_means(structure: Structure, factor: str) -> tuple[list[int], Array, Array]:
    """What ties the random effects to the predictors that keep their observed values.

    Returns those predictors' rows of τ, and two matrices. τ times the first is U's covariance
    with the second, which is the groups' mean residuals of the predictors, whitened.
    """
    design, layout = structure.design, structure.design.layout
    simulated = {node.equation for node in structure.nodes.values()}
    observed = [k for k in layout.individual if k not in simulated]
    factors = design.shared_within(factor)
    loadings = (
        np.reshape(
            [[r.key == (k, (), ()) for k in observed] for r in layout.all_random],
            (len(factors), len(observed)),
        )
        * factors[:, None]
    )
    fitted = partial(
        linear_predictor,
        design,
        frame=PredictionRows.fitted(design),
        gamma=structure.fit.estimates.gamma,
        effects={},
    )
    grouping = design.rows.groupings[factor]
    residuals = np.reshape(
        [
            grouping.means(design.columns.product((layout.outcomes[k].name,)) - fitted(k))
            for k in observed
        ],
        (len(observed), len(grouping)),
    )
    residuals -= residuals.mean(axis=1, keepdims=True)
    root = np.linalg.pinv(symmetric_roots(residuals[None] @ residuals.T / len(grouping))[0])
    return np.flatnonzero(loadings.any(axis=1)).tolist(), loadings @ root.T, root @ residuals


def _moved_coefficients(
    structure: Structure, selection: Selection, centre: Parameters
) -> tuple[dict[str, float], float]:
    """The coefficients of the terms that the cause moves, and their fewest degrees of freedom."""
    fit, params = structure.fit, structure.design.layout.params
    names = {
        term.place: params[term.place].name if term.place < len(params) else term.regressor.name
        for name, term, random in structure.moved_terms()
        if not random and term.place is not None
        if all(map(structure.shown, (name, *term.regressor.pieces)))
    }
    values = dict(zip(selection.coefficients, selection(centre).gamma[0].tolist(), strict=True))
    fitted = np.eye(len(params))[[place for place in names if place < len(params)]]
    freedom = fit.freedom.single(fitted).min(initial=structure.derived.freedom)
    return {name: values[place] for place, name in names.items()}, freedom
