"""The group-level variables of a path diagram: one row of boxes above everything else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from mlpath.report.figures.shapes import SMALL, Drawing, Label, Line, Words, bend, bezier, box_words
from mlpath.report.path_graph import Arrow, PathGraph

_ARCH_PITCH = 13.0
_CORNER = 7.0


@dataclass(frozen=True)
class Lane:
    """A free vertical strip for a moderator's arrow, which ends at the height `end`."""

    source: str
    x: float
    end: float
    words: Words


def add_band(drawing: Drawing, graph: PathGraph, lanes: Sequence[Lane], ceiling: float) -> None:
    """Add the boxes above `ceiling`, their arrows down the lanes, and those between them."""
    if not graph.group_variables:
        return
    centres = _centres(graph, lanes, drawing.corners[1][0] / 2)
    words = {name: box_words(name) for name in centres}
    height = max(each.height for each in words.values()) + 12
    travel = max((abs(lane.x - centres[lane.source]) for lane in lanes), default=0.0)
    bottom = ceiling - min(16 + 0.18 * travel, 80)
    boxes = {}
    for name, centre in centres.items():
        width = words[name].width + 16
        box = Label(words[name], centre - width / 2, bottom - height, width, height, "box", True)
        boxes[name] = box
        own = sorted((lane for lane in lanes if lane.source == name), key=lambda lane: lane.x)
        for lane, x in zip(own, _ports(box, len(own)), strict=True):
            curve = bend((x, bottom), (lane.x, ceiling), vertical=True)
            drawing.lines.append(Line(np.vstack([curve, (lane.x, lane.end)]), group_level=True))
            drawing.labels.append(_small_label(lane.words, lane.x + 3, lane.end - 10))
    drawing.labels += boxes.values()
    _add_equations(drawing, graph.group_arrows, boxes)


def _ports(box: Label, count: int) -> list[float]:
    return list(box.left + box.width * np.arange(1, count + 1) / (count + 1))


def _small_label(words: Words, left: float, middle: float) -> Label:
    top = middle - words.height / 2
    return Label(words, left, top, words.width + 1, words.height, group_level=True)


def _centres(graph: PathGraph, lanes: Sequence[Lane], middle: float) -> dict[str, float]:
    """Each box's x, as near to its arrows as it can be without overlap (isotonic regression)."""
    own = {name: [a.x for a in lanes if a.source == name] for name in graph.group_variables}
    # A box with no lane of its own leans on the next one, which it predicts.
    rightmost = max((lane.x for lane in lanes), default=middle)
    wanted = {name: float(np.mean(xs or [rightmost])) for name, xs in own.items()}
    names = list(own) if graph.group_arrows else sorted(own, key=wanted.__getitem__)
    labels = (Words.of(arrow.text, SMALL).width + 14 for arrow in graph.group_arrows)
    room = np.array([box_words(name).width + 36 for name in names]) + max(labels, default=0)
    packed = np.cumsum(room) - room / 2
    targets = np.array([wanted[name] for name in names]) - packed
    shifts = isotonic_regression(targets, weights=[len(own[name]) + 1e-3 for name in names]).x
    return dict(zip(names, packed + shifts, strict=True))


def _add_equations(drawing: Drawing, arrows: Sequence[Arrow], boxes: dict[str, Label]) -> None:
    """Draw the group-level paths: straight between adjacent boxes, and otherwise as arches."""
    names = list(boxes)
    ends = {arrow: sorted(map(names.index, (arrow.source, arrow.target))) for arrow in arrows}
    arches = [a for a in arrows if ends[a][1] - ends[a][0] > 1]
    arches.sort(key=lambda arrow: ends[arrow][1] - ends[arrow][0])

    def foot(arrow: Arrow, name: str) -> float:
        own = [each for each in arches if name in (each.source, each.target)]
        # Arches to the left come first, and on each side the lowest stands outermost.
        leftwards = [each for each in own if names[ends[each][1]] == name]
        order = leftwards + [each for each in reversed(own) if each not in leftwards]
        return _ports(boxes[name], len(own))[order.index(arrow)]

    for arrow in arrows:
        first, last = (names[end] for end in ends[arrow])
        box, beside = boxes[first], boxes[names[ends[arrow][0] + 1]]
        if arrow in arches:
            y = box.top - _ARCH_PITCH * (arches.index(arrow) + 1) - 4
            start = _leg(foot(arrow, first), box.top, y, _CORNER)
            end = _leg(foot(arrow, last), box.top, y, -_CORNER)[::-1]
        else:
            y = box.top + box.height / 2
            start, end = np.array([(box.left + box.width, y)]), np.array([(beside.left, y)])
        words = Words.of(arrow.text, SMALL)
        label = _small_label(words, (box.left + box.width + beside.left - words.width) / 2 - 2, y)
        before = np.vstack([start, (label.left - 2, y)])
        after = np.vstack([(label.left + label.width + 2, y), end])
        drawing.labels.append(label)
        drawing.lines += [
            Line(before, arrow.kind, (arrow.target == first, False), True),
            Line(after, arrow.kind, (False, arrow.target == last), True),
        ]


def _leg(x: float, foot: float, top: float, turn: float) -> np.ndarray:
    """One side of an arch: a vertical line and a rounded corner."""
    return np.vstack([(x, foot), bezier((x, top + _CORNER), (x, top), (x, top), (x + turn, top))])
