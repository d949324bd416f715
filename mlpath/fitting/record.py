"""A finished fit, and what follows from it for each group and row."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlpath.arrays import Array
from mlpath.design.predictor import PredictionRows, linear_predictor
from mlpath.design.record import Design
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import Estimates, ParameterCovariance
from mlpath.fitting.group_fits import GroupFits, VarianceTest, fit_groups
from mlpath.fitting.kernels import evaluate_at
from mlpath.fitting.search import SANDWICHES, Options
from mlpath.likelihood import batched
from mlpath.optimise.objective import Evaluation, Posterior
from mlpath.specification.layout import Regressor

# The first word of the questions whose refits outlast the rows.
WITHIN = "within"


@dataclass(frozen=True)
class BetweenPath:
    """A mediator's path within groups, and the one between the groups of `factor` with its test."""

    source: str
    target: str
    factor: str
    within: float
    between: float
    se: float
    pvalue: float


@dataclass
class Memo:
    """What has been computed from a fit so far: the one part of it that changes.

    A fit without rows answers from here, since it can compute none of these again.

    Attributes
    ----------
    point
        The likelihood at the estimates. It is never saved.
    random_effects, variance_tests
        By grouping factor.
    refits
        By question, the larger model that its effects are read from; None if this one serves.
    """

    point: Evaluation | None = None
    random_effects: dict[str, Posterior] | None = None
    variance_tests: dict[str, list[VarianceTest]] = field(default_factory=dict)
    between_paths: list[BetweenPath] | None = None
    refits: dict[str, "Fit | None"] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"point": None}


@dataclass(frozen=True)
class Fit:
    """A design, its estimates and their sampling distribution.

    `nodes` is the quadrature's, or 0 for expectation propagation, and `nodes_capped` says that
    no finer grid could confirm them. `memo` belongs to these estimates: to change them, or the
    design, use `with_estimates`.
    """

    design: Design
    options: Options
    estimates: Estimates
    covariance: ParameterCovariance
    freedom: DegreesOfFreedom
    nodes: int | None = None
    nodes_capped: bool = False
    memo: Memo = field(default_factory=Memo)

    @property
    def point(self) -> Evaluation:
        """The likelihood at the estimates. A loaded result evaluates it again."""
        if self.memo.point is None:
            self.memo.point = evaluate_at(
                self.design, self.options.reml, self.nodes, self.estimates
            )
        return self.memo.point

    @property
    def random_effects(self) -> dict[str, Posterior]:
        """Each factor's empirical Bayes residuals and their covariance given γ."""
        if self.memo.random_effects is None:
            self.memo.random_effects = self.posteriors(with_slopes=False)
        return self.memo.random_effects

    def with_estimates(self, estimates: Estimates, **changes: Any) -> "Fit":
        """The fit with other estimates, and with nothing that was computed from the old ones."""
        return replace(self, estimates=estimates, memo=Memo(), **changes)

    def posteriors(self, with_slopes: bool) -> dict[str, Posterior]:
        """The random effects' conditional means and covariances, on the data's scale.

        Their slopes in γ, if asked for, are in the basis where γ's covariance is the identity.
        """
        design, found = self.design, {}
        scaling, space = design.problem.scaling, design.layout.space
        each = zip(design.levels, space.factors, self.point.posteriors(with_slopes), strict=True)
        for name, rows, posterior in each:
            scale, slopes = scaling.random[rows, rows], posterior.gamma_slopes
            live = np.diag(self.estimates.tau)[rows, None] > 0
            if slopes is not None:
                root = scaling.standardised(self.covariance.gls_root)
                slopes = np.tensordot(scale * live, root.T @ slopes, 1)
            cov = batched.congruent(scale * live, posterior.cov)
            found[name] = Posterior(scale * live @ posterior.mean, cov, slopes)
        return found

    def fitted(self) -> dict[str, Array]:
        """Each outcome's mean on the analysed rows, under the empirical Bayes coefficients."""
        design, gamma = self.design, self.estimates.gamma
        frame = PredictionRows.fitted(design)
        effects = {name: each.mean for name, each in self.random_effects.items()}
        outcomes = {k: design.layout.outcomes[k] for k in design.layout.individual}
        return {
            outcome.name: outcome.family.mean(linear_predictor(design, k, frame, gamma, effects))
            for k, outcome in outcomes.items()
        }

    def between_design(self, factor: str) -> tuple[list[Regressor], Array, Array]:
        """A factor's coefficients, the one that each γ predicts or -1, and each γ's (J,) column."""
        layout = self.design.layout
        keys = {regressor.key for regressor in layout.coefficients}
        others = (r for r in layout.random[factor] if r.key not in keys)
        coefficients = [*layout.coefficients, *others]
        rows = {regressor.key: row for row, regressor in enumerate(coefficients)}
        owners = [rows.get(r.key, rows.get((r.equation, r.within, ()), -1)) for r in layout.params]
        plain = [replace(r, between=()) if r.key in rows else r for r in layout.params]
        return coefficients, np.array(owners), self.design.levels[factor].between(plain)

    def group_coefficients(self, factor: str) -> tuple[list[Regressor], Array, Array]:
        """A factor's coefficients, and their (n, J) predictions without and with its own U."""
        layout, level = self.design.layout, self.design.levels[factor]
        coefficients, owners, columns = self.between_design(factor)
        rows = {regressor.key: row for row, regressor in enumerate(coefficients)}
        fitted = (owners == np.arange(len(rows))[:, None]) * self.estimates.gamma @ columns
        for parent, codes in level.parents.items():
            for r, values in zip(
                layout.random[parent], self.random_effects[parent].mean, strict=True
            ):
                if r.key in rows:
                    fitted[rows[r.key]] += values[codes]
                elif r.between:
                    fitted[rows[r.equation, r.within, ()]] += values[codes] * level.between([r])[0]
        total = fitted.copy()
        total[[rows[r.key] for r in layout.random[factor]]] += self.random_effects[factor].mean
        return coefficients, fitted, total

    @cached_property
    def group_fits(self) -> GroupFits:
        return fit_groups(self.design.problem, self.point.gamma)

    def without_data(self) -> "Fit":
        design = self.design.without_data(complete=self.options.cov_type in SANDWICHES)
        kept = {
            question: fit and fit.without_data()
            for question, fit in self.memo.refits.items()
            if question.startswith(WITHIN) and not design.has_moments
        }
        memo = replace(self.memo, point=None, random_effects=self.random_effects, refits=kept)
        return replace(self, design=design, memo=memo)
