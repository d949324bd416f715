"""From terms to design columns, each split into its level-1 and group-level parts."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlpath import limits
from mlpath.errors import DataError
from mlpath.formula.expressions import Expression, GroupStatistic
from mlpath.formula.names import INTERCEPT, loose, orderings
from mlpath.formula.terms import Term, term_name
from mlpath.specification.layout import Interaction
from mlpath.terms.columns import EncodedColumn
from mlpath.terms.encoding import Encoded
from mlpath.terms.evaluator import Evaluator
from mlpath.terms.formulaic_compat import full_rank_products


@dataclass(frozen=True)
class Column:
    """One column of a term.

    Attributes
    ----------
    pieces
        In the order typed.
    factors
        The expressions behind its level-1 part.
    saturated
        Whether its group-level part, with its term's other columns, spans the constant.
    """

    term: Term
    pieces: Interaction
    within: Interaction
    between: Interaction
    factors: Term
    saturated: bool

    def aliases(self) -> set[str]:
        """The loose names of its level-1 part: as a column, and as a term."""
        if not self.within:
            return {INTERCEPT, "1"}
        forms = (self.within, [expression.text for expression in self.factors])
        return {loose(":".join(order)) for form in forms for order in orderings(form)}

    def variable(self) -> str | None:
        """The one variable behind its level-1 part, as `g` is behind `C(g)`."""
        inputs = [source.text for factor in self.factors for source in factor.inputs]
        return loose(inputs[0]) if len(self.factors) == 1 and inputs else None


class Expander:
    """Expands terms, and remembers where each piece came from."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.sources: dict[str, tuple[str, bool]] = {}
        self.evaluated: dict[str, EncodedColumn] = {}
        self.constant_in: dict[str, frozenset[str]] = {}
        self.dummies: dict[str, None] = {}
        self._orders: dict[frozenset[str], Interaction] = {}

    def expand(self, terms: Sequence[Term]) -> list[Column]:
        """The columns of one right side, at full rank as formulaic encodes them."""
        expressions = {factor.text: factor for term in terms for factor in term}
        encoded = {text: self.evaluator.encode(factor) for text, factor in expressions.items()}
        _require_few_columns(terms, encoded)
        spanning = {text for text, factor in encoded.items() if factor.reduced is not None}
        texts = [[factor.text for factor in term] for term in terms]
        return [
            column
            for term, products in zip(terms, full_rank_products(texts, spanning), strict=True)
            for product in products
            for column in self._columns(term, [(expressions[t], rank) for t, rank in product])
        ]

    def pieces(self, expression: Expression, reduced: bool = False) -> list[str]:
        encoded = self.evaluator.encode(expression)
        for name, piece in encoded.columns(reduced).items():
            self.sources.setdefault(name, (expression.text, reduced))
            known = self.evaluated.setdefault(name, piece)
            if known is not piece and not np.array_equal(known.values, piece.values):
                raise DataError(f"Two terms make different columns named '{name}'. Rename one.")
            self.constant_in[name] = encoded.constant_in
            if encoded.codes is not None:
                self.dummies[name] = None
        return list(encoded.columns(reduced))

    def parts(self, column: Column) -> list[Column]:
        """Each level-1 piece as a column. One of all a factor's dummies counts as `saturated`."""
        expressions, found = {expression.text: expression for expression in column.factors}, []
        for piece in column.within:
            text, reduced = self.sources[piece]
            term = (expressions[text],)
            saturated = not reduced and self.evaluator.encode(term[0]).reduced is not None
            found.append(Column(term, (piece,), (piece,), (), term, saturated))
        return found

    def moderates(self, column: Column, factor: str) -> bool:
        """Whether a column holds a variable that is constant within a factor's groups.

        One that only shifts a level-1 variable, as in `I(x - x_mean)`, leaves it a path.
        """
        if any(factor in self.constant_in[piece] for piece in column.between):
            return True
        for expression in column.factors:
            placed = [self.evaluator.variable(source) for source in expression.inputs]
            shifted = re.fullmatch(r"(I\()?_\d+( [-+] _\d+)+\)?", expression.code)
            grouped = [
                each is not None and factor in each[1] and not isinstance(source, GroupStatistic)
                for source, each in zip(expression.inputs, placed, strict=True)
            ]
            if any(grouped) and not shifted:
                return True
        return False

    def _columns(self, term: Term, product: list[tuple[Expression, bool]]) -> Iterator[Column]:
        encoded = [self.evaluator.encode(expression) for expression, _ in product]
        level_1 = tuple(e for (e, _), f in zip(product, encoded, strict=True) if not f.constant_in)
        saturated = all(
            factor.reduced is not None and not reduced
            for (_, reduced), factor in zip(product, encoded, strict=True)
            if factor.constant_in
        )
        choices = [self.pieces(expression, reduced) for expression, reduced in product]
        for backwards in itertools.product(*reversed(choices)):
            pieces = backwards[::-1]
            within = self._ordered([piece for piece in pieces if not self.constant_in[piece]])
            between = self._ordered([piece for piece in pieces if self.constant_in[piece]])
            yield Column(term, pieces, within, between, level_1, saturated)

    def _ordered(self, pieces: list[str]) -> Interaction:
        """One order for each product, so that `a:b` and `b:a` are the same column."""
        return self._orders.setdefault(frozenset(pieces), tuple(pieces))


def _require_few_columns(terms: Sequence[Term], encoded: Mapping[str, Encoded]) -> None:
    """Refuse a right side that is too wide, before its columns are listed."""
    width = 0
    for term in terms:
        factors = [encoded[factor.text] for factor in term]
        width += math.prod(len(factor.columns(True)) for factor in factors)
        cells = math.prod(len(factor.full) for factor in factors)
        if max(width, cells / 4) > limits.DESIGN_COLUMNS:
            raise DataError(
                f"With '{term_name(term)}', a right side has {max(width, cells):,} columns; "
                f"the limit is {limits.DESIGN_COLUMNS:,} design columns."
            )
        if (count := sum(f.reduced is not None for f in factors)) > limits.FACTORS_IN_A_TERM:
            raise DataError(
                f"'{term_name(term)}' multiplies {count} categorical factors; the limit is "
                f"{limits.FACTORS_IN_A_TERM}. Join some in one column."
            )


def named(name: str, columns: Sequence[Column]) -> list[Column]:
    """The columns whose level-1 part a user means by a column's, a term's or a variable's name."""
    wanted = loose(name)
    if found := [column for column in columns if wanted in column.aliases()]:
        return found
    found = [column for column in columns if column.variable() == wanted]
    return found if len({column.factors for column in found}) == 1 else []
