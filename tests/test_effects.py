"""Effects along linear routes, against closed formulas and brute-force averages."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import mlpath
from mlpath.effects.normal_products import NormalMoments, sd_across_groups
from tests.samples import fit, mediation_data

A, B, C = "x->m", "m->y", "x->y"


@pytest.fixture(scope="module")
def data():
    return mediation_data(3, groups=60, size=12)


@pytest.fixture(scope="module")
def simple(data):
    return fit(data)


@pytest.fixture(scope="module")
def moderated(data):
    return fit(data, between=["x -> m ~ w", "m -> y ~ w"])


@pytest.fixture(scope="module")
def serial(data):
    rng = np.random.default_rng(0)
    last = 0.3 * data["m"] + (0.5 + 0.3 * rng.normal(size=60)[data["g"]]) * data["y"]
    return fit(
        data.assign(v=last + rng.normal(size=len(data))), ["m ~ x", "y ~ m + x", "v ~ y + m"]
    )


@given(st.integers(0, 10**6), st.lists(st.integers(0, 2), min_size=1, max_size=6))
def test_moments_of_products_equal_quadrature(seed, factors):
    rng = np.random.default_rng(seed)
    means, root = rng.normal(size=3), rng.normal(size=(3, 3))
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    values = means + np.array(list(itertools.product(nodes, repeat=3))) @ root.T
    weight = np.prod(list(itertools.product(weights / weights.sum(), repeat=3)), axis=1)
    found = NormalMoments(means[:, None], (root @ root.T)[..., None])(factors)
    assert_allclose(found, weight @ values[:, factors].prod(axis=1), rtol=1e-9, atol=1e-9)


def test_spread_of_many_routes_is_simulated_closely():
    means, routes = np.linspace(0.3, 0.9, 7), list(itertools.combinations(range(7), 2))
    cov = 0.02 * (np.eye(7) + 0.3)
    many = sd_across_groups(means, cov, routes, np.eye(len(routes)))
    few = sd_across_groups(means, cov, routes[:5], np.eye(5))
    assert_allclose(many[:5], few, rtol=0.01)


def test_one_mediator_follows_the_textbook(simple):
    (a, b, c), tau = simple.params[[A, B, C]], simple.cov_re
    table = simple.effects("x", "y", level="fitted")
    assert list(table.index) == ["direct", "x->m->y", "indirect", "total"]
    assert list(table.columns) == ["estimate", "se", "lower", "upper", "pvalue", "sd"]
    aa, bb, ab = tau.loc[A, A], tau.loc[B, B], tau.loc[A, B]
    assert_allclose(table["estimate"], [c, a * b + ab, a * b + ab, a * b + ab + c])
    variance = b**2 * aa + a**2 * bb + aa * bb + 2 * a * b * ab + ab**2
    assert_allclose(table.loc["indirect", "sd"] ** 2, variance)
    total = variance + tau.loc[C, C] + 2 * b * tau.loc[A, C] + 2 * a * tau.loc[B, C]
    assert_allclose(table.loc["total", "sd"] ** 2, total)
    direct = simple.coefficients().loc[C]
    columns = ["se", "lower", "upper", "pvalue"]
    assert_allclose(table.loc["direct", columns], direct[columns].astype(float))


def test_error_of_the_indirect_effect_equals_the_bootstrap_of_a_large_sample():
    result = fit(mediation_data(1, groups=300, size=10), ["m ~ x", "y ~ m"])
    resampled = result.bootstrap(200, "parametric").effects("x", "y")
    assert_allclose(result.effects("x", "y")["se"], resampled["se"], rtol=0.15)


def test_fixed_paths_give_sobels_error_and_a_skewed_interval(data):
    result = fit(data.head(120), ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"])
    slopes, cov = result.params[[B, A]].to_numpy(), result.cov_params(column=[A, B]).to_numpy()
    row = result.effects("x", "y", level="fitted").loc["indirect"]
    assert_allclose(row["se"], np.sqrt(slopes @ cov @ slopes))
    assert row["sd"] == 0
    draws = np.random.default_rng(0).multivariate_normal(slopes[::-1], cov, 400_000).prod(axis=1)
    assert_allclose(
        row[["lower", "upper"]], np.quantile(draws, [0.025, 0.975]), atol=0.1 * row["se"]
    )
    assert row["upper"] - row["estimate"] > row["estimate"] - row["lower"]


def test_interval_ends_at_zero_when_alpha_is_the_p_value(data):
    result = fit(data, ["m ~ z", "y ~ m"])
    pvalue = result.effects("z", "y").loc["indirect", "pvalue"]
    row = result.effects("z", "y", alpha=pvalue).loc["indirect"]
    assert min(abs(row["lower"]), abs(row["upper"])) < 1e-6 * row["se"]


def test_numbers_repeat_unless_the_seed_changes(simple):
    first, other = simple.effects("x", "y"), simple.effects("x", "y", seed=1)
    assert_frame_equal(first, simple.effects("x", "y"), check_exact=True)
    assert first.loc["indirect", "lower"] != other.loc["indirect", "lower"]
    assert_allclose(first["lower"], other["lower"], atol=0.005)


def test_serial_and_parallel_routes_add_up(serial):
    table, p, tau = serial.effects("x", "v", level="fitted"), serial.params, serial.cov_re
    routes = ["x->m->v", "x->y->v", "x->m->y->v"]
    assert list(table.index) == ["direct", *routes, "indirect", "total"]
    a, b, d = A, B, "y->v"
    covariances = p[a] * tau.loc[b, d] + p[b] * tau.loc[a, d] + p[d] * tau.loc[a, b]
    assert_allclose(table.loc[routes[2], "estimate"], p[a] * p[b] * p[d] + covariances)
    assert_allclose(table.loc["total", "estimate"], table.loc[routes, "estimate"].sum())
    assert table.loc["direct", "estimate"] == 0
    differences = serial.compare_effects("x", "v", level="fitted")["estimate"]
    expected = table.loc[routes[1], "estimate"] - table.loc[routes[0], "estimate"]
    assert_allclose(differences["x->y->v - x->m->v"], expected)


def test_moderated_effects_at_values_and_on_average(moderated, data):
    p, ab = moderated.params, moderated.cov_re.loc[A, B]

    def indirect(w):
        return (p[A] + p[f"{A}~w"] * w) * (p[B] + p[f"{B}~w"] * w) + ab

    table = moderated.effects("x", "y", {"w": [-1, 2]}, "fitted")
    assert_allclose(table.xs("indirect", level="effect")["estimate"], indirect(np.array([-1, 2])))
    assert_frame_equal(moderated.effects("x", "y", {"w": 2}, "fitted"), table.loc[2])
    average = moderated.effects("x", "y", level="fitted").loc["indirect", "estimate"]
    assert_allclose(average, indirect(data.groupby("g")["w"].first()).mean())
    difference = moderated.compare_effects("x", "y", {"w": [-1, 2]}, "fitted").loc["w=2 - w=-1"]
    assert_allclose(difference.loc["indirect", "estimate"], indirect(2) - indirect(-1))
    assert difference.loc["direct", "se"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"formula": ["m ~ x * w", "y ~ m * w + x"]},
        {"between": ["x -> m ~ scale(w)", "m -> y ~ center(w)"]},
        {"formula": ["m ~ scale(x) * w", "y ~ I(2 * m - 1) * w + center(x)"]},
    ],
)
def test_effects_do_not_depend_on_how_the_model_is_written(moderated, data, options):
    columns, at = ["estimate", "se", "sd"], {"w": [0.5, 1]}
    found, expected = (r.effects("x", "y", at)[columns] for r in (fit(data, **options), moderated))
    assert_allclose(found, expected, rtol=1e-4)


def test_a_factor_is_a_cause_level_by_level(data):
    formula = ["m ~ {0} + (1 | g)", "y ~ m + {0} + (m | g)"]
    dummies = data.assign(b=data["f"] == "b", c=data["f"] == "c")
    expected = fit(dummies, [each.format("b + c") for each in formula])
    for term in ("f", "C(f, Sum)"):
        table = fit(data, [each.format(term) for each in formula]).effects("f", "y")
        for level in "bc":
            own = expected.effects(level, "y")[["estimate", "se"]]
            assert_allclose(table.loc[level, ["estimate", "se"]], own, rtol=1e-4)


def test_a_contrast_is_exact_for_a_curved_first_path(data):
    result = fit(data, ["m ~ x + I(x**2) + (1 | g)", "y ~ m + (1 | g)"])
    p = result.params
    expected = (2 * p[A] + 8 * p["I(x ** 2)->m"]) * p[B]
    assert_allclose(
        result.effects("x", "y", level="fitted", contrast=(1, 3)).loc["total", "estimate"], expected
    )


def test_a_level_1_moderator_can_be_fixed(data):
    result = fit(data, ["m ~ x * z + (1 | g)", "y ~ m + (1 | g)"])
    p, table = result.params, result.effects("x", "y", {"z": 2}, "fitted")
    assert_allclose(table.loc["total", "estimate"], (p[A] + 2 * p["x:z->m"]) * p[B])


def test_each_group_has_its_own_effect(simple):
    paths, posterior = simple.group_params, simple._fit.random_effects["g"].cov
    own = simple.group_effects("x", "y", level="fitted")
    assert_allclose(own["indirect"], paths[A] * paths[B] + posterior[1, 3])
    assert_allclose(own["direct"], paths[C])


def test_a_singular_fit_keeps_its_intervals(data):
    result = fit(data.head(96), ["m ~ x + z", "y ~ m + x + z"])
    table = result.effects("x", "y")
    assert result.singular
    assert np.isfinite(table).all(axis=None)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()


def test_every_level_adds_its_covariance(data):
    result = fit(data.assign(s=data["g"] // 4), ["m ~ x + (x | s/g)", "y ~ m + (m | s/g)"], None)
    covariances = sum(level.cov_re.loc[A, B] for level in result.levels.values())
    expected = result.params[A] * result.params[B] + covariances
    assert_allclose(result.effects("x", "y", level="fitted").loc["indirect", "estimate"], expected)


def test_standardised_paths_are_those_of_standardised_data(data):
    scaled = data.assign(**{name: data[name] / data[name].std() for name in "xmy"})
    scaled["w"] /= data.groupby("g")["w"].first().std()
    table = fit(data, between="x -> m ~ w").standardized("total")
    assert_allclose(
        table["estimate"], fit(scaled, between="x -> m ~ w").params[table.index], rtol=1e-5
    )
    within = (data[["x", "m"]] - data.groupby("g")[["x", "m"]].transform("mean")).std()
    result = fit(data)
    expected = result.params[A] * within["x"] / within["m"]
    assert_allclose(result.standardized().loc[A, "estimate"], expected)


def test_variance_intervals_respect_their_bounds(data):
    table = fit(data.head(120), ["m ~ x + z", "y ~ m + x"]).variance_intervals().dropna()
    correlation = table.index.get_level_values("parameter").str.contains("~~")
    assert (table["lower"] >= np.where(correlation, -1, 0)).all()
    assert (table["upper"][correlation] <= 1).all()
    assert ((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"])).all()


def test_error_variance_interval_is_the_exact_one_in_a_balanced_design(data):
    from scipy.stats import chi2

    result = fit(data, "y ~ 1")
    freedom, limits = 60 * 11, result.variance_intervals().loc[("error", "y"), ["lower", "upper"]]
    assert_allclose(limits, result.resid_var["y"] * freedom / chi2.ppf([0.975, 0.025], freedom))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("xx", "y"), "Did you mean 'x'"),
        (("y", "m"), "No route"),
        (("x", "z"), "no outcome 'z'"),
        (("x", "y", {"ww": 1}), "Did you mean 'w'"),
        (("x", "y", {"x": 1}), "cannot fix the cause"),
        (("x", "y", None, "across"), "level must be"),
    ],
)
def test_bad_questions_are_refused(moderated, arguments, message):
    with pytest.raises(mlpath.FormulaError, match=message):
        moderated.effects(*arguments)


def test_a_mediator_that_is_held_fixed_passes_nothing_on(simple):
    table = simple.effects("x", "y", {"m": 0}, "fitted")["estimate"]
    assert_allclose(table, [simple.params[C], 0, simple.params[C]])


@pytest.mark.parametrize("options", [{"contrast": ("low", "high")}, {"at": {"w": "high"}}])
def test_text_is_refused_for_a_number(moderated, options):
    with pytest.raises(mlpath.FormulaError, match="holds numbers"):
        moderated.effects("x", "y", **options)
