"""Maximum likelihood for generalized linear mixed models: any system with a non-Gaussian equation.

Once per model, `sorted_rows` lays out the data and `integrals` finds what must be integrated. At
each θ, `modes` finds the random effects' conditional mode, solving the `mixed_model_equations` of
nested or `crossed` factors. A `gaussian_approximation` to their posterior then gives the deviance:
`laplace` with adaptive `quadrature`, or expectation `propagation`, which may be `corrected` by
quadrature. `rules` chooses among them, `hessians` adds second derivatives, and `likelihood` joins
the parts. `separation` finds data for which no maximum exists.
"""

from mlpath.likelihood.generalized.likelihood import Generalized
from mlpath.likelihood.generalized.separation import separated

__all__ = ["Generalized", "separated"]
