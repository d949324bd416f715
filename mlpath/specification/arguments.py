"""What the user asked for, checked and held as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mlpath.errors import FormulaError, listing, require_choice
from mlpath.families import GAUSSIAN, Family, find_family
from mlpath.formula.names import find
from mlpath.formula.system import System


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
    def families(self) -> tuple[Family, ...]:
        """Each equation's family."""
        equations = self.system.equations
        places = {e.name: k for k, e in enumerate(equations) if not e.group_level}
        chosen = self.family
        if isinstance(chosen, str):
            if len(places) > 1 and not find_family(chosen).normal_errors:
                raise FormulaError(
                    "With several equations, say whose family is meant: "
                    f"family={{outcome: {chosen!r}}}, for any of {listing(places)}."
                )
            chosen = dict.fromkeys(places, chosen)
        by_place = {find(name, places, "equation, for family, of"): f for name, f in chosen.items()}
        return tuple(find_family(by_place.get(k, GAUSSIAN.name)) for k in range(len(equations)))


def family_names(family: Any) -> str | dict[str, str]:
    """Families by name, from names or statsmodels' objects."""
    if family is None:
        return {}
    if isinstance(family, Mapping):
        return {outcome: find_family(each).name for outcome, each in family.items()}
    return find_family(family).name
