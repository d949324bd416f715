"""Each refusal about error links, simulation or comparison, and the remedy that it names."""

import numpy as np
import pytest
import statsmodels.api as sm

from mlpath import DataError, FormulaError, PathResults
from tests.samples import MEDIATION, build, fit, mediation_data

RNG = np.random.default_rng(0)
DATA = mediation_data(groups=40).assign(
    t=np.arange(320) % 8,
    b=lambda d: d.x + d.z + RNG.logistic(size=320) > 0,
    c=lambda d: d.x + d.b + RNG.logistic(size=320) > 0,
    size=lambda d: np.exp(d.m / 4),
    holed=lambda d: d.z.mask(d.index % 7 == 0),
)
SHUFFLED = DATA.sample(frac=1, random_state=0)
COUNTS = DATA.assign(n=RNG.poisson(np.exp(0.4 * DATA.t + RNG.normal(0, 0.7, 40)[DATA.g])))
BINARY = {"b": "logit", "c": "logit"}


def intercepts(*lines, data=DATA, **options):
    """A fit in which only the intercepts vary."""
    return fit(data, [line if "~~" in line else f"{line} + (1 | g)" for line in lines], **options)


def ratio(full, restricted, data=DATA, other=None, **options):
    smaller = fit(data if other is None else other, restricted, **options)
    return fit(data, full, **options).compare_lr_test(smaller)


def simulated_ratio(other):
    smaller = fit(other, "y ~ m + x + (1 | g)")
    return fit(DATA, "y ~ m + x").compare_lr_test(smaller, n=3)


def aics(*formulas):
    return [build(DATA, formula).fit(reml=False).aic for formula in formulas]


def counts(term):
    return intercepts(f"n ~ {term}", data=COUNTS, time="t", family="poisson").simulate(seed=0)


