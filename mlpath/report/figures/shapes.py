"""The marks of a path diagram, measured in points with y running downwards."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from mlpath.arrays import Array
from mlpath.report.figures.canvas import wrapped

NAME, ESTIMATE, SMALL = 10.0, 9.0, 7.5
LEADING = 1.25

Point = tuple[float, float]


@dataclass(frozen=True)
class Words:
    """Centred lines of text, each with its font size."""

    lines: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, text: str, size: float, details: str = "") -> "Words":
        parts = ((text, size), (details, SMALL))
        return cls(tuple((line, s) for part, s in parts for line in part.split("\n") if part))

    @cached_property
    def width(self) -> float:
        return max((text_width(line, size) for line, size in self.lines), default=0.0)

    @property
    def height(self) -> float:
        return LEADING * sum(size for _, size in self.lines)


def box_words(name: str, details: tuple[str, ...] = ()) -> Words:
    return Words.of(wrapped(name, 18), NAME, "\n".join(wrapped(line, 30) for line in details))


def text_width(line: str, size: float) -> float:
    font = FontProperties(size=size)
    # Hinting widens text a little on a screen.
    return 1.04 * text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


@dataclass(frozen=True)
class Label:
    """Words in a rectangle, whose `frame` is "box", "ring" or "none"."""

    words: Words
    left: float
    top: float
    width: float
    height: float
    frame: str = "none"
    group_level: bool = False


@dataclass(frozen=True)
class Line:
    """An unbroken stretch of an arrow; `heads` says whether its start and its end have one."""

    points: Array
    kind: str = "path"
    heads: tuple[bool, bool] = (False, True)
    group_level: bool = False


@dataclass
class Drawing:
    labels: list[Label] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    @property
    def corners(self) -> tuple[Array, Array]:
        """The bounding box: the least and the greatest x and y."""
        boxes = [[(a.left, a.top), (a.left + a.width, a.top + a.height)] for a in self.labels]
        points = np.concatenate([*boxes, *(line.points for line in self.lines)])
        return points.min(axis=0), points.max(axis=0)


def bezier(*controls: Point | Array) -> Array:
    t = np.linspace(0, 1, 25)[:, None]
    a, b, c, d = np.array(controls)
    return (1 - t) ** 3 * a + 3 * t * (1 - t) ** 2 * b + 3 * t**2 * (1 - t) * c + t**3 * d


def bend(start: Point, end: Point, vertical: bool = False) -> Array:
    """An S-curve that stays inside the rectangle between its ends."""
    reach = 0.45 * np.subtract(end, start) * ((0, 1) if vertical else (1, 0))
    return bezier(start, start + reach, end - reach, end)
