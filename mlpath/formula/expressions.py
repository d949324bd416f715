"""One factor of a term: a column, or Python code over columns, lags and group statistics."""

import ast
import copy
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass

from mlpath import limits
from mlpath.errors import FormulaError
from mlpath.formula.text import STRING

_TO_HIDE = re.compile(
    rf"""{STRING}
    | `(?P<quoted>[^`]*)`
    | (?<![\w.])Q\(\s*(?P<mark>['"])(?P<called>[^`'"\\]*)(?P=mark)\s*\)
    | (?P<bare>\b\w*(?:[^\W\x00-\x7f]|_q\d+q_)\w*)""",
    re.VERBOSE,
)
_HIDDEN = re.compile(r"_q(\d+)q_")
_ESCAPED_BRACKETS = {ord(sign): f"\\x{ord(sign):x}" for sign in "()[]{}`"}
_DEEPEST = 50
_BASES = ("bs", "cc", "cr", "cs", "ns", "poly")


@dataclass(frozen=True)
class Name:
    """A column or, inside code, a constant from the caller."""

    text: str


@dataclass(frozen=True)
class Lag:
    """A column's value `periods` steps of time earlier.

    If `initial`, it is that value as a group's rows began, or those of a level of `factor`.
    """

    text: str
    column: str
    periods: int
    initial: bool = False
    factor: str | None = None

    def at_start(self, factor: str | None = None) -> "Lag":
        text = re.sub("^lag", "initial", self.text)
        if factor is not None:
            text = f"{text[:-1]}, factor={factor!r})"
        return Lag(text, self.column, self.periods, True, factor)


@dataclass(frozen=True)
class GroupStatistic:
    """`group_mean` or `group_sd`, over the model's groups unless `factor` names others."""

    text: str
    statistic: str
    argument: "Expression"
    factor: str | None


Input = Name | Lag | GroupStatistic


@dataclass(frozen=True)
class Expression:
    """Code in which `_0`, `_1` and so on stand for the inputs; `text` is its label."""

    text: str
    inputs: tuple[Input, ...]
    code: str = "_0"
    functions: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Input) -> "Expression":
        return cls(source.text, (source,))

    @property
    def bare(self) -> bool:
        return self.code == "_0"

    @property
    def keeps_levels(self) -> bool:
        """Whether its categories are its first input's values, as in `f` or `C(f, Sum)`."""
        return self.bare or self.code.startswith(("C(_0)", "C(_0,"))

    def walk(self) -> Iterator[Input]:
        """Yield every input, including those inside group statistics."""
        for source in self.inputs:
            yield source
            if isinstance(source, GroupStatistic):
                yield from source.argument.walk()

    @property
    def names(self) -> set[str]:
        """The columns that it reads in the same row, without those that it only lags."""
        return {source.text for source in self.walk() if isinstance(source, Name)}

    @property
    def lagged(self) -> set[str]:
        return {s.column for s in self.walk() if isinstance(s, Lag) and not s.initial}


class Quoting:
    """Replaces back-quoted and accented names by plain identifiers, so that Python parses them.

    Python would reject the first kind and normalise the second.
    """

    def __init__(self) -> None:
        self._typed: list[str] = []

    def hide(self, text: str) -> str:
        def replacement(match: re.Match[str]) -> str:
            if match.lastgroup is None:
                # formulaic counts the brackets inside strings. A raw string takes no escapes.
                raw = "\\" in match[0] or text[: match.start()].endswith(("r", "f"))
                return match[0] if raw else match[0].translate(_ESCAPED_BRACKETS)
            name = match[match.lastgroup]
            if not name:
                raise FormulaError(f"'{text}' quotes an empty name.")
            return self.stand_in(name)

        return _TO_HIDE.sub(replacement, text)

    def stand_in(self, name: str) -> str:
        """The one identifier for a column, however it was quoted."""
        reserved = keyword.iskeyword(name) or _HIDDEN.search(name)
        if name.isidentifier() and name.isascii() and not reserved:
            return name
        typed = name if name.isidentifier() else f"`{name}`"
        if typed not in self._typed:
            self._typed.append(typed)
        return f"_q{self._typed.index(typed)}q_"

    def typed(self, text: str) -> str:
        known = dict(enumerate(self._typed))
        return _HIDDEN.sub(lambda match: known.get(int(match[1]), match[0]), text)

    def name(self, text: str) -> str:
        return self.typed(text).replace("`", "")


def parse_expression(code: str, quoting: Quoting) -> Expression:
    """Parse Python code in which `quoting` has replaced names that are not identifiers."""
    return _Reader(quoting, 0).read(ast.parse(code.strip(), mode="eval").body)


