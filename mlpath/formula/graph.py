"""The graph of a model's variables: which equation depends on which, and how."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from mlpath.formula.expressions import Expression, GroupStatistic, Input, Lag


@dataclass(frozen=True)
class Reading:
    """A variable that a term depends on, and whether through a lag or a group statistic.

    Attributes
    ----------
    lag
        How many steps earlier the variable is read.
    by_group
        Whether it is read through a group's mean or standard deviation.
    """

    variable: str
    lag: int = 0
    by_group: bool = False


def readings(source: Input) -> Iterator[Reading]:
    """The variables that an input depends on. An initial value is exogenous, so it has none."""
    if isinstance(source, GroupStatistic):
        inner = (each for part in source.argument.inputs for each in readings(part))
        yield from (replace(each, by_group=True) for each in inner)
    elif not isinstance(source, Lag):
        yield Reading(source.text)
    elif not source.initial:
        yield Reading(source.column, source.periods)


def explained_by(outcome: Expression, predictors: Sequence[Expression]) -> frozenset[str]:
    """The columns that an equation determines: `post` in `I(post - pre) ~ pre`."""
    names = frozenset(outcome.names)
    return names.difference(*(each.names for each in predictors)) or names


@dataclass(frozen=True)
class Graph:
    """Equations by number, each as its outcome and the factors on its right side.

    `made_from` gives the outcome behind each column that was computed from one beforehand.
    """

    outcomes: Sequence[Expression]
    predictors: Sequence[Sequence[Expression]]
    made_from: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def explained(self) -> list[frozenset[str]]:
        return list(map(explained_by, self.outcomes, self.predictors))

    def sources(self, expression: Expression, over_time: bool = False) -> set[int]:
        """The equations whose outcomes an expression depends on."""
        read = expression.names | expression.lagged if over_time else expression.names
        texts = {expression.text, *(source.text for source in expression.inputs)}
        texts |= {self.made_from[name] for name in read if name in self.made_from}
        return {
            k
            for k, outcome in enumerate(self.outcomes)
            if self.explained[k] & read or outcome.text in texts
        }

    def parents(self, k: int, over_time: bool = False) -> set[int]:
        """The equations whose outcomes predict this one's in the same row or, `over_time`, any."""
        return self._parents[over_time][k]

    @cached_property
    def _parents(self) -> list[list[set[int]]]:
        return [
            [set().union(*(self.sources(e, over_time) for e in own)) for own in self.predictors]
            for over_time in (False, True)
        ]

    def ancestors(self, k: int, over_time: bool = False) -> set[int]:
        """The equations that lead to this one, directly or through others."""
        found, waiting = set[int](), [k]
        while waiting:
            parents = self.parents(waiting.pop(), over_time)
            waiting += parents - found
            found |= parents
        return found

    @cached_property
    def order(self) -> list[int]:
        """The equations in topological order, without those on a cycle or downstream of one."""
        parents = [self.parents(k) for k in range(len(self.outcomes))]
        order: list[int] = []
        while ready := [k for k, own in enumerate(parents) if k not in order and own <= set(order)]:
            order.append(ready[0])
        return order

    @cached_property
    def lagged_outcomes(self) -> tuple[str, ...]:
        lagged = {column for own in self.predictors for each in own for column in each.lagged}
        return tuple(name for names in self.explained for name in sorted(names & lagged))

    @property
    def endogenous(self) -> bool:
        """Whether an outcome, or its lag, is a predictor."""
        return any(self.parents(k, over_time=True) for k in range(len(self.outcomes)))

    @cached_property
    def dynamic(self) -> set[int]:
        """The equations that hold a lagged outcome, or lie downstream of one that does."""
        lagged = set(self.lagged_outcomes)
        driven = {k for k, own in enumerate(self.predictors) if any(e.lagged & lagged for e in own)}
        return {k for k in range(len(self.outcomes)) if driven & {k, *self.ancestors(k)}}

    def is_dynamic(self, expression: Expression) -> bool:
        """Whether an expression reads a lagged outcome, or an outcome downstream of one."""
        lagged = expression.lagged.intersection(self.lagged_outcomes)
        return bool(lagged or self.sources(expression) & self.dynamic)
