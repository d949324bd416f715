"""Predictors that run with time, which centring within groups would tie to dropping out."""

import numpy as np
import pandas as pd

from mlpath.data.panel import since_first
from mlpath.data.sample import Sources
from mlpath.design.record import Design
from mlpath.errors import FormulaError

# The correlation with time, within groups, above which a column is time under another name.
_RUNS_WITH_TIME = 0.95


def refuse_centred_trends(design: Design, sources: Sources) -> None:
    """A group's mean age says when it dropped out, and its raw age says which cohort it is in.

    So neither is a safe default where groups are followed for different lengths of time.
    """
    specification, groups = design.specification, design.rows.groups
    if specification.center != "group" or specification.time is None:
        return
    column = sources.by_row(sources.variable(specification.time))
    waves = design.rows.taken(pd.factorize(column, sort=True)[0]).astype(float)
    follow_up = groups.means(since_first(waves, groups.codes, len(groups)))
    if (waves < 0).any() or np.ptp(follow_up) < 1e-9:
        return
    waves -= groups.means(waves)[groups.codes]
    centred = (
        r for r in design.layout.coefficients if r.centring == "group" and len(r.within) == 1
    )
    for piece in dict.fromkeys(r.within[0] for r in centred):
        expression = design.expression_of(piece)
        if not expression.bare or expression.lagged or piece in design.layout.dummies:
            continue
        values = design.columns.product((piece,)) - design.centres.by_group[piece,][groups.codes]
        if abs(values @ waves) > _RUNS_WITH_TIME * np.linalg.norm(values) * np.linalg.norm(waves):
            raise FormulaError(
                f"'{piece}' runs with time, and the groups are followed for different lengths of "
                "it. Centred within groups, its path would be biased if they drop out because of "
                f"the outcome. Leave it out of a dict for `center`, and add initial({piece}, 0) to "
                f"keep cohorts apart; or name it in the dict, as in center={{{piece!r}: 'group'}}, "
                "to centre it all the same."
            )
