"""Right sides: formulaic's terms, and lme4's bars."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Token

from mlpath import limits
from mlpath.errors import FormulaError
from mlpath.formula.expressions import Expression, Name, Quoting, parse_expression
from mlpath.formula.text import outline, split, unquote

# A product of factors; the empty one is the intercept.
Term = tuple[Expression, ...]

_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
_MOST_PRODUCTS = 20 * limits.DESIGN_COLUMNS


@dataclass(frozen=True)
class Bar:
    """`(terms | factor)`; `factor` holds the columns of its key, and `||` is `independent`."""

    terms: tuple[Term, ...]
    factor: tuple[str, ...]
    independent: bool


def term_name(term: Term) -> str:
    return ":".join(expression.text for expression in term)


def parse_terms(text: str, others: Sequence[str] = ()) -> tuple[Term, ...]:
    """The terms of a right side without bars, lowest degree first. `.` stands for `others`."""
    # Most outcomes and bars are this plain, and formulaic's parser is slow beside a small fit.
    if text == "1":
        return ((),)
    if text.isidentifier():
        return (), (Expression.of(Name(text)),)
    quoting = Quoting()
    hidden = quoting.hide(text)
    dotted = re.search(r"(?<![\w)\]])\.(?!\w)", hidden)
    context: dict[str, Any] = {
        "__formulaic_variables_available__": [quoting.stand_in(name) for name in others if dotted]
    }
    try:
        tokens = list(_PARSER.get_tokens_from_formula(hidden, context=context))
        for token in tokens:
            if token.kind is Token.Kind.NAME:
                token.token = quoting.stand_in(quoting.name(token.token))
        tree = _PARSER.get_ast_from_tokens(tokens, context=context)
        _refuse_explosion(tree, len(others), text)
        found = _PARSER.get_terms_from_ast(tree, context=context).root
        terms = [_term(term.factors, quoting) for term in found]
    except FormulaError:
        raise
    except Exception as error:
        # formulaic and Python's parser signal bad input through many built-in exceptions.
        raise FormulaError(f"Cannot read '{text}': {quoting.typed(_explain(error))}") from None
    distinct: dict[frozenset[Expression], Term] = {}
    for term in sorted(terms, key=len):
        distinct.setdefault(frozenset(term), term)
    return tuple(distinct.values())


def parse_right_side(text: str, others: Sequence[str]) -> tuple[tuple[Term, ...], tuple[Bar, ...]]:
    """An equation's fixed terms and its bars."""
    shape = outline(text)
    if "|" in shape:
        raise FormulaError(f"In '{text}', a bar needs its own parentheses: + (1 + x | group).")
    bars, fixed, copied = [], "", 0
    for match in re.finditer(r"(?:^|\+)\s*\((_*)\)\s*(?=[-+]|$)", shape):
        inside = text[slice(*match.span(1))]
        if "|" in outline(inside):
            bars += _bars(inside)
            fixed, copied = fixed + text[copied : match.start()], match.end()
    fixed += text[copied:]
    keys = {column for bar in bars for column in bar.factor}
    others = [name for name in others if name not in keys]
    return parse_terms(fixed.strip() or "1", others), tuple(bars)


def parse_factor(text: str) -> tuple[str, ...]:
    """The columns of a key such as `school:class`."""
    columns = tuple(dict.fromkeys(unquote(part) for part in split(text, ":")))
    if not all(columns):
        raise FormulaError(f"'{text}' does not name a grouping column.")
    return columns


def _bars(text: str) -> list[Bar]:
    independent = "||" in outline(text)
    sides = split(text, "||" if independent else "|")
    if len(sides) != 2 or not all(sides):
        raise FormulaError(f"'({text})' must have the form (terms | group).")
    if re.search(r"[+*|]", outline(sides[1])):
        raise FormulaError(f"In '({text})', give each grouping factor a bar of its own.")
    key: tuple[str, ...] = ()
    terms, bars = parse_terms(sides[0]), []
    for level in split(sides[1], "/"):
        key = tuple(dict.fromkeys((*key, *parse_factor(level))))
        bars.append(Bar(terms, key, independent))
    return bars


def _term(factors: Sequence[Factor], quoting: Quoting) -> Term:
    expressions = []
    for factor in factors:
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            expressions.append(Expression.of(Name(quoting.name(factor.expr))))
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            expressions.append(parse_expression(factor.expr, quoting))
        elif factor.expr != "1":
            raise FormulaError(f"Write a multiple of a variable as I({factor.expr} * x).")
    return tuple(dict.fromkeys(expressions))


def _explain(error: Exception) -> str:
    reason = "It is not a valid formula"
    if isinstance(error, FormulaicError | SyntaxError):
        reason = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
    if "`|`" in reason:
        return "a bar must be a term of its own, as in + (1 + x | group)."
    if "scaling" in reason:
        # formulaic's tip leads to a multiple of a term, which is refused too.
        reason = "No number but 0 and 1 is a term"
    return (
        f"{reason.rstrip('.')}. Put arithmetic and comparisons in I(), and unusual column names "
        "in back-quotes, as in `my y`."
    )


def _refuse_explosion(tree: Any, others: int, text: str) -> None:
    """Refuse a formula that expands to too many terms, before formulaic expands it."""
    counts: dict[int, int] = {}
    nodes = [tree]
    for node in nodes:
        nodes += node.args if isinstance(node, ASTNode) else []
    for node in reversed(nodes):
        count = 1
        if isinstance(node, ASTNode):
            count = _count_products(node, [counts[id(part)] for part in node.args], others, text)
        if count > _MOST_PRODUCTS:
            raise FormulaError(
                f"'{text}' expands to too many terms; the limit is "
                f"{limits.DESIGN_COLUMNS:,} design columns."
            )
        counts[id(node)] = count


def _count_products(node: ASTNode, sizes: list[int], others: int, text: str) -> int:
    """The most terms that an operator makes from operands with these numbers of terms."""
    match node.operator.symbol:
        case ":":
            return sizes[0] * sizes[1]
        case "*":
            return sizes[0] * sizes[1] + sum(sizes)
        case "**" | "^":
            power = str(node.args[1])
            if not re.fullmatch(r"[1-9]\d?", power):
                raise FormulaError(f"In '{text}', a power must be a whole number below 100.")
            if sizes[0] == 1:
                raise FormulaError(
                    f"In '{text}', a power crosses a term with itself, which changes nothing. "
                    f"Write a power of a variable as I(x**{power})."
                )
            return sizes[0] ** int(power)
        case "." if not others:
            raise FormulaError(f"In '{text}', '.' stands for no column. Name the variables.")
        case ".":
            return others
    return sum(sizes)
