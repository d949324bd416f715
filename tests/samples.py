"""Simulated data and short cuts that the tests share."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import mlpath

MEDIATION = ["m ~ x", "y ~ m + x"]


def mediation_data(seed=0, groups=30, size=8):
    """x -> m -> y with random intercepts and slopes, a covariate z, a factor f and a group-level w.

    `size` is one number, or one for each group.
    """
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    x, z = rng.normal(size=(2, len(g)))
    w = rng.normal(size=groups)[g]
    u = (rng.normal(size=(5, groups)) * np.array([[0.8], [0.5], [0.8], [0.4], [0.4]]))[:, g]
    m = 1 + 0.4 * w + u[0] + (0.6 + 0.3 * w + u[1]) * x + rng.normal(size=len(g))
    y = 2 + u[2] + (0.5 + u[3]) * m + (0.2 + u[4]) * x + 0.3 * z + rng.normal(size=len(g))
    f = rng.choice(["a", "b", "c"], len(g))
    return pd.DataFrame({"g": g, "x": x, "z": z, "f": f, "w": w, "m": m, "y": y})


def three_level_data(seed=0, schools=12):
    """x -> m -> y in uneven rooms of uneven schools. w is a school's, and climate a room's."""
    rng = np.random.default_rng(seed)
    school_of = np.repeat(np.arange(schools), rng.integers(2, 6, schools))
    room = np.repeat(np.arange(len(school_of)), rng.integers(3, 9, len(school_of)))
    school, (x, z) = school_of[room], rng.normal(size=(2, len(room)))

    def noise():
        effects = (rng.normal(size=(2, c.max() + 1))[:, c] for c in (room, school))
        return sum(0.7 * level + 0.4 * slope * x for level, slope in effects) + rng.normal(
            size=len(room)
        )

    w = rng.normal(size=schools)[school]
    climate = 0.5 * w + rng.normal(size=len(school_of))[room]
    m = 1 + 0.6 * x + 0.4 * w + noise()
    y = 2 + 0.5 * m + 0.3 * z + 0.3 * climate + noise()
    event = (0.5 * x + 0.3 * m + noise() > 0).astype(int)
    columns = {"x": x, "z": z, "w": w, "climate": climate, "m": m, "y": y, "event": event}
    return pd.DataFrame({"school": school, "room": room, **columns})


def build(data, formula=MEDIATION, groups="g", **options):
    return mlpath.PathModel.from_formula(formula, data, groups, **options)


def fit(data, formula=MEDIATION, groups="g", **options):
    return build(data, formula, groups, **options).fit()


def assert_same_fit(found, expected, rtol=1e-6):
    """Equal likelihoods, estimates and errors, matched by name."""
    assert found.converged
    assert sorted(found.params.index) == sorted(expected.params.index)
    names, random = expected.params.index, expected.cov_re.index
    assert_allclose(found.llf, expected.llf, rtol=1e-9)
    assert_allclose((found.params[names] - expected.params) / expected.bse, 0, atol=10 * rtol)
    assert_allclose(found.bse[names], expected.bse, rtol=10 * rtol)
    scale = np.abs(expected.cov_re.to_numpy()).max(initial=0)
    assert_allclose(found.cov_re.loc[random, random], expected.cov_re, atol=10 * rtol * scale)
