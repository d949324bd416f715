"""Each refusal about integration, followed by the remedy that it names."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from mlpath import DataError, FormulaError, PathModel
from mlpath.likelihood.generalized import sorted_rows

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(120, 4)), columns=list("abcd")).assign(
    g=np.arange(120) // 6,
    item=np.arange(120) % 5,
    y=lambda d: d.a + RNG.normal(size=20)[d.g] + RNG.logistic(size=120) > 0,
)
WIDE = "y ~ a + b + c + d + (a + b + c + d | g)"
CROSSED = "y ~ a + (a | g) + (a | item)"


def fit(formula, data=DATA, **options):
    return PathModel.from_formula(formula, data, family="logit").fit(**options)


@pytest.mark.parametrize(
    ("formula", "nodes"),
    [("y ~ a + (1 | g)", 1000), ("y ~ a + (1 | g) + (1 | item)", 301), ("y ~ a + (a | g)", 500)],
)
def test_the_most_nodes_that_a_refusal_allows_work(formula, nodes):
    with pytest.raises(FormulaError, match="too large") as refusal:
        fit(formula, DATA[:48], quadrature=nodes)
    most = int(re.search(r"at most quadrature=(\d+)", str(refusal.value))[1])
    largest, default = (fit(formula, DATA[:48], quadrature=n) for n in (most, None))
    assert largest.converged
    assert largest.llf == pytest.approx(default.llf, abs=0.25)


@pytest.mark.parametrize(
    ("refused", "error", "remedy", "followed"),
    [
        (lambda: fit(WIDE, quadrature=25), FormulaError, "leave `quadrature` out", WIDE),
        (lambda: fit(CROSSED), DataError, "Drop a factor", "y ~ a + (a | g)"),
        (lambda: fit(CROSSED), DataError, "some coefficients", "y ~ a + (a | g) + (1 | item)"),
    ],
)
def test_the_remedy_gives_a_fit(refused, error, remedy, followed, monkeypatch):
    monkeypatch.setattr(sorted_rows, "MAX_CROSSED_EFFECTS", 8)
    with pytest.raises(error, match=remedy):
        refused()
    assert fit(followed).converged


@pytest.mark.parametrize("formula", ["y ~ a + (1 | g)", "y ~ a + (1 | item) + (1 | g)"])
def test_an_outcome_that_changes_within_one_group_is_fitted_with_one_row_of_each(formula):
    data = DATA.assign(y=1 * ((DATA.g % 2 == 0) ^ (DATA.index == 3)))
    with pytest.raises(DataError, match=r"only one group of 'g'.*one row of each group.*Logit"):
        fit(formula, data)
    assert smf.logit("y ~ a", data.groupby("g").head(1)).fit(disp=False).mle_retvals["converged"]
