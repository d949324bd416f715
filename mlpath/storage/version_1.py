"""From a record of version 1 to one of version 2.

The keys that are read here are version 1's and never change. What version 1 did not store gets the
value that says what it did: independent errors, products of raw columns, and no column left out.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from mlpath.fitting.estimates import ParameterCovariance
from mlpath.formula.system import parse_system
from mlpath.storage.data import write_by_product
from mlpath.storage.estimates import FREEDOM_ARRAYS
from mlpath.storage.formulas import write_expression, write_system
from mlpath.storage.model import read_model, write_product
from mlpath.storage.parameters import write_parameters
from mlpath.storage.values import Record

Old = Mapping[str, Any]


def migrate(old: Old) -> Record:
    design, freedom = old["design"], old["freedom"]
    asked, memory, model = design["specification"], design["memory"], _model(design["layout"])
    # Version 1 holds only the formulas' text, so the parser must go on reading all that it read.
    system = parse_system(asked["formula"], asked["between"], asked["columns"], asked["others"])
    typed = [write_expression(each) for each in system.expressions]
    known = {e["label"]: e for e in (*_conditioning_terms(typed, memory["levels"]), *typed)}
    used = [each["label"] for each in typed] + [each["expression"] for each in model["columns"]]
    kept = ("formula", "between", "center", "path_cov", "family", "known_variance", "time")
    return Record(
        specification=Record(
            write_system(system) | {key: asked[key] for key in kept},
            missing=asked["missing"],
            error_cov="diagonal",
        ),
        expressions=Record(
            definitions=[known[label] for label in dict.fromkeys(used)],
            added_means=[],
            variables=memory["columns"],
            transform_states=memory["states"],
            categories=memory["levels"],
            group_statistics=memory["statistics"],
            not_row_wise=memory["row_bound"],
            context=Record(old["context"]),
        ),
        model=model,
        data=_data(design, old["summary"]),
        estimation=_estimation(old),
        parameters=_parameters(model, old["estimates"], old["sampling"]),
        degrees_of_freedom=Record(
            zip(FREEDOM_ARRAYS[freedom["rule"]], freedom["arrays"], strict=False),
            method=freedom["rule"],
            basis=freedom["root"],
            maximum=None,
        ),
        empirical_bayes=[
            Record(factor=factor, means=each["mean"], covariances=each["cov"])
            for factor, each in old["effects"].items()
        ],
        variance_tests=_variance_tests(old),
        between_paths=None,
        refits=[],
        maximum_entropy=_entropy(old["entropy"]) if "entropy" in old else None,
    )


def _entropy(old: Old) -> Record:
    """The part that `version_1_pickle` adds for a maximum entropy fit."""
    names = {"coefficients": "coefficients", "effects": "random_effects", "errors": "errors"}
    record = Record(support_points=old["points"], violation_by_iteration=old["_violations"])
    for part, equations in old["_parts"].items():
        record[names[part]] = [
            Record(
                labels=list(each["supports"]["names"]),
                support_centres=each["supports"]["centre"],
                support_half_widths=each["supports"]["bound"],
                to_data_scale=each["supports"]["to_data"],
                natural_parameters=each["tilt"],
                count=each["count"],
                entropy=each["entropy"],
            )
            for each in equations
        ]
    return record


def _conditioning_terms(typed: list[Record], categories: Old) -> Iterator[Record]:
    """Every initial value and group mean that version 1 could add for a lagged outcome."""

    def alone(source: Record) -> Record:
        return Record(label=source["label"], code="_0", inputs=[source], functions=[])

    def start(lag: Record) -> Record:
        return Record(lag, kind="initial", label="initial" + lag["label"].removeprefix("lag"))

    def lags(expression: Record) -> Iterator[Record]:
        for source in expression["inputs"]:
            yield from (
                lags(source["of"]) if "of" in source else [source] * (source["kind"] == "lag")
            )

    for each in typed:
        label, inputs = each["label"], each["inputs"]
        yield from (alone(start(lag)) for lag in lags(each))
        if [source["kind"] for source in inputs] == ["lag"] and each["code"] != "_0":
            yield Record(each, label=f"initial({label})", inputs=[start(inputs[0])])
        for of in (each, *map(alone, inputs), *_dummies(each, categories.get(label, ()))):
            mean = f"group_mean({of['label']})"
            yield alone(Record(kind="group_mean", label=mean, of=of, factor=None))


def _dummies(expression: Record, levels: Sequence[Any]) -> Iterator[Record]:
    inputs = expression["inputs"][:1]
    for level in levels[1:]:
        column, value = (
            ("_0", level) if type(level) in (int, float) else ("_0.astype('str')", str(level))
        )
        label = f"{inputs[0]['label']} == {value!r}"
        yield Record(label=label, code=f"{column} == {value!r}", inputs=inputs, functions=[])


def _model(layout: Old) -> Record:
    def regressors(old: Sequence[Old]) -> list[Record]:
        return [
            Record(
                label=each["name"],
                equation=each["equation"],
                row_level=write_product(each["within"]),
                centring=each["centring"],
                group_level=list(each["between"]),
            )
            for each in old
        ]

    return Record(
        equations=[
            Record(
                outcome=each["name"],
                family=each["family"],
                among_groups=each["group_level"],
                deviation_scores=each["deviation"],
                known_variance=each["known"],
                aliased=[],
                separated_cells=[],
                infinite_coefficients=0,
            )
            for each in layout["outcomes"]
        ],
        coefficients=regressors(layout["params"]),
        random_effects=[
            Record(factor=factor, coefficients=regressors(members))
            for factor, members in layout["random"].items()
        ],
        correlated_effects=list(map(list, layout["blocks"])),
        correlated_errors=list(map(list, layout["error_pairs"])),
        columns=[
            Record(
                label=name,
                expression=text,
                reduced_rank=reduced,
                constant_within=list(layout["levels"][name]),
            )
            for name, (text, reduced) in layout["sources"].items()
        ],
        constraints=[],
        dummies=[],
        made_from_outcomes=[],
        notes=list(layout["notes"]),
    )


def _estimation(old: Old) -> Record:
    found, options, design = old["estimates"], Record(old["options"]), old["design"]
    levels = design["levels"]
    varying = [name for name, members in design["layout"]["random"].items() if members]
    crossed = any(
        a not in levels[b]["parents"] and b not in levels[a]["parents"]
        for a, b in combinations(varying, 2)
    )
    if crossed and old["nodes"] == 1:
        # Its default for crossed factors was Laplace's approximation, in simpler models too.
        options["quadrature"] = 1
    return Record(
        options=options,
        converged=found["converged"],
        objective_by_iteration=found["trace"],
        random_effect_ranks=list(found["ranks"]),
        quadrature_nodes=old["nodes"],
        quadrature_unconfirmed=old["nodes_capped"],
    )


def _parameters(model: Record, found: Old, sampling: Old) -> Record:
    """Version 1 held the variances' covariance as changes in τ and Ψ along some directions."""
    table = read_model(model).parameters
    table, size = table if found["psi"].size else table.without_variances(), len(found["gamma"])
    observed, expected = (
        table.vector(np.zeros((len(each["tau"]), size)), each["tau"], each["psi"])
        for each in (sampling["observed"], sampling["expected"])
    )
    joint = observed.T @ sampling["spread"] @ observed
    joint[:size] = sampling["cross"] @ observed
    joint[:, :size] = joint[:size].T
    joint[:size, :size] = sampling["cov"]
    return write_parameters(
        table.vector(found["gamma"], found["tau"], found["psi"]),
        ParameterCovariance(table, joint, expected.T, sampling["gls_root"]),
    )


