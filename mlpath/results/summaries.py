"""The tables and notes of `summary()`."""

from collections.abc import Iterator, Sequence

import numpy as np

from mlpath.design.specification import GAUSSIAN
from mlpath.report.description import counted, design_notes, model_facts, sample_facts
from mlpath.report.document import Document, Table, fixed, number, probability
from mlpath.report.equations import averages, equation_tables
from mlpath.report.summary import Summary
from mlpath.results.variances import Variances

_METHODS = {"newton": "Newton's method", "em": "EM", "igls": "IGLS"}
_ERRORS = {
    "nonrobust": "model-based",
    "gls": "model-based, variances taken as known",
    "CR0": "cluster-robust (CR0)",
    "CR2": "cluster-robust (CR2)",
}
_FREEDOM = {
    "corrected": "corrected for few groups, Satterthwaite df",
    "satterthwaite": "Satterthwaite df",
    "kenward-roger": "Kenward-Roger adjustment and df",
    "bell-mccaffrey": "Bell-McCaffrey df",
    "hlm": "HLM2's df",
    "normal": "Z tests",
}
_TRACE_ENDS = 4
_FEW_GROUPS = 10


def _without_empty_columns(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]]
) -> Table:
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return Table(title, [header[c] for c in kept], [[row[c] for c in kept] for row in rows])


