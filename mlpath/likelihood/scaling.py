"""Standardisation by QR decomposition, which frees estimation from the data's units and origins.

It is an exact change of basis, so the estimates map back without approximation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, qr_delete

from mlpath.arrays import Array
from mlpath.optimise.variances import VarianceParameters


class DependentColumn(Exception):
    """Columns of an equation are sums of earlier ones; a fixed design ends in its outcome.

    `factor` is None for the fixed design. `sums` holds each such column's weights on the others,
    by their places in that equation's design.
    """

    def __init__(
        self, equation: int, factor: int | None, sums: dict[int, dict[int, float]]
    ) -> None:
        super().__init__(equation, factor, sums)
        self.equation, self.factor, self.sums = equation, factor, sums


@dataclass(frozen=True)
class Scaling:
    """How the standardised problem's parameters map to the data's own scale.

    Attributes
    ----------
    origin : (p,)
    fixed : (p, f)
        γ = origin + fixed γ°. Without constraints, f is p.
    free : (p,)
        Marks the f free coefficients, whose rows of `fixed` are triangular.
    random : (Q, Q)
        τ = random τ° random'. It mixes coefficients only within a block of τ and an equation.
    scales : (K,)
        Each outcome's unit.
    log_jacobian
        What the outcomes' units add to the log-likelihood.
    """

    origin: Array
    fixed: Array
    free: Array
    random: Array
    scales: Array
    log_jacobian: float

    def with_precisions(self, log_precisions: float) -> "Scaling":
        """Count the known variances that the rows were divided by."""
        return replace(self, log_jacobian=self.log_jacobian + log_precisions / 2)

    def standardised(self, change: Array) -> Array:
        """The change in γ° that makes a change in γ, given as (p,) or (p, n)."""
        return np.linalg.solve(self.fixed[self.free], change[self.free])

    def tau(self, standardised: Array) -> Array:
        return self.random @ standardised @ self.random.T

    def psi(self, standardised: Array) -> Array:
        return standardised * self.scales * self.scales[:, None]

    def theta(self, space: VarianceParameters, gamma: Array, tau: Array, psi: Array) -> Array:
        """The standardised θ of parameters on the data's scale."""
        inverse = np.linalg.inv(self.random)
        rest = self.standardised(gamma - self.origin)[: space.unconstrained]
        return space.pack(inverse @ tau @ inverse.T, psi / self.scales / self.scales[:, None], rest)

    def loglike(self, deviance: Array, reml: bool) -> Array:
        restriction = np.log(np.abs(np.diag(self.fixed[self.free]))).sum() if reml else 0.0
        return self.log_jacobian + restriction - deviance / 2


def triangular_root(columns: Array) -> Array:
    """Upper triangular R with R'R = A A', for (n, N) columns A, which it may overwrite."""
    size = len(columns)
    root = np.zeros((size, size))
    if columns.size:
        factored = lapack.dgeqrf(columns.T, lwork=64 * size, overwrite_a=True)[0][:size]
        root[: len(factored)] = np.triu(factored)
    return root * np.where(np.diag(root) < 0, -1.0, 1.0)[:, None]


def new_columns(columns: Array, share: float = 1e-7, rounding: float = 1e-12) -> Array:
    """Which of (n, N) columns the earlier ones do not span, by a QR decomposition.

    A column is new if its residual exceeds a `share` of its variation about its mean, and
    `rounding` times its length.
    """
    spanned = column_sums(columns, share, rounding)
    return np.array([place not in spanned for place in range(len(columns))])


def column_sums(
    columns: Array, share: float = 1e-7, rounding: float = 1e-12
) -> dict[int, dict[int, float]]:
    """For each column that is not among `new_columns`, its weights on those that are."""
    variation = np.linalg.norm(columns - columns.mean(axis=1, keepdims=True), axis=1)
    floor = np.maximum(share * variation, rounding * np.linalg.norm(columns, axis=1))
    return dict(dependent_columns(triangular_root(columns.copy()), floor))


