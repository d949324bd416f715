"""Other programs' spellings, refused with the one that works here.

Only what a user types is checked, so that the formulas of a saved result are read as they were.
"""

import re
from collections.abc import Container, Iterable, Sequence

from mlpath.errors import DataError, FormulaError, suggestion
from mlpath.formula.text import blank_quotes, statements

_NUMBER = r"(?<![\w.])(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
_CONSTANT = rf"(?:{_NUMBER}|\(\s*[-+]?{_NUMBER}\s*\))"
_NAME = r"[^\W\d][\w.]*"
_TERM = r"(?:(?<![\w.])[\w.]+(?:\(_*\))?|\([^()]*\))"
_TIMES = r"\s*(?:[:/]|(?<!\*)\*(?!\*))\s*"
_STRUCTURES = "us|cs|ar1|toep|rr|ou|exp|homcs|hetar1"

# Word processors and PDF files put these in place of a formula's signs.
_LOOKALIKES = {
    **dict.fromkeys("∼˜～⁓", "~"),
    **dict.fromkeys("−–—‐‑", "-"),
    **dict.fromkeys("×∗＊", "*"),
    **dict.fromkeys("∣│｜¦", "|"),
    **dict.fromkeys("‘’“”„", "'"),
    "→": "->",
    "＋": "+",
    "（": "(",
    "）": ")",
}
# Matched where quoted text is blanked.
_ANYWHERE = {
    r"^level\s*:\s*\w+$": (
        "is lavaan's. Write the level-1 equations in `formula`, each with + (1 | cluster), and "
        "group-level predictors as between='Intercept -> y ~ w'."
    ),
    r"^[^~]*==[^~]*$": (
        "is lavaan's constraint. Name the paths for their arrows, and pass "
        "constraints='a->y = b->y'."
    ),
    r"(?<![\w.])as\.factor\b": "is R's. Write C().",
    r"(?<![\w.])as\.(?:numeric|integer|double)\b": (
        "is R's. Convert the column with pd.to_numeric(); booleans are numbers already."
    ),
    r"(?<![\w.])(?:hom)?diag\([^|]*\|[^)]*\)": "is R's. Write (x || g).",
    rf"(?<![\w.])(?:{_STRUCTURES})\([^|()]*\|[^)]*\)": (
        "is glmmTMB's. Write (x | g) for coefficients that covary freely, or (x || g) for "
        "independent ones."
    ),
    r"^cbind\([^~]*\)(?=\s*~)|\|\s*trials\([^~]*\)(?=\s*~)": (
        "is R's, for successes out of trials. Give each trial a row with a 0 or a 1, and pass "
        "family='logit'. Several outcomes take an equation each."
    ),
    r",\s*random\s*=": "is nlme's. Add a bar to the equation: + (x | g).",
}
# Matched where the arguments of functions are blanked too.
_AMONG_TERMS = {
    r"\|\s*\w+\s*\|": (
        "is brms's. Write (x | g): the random coefficients of all equations covary by default."
    ),
    rf"~~\s*{_CONSTANT}{_TIMES}{_TERM}": (
        "is lavaan's way to fix a covariance. Leave the line out; error_cov='diagonal' keeps "
        "errors independent."
    ),
    rf"{_CONSTANT}{_TIMES}{_TERM}|{_TERM}{_TIMES}{_CONSTANT}": (
        "multiplies a term by a number, as lavaan does to fix a path. For a path of zero, leave "
        "the term out. For another value, write the variable alone and pass "
        "constraints='x->y = 0.5'. To rescale a predictor, write I(0.5 * x)."
    ),
    rf"(?<![\w.])(?:start|label|equal|prior)\(_*\)\s*\*\s*{_TERM}": (
        "has a modifier of lavaan's. Write the variable alone. For equal paths, pass "
        "constraints='a->y = b->y'."
    ),
}


def refuse_habits(
    source: str | Iterable[str] | None,
    argument: str,
    columns: Sequence[str],
    namespace: Container[str],
) -> None:
    """Refuse text that means something else in lavaan, R or Stata than it would here."""
    for line in statements(source, argument):
        flat = blank_quotes(line)
        for sign in sorted(_LOOKALIKES.keys() & set(flat)):
            raise FormulaError(
                f"'{line}' holds {sign} (U+{ord(sign):04X}), which only looks like "
                f"{_LOOKALIKES[sign]}. Type that instead, or put a column's name in back-quotes."
            )
        terms = _blank_code(flat)
        for shape, habits in ((flat, _ANYWHERE), (terms, _AMONG_TERMS)):
            for pattern, remark in habits.items():
                if found := re.search(pattern, shape):
                    raise FormulaError(f"'{line[slice(*found.span())]}' {remark}")
        for name in re.findall(r"[=,]\s*(TRUE|FALSE|T|F)\s*[,)]", flat):
            if name not in columns and name not in namespace:
                raise FormulaError(f"In '{line}', R's {name} is written {name[0] == 'T'}.")
        _refuse_prefixes(line, terms, columns)
    for text in [source] if isinstance(source, str) else source or ():
        _refuse_crosses(text, columns)


def _blank_code(flat: str) -> str:
    """Blank powers and the insides of calls and braces, where numbers are no terms."""
    pieces, depth = [""], 0
    for piece in re.split(r"([(){}])", flat):
        calls = piece == "{" or (piece == "(" and re.match(r"\w", pieces[-1][-1:]) is not None)
        depth -= bool(depth) and piece in (")", "}")
        pieces.append("_" * len(piece) if depth else piece)
        depth += calls or (bool(depth) and piece == "(")
    return re.sub(r"(?:\*\*|\^)\s*\d+", lambda power: "_" * len(power[0]), "".join(pieces))


def _refuse_prefixes(line: str, terms: str, columns: Sequence[str]) -> None:
    for found in re.finditer(rf"[~+]\s*((\w+)\s*\*\s*{_TERM})", terms):
        name = line[slice(*found.span(2))]
        if name.isidentifier() and name not in columns:
            raise DataError(
                f"There is no column '{name}', which '{line[slice(*found.span(1))]}' needs. "
                f"{suggestion(name, columns)} If it is a label, as in lavaan, leave it out: "
                "* is an interaction, and paths are named for their arrows, as in "
                "constraints='a->y = b->y'."
            )
    for found in re.finditer(rf"(?<![\w.])([ic])\.({_NAME})", terms):
        if found[2] in columns and found[0] not in columns:
            own = f"C({found[2]})" if found[1] == "i" else found[2]
            raise FormulaError(f"Stata's {found[0]} is written {own}.")


def _refuse_crosses(text: str, columns: Sequence[str]) -> None:
    """Refuse Stata's `a#b`, whose # would be read as the start of a comment."""
    pattern = rf"^[^#\n]*?\b(\w+(##?)(?:[ic]\.)?({_NAME}))"
    for found in re.finditer(pattern, blank_quotes(text), re.MULTILINE):
        if found[3] in columns:
            raise FormulaError(
                f"In '{found[1]}', # starts a comment. Stata's {found[2]} is written "
                f"{'*' if found[2] == '##' else ':'}; before a comment, put a space."
            )
