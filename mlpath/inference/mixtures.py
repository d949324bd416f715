"""Reference distributions for likelihood ratios."""

from scipy import special


def boundary_pvalue(statistic: float, freedom: int) -> float:
    """The chi-bar-square p-value for one variance of zero: ½χ²(freedom − 1) + ½χ²(freedom)."""
    if statistic < 1e-8:
        return 1.0
    fewer = special.chdtrc(freedom - 1, statistic) if freedom > 1 else 0.0
    return float(fewer + special.chdtrc(freedom, statistic)) / 2
