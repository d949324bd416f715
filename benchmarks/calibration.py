"""Whether intervals cover, and tests reject, as often as they claim.

Run as ``python -m benchmarks.calibration [study ...] [--samples 1000]``.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd

import mlpath

FORMULA = ["m ~ x + z + (x | g)", "y ~ m + x"]
PATHS = ["x->m", "m->y", "x->y"]


@dataclass(frozen=True)
class Cell:
    """A design. `z` has a fixed path to `m` alone, so the test of fit has a true null."""

    groups: int
    size: int
    centred: bool = False
    singular: bool = False
    zero: bool = False

    @property
    def paths(self):
        """a, b and c'."""
        return np.array([0.0, 0.4, 0.0] if self.zero else [0.6, 0.6, 0.2])

    @property
    def tau(self):
        """Of m's intercept, a, y's intercept, b and c'; after Bauer, Preacher and Gil (2006).

        Where it is singular, c' does not vary, and b either does not vary or follows a exactly.
        """
        sd = np.sqrt([0.6, 0.16, 0.4, 0.16, 0.04])
        correlation = np.eye(5)
        if not self.zero:
            correlation[1, 3] = correlation[3, 1] = 1.0 if self.singular else 0.7
        if self.singular:
            sd[3:] = [0.0 if self.zero else sd[3], 0.0]
        return correlation * np.outer(sd, sd)

    @property
    def indirect(self):
        return self.paths[0] * self.paths[1] + self.tau[1, 3]

    def draw(self, rng, error_correlation=0.0):
        shape = (self.groups, self.size)
        u = rng.multivariate_normal(np.zeros(5), self.tau, self.groups, method="eigh").T[..., None]
        (a, b, c), (x, z, first, second) = self.paths, rng.normal(size=(4, *shape))
        second = error_correlation * first + np.sqrt(1 - error_correlation**2) * second

        def predictor(values):
            return values - values.mean(axis=1, keepdims=True) if self.centred else values

        m = u[0] + (a + u[1]) * predictor(x) + 0.5 * predictor(z) + np.sqrt(0.65) * first
        y = u[2] + (b + u[3]) * predictor(m) + (c + u[4]) * predictor(x) + np.sqrt(0.45) * second
        g = np.repeat(np.arange(self.groups), self.size)
        return pd.DataFrame(
            {"g": g, "x": x.ravel(), "z": z.ravel(), "m": m.ravel(), "y": y.ravel()}
        )

    def model(self, data, formula=FORMULA):
        center = "group" if self.centred else None
        return mlpath.PathModel.from_formula(formula, data, "g", center=center)


def covered(cell, result):
    limits = result.conf_int().loc[PATHS]
    inside = (limits[0] <= cell.paths) & (cell.paths <= limits[1])
    return dict(zip(("a", "b", "c'"), inside, strict=True))


def indirect_covered(cell, result, level="within"):
    lower, upper = result.effects("x", "y", level=level).loc["indirect", ["lower", "upper"]]
    return {"indirect": lower <= cell.indirect <= upper}


def indirect(cell, rng):
    return indirect_covered(cell, cell.model(cell.draw(rng)).fit())


def defaults(cell, rng):
    result = cell.model(cell.draw(rng)).fit()
    null = result.variance_tests()["pvalue"]["x->y"] < 0.05 if cell.singular else np.nan
    tests = {"variance test": null, "test of fit": result.fit_test().pvalue < 0.05}
    return covered(cell, result) | tests | {"converged": result.converged}


def other_errors(cell, rng):
    model, found = cell.model(cell.draw(rng)), {}
    for name, options in (
        ("gls", {"cov_type": "gls"}),
        ("KR", {"ddf": "kenward-roger"}),
        ("CR2", {"cov_type": "CR2"}),
        ("CR0", {"cov_type": "CR0"}),
    ):
        result = model.fit(**options)
        each = covered(cell, result) | indirect_covered(cell, result, "fitted")
        found |= {f"{name} {path}": each[path] for path in ("b", "c'", "indirect")}
    return found


def variances(cell, rng):
    table, tau = cell.model(cell.draw(rng)).fit().variance_intervals(), cell.tau
    truth = {
        ("g", "Intercept->m"): tau[0, 0],
        ("g", "m->y"): tau[3, 3],
        ("g", "x->y"): tau[4, 4],
        ("g", "x->m ~~ m->y"): tau[1, 3] / np.sqrt(tau[1, 1] * tau[3, 3]),
        ("error", "y"): 0.45,
    }
    return {key[1]: table["lower"][key] <= v <= table["upper"][key] for key, v in truth.items()}


