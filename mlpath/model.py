"""The public classes: a model makes a result, and a loaded result makes its model."""

import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlpath import fitting
from mlpath.building.build import build_design
from mlpath.building.dask.passes import build_distributed, header, is_dask
from mlpath.building.factors import key_columns
from mlpath.data.tables import InputTable, read_group_data
from mlpath.design.record import Design
from mlpath.design.stacked import Matrices, stack
from mlpath.errors import DataError, FormulaError
from mlpath.fitting.estimable_links import fit_estimable
from mlpath.formula.habits import refuse_habits
from mlpath.formula.system import parse_system
from mlpath.formula.text import statements
from mlpath.gme.fit import fit_entropy
from mlpath.gme.supports import Bounds, Intervals
from mlpath.identification.exact_links import without_added_links
from mlpath.report.two_stage import describe_model
from mlpath.results.effects import Effects
from mlpath.results.gme import Entropy
from mlpath.results.groups import Groups
from mlpath.results.hypotheses import Hypotheses
from mlpath.results.measures import Measures
from mlpath.results.persistence import Persistence
from mlpath.results.plots import Plots
from mlpath.results.pooling import Pooling
from mlpath.results.predictions import Predictions
from mlpath.results.resampling import Resampling
from mlpath.results.residual_files import ResidualFiles
from mlpath.results.summaries import Summaries
from mlpath.results.variances import Variances
from mlpath.specification.arguments import Specification, family_names
from mlpath.specification.hypotheses import with_constraints
from mlpath.storage.archive import Source, read_record, refusing_damage
from mlpath.storage.record import entropy_from_record, from_record
from mlpath.terms.namespace import callers_names


