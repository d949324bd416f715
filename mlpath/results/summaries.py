"""The tables and notes of `summary()`."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from mlpath.report.description import counted, design_notes, model_facts, sample_facts
from mlpath.report.document import Document, Table, fixed, number, probability
from mlpath.report.equations import averages, equation_tables
from mlpath.report.summary import Summary
from mlpath.results.variances import Variances
from mlpath.specification.arguments import GAUSSIAN

_METHODS = {"newton": "Newton's method", "em": "EM", "igls": "IGLS"}
_STANDARD_ERRORS = {
    "nonrobust": "model-based standard errors",
    "gls": "standard errors that take the variances as known",
    "CR0": "cluster-robust standard errors (CR0)",
    "CR2": "cluster-robust standard errors (CR2)",
}
_FREEDOM = {
    "corrected": "small-sample correction and Satterthwaite df",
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
        return Summary(
            Document(
                title="Multilevel path model",
                warnings=[] if self.converged else [self._warning()],
                facts=[*model_facts(design), *sample_facts(design), *self._fit_facts()],
                tables=[*tables, *self._error_tables(), self._trace_table()],
                notes=[*design_notes(design), *self._notes()],
            )
        )

    def _warning(self) -> str:
        if self._fit.nodes_capped:
            return (
                "The likelihood could not be integrated accurately, so these estimates are not "
                "reliable. The usual cause is a huge variance, from an outcome that hardly changes "
                "within groups: analyse it with one row for each group."
            )
        return (
            f"The fit did not converge in {counted(len(self.llf_trace) - 1, 'iteration')}. These "
            "are not the optimum's estimates: raise maxiter, or simplify the model."
        )

    def _fit_facts(self) -> list[tuple[str, str]]:
        steps = counted(len(self.llf_trace) - 1, "iteration")
        method = f"{'REML' if self.reml else 'ML'} by {_METHODS[self.method]}, "
        method += f"converged in {steps}" if self.converged else f"stopped after {steps}"
        outcomes = self._layout.outcomes
        if any(outcomes[r.equation].family != GAUSSIAN for r in self._layout.all_random):
            method += f"; {self._integration()}"
        likelihood = f"{'restricted ' * self.reml}log-likelihood {self.llf:.3f}"
        count = counted(self.df_modelwc, "parameter")
        return [
            ("Method", method),
            ("Tests", f"{_STANDARD_ERRORS[self.cov_type]}; {_FREEDOM[self.ddf]}"),
            ("Fit", f"{likelihood}, deviance {self.deviance:.3f}"),
            ("", f"AIC {self.aic:.1f} and BIC {self.bic:.1f}, with {count}"),
        ]

    def _integration(self) -> str:
        nodes = self._fit.nodes
        if nodes in (0, 1):
            return "Laplace approximation" if nodes else "expectation propagation"
        levels = self._fit.design.levels
        varying = [name for name, random in self._layout.random.items() if random]
        nested = all(
            a in levels[b].parents or b in levels[a].parents for a, b in combinations(varying, 2)
        )
        if nested:
            return f"adaptive Gauss-Hermite quadrature, {nodes} nodes per dimension"
        return f"expectation propagation, corrected by quadrature with {nodes} nodes per dimension"

    def _variance_table(self, factor: str) -> Table:
        tests, known = self.variance_tests(factor), self._layout.outcomes[0].known
        statistic = ("Q" if known else "F") if self._layout.fits_by_group else "LR chi2"
        rows = [
            (
                str(row.Index),
                number(row.variance),
                number(row.sd),
                fixed(row.statistic, 2),
                fixed(row.df_num, 0),
                fixed(row.df_denom, 0),
                probability(row.pvalue),
                fixed(row.reliability, 3),
            )
            for row in tests.itertuples()
        ]
        first = "df1" if statistic == "F" else "df"
        header = ["", "variance", "sd", statistic, first, "df2", "p", "reliability"]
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
        title = "Error variances" + " and covariances" * bool(layout.error_pairs)
        header = ("", "estimate", "se", "sd", "correlation")
        return [_without_empty_columns(title, header, rows)] if rows else []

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
        if fit.nodes_capped and self.converged:
            yield "No finer grid confirmed the quadrature. Fit the model again to check it."
        if self.ddf == "corrected":
            yield "The standard errors and tests allow for the variances being estimated."
        elif fit.design.specification.system.endogenous and self.cov_type != "gls":
            yield (
                "An outcome is a predictor, so the standard errors include the variances' "
                "uncertainty."
            )
        if self.reml:
            yield "To compare AIC or BIC between models with other predictors, fit with reml=False."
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
        if not layout.fits_by_group:
            yield (
                "A variance cannot be negative, so its likelihood ratio's p is from an equal "
                "mixture of chi-squares on df and df - 1."
            )
            return
        form = "Cochran's Q" if layout.outcomes[0].known else "the F form of HLM2's test"
        yield f"A variance's p is from {form}; variance_tests() has HLM2's chi-square too."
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
