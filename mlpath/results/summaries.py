"""The summary of a fit."""

from mlpath.report.likelihood_fit import summarise
from mlpath.report.summary import Summary
from mlpath.results.base import ResultsBase


class Summaries(ResultsBase):
    def summary(self) -> Summary:
        """Summarise the model, its estimates, its variances and its convergence.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.

        See Also
        --------
        coefficients, variance_tests, plot_paths

        Examples
        --------
        >>> summary = result.summary()
        >>> [table.title for table in summary.tables[:3]]
        ['Equation for ses', 'Equation for mathach', 'Parameter variances over school']
        >>> latex = summary.as_latex()
        """
        return Summary(summarise(self._fit))