def _warn_unless_converged(converged: bool, iterations: int) -> None:
    if not converged:
        message = f"The fit did not converge in {iterations} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class PathModel:
    """A recursive system of equations whose coefficients vary over groups.

    Group j has the coefficients ``B_j = W_j γ + U_j`` with ``U_j ~ N(0, τ)``, and the outcomes
    ``Y_j = Z_j B_j + R_j`` with errors ``N(0, Ψ)`` for each individual. Build one with
    `from_formula`.

    See Also
    --------
    PathResults, GMEResults

    References
    ----------
    Jenkins, F. F. (1988). *A Model for Multilevel Path Analysis*. Dissertation, Michigan State
        University.

    Examples
    --------
    >>> students, schools = mlpath.datasets.load_hsb()
    >>> simple = mlpath.PathModel.from_formula("mathach ~ ses", students, "school")
    >>> simple.exog_names
    ['Intercept->mathach', 'ses->mathach']
    """

    def __init__(self, design: Design) -> None:
        self.design = design

    def __repr__(self) -> str:
        return describe_model(self.design).as_text()

    def _repr_html_(self) -> str:
        return describe_model(self.design).as_html()

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: Any,
        groups: Any = None,
        *,
        between: str | Sequence[str] | None = None,
        group_data: Any = None,
        center: str | Mapping[str, str | None] | None = None,
        path_cov: str = "full",
        error_cov: str = "unordered",
        constraints: Any = None,
        family: Any = None,
        known_variance: str | None = None,
        time: str | None = None,
        missing: str = "drop",
        context: Mapping[str, Any] | None = None,
    ) -> "PathModel":
        """Compile a model from formula strings.

        Parameters
        ----------
        formula : str or list of str
            The within-group equations, one to a line and in any order. Without bars, an
            equation's intercept and paths all vary over `groups`; with lme4's bars, exactly the
            listed ones do. A line ``a ~~ b`` lets two equations' errors covary.
        data : DataFrame
            One row per individual; pandas, polars or Dask.
        groups : str, Series or array, optional
            A column, ``"school:class"`` for a composite key, or the ids themselves. By default,
            the factor with most levels among those that bars name.
        between : str or list of str, optional
            Lines ``term -> outcome ~ predictors``, each the between-group model of one
            coefficient. A path's predictors also enter its equation's intercept, unless that has
            a line of its own. A line without an arrow is an equation among group-level variables.
        group_data : DataFrame or list of DataFrame, optional
            Group-level variables, one row per group, with the ids in a column or the index.
        center : {None, "group", "grand"} or dict, optional
            How to centre the level-1 predictor columns; a dict gives this by term.
        path_cov : {"full", "by_equation", "diagonal"}
            Which random coefficients covary.
        error_cov : {"unordered", "diagonal"}
            Which equations' errors covary, besides those that ``~~`` joins. By default they do
            wherever neither outcome leads to the other within a row; a pair with a binary or
            count outcome does so only if the model lags an outcome. ``"diagonal"`` adds none.
        constraints : str or list of str, optional
            Linear equalities among the coefficients, written as for `PathResults.t_test`:
            ``"a->y = b->y, x->y = 0.5"``. They may join equations. Of a random coefficient they
            constrain the mean.
        family : str or dict, optional
            ``"logit"``, ``"probit"``, ``"poisson"`` or a statsmodels family. With several
            equations, a dict gives it by outcome, and leaves the others Gaussian.
        known_variance : str, optional
            A column of known sampling variances, as in meta-analysis.
        time : str, optional
            The column that ``lag()`` follows. ``center="group"`` leaves it alone.
        missing : {"drop", "raise"}
            Whether a row that lacks a model variable leaves every equation, or is an error.
        context : mapping, optional
            The functions and constants that formulas may use; by default, the caller's names.

        Returns
        -------
        PathModel

        Raises
        ------
        FormulaError, DataError
            With the equation, term, column or group at fault.

        See Also
        --------
        fit, fit_gme, matrices

        Examples
        --------
        A mediation whose second path depends on the school's sector:

        >>> mlpath.PathModel.from_formula(
        ...     ["ses ~ minority", "mathach ~ ses + minority"],
        ...     students,
        ...     groups="school",
        ...     between="ses -> mathach ~ sector",
        ...     group_data=schools,
        ... ).endog_names
        'ses, mathach'

        A random intercept and a fixed slope, with lme4's bars:

        >>> mlpath.PathModel.from_formula("mathach ~ ses + (1 | school)", students).exog_names
        ['Intercept->mathach', 'ses->mathach']
        """
        namespace, group_tables = callers_names(context), read_group_data(group_data)
        table = InputTable(header(data) if is_dask(data) else data, "data")
        names = [name for each in (table, *group_tables) for name in each.names]
        refuse_habits(formula, "formula", names, namespace)
        refuse_habits(between, "between", names, namespace)
        keys = key_columns(groups, table)
        keys += (known_variance,) if isinstance(known_variance, str) else ()
        lines, between_lines = statements(formula, "formula"), statements(between, "between")
        columns = [name for name in table.columns if name not in keys]
        dotted = [name for name in names if "." in name]
        specification = Specification(
            system=parse_system(lines, between_lines, columns, dotted),
            formula=lines,
            between=between_lines,
            center=dict(center) if isinstance(center, Mapping) else center,
            path_cov=path_cov,
            error_cov=error_cov,
            family=family_names(family),
            known_variance=known_variance,
            time=time,
            missing=missing,
        )
        if is_dask(data):
            design = build_distributed(specification, data, groups, group_tables, namespace)
        else:
            design = build_design(specification, table, groups, group_tables, namespace)
        if constraints is not None:
            design = design.with_layout(with_constraints(design.layout, constraints))
        return cls(design)

    def fit(
        self,
        *,
        reml: bool | None = None,
        method: str = "newton",
        cov_type: str = "nonrobust",
        ddf: str | None = None,
        maxiter: int | None = None,
        quadrature: int | None = None,
    ) -> "PathResults":
        """Estimate all equations jointly.

        Parameters
        ----------
        reml : bool, optional
            By default REML for Gaussian models, and ML otherwise.
        method : {"newton", "em", "igls"}
            All three reach one optimum, under one test of convergence.
        cov_type : {"nonrobust", "gls", "CR0", "CR2"}
            Model-based standard errors, which allow for the variances being estimated; the same
            with the variances taken as known, as in lme4 and HLM2; or cluster-robust ones, plain
            or bias-reduced, by the outermost factor.
        ddf : {"satterthwaite", "kenward-roger", "hlm", "normal"}, optional
            By default, t tests whose standard errors and degrees of freedom allow for the
            variances being estimated from few groups. "satterthwaite" gives lmerTest's tests, and
            "kenward-roger" pbkrtest's.
        maxiter : int, optional
            The most iterations to take.
        quadrature : int, optional
            Nodes per dimension for non-Gaussian equations; 1 is Laplace's approximation. By
            default a rule is chosen that a finer one confirms.

        Returns
        -------
        PathResults

        Warns
        -----
        ConvergenceWarning
            If the optimum was not reached.

        See Also
        --------
        fit_gme, PathResults.summary

        References
        ----------
        Jenkins, F. F. (1988). *A Model for Multilevel Path Analysis*. Dissertation, Michigan State
            University.
        Kenward and Roger (1997), *Biometrics*, 983-997.
        Kuznetsova, Brockhoff and Christensen (2017), *Journal of Statistical Software* 82(13),
            1-26.

        Examples
        --------
        >>> model.fit().converged
        True
        >>> robust = model.fit(cov_type="CR2")
        >>> print(robust.bse["ses->mathach"].round(2))
        0.15
        """
        if isinstance(reml, str):
            raise FormulaError(f"reml must be True or False, not {reml!r}.")
        reml = self.design.layout.gaussian if reml is None else bool(reml)
        options = fitting.Options(reml, method, cov_type, ddf, maxiter, quadrature).validated()
        fit = fit_estimable(self.design, options)
        _warn_unless_converged(fit.estimates.converged, len(fit.estimates.trace) - 1)
        return PathResults(self if fit.design is self.design else type(self)(fit.design), fit)

    def fit_gme(
        self,
        *,
        points: int = 5,
        coefficient_bounds: Intervals = None,
        effect_bounds: Bounds = None,
        error_bounds: Bounds = None,
        maxiter: int = 100,
    ) -> "GMEResults":
        """Estimate a Gaussian two-level model by generalized maximum entropy.

        Every γ, group effect and error is the mean of a distribution on equally spaced points.
        Their total entropy is maximised, subject to every data equation holding exactly. No
        variance is estimated, so two groups are enough.

        Parameters
        ----------
        points : int
            The number of points in each support.
        coefficient_bounds : float, (float, float) or dict, optional
            b for ±b, or (lower, upper), in the data's units; a dict gives them by coefficient. By
            default ±10 on the standardised scale, with the intercept about the outcome's mean.
        effect_bounds : float or dict, optional
            b for ±b; a dict gives it by random coefficient. By default ±3 on the standardised
            scale.
        error_bounds : float or dict, optional
            b for ±b; a dict gives it by outcome. By default 3 standard deviations of the outcome,
            or more if the data need it.
        maxiter : int
            The most Newton steps to take for each equation.

        Returns
        -------
        GMEResults

        Raises
        ------
        FormulaError
            For a model that it cannot fit, with the reason.
        DataError
            If no values within the supports reproduce the data.

        Warns
        -----
        ConvergenceWarning
            If the optimum was not reached.

        See Also
        --------
        fit, GMEResults

        References
        ----------
        Golan, Judge and Miller (1996). *Maximum Entropy Econometrics*.

        Examples
        --------
        >>> gme = model.fit_gme(points=3)
        >>> gme.supports().shape
        (7, 3)
        """
        bounds = coefficient_bounds, effect_bounds, error_bounds
        # Maximum entropy has no Ψ.
        design = without_added_links(self.design)
        result = GMEResults(self, fit_entropy(design, points, bounds, maxiter))
        _warn_unless_converged(result.converged, len(result.trace) - 1)
        return result

    def matrices(self) -> Matrices:
        """Build the stacked system ``Y = Z (W γ + U) + R``, for inspection.

        Returns
        -------
        Matrices
            `Y`, sparse `Z` and `W`, and their labels.

        References
        ----------
        Jenkins, F. F. (1988). *A Model for Multilevel Path Analysis*. Dissertation, Michigan State
            University.

        Examples
        --------
        >>> stacked = model.matrices()
        >>> stacked.Z.shape, stacked.W.shape
        ((14370, 800), (800, 7))
        """
        return stack(self.design)

    @property
    def exog_names(self) -> list[str]:
        """The names of γ."""
        return [regressor.name for regressor in self.design.layout.params]

    @property
    def endog_names(self) -> str:
        """The outcomes, as statsmodels prints them."""
        return ", ".join(outcome.name for outcome in self.design.layout.outcomes)

    @property
    def data(self) -> SimpleNamespace:
        """The labels that statsmodels' tools look for."""
        return SimpleNamespace(param_names=self.exog_names, cov_names=self.exog_names)


