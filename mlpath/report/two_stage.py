"""A model's equations in two stages: among individuals, then for each coefficient."""

from collections.abc import Iterator, Sequence

from mlpath.design.record import Design
from mlpath.report.description import centring_facts, design_notes, labelled, sample_facts
from mlpath.report.document import Document
from mlpath.report.summary import Summary
from mlpath.specification.layout import Interaction, Layout, Regressor


def describe_model(design: Design) -> Summary:
    """Write a model out in two-stage form.

    Parameters
    ----------
    design : Design
        The compiled model; its rows are not needed.

    Returns
    -------
    Summary
        The level-1 equations, each coefficient's between-group model, what is random over which
        factor and what is centred.
    """
    layout = design.layout
    names = [outcome.name for outcome in layout.outcomes]
    pairs = [f"e[{names[j]}] with e[{names[k]}]" for k, j in layout.error_pairs]
    facts = [
        *labelled("Level 1", [_level_one(layout, k) for k in layout.individual]),
        *labelled("Level 2", [_level_two(layout, row) for row in range(len(layout.coefficients))]),
        *labelled("Among groups", list(_group_equations(layout))),
        *labelled("Random", list(_random(layout)) or ["nothing"]),
        *labelled("Covarying", pairs),
        *(centring_facts(design) or [("Centred", "nothing")]),
        *sample_facts(design),
    ]
    key = "b: a group's coefficient; g: fixed; u: a group's residual; e: an error."
    notes = [key, *design_notes(design)]
    return Summary(Document("Multilevel path model", facts=facts, notes=notes))


def _times(symbol: str, pieces: Sequence[str]) -> str:
    return f"{symbol}*{':'.join(pieces)}" if pieces else symbol


def _equation(left: str, terms: Sequence[str]) -> str:
    return f"{left} = {' + '.join(terms) or '0'}"


def _level_one(layout: Layout, k: int) -> str:
    outcome = layout.outcomes[k]
    terms = [
        _times(f"b{row}", r.within) for row, r in enumerate(layout.coefficients) if r.equation == k
    ]
    errors = [f"e[{outcome.name}]"] if outcome.family.normal_errors else []
    left = "{0} - group_mean({0})" if outcome.deviation else outcome.family.left_side
    return _equation(left.format(outcome.name), terms + errors)


def _fixed_terms(layout: Layout, row: int, places: Sequence[int]) -> list[str]:
    """A coefficient's terms as HLM2 numbers them: g10 for its constant, then g11, g12."""
    params = [layout.params[place] for place in places]
    start = int(bool(params and params[0].between))
    separator = "_" if row >= 10 or len(params) + start > 10 else ""
    return [_times(f"g{row}{separator}{n}", r.between) for n, r in enumerate(params, start)]


def _residual(layout: Layout, regressor: Regressor) -> str:
    among_groups = [(k, ()) for k in layout.among_groups]
    row = [*(r.key[:2] for r in layout.coefficients), *among_groups].index(regressor.key[:2])
    return ".".join((f"u{row}", *regressor.between))


def _right_side(layout: Layout, row: int, k: int, within: Interaction) -> list[str]:
    residuals = [
        _times(f"{_residual(layout, r)}[{factor}]", r.between)
        for factor, random in layout.random.items()
        for r in random
        if r.key[:2] == (k, within)
    ]
    return _fixed_terms(layout, row, layout.params_of(k, within)) + residuals


def _level_two(layout: Layout, row: int) -> str:
    own = layout.coefficients[row]
    terms = _right_side(layout, row, own.equation, own.within)
    return f"{_equation(f'b{row}', terms)}, for {own.name}"


def _group_equations(layout: Layout) -> Iterator[str]:
    for row, k in enumerate(layout.among_groups, len(layout.coefficients)):
        name = layout.outcomes[k].name
        yield _equation(name, [*_right_side(layout, row, k, ()), f"e[{name}]"])


def _random(layout: Layout) -> Iterator[str]:
    factors = [factor for factor, random in layout.random.items() for _ in random]
    for block in layout.blocks:
        members = ", ".join(_residual(layout, layout.all_random[row]) for row in block)
        alone = factors.count(factors[block[0]]) == 1
        how = ", correlated" if len(block) > 1 else "" if alone else ", independent"
        yield f"{members} over {factors[block[0]]}{how}"
