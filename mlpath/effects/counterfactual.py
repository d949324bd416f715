"""Effects on the outcome's own scale, where routes are not linear.

Each is the mean difference between two simulated worlds. Routes switch to the cause's new value
one after another, the direct one first, so that their effects add up to the total (Daniel, De
Stavola, Cousens and Vansteelandt 2015).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.scenario import is_variable, values_of
from mlpath.effects.carry_over import LONG_RUN, Lag
from mlpath.effects.causes import two_values
from mlpath.effects.estimand import Estimand
from mlpath.effects.population import Population
from mlpath.effects.structure import Structure
from mlpath.effects.worlds import Worlds
from mlpath.errors import DataError, FormulaError
from mlpath.estimation.batched import congruent
from mlpath.inference.draws import Parameters, symmetric_roots
from mlpath.progress import Progress

# Rows for the estimate, for each change in it that other parameters make, and in one batch.
_FINE, _COARSE, _BATCH = 2**17, 2**10, 2**16
# Where a group's mean is simulated, this many rows stand for a larger group.
_MOST_ROWS = 16
# Steps in which lagged outcomes settle before the cause changes, and the longest run after it.
_RUN_IN, _FEWEST_STEPS, _MOST_STEPS = 4, 12, 96
_DRAWS_PER_GROUP = 2**7

RandomEffects = Callable[[Parameters, Population], Array]


class Simulation:
    """The differences that each route makes, for any parameters and any sample of groups."""

    def __init__(self, structure: Structure, lag: Lag, factor: str, seed: int) -> None:
        design, cause = structure.design, structure.cause
        if cause.change is None and is_variable(design, cause.name):
            values = values_of(design, cause.name, np.arange(design.nobs))
            structure = replace(structure, cause=replace(cause, change=two_values(values)))
        self.structure, self.design, self.factor, self.seed = structure, design, factor, seed
        nodes = structure.nodes.values()
        terms = [term for node in nodes for term in (*node.terms, *node.random)]
        self.selection = structure.select(
            (term.place for node in nodes for term in node.terms),
            (term.place or 0 for node in nodes for term in node.random),
        )
        readings = {each for term in terms for each in structure.term_readings(term.regressor)}
        simulated = [each for each in readings if each.variable in structure.nodes]
        means = any(each.by_group for each in simulated)
        typical = int(np.clip(np.median(design.levels[factor].sizes), 2, _MOST_ROWS))
        self.size = typical if means else 2
        self._run_in = _RUN_IN * max((each.lag for each in simulated), default=0)
        self.centre = Parameters.of([structure.fit.estimates]).part(
            self.selection.places, self.selection.rows
        )
        self.sampled, self._summed = False, lag == LONG_RUN and not structure.whole_group
        longest = max((each.lag for each in readings if structure.moves(each)), default=0)
        self._steps = lag if isinstance(lag, int) else longest
        if lag == LONG_RUN and any(each.lag and structure.moves(each) for each in simulated):
            self._settle(longest)

    @property
    def cost(self) -> int:
        return 1 + self._run_in + self._steps

    def population(self, rows: int) -> Population:
        count = 2 ** int(np.log2(max(rows // self.size, 2**7)))
        return Population.draw(self.design, self.factor, count, self.size, self.seed)

    def differences(
        self, drawn: Parameters, population: Population, random: RandomEffects | None = None
    ) -> Array:
        """(routes, S, G, R): what switching each route on adds."""
        structure, selected = self.structure, self.selection(drawn)
        first = -self._steps
        steps = (first - self._run_in, first, 0 if structure.whole_group else first)
        effects = (random or self._prior)(selected, population)
        worlds = Worlds(structure, population, self.selection, selected, effects, steps)
        own = structure.end == structure.cause.name
        read = range(first + own, 1) if self._summed else [0]
        means = [
            np.sum([worlds.mean_outcome(s, frozenset(structure.routes[:count])) for s in read], 0)
            for count in range(len(structure.routes) + 1)
        ]
        self.sampled |= worlds.sampled
        return np.diff(means, axis=0)

    def at_estimates(self, population: Population) -> Array:
        """(routes, G, R), a batch of groups at a time."""
        count, size = len(population.rows), max(_BATCH // self.size // self.cost, 2**9)
        parts = (population.part(slice(start, start + size)) for start in range(0, count, size))
        return np.concatenate([self.differences(self.centre, part)[:, 0] for part in parts], axis=1)

    def _prior(self, selected: Parameters, population: Population) -> Array:
        """The random effects as (Q, S, G, R)."""
        normals = population.effects[self.selection.random]
        effects = symmetric_roots(selected.tau) @ normals.reshape(
            len(normals), population.rows.size
        )
        return effects.transpose(1, 0, 2).reshape(
            len(normals), len(selected), *population.rows.shape
        )

    def _settle(self, longest: int) -> None:
        """Lengthen the run until the effect stops changing."""
        population, before = self.population(8 * _COARSE), None
        self._steps = max(_FEWEST_STEPS // 2, 2 * longest)
        while self._steps <= _MOST_STEPS:
            with np.errstate(over="ignore", invalid="ignore"):
                total = self.at_estimates(population).sum(axis=0).mean(axis=1)
                if before is not None:
                    noise = 3 * np.std(total - before) / np.sqrt(len(total))
                    steady = np.std(total) < 2 * np.std(before) + 1e-9 * abs(total.mean())
                    if steady and abs(np.mean(total - before)) <= 0.02 * abs(total.mean()) + noise:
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
    population = simulation.population(_FINE // (1 + simulation.cost // 8))
    fine = np.tensordot(sums, simulation.at_estimates(population), 1)
    estimate = fine.mean(axis=(1, 2))
    # Two rows of one group share only what is the group's, which isolates the spread across groups.
    deviations = fine - estimate[:, None, None]
    products = (deviations[..., 0] * deviations[..., 1]).mean(axis=1)
    # Drawn events make the effect a step function of the parameters, which more rows smooth.
    rows = max(_COARSE * (8 if simulation.sampled else 1) // simulation.size, 2**7)
    coarse = population.part(slice(rows))
    offset = estimate - sums @ simulation.differences(simulation.centre, coarse).mean(
        axis=(1, 2, 3)
    )

    def values(drawn: Parameters) -> Array:
        parts, size = [], max(_BATCH // coarse.rows.size // int(np.sqrt(simulation.cost)), 1)
        with Progress("Averaging effects", -(-len(drawn) // size)) as progress:
            for start in range(0, len(drawn), size):
                parts.append(
                    simulation.differences(drawn[start : start + size], coarse).mean(axis=(2, 3))
                )
                progress.step()
        return (sums @ np.hstack(parts)).T + offset

    moved = {
        term.place: term.regressor
        for _, term, random in structure.moved_terms()
        if not random
        and term.place is not None
        and all(map(structure.shown, term.regressor.pieces))
    }
    fitted = [place for place in moved if place < len(fit.estimates.gamma)]
    freedom = fit.freedom.single(np.eye(len(fit.estimates.gamma))[fitted]).min(
        initial=structure.derived.freedom
    )
    coefficients = dict(
        zip(selection.coefficients, selection(simulation.centre).gamma[0], strict=True)
    )
    names = {
        place: fit.design.layout.params[place].name if place in fitted else r.name
        for place, r in moved.items()
    }
    return Estimand(
        fit=fit,
        labels=labels,
        places=selection.places,
        rows=selection.rows,
        values=values,
        spread=np.sqrt(np.where(products > 1e-13 * (fine**2).mean(axis=(1, 2)), products, 0)),
        freedom=np.full(len(labels), max(freedom, 1.0)),
        contrasts=[None] * len(labels),
        draws=2**8 if simulation.sampled or simulation.cost > 1 else 2**10,
        step=1.0 if simulation.sampled else 0.01,
        simulated=True,
        paths={name: float(coefficients[place]) for place, name in names.items()},
    )


def own_counterfactual_effects(structure: Structure, lag: Lag, seed: int) -> Array:
    """Each group's (routes, J) effects, over its own rows and its random effects' posterior."""
    design, fit = structure.design, structure.fit
    if len(design.levels) > 1:
        raise FormulaError(
            f"These routes depend on other factors than '{design.layout.groups}', so a group's own "
            "effect would need posterior covariances between factors. See effects() for the "
            "average, and `levels` for each factor's paths."
        )
    simulation = Simulation(structure, lag, design.layout.groups, seed)
    posterior, rows = fit.effects[design.layout.groups], simulation.selection.random
    roots = symmetric_roots(
        congruent(np.eye(len(posterior.mean))[rows], posterior.cov).transpose(2, 0, 1)
    )
    count, size, parts = (
        len(roots),
        2 ** max(int(np.log2(_BATCH // simulation.size // _DRAWS_PER_GROUP)), 0),
        [],
    )
    for start in range(0, count, size):
        chosen = np.minimum(np.arange(start, start + size), count - 1)
        groups = np.repeat(chosen, _DRAWS_PER_GROUP)
        population = Population.draw(
            design, simulation.factor, len(groups), simulation.size, seed, groups
        )

        def given_data(_: Parameters, population: Population, groups: Array = groups) -> Array:
            noise = np.einsum("gab,bgr->agr", roots[groups], population.effects[rows])
            return (posterior.mean[rows][:, groups, None] + noise)[:, None]

        found = simulation.differences(simulation.centre, population, given_data)
        parts.append(found.reshape(len(found), size, -1).mean(axis=-1))
    return np.hstack(parts)[:, :count]