class PathResults(
    Effects,
    Groups,
    Hypotheses,
    Measures,
    Persistence,
    Plots,
    Pooling,
    Predictions,
    Resampling,
    ResidualFiles,
    Summaries,
    Variances,
):
    """A fitted multilevel path model: a statsmodels result, labelled and on the data's scale.

    See Also
    --------
    PathModel.fit, GMEResults

    Examples
    --------
    The examples of all methods start from this model.

    >>> import mlpath
    >>> students, schools = mlpath.datasets.load_hsb()
    >>> model = mlpath.PathModel.from_formula(
    ...     ["ses ~ minority", "mathach ~ ses + minority"],
    ...     students,
    ...     groups="school",
    ...     between="ses -> mathach ~ sector",
    ...     group_data=schools,
    ... )
    >>> result = model.fit()
    >>> result.params.round(2)
    Intercept->ses                0.10
    minority->ses                -0.35
    Intercept->mathach           12.79
    Intercept->mathach~sector     1.59
    ses->mathach                  2.51
    ses->mathach~sector          -1.39
    minority->mathach            -3.01
    dtype: float64
    """

    @classmethod
    def load(cls, path: Source, context: Mapping[str, Any] | None = None) -> Self:
        """Open a saved result. Its formulas can run code, so open only files that you trust.

        Parameters
        ----------
        path : str, path or binary file
        context : mapping, optional
            The functions of your own that the formulas call; by default, the caller's names.

        Returns
        -------
        PathResults

        See Also
        --------
        save

        Examples
        --------
        >>> result.save("hsb.mlpath")
        >>> mlpath.PathResults.load("hsb.mlpath").nobs
        7185
        """
        record, namespace = read_record(path), callers_names(context)
        with refusing_damage(path, KeyError, TypeError):
            if record["maximum_entropy"] is not None:
                raise DataError(f"'{path}' holds a fit_gme() result. Use GMEResults.load().")
            fit = from_record(record, namespace)
        return cls(PathModel(fit.design), fit)