class Summaries(Variances):
    def summary(self) -> Summary:
        """Summarise the model, its estimates, its variances and its convergence.

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.
        """
        design, layout = self._fit.design, self._layout
        tables = equation_tables(self._fit)
        for factor, random in layout.random.items():
            tables += [self._variance_table(factor)] if random else []
            tables += self._correlation_tables(factor)
        warning = (
            f"The fit did not converge in {counted(len(self.llf_trace) - 1, 'iteration')}. These "
            "are not the optimum's estimates: raise maxiter, or simplify the model."
        )
        return Summary(
            Document(
                title="Multilevel path model",
                warnings=[] if self.converged else [warning],
                facts=[*model_facts(design), *sample_facts(design), *self._fit_facts()],
                tables=[*tables, *self._error_tables(), self._trace_table()],
                notes=[*design_notes(design), *self._notes()],
            )
        )

    def _fit_facts(self) -> list[tuple[str, str]]:
        nodes, steps = self._fit.nodes, counted(len(self.llf_trace) - 1, "iteration")
        method = f"{'REML' if self.reml else 'ML'} by {_METHODS[self.method]}, "
        method += f"converged in {steps}" if self.converged else f"stopped after {steps}"
        discrete = [
            r
            for r in self._layout.all_random
            if self._layout.outcomes[r.equation].family != GAUSSIAN
        ]
        if nodes is not None and discrete:
            quadrature = f"adaptive Gauss-Hermite quadrature, {nodes} nodes per dimension"
            method += "; " + (quadrature if nodes > 1 else "Laplace approximation")
        return [
            ("Method", method),
            ("Errors", f"{_ERRORS[self.cov_type]}; {_FREEDOM[self.ddf]}"),
            ("Fit", f"log-likelihood {self.llf:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}"),
            ("", f"deviance {self.deviance:.3f} with {counted(self.n_parameters, 'parameter')}"),
        ]

    def _variance_table(self, factor: str) -> Table:
        tests = self.variance_tests(factor)
        rows = [
            (
                str(row.Index),
                number(row.variance),
                number(row.sd),
                fixed(row.chi2, 1),
                fixed(row.df, 0),
                probability(row.pvalue),
                fixed(row.reliability, 3),
            )
            for row in tests.itertuples()
        ]
        statistic = "chi2" if self._layout.two_level else "LR chi2"
        header = ["", "variance", "sd", statistic, "df", "p", "reliability"]
        return _without_empty_columns(f"Parameter variances over {factor}", header, rows)

    def _correlation_tables(self, factor: str) -> list[Table]:
        layout = self._layout
        first, correlations = layout.rows_of(factor).start, self.levels[factor].corr_re
        block_of = {row - first: block for block in layout.blocks for row in block}
        size, values = len(correlations), correlations.to_numpy()
        if all(len(block_of[row]) == 1 for row in range(size)):
            return []
        rows = [
            [f"{a + 1} {name}"]
            + [
                fixed(values[a, b], 2) if b < a and block_of[a] == block_of[b] else ""
                for b in range(size - 1)
            ]
            for a, name in enumerate(correlations.index)
        ]
        header = ["", *map(str, range(1, size))]
        return [Table(f"Correlations of the coefficients over {factor}", header, rows)]

    def _error_tables(self) -> list[Table]:
        layout, psi = self._layout, self._fit.estimates.psi
        errors = np.linalg.norm(self._fit.sampling.expected.psi, axis=0)
        names, rows = [outcome.name for outcome in layout.outcomes], []
        for k, j in layout.space.errors:
            name, scale = f"{names[j]} ~~ {names[k]}", np.sqrt(psi[k, k] * psi[j, j])
            other = (number(scale**0.5), "") if k == j else ("", fixed(psi[k, j] / scale, 3))
            rows.append(
                (names[k] if k == j else name, number(psi[k, j]), number(errors[k, j]), *other)
            )
        header = ("", "variance", "se", "sd", "correlation")
        return [_without_empty_columns("Error variances", header, rows)] if rows else []

    def _trace_table(self) -> Table:
        trace = self._fit.estimates.trace
        changes = ["", *(f"{change:.2e}" for change in np.diff(trace))]
        rows = [(str(step), f"{llf:.6f}", changes[step]) for step, llf in enumerate(trace)]
        if len(rows) > 2 * _TRACE_ENDS + 1:
            rows[_TRACE_ENDS:-_TRACE_ENDS] = [("...", "", "")]
        return Table("Log-likelihood trace", ("iteration", "log-likelihood", "change"), rows)

    def _notes(self) -> Iterator[str]:
        fit, layout = self._fit, self._layout
        if averages(fit):
            yield (
                "An average is a coefficient's mean over groups. The indented row with its name "
                "is its value where the group-level predictors are zero."
            )
        if fit.nodes_capped:
            yield "The quadrature grid is the largest affordable one. Check it with `quadrature`."
        if fit.design.specification.system.endogenous and self.cov_type != "gls":
            yield "An outcome is a predictor, so the errors include the variances' uncertainty."
        for (factor, random), rank in zip(layout.random.items(), fit.estimates.ranks, strict=True):
            groups = len(fit.design.levels[factor].sizes)
            if rank < len(random):
                yield (
                    f"The covariance over {factor} is singular (rank {rank} of {len(random)}): "
                    "some combination of coefficients shows no variance. It is an ordinary optimum."
                )
            if random and groups < _FEW_GROUPS:
                yield f"With only {groups} groups of {factor}, its variances are very uncertain."
        if not layout.gaussian and layout.all_random:
            yield "Logit, probit and Poisson coefficients hold within a group, on the link's scale."
        if layout.all_random:
            yield from self._variance_notes()
        else:
            yield "No coefficient is random, so the likelihood takes all rows as independent."

    def _variance_notes(self) -> Iterator[str]:
        layout = self._layout
        if not layout.two_level:
            yield "A variance's p is from a likelihood ratio test that allows for the boundary."
            return
        form = "Cochran's Q" if layout.outcomes[0].known else "the F form of HLM2's chi-square test"
        yield f"A variance's p is from {form}."
        used = zip(layout.all_random, self.variance_tests()["groups"], strict=True)
        total = len(self._fit.design.groups.sizes)
        outcomes: dict[int, dict[str, None]] = {}
        for regressor, groups in used:
            outcomes.setdefault(groups, {})[layout.outcomes[regressor.equation].name] = None
        for groups, names in outcomes.items():
            if groups < total:
                yield (
                    f"The variance tests and reliabilities for {' and '.join(names)} use the "
                    f"{groups:,} of {total:,} groups that have their own least squares fit. The "
                    "estimates use all groups."
                )
