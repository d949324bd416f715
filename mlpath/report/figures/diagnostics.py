"""Figures that check a fit: its trace, outlying groups and level-1 residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from mlpath.arrays import Array
from mlpath.report.figures.canvas import (
    BLUE,
    LITERAL,
    MOST_POINTS,
    ORANGE,
    annotate,
    finished,
    group_name,
    ink,
    panels,
    spaced_ranks,
)

_MOST_NAMED = 8
_MOST_MARKED_STEPS = 60
_DENSITY_CELLS = (110, 80)
_TREND_BINS = 20


def draw_trace(trace: Array, name: str, converged: bool, ax: Any) -> Figure:
    (axes,) = panels(1, ax)
    axes.plot(trace, color=BLUE, marker="o" if len(trace) <= _MOST_MARKED_STEPS else "", ms=4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    ending = "Converged" if converged else "Not converged; stopped"
    annotate(axes, "Iteration", name, f"{ending} at {trace[-1]:.3f}")
    return finished(axes)


def draw_distances(
    distances: pd.Series, expected: Array, freedom: int, alpha: float, ax: Any
) -> Figure:
    """A chi-square Q-Q plot of Mahalanobis distances, with a Bonferroni limit at `alpha`."""
    (axes,) = panels(1, ax)
    values, limit = distances.to_numpy(), special.chdtri(freedom, alpha / len(distances))
    shown = spaced_ranks(len(values))
    outlying = values[shown] > limit
    _diagonal(axes)
    for chosen, colour in ((shown[~outlying], BLUE), (shown[outlying], ORANGE)):
        axes.plot(expected[chosen], values[chosen], "o", color=colour, ms=3.5, mew=0)
    named = np.flatnonzero(values > limit)[::-1][:_MOST_NAMED]
    axes.set_xlim(0, expected[-1] * (1.45 if len(named) else 1.05))
    axes.set_ylim(0, 1.08 * max(values[-1], expected[-1]))
    height = 1.0
    for place in named:
        # The names stack beside the points, so close distances never collide.
        height = min(height - 0.06, max(values[place] / axes.get_ylim()[1], 0.06 * len(named)))
        axes.annotate(
            group_name(distances.index[place]),
            (expected[place], values[place]),
            (0.74, height),
            textcoords="axes fraction",
            va="center",
            fontsize="small",
            arrowprops={"arrowstyle": "-", "color": ORANGE, "lw": 0.5, "relpos": (0, 0.5)},
            **LITERAL,
        )
    annotate(
        axes,
        f"Expected χ² on {freedom} df (chipct)",
        "Mahalanobis distance (mdist)",
        f"{np.sum(values > limit):,} of {len(values):,} groups outlying",
    )
    return finished(axes)


def draw_residuals(plots: Sequence[tuple[str, str, Array, Array]], ax: Any) -> Figure:
    """A panel for each outcome, kind, fitted values and standardised residuals."""
    axes = panels(len(plots), ax, columns=2)
    for each, (outcome, kind, fitted, residuals) in zip(axes, plots, strict=False):
        if kind == "qq":
            ranks = spaced_ranks(len(residuals))
            scores = special.ndtri((ranks + 0.5) / len(residuals))
            _diagonal(each)
            each.plot(scores, np.sort(residuals)[ranks], "o", color=BLUE, ms=3, mew=0)
        else:
            _against_fitted(each, fitted, residuals)
        across = "Normal quantile" if kind == "qq" else "Fitted value"
        annotate(each, across, "Standardised residual", outcome)
    return finished(axes[0])


def _diagonal(ax: Axes) -> None:
    ax.axline((0, 0), slope=1, color=ink(ax), lw=0.8, ls="--")


def _against_fitted(ax: Axes, fitted: Array, residuals: Array) -> None:
    """Plot residuals against fitted values, as a density if many, with binned means."""
    if len(fitted) <= MOST_POINTS:
        ax.plot(fitted, residuals, "o", color=BLUE, ms=3, mew=0, alpha=0.55)
    else:
        counts, xs, ys = np.histogram2d(fitted, residuals, _DENSITY_CELLS)
        shades = LinearSegmentedColormap.from_list("", [to_rgba(BLUE, 0.3), to_rgba(BLUE, 1)])
        image = np.ma.masked_equal(counts.T, 0)
        ax.pcolormesh(xs, ys, image, cmap=shades, norm=LogNorm(), rasterized=True)
        ax.use_sticky_edges = False
    ax.axhline(0, color=ink(ax), lw=0.8, ls="--")
    count = np.clip(len(fitted) // 25, 1, _TREND_BINS)
    bins = np.searchsorted(np.quantile(fitted, np.arange(1, count) / count), fitted)
    means = pd.DataFrame({"x": fitted, "y": residuals}).groupby(bins).mean()
    ax.plot(means["x"], means["y"], color=ORANGE, lw=1.6)
