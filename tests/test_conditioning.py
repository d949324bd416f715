"""What a lagged outcome adds to the intercepts, against simulated truth."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpath import FormulaError, PathResults
from tests import kinds
from tests.samples import assert_same_fit, build, fit

DIARY = "y ~ lag(y) + x + (1 | g/day)"


def added(model, outcome="y"):
    prefix = f"Intercept->{outcome}~"
    return [name.removeprefix(prefix) for name in model.exog_names if name.startswith(prefix)]


def diary(people, days=5, beeps=4, day_sd=0.6):
    """y = 0.4 lag(y) + 0.5 x + a person's and a day's intercept; x has means at both levels."""
    rng, (g, day), y, rows = np.random.default_rng(0), np.indices((people, days)), 0, []
    own = rng.normal(0, 0.6, (people, 1)) + rng.normal(0, day_sd, g.shape)
    level = rng.normal(size=(people, 1)) + rng.normal(0, day_sd, g.shape)
    for beep in range(-15, beeps):
        x = level + rng.normal(size=g.shape)
        y = 0.4 * y + 0.5 * x + own + rng.normal(size=g.shape)
        columns = {"g": g, "day": day, "t": 24 * day + beep, "x": x, "y": y}
        rows.append(pd.DataFrame({n: v.ravel() for n, v in columns.items()}).assign(beep=beep))
    return pd.concat(rows[-beeps:], ignore_index=True)


def cohorts(people, waves=5):
    """y = 0.4 lag(y) + 0.035 age + u, where u falls with the age at entry."""
    rng, y, rows = np.random.default_rng(0), 0, []
    entry = rng.integers(20, 70, people)
    own = rng.normal(0, 0.5, people) - 0.03 * entry
    for t in range(-15, waves):
        y = 0.4 * y + 0.035 * (entry + t) + own + rng.normal(0, 0.5, people)
        rows.append(pd.DataFrame({"g": range(people), "t": t, "age": entry + t, "y": y}))
    data = pd.concat(rows[-waves:], ignore_index=True)
    return data.assign(born=data.t - data.age, x=rng.normal(size=len(data)))


@pytest.mark.parametrize(("groups", "time"), [("g", "t"), (None, "t"), (None, "beep")])
def test_days_start_from_values_of_their_own(groups, time):
    result = fit(diary(2000), DIARY, groups, time=time)
    assert_allclose(result.params[["lag(y)->y", "x->y"]], [0.4, 0.5], atol=0.03)
    assert result.levels["g:day"].cov_re.iloc[0, 0] > 0.05


def test_a_days_initial_value_is_its_first():
    data = diary(60).drop(columns="x")
    first = data.groupby(["g", "day"]).y.transform("first")
    found = fit(data, "y ~ lag(y) + (1 | g/day)", None, time="beep")
    by_hand = data.assign(first=first, mean=first.groupby(data.g).transform("mean"))
    by_hand["before"] = data.groupby(["g", "day"]).y.shift()
    expected = fit(by_hand, "y ~ first + mean + before + (1 | g/day)", None)
    assert added(found.model) == ["initial(y)", "initial(y, factor='g')"]
    assert_allclose(found.params, expected.params, rtol=1e-6)


def test_nights_need_no_factor_if_days_do_not_differ():
    result = fit(diary(2000, days=8, day_sd=0), "y ~ lag(y) + x + (1 | g)", time="t")
    assert_allclose(result.params["lag(y)->y"], 0.4, atol=0.012)


@pytest.mark.parametrize("bars", ["(1 | g/day)", "(1 | g) + (1 | t)"])
def test_a_factor_whose_levels_continue_the_series_adds_nothing(bars):
    data = diary(40, days=1, beeps=30).assign(day=lambda d: d.t // 5)
    assert added(build(data, f"y ~ lag(y) + {bars}", time="t")) == ["initial(y)"]


@pytest.mark.parametrize(
    ("data", "formula"),
    [
        (diary(40), DIARY),
        (diary(40), "y ~ np.tanh(lag(y)) + lag(y, 2) + (1 | g/day)"),
        (cohorts(60), "y ~ lag(y) + age + I(age**2) + x + (1 | g)"),
        (cohorts(60).rename(columns={"age": "my age"}), "y ~ lag(y) + `my age` + (1 | g)"),
        (cohorts(60).rename(columns={"x": "x.1"}), "y ~ lag(y) + x.1 + (1 | g)"),
        (cohorts(60), "y ~ lag(y) + np.log(lag(age)) + (1 | g)"),
        (cohorts(200).eval("top = g // 4"), "y ~ lag(y) + x + (1 | top/g)"),
    ],
)
def test_added_terms_can_be_typed_saved_and_predicted_from(data, formula):
    result = fit(data, formula, time="t")
    terms = added(result.model)
    typed = fit(data, " + ".join([formula, *terms]), time="t")
    assert len(terms) > 1
    assert not added(typed.model)
    assert_allclose(typed.llf, result.llf)
    assert_allclose(typed.predict(data), result.fittedvalues, atol=1e-6)
    assert np.isfinite(result.simulate(0).y).all()
    result.save(file := io.BytesIO(), remove_data=True)
    loaded, late = PathResults.load(file), data.index[-data.index.size // 2 :]
    assert_allclose(loaded.predict(data), result.fittedvalues)
    forecast = loaded.predict(data.loc[late]).y.dropna()
    assert_allclose(forecast, result.fittedvalues.y[forecast.index])
    strangers = data.assign(**{key: data[key] + 999 for key in ("g", "top") if key in data})
    assert_allclose(loaded.predict(strangers), result.predict(level="population"))


@pytest.mark.parametrize(
    ("age", "time"), [("age", "t"), ("age", "age"), ("I(t - born)", "t"), ("lag(age)", "t")]
)
@pytest.mark.parametrize("dropout", [False, True])
def test_age_does_not_take_up_the_differences_of_cohorts(age, time, dropout):
    data = cohorts(6000)
    left = (data.y > 1).groupby(data.g).cummax().groupby(data.g).shift(fill_value=False)
    result = fit(data[~(left & dropout)], f"y ~ lag(y) + {age} + (1 | g)", time=time)
    assert_allclose(result.params[f"{age}->y"], 0.035, atol=0.011)
    assert_allclose(result.params["lag(y)->y"], 0.4, atol=0.04)


@pytest.mark.parametrize("terms", ["age + t", "age + C(t)", "age + born", "t"])
def test_a_start_that_the_equation_spans_is_not_added(terms):
    assert added(build(cohorts(60), f"y ~ lag(y) + {terms} + (1 | g)", time="t")) == ["initial(y)"]


def test_each_equation_gets_the_terms_that_it_lacks():
    formula = ["x ~ lag(y) + age + t + (1 | g)", "y ~ lag(y) + age + (1 | g)"]
    model = build(cohorts(60), formula, time="t")
    assert (added(model, "x"), added(model)) == (["initial(y)"], ["initial(y)", "initial(age, 0)"])


def test_a_function_of_time_under_another_name_brings_no_mean():
    data = cohorts(100).query("t < 3 or g % 2")
    data = data.assign(after=data.t > 1, season=data.t.map(dict(enumerate("abaab"))))
    assert added(build(data, "y ~ lag(y) + after + season + (1 | g)", time="t")) == ["initial(y)"]


def test_factors_lose_their_means_first_where_groups_are_few():
    data = diary(20, days=1, beeps=30)
    data["f"] = np.random.default_rng(0).choice(list("abcdef"), len(data))
    model = build(data, "y ~ lag(y) + x + f + (1 | g)", time="t")
    assert added(model) == ["initial(y)", "group_mean(x)"]


@pytest.mark.parametrize("exceptions", [0, 2])
def test_everybody_may_start_in_one_state(exceptions):
    rng, count = np.random.default_rng(0), 1500
    own, states = rng.normal(size=count), [np.arange(count) < exceptions]
    for _ in range(5):
        states.append(states[-1] + own - 0.5 + rng.logistic(size=count) > 0)
    t, g = np.indices((6, count)).reshape(2, -1)
    data = pd.DataFrame({"g": g, "t": t, "y": np.ravel(states)})
    result = fit(data, "y ~ lag(y) + (1 | g)", time="t", family="logit")
    assert list(result.params.index) == ["Intercept->y", "lag(y)->y"]
    assert_allclose(result.params, [-0.5, 1], atol=0.2)


@pytest.mark.parametrize("groups", ["g", None])
def test_a_nested_bar_names_the_same_factor_as_a_plain_one(groups):
    data = cohorts(80).eval("top = g // 4")
    found, expected = (
        fit(data, [f"x ~ lag(y) + {bars}", "y ~ lag(y) + x + (1 | g)"], groups, time="t")
        for bars in ("(1 | top/g)", "(1 | top) + (1 | g)")
    )
    assert_same_fit(found, expected)


def test_a_factor_with_one_row_a_level_is_not_the_default_groups():
    data = cohorts(30).assign(n=np.arange(150) % 4, row=np.append(np.arange(149), np.nan))
    model = build(data, "n ~ lag(x) + (1 | row) + (1 | g)", None, time="t", family="poisson")
    assert (model.design.layout.groups, model.design.nobs) == ("g", 119)


def test_the_smaller_model_of_a_comparison_can_type_the_added_terms():
    data = cohorts(60).rename(columns={"x": "x.1"})
    larger = fit(data, "y ~ lag(y) + age + x.1 + (1 | g)", time="t")
    smaller = fit(data, " + ".join(["y ~ lag(y) + (1 | g)", *added(larger.model)]), time="t")
    assert larger.compare_lr_test(smaller).df == 2


def test_a_covariate_that_responds_to_the_outcome_is_right_with_its_own_equation():
    rng, y, rows = np.random.default_rng(0), 0, []
    own = rng.normal(0, 0.7, (2, 6000))
    for t in range(-20, 5):
        x = 0.3 * y + own[0] + rng.normal(size=6000)
        y = 0.3 * y + 0.5 * x + own[1] + rng.normal(size=6000)
        rows.append(pd.DataFrame({"g": range(6000), "t": t, "x": x, "y": y}))
    formula = ["x ~ lag(y) + (1 | g)", "y ~ lag(y) + x + (1 | g)"]
    result = fit(pd.concat(rows[-5:]), formula, time="t")
    assert_allclose(result.params[["lag(y)->y", "x->y"]], [0.3, 0.5], atol=0.035)


def test_a_likelihood_ratio_names_the_terms_that_only_the_smaller_model_is_conditioned_on():
    def between(*terms):
        lines = [f"Intercept -> {y} ~ {' + '.join(terms)}" for y in "my"]
        return kinds.Kind(
            kinds.mediation("(1 | g) + (1 | d)", " + lag(y)"), {"time": "t", "between": lines}
        )

    smaller = between("group_mean(z)").build(smaller=True).fit()
    with pytest.raises(FormulaError, match=r"smaller model's .* 'group_mean\(x, 'd'\)'.* Add"):
        between("group_mean(z)").build().fit().compare_lr_test(smaller)
    larger = between("group_mean(z)", "group_mean(x, 'd')").build().fit()
    assert larger.compare_lr_test(smaller).df == 1
