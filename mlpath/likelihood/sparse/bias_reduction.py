"""Bell and McCaffrey's adjustment for clusters of any size, without forming their covariance.

In the basis where C is the identity, a cluster's residuals have covariance V - XX'. The adjustment
is the symmetric A with A (V - XX') A = V. With G = V (V² + t²)⁻¹, the integral of an inverse square
root and Woodbury's identity give

    A = I + (2/π) ∫ G X (I - X'G X)⁻¹ X'G dt,  over t > 0.

G is the real part of (V - it)⁻¹, and V - it is a mixed model's covariance with complex error
variances. So each point of the integral costs one sparse solve of the mixed model equations.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters

# The midpoint rule in arsinh(t) errs by about exp(-π² / step), and its tail by exp(-3 reach).
_STEP, _REACH = 0.55, 6.0
# A cluster whose leverage is this near 1 determines a coefficient alone, and has no residual there.
_ALONE = 1e-8


class ShiftedForms:
    """Each cluster's Y'(V - it)⁻¹Y, where V = ZZ' + Ψ ⊗ I.

    Parameters
    ----------
    designs
        Each equation's (N, n) rows of Z, which holds τ's root. Inner factors come first.
    columns : (K, N, c)
        Y.
    rows, effects
        The clusters of the N individuals and of the n random effects.

    Attributes
    ----------
    squares : (M, c, c)
        Y'Y.
    bounds
        V's eigenvalues lie between these.
    """

    def __init__(
        self,
        designs: Sequence[sparse.csr_array],
        psi: Array,
        columns: Array,
        rows: Clusters,
        effects: Clusters,
    ) -> None:
        # Equations that are rotated to Ψ's axes have independent errors, whatever the shift.
        self._variances, axes = np.linalg.eigh(psi)
        rotated = [reduce(add, map(mul, designs, axis)) for axis in axes.T]
        columns = np.tensordot(axes.T, columns, 1)
        self._zz = [(z.T @ z).tocsc() for z in rotated]
        self._zy = np.array([z.T @ y for z, y in zip(rotated, columns, strict=True)])
        self._yy = np.array([rows.products(y, y) for y in columns])
        self._effects, self.squares = effects, self._yy.sum(axis=0)
        largest = effects.sums(np.sum([zz.diagonal() for zz in self._zz], axis=0)).max()
        self.bounds = self._variances[0], self._variances[-1] + largest

    def at(self, shift: float) -> Array:
        """(M, c, c), complex."""
        weights = 1 / (self._variances - 1j * shift)
        sides = np.tensordot(weights, self._zy, 1)
        matrix = sparse.eye_array(len(sides), format="csc")
        for weight, zz in zip(weights, self._zz, strict=True):
            matrix = matrix + weight * zz
        # The real part is positive definite, so no pivoting need disturb the order of the factors.
        factored = splu(matrix, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        explained = self._effects.products(sides, factored.solve(sides))
        return np.tensordot(weights, self._yy, 1) - explained


def bias_reduced(plain: Array, forms: ShiftedForms) -> tuple[Array, Array]:
    """M'[X r] and M'VM, for M = A V⁻¹X.

    `plain` is each cluster's (p, p + 1) X'V⁻¹[X r], and `forms` are those of Y = V⁻¹[X r].
    Where a cluster determines a coefficient alone, A is the Moore-Penrose root, and M'X is given
    as zero in that direction, which no other cluster shares.
    """
    information = plain[..., :-1]
    leverages, axes = np.linalg.eigh(information)
    alone = leverages > 1 - _ALONE
    room = np.where(alone, 0, 1 - leverages)
    # In these axes I - X'V⁻¹X is diagonal, and its zeros are exact.
    basis = np.zeros(forms.squares.shape)
    basis[:, :-1, :-1], basis[:, -1, -1] = axes, 1
    kept = np.append(~alone, np.ones((len(alone), 1), dtype=bool), axis=1)[:, None]
    identity = np.eye(axes.shape[-1])

    def rotated(matrices: Array) -> Array:
        return axes.mT @ matrices[:, : len(identity)] @ basis

    start, squares = rotated(plain) * ~alone[..., None], rotated(forms.squares)[..., :-1]
    adjusted = start.copy()
    least, most = forms.bounds[0] * np.sqrt(room[~alone].min(initial=1)), forms.bounds[1]
    for point in np.arange(_STEP / 2, np.arcsinh(most / least) + _REACH, _STEP):
        shift, weight = least * np.sinh(point), least * np.cosh(point) * _STEP * 2 / np.pi
        found = forms.at(shift)
        lost, left = shift**2 * rotated(found.real), squares - shift * rotated(found.imag)[..., :-1]
        middle = room[..., None] * identity + lost[..., :-1]
        adjusted += weight * left @ np.linalg.solve(middle, (start - lost) * kept)

    # M'(V - XX')M is X'V⁻¹X by A's definition, less what the missing residuals would give.
    own = leverages[..., None] * identity + adjusted[..., :-1] @ adjusted[..., :-1].mT
    if alone.any():
        cubes = rotated(forms.at(0).real)[..., :-1]
        cubes, reach = (
            np.where(alone[:, None] & alone[..., None], cubes, identity),
            squares * alone[:, None],
        )
        own -= reach @ np.linalg.solve(cubes, reach.mT)
    return axes @ adjusted @ basis.mT, axes @ own @ axes.mT
