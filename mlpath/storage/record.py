"""A fit as a record of plain values, and back.

Every key is written out, here and in the modules that this one calls, so no inner name reaches a
file. To change a key, raise `archive.VERSION`, add a migration, and keep saved files in the tests.
"""

from collections.abc import Mapping
from typing import Any

from mlpath.fitting import Fit
from mlpath.fitting.group_fits import VarianceTest
from mlpath.fitting.record import BetweenPath, Memo
from mlpath.gme.fit import Distributions, EntropyFit
from mlpath.gme.supports import Supports
from mlpath.optimise.objective import Posterior
from mlpath.storage import estimates
from mlpath.storage.design import read_design, write_design
from mlpath.storage.parameters import read_parameters, write_parameters
from mlpath.storage.values import Record

_UNKNOWNS = ("coefficients", "random_effects", "errors")


def to_record(fit: Fit) -> Record:
    design, paths = write_design(fit.design), fit.memo.between_paths
    return Record(
        design,
        estimation=estimates.write_estimation(fit),
        parameters=write_parameters(fit.estimates.values, fit.covariance),
        degrees_of_freedom=estimates.write_freedom(fit.freedom),
        empirical_bayes=[
            Record(factor=factor, means=each.mean, covariances=each.cov)
            for factor, each in fit.random_effects.items()
        ],
        variance_tests=[
            Record(factor=factor, tests=list(map(_write_test, tests)))
            for factor, tests in fit.memo.variance_tests.items()
        ],
        between_paths=None if paths is None else list(map(_write_path, paths)),
        refits=_write_refits(fit),
        maximum_entropy=None,
    )


def from_record(record: Record, namespace: Mapping[str, Any]) -> Fit:
    estimation, design = record["estimation"], read_design(record, namespace)
    values, covariance = read_parameters(record["parameters"], design.layout)
    return Fit(
        design=design,
        options=estimates.read_options(estimation),
        estimates=estimates.read_estimates(estimation, covariance.table, values),
        covariance=covariance,
        freedom=estimates.read_freedom(record["degrees_of_freedom"]),
        nodes=estimation["quadrature_nodes"],
        nodes_capped=estimation["quadrature_unconfirmed"],
        memo=_read_memo(record, namespace),
    )


def _read_memo(record: Record, namespace: Mapping[str, Any]) -> Memo:
    paths = record["between_paths"]
    return Memo(
        random_effects={
            each["factor"]: Posterior(mean=each["means"], cov=each["covariances"])
            for each in record["empirical_bayes"]
        },
        variance_tests={
            each["factor"]: list(map(_read_test, each["tests"]))
            for each in record["variance_tests"]
        },
        between_paths=None if paths is None else list(map(_read_path, paths)),
        refits=_read_refits(record["refits"], namespace),
    )


def entropy_to_record(found: EntropyFit) -> Record:
    parts = (list(map(_write_distributions, part)) for part in found.parts)
    own = Record(
        zip(_UNKNOWNS, parts, strict=True),
        support_points=found.points,
        violation_by_iteration=found.violations,
    )
    return Record(to_record(found.fit), maximum_entropy=own)


def entropy_from_record(record: Record, namespace: Mapping[str, Any]) -> EntropyFit:
    own = record["maximum_entropy"]
    return EntropyFit(
        fit=from_record(record, namespace),
        points=own["support_points"],
        parts=[list(map(_read_distributions, own[name])) for name in _UNKNOWNS],
        violations=own["violation_by_iteration"],
    )


def _write_refits(fit: Fit) -> list[Record]:
    """The larger models fitted for effects. None is saved if the saved data can refit it."""
    refits = {} if fit.design.has_moments else fit.memo.refits
    return [
        Record(
            questions=[question for question, other in refits.items() if other is refit],
            result=None if refit is None else to_record(refit),
        )
        for refit in {id(each): each for each in refits.values()}.values()
    ]


def _read_refits(records: list[Record], namespace: Mapping[str, Any]) -> dict[str, Fit | None]:
    refits: dict[str, Fit | None] = {}
    for each in records:
        refit = None if each["result"] is None else from_record(each["result"], namespace)
        refits |= dict.fromkeys(each["questions"], refit)
    return refits


def _write_test(test: VarianceTest) -> Record:
    return Record(
        chi2=test.chi2,
        df=test.df,
        pvalue_chi2=test.pvalue_chi2,
        statistic=test.statistic,
        df_num=test.df_num,
        df_denom=test.df_denom,
        pvalue=test.pvalue,
        reliability=test.reliability,
        groups=test.groups,
    )


def _read_test(record: Record) -> VarianceTest:
    return VarianceTest(
        chi2=record["chi2"],
        df=record["df"],
        pvalue_chi2=record["pvalue_chi2"],
        statistic=record["statistic"],
        df_num=record["df_num"],
        df_denom=record["df_denom"],
        pvalue=record["pvalue"],
        reliability=record["reliability"],
        groups=record["groups"],
    )


def _write_path(path: BetweenPath) -> Record:
    return Record(
        predictor=path.source,
        outcome=path.target,
        factor=path.factor,
        within=path.within,
        between=path.between,
        se=path.se,
        pvalue=path.pvalue,
    )


def _read_path(record: Record) -> BetweenPath:
    return BetweenPath(
        source=record["predictor"],
        target=record["outcome"],
        factor=record["factor"],
        within=record["within"],
        between=record["between"],
        se=record["se"],
        pvalue=record["pvalue"],
    )


def _write_distributions(part: Distributions) -> Record:
    return Record(
        labels=list(part.supports.names),
        support_centres=part.supports.centre,
        support_half_widths=part.supports.bound,
        to_data_scale=part.supports.to_data,
        natural_parameters=part.tilt,
        count=part.count,
        entropy=part.entropy,
    )


def _read_distributions(record: Record) -> Distributions:
    return Distributions(
        supports=Supports(
            names=record["labels"],
            centre=record["support_centres"],
            bound=record["support_half_widths"],
            to_data=record["to_data_scale"],
        ),
        tilt=record["natural_parameters"],
        count=record["count"],
        entropy=record["entropy"],
    )
