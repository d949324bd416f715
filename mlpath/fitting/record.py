"""A finished fit, and what follows from it for each group and row."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.design.predictor import PredictionRows, linear_predictor
from mlpath.design.record import Design
from mlpath.families.responses import mean_response
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import Estimates, ParameterCovariance
from mlpath.fitting.group_fits import GroupFits, VarianceTest, fit_groups
from mlpath.fitting.kernels import evaluate_at
from mlpath.fitting.search import Options
from mlpath.likelihood import batched
from mlpath.likelihood.moments.two_level import TwoLevelPoint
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
class Fit:
    """A design, its estimates and their sampling distribution.

    `nodes` is the quadrature's, or 0 for expectation propagation, and `nodes_capped` says that
    no finer grid could confirm them.
    """

    design: Design
    options: Options
    estimates: Estimates
    sampling: ParameterCovariance
    freedom: DegreesOfFreedom
    nodes: int | None = None
    nodes_capped: bool = False
    # Filled on demand, and kept so that a summary needs no data.
    variance_tests: dict[str, list[VarianceTest]] = field(default_factory=dict)
    between_paths: list[BetweenPath] | None = None
    # By question, the larger model that its effects are read from; None if this one serves.
    refits: dict[str, "Fit | None"] = field(default_factory=dict)

    @cached_property
    def point(self) -> Evaluation:
        """The likelihood at the estimates. A loaded result evaluates it again."""
        return evaluate_at(self.design, self.options.reml, self.nodes, self.estimates)

    @cached_property
    def effects(self) -> dict[str, Posterior]:
        """Each factor's empirical Bayes residuals and their covariance given γ."""
        return self.posteriors(with_slopes=False)

    def posteriors(self, with_slopes: bool) -> dict[str, Posterior]:
        """On the data's scale, with any slopes in the basis where C is the identity."""
        design, found = self.design, {}
        scaling, space = design.problem.scaling, design.layout.space
        each = zip(design.levels, space.factors, self.point.posteriors(with_slopes), strict=True)
        for name, rows, posterior in each:
            scale, slopes = scaling.random[rows, rows], posterior.gamma_slopes
            live = np.diag(self.estimates.tau)[rows, None] > 0
            if slopes is not None:
                root = np.linalg.solve(scaling.fixed, self.sampling.gls_root)
                slopes = np.tensordot(scale * live, root.T @ slopes, 1)
            cov = batched.congruent(scale * live, posterior.cov)
            found[name] = Posterior(scale * live @ posterior.mean, cov, slopes)
        return found

    def fitted(self) -> dict[str, Array]:
        """Each outcome's mean on the analysed rows, under the empirical Bayes coefficients."""
        design, gamma = self.design, self.estimates.gamma
        frame, effects = (
            PredictionRows.fitted(design),
            {n: each.mean for n, each in self.effects.items()},
        )
        return {
            outcome.name: mean_response(
                outcome.family, linear_predictor(design, k, frame, gamma, effects)
            )
            + (frame.known(design.centres.by_group[outcome.name,]) if outcome.deviation else 0)
            for k, outcome in enumerate(design.layout.outcomes)
            if not outcome.group_level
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
            for r, values in zip(layout.random[parent], self.effects[parent].mean, strict=True):
                if r.key in rows:
                    fitted[rows[r.key]] += values[codes]
                elif r.between:
                    fitted[rows[r.equation, r.within, ()]] += values[codes] * level.between([r])[0]
        total = fitted.copy()
        total[[rows[r.key] for r in layout.random[factor]]] += self.effects[factor].mean
        return coefficients, fitted, total

    @cached_property
    def group_fits(self) -> GroupFits:
        point = self.point
        assert isinstance(point, TwoLevelPoint)
        return fit_groups(point.likelihood.reduced, self.design.problem.scaling, point.gamma)

    def without_data(self) -> "Fit":
        design = self.design.without_data()
        kept = {
            question: fit and fit.without_data()
            for question, fit in self.refits.items()
            if question.startswith(WITHIN) and not design.has_moments
        }
        other = replace(self, design=design, refits=kept)
        other.effects = self.effects
        return other

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "point"}