class GMEResults(Entropy, Hypotheses, Predictions):
    """A path model fitted by generalized maximum entropy.

    Its estimates, tests and predictions are those of `PathResults`, under the same names. It has
    no likelihood and no variance parameters.

    See Also
    --------
    PathModel.fit_gme, PathResults

    References
    ----------
    Golan, Judge and Miller (1996). *Maximum Entropy Econometrics*.

    Examples
    --------
    The examples of all methods start from this fit, of the `model` that `PathResults` shows.

    >>> gme = model.fit_gme()
    >>> gme.normalized_entropy.round(2)
    coefficients    1.00
    effects         0.99
    errors          0.97
    total           0.97
    Name: normalized_entropy, dtype: float64
    """

    @classmethod
    def load(cls, path: Source, context: Mapping[str, Any] | None = None) -> Self:
        """Open a saved result. Its formulas can run code, so open only files that you trust.

        Parameters
        ----------
        path : str, path or binary file
        context : mapping, optional
            The functions of your own that the formulas call; by default, the caller's names.

        Returns
        -------
        GMEResults

        See Also
        --------
        save

        Examples
        --------
        >>> gme.save("gme.mlpath")
        >>> mlpath.GMEResults.load("gme.mlpath").points
        5
        """
        record, namespace = read_record(path), callers_names(context)
        with refusing_damage(path, KeyError, TypeError):
            if record["maximum_entropy"] is None:
                raise DataError(f"'{path}' holds a fit() result. Use PathResults.load().")
            found = entropy_from_record(record, namespace)
        return cls(PathModel(found.fit.design), found)
