"""Each refusal of a fit's options or of a test names a remedy, and the remedy works."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from formulaic.transforms.contrasts import C, SumContrasts
from statsmodels.stats.multitest import multipletests
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlpath import DataError, FormulaError
from tests.samples import build, mediation_data


@cache
def data():
    rows = mediation_data()
    kinds = {"top": rows["g"] // 3, "t": rows.index % 8, "b": 1 * (rows["y"] > 2.5)}
    return rows.assign(**kinds, v=0.8)


def model(formula="y ~ x + f + (1 | g)", rows=None, **options):
    return build(data() if rows is None else rows, formula, **options)


def logit():
    return model("b ~ x + (1 | g)", family="logit")


def nested():
    return model("y ~ x + (1 | top) + (1 | g)")


def crossed():
    return model("y ~ x + (1 | g) + (1 | t)")


def two_waves(formula):
    return model(formula, data().query("t < 2"))


def nearly_exact():
    return data().eval("y = x + w + top + 1e-8 * z")


def few_groups(**options):
    """The sandwich of six groups has no rank for five coefficients' every contrast."""
    return model("y ~ x + z + f + m + (1 | g)", data().query("g < 6")).fit(**options)


@cache
def many_levels():
    """Pupils who each have two rows in each of two areas."""
    rng, rows = np.random.default_rng(0), 9000
    ids = {"pupil": np.arange(rows) // 4, "area": np.repeat(rng.permutation(rows // 2) % 2100, 2)}
    table = pd.DataFrame(ids | {name: rng.normal(size=rows) for name in "xy"})
    return table.assign(region=table["area"] // 100)


def wide(bars):
    return build(many_levels(), f"y ~ x + {bars}", None)


def summed(values):
    return C(values, SumContrasts())


# What is refused, the words of its remedy, and each way to follow them.
REFUSALS = {
    "an unknown method": (
        lambda: model().fit(method="bfgs"),
        "'igls'",
        [lambda m=m: model().fit(method=m) for m in ("newton", "em", "igls")],
    ),
    "an unknown cov_type": (
        lambda: model().fit(cov_type="HC1"),
        "'CR2'",
        [lambda c=c: model().fit(cov_type=c) for c in ("nonrobust", "gls", "CR0", "CR2")],
    ),
    "an unknown ddf": (
        lambda: nested().fit(ddf="kr"),
        "'kenward-roger'",
        [lambda d=d: nested().fit(ddf=d) for d in (None, "kenward-roger", "hlm", "normal")],
    ),
    "no nodes": (
        lambda: logit().fit(quadrature=0),
        "from 1 up",
        [lambda: logit().fit(quadrature=1)],
    ),
    "REML for a logit": (
        lambda: logit().fit(reml=True),
        "Leave `reml` out",
        [lambda: logit().fit()],
    ),
    "IGLS for a logit": (
        lambda: logit().fit(method="igls"),
        "Leave `method` out",
        [lambda: logit().fit()],
    ),
    "EM with two factors": (
        lambda: crossed().fit(method="em"),
        "Leave `method` out",
        [lambda: crossed().fit()],
    ),
    "Kenward-Roger under ML": (
        lambda: model().fit(reml=False, ddf="kenward-roger"),
        "Leave `ddf` out",
        [lambda: model().fit(reml=False)],
    ),
    "Kenward-Roger for a logit": (
        lambda: logit().fit(ddf="kenward-roger"),
        "Leave `ddf` out",
        [lambda: logit().fit()],
    ),
    "Kenward-Roger with a sandwich": (
        lambda: model().fit(cov_type="CR2", ddf="kenward-roger"),
        "Leave `ddf` out",
        [lambda: model().fit(cov_type="CR2")],
    ),
    "a sandwich with crossed factors": (
        lambda: crossed().fit(cov_type="CR0"),
        "Leave `cov_type` out",
        [lambda: crossed().fit()],
    ),
    "a random slope on two waves": (
        lambda: two_waves("y ~ t + (t | g)").fit(),
        "(1 | g) for the equation's only bar",
        [lambda: two_waves("y ~ t + (1 | g)").fit()],
    ),
    "errors lost to rounding": (
        lambda: model("y ~ x + (1 | top) + (1 | g)", nearly_exact()).fit(),
        "one row for each innermost group",
        [lambda: build(nearly_exact().query("t == 0"), "y ~ x + (1 | top)", None).fit()],
    ),
    "too many crossed effects": (
        lambda: wide("(x | pupil) + (x | area)"),
        "fewer random coefficients or fewer levels",
        [
            lambda: wide("(x | pupil) + (1 | area)").exog_names,
            lambda: wide("(1 | pupil) + (x | region)").fit(),
            lambda: wide("(1 | area/pupil)").fit(),
        ],
    ),
    "too many constraints": (
        lambda: few_groups(cov_type="CR0").f_test(np.eye(6)),
        "Test fewer, or use the standard errors of a fit with the default `cov_type`",
        [
            lambda: few_groups(cov_type="CR0").f_test(np.eye(6)[:2]).pvalue,
            lambda: few_groups().f_test(np.eye(6)).pvalue,
        ],
    ),
    "pairwise tests": (
        lambda: model().fit().t_test_pairwise("f"),
        "'f[T.b]->y = f[T.c]->y'",
        [lambda: multipletests(model().fit().t_test("f[T.b]->y = f[T.c]->y").pvalue.ravel())[1]],
    ),
    "a misspelt coefficient": (
        lambda: model().fit().t_test("xx->y = 0"),
        "'x->y'",
        [lambda: model().fit().t_test("x->y = 0").pvalue],
    ),
    "a misspelt term": (
        lambda: model().fit().wald_test_terms(combine_terms=["ff->y"]),
        "'f->y'",
        [lambda: model().fit().wald_test_terms(combine_terms=["f->y"]).table],
    ),
    "a misspelt factor": (
        lambda: nested().fit().variance_tests("tops"),
        "'top'",
        [lambda: nested().fit().variance_tests("top")["pvalue"]],
    ),
    "a covariance of another size": (
        lambda: model().fit().t_test("x->y", cov_p=np.eye(2)),
        "a row and a column for each of `params`",
        [lambda: model().fit().t_test("x->y", cov_p=np.eye(4)).pvalue],
    ),
    "a percentage for alpha": (
        lambda: model().fit().conf_int(5),
        "between 0 and 1",
        [lambda: model().fit().conf_int(0.05)],
    ),
    "a coding hidden in a function": (
        lambda: model("y ~ summed(f) * x", context={"summed": summed}).fit().anova(),
        "C(f, Sum)",
        [lambda: model("y ~ C(f, Sum) * x").fit().anova()],
    ),
    "homogeneity in other models": (
        lambda: crossed().fit().homogeneity_test(),
        "plot_residuals()",
        [
            lambda m=m: m().fit().plot_residuals().axes
            for m in (crossed, logit, lambda: model(known_variance="v"))
        ],
    ),
}


@pytest.mark.parametrize(("refused", "words", "remedies"), REFUSALS.values(), ids=REFUSALS)
def test_the_remedy_works(refused, words, remedies):
    with pytest.raises((FormulaError, DataError)) as refusal:
        refused()
    assert words in str(refusal.value)
    for remedy in remedies:
        found = remedy()
        assert getattr(found, "converged", True)
        values = np.ravel(getattr(found, "pvalues", found))
        assert values.size
        assert pd.notna(values).all()


def test_more_iterations_mend_an_unfinished_fit():
    with pytest.warns(ConvergenceWarning):
        assert "raise maxiter" in model("y ~ x").fit(maxiter=1).summary().document.warnings[0]
    assert model("y ~ x").fit(maxiter=50).converged
