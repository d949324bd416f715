"""The default and Laplace's approximation against the exact likelihood of hard logit models.

The exact likelihood comes from importance sampling, which shares no code with the fit.
Run as ``python -m benchmarks.integration [samples]``.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import special, stats

import mlpath
from benchmarks.timing import print_table


def normal_points(count, dimensions):
    return stats.norm.ppf(stats.qmc.Sobol(dimensions, seed=0).random(count))


class Crossed:
    """Persons who each answer a few of some items. The parameters are τ, τ and γ."""

    formula = "y ~ x + (1 | g) + (1 | item)"

    def __init__(self, seed, persons=500, answers=3, items=20, intercept=-4.5, sd=1.0):
        rng = np.random.default_rng(seed)
        self.item = rng.integers(items, size=(persons, answers))
        self.x = rng.normal(size=self.item.shape)
        effects = rng.normal(0, sd, (persons, 1)) + rng.normal(0, 0.5, items)[self.item]
        self.y = intercept + 0.5 * self.x + effects + rng.logistic(size=self.x.shape) > 0
        columns = {"g": np.indices(self.x.shape)[0], "item": self.item, "x": self.x, "y": self.y}
        self.data = pd.DataFrame({name: values.ravel() for name, values in columns.items()})

    def parameters(self, result):
        variances = [result.levels[factor].cov_re.iloc[0, 0] for factor in ("g", "item")]
        return np.array([*variances, *result.params])

    def llf(self, theta, near, draws=256):
        """Persons by a fine grid; items by draws around their posterior in the fit `near`."""
        level = near.levels["item"]
        # In standard units, which a variance of zero would leave undefined.
        variance = level.cov_re.iloc[0, 0] + 1e-9
        centre = level.random_effects.to_numpy()[:, 0] / np.sqrt(variance)
        spread = 1.1 * np.sqrt((level.posterior_var.to_numpy()[:, 0] + 1e-9) / variance)
        points = normal_points(draws, len(centre))
        items = centre + spread * points
        logs = stats.norm.logpdf(items) - stats.norm.logpdf(points) + np.log(spread)
        grid = np.linspace(-6, 6, 61)
        persons = np.sqrt(theta[0]) * grid[:, None, None] + theta[2] + theta[3] * self.x
        weights, logs = special.softmax(-(grid**2) / 2), logs.sum(axis=1)
        for draw, effects in enumerate(np.sqrt(theta[1]) * items):
            chances = special.expit((2 * self.y - 1) * (persons + effects[self.item]))
            logs[draw] += np.log(weights @ chances.prod(axis=-1)).sum()
        return special.logsumexp(logs) - np.log(draws)


class Slopes:
    """An intercept and four slopes that all vary. The parameters are τ's lower triangle and γ."""

    formula = "y ~ a + b + c + d + (a + b + c + d | g)"

    def __init__(self, seed, groups=300, rows=6, intercept=-3.0):
        rng = np.random.default_rng(seed)
        self.x = np.dstack([np.ones((groups, rows)), rng.normal(size=(groups, rows, 4))])
        coefficients = rng.normal([intercept, *[0.3] * 4], [1, *[0.7] * 4], (groups, 1, 5))
        self.y = (self.x * coefficients).sum(axis=-1) + rng.logistic(size=(groups, rows)) > 0
        self.data = pd.DataFrame(self.x[..., 1:].reshape(-1, 4), columns=list("abcd"))
        self.data = self.data.assign(g=np.repeat(np.arange(groups), rows), y=self.y.ravel())

    def parameters(self, result):
        return np.array([*result.cov_re.to_numpy()[np.tril_indices(5)], *result.params])

    def llf(self, theta, near=None, draws=4096):
        """By draws from the coefficients' own distribution."""
        tau = np.zeros((5, 5))
        tau[np.tril_indices(5)] = theta[:15]
        values, vectors = np.linalg.eigh(tau)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        eta = self.x @ (theta[15:] + normal_points(draws, 5) @ root).T
        chances = special.expit((2 * self.y - 1)[..., None] * eta)
        return np.log(chances.prod(axis=1).mean(axis=-1)).sum()


def fit(case, **options):
    return mlpath.PathModel.from_formula(case.formula, case.data, family="logit").fit(**options)


def compared(label, design, samples):
    cases = [design(seed) for seed in range(samples)]
    for rule, nodes in ("default", None), ("Laplace", 1):
        variances, errors = [], []
        for case in cases:
            result = fit(case, quadrature=nodes)
            theta = case.parameters(result)
            variances.append(theta[0])
            errors.append(abs(result.llf - case.llf(theta, result)))
        yield label, rule, np.median(variances), np.median(errors), max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="?", type=int, default=20)
    samples = parser.parse_args().samples
    designs = {
        "Crossed; 500 persons with 3 of 20 items, 2% events": Crossed,
        "Crossed; 300 pairs, a variance of 9": lambda seed: Crossed(seed, 300, 2, 10, 0.0, 3.0),
        "Five random coefficients; 300 groups of 6, 11% events": Slopes,
    }
    header = ["Design", "Rule", "Median variance", "Median error in log-likelihood", "Largest"]
    rows = (row for label, design in designs.items() for row in compared(label, design, samples))
    print_table(f"The first variance in {samples} samples", header, rows)


if __name__ == "__main__":
    main()
