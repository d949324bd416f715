"""Compare effects() with brute force on random systems.

python -m benchmarks.random_systems [--first 0] [--count 500] [--groups 1000]
"""

import argparse
import time

import numpy as np

import mlpath
from tests import random_systems


def compare(seed, groups):
    """The direct and total effects' errors, in standard errors; or the refusal."""
    system = random_systems.draw_system(seed)
    data, predictors = random_systems.sample(system, groups, seed)
    try:
        result = mlpath.PathModel.from_formula(data=data, **random_systems.typed(system)).fit()
        table = result.effects(system.cause, system.outcome, **system.options)
    except (mlpath.FormulaError, mlpath.DataError) as refusal:
        return str(refusal)
    truth = random_systems.true_effects(system, predictors, seed, copies=10)
    return {
        row: (table.loc[row, "estimate"] - value) / max(np.hypot(table.loc[row, "se"], error), 1e-9)
        for row, (value, error) in truth.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--groups", type=int, default=800)
    args = parser.parse_args()
    scores, refused = [], 0
    for seed in range(args.first, args.first + args.count):
        start, found = time.process_time(), compare(seed, args.groups)
        seconds = time.process_time() - start
        if isinstance(found, str):
            refused += 1
            print(f"{seed}: refused: {found}", flush=True)
            continue
        scores.append(list(found.values()))
        if np.abs(scores[-1]).max() > 3 or seconds > 20:
            print(f"{seed}: {np.round(scores[-1], 1)} standard errors, {seconds:.0f} s", flush=True)
    sizes = np.abs(scores)
    print(f"{args.count} systems, {refused} refused. Of the direct and the total effects:")
    print(f"  within 1.96 standard errors: {np.mean(sizes < 1.96, axis=0).round(3)}")
    print(f"  beyond 4: {np.sum(sizes > 4, axis=0)}; the largest {sizes.max(axis=0).round(1)}")


if __name__ == "__main__":
    main()
