"""Each refusal of a system, a sample or a panel names a remedy that works when it is followed."""

import re

import numpy as np
import pandas as pd
import pytest

from mlpath import DataError, FormulaError
from tests.samples import fit, mediation_data

DATA = mediation_data().assign(t=np.arange(240) % 8)
DATA = DATA.assign(
    day=DATA.t // 4,
    beep=DATA.t % 4,
    v=DATA.w + np.random.default_rng(0).normal(size=30)[DATA.g],
    yes=np.where(DATA.y > 2, "yes", "no"),
    known=0.5,
)
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.t, unit="W")
LAGGED = {"formula": "y ~ lag(y) + (1 | g)", "time": "t"}
LOGIT = {"formula": "yes ~ x + (1 | g)", "family": "logit"}


def spoilt(name, value, data=DATA):
    return {"data": data.assign(**{name: data[name].mask(data.index == 3, value)})}


def timed(times):
    return LAGGED | {"data": DATA.assign(t=times)}


def numbered(times):
    return timed(times.groupby(DATA.g).rank())


# The remedy's words, the arguments that are refused, and what the remedy changes in them.
MODELS = [
    (
        "belongs in `between`",
        {"formula": ["y ~ x", "x -> y ~ w"]},
        {"formula": "y ~ x", "between": "x -> y ~ w"},
    ),
    (
        "belongs in `formula`",
        {"formula": ["m ~ x", "y ~ z"], "between": "m ~~ y"},
        {"formula": ["m ~ x", "y ~ z", "m ~~ y"], "between": None},
    ),
    (
        "must be a column",
        {"formula": "s =~ x + z"},
        {"formula": "y ~ s", "data": DATA.eval("s = x + z")},
    ),
    ("is not needed", {"formula": ["y ~ x", "ab := a*b"]}, {"formula": "y ~ x"}),
    ("is not needed", {"formula": ["y ~ x", "y ~~ y"]}, {"formula": "y ~ x"}),
    ("Write one as", {"formula": ""}, {"formula": "y ~ x"}),
    ("one to a line", {"formula": "m ~ x y ~ m"}, {"formula": "m ~ x\ny ~ m"}),
    ("give each its own", {"formula": "m + y ~ x"}, {"formula": ["m ~ x", "y ~ x"]}),
    (
        "Store it as a column",
        LAGGED | {"formula": "I(y - lag(y)) ~ x"},
        {"formula": "d ~ x", "data": DATA.assign(d=DATA.groupby("g").y.diff())},
    ),
    ("Remove them", {"between": "v ~ w + (1 | g)"}, {"between": "v ~ w"}),
    (
        "belong in the equation",
        {"between": "x -> y ~ w + (1 | g)"},
        {"formula": "y ~ x + (1 | g)", "between": "x -> y ~ w"},
    ),
    ("term -> outcome ~ predictors", {"between": "x -> ~ w"}, {"between": "x -> y ~ w"}),
    (
        "outcome ~~ outcome",
        {"formula": ["m ~ x", "y ~ z", "m ~~"]},
        {"formula": ["m ~ x", "y ~ z", "m ~~ y"]},
    ),
    ("Join them", {"formula": ["y ~ x", "y ~ z"]}, {"formula": "y ~ x + z"}),
    ("Remove a path", {"formula": ["m ~ y", "y ~ m"]}, {"formula": ["m ~ 1", "y ~ m"]}),
    (
        "use lag()",
        {"formula": ["m ~ y", "y ~ m"]},
        {"formula": ["m ~ lag(y)", "y ~ m"], "time": "t"},
    ),
    (
        "Use initial(y)",
        LAGGED | {"formula": "y ~ x + initial(y, 0)"},
        {"formula": "y ~ x + initial(y)"},
    ),
    ("in `groups`", {"groups": None}, {"groups": "g"}),
    ("or in a bar", {"groups": None}, {"formula": "y ~ x + (1 | g)"}),
    ("'day'", {"formula": "y ~ x + (1 | g/dayy)"}, {"formula": "y ~ x + (1 | g/day)"}),
    ("'beep'", {"formula": "y ~ beeb"}, {"formula": "y ~ beep"}),
    (
        "groups.to_numpy()",
        {"groups": DATA.g.set_axis(DATA.index + 1)},
        {"groups": DATA.g.to_numpy()},
    ),
    ("one id for each", {"groups": np.arange(30)}, {"groups": np.arange(30).repeat(8)}),
    ("Leave it out", {"formula": "y ~ x + I(2)"}, {"formula": "y ~ x"}),
    ("missing='drop'", spoilt("x", np.nan) | {"missing": "raise"}, {"missing": "drop"}),
    ("missing='drop'", LAGGED | spoilt("t", np.nan) | {"missing": "raise"}, {"missing": "drop"}),
    ("set them to missing", spoilt("x", np.inf), spoilt("x", np.nan)),
    (
        "set them to missing",
        spoilt("known", 0) | {"known_variance": "known"},
        spoilt("known", np.nan),
    ),
    ("Recode it", LOGIT | spoilt("yes", "Yes"), spoilt("yes", "yes")),
    ("odd values to missing", LOGIT | spoilt("yes", "refused"), spoilt("yes", None)),
    (
        "Use it as a number",
        {
            "formula": ["yes ~ x + (1 | g)", "m ~ I(yes == 'no') + (1 | g)"],
            "family": {"yes": "logit"},
        },
        {"formula": ["yes ~ x + (1 | g)", "m ~ I(yes == 0) + (1 | g)"]},
    ),
    ("needs `time`", LAGGED | {"time": None}, {"time": "t"}),
    ("remove the repeats", LAGGED | spoilt("t", 2), {"data": DATA.drop(3)}),
    ("groups='id:day'", LAGGED | {"time": "beep"}, {"groups": "g:day"}),
    (
        "groups='id:day'",
        {"formula": "y ~ lag(y) + (1 | g/day)", "time": "beep"},
        {"groups": "g:day"},
    ),
    ("groups='id:day'", {"formula": "y ~ lag(y)", "time": "beep"}, {"groups": "g:day"}),
    ("Number the waves", timed(DATA.t**0.5), numbered(DATA.t**0.5)),
    ("Number the waves", timed(2 * DATA.t + (DATA.index == 3)), numbered(DATA.t)),
    ("Set it to missing", LAGGED | spoilt("t", np.inf), spoilt("t", np.nan)),
    ("pd.to_datetime()", timed(DATES.astype(str)), timed(pd.to_datetime(DATES.astype(str)))),
    ("Use a shorter lag", LAGGED | {"formula": "y ~ lag(x, 8)"}, {"formula": "y ~ lag(x, 2)"}),
    (
        "name the people",
        {"formula": "y ~ lag(x) + (1 | g)", "time": "t", "groups": "g:t"},
        {"groups": "g"},
    ),
    (
        "column of 0 and 1",
        LAGGED | {"formula": "y ~ initial(f)"},
        {"formula": "y ~ initial(a)", "data": DATA.assign(a=DATA.f == "a")},
    ),
]

