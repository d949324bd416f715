"""Splitting formula text at separators that are outside quotes and brackets."""

import re
from collections.abc import Container, Iterable

from mlpath import limits
from mlpath.errors import FormulaError

STRING = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
_QUOTED = re.compile(rf"`[^`]*`|{STRING}")
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED.pattern})|#[^\r\n]*")
_BRACKET = re.compile(r"[()\[\]{}]")
_CLOSER = {"(": ")", "[": "]", "{": "}"}
# A break ends a line unless an operator stands next to it.
_LINE = re.compile(r"\S(?:[^\r\n]*[-+*:~/]\s+|[^\r\n]*[\r\n]\s*(?=[-+*:]))*[^\r\n]*")


def blank_quotes(text: str) -> str:
    """The text at the same length, with its strings and back-quoted names blanked."""
    return _QUOTED.sub(lambda match: "_" * len(match[0]), text)


def outline(text: str) -> str:
    """The text at the same length, with everything inside quotes and brackets blanked."""
    flat = blank_quotes(text)
    if stray := re.search("[`'\"]", flat):
        raise FormulaError(f"The quote {stray[0]} in '{text.strip()}' is never closed.")
    expected: list[str] = []
    pieces, copied = [], 0
    for match in _BRACKET.finditer(flat):
        if match[0] in _CLOSER:
            if not expected:
                pieces.append(flat[copied : match.end()])
                copied = match.end()
            expected.append(_CLOSER[match[0]])
        elif not expected or expected.pop() != match[0]:
            raise FormulaError(f"The bracket {match[0]} in '{text.strip()}' has no partner.")
        elif not expected:
            pieces.append("_" * (match.start() - copied))
            copied = match.start()
    if expected:
        raise FormulaError(f"A closing {expected[-1]} is missing in '{text.strip()}'.")
    return "".join(pieces) + flat[copied:]


def split(text: str, separator: str) -> list[str]:
    """The stripped parts between top-level separators."""
    parts, start = [], 0
    for part in outline(text).split(separator):
        parts.append(text[start : start + len(part)].strip())
        start += len(part) + len(separator)
    return parts


def statements(source: str | Iterable[str] | None, argument: str) -> list[str]:
    """The lines of a string or of a list of strings, without comments."""
    if source is None:
        return []
    texts = list(source) if isinstance(source, list | tuple) else [source]
    strings = [text for text in texts if isinstance(text, str)]
    if len(strings) < len(texts):
        raise FormulaError(f"{argument} must be a string or a list of strings.")
    if (length := sum(map(len, strings))) > limits.FORMULA_CHARACTERS:
        raise FormulaError(
            f"{argument} has {length:,} characters; the limit is {limits.FORMULA_CHARACTERS:,}."
        )
    lines = []
    for text in strings:
        text = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or "", text).lstrip("\ufeff")
        lines += [text[slice(*line.span())].strip() for line in _LINE.finditer(outline(text))]
    return lines


def unquote(name: str) -> str:
    """A column's name from the way that it is typed."""
    name = name.strip()
    match = re.fullmatch(r"`([^`]*)`|Q\(\s*(['\"])(.*)\2\s*\)", name, re.DOTALL)
    return name if match is None else match[3] if match[2] else match[1]


def quote_dotted(line: str, columns: Container[str]) -> str:
    """Back-quote columns such as `IQ.verb`, which Python would read as an attribute."""
    return re.sub(
        rf"{_QUOTED.pattern}|(?<![\w.])([^\W\d]\w*\.[\w.]+)",
        lambda match: f"`{match[1]}`" if match[1] and match[1] in columns else match[0],
        line,
    )
