"""From the values of an expression to labelled columns: numbers, or a factor's contrasts."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlpath import limits
from mlpath.arrays import Array
from mlpath.data.grouping import Grouping
from mlpath.data.tables import (
    factorize,
    lookalikes,
    plain,
    refuse_numbers_as_text,
    spelled_out,
    squarable,
)
from mlpath.errors import DataError, FormulaError, listing
from mlpath.formula.expressions import Expression
from mlpath.terms.columns import EncodedColumn
from mlpath.terms.formulaic_compat import Evaluated

# Integers that a user made categorical have at most this many levels, unless C() says so.
_FEW_LEVELS = 20


@dataclass(frozen=True)
class Encoded:
    """A factor's columns in full and, if they span the intercept, at reduced rank.

    `constant_in` holds the grouping factors within which it never varies.
    """

    full: Mapping[str, EncodedColumn]
    reduced: Mapping[str, EncodedColumn] | None
    constant_in: frozenset[str]
    codes: EncodedColumn | None = None

    def columns(self, reduced: bool) -> Mapping[str, EncodedColumn]:
        return self.reduced if reduced and self.reduced is not None else self.full

    @property
    def distinguishing(self) -> list[EncodedColumn]:
        """The fewest pieces that differ wherever the factor does."""
        return [self.codes] if self.codes else list(self.full.values())


@dataclass(frozen=True)
class Encoder:
    """An expression's `count` values: by row or, with a `level`, by that factor's groups."""

    expression: Expression
    evaluated: Evaluated
    count: int
    level: Grouping | None

    def encode(self, levels: dict[str, list[Any]], learning: bool) -> Encoded:
        """Factors' `levels` are recorded while `learning`, and obeyed afterwards."""
        text, values = self.expression.text, self.evaluated.values
        if isinstance(values, dict):
            return self._numbers()
        if np.shape(values)[:1] != (self.count,):
            raise self._wrong_length()
        if np.ndim(values) > 1:
            return self._numbers()
        column = plain(values if isinstance(values, pd.Series) else pd.Series(values))
        declared = self.evaluated.declared_categorical
        if column.dtype == np.float64 and not declared and text not in levels:
            return self._numbers(column)
        codes, labels = factorize(column)
        _refuse_undefined(text, codes < 0)
        if learning:
            if not declared:
                _refuse_accidental_factor(text, column, labels)
            _require_usable_count(text, labels)
            levels[text] = labels.tolist()
        else:
            codes = _find_levels(text, labels, levels.get(text))[codes]
        return self._contrasts(codes, levels[text])

    def _numbers(self, column: pd.Series | None = None) -> Encoded:
        text, evaluated, pieces = self.expression.text, self.evaluated, {}
        try:
            given = evaluated.numbers(text) if column is None else {text: column}
            columns = {name: np.asarray(values, dtype=float) for name, values in given.items()}
        except (TypeError, ValueError) as error:
            raise FormulaError(f"'{text}' does not give columns of numbers: {error}") from error
        for name, values in columns.items():
            if values.shape != (self.count,):
                raise self._wrong_length()
            if not self.expression.bare and not squarable(values):
                _refuse_undefined(text, ~np.isfinite(values))
                raise DataError(f"'{text}' has values too large to square. Rescale it.")
            pieces[name] = EncodedColumn(values, None if self.level is None else self.level.codes)
        kept = evaluated.numbers(text, reduced=True) if evaluated.spans_intercept else None
        return Encoded(pieces, kept and {name: pieces[name] for name in kept}, frozenset())

    def _contrasts(self, codes: Array, levels: list[Any]) -> Encoded:
        evaluated, level = self.evaluated, self.level
        if level is not None and len(levels) * len(level) > len(level.codes):
            # One code per row then takes less room than a table by group for each level.
            codes, level = codes[level.codes], None

        def piece(table: Array) -> EncodedColumn:
            return (
                EncodedColumn(table, codes)
                if level is None
                else EncodedColumn(table[codes], level.codes)
            )

        def columns(reduced: bool) -> dict[str, EncodedColumn]:
            tables = evaluated.contrasts(self.expression.text, levels, reduced)
            return {name: piece(table) for name, table in tables.items()}

        spans = evaluated.spans_intercept or not evaluated.declared_categorical
        numbering = piece(np.arange(len(levels)))
        return Encoded(columns(False), columns(True) if spans else None, frozenset(), numbering)

    def _wrong_length(self) -> FormulaError:
        return FormulaError(f"'{self.expression.text}' does not give one value for each row.")


