"""How a plan's rows are cut into blocks, tiles and parts, and which of those the threads share out."""

import math
from dataclasses import replace

from ..graph import Program
from ..graph.rows import RESTS, SUMS, stages
from ..plan import RowPlan
from . import movers
from .frame import WIDEST_STEP
from .launch import MIN_PIECE, SHARE_FROM
from .parts import Parts
from .stacks import LONGEST_ROW
from .state import MAX_BLOCK
from .target import host
from .walker import MAX_DIRECT_TILE, NO_RUNS, Grid, Runs, buffer_room

BLOCK_ELEMENTS = 4096
ACROSS_FROM = 8
"""With fewer rows side by side than this, it is quicker to gather each row."""
SHORT_ROW = 2.5
"""Rows that fill fewer registers than this are quicker to gather side by side than to reduce one by one."""
SHORT_ROW_ON_AVX2, MANY_ROWS = 4, 32
"""For so many rows side by side. With fewer, only for a rest or several sums, on rows that end under a dear mask."""
ACROSS_DEPTH = 16
"""How far a sweep, or a buffered tile, reaches along rows that lie side by side."""
NARROW_BLOCK, NARROW_UP_TO = 256, 2048
"""So many rows side by side, of up to this length, are still in the cache for their next pass."""
MIN_STRIP_BYTES = 512
"""Threads that rewrite narrower strips of an output take cache lines from each other, and one alone is quicker."""
MAX_PARTS = 32
COST_OF_INTERLEAVING = 1.3
"""How many times as long threads take if their blocks interleave in memory."""
COST_OF_PARTS_ACROSS = 1.15
"""The same for parts of rows that lie side by side, whose states lie close together and change at every sweep."""
COST_OF_WAITING = 8192
"""What two threads lose by waiting for each other at a block's stages, in elements. More threads are untimed."""
TINY_TILE, TINY_TILE_IN_CACHE, CACHED_BLOCK = 8, 32, 1 << 18
"""In elements. Lengthening a tile has the block read several times, which costs more from memory."""


def lengthen_tiles(plan: RowPlan) -> RowPlan:
    """A tile takes only the last of a row's axes. If it would then be tiny, a much longer axis goes last."""
    rows, last = plan.shape[plan.row_start - 1], len(plan.shape) - 1
    tiny = TINY_TILE_IN_CACHE if rows * plan.row_length <= CACHED_BLOCK else TINY_TILE
    longest = max(range(plan.row_start, last + 1), key=plan.shape.__getitem__)
    if rows * plan.shape[last] > tiny or plan.shape[longest] < 4 * plan.shape[last]:
        return plan
    order = [*(axis for axis in range(last + 1) if axis != longest), longest]
    shape, *strides = (tuple(own[axis] for axis in order) for own in (plan.shape, *plan.strides))
    return replace(plan, shape=shape, strides=tuple(strides))


