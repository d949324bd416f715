"""Each equation's table of coefficients."""

import numpy as np

from mlpath.arrays import Array
from mlpath.fitting import Fit
from mlpath.inference.contrasts import t_test
from mlpath.report.document import Table, fixed, number, probability


def equation_tables(fit: Fit) -> list[Table]:
    means, equations = averages(fit), dict.fromkeys(r.equation for r in fit.design.layout.params)
    return [_equation_table(fit, k, means) for k in equations]


def averages(fit: Fit) -> dict[int, tuple[str, Array]]:
    """Each moderated coefficient's mean over groups, as a label and a contrast of γ.

    The key is the place of the coefficient's first γ.
    """
    layout = fit.design.layout
    coefficients, owners, columns = fit.between_design(layout.groups)
    means, found = columns.mean(axis=1), {}
    centred = np.abs(means) < 1e-9 * np.abs(columns).max(axis=1)
    for row, regressor in enumerate(coefficients):
        own = np.flatnonzero(owners == row)
        if any(layout.params[place].between and not centred[place] for place in own):
            found[int(own[0])] = (f"{regressor.name} (average)", means * (owners == row))
    return found


def _equation_table(fit: Fit, k: int, means: dict[int, tuple[str, Array]]) -> Table:
    layout, use_t = fit.design.layout, fit.freedom.rule != "normal"
    outcome = layout.outcomes[k]
    identity, named = np.eye(len(layout.params)), []
    for place in layout.params_of(k):
        named += [means[place]] if place in means else []
        regressor = layout.params[place]
        below = any(layout.params[first].key[:2] == regressor.key[:2] for first in means)
        named.append(("  " * below + regressor.name, identity[place]))
    contrasts = np.array([contrast for _, contrast in named])
    test = t_test(fit, contrasts)
    columns = {
        "estimate": map(number, test.estimate),
        "se": (number(se) if se else "fixed" for se in test.se),
        "t" if use_t else "z": (fixed(value, 2) for value in test.statistic),
        "df": (fixed(value, 1) for value in test.df),
        "p": map(probability, test.pvalue),
    }
    if not use_t:
        del columns["df"]
    if ratio := outcome.family.ratio:
        columns[ratio] = map(number, np.exp(np.minimum(test.estimate, 700)))
    rows = list(zip((name for name, _ in named), *columns.values(), strict=True))
    kind = "Group-level equation" if outcome.group_level else "Equation"
    link = "".join(f" ({tag})" for tag in outcome.family.tags)
    return Table(f"{kind} for {outcome.name}{link}", ["", *columns], rows)
