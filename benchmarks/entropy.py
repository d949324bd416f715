"""Bias, mean squared error, coverage and speed of maximum entropy, least squares and IGLS.

Run as ``python -m benchmarks.entropy``, or name some of the studies.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

import mlpath

# The published design: a random slope that a group-level w moderates, and a fixed intercept.
TRUTH = pd.Series({"Intercept->y": 1.0, "x->y": 1.0, "x->y~w": 1.5})
PATHS = pd.Series({"x->m": 0.6, "m->y": 0.5, "x->y": 0.2})

Estimators = dict[str, Callable[[], Any]]


def random_slope_data(
    rng: np.random.Generator, groups: int, size: int, skewed: bool = False
) -> pd.DataFrame:
    g = np.repeat(np.arange(groups), size)
    x, w = rng.exponential(size=len(g)), rng.uniform(size=groups)[g]
    slope = TRUTH["x->y"] + TRUTH["x->y~w"] * w + rng.normal(size=groups)[g]
    errors = 3 * (rng.exponential(size=len(g)) - 1) if skewed else rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "w": w, "y": TRUTH["Intercept->y"] + slope * x + errors})


def published_gme(model: mlpath.PathModel, outcome: pd.Series) -> mlpath.GMEResults:
    """Three points, with ±10 for coefficients and ±3 standard deviations for disturbances."""
    bound = 3 * outcome.std()
    return model.fit_gme(points=3, coefficient_bounds=10, effect_bounds=bound, error_bounds=bound)


def random_slope_estimators(
    rng: np.random.Generator, groups: int, size: int, skewed: bool = False
) -> Estimators:
    data = random_slope_data(rng, groups, size, skewed)
    model = mlpath.PathModel.from_formula(
        "y ~ x + (0 + x | g)", data, between=["Intercept -> y ~ 1", "x -> y ~ w"]
    )
    columns = pd.DataFrame(np.c_[np.ones(len(data)), data.x, data.x * data.w], columns=TRUTH.index)
    estimators = {
        "OLS": sm.OLS(data.y, columns).fit,
        "GME published": partial(published_gme, model, data.y),
        "GME default": model.fit_gme,
    }
    if groups > 2:
        estimators["IGLS"] = partial(model.fit, method="igls", reml=False, ddf="satterthwaite")
    return estimators


def mediation_estimators(rng: np.random.Generator, groups: int, size: int) -> Estimators:
    """x -> m -> y, with all five coefficients random and correlated at 0.5."""
    g = np.repeat(np.arange(groups), size)
    u = (rng.normal(size=(5, groups)) + rng.normal(size=groups))[:, g] / np.sqrt(2)
    a, b, c = PATHS.to_numpy()[:, None] + 0.4 * u[2:]
    x = rng.normal(size=len(g))
    m = 0.8 * u[0] + a * x + rng.normal(size=len(g))
    y = 0.8 * u[1] + b * m + c * x + rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": x, "m": m, "y": y})
    model = mlpath.PathModel.from_formula(["m ~ x", "y ~ m + x"], data, "g")
    return {"GME default": model.fit_gme, "REML": model.fit}


def simulate(
    draw: Callable[..., Estimators], truth: pd.Series, samples: int, groups: int, size: int
) -> pd.DataFrame:
    """`fits` counts the samples that an estimator did not refuse."""
    rng, true = np.random.default_rng([groups, size]), truth.to_numpy()
    found: dict[str, list[np.ndarray]] = {}
    for _ in range(samples):
        for name, estimator in draw(rng, groups, size).items():
            with suppress(mlpath.DataError):
                result = estimator()
                values = np.vstack([result.params, result.conf_int().T])
                found.setdefault(name, []).append(
                    values[:, result.params.index.get_indexer(truth.index)]
                )
    tables = {}
    for name, each in found.items():
        estimate, lower, upper = np.swapaxes(each, 0, 1)
        errors = estimate - true
        columns = {
            "bias": errors.mean(axis=0),
            "bias se": errors.std(axis=0) / np.sqrt(len(each)),
            "mse": np.mean(errors**2, axis=0),
            "median |error|": np.median(np.abs(errors), axis=0),
            "coverage": np.mean((lower < true) & (true < upper), axis=0),
            "fits": len(each),
        }
        tables[groups, size, name] = pd.DataFrame(columns, truth.index)
    return pd.concat(tables, names=["groups", "size", "estimator", "parameter"])


def two_groups(samples: int) -> pd.DataFrame:
    sizes = 10, 20, 30, 50
    return pd.concat(simulate(random_slope_estimators, TRUTH, samples, 2, n) for n in sizes)


def more_groups(samples: int) -> pd.DataFrame:
    return pd.concat(simulate(random_slope_estimators, TRUTH, samples, j, 20) for j in (20, 50))


def skewed_errors(samples: int) -> pd.DataFrame:
    return simulate(partial(random_slope_estimators, skewed=True), TRUTH, samples, 50, 20)


def mediation(samples: int) -> pd.DataFrame:
    return simulate(mediation_estimators, PATHS, samples, 50, 8)


def school_model(students: pd.DataFrame) -> mlpath.PathModel:
    between = "ses -> mathach ~ sector + meanses"
    return mlpath.PathModel.from_formula(
        "mathach ~ ses", students, "school", between=between, center="group"
    )


def school_data(copies: int = 1) -> pd.DataFrame:
    """High School and Beyond, with each copy's schools counted as new ones."""
    students, schools = mlpath.datasets.load_hsb()
    data = students.merge(schools, on="school")
    step = data.school.max() + 1
    return pd.concat(
        (data.assign(school=data.school + copy * step) for copy in range(copies)), ignore_index=True
    )


