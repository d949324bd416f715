"""Lags follow time within groups."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError, PathResults
from tests.samples import assert_same_fit, build, fit, mediation_data

FULL = mediation_data().assign(t=np.arange(240) % 8)
DATA = FULL.drop([0, 3, 12, 13, 100]).sample(frac=1, random_state=0)


def earlier(data, name, periods=1):
    by_time = data.set_index(["g", "t"])[name]
    return by_time.reindex(pd.MultiIndex.from_arrays([data.g, data.t - periods])).to_numpy()


def assert_same_estimates(found, expected):
    assert found.nobs == expected.nobs
    assert_allclose(found.params, expected.params, rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "name", "periods"), [("lag(x)", "x", 1), ("lag(x, k=2)", "x", 2), ("lag(f)", "f", 1)]
)
def test_lags_honour_gaps_and_unsorted_rows(term, name, periods):
    by_hand = DATA.assign(before=earlier(DATA, name, periods))
    assert_same_estimates(fit(DATA, f"y ~ {term}", time="t"), fit(by_hand, "y ~ before"))


def test_a_dropped_row_still_supplies_a_lag():
    data = FULL.assign(y=FULL.y.mask(FULL.t == 3))
    assert build(data, "y ~ lag(x)", time="t").design.nobs == 30 * 6


def dates(start, freq, tz=None):
    return pd.date_range(start, periods=8, freq=freq, tz=tz)[DATA.t]


@pytest.mark.parametrize(
    "time",
    [
        1990 + 4 * DATA.t,
        DATA.t / 10,
        7 * DATA.t + DATA.g,
        (DATA.t / 10 + DATA.g).astype("float32"),
        pd.Categorical.from_codes(DATA.t, list("hgfedcba"), ordered=True),
        pd.to_timedelta(DATA.t, unit="h"),
        dates("2020-01-01", "W").date,
        dates("2020-01-01", "W") + pd.to_timedelta(DATA.g.to_numpy(), unit="D"),
        dates("2020-01-01", "MS"),
        dates("2020-01-01", "QE"),
        dates("2020-01-01", "YS"),
        dates("2020-01-01", "MS").to_period("M"),
        dates("2020-03-26", "D", "Europe/Paris"),
        dates("2020-10-25", "h", "Europe/Paris"),
    ],
)
def test_kinds_of_time(time):
    data = DATA.assign(t=time)
    result = fit(data, "y ~ lag(x)", time="t")
    assert_same_fit(result, fit(DATA, "y ~ lag(x)", time="t"))
    assert_allclose(result.predict(data), result.fittedvalues)


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (FULL.t.mask(FULL.index == 17, 2), "repeats within '2' of 'g'"),
        (FULL.t**0.5, "not evenly spaced"),
        (FULL.t.map("wave {}".format), "numbers, dates or ordered categories"),
    ],
)
def test_unusable_times(time, cause):
    with pytest.raises(DataError, match=cause):
        build(FULL.assign(t=time), "y ~ lag(x)", time="t")


def test_a_lag_needs_time():
    with pytest.raises(FormulaError, match="needs `time`"):
        build(FULL, "y ~ lag(x)")


def test_a_lagged_outcome_conditions_on_the_values_that_its_runs_start_from():
    rows = DATA.assign(before=earlier(DATA, "y")).dropna().sort_values(["g", "t"])
    first, steps = rows.groupby("g").before.transform("first"), rows.groupby("g").t.diff()
    shares = steps.map({3: 1 / 2, 4: 2 / 3}).mask(steps.isna(), 0)
    by_hand = rows.assign(
        start=first + (shares * (rows.before - first)).groupby(rows.g).transform("mean")
    )
    result = fit(DATA, "y ~ lag(y) + (1 | g)", time="t")
    assert "Intercept->y~initial(y)" in result.params
    assert_same_estimates(result, fit(by_hand, "y ~ start + before + (1 | g)"))
    assert_allclose(result.predict(DATA.assign(g=DATA.g + 99)), result.predict(level="population"))


@pytest.fixture(scope="module")
def autoregression():
    """y = 0.3 lag(y) + 0.5 x + u + e over six waves; x and f have person means, and z has none."""
    rng, count, waves = np.random.default_rng(0), 6000, []
    (trait, level), y = rng.normal(size=(2, count)), 0
    for t in range(-20, 6):
        x, z = level + rng.normal(size=count), rng.normal(size=count)
        y = 0.3 * y + 0.5 * x + trait + rng.normal(size=count)
        waves.append(pd.DataFrame({"g": range(count), "t": t, "x": x, "z": z, "y": y}))
    data = pd.concat(waves[-6:], ignore_index=True)
    return data.assign(income=np.exp(data.y), f=np.where(data.x > 0, "high", "low"))


@pytest.mark.parametrize(
    ("terms", "change"),
    [
        ("", lambda d: d),
        ("+ lag(y, 2)", lambda d: d),
        ("+ lag(z, 2)", lambda d: d),
        ("+ z", lambda d: d.assign(z=d.z.mask(d.t < 2))),
        ("", lambda d: d[d.t != 1]),
        ("", lambda d: d.sample(frac=0.8, random_state=0)),
    ],
)
def test_the_lag_is_recovered_wherever_the_analysed_rows_start(autoregression, terms, change):
    result = fit(change(autoregression), f"y ~ lag(y) + x {terms} + (1 | g)", time="t")
    assert_allclose(result.params[["lag(y)->y", "x->y"]], [0.3, 0.5], atol=0.03)


def test_a_transformed_lag_is_conditioned_on_the_same_scale(autoregression):
    logged = fit(autoregression, "np.log(income) ~ np.log(lag(income)) + x + (1 | g)", time="t")
    assert_same_estimates(logged, fit(autoregression, "y ~ lag(y) + x + (1 | g)", time="t"))


def test_every_covariate_but_time_brings_its_mean(autoregression):
    data = autoregression[autoregression.g < 200]
    result = fit(data, "y ~ lag(y) + x + z + f + C(t) + (1 | g)", time="t")
    added = [name.partition("~")[2] for name in result.params.index if "~" in name]
    assert added == ["initial(y)", "group_mean(x)", "group_mean(z)", "group_mean(f == 'low')"]
    result.save(file := io.BytesIO())
    assert_allclose(PathResults.load(file).predict(data), result.fittedvalues)
    assert 0 < result.variance_explained().item() < 1
    assert_allclose(
        result.contextual_effects("x", "y").loc["within", "estimate"], result.params["x->y"]
    )


@pytest.mark.parametrize("term", ["poly(x, 2)", "bs(x, df=4)"])
def test_a_curved_covariate_brings_its_variables_mean(autoregression, term):
    result = fit(autoregression, f"y ~ lag(y) + {term} + (1 | g)", time="t")
    assert_allclose(result.params["lag(y)->y"], 0.3, atol=0.02)


def test_binned_levels_are_conditioned_as_their_numbers_are(autoregression):
    bins = pd.cut(autoregression.x, [-99, -1, 1, 99])
    data = autoregression.assign(bins=bins, codes=bins.cat.codes).query("g < 500")
    found, expected = (
        fit(data, f"y ~ lag(y) + {f} + (1 | g)", time="t") for f in ("bins", "C(codes)")
    )
    assert_same_estimates(found, expected)


def test_age_brings_no_mean_that_would_stand_for_dropout(autoregression):
    data = autoregression.assign(start=autoregression.g % 50)
    left = (data.y > 2).groupby(data.g).cummax().groupby(data.g).shift(fill_value=False)
    data = data[~left.astype(bool)].assign(age=lambda d: d.start + d.t)
    result = fit(data, "y ~ lag(y) + x + age + start + (1 | g)", time="t")
    assert_allclose(result.params[["age->y", "start->y"]], 0, atol=0.03)


def test_a_likelihood_ratio_needs_both_models_conditioned_alike(autoregression):
    data = autoregression.query("g < 500")
    full = fit(data, "y ~ lag(y) + lag(y, 2) + x + (1 | g)", time="t")
    with pytest.raises(FormulaError, match=r"conditioned on 'initial\(y, 2\)'"):
        full.compare_lr_test(fit(data.query("t > 0"), "y ~ lag(y) + x + (1 | g)", time="t"))
    test = full.compare_lr_test(fit(data, "y ~ lag(y) + x + initial(y, 2) + (1 | g)", time="t"))
    assert test.df == 1
    wald = full.model.fit(reml=False).tvalues["lag(y, 2)->y"] ** 2
    assert_allclose(test.statistic, wald, rtol=0.05)


def test_a_new_person_does_not_change_the_others_forecasts(autoregression):
    result = fit(autoregression.query("g < 100 and t < 5"), "y ~ lag(y) + x + (1 | g)", time="t")
    known, more = (
        autoregression[(autoregression.g < n) & (autoregression.t > 3)] for n in (100, 101)
    )
    assert_allclose(result.predict(more).loc[known.index], result.predict(known))


def test_exploding_counts_are_named():
    data = FULL.assign(n=np.random.default_rng(0).poisson(3, len(FULL)))
    result = fit(data, "n ~ lag(n) + (1 | g)", time="t", family="poisson")
    result._fit.estimates.gamma[:] = 2
    with pytest.raises(DataError, match="explode"):
        result.simulate(0)


def test_one_late_interview_does_not_silently_cost_the_other_rows():
    with pytest.raises(DataError, match="step of 1, and only 1 of 210"):
        build(FULL.assign(t=2 * FULL.t + (FULL.index == 3)), "y ~ lag(x)", time="t")


def test_waves_are_not_the_default_groups():
    data = FULL.assign(g=FULL.index // 40, t=FULL.index % 40)
    assert fit(data, "y ~ lag(x) + (1 | g) + (1 | t)", None, time="t").nobs == 234


def test_a_simulated_boolean_outcome_stays_boolean():
    result = fit(DATA.assign(y=DATA.y > 2), "y ~ lag(y) + (1 | g)", time="t", family="logit")
    assert result.simulate(0).y.dtype == bool


def test_what_follows_a_lagged_outcome_is_not_group_centred():
    formula = ["m ~ lag(y) + x + (1 | g)", "y ~ m + (1 | g)"]
    layout = build(FULL, formula, time="t", center="group").design.layout
    assert [r.name for r in layout.params if r.centring] == ["x->m"]
    assert "'lag(y)', 'm': not group-centred" in layout.notes[0]
    with pytest.raises(FormulaError, match="'m' cannot be group-centred"):
        build(FULL, formula, time="t", center={"m": "group"})


def test_new_data_keep_the_fitted_step():
    data = FULL.assign(t=pd.Timestamp("2021-02-01") + pd.to_timedelta(FULL.t, unit="W"))
    result = fit(data, "y ~ lag(x)", time="t")
    assert result.predict(data.loc[[0, 4]]).y.isna().all()
    assert_allclose(result.predict(data.loc[[3, 4]]).y, [np.nan, result.fittedvalues.y[4]])
    with pytest.raises(DataError, match="same kind of times"):
        result.predict(FULL)


def test_rows_without_a_lag_are_not_counted_as_missing():
    data = FULL.assign(x=FULL.x.mask(FULL.t == 0), y=FULL.y.mask(FULL.index == 12))
    data = data.assign(t=data.t.mask(data.index == 23)).drop([3, *range(33, 40)])
    result = fit(data, "y ~ lag(y) + x + (1 | g)", time="t")
    text = " ".join(str(result.summary()).split())
    assert result.nobs == len(data) - 3 - 30 - 1
    assert "3 rows were dropped for missing values (t 1, y 1, lag(y) 1)." in text
    assert "30 rows at the start of a group and 1 row after a gap can only supply lags" in text
    assert "That leaves out 1 group." in text
    assert "missing" not in str(fit(FULL, "y ~ lag(y) + (1 | g)", time="t").summary())