class Tiling:
    """Threads decide the width of a block, and who takes a part. No row's arithmetic depends on either."""

    def __init__(self, program: Program, plan: RowPlan, runs: Runs, *, is_large: bool) -> None:
        self._plan, self._runs, self._is_large = plan, runs, is_large
        is_stacked = runs is not NO_RUNS
        self._strides = {array: plan.strides[array] for array in plan.arrays}
        self._length = plan.row_length
        self.is_short = (is_stacked and self._length <= LONGEST_ROW) or _is_short(program, plan)
        self._kept, self._along = kept, along = plan.row_start - 1, len(plan.shape) - 1
        x = self._strides.get(plan.leader, (0,) * len(plan.shape))
        self._side_by_side = 0 < abs(x[kept]) < abs(x[along])
        self.across = is_stacked or (plan.shape[kept] >= ACROSS_FROM and (self._side_by_side or self.is_short))
        """Whether the lanes run across the rows."""
        self.column_axis = kept if self.across else along

    def in_place(self, array: int) -> bool:
        """Whether it needs no buffer."""
        stride = self._strides[array][self.column_axis]
        return stride == self._plan.elements[array].size and array not in self._runs.strides

    def is_one_stretch(self, grid: Grid, array: int) -> bool:
        """Whether each of its tiles is one stretch of memory, and still needs a buffer."""
        size = self._plan.elements[array].size
        if array in self._runs.strides:
            return self._runs.strides[array] == self._runs.length * self._length * size
        return movers.is_packed(grid, array, size)

    def for_threads(self, threads: int, *, rewrites_output: bool) -> tuple[Grid, Parts | None]:
        plan, strips = self._plan, threads
        if rewrites_output and not self._is_large:
            strips = min(threads, max(1, plan.row_count * plan.elements[plan.input_count].size // MIN_STRIP_BYTES))
        grid, parts = self._grid(strips), self._parts()
        if parts.number == 1:
            return grid, None
        grid, widest = (self._with_parts(each, parts) for each in (grid, self._grid(1)))
        tiles = grid.tile_count // self._blocks(grid)
        parts = parts._replace(number=min(parts.number, tiles))
        if self._time_by_parts(widest, parts, threads) < self._time_by_blocks(grid, threads, rewrites_output):
            return widest, parts._replace(are_shared=True)
        # Along the rows each tile is reduced alone and then merged, just as a part of one tile would be.
        return grid, parts if self.across or parts.number < tiles else None

    def _blocks(self, grid: Grid) -> int:
        return math.prod(grid.counts[: self._plan.row_start])

    def _time_by_blocks(self, grid: Grid, threads: int, rewrites_output: bool) -> float:
        """In elements that the busiest thread takes."""
        rows = -(-self._blocks(grid) // threads) * grid.tile_shape[self._kept]
        interleave = threads > 1 and self._side_by_side and grid.counts[self._kept] > 1
        cost = COST_OF_INTERLEAVING if interleave and (rewrites_output or not self.across) else 1
        return min(rows, self._plan.row_count) * self._length * cost

    def _time_by_parts(self, grid: Grid, parts: Parts, threads: int) -> float:
        waiting = self._blocks(grid) * COST_OF_WAITING * math.log2(min(threads, parts.number))
        cost = COST_OF_PARTS_ACROSS if self.across else 1
        return self._plan.size * -(-parts.number // threads) / parts.number * cost + waiting

    def _grid(self, threads: int) -> Grid:
        plan, kept, along = self._plan, self._kept, self._along
        buffered = [plan.elements[array].size for array in plan.arrays if not self.in_place(array)]
        room = buffer_room(buffered) if buffered else MAX_DIRECT_TILE
        if not self.across:
            # A few rows that lie side by side share their cache lines, so a tile takes a stretch of them all.
            columns = min(plan.shape[along], room // plan.shape[kept] & -WIDEST_STEP if self._side_by_side else room)
            rows = min(plan.shape[kept], MAX_BLOCK, max(1, min(room, BLOCK_ELEMENTS) // columns))
            return Grid(plan.shape, self._strides, kept, along, rows, columns)
        depth = plan.shape[along] if self.is_short or not buffered else ACROSS_DEPTH
        if buffered:  # a whole run must fit
            depth = min(depth, room // self._runs.length)
        # As wide as gives each thread a block, since memory is read fastest in long runs.
        widest = min(MAX_BLOCK, room // depth & -movers.MAX_SQUARE) if buffered else MAX_BLOCK
        if self._is_large and self._length <= NARROW_UP_TO:
            widest = min(widest, NARROW_BLOCK)
        columns = min(plan.shape[kept], widest, -(-plan.row_count // threads // WIDEST_STEP) * WIDEST_STEP)
        columns = max(1, columns // self._runs.length) * self._runs.length
        return Grid(plan.shape, self._strides, along, kept, min(plan.shape[along], depth), columns, self._runs)

    def _parts(self) -> Parts:
        """Many blocks need no parts. But a long row keeps its own, so that it has the same bits in any batch."""
        rows = self._plan.shape[self._kept] if self.across else self._grid(1).rows
        size = rows * self._length
        if size < (2 * SHARE_FROM if self.across else SHARE_FROM):
            return Parts(1, rows)
        most = MAX_PARTS // (self._plan.row_count // rows if self.across else 1)
        even = min(most, Parts(1, rows).capacity) & -2  # so that two threads finish together
        return Parts(max(1, min(even, -(-size // MIN_PIECE))), rows)

    def _with_parts(self, grid: Grid, parts: Parts) -> Grid:
        if not self.across:
            return grid
        sweeps = -(-self._length // parts.number // ACROSS_DEPTH)
        return grid._replace(rows=min(grid.rows, sweeps * ACROSS_DEPTH))


def _is_short(program: Program, plan: RowPlan) -> bool:
    sums = [node.op for stage in stages(program) for node in stage.reductions if node.op in SUMS]
    registers = plan.shape[-1] * program.format.width / host().register_bits
    is_dear_alone = (len(sums) > 1 or sums[0] in RESTS) and not registers.is_integer()
    if host().register_bits == 256 and (is_dear_alone or plan.shape[plan.row_start - 1] >= MANY_ROWS):
        return registers < SHORT_ROW_ON_AVX2
    return registers < SHORT_ROW
