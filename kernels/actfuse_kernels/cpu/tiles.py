"""How an elementwise plan is cut into tiles, each of which is one contiguous span to the kernel."""

from collections.abc import Mapping

from ..plan import Plan
from . import movers
from .frame import WIDEST_STEP
from .stacks import stack_matrices
from .storage import CACHE_LINE
from .walker import MAX_DIRECT_TILE, NO_RUNS, Access, Grid, buffer_room

NARROW, NARROW_FOR_ONE_COPY = 128, 257
"""Rows shorter than this are put together in one tile, even if they must be copied."""
SMALLEST_CROSSING = 64
"""In elements. A smaller tile costs more than it saves in cache misses."""

Strides = Mapping[int, tuple[int, ...]]


def cut(plan: Plan) -> Grid:
    rank = max(len(plan.shape), 2)
    padding = rank - len(plan.shape)
    strides = {array: (0,) * padding + plan.strides[array] for array in plan.arrays}
    shape = (1,) * padding + plan.shape
    crossing = _crossing_axis(shape, strides)
    if crossing in (None, rank - 2) and (grid := _stacked(plan)):
        return grid
    order = list(range(rank))
    if crossing is not None:
        order.insert(-1, order.pop(crossing))
    shape = tuple(shape[axis] for axis in order)
    strides = {array: tuple(own[axis] for axis in order) for array, own in strides.items()}

    rows, columns = _tile(plan, strides, *shape[-2:], crosses=crossing is not None)
    return Grid(shape, strides, rank - 2, rank - 1, min(shape[-2], rows), columns)


def _stacked(plan: Plan) -> Grid | None:
    """With one small matrix to a row, if several fit a tile."""
    stacked, runs = stack_matrices(plan)
    if runs is NO_RUNS:
        return None
    rank, (height, width) = len(stacked.shape), stacked.shape[-2:]
    strides = {array: stacked.strides[array] for array in plan.arrays}
    dense = set(_dense(plan, strides, width)) - set(runs.strides)
    rows = min(height, buffer_room(plan.elements[array].size for array in strides if array not in dense) // width)
    return Grid(stacked.shape, strides, rank - 2, rank - 1, rows, width, runs) if rows > 1 else None


def _tile(plan: Plan, strides: Strides, height: int, width: int, *, crosses: bool) -> tuple[int, int]:
    """How many rows and columns a tile may have."""
    sizes = {array: plan.elements[array].size for array in strides}
    if crosses:
        room = buffer_room(sizes.values())
        columns = min(width, room, max(NARROW // 2, room // height))
        return room // columns, columns
    dense = _dense(plan, strides, width)
    room = buffer_room(size for array, size in sizes.items() if array not in dense)
    copies = copies_to_group(plan, strides, width)
    if 2 * width <= room and (copies == 0 or width < (NARROW_FOR_ONE_COPY if copies == 1 else NARROW)):
        return room // width, width
    is_direct = not plan.summed and _rows_are_contiguous(plan, strides)
    return 1, min(width, MAX_DIRECT_TILE if is_direct else room)


def copies_to_group(plan: Plan, strides: Strides, width: int) -> int:
    """How many copies grouping rows adds to each tile. A row that repeats is laid out in its buffer just once."""
    dense = _dense(plan, strides, width)
    return sum(not (array in dense or array in plan.summed or 0 in own[-2:]) for array, own in strides.items())


def can_join_rows(plan: Plan, grid: Grid, *, longest: int) -> bool:
    """Whether a kernel of `JoinedRows` can take every array where it lies."""
    width = grid.shape[-1]
    is_dense = not grid.runs.strides and _rows_are_contiguous(plan, grid.strides)
    return width <= longest and width % WIDEST_STEP == 0 and is_dense


def accesses(plan: Plan, grid: Grid, given: Mapping[int, Access], *, joins_rows: bool = False) -> dict[int, Access]:
    """Each array that is not `given` is used in place if its part of a tile is contiguous."""

    def access(array: int) -> Access:
        size, is_output = plan.elements[array].size, array >= plan.input_count
        whole_rows = grid.strides[array][-2] == grid.columns * size == grid.shape[-1] * size
        in_place = grid.is_dense(array, size) and (grid.rows == 1 or whole_rows or joins_rows)
        return Access(size, is_output, 0 if in_place else movers.copier(grid, array, size, to_buffer=not is_output))

    return {array: given.get(array) or access(array) for array in plan.arrays}


def in_one_run(grid: Grid, array: int, access: Access) -> bool:
    """Whether the array is used in place, with each tile beginning where the one before it ended."""
    rows_adjoin = grid.shape[-2] == 1 or grid.strides[array][-2] == grid.shape[-1] * access.size
    return rows_adjoin and not access.mover


def repeats(grid: Grid, strides: tuple[int, ...]) -> bool:
    """Whether one tile after another reads the same row, and it is short enough to stay in the cache."""
    return strides[-2] == 0 and grid.columns == grid.shape[-1]


def _dense(plan: Plan, strides: Strides, width: int) -> list[int]:
    sizes = {array: plan.elements[array].size for array in strides if array not in plan.summed}
    return [array for array, size in sizes.items() if strides[array][-2:] == (width * size, size)]


def _rows_are_contiguous(plan: Plan, strides: Strides) -> bool:
    return all(own[-1] == plan.elements[array].size for array, own in strides.items())


def _crossing_axis(shape: tuple[int, ...], strides: Strides) -> int | None:
    """The axis along which some array lies in memory, if a row takes just one element from each of its lines."""
    for own in strides.values():
        step, axis = min(((abs(step), axis) for axis, step in enumerate(own) if step), default=(0, 0))
        if step < CACHE_LINE <= abs(own[-1]) and shape[axis] * shape[-1] >= SMALLEST_CROSSING:
            return axis
    return None