def _variance_tests(old: Old) -> list[Record]:
    """The saved tests, which lack their F; or none, if the file's data can recompute them."""
    design = old["design"]
    by_least_squares = old["nodes"] is None and len(design["levels"]) == 1
    if by_least_squares and (
        old["summary"] or (design["sample"] and not old["context"]["functions"])
    ):
        return []
    lacking = dict.fromkeys(("statistic", "df_num", "df_denom"), np.nan)
    return [
        Record(factor=factor, tests=[Record(test | lacking) for test in tests])
        for factor, tests in old["variance_tests"].items()
    ]


def _data(design: Old, summary: Old | None) -> Record:
    cells, losses, step = design["cells"], design["losses"], design["time_step"]
    return Record(
        factors=[
            Record(
                name=name,
                labels=level["labels"],
                sizes=level["sizes"],
                predictors=write_by_product(level["moderators"]),
                nested_in=level["parents"],
            )
            for name, level in design["levels"].items()
        ],
        group_level=Record(
            variables=cells["variables"], columns=cells["values"], group=cells["group"]
        ),
        means=_means(design["centres"]),
        # A panel's first waves were counted among the incomplete rows.
        left_out=Record(
            incomplete_rows=losses["rows"],
            incomplete_groups=losses["groups"],
            missing_by_variable=losses["by_column"],
            first_waves=0,
            rows_after_gaps=0,
            short_groups=0,
        ),
        binary_labels=design["events"],
        time_step=None if step is None else Record(length=step[0], unit=step[1]),
        distributed="Dask" in design["without_rows"],
        rows=design["sample"] and _rows(design["sample"]),
        moments=summary and _moments(summary),
    )


def _means(centres: Old) -> Record:
    return Record(
        group=write_by_product(centres["by_group"]), grand=write_by_product(centres["overall"])
    )


def _rows(sample: Old) -> Record:
    return Record(
        index=sample["index"],
        analysed=sample["positions"],
        variables=[
            Record(name=name, values=each["values"], factor=each["home"])
            for name, each in sample["variables"].items()
        ],
        ids=[
            Record(factor=name, codes=each["codes"], labels=each["labels"])
            for name, each in sample["groupings"].items()
        ],
        lagged_rows=sample["earlier"],
        time_trends=[],
    )


def _moments(summary: Old) -> Record:
    moments = summary["moments"]
    return Record(
        places=write_by_product(summary["places"]),
        sizes=summary["sizes"],
        weight_sums=moments["weight"],
        log_weight_sum=summary["log_weights"],
        weighted_means=moments["means"],
        cross_products=moments["cross"],
        pooled_cross_products=moments["pooled"],
        means=_means(summary["centres"]),
        group_level_columns=summary["group_values"],
    )
