"""One small model of every kind, each with x -> y. A new feature adds its kind to `KINDS`."""

from dataclasses import dataclass, field

import dask.dataframe as dd
import numpy as np
import pandas as pd

import mlpath
from mlpath.specification.needs import Need

GROUPS, SIZE = 36, 9


def simulated():
    """Groups g in districts d, crossed with k. `t` orders a group's rows; w, u and arm are g's."""
    rng = np.random.default_rng(3)
    g, t = np.divmod(np.arange(GROUPS * SIZE), SIZE)
    d, k = g // 3, rng.integers(8, size=len(g))

    def by(codes):
        return rng.normal(size=codes.max() + 1)[codes]

    def noise():
        return rng.normal(size=len(g))

    def intercept():
        return 0.8 * by(g) + 0.7 * by(d) + 0.5 * by(k)

    x, z, w = noise() + 0.8 * by(g), noise(), by(g)
    u = 0.6 * w + by(g) + by(d)
    m = 0.5 * x + 0.4 * w + intercept() + noise()
    m2 = 0.4 * x + intercept() + noise()
    eta = 0.3 * m + (0.3 + 0.4 * by(g)) * x + 0.3 * z + 0.2 * u + intercept()
    f, h = rng.choice(list("abc"), len(g)), rng.choice(list("pq"), len(g))
    h[f == "c"] = "p"
    columns = {"g": g, "d": d, "k": k, "t": t, "x": x, "z": z, "w": w, "u": u, "f": f, "h": h}
    return pd.DataFrame(columns).assign(
        arm=g % 2,
        v=rng.uniform(0.5, 1.5, len(g)),
        m=m,
        m2=m2,
        y=eta + noise(),
        binary_m=(m + noise() > 0) * 1,
        binary_y=(eta + rng.logistic(size=len(g)) > 0) * 1,
        count_y=rng.poisson(np.exp(eta / 2)),
    )


DATA = simulated()
BINARY, COUNT = DATA.assign(y=DATA.binary_y), DATA.assign(y=DATA.count_y)


@dataclass(frozen=True)
class Kind:
    """A model, and the needs that it fails.

    Attributes
    ----------
    formula
        Its last line is y's, and holds `+ z`, which a smaller model leaves out.
    has
        Those of `RARE` that it meets.
    """

    formula: list[str]
    options: dict = field(default_factory=dict)
    data: pd.DataFrame = field(default_factory=lambda: DATA)
    lacks: tuple[Need, ...] = ()
    has: tuple[Need, ...] = ()

    @property
    def unmet(self):
        return {*self.lacks, *RARE} - set(self.has)

    def build(self, smaller=False, dask=False, **options):
        formula = [line.replace(" + z", "") for line in self.formula] if smaller else self.formula
        data = dd.from_pandas(self.data, npartitions=2) if dask else self.data
        return mlpath.PathModel.from_formula(formula, data, "g", **self.options | options)


def mediation(bars="(1 | g)", more=""):
    return [f"m ~ x + {bars}", f"y ~ m + x + z{more} + {bars}"]


def family(name, formula, data=BINARY, lacks=(), has=(), **options):
    """A kind whose y is not Gaussian."""
    lacks, has = (Need.GAUSSIAN, *lacks), (*has, *[Need.LOGIT] * (name == "logit"))
    lacks += () if formula[0].startswith("m ") else (Need.SOME_GAUSSIAN,)
    return Kind(formula, {"family": {"y": name}, **options}, data, lacks, has)


RARE = (Need.LOGIT, Need.LAGGED_STATE)
NESTED, CROSSED = mediation("(1 | g) + (1 | d)"), mediation("(1 | g) + (1 | k)")
SEVERAL, UNCLUSTERED = (Need.ONE_FACTOR,), (Need.ONE_FACTOR, Need.CLUSTERS, Need.INNERMOST)
ALONE = ["y ~ x * w + z + (1 | g)"]
PARALLEL = ["m ~ x + (1 | g)", "m2 ~ x + (1 | g)", "y ~ m + m2 + x + z + (1 | g)"]
WITH_U, AMONG_GROUPS = mediation(more=" + u"), {"between": "u ~ w"}

