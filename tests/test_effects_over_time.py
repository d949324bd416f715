"""Effects at a lag and in the long run, against matrix powers and known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special

import mlpath
from tests.samples import fit

CROSS_LAGGED = ["m ~ x + lag(m) + lag(y) + (1 | g)", "y ~ x + m + lag(m) + lag(y) + (1 | g)"]


def diary(groups=300, waves=8, spread=0.0, seed=0):
    """A treatment w raises m's intercept by 0.4 and y's by 0.2; y's inertia may vary."""
    rng = np.random.default_rng(seed)
    w, trait, seen = np.arange(groups) % 2, rng.normal(0, 0.5, (2, groups)), []
    inertia, m, y = 0.3 + spread * rng.normal(size=groups), 0, 0
    for t in range(-25, waves):
        x, first, second = rng.normal(size=(3, groups))
        earlier, m = m, 0.4 * w + 0.5 * x + 0.4 * m + trait[0] + first
        y = 0.2 * w + 0.1 * x + 0.3 * m + 0.2 * earlier + inertia * y + trait[1] + second
        seen.append(pd.DataFrame({"g": range(groups), "t": t, "w": w, "x": x, "m": m, "y": y}))
    return pd.concat(seen[-waves:], ignore_index=True)


@pytest.fixture(scope="module")
def cross_lagged():
    return fit(diary(), CROSS_LAGGED, time="t")


def test_each_lag_and_their_sum_equal_matrix_powers(cross_lagged):
    p = cross_lagged.params
    within_row = np.linalg.inv([[1, 0], [-p["m->y"], 1]])
    step = within_row @ [[p[f"lag({a})->{b}"] for a in "my"] for b in "my"]
    first = within_row @ p[["x->m", "x->y"]]
    table = cross_lagged.effects("x", "y", lag=[0, 1, 5, "long-run"])["estimate"].unstack()
    totals = [(np.linalg.matrix_power(step, k) @ first)[1] for k in (0, 1, 5)]
    assert_allclose(table.loc[[0, 1, 5], "total"], totals)
    assert_allclose(table.loc["long-run", "total"], np.linalg.solve(np.eye(2) - step, first)[1])
    # What passes no mediator is carried by the outcome's own lag alone.
    own = p["lag(y)->y"]
    direct = p["x->y"] * np.array([1, own, own**5, 1 / (1 - own)])
    assert_allclose(table.loc[[0, 1, 5, "long-run"], "direct"], direct)


def test_a_lag_as_the_cause_is_the_variable_one_step_earlier(cross_lagged):
    assert_frame_equal(cross_lagged.effects("lag(m)", "y"), cross_lagged.effects("m", "y", lag=1))
    own = cross_lagged.effects("lag(y)", "y").loc["direct", ["estimate", "se", "lower"]]
    assert_allclose(own, cross_lagged.coefficients().loc["lag(y)->y", own.index].astype(float))


def test_a_random_lag_adds_its_variance():
    result = fit(diary(400, 20, 0.15), "y ~ x + lag(y) + (1 + lag(y) | g)", time="t")
    b, own = result.params[["x->y", "lag(y)->y"]]
    variance = result.cov_re.loc["lag(y)->y", "lag(y)->y"]
    table = result.effects("x", "y", lag=[2, "long-run"]).xs("total", level="effect")
    assert_allclose(table.loc[2, "estimate"], b * (own**2 + variance))
    inertia = own + np.sqrt(variance) * special.ndtri(np.linspace(0.002, 0.998, 2001))
    assert_allclose(table.loc["long-run", "estimate"], np.mean(b / (1 - inertia)), rtol=0.01)
    each = result.group_effects("x", "y", lag=1)["total"]
    assert_allclose(each, b * result.group_params["lag(y)->y"])


def test_a_lasting_treatment_has_its_long_run_effects():
    formula = ["m ~ w + x + lag(m) + (1 | g)", "y ~ w + x + m + lag(m) + lag(y) + (1 | g)"]
    table = fit(diary(6000, 5), formula, time="t").effects("w", "y")
    truth = np.array([0.2, 0.4 / 0.6 * 0.5, 0]) / 0.7
    rows = table.loc[["direct", "w->m->y", "w->latent_mean(m)->y"]]
    assert (abs(rows["estimate"] - truth) < 3 * rows["se"]).all()
    assert rows["se"].max() < 0.05
    assert "an equation for initial(y)" in table.added


def test_a_binary_states_effects_are_those_of_its_markov_chain():
    rng, groups = np.random.default_rng(0), 3000
    w, trait, state, seen = np.arange(groups) % 2, rng.normal(0, 0.7, groups), 0, []
    for t in range(-20, 6):
        state = 1 * (0.8 * w - 1 + 1.2 * state + trait + rng.logistic(size=groups) > 0)
        seen.append(pd.DataFrame({"g": range(groups), "t": t, "w": w, "y": state}))
    result = fit(pd.concat(seen[-6:]), "y ~ w + lag(y) + (1 | g)", time="t", family="logit")
    traits = 0.7 * special.ndtri(np.linspace(0.001, 0.999, 999))
    enter, stay = (special.expit(traits + [[-1], [-0.2]] + 1.2 * before) for before in (0, 1))
    lasting = result.effects("w", "y").loc["total"]
    assert (
        abs(lasting["estimate"] - np.diff(np.mean(enter / (1 - stay + enter), 1)))
        < 3 * lasting["se"]
    )
    later = result.effects("y", "y", lag=2).loc["total"]
    assert abs(later["estimate"] - np.mean((stay - enter) ** 2)) < 3 * later["se"]


def test_effects_are_plotted_compared_and_bootstrapped_by_lag(cross_lagged):
    table = cross_lagged.effects("x", "y", lag=range(11)).xs("total", level="effect")
    (ax,) = cross_lagged.plot_effects("x", "y", "lag").axes
    assert_allclose(ax.lines[-1].get_ydata(), table["estimate"])
    difference = cross_lagged.compare_effects("x", "y", lag=[0, 1]).loc["lag=1 - lag=0"]
    assert_allclose(difference.loc["total", "estimate"], table["estimate"].diff().loc[1])
    resampled = cross_lagged.bootstrap(100).effects("x", "y", lag=1)
    assert_allclose(resampled.loc["total", "se"], table.loc[1, "se"], rtol=0.25)


def test_an_explosive_system_has_no_long_run_effect():
    data = diary()
    data["y"] += 1.5 ** data["t"] * np.random.default_rng(0).normal(0, 3, 300)[data["g"]]
    result = fit(data, "y ~ x + lag(y) + (1 | g)", time="t")
    with pytest.raises(mlpath.DataError, match="no long-run effect"):
        result.effects("x", "y", lag="long-run")
    assert np.isfinite(result.effects("x", "y", lag=3)["estimate"]).all()


@pytest.mark.parametrize(
    ("cause", "lag", "message"),
    [
        ("m", None, "Its routes take time: pass lag=1"),
        ("m", -1, "lag must be"),
        ("m", "forever", "lag must be"),
        ("lag(m)", 2, "name 'm' itself"),
        ("w", 1, "long-run one"),
        ("y", None, "needs `lag`"),
    ],
)
def test_questions_about_time_that_have_no_answer_are_refused(cause, lag, message):
    result = fit(diary(), "y ~ w + lag(m) + lag(y) + (1 | g)", time="t")
    with pytest.raises(mlpath.FormulaError, match=message):
        result.effects(cause, "y", lag=lag)