def _refuse_undefined(text: str, undefined: Array) -> None:
    if undefined.any():
        raise DataError(
            f"'{text}' is missing or infinite for {undefined.sum():,} values whose inputs are "
            "present. Change the transform, or leave those rows out."
        )


def _require_usable_count(text: str, labels: pd.Index) -> None:
    if len(labels) > limits.DESIGN_COLUMNS:
        raise DataError(
            f"'{text}' has {len(labels):,} levels; the limit is "
            f"{limits.DESIGN_COLUMNS:,} design columns. An id belongs in `groups` or a bar."
        )
    if len(labels) == 1:
        raise DataError(f"'{text}' has one level, '{labels[0]}', in the analysed rows.")


def _refuse_accidental_factor(text: str, column: pd.Series, labels: pd.Index) -> None:
    """Refuse values that would become a factor without C(), but are not text or categories."""
    chosen = isinstance(column.dtype, pd.CategoricalDtype)
    if not chosen and column.dtype != "str":
        raise DataError(
            f"'{text}' holds {column.dtype} values. Convert them to numbers, or wrap it in C()."
        )
    if chosen:
        _refuse_numbers_as_categories(text, column.dtype, labels)
    if labels.dtype.kind in "iufb":
        return
    first = labels[:10_000].astype("str")
    # Categories such as "1", "2" and "3 or more" are meant as labels.
    if not (chosen and first.str.fullmatch(r"\d+( ?\+| \w.*)?").all()):
        refuse_numbers_as_text(text, first)
    if first.str.isspace().any():
        raise DataError(
            f"'{text}' has a level of spaces alone. Set it to missing, or keep it with C()."
        )
    if twins := lookalikes(labels[:10_000]):
        raise DataError(
            f"The levels {spelled_out(twins)} of '{text}' differ only in case or spaces, in a "
            "final stop or in how Unicode spells them. Make them equal, or wrap it in C() to keep "
            "them apart."
        )


def _refuse_numbers_as_categories(text: str, dtype: pd.CategoricalDtype, labels: pd.Index) -> None:
    """Refuse a number that read_spss or read_stata made categorical for one value label."""
    numbers = [x for x in labels[:10_000] if isinstance(x, Real) and not isinstance(x, bool)]
    by_hand = dtype.categories.dtype.kind in "iu" and not dtype.ordered
    # With two levels, the dummy says what the number would.
    if numbers and len(labels) > (_FEW_LEVELS if by_hand else 2):
        words = [label for label in labels if isinstance(label, str)]
        raise DataError(
            f"'{text}' holds numbers as categories, such as {listing([*words[:2], *numbers], 3)}, "
            "and would get a dummy for each. Convert it to numbers (read_spss and read_stata take "
            "convert_categoricals=False) and set any missing codes to missing, or wrap it in C() "
            "if it is a factor."
        )


def _find_levels(text: str, labels: pd.Index, known: list[Any] | None) -> Array:
    """The places of new data's levels among the fitted ones."""
    if known is None:
        raise DataError(f"'{text}' holds {listing(labels, 2)}, but the model needs numbers.")
    places = pd.Index(known).get_indexer(labels)
    if (places < 0).any() and labels.dtype == pd.Index(known).dtype == np.float64:
        # One of the two tables may have held the numbers in single precision.
        single = pd.Index(known).astype(np.float32)
        places = single.get_indexer(labels.astype(np.float32)) if single.is_unique else places
    if (places < 0).any():
        raise DataError(
            f"'{text}' has levels that the model has not seen: {listing(labels[places < 0])}. "
            f"It knows {listing(known)}."
        )
    return places
