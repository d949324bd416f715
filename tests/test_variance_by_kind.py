"""Variances that depend on a group-level variable, against the likelihood written out."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from mlpath import DataError
from tests.samples import build, fit

GROUPS, SIZE = 80, 5


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(2), np.arange(GROUPS * SIZE) // SIZE
    treated, x, w = g % 2, rng.normal(size=len(g)), rng.normal(size=GROUPS)[g]
    u = rng.normal(size=(3, GROUPS))[:, g]
    m = 0.5 * x + (0.6 + treated) * u[0] + rng.normal(size=len(g))
    y = (0.6 + treated) * u[1] + w * u[2] + 0.4 * m + rng.normal(size=len(g))
    arm = np.where(treated, "therapy", "control")
    return pd.DataFrame({"g": g, "treated": treated, "arm": arm, "w": w, "x": x, "m": m, "y": y})


@pytest.mark.parametrize(
    ("bars", "variance", "count"),
    [
        ("(0 + treated | g)", lambda p, d: p[0] ** 2 * d.treated, 1),
        ("(1 | g) + (0 + treated | g)", lambda p, d: p[0] ** 2 + p[1] ** 2 * d.treated, 2),
        ("(0 + arm | g)", lambda p, d: np.where(d.treated, p[0], p[1]) ** 2, 2),
        ("(w | g)", lambda p, d: (p[0] + p[1] * d.w) ** 2 + (p[2] * d.w) ** 2, 3),
    ],
)
def test_the_fit_is_the_maximum_of_the_dense_likelihood(data, bars, variance, count):
    y, first = data.y.to_numpy().reshape(GROUPS, SIZE), data[::SIZE]
    within = np.sum((y.T - y.mean(axis=1)) ** 2)

    def deviance(p):
        spread = np.sqrt(p[0] ** 2 + SIZE * variance(p[3:], first))
        means = np.sqrt(SIZE) * (y.mean(axis=1) - p[1] - p[2] * first.treated)
        rest = GROUPS * (SIZE - 1) * np.log(2 * np.pi * p[0] ** 2) + within / p[0] ** 2
        return rest - 2 * stats.norm.logpdf(means, scale=spread).sum()

    result = build(data, f"y ~ treated + {bars}").fit(reml=False)
    assert_allclose(result.llf, -optimize.minimize(deviance, np.ones(3 + count)).fun / 2, atol=1e-5)
    assert_allclose(result.aic, 2 * (3 + count - result.llf))
    assert result.variance_tests().pvalue.between(0, 1).all()
    assert "treated" in str(result.summary())
    assert_allclose(result.predict(data), result.predict())
    parts = build(dd.from_pandas(data, npartitions=3), f"y ~ treated + {bars}").fit(reml=False)
    assert_allclose(parts.llf, result.llf)


def test_therapy_groups_beside_controls_who_stand_alone(data):
    data = data.assign(g=data.g.where(data.treated == 1, -1 - data.index))
    found = fit(data, "m ~ treated + (0 + treated | g)")
    means = data[data.treated == 1].groupby("g").m.mean()
    assert_allclose(found.cov_re.iloc[0, 0] + found.cov_resid.iloc[0, 0] / SIZE, means.var())
    # With equal groups, Satterthwaite's df lie near the number of therapy groups.
    assert GROUPS / 2 - 1 < found.coefficients().df["treated->m"] < GROUPS


def test_each_arm_has_its_own_matrix_across_equations(data):
    bar = "(0 + arm + arm:x | g)"
    result = fit(data, [f"m ~ x + {bar}", f"y ~ m + x + {bar}"])
    therapy = result.cov_re.index.str.contains("therapy")
    assert result.converged and (result.cov_re.loc[therapy, ~therapy] == 0).all(axis=None)
    assert (result.cov_re.loc[therapy, therapy] != 0).all(axis=None)


def test_a_logit_has_a_variance_by_arm(data):
    data = data.assign(hit=1.0 * (data.m > 0))
    both = fit(data, "hit ~ 0 + arm + (0 + arm | g)", family="logit")
    apart = [fit(rows, "hit ~ 1", family="logit") for _, rows in data.groupby("arm")]
    assert_allclose(np.diag(both.cov_re), [each.cov_re.iloc[0, 0] for each in apart], rtol=0.02)


@pytest.mark.parametrize(
    "bars", ["(treated | g)", "(arm | g)", "(0 + arm + x | g)", "(1 | g) + (0 + arm | g)"]
)
def test_more_variances_than_kinds_of_group_are_refused(data, bars):
    with pytest.raises(DataError, match=r"never varies within a group.*not identified"):
        build(data, f"y ~ x + {bars}")


def test_a_continuous_moderator_in_the_bar_has_a_remedy(data):
    with pytest.raises(DataError, match="Leave 'w' and its products out of the bar"):
        build(data, "y ~ x * w + (x * w | g)")
    assert fit(data, "y ~ x * w + (x | g)").converged
