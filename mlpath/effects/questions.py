"""From a user's question to the structure that answers it, and to its estimands."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.design.scenario import inputs_of
from mlpath.design.stored_columns import stored_columns
from mlpath.effects.between_model import between_model
from mlpath.effects.carry_over import LONG_RUN, Lag
from mlpath.effects.causes import Cause, causes, coded
from mlpath.effects.completion import within_model
from mlpath.effects.counterfactual import counterfactual_effects, own_counterfactual_effects
from mlpath.effects.estimand import Estimand, combine
from mlpath.effects.latent_means import with_latent_means
from mlpath.effects.linear import linear_effects, own_effects
from mlpath.effects.slopes import NotLinear
from mlpath.effects.structure import Structure, coefficient_node, fitted_nodes
from mlpath.errors import FormulaError, require_choice
from mlpath.fitting import Fit
from mlpath.fitting.draws import Seed
from mlpath.formula.names import find
from mlpath.specification.layout import Regressor

LEVELS = ("within", "between", "fitted")
_MOST_STEPS = 1000


@dataclass(frozen=True)
class Question:
    """One change in a cause, and the outcome whose response is wanted.

    Attributes
    ----------
    factor
        The factor for whose groups the cause is set; None if it is set for one individual.
    fitted
        Whether the paths are taken as fitted, with nothing added.
    lag
        None for the same row, with no regard for later ones.
    """

    cause: Cause
    end: str | Regressor
    at: Mapping[str, Any]
    factor: str | None
    fitted: bool
    lag: Lag | None

    @property
    def outcome(self) -> str:
        return self.end if isinstance(self.end, str) else self.end.name


@dataclass(frozen=True)
class EffectSet:
    """Estimands by setting; `names` label the parts of each setting's key."""

    names: Sequence[str]
    estimands: Mapping[tuple[Any, ...], Estimand]
    questions: Sequence[Question] = ()

    @property
    def index(self) -> pd.Index:
        rows = [(*key, label) for key, each in self.estimands.items() for label in each.labels]
        index = pd.MultiIndex.from_tuples(rows, names=[*self.names, "effect"])
        return index if self.names else index.get_level_values(0)

    def describe(self, key: tuple[Any, ...]) -> str:
        return ", ".join(f"{name}={value}" for name, value in zip(self.names, key, strict=True))

    def differences(self) -> "EffectSet":
        """Every effect between each two settings or, if there is one setting, every two routes."""
        if len(self.estimands) == 1:
            (only,) = self.estimands.values()
            routes = [
                a for a, label in enumerate(only.labels) if label not in ("indirect", "total")
            ]
            pairs = list(itertools.combinations(routes, 2))
            if not pairs:
                raise FormulaError(
                    "There is one route and one setting, so nothing to compare. List two values "
                    "of a moderator in `at`."
                )
            identity = np.eye(len(only.labels))
            weights = np.array([identity[b] - identity[a] for a, b in pairs])
            labels = [f"{only.labels[b]} - {only.labels[a]}" for a, b in pairs]
            return replace(self, names=(), estimands={(): combine([only], weights, labels)})
        differences = {}
        for (first, before), (second, after) in itertools.combinations(self.estimands.items(), 2):
            weights = np.kron([-1, 1], np.eye(len(before.labels)))
            label = f"{self.describe(second)} - {self.describe(first)}"
            differences[label,] = combine([before, after], weights, before.labels)
        return replace(self, names=("difference",), estimands=differences)


def effect_set(
    fit: Fit,
    x: str,
    y: str,
    at: Mapping[str, Any] | None,
    level: str,
    contrast: Sequence[Any] | None,
    lag: Any,
    seed: Seed,
) -> EffectSet:
    names, questions = questions_of(fit.design, x, y, at, level, contrast, lag)
    # Every setting takes the same random points, so that their differences are free of noise.
    seed = int(np.random.default_rng(seed).integers(2**32))
    estimands = {key: _estimand(fit, question, seed) for key, question in questions.items()}
    return EffectSet(names, estimands, list(questions.values()))


