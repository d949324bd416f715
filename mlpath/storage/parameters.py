"""The table of parameters, with its estimates and their covariance, as a record.

A row is found again by its role, factor and label, so the order in a file is free.
"""

import numpy as np

from mlpath.arrays import Array
from mlpath.fitting.estimates import ParameterCovariance
from mlpath.specification.layout import Layout
from mlpath.specification.parameters import Parameter
from mlpath.storage.values import Record


def write_parameters(values: Array, covariance: ParameterCovariance) -> Record:
    return Record(
        table=list(map(_write_row, covariance.table)),
        estimates=values,
        covariance=covariance.joint,
        expected_covariance_root=covariance.expected_root,
        gls_covariance_root=covariance.gls_root,
    )


def read_parameters(record: Record, layout: Layout) -> tuple[Array, ParameterCovariance]:
    """The estimates and their covariance, in the order of the model's table."""
    places = {(r["role"], r["factor"], r["label"]): i for i, r in enumerate(record["table"])}
    table = layout.parameters
    if len(places) == len(table.coefficients):
        table = table.without_variances()
    order = [places[row.key] for row in table]
    return record["estimates"][order], ParameterCovariance(
        table=table,
        joint=record["covariance"][np.ix_(order, order)],
        expected_root=record["expected_covariance_root"][order],
        gls_root=record["gls_covariance_root"],
    )


def _write_row(row: Parameter) -> Record:
    return Record(
        label=row.label, role=row.role, factor=row.factor, place=list(row.place), free=row.free
    )
