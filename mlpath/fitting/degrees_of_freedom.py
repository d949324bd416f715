"""Denominator degrees of freedom for any contrast of γ."""

from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array


@dataclass(frozen=True)
class DegreesOfFreedom:
    """A rule for degrees of freedom, and the arrays that it needs.

    Attributes
    ----------
    rule
        "normal", "hlm", "satterthwaite", "corrected", "kenward-roger" or "bell-mccaffrey".
    root : (p, f)
        Takes a contrast l to root'l, in the basis that the other arrays use. Below, p is the f
        coefficients that constraints leave free, except for "hlm".
    arrays
        For "hlm", the (p,) degrees of freedom. For the next three, a (p, p) covariance and C's
        (r, p, p) changes along independent directions of θ. For "bell-mccaffrey", each group's
        M'VM and X'M as (J, p, p), where M'r is its score and C is the identity.
    most
        A ceiling, for contrasts whose variance hardly depends on θ.
    """

    rule: str
    root: Array
    arrays: tuple[Array, ...] = ()
    most: float = np.inf

    def single(self, contrasts: Array) -> Array:
        """The degrees of freedom of each of (n, p) contrasts on its own."""
        if self.rule == "normal":
            return np.full(len(contrasts), np.inf)
        if self.rule == "hlm":
            return np.where(contrasts != 0, self.arrays[0], np.inf).min(axis=1)
        moved = contrasts @ self.root
        if self.rule == "bell-mccaffrey":
            each = (_hotelling(row[None], *self.arrays) if row.any() else np.inf for row in moved)
            return np.fromiter(each, float)
        cov, changes = self.arrays
        variance = np.sum(moved @ cov * moved, axis=1)
        shares = np.sum(moved @ changes * moved, axis=-1) / np.where(variance > 0, variance, 1)
        with np.errstate(divide="ignore"):
            return np.minimum(2 / np.sum(shares**2, axis=0), self.most)

    def joint(self, contrasts: Array, cov: Array) -> tuple[float, float]:
        """The degrees of freedom of an F test of independent contrasts, and its scale factor."""
        count = len(contrasts)
        if count == 1 or self.rule in ("normal", "hlm"):
            return float(self.single(contrasts).min()), 1.0
        if self.rule == "kenward-roger":
            match = _kenward_roger(contrasts @ self.root, *self.arrays)
            if match is not None:
                return match
        if self.rule == "bell-mccaffrey":
            freedom = max(_hotelling(contrasts @ self.root, *self.arrays), count - 1 + 1e-6)
            return freedom - count + 1, (freedom - count + 1) / freedom
        # Fai and Cornelius: match the mean of a sum of independent squared t statistics.
        # The axes are those of the contrasts as written, which is lmerTest's choice too.
        each = self.single(np.linalg.eigh(contrasts @ cov @ contrasts.T)[1].T @ contrasts)
        if each.min() <= 2:
            return float(each.min()), 1.0
        excess = np.sum(2 / (each - 2))
        return (float(2 + 2 * count / excess) if excess else np.inf), 1.0


def _whitened(contrasts: Array, cov: Array) -> Array:
    """Equivalent contrasts whose covariance is the identity."""
    contrasts = np.linalg.qr(contrasts.T)[0].T
    values, vectors = np.linalg.eigh(contrasts @ cov @ contrasts.T)
    return (vectors / np.sqrt(np.maximum(values, 1e-300))).T @ contrasts


def _kenward_roger(contrasts: Array, cov: Array, changes: Array) -> tuple[float, float] | None:
    """Kenward and Roger's (1997) moment match, in their notation.

    It gives None where groups are so few that no F distribution with a mean has those moments.
    """
    q, contrasts = len(contrasts), _whitened(contrasts, cov)
    moved = contrasts @ changes @ contrasts.T
    a1, a2 = np.sum(np.trace(moved, axis1=1, axis2=2) ** 2), np.sum(moved**2)
    if a2 < 1e-14:
        return np.inf, 1.0
    if a2 > q * (1 - 1e-4):
        return None
    b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    # ρ is infinite at four degrees of freedom, where its inverse is simply zero.
    inverse_rho = q * (1 - c3 * b) * ((1 - c2 * b) / (1 - a2 / q)) ** 2 / (1 + c1 * b)
    freedom = float(4 + (q + 2) * inverse_rho / (q - inverse_rho))
    return (freedom, float(freedom * (1 - a2 / q) / (freedom - 2))) if freedom > 2 else None


def _hotelling(contrasts: Array, own: Array, shared: Array) -> float:
    """Degrees of freedom for a sandwich's joint test, by a Hotelling T² approximation.

    They are those of the Wishart distribution that has the sandwich's total variance.

    For one contrast these are Bell and McCaffrey's.
    """

    def parts(rows: Array) -> tuple[Array, Array, Array]:
        links = shared @ rows.T
        return rows @ own @ rows.T, links, links.mT @ links

    alone, _, overlap = parts(contrasts)
    values, vectors = np.linalg.eigh((alone - overlap).sum(axis=0))
    if values[0] <= 0:
        return 1.0
    alone, links, overlap = parts((vectors / np.sqrt(values)).T @ contrasts)
    traces = [np.trace(each, axis1=1, axis2=2) for each in (alone, overlap)]
    total = np.sum(alone * (alone - 2 * overlap)) + traces[0] @ (traces[0] - 2 * traces[1])
    products = np.tensordot(links, links, (0, 0))
    total += np.einsum("asbt,atbs->", products, products)
    total += np.einsum("asbt,asbt->", products, products)
    return float(len(contrasts) * (len(contrasts) + 1) / total)