def questions_of(
    design: Design,
    x: str,
    y: str,
    at: Mapping[str, Any] | None,
    level: str,
    contrast: Sequence[Any] | None,
    lag: Any,
) -> tuple[list[str], dict[tuple[Any, ...], Question]]:
    """A question for each setting of the cause, the moderators and the lag, and their names."""
    require_choice("level", level, LEVELS)
    changes, end, values = causes(design, x, contrast), find_end(design, y), _moderators(design, at)
    cause = changes[0]
    if cause.inputs & set(values):
        raise FormulaError(f"`at` cannot fix the cause '{x}'. Give its two values in `contrast`.")
    if end in values:
        raise FormulaError(f"`at` cannot fix the outcome '{y}'.")
    _require_estimated_levels(design, cause)
    factor, layout = cause.factor(design), design.layout
    if level == "between" or end not in [layout.outcomes[k].name for k in layout.individual]:
        factor = factor or layout.groups
    listed = {name: each for name, each in values.items() if np.ndim(each)}
    lags = list(lag) if np.iterable(lag) and not isinstance(lag, str) else None
    questions = {}
    for cause, setting, steps in itertools.product(
        changes, itertools.product(*listed.values()), lags or [lag]
    ):
        key = (*(cause.change or ())[1:], *setting) if len(changes) > 1 else setting
        typed = values | dict(zip(listed, setting, strict=True))
        chosen = {name: coded(design, name, value) for name, value in typed.items()}
        question = Question(
            cause, end, chosen, factor, level == "fitted", _lag(cause, steps, factor)
        )
        questions[key if lags is None else (*key, steps)] = question
    if not questions:
        raise FormulaError("`at` lists no value.")
    names = [*([cause.name] if len(changes) > 1 else []), *listed, *(["lag"] if lags else [])]
    return names, questions


def structure_of(fit: Fit, question: Question) -> Structure:
    """The equations that answer a question: the fit's, or those of the model that it needs."""
    given = as_fitted(fit, question)
    _require_routes(given, question)
    if question.fitted:
        return given
    equations = {outcome.name: k for k, outcome in enumerate(fit.design.layout.outcomes)}
    # A mediator that `at` holds has its group's mean held too, so it needs the same model.
    reached = as_fitted(fit, replace(question, at={})).arrivals
    moved = {k for name, k in equations.items() if name in reached}
    if question.factor is None:
        return as_fitted(within_model(fit, equations[given.end]), question, fit)
    ends = {equations[given.end]} if given.end in equations else moved
    model = between_model(fit, question.cause, ends, moved, question.factor) if ends else fit
    if isinstance(question.end, Regressor) and model is not fit:
        model = between_model(
            fit, question.cause, {question.end.equation, *ends}, moved, question.factor
        )
    completed = as_fitted(model, question, fit)
    # The added terms move no variable that the user's model leaves alone.
    moving = {*given.arrivals, *(name for name in completed.nodes if name not in given.nodes)}
    return with_latent_means(replace(completed, moving=moving), question.factor)


def as_fitted(fit: Fit, question: Question, original: Fit | None = None) -> Structure:
    """A fit's equations, less those that it has only to give predictors their latent means."""
    design, typed = fit.design, (original or fit).design.layout.outcomes
    names = {outcome.name for outcome in typed}
    added = [o.name for o in design.layout.outcomes if o.name not in names and not o.group_level]
    nodes = fitted_nodes(design, [*added, *question.at])
    if isinstance(question.end, Regressor):
        own = next(r for r in design.layout.coefficients if r.name == question.end.name)
        nodes[own.name] = coefficient_node(design, own)
    cause, whole_group = question.cause, question.factor is not None
    own_factor = cause.factor(design)
    return Structure(
        fit=fit,
        nodes=nodes,
        cause=cause,
        end=question.outcome,
        at=question.at,
        whole_group=whole_group,
        over_time=question.lag is not None,
        merged=whole_group and own_factor is None,
        within_outer=own_factor is not None and not cause.is_group_level(design),
        stored={**stored_columns(design, [cause.name]), **design.layout.stored},
    )


def group_effects(fit: Fit, question: Question) -> tuple[list[str], Array]:
    """Each group's (J, n) effects, and their labels."""
    structure, lag = structure_of(fit, question), question.lag or 0
    labels, sums = structure.rows()
    try:
        values = own_effects(structure, lag)
    except NotLinear:
        values = own_counterfactual_effects(structure, lag, 0)
    return labels, np.where(structure.unbounded(), np.nan, (sums @ values).T)


