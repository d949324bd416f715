"""Each refusal of a formula, a table or a file, and the remedies that it names, followed."""

import io
import pickle
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from mlpath import DataError, FormulaError, GMEResults, PathResults
from tests.samples import build, mediation_data

DATA = mediation_data().assign(t=np.arange(240) % 8, k=np.arange(240) % 3, v=0.5)
DATA["b"] = (DATA.y > DATA.y.median()) * 1
STUDENTS, SCHOOLS = DATA.drop(columns="w"), DATA.groupby("g", as_index=False).w.first()
DASK = dd.from_pandas(DATA, npartitions=2)
NAMES = DATA.g.map("school {}".format)
TWINS = NAMES.mask(DATA.index == 0, "School\xa00 ")
COMMAS = DATA.to_csv(index=False, sep=";", decimal=",")
DOTS = DATA.assign(x=DATA.x.mask(DATA.z > 2)).to_csv(index=False, na_rep=".")
THOUSANDS = DATA.assign(x=(DATA.x * 1e4).map("{:,.0f}".format)).to_csv()
UNITS = DATA[["g", "x", "y"]].to_csv(index=False).replace("\n", "\n,kg,\n", 1)
LONG_IDS = DATA.assign(g=(DATA.g + 10**17).astype("Int64").mask(DATA.index == 0)).to_csv()
DATES = pd.to_datetime(DATA.t, unit="D")
COUNTS = DATA.assign(n=3)
TRIALS = COUNTS.loc[COUNTS.index.repeat(COUNTS.n)].assign(b=lambda d: np.arange(720) % 3 < d.k)


def model(formula="y ~ x", data=DATA, groups="g", **options):
    """The action of fitting a model, which must converge."""

    def run():
        result = build(data, formula, groups, **options).fit()
        assert result.converged
        return result

    return run


def term(text, data=DATA, **options):
    return model(f"y ~ {text} + (1 | g)", data, **options)


def column(text="x", **columns):
    return term(text, DATA.assign(**columns))


def csv(text, **options):
    return term("x", pd.read_csv(io.StringIO(text), **options))


def schools(table, data=STUDENTS):
    return term("w", data, group_data=table)


def gme(formula="y ~ x", options=None, **arguments):
    return lambda: build(DATA, formula, **options or {}).fit_gme(**arguments)


def then(first, method, *arguments, **options):
    return lambda: getattr(first(), method)(*arguments, **options)


def reopened(action, kind=PathResults, **options):
    def run():
        file = io.BytesIO()
        action().save(file)
        return kind.load(file, **options)

    return run


def twice(x):
    return 2 * x


OWN = term("own(x)", context={"own": twice})
FRACTIONS = column(g=DATA.g.map(lambda j: Fraction(j, 7)))
LOG_MEDIATOR = ["np.log(e) ~ x + (1 | g)", "y ~ np.log(e) + (1 | g)"]
POSITIVE = DATA.assign(e=np.exp(DATA.m), log_e=DATA.m)
LINKED = ["m ~ x + (1 | g)", "y ~ x + (1 | g)"]

