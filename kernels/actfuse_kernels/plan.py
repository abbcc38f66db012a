"""From shapes and strides to the loop that a back end runs. Plain data, shared by all back ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

SCALAR = "scalar"
"""The dtype of an operand that is passed by value, as a float64."""

MAX_ARGUMENTS = 96
"""The most operands, outputs and parameters that one kernel takes."""

ITEM_SIZES = {
    SCALAR: 8,
    "bool": 1,
    "bfloat16": 2,
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class Element(NamedTuple):
    """How one element is stored."""

    dtype: str
    byte_swapped: bool = False

    @property
    def size(self) -> int:
        return ITEM_SIZES[self.dtype]


class Layout(NamedTuple):
    """Where an array's elements lie. Strides are in bytes."""

    element: Element
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def strides_in(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The strides of this array when it is broadcast to `shape`."""
        own = tuple(0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True))
        return (0,) * (len(shape) - len(own)) + own

    def with_axes(self, axes: Sequence[int], rank: int) -> "Layout":
        """This array in `rank` axes, with new ones of length 1 at `axes`."""
        missing = rank - len(axes) - len(self.shape)
        shape, strides = [1] * missing + list(self.shape), [0] * missing + list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return Layout(self.element, tuple(shape), tuple(strides))


@dataclass(frozen=True)
class Plan:
    """A loop nest, outermost axis first, with as few axes as the layouts allow (and at least one).

    `elements` and `strides` list the inputs, then the outputs. Every array starts at its first element.
    An output with a stride of 0 is summed along that axis.
    """

    shape: tuple[int, ...]
    elements: tuple[Element, ...]
    strides: tuple[tuple[int, ...], ...]
    input_count: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def arrays(self) -> list[int]:
        """The inputs and outputs that lie in memory."""
        return [index for index, element in enumerate(self.elements) if element.dtype != SCALAR]

    @property
    def summed(self) -> list[int]:
        return [index for index in range(self.input_count, len(self.elements)) if 0 in self.strides[index]]

    @property
    def contiguous(self) -> bool:
        return all(self.strides[index] == (self.elements[index].size,) for index in self.arrays)


@dataclass(frozen=True)
class RowPlan(Plan):
    """The axes from `row_start` on make one row; there is at least one of each kind.

    There is one output. It has a stride of 0 along the row if it holds one value a row.
    """

    row_start: int
    leader: int
    """The input that the rows are taken from."""

    @property
    def row_count(self) -> int:
        return math.prod(self.shape[: self.row_start])

    @property
    def row_length(self) -> int:
        return math.prod(self.shape[self.row_start :])


def plan_loop(shape: tuple[int, ...], inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Plan:
    """Plan a pass over a non-empty `shape`, to which all the layouts broadcast."""
    layouts = [*inputs, *outputs]
    axes = _merged(shape, axis_order(shape, [*outputs, *inputs]), layouts)
    return Plan(*_columns(axes, layouts), len(inputs))


def plan_rows(
    shape: tuple[int, ...], row: Sequence[int], inputs: Sequence[Layout], output: Layout, leader: int
) -> RowPlan:
    """Plan the passes over a non-empty `shape` whose axes `row` make one row."""
    layouts = [*inputs, output]
    order = axis_order(shape, [inputs[leader], output])
    kept = _merged(shape, [axis for axis in order if axis not in row], layouts)
    along = _merged(shape, [axis for axis in order if axis in row], layouts)
    return RowPlan(*_columns(kept + along, layouts), len(inputs), len(kept), leader)


Axis = tuple[int, tuple[int, ...]]
"""A length, and each array's stride along it."""


def _merged(shape: tuple[int, ...], order: Sequence[int], layouts: Sequence[Layout]) -> list[Axis]:
    """Drop axes of length 1, and join neighbours that every array steps through as one."""
    strides = [layout.strides_in(shape) for layout in layouts]
    merged: list[Axis] = []
    for axis in order:
        length, steps = shape[axis], tuple(own[axis] for own in strides)
        if length == 1:
            continue
        if merged and merged[-1][1] == tuple(length * step for step in steps):
            length *= merged.pop()[0]
        merged.append((length, steps))
    return merged or [(1, tuple(layout.element.size for layout in layouts))]


def _columns(
    axes: Sequence[Axis], layouts: Sequence[Layout]
) -> tuple[tuple[int, ...], tuple[Element, ...], tuple[tuple[int, ...], ...]]:
    lengths, steps = zip(*axes, strict=True)
    return lengths, tuple(layout.element for layout in layouts), tuple(zip(*steps, strict=True))


def axis_order(shape: tuple[int, ...], layouts: Sequence[Layout]) -> list[int]:
    """The axes in memory order, outermost first. Where layouts disagree, the first that tells decides."""
    strides = [layout.strides_in(shape) for layout in layouts]

    def lies_inside(axis: int, other: int) -> bool | None:
        telling = (own for own in strides if own[axis] and own[other] and abs(own[axis]) != abs(own[other]))
        return next((abs(own[axis]) < abs(own[other]) for own in telling), None)

    order: list[int] = []
    for axis in range(len(shape)):
        place = len(order)
        for earlier in reversed(range(len(order))):
            inside = lies_inside(axis, order[earlier])
            if inside:
                break
            if inside is not None:
                place = earlier
        order.insert(place, axis)
    return order


def dense_layout(element: Element, shape: tuple[int, ...], like: Sequence[Layout]) -> Layout:
    """A layout without gaps, whose memory order follows that of `like`."""
    strides = [0] * len(shape)
    step = element.size
    for axis in reversed(axis_order(shape, like)):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return Layout(element, shape, tuple(strides))
