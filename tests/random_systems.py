"""Random multilevel systems, and their true effects by brute force.

Nothing here comes from the library. A system is simulated, typed as a user would type it, and then
simulated again on the same random numbers with its cause set. A feature joins by adding a choice
to `draw_system` and a few lines to `simulate` and `typed`.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

RUN_IN = 25
GROUPS_IN_A_SITE = 10


@dataclass
class Equation:
    """`paths` are by product of names, such as ("m", "w"); `random` lists those that vary.

    `latent` and `observed` are the paths of other variables' group means.
    """

    family: str
    intercept: float
    paths: dict = field(default_factory=dict)
    random: list = field(default_factory=list)
    latent: dict = field(default_factory=dict)
    observed: dict = field(default_factory=dict)


@dataclass
class System:
    """w and v are exogenous among groups, x at level 1. Any z is a group's outcome.

    `seen` is the share of the rows that are observed, which makes the groups' sizes unequal.
    """

    levels: str
    size: int
    treated: float | None
    binary_x: bool
    center: str | None
    equations: dict
    lagged: bool
    cause: str = "w"
    outcome: str = "y"
    options: dict = field(default_factory=dict)
    seen: float = 1.0


def draw_system(seed):
    rng = np.random.default_rng(seed)

    def chance(p):
        return rng.random() < p

    def pick(*options):
        return options[rng.integers(len(options))]

    def path(size=0.45):
        return round(rng.choice([-1, 1, 1]) * size * rng.uniform(0.5, 1.3), 2)

    lagged = chance(0.25)
    center = pick(None, None, "group", "grand")
    observed = not lagged and chance(0.25)
    mediators = pick(["m"], ["m"], ["m"], ["m", "n"])
    team = None if lagged else pick(None, None, None, "before", "after")
    equations = {}
    if team == "before":
        equations["z"] = Equation(
            "group", 0.2, {("w",): path()}, observed={"x": path()} if observed else {}
        )
    for name in [*mediators, "y"]:
        families = ["gaussian"] * 6 + ["logit", "probit"] + ["poisson"] * (not lagged)
        family = pick(*families)
        small = 0.5 if family == "poisson" else 1
        earlier = [m for m in mediators if m in equations and (name == "y" or chance(0.5))]
        equation = Equation(family, round(rng.uniform(-0.5, 0.5), 2))
        for predictor in ["x", "w", *earlier, *(["z"] if team == "before" and chance(0.7) else [])]:
            counted = predictor in equations and equations[predictor].family == "poisson"
            equation.paths[predictor,] = path(0.45 * small * (0.3 if counted else 1))
        for predictor in ["x", *earlier]:
            means = equation.observed if observed else equation.latent
            if observed or chance(0.7):
                means[predictor] = path(
                    0.35
                    * small
                    * (0.4 if predictor != "x" and equations[predictor].family == "poisson" else 1)
                )
            if family == "gaussian" and not lagged and chance(0.25):
                equation.random.append((predictor,))
        products = [("x", "w"), ("x", "v"), *((m, other) for m in earlier for other in "wvx")]
        if not lagged and family != "poisson" and chance(0.5):
            first, second = pick(*products)
            if first == "x" or equations[first].family != "poisson":
                equation.paths[first, second] = path(0.3)
                equation.paths.setdefault((second,), path(0.3))
        if lagged:
            for predictor in [name, "x", *earlier]:
                if chance(0.6) or predictor == name == "y":
                    equation.paths[f"lag({predictor})",] = abs(path(0.3))
        equations[name] = equation
    if team == "after":
        equations["z"] = Equation(
            "group", 0.2, {("w",): path()}, observed={"m": path(), "x": path()}
        )
    system = System(
        levels=pick("two", "two", "two", "nested", "crossed"),
        size=pick(6, 8, 12),
        treated=pick(None, 0.5, 0.2, 0.8),
        binary_x=chance(0.3),
        center=center,
        equations=equations,
        lagged=lagged,
    )
    system.cause = pick("w", "w", "x", "x", *(["m"] if chance(0.3) else []))
    system.outcome = "z" if team == "after" and system.cause != "m" and chance(0.7) else "y"
    if system.cause == "x" and lagged:
        system.options["lag"] = pick(0, 1, 2, "long-run")
    elif system.cause == "x" and not system.binary_x and chance(0.35):
        system.options["level"] = "between"
    if any("v" in product for e in equations.values() for product in e.paths) and chance(0.5):
        system.options["at"] = {"v": 1.0}
    if system.cause == "x" and system.outcome == "z" and system.binary_x:
        system.cause = "w"
    # Observed means would differ between the whole groups of the truth and the rows that are seen.
    if not (lagged or observed or team == "after" or center == "group"):
        system.seen = pick(1.0, 0.7)
    if not lagged and center != "group" and equations["m"].family == "gaussian" and chance(0.15):
        equations["y"].paths["m", "m"] = -0.08
    return system


def draw_predictors(system, groups, rows, rng):
    w = rng.normal(size=(groups, 1))
    if system.treated is not None:
        w = 1.0 * (rng.random((groups, 1)) < system.treated)
    mean = 0.7 * rng.normal(size=(groups, 1)) + 0.5
    x = mean + rng.normal(size=(groups, rows))
    if system.binary_x:
        x, mean = 1.0 * (x > 0.5), special.ndtr(mean - 0.5)
    return {"w": w, "v": rng.normal(size=(groups, 1)), "x": x, "latent_mean(x)": mean}


def draw_noise(system, groups, rows, rng, items=None):
    """With `items`, the crossed factor has that many levels; otherwise a new one in every row."""
    noise = {}
    shared = rng.normal(size=(groups, 1))
    for name, equation in system.equations.items():
        small = 0.5 if equation.family == "poisson" else 1
        level = 0.6 * rng.normal(size=(groups, 1))
        if system.levels == "nested" and equation.family != "group":
            sites = 0.4 * rng.normal(size=(-(-groups // GROUPS_IN_A_SITE), 1))
            noise[name, "other"] = small * np.repeat(sites, GROUPS_IN_A_SITE, axis=0)[:groups]
        elif system.levels == "crossed" and name == "y":
            effects = (
                rng.normal(size=(groups, rows))
                if items is None
                else rng.normal(size=items.max() + 1)[items]
            )
            noise[name, "other"] = 0.3 * small * effects
        noise[name, "level"], noise[name, "error"] = small * level, rng.normal(size=(groups, rows))
        for product in equation.random:
            noise[name, product] = 0.2 * shared + 0.2 * rng.normal(size=(groups, 1))
    return noise


def simulate(system, predictors, noise, *, fixed=None, held=None):
    """All variables as (groups, rows), and their means as "latent_mean(m)" and "group_mean(m)".

    `fixed` gives, by outcome, a function that may replace its values. With `held`, the groups'
    means and outcomes are those of that earlier simulation.
    """
    values = dict(predictors)
    values["group_mean(x)"] = values["x"].mean(axis=1, keepdims=True)

    def keep(name):
        values[name] = held[name] if held else values[name]

    keep("group_mean(x)")
    for name, equation in system.equations.items():
        if equation.family == "group":
            values[name] = _predictor(system, name, values, noise) + noise[name, "level"]
            keep(name)
        else:
            eta = _predictor(system, name, values, noise)
            level = noise[name, "level"] + noise.get((name, "other"), 0)
            own_lag = equation.paths.get((f"lag({name})",), 0)
            outcome = np.zeros(noise[name, "error"].shape)
            replace = (fixed or {}).get(name, lambda row, value: value)
            for row in range(outcome.shape[1]):
                total = (eta + level)[:, row] + own_lag * outcome[:, row - 1] * (row > 0)
                outcome[:, row] = replace(
                    row, _outcome(equation.family, total, noise[name, "error"][:, row])
                )
            values[name] = outcome
            values[f"expected({name})"] = _mean(
                equation.family, eta + level + own_lag * _lag(outcome)
            )
            values[f"group_mean({name})"] = outcome.mean(axis=1, keepdims=True)
            values[f"latent_mean({name})"] = (
                _latent_mean(system, name, values, noise) + noise[name, "level"]
            )
            keep(f"group_mean({name})")
            keep(f"latent_mean({name})")
    return values


def _lag(values):
    return np.hstack([0 * values[:, :1], values[:, :-1]])


def _predictor(system, name, values, noise):
    equation, total = system.equations[name], 0 * values["x"][:, : None if name != "z" else 1]
    for product, path in equation.paths.items():
        if product != (f"lag({name})",):
            columns = [_lag(values[p[4:-1]]) if p.startswith("lag") else values[p] for p in product]
            # Users who centre within groups mean the product of two deviations.
            if system.center == "group" and set(product) <= set("xmn") and len(product) == 2:
                columns = [values[p] - values[f"group_mean({p})"] for p in product]
            total = total + (path + noise.get((name, product), 0)) * np.prod(
                np.broadcast_arrays(*columns), axis=0
            )
    return total + _contextual(equation, values)


def _contextual(equation, values):
    total = equation.intercept
    for kind, paths in (("latent", equation.latent), ("group", equation.observed)):
        total = total + sum(path * values[f"{kind}_mean({other})"] for other, path in paths.items())
    return total


def _latent_mean(system, name, values, noise):
    """The linear predictor's mean in a group of unlimited size, as far as it is a line."""
    equation = system.equations[name]
    total = _contextual(equation, values)
    for product, path in equation.paths.items():
        names = [p[4:-1] if p.startswith("lag") else p for p in product]
        if name in names or sum(p in "xmn" for p in names) > 1:
            continue
        if any(p in "mn" and system.equations[p].family != "gaussian" for p in names):
            continue
        means = [values.get(f"latent_mean({p})", values[p]) for p in names]
        total = total + (path + noise.get((name, product), 0)) * np.prod(means, axis=0)
    return total


