"""Each term's type III hypothesis, as contrasts of γ.

A term is tested on the equation's mean function: by differences between the levels of its own
factors, averaged with equal weights over the levels of all others, where other numbers are zero.
"""

import ast
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.errors import FormulaError
from mlpath.specification.layout import Layout
from mlpath.terms.formulaic_compat import Evaluated, run

# Contrasts smaller than this are rounding errors.
_NEGLIGIBLE = 1e-7

Names = frozenset[str]


@dataclass(frozen=True)
class _Product:
    """A multiple of some numeric pieces, times a value for each level of some factors."""

    numbers: Names
    factors: Mapping[str, Array]
    scale: float = 1.0

    def mean_beyond(self, kept: Collection[str]) -> Array:
        """The scale, times the means over all factors but some."""
        return self.scale * np.prod([v.mean() for f, v in self.factors.items() if f not in kept])

    def at(self, cells: Mapping[str, Array]) -> Array:
        """Its values at some factors' levels, averaged over the other factors."""
        values = np.full(next(iter(cells.values())).shape, self.mean_beyond(cells))
        return math.prod((v[cells[f]] for f, v in self.factors.items() if f in cells), start=values)


@dataclass(frozen=True)
class _Gap:
    """Cells that the fit says nothing of: those in which the parts do not sum to zero."""

    parts: Sequence[_Product]

    @property
    def factors(self) -> Names:
        return frozenset().union(*(part.factors for part in self.parts))


def term_places(layout: Layout) -> dict[str, list[int]]:
    """Each term's places in γ, under its coefficients' name with whole factors for dummies."""
    terms: dict[str, list[int]] = {}
    for place, regressor in enumerate(layout.params):
        name = regressor.name
        for piece in regressor.pieces:
            name = name.replace(piece, layout.sources[piece][0])
        terms.setdefault(name, []).append(place)
    return terms


def term_contrasts(design: Design) -> dict[str, Array]:
    """For each term but the intercepts, the (n, p) contrasts that are zero if it has no effect."""
    layout, found = design.layout, {}
    terms, means = (
        term_places(layout),
        [_MeanFunction(design, k) for k in range(len(layout.outcomes))],
    )
    for name, places in terms.items():
        if (first := layout.params[places[0]]).pieces:
            rows = means[first.equation].contrasts(places)
            found[name] = rows[np.abs(rows).max(axis=1) > _NEGLIGIBLE]
    return {name: rows for name, rows in found.items() if len(rows)}


