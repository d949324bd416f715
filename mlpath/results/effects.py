"""Direct, indirect and total effects, and other ways to read the paths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlpath.effects.contextual import contextual_effects
from mlpath.effects.estimand import COLUMNS, tabulate
from mlpath.effects.questions import EffectSet, effect_set, group_effects, questions_of
from mlpath.effects.standardised import standard_units
from mlpath.errors import FormulaError, require_choice
from mlpath.fitting import Fit
from mlpath.fitting.draws import Seed
from mlpath.formula.names import find
from mlpath.prediction.transitions import event_probabilities
from mlpath.report.effects import EffectsTable, effects_table
from mlpath.results.base import ResultsBase, require_alpha
from mlpath.specification import needs
from mlpath.specification.needs import Need


class Effects(ResultsBase):
    def effects(
        self,
        x: str,
        y: str,
        at: Mapping[str, Any] | None = None,
        level: str = "within",
        *,
        contrast: Sequence[Any] | None = None,
        lag: int | str | Sequence[int | str] | None = None,
        alpha: float = 0.05,
        seed: Seed = 0,
    ) -> EffectsTable:
        """Split the effect of `x` on `y` by route.

        The total is the change in the mean of `y` when `x` is set, in the population that the fit
        describes. Routes switch to the new value one after another, the direct one first, so that
        they add up. With one mediator they are the pure direct and the total indirect effect.

        Parameters
        ----------
        x : str
            The cause: a variable, a term, a lag, a factor or one of a factor's columns.
        y : str
            An outcome at either level, or a coefficient such as ``"ses->ach"``.
        at : dict, optional
            A value, or a list of values, for each moderator to fix. Others are averaged over.
        level : {"within", "between", "fitted"}
            Change `x` for one individual, or for everybody in a group. A group-level cause or
            outcome has only the second. Either refits the model if it lacks terms that the
            question needs, and ``"fitted"`` takes the paths as they are.
        contrast : pair, optional
            The values that `x` changes from and to. By default it rises by one, and a factor
            changes from its reference level to each other level.
        lag : int, "long-run" or a list of them, optional
            The steps between one row's `x` and the row whose `y` is read, or the sum over all
            steps. By default, the same row. A cause that is set for a whole group lasts, so its
            effect is always the long-run one.
        alpha : float
            One minus the intervals' confidence level.
        seed : int or Generator
            For the simulated intervals. The default gives the same numbers on every call.

        Returns
        -------
        EffectsTable
            A DataFrame with the rows `direct`, each route (``x->m->y``), `indirect` and `total`,
            under an outer level for each list and for a factor with more than two levels. The
            columns are `estimate`, `se` (delta method), `lower`, `upper` and `pvalue` (simulated),
            and `sd`, the effect's spread across groups. It prints with its `question`, the `paths`
            that it multiplied and any terms that it `added`.

        See Also
        --------
        compare_effects, group_effects, contextual_effects, plot_effects

        References
        ----------
        Bauer, Preacher and Gil (2006), *Psychological Methods* 11, 142-163.
        Preacher, Zyphur and Zhang (2010), *Psychological Methods* 15, 209-233.
        Pituch and Stapleton (2012), *Sociological Methods & Research* 41, 630-670.

        Examples
        --------
        >>> result.effects("minority", "mathach")[["estimate", "se"]].round(2)
                                estimate    se
        effect
        direct                     -2.92  0.25
        minority->ses->mathach     -0.59  0.09
        indirect                   -0.59  0.09
        total                      -3.51  0.28

        In public and in Catholic schools:

        >>> table = result.effects("minority", "mathach", at={"sector": [0, 1]})
        >>> table["estimate"].xs("indirect", level=-1).round(2)
        sector
        0   -0.78
        1   -0.35
        Name: estimate, dtype: float64
        """
        effects = effect_set(self._fit, x, y, at, level, contrast, lag, seed)
        return effect_table(self._fit, effects, alpha, seed)

    def compare_effects(
        self,
        x: str,
        y: str,
        at: Mapping[str, Any] | None = None,
        level: str = "within",
        *,
        contrast: Sequence[Any] | None = None,
        lag: int | str | Sequence[int | str] | None = None,
        alpha: float = 0.05,
        seed: Seed = 0,
    ) -> EffectsTable:
        """Test differences between effects; the arguments are those of `effects`.

        Returns
        -------
        EffectsTable
            If `at` or `lag` lists values, or a factor has several contrasts, each effect's
            difference between every two of them. Otherwise, that between every two routes.

        See Also
        --------
        effects

        Examples
        --------
        >>> table = result.compare_effects("minority", "mathach", at={"sector": [0, 1]})
        >>> table["estimate"].xs("indirect", level=-1).round(2)
        difference
        sector=1 - sector=0    0.43
        Name: estimate, dtype: float64
        """
        effects = effect_set(self._fit, x, y, at, level, contrast, lag, seed)
        return effect_table(
            self._fit, effects, alpha, seed, "Differences in the effect", effects.differences()
        )

    def group_effects(
        self,
        x: str,
        y: str,
        *,
        level: str = "within",
        contrast: Sequence[Any] | None = None,
        lag: int | str | None = None,
    ) -> pd.DataFrame:
        """Estimate each group's own effects.

        Parameters
        ----------
        x, y, level, contrast, lag
            As in `effects`, for one change in `x` and one lag.

        Returns
        -------
        DataFrame
            By group, the posterior mean of each of the rows of `effects`.

        See Also
        --------
        effects, group_params

        Examples
        --------
        >>> result.group_effects("minority", "mathach").head(2).round(1)
                direct  minority->ses->mathach  indirect  total
        school
        1224      -4.1                    -1.1      -1.1   -5.2
        1288      -3.5                    -1.1      -1.1   -4.6
        """
        design = self._fit.design
        question, *others = questions_of(design, x, y, None, level, contrast, lag)[1].values()
        if others:
            raise FormulaError(
                "A group's own effect needs one change in the cause, and one lag. For a factor, "
                "name one of its columns or give `contrast`."
            )
        labels, values = group_effects(self._fit, question)
        return pd.DataFrame(values, design.groups.labels, labels)

    def contextual_effects(
        self, x: str, y: str, *, alpha: float = 0.05, seed: Seed = 0
    ) -> EffectsTable:
        """Set the direct path from `x` to `y` within groups beside the one between them.

        Both are on the scale of the linear predictor. If the equation holds ``group_mean(x)``,
        the second is read from its coefficient. Otherwise it comes from latent group means.

        Parameters
        ----------
        x, y, alpha, seed
            As in `effects`.

        Returns
        -------
        EffectsTable
            The rows `within`, `between` and `contextual`, which is their difference.

        See Also
        --------
        effects

        References
        ----------
        Preacher, Zyphur and Zhang (2010), *Psychological Methods* 15, 209-233.

        Examples
        --------
        >>> result.contextual_effects("ses", "mathach")[["estimate", "se"]].round(1)
                    estimate   se
        effect
        within           1.9  0.1
        between          4.8  0.5
        contextual       2.9  0.5
        """
        effects = contextual_effects(self._fit, x, y)
        table = effect_table(self._fit, effects, alpha, seed, compared=effects)
        table.attrs["question"] = (
            f"The path from {x} to {y} within the groups of '{self._layout.groups}', between them, "
            "and the difference."
        )
        return table

    def standardized(self, scale: str = "within", alpha: float = 0.05) -> pd.DataFrame:
        """Give the paths in standard deviations.

        Parameters
        ----------
        scale : {"within", "total"}
            The standard deviations of level-1 variables: pooled within groups, or over all rows.
            A group-level predictor's is over groups. A non-Gaussian outcome keeps its link's scale.
        alpha : float
            One minus the intervals' confidence level.

        Returns
        -------
        DataFrame
            As `coefficients`, without the intercepts. Standard deviations are taken as known.

        See Also
        --------
        coefficients

        Examples
        --------
        >>> result.standardized()["estimate"].round(2)
        minority->ses               -0.17
        Intercept->mathach~sector    0.13
        ses->mathach                 0.27
        ses->mathach~sector         -0.07
        minority->mathach           -0.16
        Name: estimate, dtype: float64
        """
        require_choice("scale", scale, ("within", "total"))
        table, units = self.coefficients(alpha), standard_units(self._fit.design, scale == "total")
        scaled = ["estimate", "se", "lower", "upper"]
        table[scaled] = table[scaled].mul(units, axis=0)
        return table[[bool(r.within or r.between) for r in self._layout.params]]

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Exponentiate the coefficients of logit equations, which hold within a group.

        Parameters
        ----------
        alpha : float
            One minus the intervals' confidence level.

        Returns
        -------
        DataFrame
            `odds_ratio`, `lower`, `upper` and `pvalue`.

        See Also
        --------
        coefficients, effects

        Examples
        --------
        >>> passed = students.assign(passed=students["mathach"] > 10)
        >>> logit = mlpath.PathModel.from_formula(
        ...     "passed ~ ses + (1 | school)", passed, family="logit"
        ... ).fit()
        >>> logit.odds_ratios().loc[["ses->passed"]].round(1)
                     odds_ratio  lower  upper  pvalue
        ses->passed         2.1    2.0    2.3     0.0
        """
        needs.ODDS_RATIOS.require(needs.traits(self._layout))
        logit = [self._layout.outcomes[r.equation].family.log_odds for r in self._layout.params]
        table = self.coefficients(alpha)[logit]
        ratios = np.exp(table[["estimate", "lower", "upper"]]).rename(
            columns={"estimate": "odds_ratio"}
        )
        return ratios.assign(pvalue=table["pvalue"])

    def transition_matrix(self, outcome: str | None = None, by_group: bool = False) -> pd.DataFrame:
        """Give a binary state's first-order Markov transition probabilities.

        Parameters
        ----------
        outcome : str, optional
            A binary outcome whose equation holds its own lag; needed if there are several.
        by_group : bool
            Use each group's empirical Bayes coefficients and rows, rather than averaging over all.

        Returns
        -------
        DataFrame
            The chance of each state (columns) after each state (rows); rows sum to one.

        See Also
        --------
        effects

        Examples
        --------
        Forty people, who each day leave their state with a chance of one in five:

        >>> import numpy as np
        >>> changes = np.random.default_rng(0).random((40, 30)) < 0.2
        >>> person, day = np.indices(changes.shape).reshape(2, -1)
        >>> diary = {"person": person, "day": day, "ill": changes.cumsum(axis=1).ravel() % 2}
        >>> panel = mlpath.PathModel.from_formula(
        ...     "ill ~ lag(ill) + (1 | person)", diary, time="day", family="logit"
        ... ).fit()
        >>> panel.transition_matrix().round(1)
        to      0    1
        from
        0     0.8  0.2
        1     0.2  0.8
        """
        design = self._fit.design
        places = {each.name: k for k, each in enumerate(design.layout.outcomes)}
        binary = [each.name for each in design.layout.outcomes if each.family.binary]
        needs.TRANSITIONS.require({Need.LAGGED_STATE: bool(binary)})
        if outcome is None and len(binary) > 1:
            raise FormulaError("Name the binary outcome whose transitions are meant.")
        k = find(binary[0] if outcome is None else outcome, places, "outcome")
        chances = event_probabilities(self._fit, k, by_group).ravel()
        states = pd.Index(design.events.get(design.layout.outcomes[k].name, [0, 1]))
        index = states.rename("from")
        if by_group:
            labels = design.groups.labels.to_flat_index().rename(design.layout.groups)
            index = pd.MultiIndex.from_product([labels, index])
        return pd.DataFrame(np.column_stack([1 - chances, chances]), index, states.rename("to"))


def effect_table(
    fit: Fit,
    effects: EffectSet,
    alpha: float,
    seed: Seed,
    subject: str = "Effect",
    compared: EffectSet | None = None,
) -> EffectsTable:
    require_alpha(alpha)
    shown = compared or effects
    blocks = [tabulate(each, alpha, seed) for each in shown.estimands.values()]
    values = pd.DataFrame(np.vstack(blocks), shown.index, COLUMNS)
    return effects_table(fit, effects, values.iloc[:, :-1] if compared else values, subject)
