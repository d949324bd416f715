"""All that the library asks of an outcome's distribution and link."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mlpath.arrays import Array
from mlpath.families.copula import Copula

# Far beyond any count, yet sums and products of its exponential stay finite.
LARGEST_EXPONENT = 200.0


@dataclass(frozen=True)
class Family(ABC):
    """An outcome's distribution, given its linear predictor η.

    The log density must be concave in η, and the methods broadcast their arrays. A family is a
    frozen value, so one with parameters of its own can hold them as fields. No default assumes a
    distribution: a family that leaves out an abstract method cannot be made, and one that leaves
    out an optional attribute goes without that feature.

    Attributes
    ----------
    name, aliases
        What `family=` accepts. Summaries and saved files show the name.
    statsmodels
        The class names of the same family and link in statsmodels.
    left_side
        An equation's left side around the outcome's name, such as "log E({})".
    ratio
        What an exponentiated coefficient is called, if it means anything.
    log_odds
        Whether η is a log odds.
    identity_link
        Whether η is the mean, so that effects along a path multiply.
    normal_errors
        Whether the outcome is η plus a normal error whose variance is in Ψ. Least squares then fits
        it, and its random effects integrate out exactly. Any other family has a 1 in Ψ.
    categorical
        Whether the outcome's values are labels, which formulas read as 0, 1 and so on.
    binary
        Whether the outcome is 1 for an event and otherwise 0.
    latent_variance
        The error variance on η's scale, as a multiple of Ψ's entry; None without a latent response.
    allows_singletons
        Whether groups of one row identify a variance, as overdispersion does for counts.
    coefficient_cost
        The degrees of freedom that a coefficient costs in the correction of ML variances.
    """

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    statsmodels: ClassVar[tuple[str, str] | None] = None
    left_side: ClassVar[str]
    ratio: ClassVar[str | None] = None
    log_odds: ClassVar[bool] = False
    identity_link: ClassVar[bool] = False
    normal_errors: ClassVar[bool] = False
    categorical: ClassVar[bool] = False
    binary: ClassVar[bool] = False
    latent_variance: ClassVar[float | None] = None
    allows_singletons: ClassVar[bool] = False
    coefficient_cost: ClassVar[float] = 1.0

    @property
    def tags(self) -> tuple[str, ...]:
        """What a summary or a diagram says beside the outcome's name."""
        return (self.name,)

    @property
    def copula(self) -> Copula | None:
        """How an error that is not normal covaries with others. Without one, `~~` is refused."""
        return None

    # The outcome's values

    def categories(self, name: str, labels: Sequence[Any], confusable: bool) -> list[Any]:
        """A categorical outcome's sorted labels in the order of their codes, or a `DataError`.

        They are `confusable` if some differ only in case or spaces.
        """
        return list(labels)

    @abstractmethod
    def check(self, name: str, outcome: Array) -> None:
        """Raise a `DataError` for finite values that the outcome cannot take."""

    @abstractmethod
    def separation_side(self, outcome: Array) -> Array:
        """+1 or -1 where an outcome becomes certain as η runs off to that side, and else 0."""

    # The likelihood

    @abstractmethod
    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        """Each row's log density, less the part that `log_constant` sums."""

    @abstractmethod
    def log_constant(self, outcome: Array) -> float:
        """The sum of the log densities' terms that are free of η."""

    @abstractmethod
    def derivatives(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The score, the weight (minus the score's slope in η) and the weight's slope."""

    def score(self, outcome: Array, eta: Array) -> Array:
        """The log density's slope in η; worth overriding where it is cheaper alone."""
        return self.derivatives(outcome, eta)[0]

    @abstractmethod
    def start(self, outcome: Array) -> Array:
        """A finite η for each row, from which iteratively reweighted least squares sets out."""

    # Means and draws

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The inverse link."""

    @abstractmethod
    def marginal_mean(self, eta: Array, variance: Array) -> Array:
        """The mean, averaged over a normal linear predictor with mean η and this variance."""

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """The variance function: the outcome's variance as a multiple of Ψ's entry."""

    @abstractmethod
    def support(self, eta: Array) -> tuple[Array, Array]:
        """(N, n) values of the outcome, and weights that average a smooth function of it."""

    @abstractmethod
    def draw(self, eta: Array, deviate: Array) -> Array:
        """The outcome, as floats, at the quantile of a standard normal deviate."""

    def check_predictor(self, name: str, eta: Array) -> None:  # noqa: B027
        """Raise a `DataError` for a simulated η at which no outcome can be drawn."""


def bounded_exp(exponent: Array) -> Array:
    return np.exp(np.minimum(exponent, LARGEST_EXPONENT))


def shrunk_to_mean(outcome: Array) -> Array:
    """Each outcome halfway to the overall mean, which keeps zeros and ones off a link's ends."""
    return (outcome + (outcome.sum() + 0.5) / (len(outcome) + 1)) / 2
