"""Textbook formulas on the full matrices of `model.matrices()`, and the models to try them on."""

from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import linalg

from tests.samples import MEDIATION, build, mediation_data

SIZES = np.tile([4, 6, 9, 7, 11], 4)


def uneven_data(seed=1):
    data = mediation_data(seed, len(SIZES), SIZES)
    rng = np.random.default_rng(seed + 100)
    data["v"] = rng.uniform(0.5, 2, len(data))
    data["climate"] = 0.5 * data["w"] + rng.normal(size=len(SIZES))[data["g"]]
    # Rows are in no order of groups, and their labels are not their positions.
    return data.sample(frac=1, random_state=seed)


def deficient_data():
    """Group 0 has one row, group 1 two, and group 2 a single value of x."""
    data = uneven_data()
    rank = data.groupby("g").cumcount()
    data = data[(data["g"] > 1) | (rank <= data["g"])]
    return data.assign(x=data["x"].where(data["g"] != 2, 0.7))


def studies():
    return uneven_data().drop_duplicates("g").assign(v=lambda data: data["v"] / 4)


INTERCEPTS = ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"]
CASES = {
    "intercept": (uneven_data, "y ~ x + z + (1 | g)", {}),
    "moderated slope": (uneven_data, "m ~ x", {"between": "x -> m ~ w", "center": "group"}),
    "fixed slopes": (uneven_data, "y ~ m + z + f + (m | g)", {"between": "z -> y ~ w"}),
    "no intercept variance": (uneven_data, "m ~ x + (0 + x | g)", {}),
    "nothing random": (uneven_data, "y ~ x + w + (0 | g)", {}),
    "mediation": (uneven_data, MEDIATION, {"between": "x -> m ~ w"}),
    "fixed mediation": (uneven_data, INTERCEPTS, {"center": "grand"}),
    "by equation": (uneven_data, MEDIATION, {"path_cov": "by_equation"}),
    "diagonal": (uneven_data, MEDIATION, {"path_cov": "diagonal"}),
    "deficient groups": (deficient_data, ["m ~ x", "y ~ m + z + (m | g)"], {}),
    "deviation scores": (deficient_data, ["m ~ 0 + x", "y ~ 0 + m + x"], {"center": "group"}),
    "one deviation score": (uneven_data, ["m ~ 0 + x", "y ~ m"], {"center": "group"}),
    "correlated errors": (deficient_data, ["m ~ x", "y ~ z + x + (z | g)", "m ~~ y"], {}),
    "group-level equation": (
        uneven_data,
        "y ~ x + (1 | g)",
        {"between": ["climate ~ w", "Intercept -> y ~ climate"]},
    ),
    "singular": (uneven_data, "z ~ x + m", {}),
    "meta-regression": (studies, "y ~ w", {"known_variance": "v"}),
    "known variances": (uneven_data, "m ~ x + z + (x | g)", {"known_variance": "v"}),
}


@cache
def case(name):
    """A case's data and model."""
    make, formula, options = CASES[name]
    data = make()
    return data, build(data, formula, **options)


@cache
def fitted(name, reml=True):
    """A case's result, and the dense calculation at its variances."""
    data, model = case(name)
    result = model.fit(reml=reml, ddf="satterthwaite")
    system = System(model, data)
    return result, Dense(system, system.theta(result), reml)


def assert_close(found, expected, tolerance=1e-7):
    """Equal, and missing in the same places, relative to the largest expected value."""
    expected = np.asarray(expected, dtype=float)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    assert np.shape(found) == expected.shape
    assert_allclose(np.asarray(found, dtype=float), expected, rtol=0, atol=tolerance * scale)


def differences(function, at, step=1e-5):
    """Central differences, a row for each argument."""
    moves = step * np.eye(len(at))
    return np.array([(function(at + move) - function(at - move)) / (2 * step) for move in moves])


def symmetric_unit(size, a, b):
    unit = np.zeros((size, size))
    unit[a, b] = unit[b, a] = 1
    return unit


def inverse_sqrt(matrix):
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-10 * values.max()
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T