def schools() -> pd.DataFrame:
    data = school_data()
    model = school_model(data)
    igls = model.fit(method="igls", reml=False, ddf="satterthwaite")
    results = {
        "IGLS": igls,
        "GME published": published_gme(model, data.mathach),
        "GME default": model.fit_gme(),
    }
    table = igls.compare_pooling()[["pooled", "pooled_se"]].set_axis(["OLS", "OLS se"], axis=1)
    for name, result in results.items():
        table[name], table[f"{name} se"] = result.params, result.bse
    return table


def cpu_seconds(work: Callable[[], object]) -> float:
    """The best of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speed() -> pd.DataFrame:
    rows = {}
    for copies in (1, 14, 140):
        data = school_data(copies)
        model = school_model(data)
        tracemalloc.start()
        result = model.fit_gme()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows[len(data)] = {
            "groups": len(result.random_effects),
            "GME steps": len(result.trace) - 1,
            "GME peak MB": peak / 1e6,
            "GME s": cpu_seconds(model.fit_gme),
            "compare_pooling s": cpu_seconds(model.fit().compare_pooling),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("rows")


def methods() -> pd.DataFrame:
    model, rows = school_model(school_data()), {}
    for method in ("newton", "igls", "em"):
        trace = model.fit(method=method).llf_trace
        seconds = cpu_seconds(partial(model.fit, method=method))
        rows[method] = {"steps": len(trace) - 1, "llf": trace.iloc[-1], "s": seconds}
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    simulations = {
        "two-groups": two_groups,
        "more-groups": more_groups,
        "skewed": skewed_errors,
        "mediation": mediation,
    }
    others = {"schools": schools, "methods": methods, "speed": speed}
    names = [*simulations, *others]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--samples", type=int, default=1000, help="samples for each design")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(names):
        parser.error(f"there is no study {', '.join(sorted(unknown))}")
    for name in arguments.studies or names:
        table = simulations[name](arguments.samples) if name in simulations else others[name]()
        print(f"\n{name}\n{table.to_string(float_format='{:.4f}'.format)}", flush=True)


if __name__ == "__main__":
    main()
