"""Fitting again without the default error covariances, if the data cannot estimate them."""

from contextlib import suppress

import numpy as np

from mlpath.design.record import Design
from mlpath.errors import DataError
from mlpath.fitting.record import Fit
from mlpath.fitting.search import Options
from mlpath.fitting.standard_errors import fit
from mlpath.identification.exact_links import without_added_links

# A search that ends with so small an eigenvalue of the errors' correlations was heading for zero.
_SINGULAR = 1e-3
_NOTE = (
    "Only the errors that ~~ joins covary, because the groups have too few rows beyond their "
    "random coefficients to estimate the other covariances. Fix a path with a bar to free them."
)


def fit_estimable(design: Design, options: Options) -> Fit:
    """The fit, without the pairs that `error_cov` added if they leave Ψ singular or unknown.

    No count of rows tells this beforehand: it turns on how the predictors vary within groups.
    """
    if set(design.layout.error_pairs) != set(design.specification.system.error_pairs):
        with suppress(DataError, np.linalg.LinAlgError):
            found = fit(design, options)
            psi = found.estimates.psi
            deviations = np.sqrt(np.diag(psi))
            least = np.linalg.eigvalsh(psi / deviations / deviations[:, None])[0]
            if found.estimates.converged or least > _SINGULAR or options.maxiter is not None:
                return found
    return fit(without_added_links(design, _NOTE), options)