class _MeanFunction:
    """One equation's linear predictor, as a function of its factors' levels."""

    def __init__(self, design: Design, k: int) -> None:
        self._design, self._outcome = design, design.layout.outcomes[k]
        self._tables = _level_values(design, design.layout.pieces_of(k))
        parts = {place: self._parts(place) for place in design.layout.params_of(k)}
        self._own = {place: each[0] for place, each in parts.items()}
        self._columns = [(place, part) for place, each in parts.items() for part in each]
        self._width = len(design.layout.params)

    def contrasts(self, places: Sequence[int]) -> Array:
        """The hypothesis of the term that has these places in γ."""
        members = [self._own[place] for place in places]
        factors = frozenset().union(*(member.factors for member in members))
        rows = [np.empty((0, self._width))]
        for numbers in dict.fromkeys(member.numbers for member in members):
            # Terms that are tested apart. Any lower one that the formula lacks, as `a / b` lacks
            # b, belongs to the first term that holds it.
            apart = [
                frozenset(other.factors)
                for place, other in self._own.items()
                if other.numbers == numbers
                and place not in places
                and (len(other.factors), place) < (len(factors), places[0])
            ]
            if gaps := self._gaps(numbers, factors):
                rows.append(self._among_filled_cells(numbers, factors, gaps))
            else:
                own = (s for s in _subsets(factors) if not any(s <= each for each in apart))
                rows += [self._differences(numbers, subset) for subset in own]
        return np.vstack(rows)

    def _differences(self, numbers: Names, factors: Names) -> Array:
        """Differences from the first level of some factors, with means over any others."""
        ordered = sorted(factors)
        rows = np.zeros((math.prod(self._count(name) - 1 for name in ordered), self._width))
        for place, part in self._columns:
            if part.numbers == numbers and factors <= part.factors.keys():
                steps = [part.factors[name][1:] - part.factors[name][0] for name in ordered]
                rows[:, place] += reduce(
                    np.multiply.outer, steps, part.mean_beyond(factors)
                ).ravel()
        return rows

    def _gaps(self, numbers: Names, factors: Names) -> list[_Gap]:
        """The empty cells, and those without events, that a term's average would take in."""
        gaps = [
            _Gap([self._product(pieces, weight) for pieces, weight in weights.items()])
            for weights in self._outcome.aliased.values()
        ]
        for values, _ in self._outcome.certain:
            cell = _Product(frozenset(), {})
            for piece, value in values.items():
                name = self._design.layout.sources[piece][0]
                marked = cell.factors.get(name, 1) * np.isclose(self._tables[piece], value)
                cell = replace(cell, factors={**cell.factors, name: marked})
            gaps.append(_Gap([cell]))
        same = (part.factors.keys() for _, part in self._columns if part.numbers == numbers)
        reached = frozenset().union(*(names for names in same if factors <= names))
        return [gap for gap in gaps if gap.parts[0].numbers <= numbers and gap.factors & reached]

    def _among_filled_cells(self, numbers: Names, factors: Names, gaps: list[_Gap]) -> Array:
        """What a term adds to those that do not contain it, with one row for each filled cell."""
        names = sorted(factors.union(*(gap.factors for gap in gaps)))
        cells = dict(zip(names, np.indices(list(map(self._count, names))), strict=True))
        for gap in gaps:
            filled = np.abs(sum(part.at(cells) for part in gap.parts)) < _NEGLIGIBLE
            cells = {name: codes[filled] for name, codes in cells.items()}
        means = np.zeros((len(cells[names[0]]), self._width))
        for place, part in self._columns:
            if part.numbers == numbers:
                means[:, place] += part.at(cells)

        def indicators(subset: Names) -> Array:
            keys = np.column_stack([np.zeros(len(means)), *(cells[name] for name in subset)])
            codes = np.unique(keys, axis=0, return_inverse=True)[1]
            return np.eye(codes.max() + 1)[codes]

        terms = {frozenset(p.factors) for p in self._own.values() if p.numbers == numbers}
        # A factor nested in this term contains it, although its name does not say so.
        others = [
            indicators(other)
            for other in {term.intersection(names) for term in terms}
            if indicators(other).shape != indicators(other | factors).shape
        ]
        own = indicators(factors)
        if others:
            scaling = linalg.orth(np.hstack(others))
            own -= scaling @ (scaling.T @ own)
        rows = linalg.orth(means.T @ own, rcond=_NEGLIGIBLE).T
        return np.where(np.abs(rows) > _NEGLIGIBLE**2, rows, 0)

    def _count(self, factor: str) -> int:
        return len(self._design.transforms.categories[factor])

    def _parts(self, place: int) -> list[_Product]:
        """A column, and what centring a product takes from it. Group means count as their mean."""
        regressor, means = self._design.layout.params[place], self._design.centres.overall
        inner = (regressor.centring,) if len(regressor.within) == 1 else regressor.inner
        centred = [piece for piece, how in zip(regressor.within, inner, strict=False) if how]
        parts = [self._product(regressor.pieces, 1.0, centred)]
        if regressor.centring and len(regressor.within) > 1:
            parts.append(self._product(regressor.between, -means[regressor.column]))
        return parts

    def _product(
        self, pieces: Sequence[str], scale: float, centred: Sequence[str] = ()
    ) -> _Product:
        sources, means = self._design.layout.sources, self._design.centres.overall
        factors = {
            sources[piece][0]: self._tables[piece] - (means[piece,] if piece in centred else 0)
            for piece in pieces
            if piece in self._tables
        }
        return _Product(frozenset(pieces).difference(self._tables), factors, scale)


def _subsets(names: Names) -> list[Names]:
    ordered = sorted(names)
    return [frozenset(s) for size in range(len(names) + 1) for s in combinations(ordered, size)]


def _level_values(design: Design, pieces: Collection[str]) -> dict[str, Array]:
    """Each categorical piece's value at each level of its factor."""
    sources, levels = design.layout.sources, design.transforms.categories
    categorical = {piece: sources[piece] for piece in pieces if sources[piece][0] in levels}
    tables: dict[str, Array] = {}
    for text, reduced in set(categorical.values()):
        tables |= _coding(design, text).contrasts(text, levels[text], reduced)
    for piece in categorical.keys() - tables.keys():
        raise FormulaError(
            f"anova() cannot tell how '{sources[piece][0]}' codes its levels. Name the coding in "
            "the formula itself, as in C(f, Sum)."
        )
    return tables


def _coding(design: Design, text: str) -> Evaluated:
    """A factor's call to C() with its levels for the data, so that no rows are needed."""
    expression, levels = design.expressions[text], pd.Series(design.transforms.categories[text])
    call = ast.parse(expression.code, mode="eval").body
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "C" and call.args):
        return Evaluated(levels)
    call.args[0] = ast.Name("_levels")
    given = {f"_{i}": source.text for i, source in enumerate(expression.inputs)}
    used = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)} - {"_levels"}
    names = {name: design.context.get(given.get(name, name), text) for name in used}
    return run(ast.unparse(call), names | {"_levels": levels}, {})
