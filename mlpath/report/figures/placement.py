"""Where the level-1 part of a path diagram goes.

Boxes, estimates and passing arrows all hold slots in columns. Arrows cross a column level, in their
own slot, and bend only in the empty gaps. Thin arrows drop down lanes, and a column's slots step
to the right of every lane that passes them. So no arrow can meet a box or a label.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlpath.report.figures.band import Lane, add_band
from mlpath.report.figures.canvas import wrapped
from mlpath.report.figures.layers import Slot, arrange, link
from mlpath.report.figures.shapes import (
    ESTIMATE,
    SMALL,
    Drawing,
    Label,
    Line,
    Words,
    bend,
    box_words,
)
from mlpath.report.path_graph import Arrow, Moderation, PathGraph

_FEW_ARROWS = 5
_HEAD_ROOM = 8.0
_LANE_CLEARANCE = 11.0
_LANE_LABEL_ROOM = 17.0


@dataclass(frozen=True)
class _Item:
    """What a slot shows, and the thin arrows that end on it."""

    words: Words
    frame: str
    moderations: list[Moderation]


def place(graph: PathGraph) -> Drawing:
    """Lay out a whole diagram."""
    items: dict[Slot, _Item] = {}

    def add(target: Arrow | str, column: int, words: Words, frame: str) -> Slot:
        pad_x, pad_y, margin = {"box": (16, 12, 11), "ring": (12, 5, 4), "none": (5, 1, 3)}[frame]
        own = [each for each in graph.moderations if each.target == target]
        slot = Slot(
            column, words.width + pad_x, words.height + pad_y, margin, is_box=frame == "box"
        )
        slot.headroom = _LANE_LABEL_ROOM * bool(own)
        items[slot] = _Item(words, frame, own)
        return slot

    depths = _depths(graph)
    boxes = {
        name: add(name, 2 * depths[name], box_words(name, details), "box")
        for name, details in graph.variables.items()
    }
    routes: dict[Arrow, list[Slot]] = {}
    for arrow in graph.arrows:
        start, end = sorted((boxes[arrow.source], boxes[arrow.target]), key=lambda s: s.column)
        between = range(start.column + 1, max(end.column, start.column + 2))
        # Many estimates read best in one column beside their outcome.
        labelled = between[len(between) // 2 if len(graph.arrows) <= _FEW_ARROWS else -1]
        lines = (wrapped(line, 24) for line in (*arrow.details, *arrow.between))
        words = Words.of(arrow.text, ESTIMATE, "\n".join(lines))
        inner = [
            add(arrow, column, words, "ring" if arrow.details else "none")
            if column == labelled and arrow.text
            else Slot(column)
            for column in between
        ]
        routes[arrow] = [start, *inner, end]
        for a, b in pairwise(routes[arrow]):
            link(a, b)
    columns = arrange(list(dict.fromkeys([*items, *(s for r in routes.values() for s in r)])))
    spans, lanes = _space_out(columns, items)
    drawing = Drawing()
    for slot, item in items.items():
        drawing.labels.append(
            Label(item.words, slot.x, slot.top, slot.width, slot.height, item.frame)
        )
    for arrow, route in routes.items():
        drawing.lines += _lines(arrow, route, spans)
    ceiling = min(slot.top - slot.headroom for column in columns for slot in column)
    add_band(drawing, graph, lanes, ceiling - 4)
    return drawing


def _depths(graph: PathGraph) -> dict[str, int]:
    """Each variable's layer: an outcome after all its causes, any other just before its effects."""
    directed = [arrow for arrow in graph.arrows if arrow.kind != "covariance"]
    depths: dict[str, int] = {}
    for name in graph.variables:
        causes = (depths[arrow.source] for arrow in directed if arrow.target == name)
        depths[name] = 1 + max(causes, default=-1)
    for name in graph.variables:
        if not depths[name]:
            effects = (depths[arrow.target] for arrow in directed if arrow.source == name)
            depths[name] = min(effects, default=1) - 1
    return depths


def _space_out(
    columns: list[list[Slot]], items: dict[Slot, _Item]
) -> tuple[list[tuple[float, float]], list[Lane]]:
    """Set every slot's x. Return each column's edges, and the lanes for moderators' arrows."""
    spans, lanes, left = [], [], 0.0
    for column in columns:
        shown = [slot for slot in column if slot in items]
        widest = max((slot.width for slot in shown), default=0.0)
        free, right = left, left + widest
        for slot in reversed(shown):
            slot.x = max(free, left + (widest - slot.width) / 2)
            moderations = items[slot].moderations
            words = [Words.of(each.text, SMALL) for each in moderations]
            steps = np.cumsum([0, *(each.width + 8 for each in words[:-1])])
            slot.width = max(slot.width, steps[-1] + 24 if moderations else 0)
            inset = (slot.width - steps[-1]) / 2 if slot is shown[0] else 12
            for moderation, text, x in zip(
                moderations, words, slot.x + inset + steps, strict=False
            ):
                lanes.append(Lane(moderation.source, x, slot.top, text))
                free, right = x + _LANE_CLEARANCE, max(right, x + 4 + text.width)
            right = max(right, slot.x + slot.width)
        for slot in column:
            slot.x = slot.x if slot in items else left
        spans.append((left, right))
        climb = max((abs(slot.y - other.y) for slot in column for other in slot.after), default=0)
        left = right + _HEAD_ROOM + min(16 + 0.3 * climb, 60)
    return spans, lanes


def _lines(arrow: Arrow, route: list[Slot], spans: list[tuple[float, float]]) -> list[Line]:
    """An arrow as line segments, with a gap for its label."""
    stretches: list[list[np.ndarray]] = []
    for a, b in pairwise(route):
        left, right = (a, b) if a.column < b.column else (b, a)
        y0, y1 = left.y + left.port(right), right.y + right.port(left)
        both = arrow.kind == "covariance"
        start = spans[left.column][1] + _HEAD_ROOM * (both and left.is_box)
        end = spans[right.column][0] - _HEAD_ROOM * right.is_box
        points = np.vstack([(left.x + left.width, y0), bend((start, y0), (end, y1)), (right.x, y1)])
        if a.width:
            stretches.append([])
        stretches[-1].append(points if a is left else points[::-1])
    return [
        Line(
            np.concatenate(parts),
            arrow.kind,
            (arrow.kind == "covariance" and parts is stretches[0], parts is stretches[-1]),
        )
        for parts in stretches
    ]
