"""Figures of estimates: the groups' own, their shrinkage, and effects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from mlpath.arrays import Array
from mlpath.report.figures.canvas import (
    BLUE,
    LITERAL,
    ORANGE,
    annotate,
    arrowed,
    finished,
    group_name,
    ink,
    legend,
    panels,
    spaced_ranks,
    wrapped,
)

_MOST_NAMED = 30
_MOST_BARS = 250
_MOST_PAIRS = 300
_FENCE = 4
_MOST_TICKS = 15
_MOST_CATEGORIES_ACROSS = 5


def draw_caterpillars(tables: Mapping[str, pd.DataFrame], factor: str, ax: Any) -> Figure:
    """A panel for each coefficient's table of `estimate`, `lower` and `upper` by group."""
    axes = panels(len(tables), ax)
    for each, (name, table) in zip(axes, tables.items(), strict=False):
        count, ranked = len(table), table.sort_values("estimate", kind="stable")
        ranks = spaced_ranks(count)
        bars = _even_ranks(count, _MOST_BARS)
        lower, upper = ranked["lower"].to_numpy()[bars], ranked["upper"].to_numpy()[bars]
        colours = np.where((lower > 0) | (upper < 0), ORANGE, BLUE)
        few = count <= _MOST_NAMED
        each.hlines(bars + 1, lower, upper, colors=list(colours), lw=1.4 if few else 0.6)
        centres = ranked["estimate"].to_numpy()[ranks]
        each.plot(centres, ranks + 1, "o", color=ink(each), ms=3.5 if few else 1.6, mew=0)
        each.axvline(0, color=ink(each), lw=0.8, ls="--")
        if few:
            names = list(map(group_name, ranked.index))
            each.set_yticks(ranks + 1, names, fontsize=min(9, 160 / count), **LITERAL)
        else:
            each.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        sampled = f" ({len(bars)} intervals shown)" if len(bars) < count else ""
        upright = factor if few else f"Rank of {factor}{sampled}"
        annotate(each, "Empirical Bayes residual", upright, name)
    return finished(axes[0])


def draw_shrinkage(tables: Mapping[str, pd.DataFrame], ax: Any) -> Figure:
    """A panel for each coefficient's table of `n`, `pooled`, `unpooled` and `multilevel`."""
    axes = panels(len(tables), ax)
    for each, (name, table) in zip(axes, tables.items(), strict=False):
        ranked = table.sort_values("n", kind="stable")
        chosen = _even_ranks(len(table), _MOST_PAIRS)
        shown, size = ranked.iloc[chosen], 4.5 if len(table) <= 60 else 3
        # Groups of one size stand side by side, and never reach the next size.
        ties = shown.groupby("n")["n"]
        x = shown["n"] + 0.6 * ((ties.cumcount() + 0.5) / ties.transform("size") - 0.5)
        unpooled = _fenced(each, x, shown)
        each.vlines(x, unpooled, shown["multilevel"], color=ink(each), lw=0.5, alpha=0.3)
        inside = unpooled.where(unpooled == shown["unpooled"])
        handles = [
            *each.plot(x, inside, "o", color=ORANGE, mfc="none", ms=size, mew=0.7),
            *each.plot(x, shown["multilevel"], "o", color=BLUE, ms=size, mew=0),
            _pooled(each, x, shown["pooled"]),
        ]
        _size_axis(each, table["n"])
        sampled = f" ({len(shown)} of {len(table):,} groups)" if len(shown) < len(table) else ""
        annotate(each, f"Group size{sampled}", "Coefficient", name)
    legend(axes[0], ["Unpooled", "Multilevel", "Pooled"], handles, whole=ax is None)
    return finished(axes[0])


