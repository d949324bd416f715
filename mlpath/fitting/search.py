"""The options of a fit, and the search for the optimum that they ask for."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from mlpath.design.record import Design
from mlpath.errors import FormulaError, require_choice
from mlpath.fitting.estimates import Estimates, point_estimates
from mlpath.fitting.kernels import likelihood_of
from mlpath.fitting.threads import one_pool
from mlpath.likelihood.moments.em import em
from mlpath.optimise.newton import Method, Optimum, igls, minimise, newton
from mlpath.optimise.objective import Likelihood
from mlpath.progress import Progress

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

    def check(self, design: Design) -> None:
        layout = design.layout
        require_choice("method", self.method, tuple(_METHODS))
        require_choice("cov_type", self.cov_type, ("nonrobust", "gls", *SANDWICHES))
        require_choice("ddf", self.ddf, (None, "satterthwaite", "kenward-roger", "hlm", "normal"))
        for name, value, least in (
            ("maxiter", self.maxiter, 0),
            ("quadrature", self.quadrature, 1),
        ):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise FormulaError(f"{name} must be a whole number from {least} up, not {value!r}.")
        if self.reml and not layout.gaussian:
            raise FormulaError("REML is defined for Gaussian models only. Leave `reml` out.")
        if self.method == "igls" and not layout.gaussian:
            raise FormulaError("method='igls' needs Gaussian equations. Leave `method` out.")
        if self.method == "em" and not layout.moments_suffice:
            raise FormulaError(
                "method='em' needs a Gaussian model with one grouping factor. Leave `method` out."
            )
        if self.ddf == "kenward-roger" and (not self.reml or self.cov_type in SANDWICHES):
            raise FormulaError(
                "ddf='kenward-roger' adjusts the model-based standard errors of a REML fit. "
                "Leave `ddf` out: the default allows for few groups too."
            )
        if self.cov_type in SANDWICHES and not layout.moments_suffice:
            raise FormulaError(
                f"cov_type={self.cov_type!r} needs a Gaussian model with one grouping factor. "
                "Leave `cov_type` out. Unless factors are crossed, the result's "
                "bootstrap(kind='groups') then gives robust intervals."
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
    return point_estimates(optimum, design.problem.scaling, options.reml)
