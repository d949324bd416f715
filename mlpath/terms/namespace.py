"""The names that a formula may use when the user gives no `context`."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from mlpath.errors import FormulaError


def callers_names(context: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """`context`, or else the names of whoever called the public function that calls this."""
    if context is None:
        caller = sys._getframe(2)
        return ChainMap(dict(caller.f_locals), caller.f_globals)
    if not isinstance(context, Mapping):
        raise FormulaError("context must be a dict of the functions that formulas call.")
    return context


@dataclass(frozen=True)
class UnsavedFunction:
    """Holds the place of a user's function that was not saved, so that no built-in takes it."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise FormulaError(
            f"'{self.name}' is your own function and was not saved with the result. Use save(), "
            f"and load with context={{{self.name!r}: {self.name}}}."
        )