def require_independent(root: Array, floor: Array, equation: int, factor: int | None) -> None:
    """Raise for the columns of which no more than `floor` is their own."""
    if (np.diag(root) <= floor).any():
        raise DependentColumn(equation, factor, dict(dependent_columns(root, floor)))


def dependent_columns(root: Array, floor: Array) -> Iterator[tuple[int, dict[int, float]]]:
    """Each column that the independent ones before it determine, with their weights."""
    places, norms, done = np.arange(len(root)), np.linalg.norm(root, axis=0), 0
    while len(small := np.flatnonzero((np.diag(root) <= floor[places])[done:])):
        done += int(small[0])
        place, earlier = int(places[done]), places[:done]
        weights = upper_inverse(root[:done, :done]) @ root[:done, done]
        used = np.abs(weights) * norms[earlier] > max(1e-5 * norms[place], floor[place])
        yield place, dict(zip(earlier[used].tolist(), weights[used].tolist(), strict=True))
        # A dependent column's row of the root holds part of the later columns, so rotate it back.
        root = qr_delete(np.eye(len(root)), root, done, which="col")[1][:-1]
        root, places = root * np.where(np.diag(root) < 0, -1, 1)[:, None], np.delete(places, done)


def upper_inverse(root: Array) -> Array:
    return lapack.dtrtri(root)[0] if root.size else root


def standardiser(root: Array, observations: int, shift: bool, rescale: bool) -> Array:
    """M such that [F y] M has orthogonal predictors of unit mean square.

    `shift` replaces the outcome by its least squares residual; `rescale` gives it unit variance.
    """
    matrix = np.eye(len(root))
    inverse = upper_inverse(root[:-1, :-1])
    matrix[:-1, :-1] = inverse * np.sqrt(observations)
    if shift:
        matrix[:-1, -1] = -inverse @ root[:-1, -1]
    if rescale:
        matrix[:, -1] *= np.sqrt(observations) / root[-1, -1]
    return matrix


def block_diagonal(blocks: Sequence[Array]) -> Array:
    """Of square blocks. SciPy's takes ten times as long, which a bootstrap's refits would feel."""
    matrix = np.zeros((sum(map(len, blocks)), sum(block.shape[1] for block in blocks)))
    row = column = 0
    for block in blocks:
        height, width = block.shape
        matrix[row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return matrix


def combine(
    standardisers: Sequence[Array], whiteners: Sequence[Sequence[Array]], counts: Sequence[int]
) -> Scaling:
    """The basis from each equation's `standardiser` and, by factor, its random design's."""
    scales = np.array([1 / matrix[-1, -1] for matrix in standardisers])
    unscaled = [matrix * scale for matrix, scale in zip(standardisers, scales, strict=True)]
    origin = np.concatenate([-matrix[:-1, -1] for matrix in unscaled])
    return Scaling(
        origin=origin,
        fixed=block_diagonal([matrix[:-1, :-1] for matrix in unscaled]),
        free=np.ones(len(origin), dtype=bool),
        random=block_diagonal(
            [m * scale for factor in whiteners for m, scale in zip(factor, scales, strict=True)]
        ),
        scales=scales,
        log_jacobian=-float(np.log(scales) @ counts),
    )


def whitener(
    root: Array,
    floor: Array,
    observations: int,
    space: VarianceParameters,
    first: int,
    owner: tuple[int, int],
) -> Array:
    """T that makes one equation's random design orthonormal within each block of τ.

    Its coefficients start at row `first` of τ; `owner` is its equation and factor.
    """
    matrix = np.zeros(root.shape)
    for block in space.blocks:
        places = np.array([row - first for row in block if first <= row < first + len(root)])
        if not len(places):
            continue
        own = root if len(places) == len(root) else triangular_root(root[:, places].T.copy())
        try:
            require_independent(own, floor[places], *owner)
        except DependentColumn as found:
            sums = {
                int(places[place]): {int(places[other]): w for other, w in weights.items()}
                for place, weights in found.sums.items()
            }
            raise DependentColumn(*owner, sums) from None
        matrix[places[:, None], places] = upper_inverse(own) * np.sqrt(observations)
    return matrix
