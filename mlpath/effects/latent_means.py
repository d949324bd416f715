"""Latent group means as variables of a structure, with paths of their own.

In a model with nothing group-centred, the intercept of a later outcome covaries with a mediator's
latent mean, and their regression κ is that mean's path. The intercept's fitted predictors already
hold what passes along it. So the structural equation is the fitted one plus κ times the mean's
difference from what those predictors lead one to expect.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mlpath.effects.mean_slopes import mean_slopes
from mlpath.effects.mean_system import MeanSystem
from mlpath.effects.structure import Node, Structure, Term
from mlpath.formula.names import coefficient_name
from mlpath.specification.layout import Regressor


def with_latent_means(structure: Structure, factor: str) -> Structure:
    """The structure with a node for each latent mean that the cause moves, and with their paths."""
    system = MeanSystem(structure, factor)
    if not system.regressions:
        return structure
    nodes = {
        name: replace(node, terms=(*node.terms, *_contextual_terms(system, node.equation)))
        for name, node in structure.nodes.items()
    }
    for k in (k for k in system.variables if k in system.predictors):
        nodes |= _mean_nodes(system, k)
    return replace(
        structure,
        nodes=_in_order(replace(structure, nodes=nodes)),
        moving={*(structure.moving or structure.nodes), *(nodes.keys() - structure.nodes.keys())},
        derived=mean_slopes(system),
    )


def _latent(variable: str) -> str:
    return f"latent_mean({variable})"


def _expected(variable: str) -> str:
    return f"E[{_latent(variable)}]"


def _mean_nodes(system: MeanSystem, k: int) -> dict[str, Node]:
    """The mean that an equation's group-level predictors lead one to expect, and the real one.

    Both are changes from the factual world. A covariate's real mean is held, so it has no node.
    """
    name = system.names[k]
    nodes = {_expected(name): Node(tuple(_mean_terms(system, k, _expected)), shown=False)}
    if k in system.causes:
        own = Regressor(coefficient_name((name,), _latent(name)), k, (name,))
        nodes[_latent(name)] = Node((Term(own, None),))
    elif k in system.moved:
        terms = (*_mean_terms(system, k, _latent), *_contextual_terms(system, k))
        nodes[_latent(name)] = Node(terms, label=name if system.structure.merged else _latent(name))
    return nodes


def _contextual_terms(system: MeanSystem, k: int | None) -> Iterator[Term]:
    """κ times each earlier mean, less κ times its expected value."""
    for each in (each for each in system.regressions if each.equation == k):
        for place, j in enumerate(each.predictors, each.first):
            signs = {_expected(system.names[j]): -1.0}
            signs |= {_latent(system.names[j]): 1.0} if j in system.moved else {}
            for mean, sign in signs.items():
                name = coefficient_name((mean,), system.names[each.equation], each.moderators)
                yield Term(
                    Regressor(name, each.equation, (), (mean, *each.moderators)), place, sign
                )


def _mean_terms(system: MeanSystem, k: int, mean_of: Callable[[str], str]) -> Iterator[Term]:
    """An equation's terms for a whole group, with earlier variables at their means."""
    structure, layout = system.structure, system.design.layout
    for place in layout.params_of(k):
        r = layout.params[place]
        source, plain = system.source(r), Regressor(r.name, k, (), r.between)
        read = [{e.variable for e in structure.readings(structure.expression(p))} for p in r.within]
        if source is None and not system.causes and {structure.cause.name} in read:
            # A cause among the level-1 columns that has no latent mean enters as it is.
            yield Term(r, place)
            continue
        if r.between and r.centring != "group":
            yield Term(plain, place, system.level(r))
        if source is not None:
            mean = mean_of(system.names[source[0]])
            yield Term(replace(plain, between=(mean, *r.between)), place, source[1])


def _in_order(structure: Structure) -> dict[str, Node]:
    """The nodes with each after those that it reads in the same row."""
    ordered: dict[str, Node] = {}

    def visit(name: str) -> None:
        node = structure.nodes[name]
        read = {
            e.variable
            for t in node.terms
            for e in structure.term_readings(t.regressor)
            if not e.lag
        }
        for parent in structure.nodes:
            if parent in read and parent not in ordered:
                visit(parent)
        ordered.setdefault(name, node)

    for name in structure.nodes:
        visit(name)
    return ordered