class System:
    """y, X, the random design Z, and V = known + Σ θ_a patterns_a.

    From the model's layout it takes only which entries of τ and Ψ are free.
    """

    def __init__(self, model, data):
        matrices, layout = model.matrices(), model.design.layout
        self.space, self.outcomes = layout.space, [outcome.name for outcome in layout.outcomes]
        self.level1, self.W = matrices.Z.toarray(), matrices.W.toarray()
        self.y, self.X, self.Z = matrices.Y, self.level1 @ self.W, self.level1[:, matrices.random]
        self.groups = matrices.coefficients.get_level_values("group").unique()
        self.coefficients, self.random = matrices.coefficients, matrices.random
        self.rows, self.params = matrices.rows.to_frame(index=False), matrices.params
        self.members = [np.flatnonzero(self.rows["group"] == group) for group in self.groups]
        self.q = self.Z.shape[1] // len(self.groups)

        position = self.rows["row"].to_numpy()
        equation = pd.Index(self.outcomes).get_indexer(self.rows["outcome"])
        column = model.design.specification.known_variance
        self.known = np.diag(data[column].to_numpy()[position] if column else 0.0 * position)
        each = np.eye(len(self.groups))
        patterns = [
            self.Z @ np.kron(each, symmetric_unit(self.q, a, b)) @ self.Z.T
            for a, b in self.space.tau_entries.T
        ]
        for a, b in self.space.errors:
            unit = symmetric_unit(len(self.outcomes), a, b)
            patterns.append(unit[np.ix_(equation, equation)] * (position == position[:, None]))
        self.patterns = np.array(patterns)

    @cached_property
    def units(self):
        """Each row's known or least squares error standard deviation, on which CR2 works."""
        if self.known.any():
            return np.sqrt(np.diag(self.known))
        squares = pd.Series(self.y - self.X @ np.linalg.lstsq(self.X, self.y)[0]) ** 2
        return np.sqrt(squares.groupby(self.rows["outcome"]).transform("mean").to_numpy())

    def theta(self, result):
        return self.space.pack(result.cov_re.to_numpy(), result.cov_resid.to_numpy())


