"""What the user asked for, checked and held as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mlpath.errors import FormulaError, listing, require_choice
from mlpath.formula.names import find
from mlpath.formula.system import System

GAUSSIAN = "gaussian"
BINARY = ("logit", "probit")
_FAMILIES = (GAUSSIAN, *BINARY, "poisson")
_STATSMODELS = {
    ("Gaussian", "Identity"): GAUSSIAN,
    ("Binomial", "Logit"): "logit",
    ("Binomial", "Probit"): "probit",
    ("Poisson", "Log"): "poisson",
}


@dataclass(frozen=True)
class Specification:
    """The arguments of `from_formula`, less the data; `system` is what the formulas say."""

    system: System
    formula: Sequence[str]
    between: Sequence[str] = ()
    center: str | Mapping[str, str | None] | None = None
    path_cov: str = "full"
    family: str | Mapping[str, str] = field(default_factory=dict)
    known_variance: str | None = None
    time: str | None = None
    missing: str = "drop"
    error_cov: str = "diagonal"

    def __post_init__(self) -> None:
        require_choice("path_cov", self.path_cov, ("full", "by_equation", "diagonal"))
        require_choice("error_cov", self.error_cov, ("unordered", "diagonal"))
        require_choice("missing", self.missing, ("drop", "raise"))
        for how in self.center.values() if isinstance(self.center, Mapping) else [self.center]:
            require_choice("center", how, (None, "group", "grand"))
        for argument in ("known_variance", "time"):
            if not isinstance(getattr(self, argument), str | None):
                raise FormulaError(f"{argument} must be the name of a column.")

    @cached_property
    def families(self) -> tuple[str, ...]:
        """Each equation's family."""
        equations = self.system.equations
        places = {e.name: k for k, e in enumerate(equations) if not e.group_level}
        chosen = self.family
        if isinstance(chosen, str):
            if len(places) > 1 and chosen != GAUSSIAN:
                raise FormulaError(
                    "With several equations, say whose family is meant: "
                    f"family={{outcome: {chosen!r}}}, for any of {listing(places)}."
                )
            chosen = dict.fromkeys(places, chosen)
        by_place = {find(name, places, "equation, for family, of"): f for name, f in chosen.items()}
        return tuple(by_place.get(k, GAUSSIAN) for k in range(len(equations)))


def family_names(family: Any) -> str | dict[str, str]:
    """Families by name, from names or statsmodels' objects."""
    if family is None:
        return {}
    if isinstance(family, Mapping):
        return {outcome: _family_name(each) for outcome, each in family.items()}
    return _family_name(family)


def _family_name(family: Any) -> str:
    if isinstance(family, type) and hasattr(family, "links"):
        family = family()
    if hasattr(family, "link"):
        kind = type(family).__name__, type(family.link).__name__.capitalize()
        family = _STATSMODELS.get(kind, "{} with the {} link".format(*kind))
    family = {"binomial": "logit"}.get(family, family) if isinstance(family, str) else family
    require_choice("family", family, _FAMILIES)
    return family
