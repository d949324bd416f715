"""A fit, stage by stage: choose the likelihood, optimise it, and work out the sampling errors."""

from mlpath.fitting.record import Fit
from mlpath.fitting.search import Options, estimate
from mlpath.fitting.standard_errors import fit

__all__ = ["Fit", "Options", "estimate", "fit"]