class _Reader(ast.NodeTransformer):
    """Replaces what code reads by numbered inputs, so that columns never hide functions."""

    def __init__(self, quoting: Quoting, depth: int) -> None:
        self.quoting, self.depth = quoting, depth
        self.inputs: list[Input] = []
        self.functions: list[str] = []
        self.local: set[str] = set()

    def read(self, node: ast.expr) -> Expression:
        text = self._label(node)
        if self.depth > _DEEPEST:
            raise FormulaError(f"'{text}' is nested too deeply.")
        code = ast.unparse(self.visit(node))
        if code == "_0":
            return Expression.of(self.inputs[0])
        return Expression(text, tuple(self.inputs), code, tuple(dict.fromkeys(self.functions)))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return node if node.id in self.local else self._input(Name(self.quoting.name(node.id)))

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        outer = self.local
        self.local = outer | {argument.arg for argument in node.args.args}
        self.generic_visit(node)
        self.local = outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Attribute(ast.Name("np")):
                self.functions.append("np")
                return self._visit_arguments(node)
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        function = node.func.id = self.quoting.name(node.func.id)
        if function == "Q":
            return self._input(Name(self._column(node)))
        if function == "lag":
            return self._input(self._lag(node))
        if function == "initial":
            return self._initial(node)
        if function in ("group_mean", "group_sd"):
            return self._input(self._statistic(function, node))
        if function in _BASES:
            self._refuse_wide_basis(node)
        self.functions.append(function)
        return self._visit_arguments(node)

    def _visit_arguments(self, node: ast.Call) -> ast.Call:
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _refuse_wide_basis(self, node: ast.Call) -> None:
        """Refuse a spline or polynomial with too many columns, before formulaic builds them."""
        for size in (
            *node.args[1:2],
            *(k.value for k in node.keywords if k.arg in ("df", "degree")),
        ):
            match size:
                case ast.Constant(int(count)) if count > limits.BASIS_COLUMNS:
                    raise FormulaError(
                        f"'{self._label(node)}' has too many columns; the limit is "
                        f"{limits.BASIS_COLUMNS} for a spline or polynomial."
                    )

    def _input(self, source: Input) -> ast.Name:
        if source not in self.inputs:
            self.inputs.append(source)
        return ast.Name(f"_{self.inputs.index(source)}", ast.Load())

    def _label(self, node: ast.AST) -> str:
        return self.quoting.typed(ast.unparse(node))

    def _column(self, node: ast.AST) -> str:
        """The column that a name, a string or `Q()` of a string stands for."""
        match node:
            case ast.Name(name):
                return self.quoting.name(name)
            case ast.Constant(str(name)) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return name
        raise FormulaError(
            f"'{self._label(node)}' must be the name of a column. Functions go outside, as in "
            "np.log(lag(x))."
        )

    def _arguments(self, node: ast.Call, second: str) -> tuple[ast.expr, ast.expr | None]:
        given = [*node.args, *(k.value for k in node.keywords if k.arg == second and node.args)]
        if not 1 <= len(given) <= 2 or len(given) != len(node.args) + len(node.keywords):
            raise FormulaError(f"'{self._label(node)}' takes a variable and, optionally, {second}.")
        return given[0], given[1] if len(given) == 2 else None

    def _initial(self, node: ast.Call) -> ast.AST:
        """Parse `initial(y, k, factor=f)`, or `initial()` around a function of a lag or column."""
        factor = next((self._column(k.value) for k in node.keywords if k.arg == "factor"), None)
        node = ast.Call(node.func, node.args, [k for k in node.keywords if k.arg != "factor"])
        variable = self._arguments(node, "k")[0]
        inner = _Reader(self.quoting, self.depth + 1).read(copy.deepcopy(variable))
        match inner.inputs:
            case (Lag(initial=False) as lag,) if len(node.args) + len(node.keywords) == 1:
                pass
            case (Name(name),) if not inner.bare:
                node.args = [ast.Name(self.quoting.stand_in(name)), *node.args[1:]]
                lag = self._lag(node, 0)
            case _:
                return self._input(self._lag(node, 0).at_start(factor))
        self.functions += inner.functions
        start = self._input(lag.at_start(factor)).id
        return ast.parse(re.sub(r"\b_0\b", start, inner.code), mode="eval").body

    def _lag(self, node: ast.Call, least: int = 1) -> Lag:
        variable, steps = self._arguments(node, "k")
        periods = 1 if steps is None else getattr(steps, "value", None)
        if not isinstance(periods, int) or not least <= periods <= 10**6:
            raise FormulaError(f"In '{self._label(node)}', k must be a positive whole number.")
        text = f"lag({self._label(variable)}{'' if periods == 1 else f', {periods}'})"
        return Lag(text, self._column(variable), periods)

    def _statistic(self, function: str, node: ast.Call) -> GroupStatistic:
        text = self._label(node)
        variable, factor = self._arguments(node, "factor")
        argument = _Reader(self.quoting, self.depth + 1).read(variable)
        column = None if factor is None else self._column(factor)
        return GroupStatistic(text, function, argument, column)