# The words of the refusal, what brings it about, and each way to follow it.
HABITS = [
    ("'0*x' multiplies", term("m + 0*x"), term("m")),
    (
        "'x->y = 0.5'",
        term("m + 0.5*x"),
        term("m + x", constraints="x->y = 0.5"),
        term("I(0.5 * x)"),
    ),
    ("If it is a label", term("a*x"), term("x")),
    ("Write the variable alone", term("start(1)*x"), term("x")),
    ("error_cov='diagonal'", model([*LINKED, "m ~~ 0*y"]), model(LINKED, error_cov="diagonal")),
    ("Intercept -> y ~ w", model("level: 1\ny ~ x"), term("x", between="Intercept -> y ~ w")),
    ("constraints=", model(["y ~ x + z", "x == z"]), term("x + z", constraints="x->y = z->y")),
    ("Write C()", term("as.factor(k)"), term("C(k)")),
    ("pd.to_numeric", term("as.numeric(k)"), column(x=pd.to_numeric(DATA.x.astype(str)))),
    ("TRUE is written True", term("poly(x, 2, raw=TRUE)"), term("poly(x, 2, raw=True)")),
    ("(x || g)", model("y ~ x + diag(x | g)"), model("y ~ x + (x || g)")),
    ("glmmTMB", model("y ~ x + us(x | g)"), model("y ~ x + (x | g)")),
    ("brms", model("y ~ x + (x | p | g)"), model("y ~ x + (x | g)")),
    ("nlme", model("y ~ x, random = ~ x | g"), model("y ~ x + (x | g)")),
    (
        "each trial a row",
        model("cbind(k, n - k) ~ x", COUNTS, family="logit"),
        model("b ~ x + (1 | g)", TRIALS, family="logit"),
    ),
    ("is written C(k)", term("i.k"), term("C(k)")),
    ("is written x", term("c.x"), term("x")),
    ("## is written *", term("x##z"), term("x*z"), model("y ~ x #z")),
    ("only looks like ~", model("y ∼ x"), model("y ~ x")),
    ("only looks like '", term("I(f == ‘a’)"), term("I(f == 'a')")),
    ("back-quotes", column("a–b", **{"a–b": DATA.x}), column("`a–b`", **{"a–b": DATA.x})),
    ("factor() is C()", term("factor(k)"), term("C(k)")),
    ("Treatment('level')", term("relevel(f, ref='b')"), term("C(f, Treatment('b'))")),
    ("np.where()", term("ifelse(x > 0, 1, 0)"), term("np.where(x > 0, 1, 0)")),
    ("is [1, 2]", term("ns(x, knots=c(0, 1))"), term("ns(x, knots=[0, 1])")),
    ("ns(x, 4)", term("s(x)"), term("ns(x, 4)")),
    ("np.sqrt()", term("sqrt(t)"), term("np.sqrt(t)")),
    ("'z->y = 1'", term("x + offset(z)"), model("y ~ x + z + (x | g)", constraints="z->y = 1")),
    ("I(y - offset)", term("x + offset(z)"), model("I(y - z) ~ x")),
]
FORMULAS = [
    ("own parentheses", model("y ~ x | g"), model("y ~ x + (1 + x | g)")),
    ("term of its own", model("y ~ x:(1 | g)"), model("y ~ x + (1 + x | g)")),
    ("(terms | group)", model("y ~ x + (| g)"), term("x")),
    ("a bar of its own", model("y ~ x + (1 | g + t)"), term("x + (1 | t)")),
    ("1 is a term. Put arithmetic", term("x + 2"), term("I(x + 2)")),
    ("I(2 * x)", term("(2 + z):x"), term("I(2 * x)")),
    ("comparisons in I()", term("(x > 0)"), term("I(x > 0)")),
    ("`my y`", column("my x", **{"my x": DATA.x}), column("`my x`", **{"my x": DATA.x})),
    ("I(x**2)", term("x + x^2"), term("x + I(x**2)")),
    ("whole number below 100", term("(x + z)**100"), term("(x + z)**2")),
    ("Name the variables", term("x", between="x -> y ~ ."), term("x", between="x -> y ~ w")),
    ("a list of strings", model(["y ~ x", 1]), model(["y ~ x"])),
    (
        "np.log(lag(x))",
        term("lag(np.log(e))", POSITIVE, time="t"),
        term("np.log(lag(e))", POSITIVE, time="t"),
    ),
    ("positive whole number", term("lag(x, -1)", time="t"), term("lag(x, 2)", time="t")),
    ("optionally, factor", term("group_mean(x, g, g)"), term("group_mean(x, factor=g)")),
    ("Pass it in `context`", term("own(x)"), OWN),
    ("must be a dict", term("own(x)", context=[twice]), OWN),
    ("Give df or knots", term("ns(x, 2, [0])"), term("ns(x, 2)"), term("ns(x, knots=[0])")),
    ("knots=[...]", term("ns(x, knots=[9])"), term("ns(x, knots=[0])")),
    ("df must be", term("ns(x, 0)"), term("ns(x, 1)")),
    (
        "Add them, or drop their rows",
        term("C(f, levels=['b', 'a'])"),
        term("C(f, levels=['b', 'a', 'c'])"),
        term("C(f, levels=['b', 'a'])", DATA[DATA.f != "c"]),
    ),
    (
        "leave those rows out",
        term("np.log(t)"),
        term("np.log1p(t)"),
        term("np.log(t)", DATA[DATA.t > 0]),
    ),
    ("Rescale it", term("I(x * 1e200)"), term("I(x * 1e2)")),
    ("one of", model(missing="omit"), model(missing="drop")),
]
TABLES = [
    ("must be a data frame", model(data=DATA.to_numpy()), model(data=DATA.to_dict("list"))),
    ("Keep one", model(data=pd.concat([DATA, DATA.x], axis=1)), model()),
    ("decimal=", csv(COMMAS, sep=";"), csv(COMMAS, sep=";", decimal=",")),
    ("thousands=", csv(THOUSANDS), csv(THOUSANDS, thousands=",")),
    ("one of units", csv(UNITS), csv(UNITS, skiprows=[1])),
    ("na_values=", csv(DOTS), csv(DOTS, na_values=".")),
    ("wrap it in C()", column("k", k=DATA.k.astype(str)), column("C(k)", k=DATA.k.astype(str))),
    ("Convert them to numbers", column(x=DATES), column(x=DATES.dt.day), column("C(x)", x=DATES)),
    (
        "numbers as categories",
        column(x=pd.Categorical(DATA.t / 2)),
        column(x=DATA.t / 2),
        column("C(x)", x=pd.Categorical(DATA.t / 2)),
    ),
    (
        "spaces alone",
        column("f", f=DATA.f.replace("a", " ")),
        column("f", f=DATA.f.replace("a", None)),
        column("C(f)", f=DATA.f.replace("a", " ")),
    ),
    (
        "keep them apart",
        column("f", f=DATA.f.replace("a", "B")),
        column("C(f)", f=DATA.f.replace("a", "B")),
    ),
    (
        "An id belongs in",
        term("C(id)", mediation_data(groups=1001, size=2).assign(id=lambda d: d.g)),
        model("y ~ (1 | id)", mediation_data(groups=1001, size=2).assign(id=lambda d: d.g), None),
    ),
    (
        ".str.normalize('NFKC').str.strip(' .').str.lower()",
        column(g=TWINS),
        column(g=TWINS.str.normalize("NFKC").str.strip(" .").str.lower()),
        column(g=pd.factorize(TWINS)[0]),
    ),
    (
        "as text or as Int64",
        csv(LONG_IDS),
        csv(LONG_IDS, dtype={"g": str}),
        csv(LONG_IDS, dtype={"g": "Int64"}),
    ),
    (
        "a column or its index",
        schools(SCHOOLS[["w"]][:-1]),
        schools(SCHOOLS),
        schools(SCHOOLS.set_index("g")),
    ),
    ("one row per group", schools(DATA[["g", "w"]]), schools(DATA[["g", "w"]].drop_duplicates())),
    ("Add them", schools(SCHOOLS[1:]), schools(SCHOOLS), schools(SCHOOLS.assign(w=SCHOOLS.w[1:]))),
    (
        "Convert one",
        schools(SCHOOLS.astype({"g": str})),
        schools(SCHOOLS.astype({"g": str}), STUDENTS.astype({"g": str})),
    ),
    (
        "Make them equal",
        schools(SCHOOLS.assign(g=NAMES.str.upper().unique()), STUDENTS.assign(g=NAMES)),
        schools(SCHOOLS.assign(g=NAMES.unique()), STUDENTS.assign(g=NAMES)),
    ),
    (
        "or rename one",
        schools(SCHOOLS, DATA.assign(w=DATA.z)),
        schools(SCHOOLS),
        schools(SCHOOLS, STUDENTS.assign(own_w=DATA.z)),
    ),
    (
        "It knows",
        then(term("f"), "predict", {"f": ["d"]}),
        then(term("f"), "predict", {"f": ["c"]}),
    ),
    (
        "needs numbers",
        then(term("x"), "predict", {"x": ["1"]}),
        then(term("x"), "predict", {"x": [1]}),
    ),
    (
        "pass `exog` too",
        then(model(), "predict", groups=DATA.g),
        then(model(), "predict", DATA[["x"]], groups=DATA.g),
    ),
    (
        "Store the transformed outcome",
        then(model(LOG_MEDIATOR, POSITIVE), "predict", mediators="predicted"),
        then(model(["log_e ~ x", "y ~ log_e"], POSITIVE), "predict", mediators="predicted"),
    ),
]