KINDS = {
    "two levels": Kind(
        ["m ~ x + (1 | g)", "y ~ m + x + z + (x | g)"], {"between": "x -> y ~ w", "center": "group"}
    ),
    "fixed slopes": Kind(mediation()),
    "nothing random": Kind(mediation("(0 | g)"), lacks=(Need.RANDOM,)),
    "nested": Kind(NESTED, lacks=SEVERAL),
    "crossed": Kind(CROSSED, lacks=UNCLUSTERED),
    "groups outermost": Kind(mediation("(1 | g) + (1 | g:h)"), lacks=(*SEVERAL, Need.INNERMOST)),
    "logit": family("logit", ALONE),
    "probit": family("probit", ALONE),
    "poisson": family("poisson", ALONE, COUNT),
    "binary outcome": family("logit", mediation()),
    "binary mediator": Kind(
        mediation(), {"family": {"m": "probit"}}, DATA.assign(m=DATA.binary_m), (Need.GAUSSIAN,)
    ),
    "nested logit": family("logit", ["y ~ x * w + z + (1 | g) + (1 | d)"], lacks=SEVERAL),
    "crossed poisson": family(
        "poisson", ["y ~ x * w + z + (1 | g) + (1 | k)"], COUNT, lacks=UNCLUSTERED
    ),
    "deviation scores": Kind(
        ["m ~ 0 + x + (0 | g)", "y ~ 0 + m + x + z + (0 + x | g)"], {"center": "group"}
    ),
    "known variances": Kind(ALONE, {"known_variance": "v"}, lacks=(Need.ESTIMATED_ERRORS,)),
    "nested known variances": Kind(
        [ALONE[0] + " + (1 | d)"], {"known_variance": "v"}, lacks=(*SEVERAL, Need.ESTIMATED_ERRORS)
    ),
    "group-level equation": Kind(WITH_U, AMONG_GROUPS, lacks=(Need.LEVEL_1,)),
    "nested group-level equation": Kind(
        ["y ~ x * w + z + u + (1 | g) + (1 | d)"], AMONG_GROUPS, lacks=(*SEVERAL, Need.LEVEL_1)
    ),
    "logit with a group-level equation": family(
        "logit", ["y ~ x * w + z + u + (1 | g)"], lacks=(Need.LEVEL_1,), **AMONG_GROUPS
    ),
    "lags": Kind(mediation(more=" + lag(y) + group_mean(z)"), {"time": "t"}, lacks=(Need.NO_LAG,)),
    "binary lags": family(
        "logit",
        ["y ~ x * w + z + lag(y) + group_mean(z) + (1 | g)"],
        lacks=(Need.NO_LAG,),
        has=(Need.LAGGED_STATE,),
        time="t",
    ),
    "errors linked by default": Kind(PARALLEL),
    "linked errors": Kind(["m ~~ m2", *PARALLEL], lacks=(Need.INDEPENDENT_ERRORS,)),
    "linked binary errors": family(
        "probit",
        ["m ~~ y", "m ~ x + (1 | g)", "y ~ x * w + z + (1 | g)"],
        lacks=(Need.INDEPENDENT_ERRORS,),
    ),
    "variances by arm": Kind(
        ["m ~ x + (1 | g)", "y ~ m + x + z + arm + (0 + C(arm) || g)"],
        lacks=(Need.INFORMED_GROUPS,),
    ),
    "empty cells": Kind(mediation(more=" + f * h")),
    "constraints": Kind(PARALLEL, {"constraints": "m->y = m2->y"}, lacks=(Need.UNCONSTRAINED,)),
    "nested constraints": Kind(
        mediation("(1 | g) + (1 | d)", " + held"),
        {"constraints": "x->m = x->y, held->y = 0.1"},
        DATA.assign(held=DATA.v),
        (*SEVERAL, Need.UNCONSTRAINED),
    ),
    "logit constraints": family(
        "logit", ALONE, lacks=(Need.UNCONSTRAINED,), constraints="x->y = w->y"
    ),
    "eventless level": family(
        "logit", ["y ~ x * w + z + f + (1 | g)"], BINARY.assign(y=BINARY.y * (BINARY.f != "c"))
    ),
}
