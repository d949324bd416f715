"""Figures of a fit: each method gathers tables and arrays for `mlpath.report.figures`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from mlpath.effects.questions import effect_set
from mlpath.errors import FormulaError, require_choice
from mlpath.fitting.draws import Seed
from mlpath.formula.names import find
from mlpath.report.path_graph import path_graph
from mlpath.residuals import tables
from mlpath.results.base import ResultsBase, require_alpha
from mlpath.results.effects import effect_table
from mlpath.results.groups import FactorResults
from mlpath.results.pooling import pooling_by_group
from mlpath.specification import needs
from mlpath.specification.needs import Need

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None
_MOST_PANELS = 12
_GRID_POINTS = 15
_LAGS = 10


def _chosen(wanted: Names, known: Iterable[str], what: str, default: Iterable[str]) -> list[str]:
    """The names asked for, or the first of the default ones."""
    if wanted is None:
        names = list(default)[:_MOST_PANELS]
    else:
        options = {name: name for name in known}
        asked = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else wanted
        names = [find(name, options, what) for name in asked]
    if not names:
        raise FormulaError(f"There is no {what} to plot.")
    return names


def _is_continuous(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > 2


class Plots(ResultsBase):
    def plot_paths(self, *, key: bool = True, ax: Any = None) -> "Figure":
        """Draw the multilevel path diagram.

        Bold arrows are level-1 paths, averaged over groups where they are moderated. A random
        path is ringed, with its standard deviation. Thin arrows run from group-level predictors
        to the paths and intercepts that they predict. If one of them moves a mediator, that
        mediator's path between groups stands under the one within them.

        Parameters
        ----------
        key : bool
            Explain the marks under the diagram.
        ax : Axes, optional
            Where to draw, scaled to fit. By default, a new figure as large as the diagram needs.

        Returns
        -------
        Figure

        See Also
        --------
        summary, plot_effects

        References
        ----------
        Jenkins, F. F. (1988). *A Model for Multilevel Path Analysis*. Dissertation, Michigan State
            University.

        Examples
        --------
        >>> result.plot_paths().savefig("paths.pdf")
        """
        from mlpath.report.figures.diagram import draw_paths

        return draw_paths(path_graph(self._fit), ax, key)

    def plot_trace(self, *, ax: Any = None) -> "Figure":
        """Plot the log-likelihood by iteration.

        Parameters
        ----------
        ax : Axes, optional

        Returns
        -------
        Figure

        See Also
        --------
        llf_trace

        Examples
        --------
        >>> figure = result.plot_trace()
        """
        from mlpath.report.figures.diagnostics import draw_trace

        name = "Restricted log-likelihood" if self.reml else "Log-likelihood"
        return draw_trace(self._fit.estimates.trace, name, self.converged, ax)

    def plot_mahalanobis(
        self, factor: str | None = None, *, alpha: float = 0.05, ax: Any = None
    ) -> "Figure":
        """Plot the level-2 residual file's `mdist` against `chipct`, naming outlying groups.

        Parameters
        ----------
        factor : str, optional
            The grouping factor; by default, `groups`.
        alpha : float
            The chance that any group is called outlying when the model holds (Bonferroni).
        ax : Axes, optional

        Returns
        -------
        Figure

        See Also
        --------
        level2_residuals, plot_groups

        Examples
        --------
        >>> figure = result.plot_mahalanobis(alpha=0.01)
        """
        from mlpath.report.figures.diagnostics import draw_distances

        require_alpha(alpha)
        name = self._factor(factor)
        subject = f"`plot_mahalanobis()` over '{name}'"
        if not self._layout.random[name]:
            raise needs.DISTANCES.refusal(Need.RANDOM, subject)
        values, freedom = tables.distances_of(self._fit, name)
        distances = pd.Series(values, self._fit.design.levels[name].labels).dropna().sort_values()
        if distances.empty or not freedom:
            raise needs.DISTANCES.refusal(Need.INFORMED_GROUPS, subject)
        expected = tables.chi_square_quantiles(len(distances), freedom)
        return draw_distances(distances, expected, freedom, alpha, ax)

    def plot_groups(
        self,
        coefficient: Names = None,
        *,
        factor: str | None = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> "Figure":
        """Draw a caterpillar plot: the groups' ranked `random_effects`, with their intervals.

        Parameters
        ----------
        coefficient : str or list of str, optional
            A panel for each; by default, the first twelve random coefficients.
        factor : str, optional
            The grouping factor; by default, `groups`.
        alpha : float
            One minus the intervals' level. They take γ and the variances as known.
        ax : Axes or list of Axes, optional
            One for each panel. A single one takes the first panel.

        Returns
        -------
        Figure

        See Also
        --------
        random_effects, plot_shrinkage

        Examples
        --------
        >>> figure = result.plot_groups("ses->mathach")
        """
        from mlpath.report.figures.estimates import draw_caterpillars

        require_alpha(alpha)
        level = FactorResults(self._fit, self._factor(factor))
        known = level.cov_re.index
        subject = f"`plot_groups()` over '{level.name}'"
        needs.CATERPILLARS.require({Need.RANDOM: not known.empty}, subject)
        names = _chosen(coefficient, known, "random coefficient", known)
        centres = level.random_effects
        margins = special.ndtri(1 - alpha / 2) * np.sqrt(level.posterior_var)
        columns = {"estimate": centres, "lower": centres - margins, "upper": centres + margins}
        found = {n: pd.DataFrame({c: table[n] for c, table in columns.items()}) for n in names}
        return draw_caterpillars(found, level.name, ax)

    def plot_shrinkage(self, coefficient: Names = None, *, ax: Any = None) -> "Figure":
        """Plot the groups' pooled, unpooled and multilevel coefficients against their sizes.

        Parameters
        ----------
        coefficient : str or list of str, optional
            A panel for each; by default, the first twelve random coefficients.
        ax : Axes or list of Axes, optional
            One for each panel. A single one takes the first panel.

        Returns
        -------
        Figure

        See Also
        --------
        compare_pooling, plot_groups

        Examples
        --------
        >>> figure = result.plot_shrinkage("ses->mathach")
        """
        from mlpath.report.figures.estimates import draw_shrinkage

        known = [regressor.name for regressor in self._layout.coefficients]
        varying = {regressor.name for regressor in self._layout.random[self._layout.groups]}
        random = [name for name in known if name in varying]
        names = _chosen(coefficient, known, "coefficient", random or known)
        table = pooling_by_group(self._fit)
        return draw_shrinkage({name: table.xs(name, level="coefficient") for name in names}, ax)

    def plot_residuals(
        self, outcome: Names = None, *, kind: str | None = None, ax: Any = None
    ) -> "Figure":
        """Plot the level-1 residuals, each over its error standard deviation.

        Parameters
        ----------
        outcome : str or list of str, optional
            By default, every level-1 outcome.
        kind : {"fitted", "qq"}, optional
            Against fitted values, or against normal quantiles. By default both, but only the
            first for a non-Gaussian outcome, whose residuals are Pearson's.
        ax : Axes or list of Axes, optional
            One for each panel. A single one takes the first panel.

        Returns
        -------
        Figure

        See Also
        --------
        level1_residuals, homogeneity_test

        Examples
        --------
        >>> figure = result.plot_residuals("mathach", kind="qq")
        """
        from mlpath.report.figures.diagnostics import draw_residuals

        require_choice("kind", kind, (None, "fitted", "qq"))
        outcomes = {each.name: each for each in self._layout.outcomes if not each.group_level}
        names, plots = _chosen(outcome, outcomes, "level-1 outcome", outcomes), []
        residuals = tables.pearson_residuals(self._fit)
        for name in names:
            usual = ["fitted", "qq"] if outcomes[name].family.normal_errors else ["fitted"]
            plots += [(name, each, *residuals[name]) for each in ([kind] if kind else usual)]
        return draw_residuals(plots, ax)

    def plot_effects(
        self,
        x: str,
        y: str,
        moderator: str | None = None,
        *,
        effect: str | None = None,
        values: Sequence[Any] | None = None,
        alpha: float = 0.05,
        ax: Any = None,
        at: Mapping[str, Any] | None = None,
        level: str = "within",
        contrast: Sequence[Any] | None = None,
        lag: int | str | Sequence[int | str] | None = None,
        seed: Seed = 0,
    ) -> "Figure":
        """Plot an effect of `x` on `y` against a moderator or by lag, or its routes side by side.

        Parameters
        ----------
        x, y : str
            The cause and the outcome, as in `effects`.
        moderator : str, optional
            The variable along the horizontal axis, or ``"lag"``, as a list in `lag` implies.
            Without one, the rows of `effects` are drawn.
        effect : str, optional
            A row of `effects`, such as ``"direct"``. Against a moderator the default is
            ``"indirect"`` if there is a mediator, and ``"direct"`` otherwise; by lag, ``"total"``.
        values : list, optional
            The moderator's values; by default, a group-level variable's range or its levels,
            and the lags from 0 to 10.
        alpha : float
            One minus the pointwise intervals' confidence level.
        ax : Axes, optional
        at, level, contrast, lag, seed
            As in `effects`; `at` fixes the other moderators.

        Returns
        -------
        Figure

        See Also
        --------
        effects, plot_paths

        Examples
        --------
        >>> figure = result.plot_effects("minority", "mathach", "sector")
        """
        from mlpath.report.figures.estimates import draw_decomposition, draw_moderated

        at = dict(at or {})
        by_lag = moderator in (None, "lag") and pd.api.types.is_list_like(lag)
        by_lag |= moderator == "lag" and "lag" not in self._fit.design.transforms.columns
        if by_lag:
            lags = range(x == y, _LAGS + 1) if values is None else values
            moderator, lag = "lag", lags if lag is None else lag
        elif moderator is not None:
            at[moderator] = self._values_of(moderator) if values is None else list(values)
        elif values is not None:
            raise FormulaError("values are a moderator's: name the moderator too.")
        effects = effect_set(self._fit, x, y, at or None, level, contrast, lag, seed)
        table = effect_table(self._fit, effects, alpha, seed)
        rows = table.index.unique(-1)
        if moderator is None:
            wanted = rows if effect is None else _chosen(effect, rows, "effect", ())
            shown = table[table.index.get_level_values(-1).isin(wanted)]
            return draw_decomposition(shown, f"Effect of {x} on {y}", alpha, ax)
        if table.index.nlevels > 2:
            raise FormulaError(
                f"Only '{moderator}' can vary in this plot. Give one value for each moderator in "
                "`at`, and one `contrast` for a factor."
            )
        usual = "total" if by_lag else "indirect" if any("->" in row for row in rows) else "direct"
        row = find(usual if effect is None else effect, {row: row for row in rows}, "effect")
        what = f"Effect along {row}" if "->" in row else f"{row.capitalize()} effect of {x} on {y}"
        curve = table.xs(row, level=-1).rename_axis(moderator)
        continuous = not by_lag and _is_continuous(pd.Series(curve.index))
        return draw_moderated(curve, what, continuous, alpha, ax, across=by_lag)

    def _values_of(self, moderator: str) -> list[Any]:
        try:
            column = find(
                moderator, self._fit.design.group_variables.variables, "group-level variable"
            )
        except FormulaError as error:
            raise FormulaError(f"{error} For a level-1 moderator, give `values`.") from None
        if _is_continuous(column) and column.nunique() > _GRID_POINTS:
            return list(np.linspace(column.min(), column.max(), _GRID_POINTS))
        return column.drop_duplicates().sort_values().tolist()
