"""Maximum likelihood for systems with logit, probit or Poisson equations."""

from mlpath.likelihood.generalized.likelihood import Generalized
from mlpath.likelihood.generalized.separation import separated

__all__ = ["Generalized", "separated"]
