"""The Gaussian likelihood for any mix of nested and crossed grouping factors.

The factors are eliminated one after another, the one with most levels first. Eliminating a
level ties together the later levels that share its rows, so each factor falls into *nodes*:
single levels where the earlier factors nest in it, and dense blocks where they cross it.

Once per model, `tree` finds the nodes, `cross_products` reduces the rows and `batches` lays them
out. At each θ, `elimination` factors V in `steps`, `curvature` differentiates its log-determinant
and `residuals` carries X and y through it. `likelihood` joins the parts.
"""

from mlpath.likelihood.sparse.likelihood import SeveralFactors
from mlpath.likelihood.sparse.tree import MAX_CROSSED_EFFECTS, check_size

__all__ = ["MAX_CROSSED_EFFECTS", "SeveralFactors", "check_size"]
