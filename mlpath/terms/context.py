"""The caller's functions and constants that a model's formulas use."""

import builtins
import importlib
import pickle
from collections.abc import Iterable, Mapping, Sized
from types import ModuleType
from typing import Any

from formulaic.transforms import TRANSFORMS

from mlpath.errors import FormulaError, suggestion
from mlpath.terms.namespace import UnsavedFunction
from mlpath.terms.splines import bs, ns

_BUILT_IN = TRANSFORMS | {"bs": bs, "ns": ns}
_FROM_R = {
    "factor": "R's factor() is C().",
    "relevel": "R's relevel() is C(f, Treatment('level')).",
    "ifelse": "R's ifelse() is np.where().",
    "c": "R's c(1, 2) is [1, 2].",
    "s": "For mgcv's s(), choose the spline's size, as in ns(x, 4).",
    "sqrt": "NumPy's is np.sqrt().",
    "offset": (
        "Write an offset z as a term outside the bars, and pass constraints='z->y = 1'. A Gaussian "
        "outcome can also be written I(y - offset)."
    ),
}


class Context:
    """Only the names in use are kept, so that a model holds no reference to the caller's frame."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.objects = dict(objects)

    @classmethod
    def capture(
        cls, namespace: Mapping[str, Any], functions: Iterable[str], constants: Iterable[str]
    ) -> "Context":
        # A caller's `center = "group"` or `C = 3` must not hide the function of that name.
        called = [name for name in functions if callable(namespace.get(name))]
        return cls({name: namespace[name] for name in (*called, *constants) if name in namespace})

    def is_built_in(self, name: str) -> bool:
        return name in _BUILT_IN and name not in self.objects

    def is_constant(self, name: str, rows: int) -> bool:
        """Whether a name that is no column can be a constant; data must come from the tables."""
        if name in self.objects:
            value = self.objects[name]
            return not (isinstance(value, Sized) and len(value) == rows)
        return name in TRANSFORMS or name in ("int", "float", "str", "bool")

    def get(self, name: str, expression: str) -> Any:
        for names in (self.objects, _BUILT_IN, vars(builtins)):
            if name in names:
                return names[name]
        hint = _FROM_R.get(name) or suggestion(name, [*_BUILT_IN, "group_mean", "group_sd"])
        raise FormulaError(
            f"'{expression}' needs '{name}', which is not defined here. Pass it in `context`. "
            + hint
        )

    def __getstate__(self) -> tuple[dict[str, str], dict[str, bytes]]:
        """Modules go by name. What cannot be pickled is left out: only new data needs it."""
        modules, pickles = {}, {}
        for name, value in self.objects.items():
            if isinstance(value, ModuleType):
                modules[name] = value.__name__
                continue
            try:
                pickles[name] = pickle.dumps(value)
            except (pickle.PicklingError, AttributeError, TypeError):
                pickles[name] = pickle.dumps(UnsavedFunction(name))
        return modules, pickles

    def __setstate__(self, state: tuple[dict[str, str], dict[str, bytes]]) -> None:
        modules, pickles = state
        self.objects = {name: importlib.import_module(module) for name, module in modules.items()}
        for name, value in pickles.items():
            try:
                self.objects[name] = pickle.loads(value)
            except (AttributeError, ImportError):
                self.objects[name] = UnsavedFunction(name)
