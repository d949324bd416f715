"""How coefficients are named, and how the names that users type are matched to them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, permutations
from typing import TypeVar

from mlpath.errors import FormulaError, suggestion

INTERCEPT = "Intercept"
Value = TypeVar("Value")


def coefficient_name(pieces: Sequence[str], outcome: str, between: Sequence[str] = ()) -> str:
    """`ses->ach`, or `ses->ach~sector` for a between-group coefficient."""
    path = f"{':'.join(pieces) or INTERCEPT}->{outcome}"
    return f"{path}~{':'.join(between)}" if between else path


def loose(name: str) -> str:
    """A name without the quoting and spacing that may differ between two ways to type it."""
    name = re.sub(r"\bQ\(\s*(['\"])(.*?)\1\s*\)", r"\2", name).replace("`", "").replace('"', "'")
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(name.split()))


def orderings(pieces: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The orders in which a product's pieces may be typed."""
    return islice(permutations(pieces), 24)


def spellings(within: Sequence[str], between: Sequence[str], outcome: str) -> Iterator[str]:
    """Every name of one coefficient: `ses->ach~sector` is also `ses:sector->ach`."""
    for pieces in orderings([*within, *between]):
        yield coefficient_name(pieces, outcome)
    for pieces in orderings(within):
        for moderators in orderings(between):
            yield coefficient_name(pieces, outcome, moderators)


def find(name: object, known: Mapping[str, Value], what: str) -> Value:
    """Look up a name that a user typed, or raise an error that suggests the nearest."""
    if isinstance(name, str):
        if name in known:
            return known[name]
        wanted = loose(name)
        for option, value in known.items():
            if loose(option) == wanted:
                return value
    raise FormulaError(f"There is no {what} '{name}'. {suggestion(str(name), known)}".strip())
