"""How often the optimiser reaches the best optimum that many starts can find.

Run as ``python -m benchmarks.hard_problems [count]``.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import mlpath
from benchmarks.peers import Case, fit_mixedlm, fit_statsmodels
from mlpath.fitting.kernels import likelihood_of
from mlpath.optimise.newton import minimise, newton

CLOSE = 1e-4


def hard_problem(seed):
    """1 to 3 equations, 15 to 120 groups of 1 to 120 rows and up to 12 random coefficients.

    τ has any rank from zero up, some predictors are rare dummies, and units and origins are wild.
    """
    rng = np.random.default_rng([7, seed])
    groups = round(np.exp(rng.uniform(np.log(15), np.log(120))))
    sizes = rng.integers(1, rng.choice([6, 15, 40, 120]), groups, endpoint=True)
    g = np.repeat(np.arange(groups), sizes)
    columns = {}
    for name in ["x1", "x2", "x3"][: rng.integers(1, 4)]:
        if rng.random() < 0.3:
            columns[name] = (rng.random(len(g)) < rng.choice([0.03, 0.1, 0.5])).astype(float)
            columns[name][rng.choice(len(g), 3, replace=False)] = 1
        else:
            columns[name] = (
                rng.normal(size=len(g)) + rng.uniform(0, 1.5) * rng.normal(size=groups)[g]
            )
    outcomes = ["y1", "y2", "y3"][: rng.integers(1, 4)]
    paths = {y: [*columns, *outcomes[:k]] for k, y in enumerate(outcomes)}
    every = [(y, x) for y in outcomes for x in paths[y]]
    chosen = rng.permutation(len(every))[: rng.integers(0, 13 - len(outcomes))]
    random = [(y, "1") for y in outcomes] + [every[place] for place in chosen]
    rank = rng.integers(0, len(random), endpoint=True)
    root = rng.normal(size=(len(random), rank)) * np.exp(rng.normal(-1, 0.8, (len(random), 1)))
    effects = dict(
        zip(random, root @ rng.normal(size=(rank, groups)) / np.sqrt(max(rank, 1)), strict=True)
    )
    for y in outcomes:
        values = rng.normal(size=len(g))
        for x in ["1", *paths[y]]:
            slope = rng.normal(0, 0.5) + effects.get((y, x), np.zeros(groups))[g]
            values += slope * columns.get(x, 1)
        columns[y] = values
    for name, values in columns.items():
        origin = rng.choice([0, 0, 10, 2000])
        columns[name] = (values + origin) * 10.0 ** rng.choice([0, 0, -4, -2, 2, 5])
    bars = {y: " + ".join(x for outcome, x in random if outcome == y) for y in outcomes}
    formula = [f"{y} ~ {' + '.join(paths[y])} + ({bars[y]} | g)" for y in outcomes]
    return Case(formula, pd.DataFrame({"g": g, **columns}))


def damped_newton(point, coordinates, iteration):
    """Newton steps without the first scoring steps, which could leave the start's basin."""
    return newton(point, coordinates, np.inf)


def best_of_starts(model, starts, seed):
    """The highest REML log-likelihood from random starting values of every size and rank."""
    rng, design = np.random.default_rng([8, seed]), model.design
    likelihood = likelihood_of(design, True, None)
    space, size, deviances = likelihood.space, sum(likelihood.space.sizes), []
    errors = space.psi(likelihood.start())
    for _ in range(starts):
        root = rng.normal(size=(size, rng.integers(1, size + 1))) * np.exp(rng.normal(-1.5, 1.2))
        start = space.pack(root @ root.T, errors * np.exp(rng.normal(0, 0.3, len(errors))))
        deviances.append(minimise(likelihood, damped_newton, start=start).trace[-1])
    return design.problem.scaling.loglike(min(deviances), reml=True)


def peer_loglikes(problem):
    """Each installed Python peer's log-likelihood on a one-equation problem; NaN if it fails."""
    peers = {
        "statsmodels": lambda: fit_statsmodels(problem).llf,
        "mixedlm": lambda: -fit_mixedlm(problem).deviance / 2,
    }
    found = {}
    for name, peer in peers.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                found[name] = peer()
            except ImportError:
                continue
            except (ValueError, ArithmeticError, RuntimeError):
                found[name] = np.nan
    return found


def attempt(seed, starts, peers=False):
    problem = hard_problem(seed)
    model = mlpath.PathModel.from_formula(problem.formula, problem.data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        result = model.fit()
    best = max(result.llf, best_of_starts(model, starts, seed))
    others = peer_loglikes(problem) if peers and len(problem.formula) == 1 else {}
    return {
        "equations": len(problem.formula),
        "random": len(result.cov_re),
        "groups": problem.data["g"].nunique(),
        "converged": result.converged,
        "finite": bool(np.isfinite([result.bse, result.pvalues]).all()),
        "singular": result.singular,
        "iterations": len(result.llf_trace) - 1,
        "mlpath": best - result.llf,
    } | {name: best - llf for name, llf in others.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.count)
    table = pd.DataFrame([attempt(seed, args.starts, not args.no_peers) for seed in seeds], seeds)
    print(f"Of {len(table)} problems:")
    for column in ("converged", "finite", "singular"):
        print(f"  {column}: {table[column].sum()}")
    print(f"  within {CLOSE} of the best: {(table['mlpath'] < CLOSE).sum()}")
    print(
        f"  iterations: median {table['iterations'].median():g}, most {table['iterations'].max()}"
    )
    single = table[table["equations"] == 1]
    print(f"Of the {len(single)} with one equation, within {CLOSE} of the best:")
    for name in ("mlpath", "mixedlm", "statsmodels"):
        if name in single:
            higher = (single[name] < -CLOSE).sum()
            print(f"  {name}: {(single[name].abs() < CLOSE).sum()} ({higher} report more)")
    print(table[~table["converged"] | ~table["finite"] | (table["mlpath"] >= CLOSE)].to_string())


if __name__ == "__main__":
    main()
