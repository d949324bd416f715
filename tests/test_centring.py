"""`center` against columns that are centred by hand."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpath import FormulaError, PathModel, PathResults


@pytest.fixture(scope="module")
def data():
    rng, count = np.random.default_rng(3), 400
    g = np.sort(rng.integers(40, size=count))
    frame = pd.DataFrame({"g": g, "f": rng.choice(list("abc"), count), "w": rng.normal(size=40)[g]})
    for name in "xz":
        frame[name] = 3 + rng.normal(size=40)[g] + rng.normal(size=count)
    frame["t"] = frame.groupby("g").cumcount()
    frame["m"] = 0.5 * frame.x + rng.normal(size=40)[g] + rng.normal(size=count)
    product = less(frame, frame.m) * less(frame, frame.z)
    frame["y"] = 0.4 * product + rng.normal(size=40)[g] + rng.normal(size=count)
    return frame


def less(frame, values, how="group"):
    if how is None:
        return values
    return values - (values.groupby(frame.g).transform("mean") if how == "group" else values.mean())


def by_hand(frame, first, second, both):
    x, z = less(frame, frame.x, first), less(frame, frame.z, second)
    return frame.assign(x=x, z=z, xz=less(frame, x * z, both))


def fit(formula, frame, **options):
    return PathModel.from_formula(formula, frame, "g", **options).fit()


@pytest.mark.parametrize(
    ("center", "steps"),
    [
        ("group", ("group", "group", "group")),
        ("grand", ("grand", "grand", "grand")),
        ({"x": "group", "z": "group"}, ("group", "group", "group")),
        ({"x": "group", "z": "grand"}, ("group", "grand", "group")),
        ({"x -> y": "grand"}, ("grand", None, "grand")),
        ({"x": "group", "z": "group", "z:x": None}, ("group", "group", None)),
    ],
)
@pytest.mark.parametrize("bars", ["(1 | g)", "(1 | g) + (1 | t)"])
def test_a_product_is_of_centred_variables_and_is_centred(data, center, steps, bars):
    ours = PathModel.from_formula(f"y ~ x * z + {bars}", data, "g", center=center)
    hand = PathModel.from_formula(f"y ~ x + z + xz + {bars}", by_hand(data, *steps), "g")
    assert_allclose(ours.matrices().Z.toarray(), hand.matrices().Z.toarray(), atol=1e-10)
    ours, hand = ours.fit(), hand.fit()
    assert_allclose(ours.params, hand.params, atol=1e-6)
    assert_allclose(ours.bse, hand.bse, rtol=1e-5)
    assert_allclose(ours.predict(data.iloc[::7]), hand.fittedvalues.iloc[::7], atol=1e-5)


def test_an_unseen_group_is_centred_on_its_own_means(data):
    result = fit("y ~ x * z", data, center="group")
    moved = data.assign(g=data.g + 100, x=data.x + 5)
    assert_allclose(result.predict(moved), result.predict(level="population"), atol=1e-10)


def test_a_far_origin_changes_nothing(data):
    near, far = (
        fit("y ~ x * z * w + (x:z | g)", frame, center="group")
        for frame in (data, data.assign(x=data.x + 1e6, z=data.z - 1e5))
    )
    assert_allclose(far.params, near.params, atol=1e-6)


def test_one_product_can_be_centred_in_one_equation_and_raw_in_another(data):
    center = {"x -> y": "group", "z -> y": "group"}
    both = fit("m ~ x * z + (1 | g)\ny ~ x * z + (1 | g)", data, center=center)
    hand = by_hand(data, "group", "group", "group").assign(a=data.x, b=data.z)
    expected = fit("m ~ a * b + (1 | g)\ny ~ x + z + xz + (1 | g)", hand)
    assert_allclose(both.params, expected.params, atol=1e-6)


def test_a_slope_for_each_level_stays_one(data):
    result, x = fit("y ~ f / x + (1 | g)", data, center="group"), less(data, data.x)
    columns = {f"{level}x": less(data, (data.f == level) * x) for level in "abc"}
    columns |= {level: less(data, 1.0 * (data.f == level)) for level in "bc"}
    hand = fit("y ~ b + c + ax + bx + cx + (1 | g)", data.assign(**columns))
    assert_allclose(result.params, hand.params, atol=1e-6)


def test_time_is_group_centred_only_when_it_is_named(data):
    formula, x = "y ~ t * x + I(t**2) + (1 | g)", less(data, data.x)
    hand = data.assign(x=x, tx=less(data, x * data.t))
    expected = fit("y ~ t + x + I(t**2) + tx + (1 | g)", hand)
    result = fit(formula, data, center="group", time="t")
    assert_allclose(np.sort(result.params), np.sort(expected.params), atol=1e-6)
    named = fit("y ~ t + (1 | g)", data, center={"t": "group"}, time="t")
    assert_allclose(named.params, fit("y ~ t + (1 | g)", data, center="group").params)


def test_a_factor_with_one_row_a_level_leaves_variables_at_level_1(data):
    counts = np.random.default_rng(0).poisson(np.exp(0.3 * data.x))
    frame, formula = data.assign(n=counts, row=data.index), "n ~ x + w + (1 | g) + (1 | row)"
    result = fit(formula, frame, center="group", family="poisson")
    hand = fit(formula, frame.assign(x=less(data, data.x)), family="poisson")
    assert_allclose(result.params[hand.params.index], hand.params, atol=1e-5)


def test_a_days_variable_is_centred_within_the_person(data):
    frame = data.assign(day=data.t // 3)
    frame["d"] = frame.groupby(["g", "day"]).x.transform("first")
    formula = "y ~ d * z + w + (1 | g/day)"
    result, d, z = fit(formula, frame, center="group"), less(frame, frame.d), less(frame, frame.z)
    hand = frame.assign(d=d, z=z, dz=less(frame, d * z))
    expected = fit("y ~ d + z + dz + w + (1 | g/day)", hand)
    assert_allclose(np.sort(result.params), np.sort(expected.params), atol=1e-6)
    assert_allclose(result.predict(frame.iloc[:9]), expected.fittedvalues.iloc[:9], atol=1e-5)


def test_a_crossed_factors_variable_is_centred_only_when_it_is_named(data):
    frame, formula = data.assign(k=np.sin(data.t)), "y ~ k + (1 | g) + (1 | t)"
    assert_allclose(fit(formula, frame, center="group").params, fit(formula, frame).params)
    hand = fit(formula, frame.assign(k=less(frame, frame.k)))
    assert_allclose(fit(formula, frame, center={"k": "group"}).params, hand.params, atol=1e-6)


def test_a_product_with_a_lagged_outcome_centres_only_its_other_variable(data):
    model = PathModel.from_formula("y ~ lag(y) * x + (1 | g)", data, "g", center="group", time="t")
    rows = data.assign(before=data.groupby("g").y.shift()).dropna()
    matrices = model.matrices()
    column = matrices.coefficients.get_level_values(1) == "lag(y):x->y"
    assert_allclose(matrices.Z @ column, rows.before * less(rows, rows.x), atol=1e-10)


def test_the_bootstrap_of_groups_centres_each_sample(data):
    ours = fit("y ~ x * z + (1 | g)", data, center="group")
    hand = fit("y ~ x + z + xz + (1 | g)", by_hand(data, "group", "group", "group"))
    ours, hand = (each.bootstrap(5, kind="groups", seed=1) for each in (ours, hand))
    assert_allclose(ours.params, hand.params, atol=1e-6)


def test_a_saved_result_keeps_the_centres(data, tmp_path):
    result = fit("y ~ x * z + (1 | g)", data, center={"x": "group", "z": "grand"})
    result.save(tmp_path / "fit.mlpath")
    loaded = PathResults.load(tmp_path / "fit.mlpath")
    assert_allclose(loaded.predict(data[:9]), result.predict()[:9])


@pytest.mark.parametrize("center", ["group", "grand", {"x": "group", "z": "grand", "x:z": None}])
def test_partitions_centre_a_product_as_pandas_does(data, center):
    parts = dd.from_pandas(data.sample(frac=1, random_state=0), npartitions=5, sort=False)
    found, expected = (fit("y ~ x * z * w + (1 | g)", f, center=center) for f in (parts, data))
    assert_allclose(found.params, expected.params, atol=1e-8)
    assert_allclose(found.predict(data[:9]), expected.predict()[:9], atol=1e-8)


def test_a_result_without_data_keeps_a_products_centres(data):
    result = fit("y ~ x:z + (1 | g) + (1 | t)", data, center="group")
    expected = result.predict()[:9]
    result.remove_data()
    assert_allclose(result.predict(data[:9]), expected)


def test_a_simulated_mediator_is_centred_anew_in_its_product(data):
    exact = less(data, less(data, data.m) * less(data, data.z)) + 1e-4 * np.sin(data.index)
    result = fit("m ~ x + (1 | g)\ny ~ m * z + (1 | g)", data.assign(y=exact), center="group")
    new = result.simulate(seed=0)
    assert_allclose(new.y, less(new, less(new, new.m) * less(new, new.z)), atol=1e-3)


def test_a_centred_product_is_not_nested_in_a_raw_one(data):
    formula = "y ~ x:z + (1 | g)"
    small = fit(formula, data, center={"x": "group", "z": "group"})
    large = fit(formula + " + w", data, center={"x": "group", "z": "grand"})
    with pytest.raises(FormulaError, match="x:z"):
        large.compare_lr_test(small)


def test_a_column_that_runs_with_time_is_not_centred_unasked_under_dropout():
    def grown(data, formula, **options):
        return PathModel.from_formula(formula, data, "g", time="t", **options).fit()

    rng, waves = np.random.default_rng(0), np.arange(6)
    (level, slope), born = rng.normal(size=(2, 3000, 1)), rng.uniform(10, 20, (3000, 1))
    y = level + 0.1 * (born - 15) + (0.15 + 0.2 * slope) * waves + rng.normal(size=(3000, 6))
    stays = np.cumprod(rng.logistic(size=y.shape) > 1.2 * (y - 2), axis=1)
    g, t = np.indices(y.shape)
    whole = pd.DataFrame(
        {"g": g.ravel(), "t": t.ravel(), "age": (born + t).ravel(), "y": y.ravel()}
    )
    data = whole[np.c_[np.ones(3000), stays[:, :-1]].ravel() > 0]
    with pytest.raises(FormulaError, match=r"runs with time.*initial\(age, 0\)"):
        grown(data, "y ~ age", center="group")
    apart = grown(data, "y ~ age + initial(age, 0)")
    assert_allclose(apart.params["age->y"], 0.15, atol=0.04)
    assert grown(data, "y ~ age", center={"age": "group"}).params["age->y"] > 0.2
    assert_allclose(grown(whole, "y ~ age", center="group").params["age->y"], 0.15, atol=0.02)