def _outcome(family, eta, error):
    if family == "gaussian":
        return eta + error
    chance = special.ndtr(error)
    if family != "poisson":
        return 1.0 * (chance > 1 - _mean(family, eta))
    count, rate = np.zeros(len(eta)), np.exp(eta)
    mass = below = np.exp(-rate)
    for k in range(1, int(rate.max() + 8 * np.sqrt(rate.max()) + 8)):
        count += chance > below
        mass = mass * rate / k
        below = below + mass
    return count


def _mean(family, eta):
    links = {"logit": special.expit, "probit": special.ndtr, "poisson": np.exp}
    return links[family](eta) if family in links else eta


def sample(system, groups, seed):
    """The data that a user would have, and the predictors behind them."""
    rng = np.random.default_rng([seed, 1])
    rows = system.size + RUN_IN * system.lagged
    predictors = draw_predictors(system, groups, rows, rng)
    items = rng.integers(40, size=(groups, rows))
    values = simulate(system, predictors, draw_noise(system, groups, rows, rng, items))
    g, t = np.indices((groups, rows))
    columns = {"g": g, "t": t, "item": items, "site": g // GROUPS_IN_A_SITE}
    columns |= {name: values[name] for name in ("w", "v", "x", *system.equations)}
    seen = {n: np.broadcast_to(c, g.shape)[:, -system.size :].ravel() for n, c in columns.items()}
    return pd.DataFrame(seen)[rng.random(groups * system.size) < system.seen], predictors


def typed(system):
    """The arguments of `from_formula`, less the data."""
    formula, between, family = [], [], {}
    for name, equation in system.equations.items():
        terms = [":".join(product).replace("m:m", "I(m**2)") for product in equation.paths]
        terms += [f"group_mean({other})" for other in equation.observed]
        if equation.family == "group":
            between.append(f"{name} ~ {' + '.join(terms)}")
            continue
        terms.append(f"({' + '.join(['1', *(p[0] for p in equation.random)])} | g)")
        if system.levels == "nested" or (system.levels == "crossed" and name == "y"):
            terms.append("(1 | site)" if system.levels == "nested" else "(1 | item)")
        formula.append(f"{name} ~ {' + '.join(terms)}")
        family[name] = equation.family
    options = {"formula": formula, "between": between, "family": family, "center": system.center}
    if any(set(e.observed) - {"x"} for e in system.equations.values() if e.family != "group"):
        options["path_cov"] = "by_equation"
    return options | {"groups": "g", "time": "t" if system.lagged else None}


def true_effects(system, predictors, seed, copies=25):
    """The direct and the total effect, each with its Monte Carlo error."""
    rng, cause, outcome = np.random.default_rng([seed, 2]), system.cause, system.outcome
    whole_group = cause == "w" or outcome == "z" or system.options.get("level") == "between"
    lag = system.options.get("lag", 0)
    predictors = {name: np.tile(each, (copies, 1)) for name, each in predictors.items()}
    if lag == "long-run":
        predictors["x"] = np.hstack([predictors["x"], predictors["x"][:, :RUN_IN]])
    for name, value in system.options.get("at", {}).items():
        predictors[name] = np.full_like(predictors[name], value)
    groups, rows = predictors["x"].shape
    noise = draw_noise(system, groups, rows, rng)
    factual = simulate(system, predictors, noise)
    row = rows - 1 - (RUN_IN if lag == "long-run" else lag)
    changed = slice(None) if whole_group else slice(row, row + 1)
    read = slice(row, None) if lag == "long-run" else slice(-1, None)
    binary = np.isin(factual[cause], (0, 1)).all()

    def setting(new):
        values = factual[cause].copy()
        values[:, changed] = new if binary else values[:, changed] + new
        return values

    def world(new, mediators=None):
        given, fixed = dict(predictors), {}
        if cause in given:
            given[cause] = setting(new)
            given["latent_mean(x)"] = given["latent_mean(x)"] + new * (cause == "x" and whole_group)
        else:
            fixed[cause] = lambda t, value: setting(new)[:, t] if t == row else value
        values = simulate(system, given, noise, fixed=fixed, held=None if whole_group else factual)
        if mediators is None:
            return values
        # Only the last equation sees the new value; what it reads of the others stays as it was.
        kept = {
            k: v
            for k, v in mediators.items()
            if k.strip(")").split("(")[-1] not in (cause, outcome)
        }
        last = System(**vars(system) | {"equations": {outcome: system.equations[outcome]}})
        inputs = {k: v for k, v in values.items() if k.strip(")").split("(")[-1] != outcome} | kept
        return _last_equation(last, inputs, noise)

    def mean(values):
        each = values.get(f"expected({outcome})", values[outcome])
        return each.mean(axis=1) if whole_group and not system.lagged else each[:, read].sum(axis=1)

    before = world(0)
    changes = {
        "direct": mean(world(1, before)) - mean(before),
        "total": mean(world(1)) - mean(before),
    }
    return {name: (each.mean(), each.std() / np.sqrt(groups)) for name, each in changes.items()}


def _last_equation(system, values, noise):
    ((name, equation),) = system.equations.items()
    eta = (
        _predictor(system, name, values, noise)
        + noise[name, "level"]
        + noise.get((name, "other"), 0)
    )
    if equation.family == "group":
        return {name: eta}
    outcome, own_lag = np.zeros(eta.shape), equation.paths.get((f"lag({name})",), 0)
    for row in range(eta.shape[1]):
        eta[:, row] += own_lag * outcome[:, row - 1] * (row > 0)
        outcome[:, row] = _outcome(equation.family, eta[:, row], noise[name, "error"][:, row])
    return {name: outcome, f"expected({name})": _mean(equation.family, eta)}