def correlated_errors(cell, rng, correlation):
    """Bias when the errors of m and y correlate, left out and then modelled with z's exclusion."""
    data = cell.draw(rng, correlation)
    result, linked = cell.model(data).fit(), cell.model(data, [*FORMULA, "m ~~ y"]).fit()
    bias = dict(zip(("a", "b", "c'"), result.params[PATHS] - cell.paths, strict=True))
    return {f"bias {path}": value for path, value in bias.items()} | {
        "cover b": covered(cell, result)["b"],
        "test of fit": result.fit_test().pvalue < 0.05,
        "bias b, ~~": linked.params["m->y"] - cell.paths[1],
        "cover b, ~~": covered(cell, linked)["b"],
    }


def between(cell, rng):
    """The path from m to y is 0.6 within groups and 0.2 between; from x to m, 0.3 and 0.8."""
    shape = (cell.groups, cell.size)
    mean_x, rest_m, rest_y = rng.normal(size=(3, cell.groups, 1)) * 0.6
    x, first, second = rng.normal(size=(3, *shape))
    mean_m, m = 0.8 * mean_x + rest_m, 0.3 * x + first
    y = 0.2 * mean_m + rest_y + (0.6 + 0.2 * rng.normal(size=(cell.groups, 1))) * m + second
    columns = {"x": mean_x + x, "m": mean_m + m, "y": y}
    data = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    data["g"] = np.repeat(np.arange(cell.groups), cell.size)
    result = cell.model(data, ["m ~ x + (1 | g)", "y ~ m + x + (m | g)"]).fit()
    effect = result.effects("x", "y", level="between").loc["indirect"]
    adjusted = result.effects("m", "y", level="between").loc["direct"]
    means = data.groupby("g").mean()
    a = np.polyfit(means["x"], means["m"], 1)[0]
    b = np.linalg.lstsq(means[["m", "x"]].assign(one=1), means["y"])[0][0]
    return {
        "latent (true 0.16)": effect["estimate"],
        "cover": effect["lower"] <= 0.16 <= effect["upper"],
        "observed means": a * b,
        "m to y (true 0.2)": adjusted["estimate"],
        "its cover": adjusted["lower"] <= 0.2 <= adjusted["upper"],
    }


def panel(cell, rng, path, missed):
    """A stationary autoregression with a covariate, in which waves are missed at random."""
    (trait, level), y, waves = 0.7 * rng.normal(size=(2, cell.groups)), 0, []
    for t in range(-30, cell.size):
        x = level + rng.normal(size=cell.groups)
        y = path * y + 0.5 * x + trait + rng.normal(size=cell.groups)
        waves.append(np.column_stack([np.arange(cell.groups), np.full(cell.groups, t), x, y]))
    data = pd.DataFrame(np.vstack(waves[-cell.size :]), columns=["g", "t", "x", "y"])
    data = data[rng.random(len(data)) >= missed]
    result = mlpath.PathModel.from_formula("y ~ lag(y) + x + (1 | g)", data, time="t").fit()
    lower, upper = result.conf_int().loc["lag(y)->y"]
    return {
        "lag": result.params["lag(y)->y"],
        "cover": lower <= path <= upper,
        "x (true 0.5)": result.params["x->y"],
    }


SHAPES = list(itertools.product((20, 50, 160), (5, 40)))
SWITCHES = list(itertools.product((False, True), repeat=3))
STUDIES = {
    "defaults": [(defaults, Cell(*shape, *each), {}) for shape in SHAPES for each in SWITCHES],
    "indirect": [
        (indirect, Cell(*shape, centred, singular, zero), {})
        for shape in ((20, 5), (20, 40), (50, 5), (160, 5))
        for centred in (False, True)
        for singular, zero in ((False, False), (True, False), (False, True))
    ],
    "errors": [(other_errors, Cell(*shape), {}) for shape in SHAPES],
    "variances": [(variances, Cell(*shape), {}) for shape in SHAPES],
    "correlated": [(correlated_errors, Cell(50, 20), {"correlation": r}) for r in (0, 0.1, 0.2)],
    "between": [(between, Cell(groups, 5, centred=True), {}) for groups in (160, 500)],
    "panels": [
        (panel, Cell(500, waves), {"path": path, "missed": missed})
        for waves, path, missed in itertools.product((5, 10), (0.3, 0.7), (0, 0.2))
    ],
}


def run(job, samples):
    measure, cell, options = job
    rng = np.random.default_rng([int(value) for value in asdict(cell).values()])
    outcomes = pd.DataFrame([measure(cell, rng, **options) for _ in range(samples)], dtype=float)
    return asdict(cell) | options | outcomes.mean().to_dict()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs) as pool:
        for name in args.studies:
            table = pd.DataFrame(pool.map(partial(run, samples=args.samples), STUDIES[name]))
            print(f"\n{name}\n{table.round(3).to_string(index=False)}", flush=True)
            if name == "defaults":
                regular = table[~table["singular"] & ~table["zero"]]
                for label, rows in (
                    ("not singular", table[~table["singular"]]),
                    ("nor zero", regular),
                ):
                    print(label, rows[["a", "b", "c'"]].mean().round(3).to_dict())


if __name__ == "__main__":
    main()
