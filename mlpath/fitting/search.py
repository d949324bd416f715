"""The options of a fit, and the search for the optimum that they ask for."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from mlpath.design.record import Design
from mlpath.errors import FormulaError, require_choice
from mlpath.fitting.estimates import Estimates, point_estimates
from mlpath.fitting.kernels import likelihood_of
from mlpath.fitting.threads import one_pool
from mlpath.likelihood.generalized.integrals import PROPAGATION
from mlpath.optimise.em import em
from mlpath.optimise.newton import Method, Optimum, igls, minimise, newton
from mlpath.optimise.objective import Likelihood
from mlpath.progress import Progress
from mlpath.specification import needs

# Each method, and its default number of iterations.
_METHODS: dict[str, tuple[Method, int]] = {
    "newton": (newton, 300),
    "em": (em, 3000),
    "igls": (igls, 3000),
}
# A smaller error variance, as a share of the outcome's, can lose another model's start to rounding.
_LEAST_START = 1e-6
SANDWICHES = ("CR0", "CR2")


@dataclass(frozen=True)
class Options:
    """The arguments of `PathModel.fit`."""

    reml: bool
    method: str = "newton"
    cov_type: str = "nonrobust"
    ddf: str | None = None
    maxiter: int | None = None
    quadrature: int | None = None

    def for_refit(self, **changes: Any) -> "Options":
        """The options of a further fit, which the user's method and limit do not hold back."""
        return replace(self, method="newton", maxiter=None, **changes)

    def without_grid(self) -> "Options":
        """With expectation propagation, unless the user chose a rule. Users cannot name it."""
        return replace(self, quadrature=PROPAGATION if self.quadrature is None else self.quadrature)

    def validated(self) -> "Options":
        """The options, if a user may ask for them."""
        require_choice("method", self.method, tuple(_METHODS))
        require_choice("cov_type", self.cov_type, ("nonrobust", "gls", *SANDWICHES))
        require_choice("ddf", self.ddf, (None, "satterthwaite", "kenward-roger", "hlm", "normal"))
        for name, value, least in (
            ("maxiter", self.maxiter, 0),
            ("quadrature", self.quadrature, 1),
        ):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise FormulaError(f"{name} must be a whole number from {least} up, not {value!r}.")
        return self

    def check(self, design: Design) -> None:
        """Refuse the options that this model cannot take."""
        traits = needs.traits(design.layout)
        for operation, asked in (
            (needs.REML, self.reml),
            (needs.IGLS, self.method == "igls"),
            (needs.EM, self.method == "em"),
            (needs.KENWARD_ROGER, self.ddf == "kenward-roger"),
        ):
            if asked:
                operation.require(traits)
        if self.cov_type in SANDWICHES and design.clusters is None:
            raise needs.SANDWICH.refusal(needs.Need.CLUSTERS, f"`cov_type={self.cov_type!r}`")
        if self.ddf == "kenward-roger" and (not self.reml or self.cov_type in SANDWICHES):
            raise FormulaError(
                "ddf='kenward-roger' adjusts the model-based standard errors of a REML fit. "
                "Leave `ddf` out: the default allows for few groups too."
            )


@one_pool()
def optimise(
    design: Design,
    options: Options,
    start: Estimates | None = None,
    likelihood: Likelihood | None = None,
) -> Optimum:
    likelihood = likelihood or likelihood_of(design, options.reml, options.quadrature)
    method, maxiter = _METHODS[options.method]
    theta = None
    if start is not None:
        theta = design.problem.scaling.theta(likelihood.space, start.gamma, start.tau, start.psi)
        variances = [i for i, (k, j) in enumerate(likelihood.space.errors) if k == j]
        errors = theta[likelihood.space.error_part]
        errors[variances] = np.maximum(errors[variances], _LEAST_START)
    with Progress("Fitting") as progress:
        limit = maxiter if options.maxiter is None else options.maxiter
        return minimise(likelihood, method, limit, theta, progress.step)


def estimate(design: Design, options: Options, start: Estimates | None = None) -> Estimates:
    """Point estimates alone, for refits."""
    optimum = optimise(design, options, start)
    return point_estimates(optimum, design, options.reml)
