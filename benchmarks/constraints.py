"""Coverage of a path that is constrained to equal another, and the level of the constraint's tests.

Run as ``python -m benchmarks.constraints [--samples 1000] [--groups 30]``.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import special

import mlpath

PATH, SIZE, CONSTRAINT = 0.4, 10, "x->m = m->y"
# By name: each equation's bars, and y's family.
DESIGNS = {
    "random paths": ("(x | g)", "(m | g)", "gaussian"),
    "three levels": ("(1 | top) + (1 | g)", "(1 | top) + (1 | g)", "gaussian"),
    "logit outcome": ("(1 | g)", "(1 | g)", "logit"),
}


def sample(rng, groups, design):
    """x -> m -> y with equal mean paths, and intercepts that correlate at 0.5."""
    bars, _, family = DESIGNS[design]
    g = np.repeat(np.arange(groups), SIZE)
    intercepts = 0.6 * rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], groups).T[:, g]
    intercepts += 0.5 * ("top" in bars) * rng.normal(size=(2, groups))[:, g // 2]
    paths = PATH + 0.3 * ("x" in bars) * rng.normal(size=(2, groups))[:, g]
    x, first, second = rng.normal(size=(3, len(g)))
    m = intercepts[0] + paths[0] * x + first
    eta = intercepts[1] + paths[1] * m
    y = eta + second if family == "gaussian" else 1 * (rng.random(len(g)) < special.expit(eta))
    return pd.DataFrame({"g": g, "top": g // 2, "x": x, "m": m, "y": y})


def trial(rng, groups, design):
    first, second, family = DESIGNS[design]
    formulas, data = [f"m ~ x + {first}", f"y ~ m + {second}"], sample(rng, groups, design)
    free, equal = (
        mlpath.PathModel.from_formula(
            formulas, data, "g", family={"y": family}, constraints=c
        ).fit()
        for c in (None, CONSTRAINT)
    )
    row = equal.coefficients().loc["m->y"]
    return {
        "converged": equal.converged,
        "estimate": row["estimate"],
        "se": row["se"],
        "covered": row["lower"] < PATH < row["upper"],
        "rejected by LR": free.compare_lr_test(equal).pvalue < 0.05,
        "rejected by t": free.t_test(CONSTRAINT).pvalue < 0.05,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--groups", type=int, default=30)
    arguments, rows = parser.parse_args(), {}
    for design in DESIGNS:
        generators = np.random.default_rng(0).spawn(arguments.samples)
        trials = pd.DataFrame(trial(rng, arguments.groups, design) for rng in generators)
        rows[design] = {**trials.astype(float).mean(), "sd": trials["estimate"].std()}
    print(pd.DataFrame(rows).T.round(4).to_string())


if __name__ == "__main__":
    main()