def find_end(design: Design, y: str) -> str | Regressor:
    """An outcome, by its name or its one column's, or else a coefficient."""
    known: dict[str, str | Regressor] = {r.name: r for r in design.layout.coefficients}
    return find(y, {each.name: each.name for each in design.layout.outcomes} | known, "outcome")


def _estimand(fit: Fit, question: Question, seed: int) -> Estimand:
    structure, lag = structure_of(fit, question), question.lag or 0
    try:
        estimand = linear_effects(structure, lag)
    except NotLinear:
        factor = question.factor or fit.design.layout.groups
        estimand = counterfactual_effects(structure, lag, factor, seed)
    unidentified = structure.derived.unidentified
    estimand = replace(estimand, unidentified=unidentified, unbounded=structure.unbounded())
    own, typed = (each.design.layout.all_random for each in (structure.fit, fit))
    if {r.between for r in own} - {r.between for r in typed} - {()}:
        # A group has one value of a moderator, so the added terms' own variances mean nothing.
        return replace(estimand, sd=np.full(len(estimand.labels), np.nan))
    return estimand


def _moderators(design: Design, at: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(at, Mapping | None):
        raise FormulaError("`at` must be a dict from moderators to values.")
    known = {name: name for piece in design.layout.sources for name in inputs_of(design, piece)}
    known |= {piece: piece for piece in design.group_variables.values}
    found = {find(name, known, "moderator"): values for name, values in (at or {}).items()}
    for name, values in found.items():
        if np.ndim(values) > 1 or np.any(pd.isna(values)):
            raise FormulaError(f"`at` needs one value of '{name}', or a list of them.")
    return found


def _lag(cause: Cause, lag: Any, factor: str | None) -> Lag | None:
    steps = (
        isinstance(lag, int | np.integer) and not isinstance(lag, bool) and 0 <= lag <= _MOST_STEPS
    )
    if not (steps or lag is None or (isinstance(lag, str) and lag == LONG_RUN)):
        raise FormulaError(
            f"lag must be '{LONG_RUN}', a number of steps from 0 to {_MOST_STEPS:,} or a list of "
            f"those, not {lag!r}."
        )
    if cause.lag and lag is not None:
        raise FormulaError(f"The cause is a lag already. With `lag`, name '{cause.name}' itself.")
    if factor is None:
        return cause.lag or (int(lag) if steps else lag)
    if steps or cause.lag:
        raise FormulaError(
            f"'{cause.name}' is set for whole groups here, and lasts, so its effect is the "
            f"long-run one. Name '{cause.name}' itself, and leave `lag` out."
        )
    return LONG_RUN


def _require_routes(structure: Structure, question: Question) -> None:
    cause, end = question.cause.name, question.outcome
    if cause == end and (not question.lag or question.factor):
        raise FormulaError(f"'{end}' is the cause itself. Its effect on later rows needs `lag`.")
    if structure.routes:
        return
    advice = next(_remedies(structure), "")
    where = "past what `at` holds fixed" if question.at and not advice else "in this model"
    raise FormulaError(f"No route leads from '{cause}' to '{end}' {advice or where}.")


def _remedies(structure: Structure) -> Iterator[str]:
    if replace(structure, over_time=True).routes:
        yield f"in the same row. Its routes take time: pass lag=1, or lag='{LONG_RUN}'"
    if replace(structure, over_time=True, whole_group=True).routes:
        yield "within groups. Its routes pass through a group's mean: pass level='between'"


def _require_estimated_levels(design: Design, cause: Cause) -> None:
    for outcome in design.layout.outcomes:
        pieces = [piece for values, _ in outcome.certain for piece in values]
        pieces += [
            piece for weights in outcome.aliased.values() for column in weights for piece in column
        ]
        if any(inputs_of(design, piece) & cause.inputs for piece in pieces):
            raise FormulaError(
                f"The equation for '{outcome.name}' has no finite coefficient for some level of "
                f"'{cause.name}', which is empty in a cell or has no events. Merge that level with "
                "another, or leave its rows out."
            )