def _even_ranks(count: int, most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def _fenced(ax: Axes, x: pd.Series, table: pd.DataFrame) -> pd.Series:
    """Clip unpooled estimates far beyond the quartiles, and mark the clipped ones by triangles."""
    unpooled = table["unpooled"]
    low, high = unpooled.quantile([0.25, 0.75])
    reach = _FENCE * (high - low)
    others = table[["pooled", "multilevel"]].to_numpy()
    low, high = np.nanmin([low - reach, others.min()]), np.nanmax([high + reach, others.max()])
    for beyond, edge, marker in ((unpooled < low, low, "v"), (unpooled > high, high, "^")):
        if beyond.any():
            ax.plot(x[beyond], np.full(beyond.sum(), edge), marker, color=ORANGE, ms=4, mew=0)
    return unpooled.clip(low, high)


def _pooled(ax: Axes, x: pd.Series, pooled: pd.Series) -> Line2D:
    """Draw the pooled estimate: a line, or a mark for each group if it has moderators."""
    if pooled.nunique() <= 1:
        return ax.axhline(pooled.iloc[0], color=ink(ax), lw=1, ls="--")
    return ax.plot(x, pooled, "_", color=ink(ax), ms=5, mew=0.8, alpha=0.7, zorder=1.5)[0]


def _size_axis(ax: Axes, sizes: pd.Series) -> None:
    if sizes.max() > 20 * sizes.min():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def draw_moderated(
    table: pd.DataFrame, what: str, continuous: bool, alpha: float, ax: Any, across: bool
) -> Figure:
    """An effect's `estimate`, `lower` and `upper`, indexed by a moderator's values.

    Many categories go down the side, unless they must run `across` as lags do.
    """
    (axes,) = panels(1, ax)
    moderator = str(table.index.name)
    if not (continuous or across) and len(table) > _MOST_CATEGORIES_ACROSS:
        _intervals(axes, table)
        annotate(axes, what, moderator, _interval_name(alpha))
        return finished(axes)
    table = table.sort_index() if continuous else table
    x = table.index.to_numpy(float) if continuous else np.arange(len(table))
    axes.axhline(0, color=ink(axes), lw=0.8, ls="--")
    if continuous:
        axes.fill_between(x, table["lower"], table["upper"], color=BLUE, alpha=0.25, lw=0)
    else:
        axes.vlines(x, table["lower"], table["upper"], color=BLUE, lw=1.6)
        shown = slice(None, None, -(-len(x) // _MOST_TICKS))
        names = [wrapped(_value_name(value), 12) for value in table.index[shown]]
        axes.set_xticks(x[shown], names, **LITERAL)
        axes.set_xlim(-0.6, len(table) - 0.4)
    axes.plot(x, table["estimate"], "-" if continuous else "o", color=BLUE, lw=2)
    annotate(axes, moderator, arrowed(what), _interval_name(alpha))
    return finished(axes)


def draw_decomposition(table: pd.DataFrame, what: str, alpha: float, ax: Any) -> Figure:
    """Each row's `estimate` between its `lower` and `upper`."""
    (axes,) = panels(1, ax)
    _intervals(axes, table)
    annotate(axes, what, "", _interval_name(alpha))
    if ax is None:
        lines = max(text.get_text().count("\n") + 1 for text in axes.get_yticklabels())
        finished(axes).set_figheight(1.4 + len(table) * (0.14 + 0.18 * lines))
    return finished(axes)


def _intervals(ax: Axes, table: pd.DataFrame) -> None:
    y = np.arange(len(table))
    ax.axvline(0, color=ink(ax), lw=0.8, ls="--")
    ax.hlines(y, table["lower"], table["upper"], color=BLUE, lw=1.6)
    ax.plot(table["estimate"], y, "o", color=BLUE)
    names = (_row_name(row, table.index.names) for row in table.index)
    ax.set_yticks(y, [wrapped(arrowed(name), 28) for name in names], **LITERAL)
    ax.set_ylim(len(table) - 0.4, -0.6)


def _row_name(row: object, levels: Sequence[object]) -> str:
    if not isinstance(row, tuple):
        return _value_name(row)
    settings = (f"{name} = {_value_name(at)}" for name, at in zip(levels, row[:-1], strict=False))
    return f"{', '.join(settings)}: {row[-1]}"


def _value_name(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _interval_name(alpha: float) -> str:
    return f"Estimate and {100 * (1 - alpha):g}% interval"
