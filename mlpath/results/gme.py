"""What only a maximum entropy fit has: supports, probabilities and entropies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from mlpath.errors import require_choice
from mlpath.gme.dual import probabilities
from mlpath.gme.fit import Distributions, EntropyFit, spare_groups
from mlpath.gme.supports import PARTS
from mlpath.report.description import counted, design_notes, model_facts, sample_facts
from mlpath.report.document import Document, Table, fixed, number
from mlpath.report.equations import equation_tables
from mlpath.report.summary import Summary
from mlpath.results.base import ResultsBase
from mlpath.results.groups import FactorResults
from mlpath.storage.archive import Source, write_record
from mlpath.storage.record import entropy_to_record

# A coefficient with less normalised entropy than this is held back by its bound.
_PRESSED = 0.7


def _no_likelihood(results: object) -> NoReturn:
    raise AttributeError("A maximum entropy fit has no likelihood or variances; use fit().")


class Entropy(ResultsBase):
    model: Any
    llf = property(_no_likelihood)

    def __init__(self, model: Any, found: EntropyFit) -> None:
        super().__init__(model, found.fit)
        self.points, self._violations = found.points, found.violations
        self._parts = dict(zip(PARTS, found.parts, strict=True))

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each group's effects U."""
        return FactorResults(self._fit, self._layout.groups).random_effects

    @property
    def group_params(self) -> pd.DataFrame:
        """Each group's coefficients, W γ + U."""
        return FactorResults(self._fit, self._layout.groups).group_params

    def _part(self, of: str) -> Sequence[Distributions]:
        require_choice("of", of, PARTS)
        return self._parts[of]

    def supports(self, of: str = "coefficients") -> pd.DataFrame:
        """Tabulate the support points, in the data's units.

        A default support of a term that others contain, such as an intercept, holds that term's
        value with those others centred. A support that was set holds the coefficient itself.

        Parameters
        ----------
        of : {"coefficients", "effects", "errors"}

        Returns
        -------
        DataFrame
            A row per γ, random coefficient or outcome, and a column per point.

        See Also
        --------
        probabilities

        Examples
        --------
        >>> gme.supports("errors").round(1)
        point       0     1    2     3     4
        ses      -4.7  -2.3  0.0   2.3   4.7
        mathach -20.6 -10.3  0.0  10.3  20.6
        """
        each = [part.supports for part in self._part(of)]
        points = np.vstack([supports.points(self.points) for supports in each])
        names = [name for supports in each for name in supports.names]
        return pd.DataFrame(points, names).rename_axis(columns="point")

    def probabilities(self, of: str = "coefficients") -> pd.DataFrame:
        """Tabulate the probabilities of the points in `supports`.

        Parameters
        ----------
        of : {"coefficients", "effects", "errors"}

        Returns
        -------
        DataFrame
            For coefficients, shaped as `supports`. For effects a row per group, and for errors the
            input's rows, with columns by name and then point.

        See Also
        --------
        supports, normalized_entropy

        Examples
        --------
        >>> gme.probabilities().loc[["ses->mathach"]].round(3)
        point             0      1    2      3      4
        ses->mathach  0.192  0.196  0.2  0.204  0.208
        """
        supports, design = self.supports(of), self._fit.design
        tilts = [
            part.tilt if of == "coefficients" else np.atleast_2d(part.tilt)
            for part in self._part(of)
        ]
        values = probabilities(np.concatenate(tilts), self.points)
        if of == "coefficients":
            return pd.DataFrame(values, supports.index, supports.columns)
        columns = pd.MultiIndex.from_product([supports.index, supports.columns])
        rows = values.transpose(0, 2, 1).reshape(len(columns), values.shape[1])
        if of == "effects":
            return pd.DataFrame(rows.T, design.groups.labels, columns)
        table = design.rows.on_input({str(place): row for place, row in enumerate(rows)})
        return table.set_axis(columns, axis=1)

    @property
    def entropy(self) -> float:
        """The total entropy of all the distributions, which the fit maximises."""
        return sum(part.entropy for parts in self._parts.values() for part in parts)

    @property
    def normalized_entropy(self) -> pd.Series:
        """Entropy as a share of its maximum: of `coefficients`, `effects`, `errors` and `total`.

        It is 1 for uniform distributions, and falls as the data draw them towards a bound.
        """
        sums = {
            name: np.sum([(part.entropy, part.count) for part in parts], axis=0)
            for name, parts in self._parts.items()
        }
        sums["total"] = sum(sums.values())
        shares = {name: total / count if count else np.nan for name, (total, count) in sums.items()}
        return pd.Series(shares, name="normalized_entropy") / np.log(self.points)

    @property
    def coefficient_entropy(self) -> pd.Series:
        """Each γ's own normalised entropy."""
        entropies = special.entr(self.probabilities().to_numpy()).sum(axis=1)
        return self._by_param(entropies / np.log(self.points))

    @property
    def trace(self) -> pd.DataFrame:
        """By iteration: the `dual`, which falls to `entropy`, and the largest `violation`.

        A violation is the gap in a data equation, as a share of its errors' bound.
        """
        columns = {"dual": self._fit.estimates.trace, "violation": self._violations}
        return pd.DataFrame(columns).rename_axis("iteration")

    def save(self, path: Source, remove_data: bool = False) -> None:
        """Save the result in a form that every later release opens.

        Parameters
        ----------
        path : str, path or binary file
            An existing file is replaced only once the new one is whole.
        remove_data : bool
            Leave the individuals' rows and errors out of the file. This result keeps them.

        See Also
        --------
        load

        Examples
        --------
        >>> gme.save("gme.mlpath", remove_data=True)
        """
        write_record(entropy_to_record(self._found(remove_data)), path)

    def remove_data(self) -> None:
        """Drop the individuals' rows and errors, and keep the estimates and the summary.

        See Also
        --------
        save

        Examples
        --------
        >>> light = model.fit_gme()
        >>> light.remove_data()
        >>> light.params.equals(gme.params)
        True
        """
        found = self._found(remove_data=True)
        self._fit, self.model = found.fit, type(self.model)(found.fit.design)
        self._parts = dict(zip(PARTS, found.parts, strict=True))

    def _found(self, remove_data: bool) -> EntropyFit:
        fit, parts = self._fit, dict(self._parts)
        if remove_data:
            fit = fit.without_data()
            parts["errors"] = [replace(part, tilt=np.empty(0)) for part in parts["errors"]]
        return EntropyFit(fit, self.points, list(parts.values()), self._violations)

    def summary(self) -> Summary:
        """Summarise the model, its estimates, its supports and its convergence.

        Returns
        -------
        Summary

        See Also
        --------
        coefficients, supports

        Examples
        --------
        >>> [table.title for table in gme.summary().tables]
        ['Equation for ses', 'Equation for mathach', 'Supports', 'Trace of the dual']
        """
        design, steps = self._fit.design, counted(len(self._violations) - 1, "iteration")
        ending = f"converged in {steps}" if self.converged else f"stopped after {steps}"
        shares = self.normalized_entropy.dropna().items()
        facts = [
            ("Method", f"maximum entropy on {self.points} support points, {ending}"),
            ("Tests", "standard errors from a jackknife of the groups (CR3)"),
            ("Entropy", f"{self.entropy:.3f}"),
            ("", "normalised: " + ", ".join(f"{name} {share:.4f}" for name, share in shares)),
        ]
        tables = equation_tables(self._fit)
        trace = [(str(i), f"{dual:.6f}", f"{gap:.2e}") for i, dual, gap in self.trace.itertuples()]
        warning = "The data equations do not hold yet: raise maxiter, or widen the supports."
        return Summary(
            Document(
                title="Multilevel path model by generalized maximum entropy",
                warnings=[] if self.converged else [warning],
                facts=[*model_facts(design), *sample_facts(design), *facts],
                tables=[
                    *tables,
                    self._support_table(),
                    Table("Trace of the dual", ("iteration", "dual", "violation"), trace),
                ],
                notes=[*design_notes(design), *self._notes()],
            )
        )

    def _support_table(self) -> Table:
        entropies, rows = self.coefficient_entropy, []
        for of, label in zip(PARTS, ("{}", "effects of {}", "errors of {}"), strict=True):
            for name, *points in self.supports(of).itertuples():
                entropy = fixed(entropies[name], 4) if of == "coefficients" else ""
                rows.append((label.format(name), number(points[0]), number(points[-1]), entropy))
        return Table("Supports", ("", "lower", "upper", "entropy"), rows)

    def _notes(self) -> Iterator[str]:
        to_data = [p.supports.to_data for of in PARTS for p in self._parts[of]]
        if any(np.count_nonzero(matrix) > len(matrix) for matrix in to_data):
            yield "A default support holds its term's value with higher-order terms centred."
        if len(pressed := self._names[self.coefficient_entropy < _PRESSED]):
            yield (
                f"The estimates of {', '.join(pressed)} lie towards an end of their supports, "
                "which draw them to the centre. Their standard errors do not include that bias."
            )
        if self.bse.isna().any():
            yield (
                "Some standard errors are lost to rounding. Narrow the supports, or centre the "
                "predictors."
            )
        if len(unidentified := self._names[spare_groups(self._fit.design) < 1]):
            yield (
                f"There are too few groups to tell {', '.join(unidentified)} from the groups' own "
                "effects. The supports decide those estimates, and their tests are not reliable."
            )
