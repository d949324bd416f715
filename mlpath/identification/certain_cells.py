"""Quasi-complete separation by a factor: levels with no events, or only events.

The likelihood is greatest when such a level's coefficient is infinite. Its rows then have
probability one, and say nothing about the equation's other parameters.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.design.centres import regressor_values
from mlpath.design.record import Design
from mlpath.errors import listing
from mlpath.identification.aliasing import dependent, narrowed, without
from mlpath.specification.layout import CertainCell, Layout, Regressor
from mlpath.specification.submodels import with_outcome
from mlpath.terms.evaluator import Evaluator


def drop_infinite(design: Design) -> Design:
    """The design with each equation's certain cells marked, and without their dummies."""
    for k, outcome in enumerate(design.layout.outcomes):
        if outcome.family.normal_errors or not (cells := _find(design, k)):
            continue
        layout = with_outcome(design.layout, k, certain=tuple(cells.values()))
        fixed = dependent(design.with_layout(_fixed_backwards(layout)), lambda *_: True)
        names = [r.name for r in layout.params if (None, r.name) in fixed]
        layout = without(layout, {(f, name) for f in (None, *layout.random) for name in names})
        layout = without(layout, dependent(design.with_layout(layout), lambda *_: True))
        where = "; ".join(list(cells)[:10]) + ("; ..." if len(cells) > 10 else "")
        note = (
            f"'{outcome.name}' has {where}. The estimate for such a level is infinite, so this "
            f"equation's other estimates are those without its rows, and {listing(names, 20)} "
            f"{'is' if len(names) == 1 else 'are'} left out."
        )
        design = narrowed(design, with_outcome(layout, k, infinite=len(names)), note)
    return design


def may_be_infinite(design: Design, k: int, text: str) -> bool:
    """Whether equation k can do without the rows of a factor's level.

    A factor made from an outcome carries a route, and correlated errors tie a row to the others.
    """
    expression, equations = design.expressions[text], design.specification.system.equations
    return not any(k in pair for pair in design.layout.error_pairs) and not any(
        (expression.names | expression.lagged) & equation.explained for equation in equations
    )


def _term(layout: Layout, regressor: Regressor) -> tuple[str, ...]:
    return tuple(sorted(layout.sources[piece][0] for piece in regressor.pieces))


def _fixed_backwards(layout: Layout) -> Layout:
    """The layout with each term's columns reversed, so that a new reference level is chosen."""
    first: dict[object, int] = {}
    terms = [
        first.setdefault((r.equation, _term(layout, r)), place)
        for place, r in enumerate(layout.params)
    ]
    order = sorted(range(len(terms)), key=lambda place: (terms[place], -place))
    return replace(layout, params=tuple(layout.params[place] for place in order))


def _find(design: Design, k: int) -> dict[str, CertainCell]:
    """Equation k's certain cells, by their description. A cell counts if a coefficient frees it."""
    layout, columns = design.layout, design.columns
    params = [layout.params[place] for place in layout.params_of(k)]
    dummies = [r for r in params if r.pieces and set(r.pieces) <= set(layout.dummies)]
    terms = sorted(dict.fromkeys(_term(layout, r) for r in dummies), key=len)
    levels = _levels(
        design, {text for term in terms for text in term if may_be_infinite(design, k, text)}
    )
    cells = {term: _cells([levels[t] for t in term]) for term in terms if set(term) <= set(levels)}
    outcome = layout.outcomes[k]
    sides = outcome.family.separation_side(columns.product((outcome.name,)))
    found: dict[str, CertainCell] = {}
    rows, before = np.arange(columns.count), -1
    while before < (before := len(found)):
        for term, all_codes in cells.items():
            codes = all_codes[rows]
            sizes = np.bincount(codes)
            certain = np.flatnonzero((sizes > 0) & (abs(np.bincount(codes, sides[rows])) == sizes))
            if not len(certain):
                continue
            fixed = np.array([regressor_values(r, columns, design.centres, rows) for r in params])
            members = codes == certain[:, None]
            members = members[_spanned(fixed, members)]
            for row in rows[members.argmax(axis=1)]:
                where = " and ".join(
                    f"'{text}' is '{design.transforms.categories[text][levels[text][row]]}'"
                    for text in term
                )
                values = {
                    piece: float(columns.pieces[piece].at(np.array([row]))[0])
                    for piece in layout.dummies
                    if layout.sources[piece][0] in term
                }
                what = "only events" if sides[row] > 0 else "no events"
                found[f"{what} where {where}"] = values, float(sides[row])
            rows = rows[~members.any(axis=0)]
    # With no row left the outcome is separated outright, which is refused.
    return found if len(rows) else {}


def _levels(design: Design, texts: set[str]) -> dict[str, Array]:
    """Each row's level of some factors."""
    evaluator = Evaluator(design.rows, design.context, design.columns.factors, design.transforms)
    return {
        t: codes.at() for t in texts if (codes := evaluator.encode(design.expressions[t]).codes)
    }


def _cells(levels: list[Array]) -> Array:
    cells = levels[0]
    for codes in levels[1:]:
        cells = pd.factorize(cells * (codes.max() + 1) + codes)[0]
    return cells


def _spanned(columns: Array, targets: Array) -> Array:
    """Which of some (m, N) indicators the (p, N) columns reproduce."""
    scaled = columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    weights = np.linalg.lstsq(scaled.T, targets.T.astype(float), rcond=1e-11)[0]
    return np.abs(weights.T @ scaled - targets).max(axis=1) < 1e-6