# The refused call, the words of its remedy, and each way of following them.
CASES = {
    "unknown choice": (
        lambda: intercepts("m ~ x", "y ~ x", error_cov="full"),
        "'unordered'.*'diagonal'",
        lambda: intercepts("m ~ x", "y ~ x", error_cov="unordered"),
        lambda: intercepts("m ~ x", "y ~ x", error_cov="diagonal"),
    ),
    "time as values": (
        lambda: intercepts("y ~ lag(x)", time=DATA.t),
        "name of a column",
        lambda: intercepts("y ~ lag(x)", time="t"),
    ),
    "whose family": (
        lambda: intercepts("b ~ x", "y ~ b", family="logit"),
        "family={outcome: 'logit'}, for any of 'b'",
        lambda: intercepts("b ~ x", "y ~ b", family={"b": "logit"}),
    ),
    "unknown family": (
        lambda: intercepts("b ~ x", family=sm.families.Gamma()),
        "'probit'",
        lambda: intercepts("b ~ x", family="probit"),
    ),
    "reml as text": (
        lambda: build(DATA).fit(reml="ML"),
        "True or False",
        lambda: build(DATA).fit(reml=False),
    ),
    "link to deviation scores": (
        lambda: fit(DATA, ["m ~ 0 + x", "y ~ x", "m ~~ y"], center="group"),
        "Remove the line, or write `0 \\+` in each",
        lambda: fit(DATA, ["m ~ 0 + x", "y ~ x"], center="group"),
        lambda: fit(DATA, ["m ~ 0 + x", "y ~ 0 + x", "m ~~ y"], center="group"),
    ),
    "link beside a path": (
        lambda: fit(DATA, [*MEDIATION, "m ~~ y"]),
        "Remove the line, or give the earlier outcome a level-1 predictor",
        lambda: fit(DATA, MEDIATION),
        lambda: fit(DATA.assign(m=DATA.m + DATA.t), ["m ~ x + t + (x | g)", "y ~ m + x", "m ~~ y"]),
    ),
    "link beside a path from a binary outcome": (
        lambda: intercepts("b ~ x", "y ~ b + x", "b ~~ y", family={"b": "probit"}),
        "Remove the line, or give the earlier outcome a level-1 predictor",
        lambda: intercepts("b ~ x + z", "y ~ b + x", "b ~~ y", family={"b": "probit"}),
    ),
    "link beside a path between binary outcomes": (
        lambda: intercepts("b ~ x + z", "c ~ b + x", "b ~~ c", family=BINARY),
        "Remove the line, or the path",
        lambda: intercepts("b ~ x + z", "c ~ b + x", family=BINARY),
        lambda: intercepts("b ~ x + z", "c ~ x", "b ~~ c", family=BINARY),
    ),
    "exploding counts": (
        lambda: counts("lag(n)"),
        r"np.log1p\(lag\(n\)\)",
        lambda: counts("np.log1p(lag(n))"),
    ),
    "transformed mediator": (
        lambda: intercepts("np.log(size) ~ x", "y ~ size").simulate(seed=0),
        r"np.log\(size\).* as a column.*np.exp",
        lambda: intercepts("v ~ x", "y ~ np.exp(v)", data=DATA.assign(v=DATA.m / 4)).simulate(),
    ),
    "transitions without a lag": (
        lambda: intercepts("b ~ x", family="logit").transition_matrix(),
        r"lag\(b\) needs a binary outcome whose equation holds its own lag",
        lambda: intercepts("b ~ x + lag(b)", family="logit", time="t").transition_matrix(),
    ),
    "larger model second": (
        lambda: ratio("y ~ x", "y ~ x + z"),
        "on the larger model, or .* `aic` from ML fits",
        lambda: ratio("y ~ x + z", "y ~ x"),
        lambda: aics("y ~ x", "y ~ x + z"),
    ),
    "different rows": (
        lambda: ratio("y ~ x + holed", "y ~ x"),
        "rows that have every variable",
        lambda: ratio("y ~ x + holed", "y ~ x", DATA.dropna()),
    ),
    "rows lost to a lag": (
        lambda: ratio("y ~ x + lag(x)", "y ~ x", time="t"),
        "store each lag as a column",
        lambda: ratio("y ~ x + v", "y ~ x", DATA.assign(v=DATA.groupby("g").x.shift()).dropna()),
        lambda: fit(DATA, "y ~ x + lag(x)", time="t").f_test("lag(x)->y = 0").pvalue,
    ),
    "conditioning": (
        lambda: ratio(*(f"y ~ lag({v}) + (1 | g)" for v in ("y) + lag(x", "x")), time="t"),
        r"initial\(y\).*Add them to the smaller model, or use f_test",
        lambda: ratio(
            "y ~ lag(y) + lag(x) + (1 | g)",
            "y ~ lag(x) + initial(y) + group_mean(lag(x)) + (1 | g)",
            time="t",
        ),
        lambda: intercepts("y ~ lag(y) + lag(x)", time="t").f_test("lag(y)->y = 0").pvalue,
    ),
    "other names in another order": (
        lambda: ratio("y ~ x + z", "y ~ I(x + z) + (1 | g)", other=SHUFFLED),
        "rows in one order",
        lambda: ratio("y ~ x + z + (1 | g)", "y ~ I(x + z) + (1 | g)"),
    ),
    "simulation in another order": (
        lambda: simulated_ratio(SHUFFLED),
        "rows in one order",
        lambda: simulated_ratio(SHUFFLED.sort_index()),
    ),
    "term that is not spanned": (
        lambda: ratio("y ~ x + z", "y ~ m"),
        "`aic` from ML fits",
        lambda: aics("y ~ x + z", "y ~ m"),
    ),
    "variance that is not shared": (
        lambda: ratio("y ~ x + z + m + (z | g)", "y ~ x + (x | g)"),
        "`aic` from ML fits",
        lambda: aics("y ~ x + z + m + (z | g)", "y ~ x + (x | g)"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_remedy_works(case):
    refused, words, *remedies = CASES[case]
    with pytest.raises((FormulaError, DataError), match=words):
        refused()
    for remedy in remedies:
        found = remedy()
        if isinstance(found, PathResults):
            assert found.converged
            found = found.bse
        elif hasattr(found, "select_dtypes"):
            found = found.select_dtypes("number").drop(columns="holed", errors="ignore")
        assert np.isfinite(np.asarray(found)).all()
