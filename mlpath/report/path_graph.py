"""What a path diagram shows: its boxes, its arrows and their labels, but no positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.effects.contextual import between_paths
from mlpath.fitting import Fit
from mlpath.fitting.record import BetweenPath
from mlpath.inference.contrasts import coefficient_tests, t_test
from mlpath.specification.layout import Interaction, Layout

_STARRED_BELOW = 0.05

# An estimate and its p-value.
Tested = tuple[float, float]


@dataclass(frozen=True)
class Arrow:
    """An arrow between two boxes, labelled by `text` with smaller `details` under it.

    Attributes
    ----------
    kind
        A "path"; a "covariance" of errors; or "derived", to a term made from an outcome.
    details
        A path has them if it is random.
    between
        A mediator's path between groups, if a group-level variable moves that mediator.
    """

    source: str
    target: str
    text: str = ""
    details: tuple[str, ...] = ()
    kind: str = "path"
    between: tuple[str, ...] = ()


@dataclass(frozen=True)
class Moderation:
    """A group-level predictor of a path, or of an intercept if `target` is an outcome."""

    source: str
    target: Arrow | str
    text: str


@dataclass(frozen=True)
class PathGraph:
    """A fitted model as boxes and arrows.

    Attributes
    ----------
    variables
        The level-1 boxes, causes first, each with the details under its name.
    group_variables, group_arrows
        The group-level boxes, causes first, and the equations among them.
    key
        The sentences that explain the marks.
    """

    variables: Mapping[str, tuple[str, ...]]
    arrows: Sequence[Arrow]
    group_variables: Sequence[str] = ()
    group_arrows: Sequence[Arrow] = ()
    moderations: Sequence[Moderation] = ()
    key: Sequence[str] = ()


def path_graph(fit: Fit) -> PathGraph:
    design, layout, tests = fit.design, fit.design.layout, coefficient_tests(fit)
    params = list(zip(tests.estimate, tests.pvalue, strict=True))
    averages, between = _averages(fit), between_paths(fit)
    tau, psi = fit.estimates.tau, fit.estimates.psi
    names = [outcome.name for outcome in layout.outcomes]
    variables: dict[str, tuple[str, ...]] = {}
    paths: dict[tuple[int, Interaction], Arrow] = {}
    derived: dict[Arrow, None] = {}
    for k in layout.individual:
        for r, average in zip(layout.coefficients, averages, strict=True):
            if r.equation == k and r.within:
                source, details = _term(r.within), _standard_deviations(layout, tau, k, r.within)
                variables.setdefault(source, ())
                own = (each for each in between if (each.source, each.target) == (source, names[k]))
                across = tuple(_between(each, len(layout.random) > 1) for each in own)
                paths[k, r.within] = Arrow(
                    source, names[k], _starred(*average), details, between=across
                )
                derived |= dict.fromkeys(_derivations(design, r.within))
        variables[names[k]] = (
            *layout.outcomes[k].family.tags,
            *_standard_deviations(layout, tau, k, ()),
        )
    arrows, group_arrows, moderations = [*paths.values(), *derived], [], []
    group_variables: dict[str, None] = {}
    for k, outcome in enumerate(layout.outcomes):
        for place in layout.params_of(k):
            r, text = layout.params[place], _starred(*params[place])
            if r.between and outcome.group_level:
                group_arrows.append(Arrow(_term(r.between), outcome.name, text))
                group_variables[_term(r.between)] = None
            elif r.between:
                target = paths[k, r.within] if r.within else outcome.name
                moderations.append(Moderation(_term(r.between), target, text))
        group_variables |= {outcome.name: None} if outcome.group_level else {}
    group_variables |= dict.fromkeys(each.source for each in moderations)
    for k, j in layout.error_pairs:
        text = f"r = {_short(psi[k, j] / np.sqrt(psi[k, k] * psi[j, j]))}"
        arrows.append(Arrow(names[min(j, k)], names[max(j, k)], text, kind="covariance"))
    key = list(_key(layout, [*arrows, *group_arrows], moderations))
    return PathGraph(variables, arrows, list(group_variables), group_arrows, moderations, key)


def _averages(fit: Fit) -> list[Tested]:
    """Each level-1 coefficient's mean over the groups."""
    layout, averages = fit.design.layout, []
    means = fit.design.groups.between(layout.params).mean(axis=1)
    for regressor in layout.coefficients:
        contrast = means * np.isin(np.arange(len(means)), layout.params_of(*regressor.key[:2]))
        # A path with no constant, and centred predictors or none, averages zero by design.
        if np.abs(contrast).max(initial=0) > 1e-9:
            test = t_test(fit, contrast[None])
            averages.append((test.estimate[0], test.pvalue[0]))
        else:
            averages.append((0.0, 1.0))
    return averages


def _term(pieces: Interaction) -> str:
    return " × ".join(pieces)


def _short(value: float) -> str:
    """Two decimals, or two significant digits where those would show too little."""
    size = abs(value)
    if size and not 1e-3 <= size < 1e6:
        text = f"{value:.1e}"
    else:
        text = f"{value:.{4 if 0 < size < 0.01 else 3 if 0 < size < 0.1 else 2 * (size < 100)}f}"
    return text.replace("-", "−")


def _starred(estimate: float, pvalue: float) -> str:
    return _short(estimate) + "*" * bool(pvalue < _STARRED_BELOW)


def _between(path: BetweenPath, several: bool) -> str:
    return f"between {_starred(path.between, path.pvalue)}" + f" ({path.factor})" * several


def _standard_deviations(
    layout: Layout, tau: Array, equation: int, within: Interaction
) -> tuple[str, ...]:
    """A coefficient's standard deviation over each factor for which it is random."""
    return tuple(
        (f"{_term(r.between)} " if r.between else "" if within else "intercept ")
        + f"sd {_short(np.sqrt(variance))}"
        + (f" ({factor})" if len(layout.random) > 1 else "")
        for factor, random in layout.random.items()
        for r, variance in zip(random, np.diag(tau)[layout.rows_of(factor)], strict=True)
        if r.key[:2] == (equation, within)
    )


def _derivations(design: Design, within: Interaction) -> Iterator[Arrow]:
    """Arrows from each outcome to a predictor that is a product or a transform of it."""
    sources = {k for piece in within for k in design.graph.sources(design.expression_of(piece))}
    for name in (design.layout.outcomes[k].name for k in sorted(sources)):
        if name != _term(within):
            yield Arrow(name, _term(within), kind="derived")


def _key(layout: Layout, arrows: list[Arrow], moderations: list[Moderation]) -> Iterator[str]:
    kinds = {arrow.kind for arrow in arrows}
    moderated = any(isinstance(each.target, Arrow) for each in moderations)
    if any(r.within for r in layout.coefficients):
        yield f"Bold arrows: level-1 paths{', averaged over groups' * moderated}."
    if any(arrow.details for arrow in arrows):
        factors = " and ".join(name for name, random in layout.random.items() if random)
        yield f"Ringed: random over {factors}, with the {'residual ' * moderated}sd."
    if any(arrow.between for arrow in arrows):
        yield "Between: the path among group means, which a group-level cause's effect takes."
    if moderations or layout.among_groups:
        yield "Thin arrows: effects of group-level variables."
    if "covariance" in kinds:
        yield "Dashed: correlated errors."
    if "derived" in kinds:
        yield "Dotted: a term made from an outcome."
    if moderations or "path" in kinds:
        yield f"*\N{NO-BREAK SPACE}p\N{NO-BREAK SPACE}<\N{NO-BREAK SPACE}{_STARRED_BELOW}."
