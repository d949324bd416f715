"""The random effects' conditional mode at one θ, by penalised iteratively reweighted least squares.

That is Newton's method on the joint density of outcomes and effects, here with step halving.
"""

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.generalized.crossed import CrossedEquations
from mlpath.likelihood.generalized.mixed_model_equations import MixedModelEquations, NestedEquations
from mlpath.likelihood.generalized.sorted_rows import SortedRows
from mlpath.optimise.variances import matrix_root

# Convergence is quadratic, so after a step this short the error is about its square.
_LAST_STEP = 1e-6
_MOST_STEPS = 60
_MOST_HALVINGS = 40
_ROUNDING = 2e-14


class PenalisedLikelihood:
    """The joint density at one θ, as a function of the random effects; `offset` is added to η."""

    def __init__(self, data: SortedRows, theta: Array, offset: Array | float = 0.0) -> None:
        if not np.isfinite(theta).all():
            raise np.linalg.LinAlgError("The parameters are not finite.")
        self.data, self.theta, self.fixed_part = data, theta, data.fixed_part(theta) + offset
        space, gaussian = data.space, np.ix_(data.gaussian, data.gaussian)
        tau = space.tau(theta)[np.ix_(data.order, data.order)]
        self.roots = [matrix_root(tau[factor.span, factor.span]) for factor in data.factors]
        psi = space.psi(theta)
        deviations = np.diag(np.linalg.cholesky(psi[gaussian]))
        self.constant = data.rows * np.log(2 * np.pi * deviations**2).sum()
        self.constant -= 2 * data.log_constant
        self.precision = np.zeros(psi.shape)
        self.precision[gaussian] = np.linalg.inv(psi[gaussian])

    def factorise(self, weights: Array) -> MixedModelEquations:
        kind = NestedEquations if self.data.nested else CrossedEquations
        return kind(self.data, self.roots, self.data.cross_products(weights, self.precision))

    def newton_step(
        self, mode: "Mode", scores: Array, factorised: MixedModelEquations
    ) -> tuple[Array, Array]:
        """Newton's step in u, and the rows' scores after it to first order.

        It sets out from τa and not from u, which restores u = τa after rounding or a new τ.
        """
        data, step = self.data, -mode.effects
        for factor, root in zip(data.factors, self.roots, strict=True):
            step[factor.part] += (root @ root.T @ factor.effects(mode.dual)).ravel()
        scores = scores - self.weigh(mode.weights, data.random_part(step))
        onward = factorised.solve(data.random_sums(scores) - mode.dual)
        return step + onward, scores - self.weigh(mode.weights, data.random_part(onward))

    def weigh(self, weights: Array, values: Array) -> Array:
        """W times values on the rows, where `weights` are the non-Gaussian rows'."""
        weighted = weights * values
        if self.data.gaussian:
            weighted += self.precision @ values
        return weighted


class Mode:
    """A candidate for the mode, with the rows' log-probabilities expanded around it.

    The expansions are Taylor's, unless (2, K, N) `sites` give their slopes at η = 0 and weights.

    Attributes
    ----------
    effects, dual
        u, and an a with u = τa, so that the prior's penalty a'u needs no inverse.
    eta, log_kernels, scores, weights, weight_slopes : (K, N)
        Of the last four, a Gaussian equation has only its scores.
    deviance
        Minus twice the log-probability of the outcomes given u, plus that penalty.
    """

    def __init__(
        self, model: PenalisedLikelihood, effects: Array, dual: Array, sites: Array | None = None
    ) -> None:
        self.model, self.effects, self.dual = model, effects, dual
        data = model.data
        self.eta = model.fixed_part + data.random_part(effects)
        expansions = np.zeros((4, *self.eta.shape))
        self.log_kernels, self.scores, self.weights, self.weight_slopes = expansions
        squares = 0.0
        if data.gaussian:
            residuals = data.outcomes - self.eta
            self.scores += model.precision @ residuals
            squares = float(np.vdot(self.scores, residuals))
        for k, family in data.families.items():
            rows = data.outcomes[k], self.eta[k]
            self.log_kernels[k] = family.log_kernel(*rows)
            if sites is None:
                self.scores[k], self.weights[k], self.weight_slopes[k] = family.derivatives(*rows)
            else:
                self.scores[k], self.weights[k] = sites[0, k] - sites[1, k] * rows[1], sites[1, k]
        terms = np.array([model.constant, squares, -2 * self.log_kernels.sum(), dual @ effects])
        self.deviance = float(terms.sum())
        self.noise = _ROUNDING * (float(np.abs(terms).sum()) + data.rows)


def find_mode(model: PenalisedLikelihood, near: Mode | None) -> tuple[Mode, MixedModelEquations]:
    """Search from the mode at a neighbouring θ if there is one, and else from zero."""
    if near is not None:
        try:
            return _penalised_irls(_warm_start(model, near))
        except np.linalg.LinAlgError:
            pass  # A distant θ can make the old effects a worse start than none.
    origin = np.zeros(model.data.effect_count)
    return _penalised_irls(Mode(model, origin, origin))


def _warm_start(model: PenalisedLikelihood, near: Mode) -> Mode:
    """The mode under a new θ if the rows kept their expansion around the old mode.

    The old effects need not lie in the range of the new τ; these do.
    """
    data = model.data
    eta = near.eta + model.fixed_part - near.model.fixed_part
    scores = near.scores - near.weights * (eta - near.eta)
    scores[data.gaussian] = model.precision[data.gaussian] @ (data.outcomes - eta)
    step, scores = model.newton_step(near, scores, model.factorise(near.weights))
    return Mode(model, near.effects + step, data.random_sums(scores))


def _penalised_irls(mode: Mode) -> tuple[Mode, MixedModelEquations]:
    model, length = mode.model, np.inf
    for _ in range(_MOST_STEPS):
        factorised = model.factorise(mode.weights)
        if length < _LAST_STEP:
            return mode, factorised
        step, scores = model.newton_step(mode, mode.scores, factorised)
        length = np.abs(step).max(initial=0)
        if length < _LAST_STEP**2:
            return mode, factorised
        dual_step = model.data.random_sums(scores) - mode.dual
        for halvings in range(_MOST_HALVINGS):
            share = 0.5**halvings
            trial = Mode(model, mode.effects + share * step, mode.dual + share * dual_step)
            if length < _LAST_STEP or trial.deviance <= mode.deviance + mode.noise:
                break
        else:
            break
        mode = trial
    raise np.linalg.LinAlgError("The random effects' mode was not found.")
