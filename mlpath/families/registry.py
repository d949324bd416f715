"""The families by name, and by the other spellings that `family=` accepts."""

from typing import Any

from mlpath.errors import require_choice
from mlpath.families.base import Family
from mlpath.families.gaussian import GAUSSIAN

FAMILIES: dict[str, Family] = {GAUSSIAN.name: GAUSSIAN}


def register(kind: type[Family]) -> type[Family]:
    """Make a family known by its name; a class decorator."""
    FAMILIES[kind.name] = kind()
    return kind


def find_family(given: Any) -> Family:
    """The family that a name, an alias, or a statsmodels family or its class stands for."""
    if isinstance(given, type) and hasattr(given, "links"):
        given = given()
    if hasattr(given, "link"):
        given = _described(type(given).__name__, type(given.link).__name__)
    if isinstance(given, str):
        for family in FAMILIES.values():
            described = [_described(*family.statsmodels)] if family.statsmodels else []
            if given in (*family.aliases, *described):
                return family
    require_choice("family", given, list(FAMILIES))
    return FAMILIES[given]


def _described(distribution: str, link: str) -> str:
    # statsmodels has each link under a capitalised and a lower-case class name.
    return f"{distribution} with the {link.capitalize()} link"