class Dense:
    """The log-likelihood at θ with γ profiled out, and all that follows from it."""

    def __init__(self, system, theta, reml):
        self.system, self.theta, self.reml = system, theta, reml
        self.tau, X = system.space.tau(theta), system.X
        self.V = system.known + np.tensordot(theta, system.patterns, 1)
        self.precision = np.linalg.inv(self.V)
        self.weighted = self.precision @ X
        self.C = np.linalg.inv(X.T @ self.weighted)
        self.gamma = self.C @ self.weighted.T @ system.y
        self.residuals = system.y - X @ self.gamma
        self.P = self.precision - self.weighted @ self.C @ self.weighted.T
        self.Py = self.precision @ self.residuals
        self.traced = self.P if reml else self.precision
        count = len(X) - reml * X.shape[1]
        log_det = np.linalg.slogdet(self.V)[1] - reml * np.linalg.slogdet(self.C)[1]
        self.llf = -(count * np.log(2 * np.pi) + log_det + self.residuals @ self.Py) / 2

    def at(self, theta):
        return Dense(self.system, theta, self.reml)

    @cached_property
    def row_scores(self):
        """(v, N) terms whose sum over any whole groups is their share of the gradient."""
        patterns = self.system.patterns
        return (patterns @ self.Py * self.Py - np.sum(patterns * self.traced, axis=2)) / 2

    @property
    def gradient(self):
        return self.row_scores.sum(axis=1)

    @cached_property
    def expected(self):
        products = self.traced @ self.system.patterns
        return np.tensordot(products, products, ((1, 2), (2, 1))) / 2

    @cached_property
    def observed(self):
        moved = self.system.patterns @ self.Py
        return moved @ self.P @ moved.T - self.expected

    @cached_property
    def gamma_slopes(self):
        """(v, p) ∂γ/∂θ."""
        return -self.system.patterns @ self.Py @ self.weighted @ self.C

    @cached_property
    def cov_slopes(self):
        """(v, p, p) ∂C/∂θ."""
        return self.C @ self.weighted.T @ self.system.patterns @ self.weighted @ self.C

    @cached_property
    def cov_theta(self):
        """From the observed information in any root of τ that has τ's rank."""
        space = self.system.space
        slope = space.as_matrices(self.gradient)[0]
        moves, bends = [], []
        for block in space.blocks:
            rows = np.eye(self.system.q)[:, list(block)]
            values, vectors = np.linalg.eigh(rows.T @ self.tau @ rows)
            for column in (rows @ vectors * np.sqrt(np.abs(values))).T[values > 1e-9]:
                changes = [np.outer(row, column) + np.outer(column, row) for row in rows.T]
                moves += [space.pack(each, np.zeros((space.equations,) * 2)) for each in changes]
                bends.append(-2 * rows.T @ slope @ rows)
        errors = np.eye(len(self.theta))[space.error_part]
        moves = np.array([*moves, *errors]).reshape(-1, len(self.theta))
        bend = linalg.block_diag(*bends, np.zeros((len(errors),) * 2))
        # Rotating a root leaves τ alone; the triangular root has no such directions.
        kept = linalg.orth(moves)
        hessian = kept.T @ (moves @ self.observed @ moves.T + bend) @ kept
        return moves.T @ kept @ np.linalg.solve(hessian, kept.T @ moves)

    @cached_property
    def correction(self):
        """J cov(θ) J'."""
        return self.gamma_slopes.T @ self.cov_theta @ self.gamma_slopes

    def satterthwaite(self, contrast, cov):
        slopes = contrast @ self.cov_slopes @ contrast
        return 2 * (contrast @ cov @ contrast) ** 2 / (slopes @ self.cov_theta @ slopes)

    def added_cov(self, cov_theta):
        """Λ, as Kenward and Roger (1997) write it."""
        moved = self.system.patterns @ self.weighted
        first = self.weighted.T @ moved
        second = moved.mT[:, None] @ (self.precision @ moved)
        terms = second - first[:, None] @ self.C @ first
        return self.C @ np.tensordot(cov_theta, terms) @ self.C

    @cached_property
    def kenward_roger(self):
        """The adjusted C, for a V that is linear in θ."""
        return self.C + 2 * self.added_cov(np.linalg.inv(self.expected))

    def kenward_roger_test(self, contrasts, cov):
        """The denominator degrees of freedom and the scale of F."""
        q, W = len(contrasts), np.linalg.inv(self.expected)
        moved = contrasts.T @ np.linalg.solve(contrasts @ cov @ contrasts.T, contrasts)
        moved = moved @ self.cov_slopes
        traces = np.trace(moved, axis1=1, axis2=2)
        A1, A2 = traces @ W @ traces, np.einsum("ab,aij,bji->", W, moved, moved)
        B, g = (A1 + 6 * A2) / (2 * q), ((q + 1) * A1 - (q + 4) * A2) / ((q + 2) * A2)
        c1, c2, c3 = (top / (3 * q + 2 * (1 - g)) for top in (g, q - g, q + 2 - g))
        mean = 1 / (1 - A2 / q)
        variance = 2 / q * (1 + c1 * B) / ((1 - c2 * B) ** 2 * (1 - c3 * B))
        freedom = 4 + (q + 2) / (q * variance / (2 * mean**2) - 1)
        return freedom, freedom / (mean * (freedom - 2))

    def score_weights(self, bias_reduced):
        """(J, N, p): each group's M, such that its score for γ is M' times the residuals."""
        X = self.system.X
        weights = np.zeros((len(self.system.members), *X.shape))
        units = self.system.units
        for own, rows in zip(weights, self.system.members, strict=True):
            own[rows] = self.weighted[rows]
            if bias_reduced and len(rows):
                unit = units[rows, None]
                V, fixed = self.V[np.ix_(rows, rows)] / unit / unit.T, X[rows] / unit
                upper = np.linalg.cholesky(V).T
                middle = upper @ (V - fixed @ self.C @ fixed.T) @ upper.T
                own[rows] = upper.T @ inverse_sqrt(middle) @ upper @ (own[rows] * unit) / unit
        return weights

    def sandwich(self, bias_reduced, joint):
        influence = self.residuals @ self.score_weights(bias_reduced) @ self.C
        if joint:
            scores = np.array([self.row_scores[:, own].sum(axis=1) for own in self.system.members])
            scores += self.residuals @ self.score_weights(False) @ self.gamma_slopes.T
            influence += scores @ self.cov_theta @ self.gamma_slopes
        return influence.T @ influence

    def hotelling(self, contrasts, bias_reduced):
        """The Wishart degrees of freedom of the sandwich; for one row, Bell and McCaffrey's."""
        X = self.system.X
        loadings = self.score_weights(bias_reduced) @ self.C @ contrasts.T
        moved = (self.V - X @ self.C @ X.T) @ loadings
        products = np.tensordot(loadings, moved, (1, 1))
        scale = inverse_sqrt(np.einsum("isit->st", products))
        products = np.einsum("iajb,as,bt->isjt", products, scale, scale, optimize=True)
        variance = np.einsum("isjt,itjs->", products, products)
        variance += np.einsum("isjs,itjt->", products, products)
        return len(contrasts) * (len(contrasts) + 1) / variance

    def posterior(self, j):
        """Group j's U: its mean, its covariance given γ, and minus the mean's slope in γ."""
        rows, q = self.system.members[j], self.system.q
        Z = self.system.Z[rows, j * q : (j + 1) * q]
        gain = self.tau @ Z.T @ self.precision[np.ix_(rows, rows)]
        cov = self.tau - gain @ Z @ self.tau
        return gain @ self.residuals[rows], cov, gain @ self.system.X[rows]

    def own_fit(self, j, outcome):
        """Group j's least squares fit of one equation's y − Xγ on its random columns.

        Rows are divided by any known standard deviations. It gives the rows, the places in τ,
        the matrix that takes rows to coefficients, the rank and the residual sum of squares.
        """
        system, q = self.system, self.system.q
        rows = system.members[j][system.rows["outcome"].to_numpy()[system.members[j]] == outcome]
        names = system.coefficients[system.random][:q].get_level_values("coefficient")
        places = np.flatnonzero([name.endswith(f"->{outcome}") for name in names])
        weights = np.diag(system.known)[rows] ** -0.5 if system.known.any() else np.ones(len(rows))
        Z, errors = system.Z[np.ix_(rows, j * q + places)] * weights[:, None], self.residuals[rows]
        projection = np.linalg.pinv(Z, rtol=1e-9) * weights
        rank = np.linalg.matrix_rank(Z, tol=1e-9) if Z.size else 0
        squares = np.sum((errors * weights - Z @ projection @ errors) ** 2)
        return rows, places, projection * (1 if rank == len(places) else np.nan), rank, squares