def on_dask(words, formula, *others, **options):
    """A model that Dask refuses and that works once computed."""
    return (
        words,
        model(formula, DASK, **options),
        model(formula, DASK.compute(), **options),
        *others,
    )


def stored(values):
    return term("own", dd.from_pandas(DATA.assign(own=values), npartitions=2))


PARTITIONED = [
    (
        "must be in memory",
        schools(dd.from_pandas(SCHOOLS)),
        schools(dd.from_pandas(SCHOOLS).compute()),
    ),
    on_dask("Name it in `groups`", "y ~ x", model(data=DASK), groups=DATA.g.to_numpy()),
    on_dask("one grouping factor", "y ~ x + (1 | g) + (1 | t)", term("x", DASK)),
    on_dask("Gaussian equations", "b ~ x + (1 | g)", family="logit"),
    on_dask("without lags", "y ~ lag(y) + (1 | g)", time="t"),
    on_dask("known_variance", "y ~ x + (1 | g)", known_variance="v"),
    on_dask(
        "only `center`, `scale`",
        "y ~ I(x - x.mean())",
        term("center(x) + scale(z) + group_mean(x)", DASK),
    ),
    on_dask("Store the term's columns", "y ~ poly(x, 1) + (1 | g)", stored(DATA.x / DATA.x.std())),
    on_dask(
        "not one inside another",
        "y ~ group_mean(center(x)) + (1 | g)",
        term("group_mean(own)", DASK.assign(own=DASK.x - DATA.x.mean())),
    ),
]
ENTROPY = [
    ("from 2 to", gme(points=1), gme(points=2)),
    (
        "with an error. Use `fit()`",
        gme("b ~ (1 | g)", {"family": "logit"}),
        model("b ~ (1 | g)", family="logit"),
    ),
    ("two levels. Use `fit()`", gme("y ~ (1 | g) + (1 | t)"), term("(1 | t)")),
    ("error covariances", gme([*LINKED, "m ~~ y"]), model([*LINKED, "m ~~ y"])),
    ("known_variance", gme(options={"known_variance": "v"}), model(known_variance="v")),
    (
        "a positive number",
        gme(effect_bounds=-1),
        gme(effect_bounds=1),
        gme(effect_bounds={"x->y": 1}),
    ),
    ("leave error_bounds out", gme(error_bounds=0.1), gme(error_bounds=10), gme()),
    (
        "leave error_bounds out",
        gme(error_bounds=5, effect_bounds=0.1, coefficient_bounds=(50, 51)),
        gme(effect_bounds=0.1, coefficient_bounds=(50, 51)),
    ),
    (
        "Narrow effect_bounds",
        gme(effect_bounds=1e8),
        gme(effect_bounds=10),
        gme(effect_bounds=1e8, error_bounds=1e6),
    ),
]
FILES = [
    ("GMEResults.load()", reopened(gme()), reopened(gme(), GMEResults)),
    ("PathResults.load()", reopened(model(), GMEResults), reopened(model())),
    (
        "context={'own': own}",
        then(reopened(OWN), "predict", DATA),
        then(reopened(OWN, context={"own": twice}), "predict", DATA),
    ),
    (
        "or use pickle",
        reopened(FRACTIONS),
        lambda: pickle.loads(pickle.dumps(FRACTIONS())).summary(),
        reopened(column(g=DATA.g / 7)),
    ),
    (
        "Keep it in the level-1",
        then(model(), "level2_residuals", keep="z"),
        then(model(), "level1_residuals", keep="z"),
    ),
    (
        "on the index, or",
        then(reopened(model()), "level1_residuals", keep="w"),
        lambda: reopened(model())().level1_residuals().join(DATA.w),
        lambda: reopened(model())().level2_residuals().join(SCHOOLS.set_index("g"), on="l2id"),
    ),
    (
        "Recode it",
        then(column(g=NAMES + " "), "write_residuals", "a.sav"),
        then(column(g=NAMES), "write_residuals", "a.sav"),
    ),
    ("Give a path", then(model(), "write_residuals"), then(model(), "write_residuals", "a.csv")),
    (
        "Use one of",
        then(model(), "write_residuals", "a.xls"),
        then(model(), "write_residuals", "a.sav"),
    ),
    (
        "its own file",
        then(model(), "write_residuals", "a.csv", "a.csv"),
        then(model(), "write_residuals", "a.csv", "b.csv"),
    ),
]
CASES = [*HABITS, *FORMULAS, *TABLES, *PARTITIONED, *ENTROPY, *FILES]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_the_remedy_works(case, tmp_path, monkeypatch):
    words, refused, *remedies = case
    monkeypatch.chdir(tmp_path)
    with pytest.raises((DataError, FormulaError)) as refusal:
        refused()
    assert words in str(refusal.value)
    for remedy in remedies:
        remedy()
