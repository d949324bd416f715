"""Linear hypotheses and constraints as users write them, read as Rγ = q."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from mlpath.arrays import Array
from mlpath.errors import FormulaError, suggestion
from mlpath.formula.names import find, loose, spellings
from mlpath.formula.text import statements
from mlpath.specification import needs
from mlpath.specification.constraints import Constraint, solve
from mlpath.specification.layout import Layout


def with_constraints(layout: Layout, given: Any) -> Layout:
    """The layout under the constraints of `from_formula`, which may stand one to a line."""
    if isinstance(given, str):
        given = ", ".join(line.rstrip(",") for line in statements(given, "constraints"))
    if isinstance(given, str | list | tuple | dict) and not given:
        return layout
    names = CoefficientNames(layout)
    constraints = tuple(
        Constraint({name: w for name, w in zip(names.labels, row, strict=True) if w}, value)
        for row, value in zip(*(part.tolist() for part in names.linear(given)), strict=True)
    )
    solve(constraints, names.labels, strict=True)
    _refuse_centred_offsets(layout, constraints)
    layout = replace(layout, constraints=constraints)
    equation_of = {regressor.name: regressor.equation for regressor in layout.params}
    for row in layout.parameters.coefficients:
        tied = {equation_of[label] for label in (row.label, *dict(row.equals))}
        if len(tied) > 1 and not tied <= set(layout.individual):
            needs.GROUP_LEVEL_CONSTRAINT.require(needs.traits(layout))
    return layout


def _refuse_centred_offsets(layout: Layout, constraints: Sequence[Constraint]) -> None:
    """An exposure that is centred within groups would leave their differences in it unexplained."""
    at_one = {
        name
        for each in constraints
        for name, w in each.weights.items()
        if len(each.weights) == 1 and w == each.value
    }
    for r in layout.params:
        linear = layout.outcomes[r.equation].family.identity_link
        if r.name in at_one and r.centring == "group" and not linear:
            raise FormulaError(
                f"'{r.name}' is fixed at 1, as an offset is, but `center` would take its group "
                "means away. Pass `center` a dict that names only the other terms, as in "
                "center={'x': 'group'}."
            )


class CoefficientNames:
    """Finds a model's coefficients under every name that they answer to."""

    def __init__(self, layout: Layout) -> None:
        self.labels = [regressor.name for regressor in layout.params]
        others = {
            loose(name): place
            for place, r in enumerate(layout.params)
            for name in spellings(r.within, r.between, layout.outcomes[r.equation].name)
        }
        self._spellings = others | {loose(name): place for place, name in enumerate(self.labels)}

    def place(self, name: str) -> int:
        place = self._spellings.get(loose(name))
        exact = {own: place for place, own in enumerate(self.labels)}
        return find(name, exact, "coefficient") if place is None or name in exact else place

    def linear(self, given: Any) -> tuple[Array, Array]:
        """R and q of Rγ = q, through patsy whichever formula engine statsmodels is set to."""
        names = [f"_b{place}_" for place in range(len(self.labels))]
        try:
            constraint = patsy.DesignInfo(names).linear_constraint(self._for_patsy(given))
        except FormulaError:
            raise
        except (patsy.PatsyError, ValueError, TypeError) as error:
            reason = re.sub(
                r"_b(\d+)_", lambda m: self.labels[int(m[1])], str(error).split("\n")[0]
            )
            raise FormulaError(f"Cannot read the constraint {given!r}: {reason}.") from None
        contrasts, values = constraint.coefs, constraint.constants.ravel()
        finite = np.isfinite(contrasts).all() and np.isfinite(values).all()
        if not finite or not contrasts.any(axis=1).all():
            raise FormulaError("Each constraint needs finite numbers, and a weight that is not 0.")
        return contrasts, values

    def _for_patsy(self, given: Any) -> Any:
        """Any form of constraint, with places instead of names."""
        if isinstance(given, str):
            return self._with_places(given)
        if isinstance(given, dict):
            return {self.place(n) if isinstance(n, str) else n: v for n, v in given.items()}
        if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], str):
            contrasts = np.atleast_2d(self.in_order(given[0], axis=-1))
            values = np.full(len(contrasts), given[1]) if np.ndim(given[1]) == 0 else given[1]
            return contrasts, values
        if isinstance(given, list | tuple | np.ndarray | pd.Index) and _are_names(given):
            return [self._with_places(each) for each in given]
        return self.in_order(given, axis=-1)

    def in_order(self, table: Any, axis: int) -> Any:
        """A table with one labelled axis in the order of `params`, and zero for absent names."""
        if not isinstance(table, pd.Series | pd.DataFrame) or not _are_names(table.axes[axis]):
            return table
        axis %= table.ndim
        places = [self.place(name) for name in table.axes[axis]]
        if len(set(places)) < len(places):
            raise FormulaError("Two labels name the same coefficient.")
        by_place = table.set_axis(places, axis=axis)
        return by_place.reindex(range(len(self.labels)), axis=axis, fill_value=0)

    def _with_places(self, text: str) -> str:
        """A constraint with each coefficient's name, in any spelling, replaced by its place."""
        if not text.strip():
            raise FormulaError("A constraint is empty.")
        # Names that differ only in spacing or quotes must be found before those are evened out.
        counts = Counter(map(loose, self.labels))
        alike = {name: place for place, name in enumerate(self.labels) if counts[loose(name)] > 1}
        replaced = _substitute(loose(_substitute(text, alike)), self._spellings)
        if "~~" in replaced:
            raise FormulaError(
                f"'{text}' names a variance or covariance, and a constraint takes only "
                "coefficients. Bars, `path_cov` and `error_cov` set covariances to zero."
            )
        if unknown := re.search(r"[^-+*/=,]*->[^-+*/=,]*|(?<![\w.])(?!_b\d+_)[^\W\d]\w*", replaced):
            raise FormulaError(
                f"There is no coefficient '{unknown[0]}'. {suggestion(unknown[0], self.labels)}"
            )
        if "==" in replaced or re.search("[<>]", replaced):
            raise FormulaError(f"A constraint is an equality with one =, which '{text}' is not.")
        return replaced


def _are_names(items: Any) -> bool:
    return np.iterable(items) and {isinstance(each, str) for each in items} == {True}


def _substitute(text: str, places: Mapping[str, int]) -> str:
    """Replace whole names, the longest first."""
    if not places:
        return text
    names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    pattern = rf"(?<![\w.:~>])(?:{names})(?![\w:~\[])"
    return re.sub(pattern, lambda match: f"_b{places[match[0]]}_", text)