DIARY = {
    "formula": "y ~ lag(y) + (1 | g/day)",
    "data": DATA.assign(t=DATA.t + 9 * DATA.day),
    "time": "t",
}
# The remedy's words, the model, the arguments of predict() that are refused, and their change.
PREDICTIONS = [
    ("add the column 'g'", LAGGED, {"data": DATA.drop(columns="g")}, {"data": DATA}),
    ("pass `groups`", LAGGED, {"data": DATA.drop(columns="g")}, {"groups": DATA.g}),
    ("pass `groups`", {"center": "group"}, {"data": DATA[["x"]]}, {"groups": DATA.g}),
    (
        "add the column 'g', 'day'.",
        DIARY,
        {"data": DIARY["data"].drop(columns="day")},
        {"data": DIARY["data"]},
    ),
    ("Convert it", timed(DATES), {"data": DATA}, {"data": DATA.assign(t=DATES)}),
    (
        "set them to missing",
        LOGIT | {"formula": "yes ~ lag(yes) + (1 | g)", "time": "t"},
        spoilt("yes", "maybe"),
        spoilt("yes", None),
    ),
]


def fitted(options):
    return fit(**{"data": DATA, "formula": "y ~ x"} | options)


def predicted(result, data, groups=None):
    return result.predict(data, groups=groups)


def refused(words):
    return pytest.raises((DataError, FormulaError), match=re.escape(words))


@pytest.mark.parametrize(("words", "options", "change"), MODELS, ids=[row[0] for row in MODELS])
def test_a_refused_model_fits_once_mended(words, options, change):
    with refused(words):
        fitted(options)
    result = fitted(options | change)
    assert result.converged
    assert np.isfinite(result.bse).all()
    assert "Equation for" in str(result.summary())
    assert result.predict((options | change).get("data", DATA)).notna().any().all()


@pytest.mark.parametrize(("words", "options", "arguments", "change"), PREDICTIONS)
def test_a_refused_prediction_works_once_mended(words, options, arguments, change):
    result = fitted(options)
    with refused(words):
        predicted(result, **arguments)
    assert np.allclose(
        predicted(result, **arguments | change)[8:], result.fittedvalues[8:], equal_nan=True
    )


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "I(x - group_mean(x))", "centred"])
def test_a_term_that_remembers_the_fit_predicts(term):
    data = DATA.assign(centred=DATA.x - DATA.x.mean())
    with refused("Use center(), scale() or group_mean(), which remember the fit, or a column"):
        fit(data, "y ~ I(x - x.mean())").predict(data[:5])
    result = fit(data, f"y ~ {term}")
    assert np.allclose(result.predict(data[:5]), result.fittedvalues[:5])
