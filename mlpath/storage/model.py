"""The compiled model as a record: its equations, their columns, and what is random."""

from mlpath.errors import DataError
from mlpath.families import FAMILIES, Family
from mlpath.specification.constraints import Constraint
from mlpath.specification.layout import CentredInteraction, Kind, Layout, Outcome, Regressor, Stored
from mlpath.storage.values import Record

_KINDS = {
    "among_groups": Kind.GROUP_LEVEL,
    "deviation_scores": Kind.DEVIATION_SCORES,
    "known_variance": Kind.KNOWN_VARIANCE,
}


def write_model(layout: Layout) -> Record:
    return Record(
        equations=[_write_equation(outcome) for outcome in layout.outcomes],
        coefficients=[_write_regressor(regressor) for regressor in layout.params],
        random_effects=[
            Record(factor=factor, coefficients=[_write_regressor(r) for r in members])
            for factor, members in layout.random.items()
        ],
        correlated_effects=list(map(list, layout.blocks)),
        correlated_errors=list(map(list, layout.error_pairs)),
        columns=[
            Record(
                label=name,
                expression=text,
                reduced_rank=reduced,
                constant_within=list(layout.constant_within[name]),
            )
            for name, (text, reduced) in layout.sources.items()
        ],
        constraints=[
            Record(coefficients=list(c.weights), weights=list(c.weights.values()), value=c.value)
            for c in layout.constraints
        ],
        dummies=list(layout.dummies),
        made_from_outcomes=[
            Record(column=name, outcome=each.variable, by_value=each.own, by_mean=each.mean)
            for name, each in layout.stored.items()
        ],
        notes=list(layout.notes),
    )


def read_model(record: Record) -> Layout:
    columns = {column["label"]: column for column in record["columns"]}
    return Layout(
        outcomes=tuple(map(_read_equation, record["equations"])),
        params=tuple(map(_read_regressor, record["coefficients"])),
        random={
            each["factor"]: tuple(map(_read_regressor, each["coefficients"]))
            for each in record["random_effects"]
        },
        blocks=tuple(map(tuple, record["correlated_effects"])),
        error_pairs=tuple(map(tuple, record["correlated_errors"])),
        sources={name: (c["expression"], c["reduced_rank"]) for name, c in columns.items()},
        constant_within={name: tuple(c["constant_within"]) for name, c in columns.items()},
        dummies=tuple(record["dummies"]),
        stored={
            each["column"]: Stored(each["outcome"], each["by_value"], each["by_mean"])
            for each in record["made_from_outcomes"]
        },
        notes=tuple(record["notes"]),
        constraints=tuple(
            Constraint(dict(zip(c["coefficients"], c["weights"], strict=True)), c["value"])
            for c in record["constraints"]
        ),
    )


def write_product(product: CentredInteraction) -> list[Record]:
    """An interaction's columns, each with how it is centred before they are multiplied."""
    pairs = ((piece, None) if isinstance(piece, str) else piece for piece in product)
    return [Record(column=name, centring=how) for name, how in pairs]


def read_product(records: list[Record]) -> CentredInteraction:
    return tuple((r["column"], r["centring"]) if r["centring"] else r["column"] for r in records)


def _write_regressor(regressor: Regressor) -> Record:
    return Record(
        label=regressor.name,
        equation=regressor.equation,
        row_level=write_product(regressor.column),
        centring=regressor.centring,
        group_level=list(regressor.between),
    )


def _read_regressor(record: Record) -> Regressor:
    inner = tuple(each["centring"] for each in record["row_level"])
    return Regressor(
        name=record["label"],
        equation=record["equation"],
        within=tuple(each["column"] for each in record["row_level"]),
        inner=inner if any(inner) else (),
        centring=record["centring"],
        between=tuple(record["group_level"]),
    )


def _write_equation(outcome: Outcome) -> Record:
    return Record(
        outcome=outcome.name,
        family=outcome.family.name,
        **{key: outcome.kind is kind for key, kind in _KINDS.items()},
        aliased=[
            Record(label=name, products=list(map(list, weights)), weights=list(weights.values()))
            for name, weights in outcome.aliased.items()
        ],
        separated_cells=[
            Record(dummies=list(values), values=list(values.values()), sign=sign)
            for values, sign in outcome.certain
        ],
        infinite_coefficients=outcome.infinite,
    )


def _read_equation(record: Record) -> Outcome:
    return Outcome(
        name=record["outcome"],
        family=_read_family(record["family"]),
        kind=next((kind for key, kind in _KINDS.items() if record[key]), Kind.RAW_SCORES),
        aliased={
            each["label"]: dict(zip(map(tuple, each["products"]), each["weights"], strict=True))
            for each in record["aliased"]
        },
        certain=tuple(
            (dict(zip(cell["dummies"], cell["values"], strict=True)), cell["sign"])
            for cell in record["separated_cells"]
        ),
        infinite=record["infinite_coefficients"],
    )


def _read_family(name: str) -> Family:
    if name not in FAMILIES:
        raise DataError(
            f"The saved model has the family {name!r}, which this mlpath lacks. Upgrade it."
        )
    return FAMILIES[name]
