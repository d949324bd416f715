"""Each refusal of a model's terms, and each remedy that it names, followed."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from mlpath import DataError, FormulaError, limits
from tests.samples import build, mediation_data

DATA = mediation_data(2)
DATA = DATA.assign(
    h=DATA.index % 5,
    top=DATA.g // 3,
    sex=np.where(DATA.z > 0, "f", "m"),
    hit=1.0 * (DATA.y > 2.5),
    treated=DATA.g % 2,
    arm=np.where(DATA.g % 2, "therapy", "control"),
    t=DATA.index % 8,
    v=np.sin(DATA.g),
    rare=1.0 * DATA.index.isin([3, 50, 90]),
    known=0.5,
)
SLIP = DATA.index == 17
SLIPPED = DATA.assign(w=DATA.w + SLIP, arm=DATA.arm.mask(SLIP, "therapy"))
NEVER = DATA.assign(hit=DATA.hit * (1 - DATA.rare))
FAR = DATA.assign(x=DATA.x + 1e7)
FEW = DATA[DATA.g < 3]
LOGIT = {"family": {"hit": "logit"}}
MANY = DATA.assign(k=(DATA.index % 70).astype(str).map("k{}".format))
RARE_LEVEL = DATA.assign(f=DATA.f.mask(SLIP, "d"))
SEVEN = DATA.assign(**dict.fromkeys("abcdeij", DATA.sex))
ONE_CHANGES = DATA.assign(hit=DATA.treated.mask(SLIP, 1))
CELLS = DATA[(DATA.f != "c") | (DATA.sex != "m")]


def fit(formula, data=DATA, then=None, groups="g", **options):
    """A fit to be made later, and anything that is then asked of it."""

    def run():
        result = build(data, formula, groups, **options).fit()
        assert result.converged and np.isfinite(result.bse).all()
        return then and then(result)

    return run


def gme(formula, data, **options):
    return lambda: build(data, formula, **options).fit_gme()


# The refused call, the words of its remedies, and a call for each remedy.
CASES = {
    "an outcome of text": (
        fit("sex ~ x + (1 | g)"),
        "family={'sex': 'logit'}",
        [fit("sex ~ x + (1 | g)", family={"sex": "logit"})],
    ),
    "an outcome of three labels": (
        fit("f ~ x + (1 | g)"),
        "I(f == 'a')",
        [fit("I(f == 'a') ~ x + (1 | g)", family="logit")],
    ),
    "a group-level outcome": (
        fit(["y ~ x", "v ~ w"]),
        "belongs in `between`",
        [fit("y ~ x", between="v ~ w")],
    ),
    "a group-level outcome beside two factors": (
        fit(["y ~ x + (1 | top/g)", "v ~ w"]),
        "belongs in `between`",
        [fit("y ~ x + (1 | top/g)", between="v ~ w")],
    ),
    "a number that slips in one group": (
        fit("y ~ x + w", SLIPPED),
        "Correct it, use group_mean(w), or give",
        [fit("y ~ x + w"), fit("y ~ x + group_mean(w)", SLIPPED), fit("y ~ w + (x | g)", SLIPPED)],
    ),
    "a factor that slips in one group": (
        fit("y ~ x + arm", SLIPPED),
        "group_mean(arm == 'therapy')",
        [fit("y ~ x + group_mean(arm == 'therapy')", SLIPPED), fit("y ~ arm + (1 | g)", SLIPPED)],
    ),
    "a number that varies in between": (
        fit("y ~ x", between="x -> y ~ z"),
        "group_mean(z)",
        [fit("y ~ x", between="x -> y ~ group_mean(z)")],
    ),
    "a factor that varies in between": (
        fit("y ~ x", between="x -> y ~ C(sex)"),
        "group_mean(sex == 'm')",
        [fit("y ~ x", between="x -> y ~ group_mean(sex == 'm')")],
    ),
    "a spline that varies in between": (
        fit("y ~ x", between="x -> y ~ bs(z, df=3)"),
        "group_mean(z) for z",
        [fit("y ~ x", between="x -> y ~ bs(group_mean(z), df=3)")],
    ),
    "an outcome that varies in between": (
        fit("y ~ x", between="z ~ w"),
        "group_mean(z)",
        [fit("y ~ x", between="group_mean(z) ~ w")],
    ),
    "random twice": (
        fit("y ~ x + (1 | g) + (x | g)"),
        "starts with 0 +",
        [fit("y ~ x + (1 | g) + (0 + x | g)")],
    ),
    "a misspelt path": (
        fit("y ~ sex", between="sez -> y ~ w"),
        "Did you mean 'sex",
        [fit("y ~ sex", between="sex[T.m] -> y ~ w"), fit("y ~ sex", between="sex -> y ~ w")],
    ),
    "two lines for a path": (
        fit("y ~ x", between=["x -> y ~ w", "x -> y ~ v"]),
        "Join them",
        [fit("y ~ x", between="x -> y ~ w + v")],
    ),
    "two columns of one name": (
        fit("y ~ sex + `sex[T.m]` + (1 | g)", DATA.assign(**{"sex[T.m]": DATA.x})),
        "Rename",
        [fit("y ~ sex + x + (1 | g)")],
    ),
    "too many random paths": (fit("y ~ k", MANY), "+ (1 | g)", [fit("y ~ k + (1 | g)", MANY)]),
    "too many factors in a term": (
        fit("y ~ a:b:c:d:e:i:j + (1 | g)", SEVEN),
        "Join some in one column",
        [fit("y ~ ab:c:d:e:i:j + (1 | g)", SEVEN.assign(ab=SEVEN.a + SEVEN.b))],
    ),
    "centring a group-level variable": (
        fit("y ~ x + w", center={"x": "group", "w": "grand"}),
        "center(w)",
        [fit("y ~ x + center(w)", center={"x": "group"})],
    ),
    "centring a lagged outcome": (
        fit("y ~ lag(y) + x + (1 | g)", time="t", center={"lag(y)": "group", "x": "group"}),
        "Leave it out of `center`",
        [fit("y ~ lag(y) + x + (1 | g)", time="t", center={"x": "group"})],
    ),
    "groups of one row": (
        fit("y ~ x + (1 | row)", DATA.assign(row=DATA.index), groups="row"),
        "pass known_variance",
        [
            fit(
                "y ~ x + (1 | row)",
                DATA.assign(row=DATA.index),
                None,
                "row",
                known_variance="known",
            )
        ],
    ),
    "a further factor of single rows": (
        fit("hit ~ x + (1 | g) + (1 | row)", DATA.assign(row=DATA.index), **LOGIT),
        "Leave that factor out",
        [fit("hit ~ x + (1 | g)", **LOGIT)],
    ),
    "one factor twice": (
        fit("y ~ x + (1 | g) + (1 | k)", DATA.assign(k=-DATA.g)),
        "Keep one",
        [fit("y ~ x + (1 | g)")],
    ),
    "as many coefficients as groups": (
        fit("y ~ w + v + x + (1 | g)", FEW),
        "Remove predictors, leave it out of the bars, or use fit_gme()",
        [
            fit("y ~ w + x + (1 | g)", FEW),
            fit("y ~ w + v + x + (0 | g)", FEW),
            gme("y ~ w + v + x + (1 | g)", FEW),
        ],
    ),
    "as many coefficients as groups in a logit": (
        fit("hit ~ w + v + (1 | g)", FEW, **LOGIT),
        "Remove predictors, or leave it out of the bars.",
        [fit("hit ~ 1 + (1 | g)", FEW, **LOGIT), fit("hit ~ w + v + (0 | g)", FEW, **LOGIT)],
    ),
    "a mediator's group mean": (
        fit(["m ~ x + (1 | g)", "y ~ m + group_mean(m) + (1 | g)"]),
        'level="between"), or pass path_cov="by_equation"',
        [
            fit(
                ["m ~ x + (1 | g)", "y ~ m + (1 | g)"],
                then=lambda result: result.effects("m", "y", level="between", seed=0),
            ),
            fit(["m ~ x + (1 | g)", "y ~ m + group_mean(m) + (1 | g)"], path_cov="by_equation"),
        ],
    ),
    "an outcome's own group mean": (
        fit("y ~ x + mean", DATA.assign(mean=DATA.groupby("g").y.transform("mean"))),
        "not identified. Leave it out.",
        [fit("y ~ x")],
    ),
    "separation by a number": (
        fit("hit ~ x + y + (1 | g)", **LOGIT),
        "infinite. Remove the term.",
        [fit("hit ~ x + (1 | g)", **LOGIT)],
    ),
    "separation by a 0/1 column": (
        fit("hit ~ x + rare + (1 | g)", NEVER, **LOGIT),
        "C(rare)",
        [fit("hit ~ x + C(rare) + (1 | g)", NEVER, **LOGIT)],
    ),
    "separation by a level beside correlated errors": (
        fit(["m ~ x + (1 | g)", "hit ~ C(rare) + (1 | g)", "m ~~ hit"], NEVER, **LOGIT),
        "leave out those rows",
        [
            fit(
                ["m ~ x + (1 | g)", "hit ~ 1 + (1 | g)", "m ~~ hit"],
                NEVER[NEVER.rare == 0],
                **LOGIT,
            )
        ],
    ),
    "an outcome that changes in one group": (
        fit("hit ~ w + (1 | g)", ONE_CHANGES, **LOGIT),
        "statsmodels' Logit",
        [lambda: smf.logit("hit ~ w", ONE_CHANGES.groupby("g").first()).fit(disp=False)],
    ),
    "a caret": (fit("y ~ I(x ^ 2) + (1 | g)"), "**", [fit("y ~ I(x ** 2) + (1 | g)")]),
    "logic on booleans": (
        fit("y ~ I(hit & rare) + (1 | g)"),
        "(a == 1) & (b == 0)",
        [fit("y ~ I((hit == 1) & (rare == 0)) + (1 | g)")],
    ),
    "a factor's mean": (
        fit("y ~ x + group_mean(sex)"),
        "group_mean(sex == 'f')",
        [fit("y ~ x + group_mean(sex == 'f')")],
    ),
    "the sd of one row": (
        fit("y ~ x + group_sd(x)", DATA[7:]),
        "Leave them out",
        [fit("y ~ x + group_sd(x)", DATA[8:])],
    ),
    "deviation scores beside two factors": (
        fit("y ~ 0 + x + (0 + x | g) + (0 + x | h)", center="group"),
        "raw scores and an intercept",
        [fit("y ~ x + (0 + x | g) + (0 + x | h)", center="group")],
    ),
    "a column of zeros": (fit("y ~ x + k", DATA.assign(k=0)), "Remove it", [fit("y ~ x")]),
    "a power far from zero": (
        fit("y ~ x + I(x**2) + (1 | g)", FAR),
        "center(x)",
        [fit("y ~ x + (1 | g)", FAR), fit("y ~ center(x) + I(center(x)**2) + (1 | g)", FAR)],
    ),
    "a level's slope far from zero": (
        fit("y ~ f * x + (1 | g)", FAR),
        "center(x) if it lies far from zero",
        [fit("y ~ f * center(x) + (1 | g)", FAR)],
    ),
    "a level's slope from one row": (
        fit("y ~ f * x + (1 | g)", RARE_LEVEL),
        "merge the level",
        [fit("y ~ f * x + (1 | g)", RARE_LEVEL.replace({"f": {"d": "c"}}))],
    ),
    "a number that a factor determines": (
        fit("y ~ treated + arm + (1 | g)"),
        "determine 'treated'. Remove that, or the factor",
        [fit("y ~ arm + (1 | g)"), fit("y ~ treated + (1 | g)")],
    ),
    "three variances for two arms": (
        fit("y ~ x + (treated | g)"),
        "(0 + C(treated) | g), or with a slope (0 + C(treated) + C(treated):x | g)",
        [fit("y ~ x + (0 + C(treated) | g)"), fit("y ~ x + (0 + C(treated) + C(treated):x | g)")],
    ),
    "arms that covary through another equation": (
        fit(["m ~ x + (1 | g)", "y ~ m + (0 + arm | g)"]),
        "Give every equation such a bar, or pass path_cov='by_equation'",
        [
            fit(["m ~ x + (0 + arm | g)", "y ~ m + (0 + arm | g)"]),
            fit(["m ~ x + (1 | g)", "y ~ m + (0 + arm | g)"], path_cov="by_equation"),
        ],
    ),
    "a variance from one group": (
        fit("y ~ x + (1 | g) + (0 + I(g == 3) | g)"),
        "Leave it out of the bar",
        [fit("y ~ x + (1 | g)")],
    ),
    "a prediction for an empty cell": (
        fit("y ~ f * sex + (1 | g)", CELLS, lambda result: result.predict(DATA)),
        "Leave them out",
        [fit("y ~ f * sex + (1 | g)", CELLS, lambda result: result.predict(CELLS))],
    ),
    "own regressions with two codings": (
        fit("y ~ 0 + sex + x + (1 | g)", then=lambda result: result.ols_params),
        "f + x for 0 + f + x",
        [fit("y ~ sex + x + (1 | g)", then=lambda result: result.ols_params)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_refusals_remedies_work(case):
    refused, advice, remedies = CASES[case]
    with pytest.raises((DataError, FormulaError)) as refusal:
        refused()
    assert advice in str(refusal.value)
    for remedy in remedies:
        remedy()


def test_a_sandwich_that_is_too_large_leaves_the_default_and_the_bootstrap(monkeypatch):
    monkeypatch.setattr(limits, "SANDWICH_CELLS", 10)
    model = build(DATA, "y ~ x + (1 | g)")
    with pytest.raises(DataError, match="default errors, or bootstrap"):
        model.fit(cov_type="CR2")
    assert len(model.fit().bootstrap(2, seed=0).params) == 2
