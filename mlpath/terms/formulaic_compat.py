"""The only module that reaches into formulaic: evaluating, encoding and keeping full rank."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers import FormulaMaterializer
from formulaic.materializers.types import EvaluatedFactor, FactorValues
from formulaic.materializers.types.factor_values import FactorValuesMetadata
from formulaic.parser.types import Factor
from formulaic.transforms import C
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from mlpath.arrays import Array
from mlpath.errors import DataError, listing


@cache
def _spec() -> ModelSpec:
    return ModelSpec(formula=[], output="pandas")


def run(code: str, names: Mapping[str, Any], state: dict[str, Any]) -> "Evaluated":
    """Evaluate code; transforms such as `center` fill `state`, or reuse what it holds."""
    with np.errstate(all="ignore"):
        return Evaluated(stateful_eval(code, names, {}, state, _spec()))


class Evaluated:
    """A factor's values, and formulaic's instructions for turning them into columns."""

    def __init__(self, values: Any) -> None:
        self._wrapped = values
        marked = isinstance(values, FactorValues)
        self.values = values.__wrapped__ if marked else values
        self._metadata = values.__formulaic_metadata__ if marked else FactorValuesMetadata()

    @property
    def declared_categorical(self) -> bool:
        return self._metadata.kind is Factor.Kind.CATEGORICAL

    @property
    def spans_intercept(self) -> bool:
        return self._metadata.spans_intercept

    def numbers(self, name: str, reduced: bool = False) -> dict[str, Any]:
        """A numeric factor's columns by name."""
        columns = as_columns(self._wrapped)
        if not isinstance(columns, dict):
            return {name: self.values}
        dropped = self._metadata.drop_field if reduced else None
        return {
            self._metadata.format.format(name=name, field=field): values
            for field, values in columns.items()
            if field != dropped and not str(field).startswith("__")
        }

    def contrasts(self, name: str, levels: Sequence[Any], reduced: bool) -> dict[str, Array]:
        """A categorical factor's columns by name, with one value per level."""
        encoder = self._metadata.encoder or C(levels).__formulaic_metadata__.encoder
        values = pd.Series(pd.Categorical(levels, categories=levels))
        try:
            # formulaic only warns of these, and a warnings filter is shared by all threads.
            named = _named_levels(encoder)
            left_out = [] if named is None else [each for each in levels if each not in named]
            encoded = None if left_out else encoder(values, reduced, [], {}, _spec())
        except (ValueError, TypeError, IndexError) as error:
            raise DataError(f"Cannot encode '{name}': {error}") from error
        if encoded is None:
            raise DataError(
                f"'{name}' has values that its `levels` leave out: {listing(left_out)}. Add them, "
                "or drop their rows."
            )
        label = encoded.__formulaic_metadata__.get_format()
        table = encoded.__wrapped__
        matrix = np.ascontiguousarray(table.to_numpy(float).T)
        fields = (label.format(name=name, field=field) for field in table.columns)
        return dict(zip(fields, matrix, strict=True))


def _named_levels(encoder: Any) -> set[Any] | None:
    """The `levels` that were given to C()."""
    if getattr(encoder, "__qualname__", None) != "C.<locals>.encoder":
        return None
    levels = inspect.getclosurevars(encoder).nonlocals["levels"]
    return None if levels is None else set(levels)


def full_rank_products(
    terms: Sequence[Sequence[str]], spanning: set[str]
) -> Iterator[list[list[tuple[str, bool]]]]:
    """For each term, its products of (factor, reduced) that earlier terms do not span."""
    spanned: set[Any] = set()
    for term in terms:
        if not spanning:
            yield [[(name, False) for name in term]]
            continue
        factors = [
            EvaluatedFactor(
                Factor(name), FactorValues(0, kind="numerical", spans_intercept=name in spanning)
            )
            for name in term
        ]
        span = FormulaMaterializer._get_scoped_terms_spanned_by_evaled_factors(factors) - spanned
        spanned.update(span)
        yield [
            [(part.factor.expr, part.reduced) for part in product.factors]
            for product in FormulaMaterializer._simplify_scoped_terms(span)
        ]
