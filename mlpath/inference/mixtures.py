"""Reference distributions for likelihood ratios."""

from scipy import special


def boundary_pvalue(statistic: float, freedom: int) -> float:
    """From ½χ²(freedom − 1) + ½χ²(freedom), as when one variance lies on its boundary."""
    if statistic < 1e-8:
        return 1.0
    fewer = special.chdtrc(freedom - 1, statistic) if freedom > 1 else 0.0
    return float(fewer + special.chdtrc(freedom, statistic)) / 2
