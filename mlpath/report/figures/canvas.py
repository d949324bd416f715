"""What all figures share: panels, colours, literal text and thinning."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from mlpath.arrays import Array
from mlpath.errors import FormulaError
from mlpath.report.document import one_line

# Users' names must never be read as mathtext or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Both stand out on white and on black, and from each other for colour-blind readers.
BLUE, ORANGE = "#2b83c6", "#d9730d"
MOST_POINTS = 2000
_PANEL_INCHES, _SINGLE_INCHES = (3.7, 3.1), (5.6, 3.9)


def panels(count: int, ax: Any, columns: int = 3) -> list[Axes]:
    """The axes to draw on: the user's, or a new grid. A single given one gets the first panel."""
    if ax is not None:
        given = list(np.ravel(np.asarray(ax, dtype=object)))
        if not all(isinstance(each, Axes) for each in given):
            raise FormulaError("ax must be a matplotlib Axes, or a list of them.")
        if len(given) != 1 and len(given) < count:
            raise FormulaError(f"This plot has {count} panels, but ax holds {len(given)} Axes.")
        return given[:count]
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    size = _SINGLE_INCHES if count == 1 else np.multiply(_PANEL_INCHES, (columns, rows))
    figure = plt.figure(figsize=tuple(size), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def finished(ax: Axes) -> Figure:
    """The axes' figure, set up so that a notebook does not show it twice."""
    figure: Any = ax.figure.figure
    figure._repr_mimebundle_ = partial(_close_if_inline, figure)
    return figure


def _close_if_inline(figure: Figure, **_: object) -> None:
    # A notebook shows a cell's value, and then every figure that is still open.
    if "inline" in mpl.get_backend():
        plt.close(figure)


def ink(ax: Axes) -> str:
    """The style's text colour, or black or white if that is too close to the background."""
    colour = mpl.rcParams["text.color"]
    behind = ax.get_facecolor() if ax.axison else ax.figure.figure.get_facecolor()
    lightness = np.mean(to_rgb(behind))
    if abs(np.mean(to_rgb(colour)) - lightness) > 0.3 or not mpl.colors.to_rgba(behind)[3]:
        return colour
    return "black" if lightness > 0.5 else "white"


def wrapped(name: object, width: int) -> str:
    """A name on lines of at most this many characters, broken after punctuation if possible."""
    lines = [""]
    pieces = one_line(str(name))
    for mark in (" ", "_", ":", "(", "→"):
        pieces = pieces.replace(mark, mark + "\n")
    for piece in pieces.replace("[", "\n[").split("\n"):
        for part in textwrap.wrap(piece, width, drop_whitespace=False):
            if lines[-1] and len(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.strip() for line in lines)


def arrowed(name: str) -> str:
    return name.replace("->", " → ")


def group_name(label: object, longest: int = 18) -> str:
    """A group's label on one short line."""
    text = one_line(":".join(map(str, label)) if isinstance(label, tuple) else str(label))
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def annotate(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(wrapped(x, 40), **LITERAL)
    ax.set_ylabel(wrapped(y, 34), **LITERAL)
    if title:
        ax.set_title(wrapped(arrowed(title), 36), fontsize="medium", **LITERAL)


def legend(ax: Axes, labels: Sequence[str], handles: Sequence[Any], whole: bool) -> None:
    """Add a legend: above the figure if `whole`, and otherwise inside the axes."""
    options: dict[str, Any] = {"frameon": False, "fontsize": "small"}
    if whole:
        columns = len(labels) if sum(map(len, labels)) < 60 else 2
        box = ax.figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, **options
        )
    else:
        box = ax.legend(handles, labels, loc="best", **options)
    for text in box.get_texts():
        text.set(**LITERAL)


def spaced_ranks(count: int) -> Array:
    """Thin a sorted curve to at most `MOST_POINTS` ranks, keeping every point in both tails."""
    if count <= MOST_POINTS:
        return np.arange(count)
    tail = MOST_POINTS // 8
    # Sparser towards the middle, where sorted values lie closest.
    middle = (1 + np.sin(np.linspace(-np.pi / 2, np.pi / 2, MOST_POINTS - 2 * tail))) / 2
    inner = tail + np.round(middle * (count - 2 * tail - 1)).astype(int)
    return np.unique(np.concatenate([np.arange(tail), inner, count - 1 - np.arange(tail)]))
