"""The Gaussian likelihood for nested and crossed factors, by multifrontal Cholesky factorisation.

The mixed model equations are factorised one grouping factor after another, the one with most levels
first. Eliminating a level fills in entries between the later levels that share its rows, so each
factor falls into the *nodes* (supernodes) of an assembly tree: single levels where the earlier
factors nest in it, and dense blocks where they cross it.

Once per model, `tree` finds the nodes, `cross_products` reduces the rows and `batches` makes the
symbolic factorisation. At each θ, `elimination` makes the numeric one in `steps`, `traces`
differentiates log|V| and `quadratic_forms` the terms in X and y. `likelihood` joins the parts.
"""

from mlpath.likelihood.sparse.likelihood import SeveralFactors
from mlpath.likelihood.sparse.tree import MAX_CROSSED_EFFECTS, check_size

__all__ = ["MAX_CROSSED_EFFECTS", "SeveralFactors", "check_size"]
