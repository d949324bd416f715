"""The work done on one partition of a Dask DataFrame, by the code that serves a pandas one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.building.dask.representative_rows import RepresentativeRows
from mlpath.building.factors import read_grouping
from mlpath.data.group_tables import GroupTable, locate, take
from mlpath.data.sample import Sample, Sources, choose_sample
from mlpath.data.tables import InputTable
from mlpath.design.centres import Centres
from mlpath.design.one_pass import merge, summarise
from mlpath.errors import DataError
from mlpath.formula.expressions import Expression
from mlpath.likelihood.moments.sums import Moments
from mlpath.specification.layout import CentredInteraction
from mlpath.terms.columns import Columns
from mlpath.terms.context import Context
from mlpath.terms.evaluator import Evaluator, TransformState

# The moments of some groups, with their places among all groups; None for no rows.
Part = tuple[Array, Moments] | None


@dataclass(frozen=True)
class Reader:
    """What every partition needs to choose its analysed rows."""

    key: Sequence[str]
    columns: Sequence[str]
    group_tables: Sequence[InputTable]
    # Not a `Context`, whose own pickling drops the lambdas that Dask can ship.
    objects: Mapping[str, Any]
    missing: str

    def read(self, partition: pd.DataFrame) -> tuple[Sources, Sample]:
        table = InputTable(partition, "data")
        groupings = [read_grouping(self.key, table)]
        joined = [GroupTable.match(each, groupings) for each in self.group_tables]
        sources = Sources(table, groupings, joined)
        return sources, choose_sample(sources, self.columns, missing=self.missing)


def fingerprint(partition: pd.DataFrame) -> int:
    """A hash of the rows in any order, and of about seven digits of each float."""
    rows = np.zeros(len(partition), np.uint64)
    for _, column in partition.items():
        if column.dtype.kind == "f":
            # Sums that Dask takes in another order differ in their last digits.
            bits = column.to_numpy(float, na_value=np.nan).view(np.uint64) + np.uint64(1 << 28)
            bits >>= np.uint64(29)
        else:
            bits = pd.util.hash_pandas_object(column, index=False).to_numpy()
        rows *= np.uint64(0x9E3779B97F4A7C15)
        rows += bits
    return int(pd.util.hash_array(rows).sum())


def unchanged(partition: pd.DataFrame, first: int) -> pd.DataFrame:
    """The partition, if it has the fingerprint of its first reading."""
    if fingerprint(partition) != first:
        raise DataError(
            "The Dask DataFrame gave other rows when it was read again, as it does with unseeded "
            "random numbers or files that change. Fix its rows with data = data.persist(), or "
            "write it to Parquet and read that."
        )
    return partition


def representative_rows(
    partition: pd.DataFrame, reader: Reader, coded: Sequence[Expression]
) -> RepresentativeRows:
    """`coded` are the expressions that can be evaluated before any statistic is known."""
    sources, sample = reader.read(partition)
    places = np.full(len(partition), -1)
    places[slice(None) if sample.positions is None else sample.positions] = np.arange(len(sample))
    found = {name: (sample.values(variable), False) for name, variable in sample.variables.items()}
    evaluator = Evaluator(sample, Context(reader.objects))
    for expression in coded if len(sample) else ():
        evaluated = evaluator.evaluate(expression)
        if np.shape(evaluated.values) == (len(sample),):
            found[expression.text] = (pd.Series(evaluated.values), evaluated.declared_categorical)
    probes = {
        (name, declared or column.dtype != np.float64): take(column, places)
        for name, (column, declared) in found.items()
    }
    names = [name for name in dict.fromkeys((*reader.key, *reader.columns)) if name in sources.data]
    rows = pd.DataFrame({name: sources.data[name] for name in names})
    whole = RepresentativeRows(
        rows, probes, places >= 0, sample.losses.rows, Counter(sample.losses.by_column)
    )
    return whole.thinned(sources.groupings[0])


@dataclass(frozen=True)
class Request:
    """The products whose moments are wanted, each piece's expression and rank, and all groups."""

    products: Sequence[CentredInteraction]
    pieces: Mapping[str, tuple[Expression, bool]]
    transforms: TransformState
    labels: pd.Index
    centres: Centres = field(default_factory=Centres)


def moments_of(partition: pd.DataFrame, reader: Reader, request: Request) -> Part:
    sample = reader.read(partition)[1]
    if not len(sample):
        return None
    evaluator = Evaluator(sample, Context(reader.objects), transforms=request.transforms)
    pieces = {
        name: evaluator.encode(expression).columns(reduced)[name]
        for name, (expression, reduced) in request.pieces.items()
    }
    columns = Columns(len(sample), pieces, [sample.groups])
    places = locate(sample.groups.labels, request.labels, "one partition", "the others")
    centres = request.centres.among(places)
    readers = [partial(centres.product, product, columns) for product in request.products]
    return places, summarise(readers, len(readers), sample.groups)


def merge_parts(parts: Sequence[Part]) -> Part:
    filled = [part for part in parts if part is not None]
    if not filled:
        return None
    places = np.unique(np.concatenate([own for own, _ in filled]))
    located = [(np.searchsorted(places, own), moments) for own, moments in filled]
    return places, merge(located, len(places))
