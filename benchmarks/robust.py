"""Standard errors and intervals in models whose random part is wrong.

Run as ``python -m benchmarks.robust [design ...] [--schools 20 50] [--samples 1000]``. For each
coefficient it prints the root mean square of the standard errors over the estimates' standard
deviation, and the coverage of 95% intervals. A misspecified logit does not estimate the
coefficients that made the data, so every target is the estimate from one very large sample.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import mlpath

COV_TYPES = ("nonrobust", "CR0", "CR2")
LARGE = 5000
INTERCEPTS = "(1 | school) + (1 | room)"


def pupils(schools, rng):
    """Two to six rooms of three to nine pupils in each school; w is a school's, and x a pupil's."""
    school_of = np.repeat(np.arange(schools), rng.integers(2, 7, schools))
    room = np.repeat(np.arange(len(school_of)), rng.integers(3, 10, len(school_of)))
    data = pd.DataFrame({"school": school_of[room], "room": room})
    return data.assign(w=draw(data, "school", rng), x=rng.normal(size=len(room)))


def draw(data, factor, rng):
    return rng.normal(size=data[factor].max() + 1)[data[factor]]


def intercepts(data, rng):
    return 0.6 * draw(data, "school", rng) + 0.5 * draw(data, "room", rng)


def slope(data, rng, sd=0.5):
    """A path that varies between schools, which no fitted model allows for."""
    return 0.5 + sd * draw(data, "school", rng)


def omitted_slope(data, rng):
    data["y"] = slope(data, rng) * data.x + 0.3 * data.w + intercepts(data, rng)
    data["y"] += rng.normal(size=len(data))
    return f"y ~ x + w + {INTERCEPTS}", "gaussian"


def unequal_variances(data, rng):
    """The errors' spread grows with |x|, and the groups' with |w|."""
    data["y"] = 0.5 * data.x + 0.3 * data.w + intercepts(data, rng) * (0.4 + 0.7 * data.w.abs())
    data["y"] += rng.normal(size=len(data)) * (0.4 + 0.7 * data.x.abs())
    return f"y ~ x + w + {INTERCEPTS}", "gaussian"


def mediation(data, rng):
    errors = rng.normal(size=(2, len(data)))
    data["m"] = slope(data, rng, 0.3) * data.x + 0.3 * data.w + intercepts(data, rng) + errors[0]
    data["y"] = slope(data, rng, 0.3) * data.m + 0.2 * data.x + intercepts(data, rng) + errors[1]
    return [f"m ~ x + w + {INTERCEPTS}", f"y ~ m + x + {INTERCEPTS}"], "gaussian"


def logit(data, rng, nested=False):
    effects = intercepts(data, rng) if nested else 0.8 * draw(data, "school", rng)
    eta = slope(data, rng, 0.8) * data.x + 0.3 * data.w + effects - 0.5
    data["y"] = (eta + rng.logistic(size=len(data)) > 0).astype(int)
    return f"y ~ x + w + {INTERCEPTS if nested else '(1 | school)'}", "logit"


def overdispersed(data, rng):
    mean = np.exp(0.5 + 0.3 * data.x + 0.3 * data.w + 0.6 * draw(data, "school", rng))
    data["y"] = rng.poisson(mean * rng.gamma(2, 0.5, len(data)))
    return "y ~ x + w + (1 | school)", "poisson"


DESIGNS = {
    "omitted-slope": omitted_slope,
    "unequal-variances": unequal_variances,
    "mediation": mediation,
    "logit": logit,
    "nested-logit": lambda data, rng: logit(data, rng, nested=True),
    "overdispersed": overdispersed,
}


def model(design, schools, rng):
    data = pupils(schools, rng)
    formula, family = DESIGNS[design](data, rng)
    return mlpath.PathModel.from_formula(formula, data, family=family)


def study(design, schools, samples, target):
    rng, tables = np.random.default_rng(schools), {cov_type: [] for cov_type in COV_TYPES}
    for _ in range(samples):
        sample = model(design, schools, rng)
        for cov_type, found in tables.items():
            result = sample.fit(cov_type=cov_type)
            lower, upper = result.conf_int().to_numpy().T
            found.append([result.params, result.bse, (lower < target) & (target < upper)])
    columns = {}
    for cov_type, found in tables.items():
        estimates, errors, covered = np.array(found, dtype=float).swapaxes(0, 1)
        ratio = np.sqrt(np.mean(errors**2, axis=0)) / estimates.std(axis=0, ddof=1)
        columns[cov_type, "ratio"] = ratio.round(2)
        columns[cov_type, "coverage"] = (100 * covered.mean(axis=0)).round(1)
    table = pd.DataFrame(columns, target.index)
    return table[~table.index.str.startswith("Intercept")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--schools", type=int, nargs="+", default=[20, 50])
    parser.add_argument("--samples", type=int, default=1000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for design in args.designs:
        target = model(design, LARGE, np.random.default_rng(0)).fit(ddf="normal").params
        for schools in args.schools:
            table = study(design, schools, args.samples, target)
            print(f"{design}, {schools} schools\n{table.to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
