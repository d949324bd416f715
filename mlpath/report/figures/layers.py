"""Layered graph layout: the order within each column, and then each item's height."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from scipy.optimize import nnls

_SWEEPS = 12
_PORT_PITCH = 7.0
_STIFF = 300.0


@dataclass(eq=False)
class Slot:
    """The room that a box, a label or a passing arrow takes in one column, in points.

    Attributes
    ----------
    margin, headroom
        Clear space on both sides of it, and more above it.
    x, y
        Its left edge and its middle; y runs downwards.
    before, after
        Its neighbours in the adjacent columns, from top to bottom.
    """

    column: int
    width: float = 0.0
    height: float = 0.0
    margin: float = 4.5
    headroom: float = 0.0
    is_box: bool = False
    x: float = 0.0
    y: float = 0.0
    before: list["Slot"] = field(default_factory=list, repr=False)
    after: list["Slot"] = field(default_factory=list, repr=False)

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    def port(self, other: "Slot") -> float:
        """Where the link to a neighbour attaches, as a distance below the slot's middle."""
        side = self.before if other.column < self.column else self.after
        pitch = min(self.height / len(side), 2 * _PORT_PITCH)
        return (side.index(other) - (len(side) - 1) / 2) * pitch


def link(a: Slot, b: Slot) -> None:
    left, right = (a, b) if a.column < b.column else (b, a)
    left.after.append(right)
    right.before.append(left)


def arrange(slots: Sequence[Slot]) -> list[list[Slot]]:
    """Sort the slots into columns with few crossings, and give each its height."""
    count = max(slot.column for slot in slots) + 1
    columns = _ordered([[slot for slot in slots if slot.column == c] for c in range(count)])
    rank = _ranks(columns)
    for slot in slots:
        slot.before.sort(key=rank.__getitem__)
        slot.after.sort(key=rank.__getitem__)
        if slot.is_box:
            ports = max(len(slot.before), 0.7 * len(slot.after))
            slot.height = max(slot.height, _PORT_PITCH * ports + 4)
    _settle(columns)
    return columns


def _ranks(columns: list[list[Slot]]) -> dict[Slot, int]:
    return {slot: place for column in columns for place, slot in enumerate(column)}


def _crossings(columns: list[list[Slot]]) -> int:
    rank, total = _ranks(columns), 0
    for column in columns:
        ends = np.array([(rank[a], rank[b]) for a in column for b in a.after]).reshape(-1, 2)
        total += int(np.sum((ends[:, :1] < ends[:, 0]) & (ends[:, 1:] > ends[:, 1])))
    return total


def _ordered(columns: list[list[Slot]]) -> list[list[Slot]]:
    """Order each column to reduce crossings, by sweeps of the barycentre heuristic."""
    tried, rank = [columns], _ranks(columns)
    for sweep in range(_SWEEPS):
        columns, forwards = [list(column) for column in columns], sweep % 2 == 0
        for column in columns if forwards else reversed(columns):
            sides = {slot: slot.before if forwards else slot.after for slot in column}
            pulled = [slot for slot in column if sides[slot]]
            # Turning ties over now and then escapes many poor orders.
            pulled = pulled[::-1] if sweep % 4 == 3 else pulled
            pulled.sort(key=lambda slot: np.mean([rank[other] for other in sides[slot]]))
            moved = iter(pulled)
            column[:] = [next(moved) if sides[slot] else slot for slot in column]
            rank |= _ranks([column])
        tried.append(columns)
    return min(tried, key=_crossings)


def _stiffness(left: Slot, right: Slot) -> float:
    """A link's weight in `_settle`: high, unless it is one of several at a box."""
    for box, side, other in ((left, left.after, right), (right, right.before, left)):
        if box.is_box and len(side) > 1:
            passing = [slot for slot in side if not slot.width]
            return _STIFF / 10 if len(side) == 2 and passing == [other] else 1.0
    return _STIFF if max(len(left.after), len(right.before)) == 1 else 1.0


def _settle(columns: list[list[Slot]]) -> None:
    """Set the heights that make links most level, by non-negative least squares in the gaps."""
    slots = [slot for column in columns for slot in column]
    place = {slot: index for index, slot in enumerate(slots)}
    packed = np.zeros(len(slots))
    for column in columns:
        bottoms = accumulate(slot.headroom + slot.height + 2 * slot.margin for slot in column)
        for slot, bottom in zip(column, bottoms, strict=True):
            packed[place[slot]] = bottom - slot.margin - slot.height / 2
    in_column = np.array([slot.column for slot in slots])
    pushes = np.tril(in_column[:, None] == in_column).astype(float)
    # A slight pull upwards keeps unconnected parts together.
    rows, targets = list(1e-3 * np.eye(len(slots))), [0.0] * len(slots)
    for left in slots:
        for right in left.after:
            a, b, weight = place[left], place[right], _stiffness(left, right)
            rows.append(weight * (pushes[a] - pushes[b]))
            targets.append(weight * (packed[b] + right.port(left) - packed[a] - left.port(right)))
    spare = nnls(np.array(rows), np.array(targets), maxiter=50 * len(slots))[0]
    for slot, y in zip(slots, packed + pushes @ spare, strict=True):
        slot.y = y
