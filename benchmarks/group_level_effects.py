"""How often the intervals for a group-level cause's direct and indirect effects cover.

Run as ``python -m benchmarks.group_level_effects [design ...] [--samples 1000]``.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from scipy import special

import mlpath

A, WITHIN, CONTEXTUAL, DIRECT = 0.6, 0.4, 0.3, 0.2
SD_M, SD_Y, SD_CLASS = 0.7, 0.5, 0.3
DESIGNS = ("two-level", "covariate", "three-level", "logit")


def draw(design, groups, size, rng):
    """Half the groups are treated. With three levels, each group has four classes of this size."""
    shape = (groups, 4 if design == "three-level" else 1, size)
    w = (np.arange(groups) % 2)[:, None, None]
    own = rng.normal(size=(3, groups, 1, 1))
    classes = SD_CLASS * rng.normal(size=(2, *shape[:2], 1)) * (design == "three-level")
    x = (0.5 * own[2] + rng.normal(size=shape)) * (design == "covariate")
    mean = A * w + SD_M * own[0] + 0.15 * own[2] * (design == "covariate")
    m = (
        mean
        + classes[0]
        + 0.3 * (x - 0.5 * own[2]) * (design == "covariate")
        + rng.normal(size=shape)
    )
    y = DIRECT * w + WITHIN * m + CONTEXTUAL * mean + 0.3 * x + SD_Y * own[1] + classes[1]
    y = y + rng.logistic(size=shape) > 0.3 if design == "logit" else y + rng.normal(size=shape)
    g, c, _ = np.indices(shape)
    columns = {"g": g, "c": c, "w": w + 0 * g, "x": x, "m": m, "y": y}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def truth(design):
    if design != "logit":
        return np.array([DIRECT, A * (WITHIN + CONTEXTUAL)])
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    sd = np.sqrt(((WITHIN + CONTEXTUAL) * SD_M) ** 2 + WITHIN**2 + SD_Y**2)
    means = np.cumsum([-0.3, DIRECT, A * (WITHIN + CONTEXTUAL)])
    return np.diff(special.expit(means[:, None] + sd * nodes) @ weights / weights.sum())


def covers(design, groups, size, rng):
    terms = {"three-level": "(1 | g/c)", "covariate": "x + (1 | g)"}.get(design, "(1 | g)")
    model = mlpath.PathModel.from_formula(
        [f"m ~ w + {terms}", f"y ~ m + w + {terms}"],
        draw(design, groups, size, rng),
        family={"y": "logit"} if design == "logit" else None,
    )
    table = model.fit().effects("w", "y").loc[["direct", "indirect"]]
    if np.isinf(table["se"]).any():
        return [np.nan, np.nan]
    return ((table["lower"] <= truth(design)) & (truth(design) <= table["upper"])).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=DESIGNS)
    parser.add_argument("--groups", type=int, nargs="*", default=[20, 50])
    parser.add_argument("--sizes", type=int, nargs="*", default=[5, 20])
    parser.add_argument("--samples", type=int, default=1000)
    args = parser.parse_args()
    for design, groups, size in itertools.product(args.designs, args.groups, args.sizes):
        rng = np.random.default_rng([DESIGNS.index(design), groups, size])
        found = np.array([covers(design, groups, size, rng) for _ in range(args.samples)], float)
        direct, indirect = 100 * np.nanmean(found, axis=0)
        unbounded = 100 * np.isnan(found[:, 0]).mean()
        print(
            f"| {design} | {groups} × {size} | {direct:.1f} | {indirect:.1f} | {unbounded:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
