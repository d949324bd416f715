"""How often a cross-lag that is truly zero is rejected, when the errors of one wave correlate.

Run as ``python -m benchmarks.cross_lags [--samples 1000] [--people 300] [--correlation 0.3]``.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import special, stats

import mlpath

WAVES, BURN_IN = 4, 20
SYSTEMS = ["gaussian,gaussian", "gaussian,probit", "gaussian,logit", "logit,logit"]
# Each family's next value, from its last one, the person's trait and a standard normal deviate.
NEXT = {
    "gaussian": lambda last, trait, z: 0.3 * last + trait + z,
    "probit": lambda last, trait, z: 1.0 * (0.5 * last + trait + z > 0.3),
    "logit": lambda last, trait, z: 1.0 * (last + trait + special.logit(special.ndtr(z)) > 0.5),
    "poisson": lambda last, trait, z: stats.poisson.ppf(
        special.ndtr(z), np.exp(0.3 * np.log1p(last) + trait)
    ),
}


def panel(rng, people, families, correlation):
    """Two stationary series, neither of which affects the other; their traits correlate at 0.3."""

    def pair(r):
        return rng.multivariate_normal([0, 0], [[1, r], [r, 1]], people).T

    traits, waves = 0.6 * pair(0.3), [np.zeros((2, people))]
    for _ in range(BURN_IN + WAVES):
        each = zip(families, waves[-1], traits, pair(correlation), strict=True)
        waves.append([NEXT[family](*inputs) for family, *inputs in each])
    a, b = np.moveaxis(waves[-WAVES:], 0, -1).reshape(2, -1)
    g, t = np.divmod(np.arange(people * WAVES), WAVES)
    return pd.DataFrame({"g": g, "t": t, "a": a, "b": b})


def fit_panel(data, families, error_cov="unordered"):
    family = dict(zip("ab", families, strict=True))
    lags = [f"np.log1p(lag({y}))" if f == "poisson" else f"lag({y})" for y, f in family.items()]
    formula = [f"{y} ~ {' + '.join(lags)} + (1 | g)" for y in family]
    model = mlpath.PathModel.from_formula(
        formula, data, time="t", family=family, error_cov=error_cov
    )
    return model.fit()


def study(families, error_cov, samples, people, correlation):
    """Each cross-lag's mean estimate, and the percentage of 5% tests that reject it."""
    rows = []
    for rng in np.random.default_rng(0).spawn(samples):
        result = fit_panel(panel(rng, people, families, correlation), families, error_cov)
        names = [
            next(n for n in result.params.index if f"lag({x})" in n and n.endswith(f"->{y}"))
            for x, y in ("ab", "ba")
        ]
        rows.append([*result.params[names], *(result.pvalues[names] < 0.05), not result.converged])
    columns = ["mean a->b", "mean b->a", "% a->b", "% b->a", "% unconverged"]
    return pd.Series(np.mean(rows, axis=0) * [1, 1, 100, 100, 100], columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=SYSTEMS, help="such as gaussian,poisson")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--people", type=int, default=300)
    parser.add_argument("--correlation", type=float, default=0.3)
    parser.add_argument("--error-cov", default="unordered")
    options = vars(parser.parse_args())
    for system in options.pop("systems"):
        found = study(system.split(","), **options)
        print(system, *(f"{name}: {value:.3f}" for name, value in found.items()), sep=" | ")


if __name__ == "__main__":
    main()
