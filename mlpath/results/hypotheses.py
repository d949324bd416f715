"""Tests of linear hypotheses about γ, each with its own degrees of freedom."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from mlpath.arrays import Array
from mlpath.errors import FormulaError, suggestion
from mlpath.inference.anova import term_contrasts, term_places
from mlpath.inference.contrasts import MOST_FREEDOM, WaldTest, t_test, wald_test
from mlpath.results.base import ResultsBase

_DECIDED = (
    "The model's `constraints` decide this hypothesis, so this fit cannot test it. Fit the model "
    "without them, and call t_test() or compare_lr_test() on that result."
)


class Hypotheses(ResultsBase):
    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one at a time.

        Parameters
        ----------
        r_matrix : str, list of str, array or tuple
            Constraints such as ``"ses->ach + ses->ach~sector = 0"``, a matrix R, or (R, q).
            A pandas R is matched to `params` by its labels.
        cov_p : array, optional
            Another covariance of `params`.
        use_t : bool, optional
            False gives Z tests.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults

        See Also
        --------
        wald_test, anova

        Examples
        --------
        The path in Catholic schools, where `sector` is 1:

        >>> test = result.t_test("ses->mathach + ses->mathach~sector = 0")
        >>> test.effect.round(2), test.sd.round(2)
        (array([1.12]), array([0.18]))
        """
        test = t_test(self._fit, *self._coefficient_names.linear(r_matrix), self._cov(cov_p))
        if np.isnan(test.df).all():
            raise FormulaError(_DECIDED)
        effect, statistic, sd, freedom = test.estimate, test.statistic, test.se, test.df
        if not (self.use_t if use_t is None else use_t):
            return ContrastResults(effect=effect, statistic=statistic, sd=sd, distribution="norm")
        df_denom = freedom[0] if len(freedom) == 1 else freedom
        return ContrastResults(effect=effect, t=statistic, sd=sd, df_denom=df_denom)

    def wald_test(
        self, r_matrix: Any, cov_p: Any = None, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test linear hypotheses jointly.

        Parameters
        ----------
        r_matrix, cov_p
            As in `t_test`.
        use_f : bool, optional
            An F test, by default unless the fit has Z tests; otherwise chi-square.
        scalar : bool
            False gives the statistic as a 1 by 1 array, as statsmodels once did.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults

        See Also
        --------
        t_test, f_test, anova

        Examples
        --------
        >>> test = result.wald_test("ses->mathach = 0, ses->mathach~sector = 0")
        >>> test.df_num, bool(test.pvalue < 0.001)
        (2, True)
        """
        test = self._wald(r_matrix, cov_p)
        if not test.df_num:
            raise FormulaError(_DECIDED)
        return _as_results(test, self.use_t if use_f is None else use_f, scalar)

    def f_test(self, r_matrix: Any, cov_p: Any = None) -> ContrastResults:
        """Test linear hypotheses jointly with an F test; see `wald_test`.

        Examples
        --------
        >>> result.f_test("minority->ses = 0, minority->mathach = 0").df_num
        2
        """
        return self.wald_test(r_matrix, cov_p, use_f=True)

    def anova(self) -> pd.DataFrame:
        """Test each term with a type III F test, as lmerTest's ``anova`` does.

        A term is averaged, with equal weights, over the levels of the categorical factors that it
        interacts with, so their coding does not matter. A number that it interacts with stands at
        zero, which is its mean if it is centred. Empty cells, and levels without events, are
        left out of the averages and the tests.

        Returns
        -------
        DataFrame
            A row for each term, such as ``a->y``: `statistic`, `df_num`, `df_denom` and `pvalue`.
            The standard errors and degrees of freedom are the fit's. A term that `constraints` fix
            has no test.

        See Also
        --------
        wald_test, wald_test_terms

        References
        ----------
        Kuznetsova, Brockhoff and Christensen (2017), *Journal of Statistical Software* 82(13),
            1-26.

        Examples
        --------
        >>> result.anova()[["statistic", "df_num"]].round()
                                   statistic  df_num
        minority->ses                  106.0       1
        Intercept->mathach~sector       25.0       1
        ses->mathach                   228.0       1
        ses->mathach~sector             28.0       1
        minority->mathach              157.0       1
        """
        terms = term_contrasts(self._fit.design)
        tests = [wald_test(self._fit, contrasts) for contrasts in terms.values()]
        rows = [(test.f, test.df_num, test.df_denom, test.pvalue) for test in tests]
        return pd.DataFrame(rows, list(terms), ["statistic", "df_num", "df_denom", "pvalue"])

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Any = None,
        combine_terms: Any = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test each term's coefficients as they are coded, as statsmodels does.

        Beside an interaction, that tests a factor at the other's reference level. For main
        effects, use `anova`.

        Parameters
        ----------
        skip_single, extra_constraints, combine_terms, scalar
            As in statsmodels.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults

        See Also
        --------
        anova

        Examples
        --------
        >>> result.wald_test_terms().table.columns.tolist()
        ['statistic', 'pvalue', 'df_constraint', 'df_denom']
        """
        terms, identity = term_places(self._layout), np.eye(len(self._names))
        tests = [(n, identity[own]) for n, own in terms.items() if len(own) > 1 or not skip_single]
        for part in combine_terms or ():
            places = [place for name, own in terms.items() if part in name for place in own]
            if not places:
                raise FormulaError(f"No term contains '{part}'. {suggestion(part, terms)}".strip())
            tests.append((part, identity[places]))
        rows = {}
        for name, constraint in (*tests, *(extra_constraints or ())):
            test = _as_results(self._wald(constraint), self.use_t, scalar)
            freedom = (test.df_num, test.df_denom) if self.use_t else (test.df_denom,)
            rows[name] = (test.statistic, float(np.squeeze(test.pvalue)), *freedom)
        columns = ["statistic", "pvalue", "df_constraint", "df_denom"][: 3 + self.use_t]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)

    def t_test_pairwise(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available, since one term can stand in several equations; use `t_test`."""
        raise FormulaError(
            "t_test_pairwise() is not available. Give the differences to t_test(), as in "
            "'f[T.b]->y = f[T.c]->y', and adjust its p-values with statsmodels' multipletests()."
        )

    def _cov(self, cov_p: Any) -> Array | None:
        if cov_p is None:
            return None
        if np.shape(cov_p) != (len(self._names),) * 2:
            raise FormulaError("cov_p must have a row and a column for each of `params`.")
        in_order = self._coefficient_names.in_order
        return np.asarray(in_order(in_order(cov_p, axis=0), axis=1), dtype=float)

    def _wald(self, r_matrix: Any, cov_p: Any = None) -> WaldTest:
        return wald_test(self._fit, *self._coefficient_names.linear(r_matrix), self._cov(cov_p))


def _as_results(test: WaldTest, as_f: bool, scalar: bool) -> ContrastResults:
    value = test.f if as_f else test.chi2
    statistic = value if scalar else np.full((1, 1), value)
    if not as_f:
        return ContrastResults(statistic=statistic, df_denom=test.df_num, distribution="chi2")
    freedom = min(test.df_denom, MOST_FREEDOM)
    return ContrastResults(F=statistic, df_denom=freedom, df_num=test.df_num)
