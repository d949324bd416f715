"""How often tests reject a group-level predictor that has no effect, with few small groups.

Run as ``python -m benchmarks.group_level [design ...] [--groups 20 50] [--samples 2000]``.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import mlpath
from benchmarks.calibration import FORMULA, Cell

SIZE = 5


def system(groups, rng, centred=True, **options):
    """The mediation model of `calibration`, in which q moderates nothing."""
    cell = Cell(groups, SIZE, centred)
    data = cell.draw(rng)
    data["q"] = rng.normal(size=groups)[data["g"]]
    return cell.model(data, ["m ~ x * q + z + (x | g)", FORMULA[1]]), options


def rows(groups, rng, size=SIZE):
    """Groups of unequal size, with a group-level q and w, a level-1 x and a group effect u."""
    g = np.repeat(np.arange(groups), rng.integers(size // 2, size * 3 // 2 + 2, size=groups))
    q, w, u = rng.normal(size=(3, groups))[:, g]
    x, e = rng.normal(size=(2, len(g)))
    return pd.DataFrame({"g": g, "q": q, "w": w, "u": u, "x": x, "e": e})


def slopes(groups, rng, **options):
    data = rows(groups, rng)
    data["y"] = data.eval("0.7 * u + 0.5 * w + e") + rng.normal(0.5, 0.5, groups)[data.g] * data.x
    return mlpath.PathModel.from_formula("y ~ x * q + w + (x | g)", data), options


def nested(groups, rng):
    """Mediation among pupils in about three classes of each group."""
    data = rows(groups, rng, 12)
    data["c"] = rng.integers(3, size=len(data))
    rooms = rng.normal(0, 0.5, (2, groups, 3))[:, data.g, data.c]
    a, b, u = rng.normal(0, 0.4, (3, groups))[:, data.g]
    data["m"] = 0.7 * data.u + rooms[0] + (0.5 + a) * data.x + data.e
    data["y"] = 2 * u + rooms[1] + (0.5 + b) * data.m + rng.normal(size=len(data))
    formula = ["m ~ x * q + (x | g) + (1 | g:c)", "y ~ m + x + (m | g) + (1 | g:c)"]
    return mlpath.PathModel.from_formula(formula, data), {}


def crossed(groups, rng):
    data = rows(groups, rng)
    data["h"] = rng.integers(15, size=len(data))
    data["y"] = data.eval("0.7 * u + 0.5 * w + 0.5 * x + e") + rng.normal(0, 0.7, 15)[data.h]
    return mlpath.PathModel.from_formula("y ~ x + q + w + (1 | g) + (1 | h)", data), {}


def discrete(groups, rng, family, size):
    data = rows(groups, rng, size)
    eta = data.eval("u + 0.5 * w + 0.5 * x")
    binary = (eta + rng.logistic(size=len(data)) > 0).astype(int)
    data["y"] = binary if family == "logit" else rng.poisson(np.exp(0.6 * eta))
    return mlpath.PathModel.from_formula("y ~ x + q + w + (1 | g)", data, family={"y": family}), {}


DESIGNS = {
    "system": system,
    "system-raw": lambda groups, rng: system(groups, rng, centred=False),
    "system-ml": lambda groups, rng: system(groups, rng, reml=False),
    "one-equation": slopes,
    "one-equation-ml": lambda groups, rng: slopes(groups, rng, reml=False),
    "nested": nested,
    "crossed": crossed,
    "logit-5": lambda groups, rng: discrete(groups, rng, "logit", SIZE),
    "logit-20": lambda groups, rng: discrete(groups, rng, "logit", 20),
    "poisson": lambda groups, rng: discrete(groups, rng, "poisson", SIZE),
}


def rejections(design, groups, rng, rules):
    """Whether each rule rejects each of q's coefficients, in one sample."""
    try:
        model, options = DESIGNS[design](groups, rng)
        pvalues = {ddf: model.fit(ddf=ddf, **options).pvalues for ddf in rules}
    except mlpath.DataError:
        # A small binary sample can be separated.
        return {}
    return {
        f"{ddf or 'default'}: {name}": p < 0.05
        for ddf, each in pvalues.items()
        for name, p in each.filter(like="q").items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--groups", type=int, nargs="+", default=[20, 50])
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--also", nargs="*", default=[], help="other ddf rules")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for design in args.designs:
        for groups in args.groups:
            rng, rules = np.random.default_rng(groups), (None, *args.also)
            found = [rejections(design, groups, rng, rules) for _ in range(args.samples)]
            rates = 100 * pd.DataFrame(found, dtype=float).mean()
            print(design, groups, rates.round(1).to_dict(), flush=True)


if __name__ == "__main__":
    main()
