"""How a row program is cut into blocks of rows and into stages, for a plan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from ..graph import Format, Program
from ..graph.rows import SUMS, Stage, carries, gamble, stages
from ..plan import Element, RowPlan
from . import blocks, movers, pool, rooms
from .across import Across
from .along import Along
from .frame import ALIGN_FROM, WIDEST_STEP
from .launch import PREFETCH_TILES_FROM_BYTES, Launch, bytes_touched, kernel_address, launcher, traffic_of
from .rooms import Rooms
from .routine import Table, Traffic
from .stage import Walk
from .state import MAX_BLOCK
from .target import host
from .walker import MAX_DIRECT_TILE, Access, Grid, buffer_room
from .writer import PREFETCH_BYTES

BLOCK_ELEMENTS = 4096
ACROSS_FROM = 8
"""With fewer rows side by side than this, it is quicker to gather each row."""
SHORT_ROW, SHORT_ROW_WITH_TWO_SUMS = 2, 2.5
"""Rows that fill fewer registers than this are quicker to gather side by side than to reduce one by one."""
SHORT_ROW_ON_AVX2, MANY_ROWS = 4, 32
"""For so many rows side by side. With fewer, only for several sums and a row that ends under a mask, which is dear."""
ACROSS_DEPTH = 16
"""How far a sweep, or a buffered tile, reaches along rows that lie side by side."""
SHALLOW_DEPTH, CROWDED_DEPTH = 8, 4
"""Fewer streams from memory at once. Each must be a multiple of `across.GROUP`, or the sums' bits change."""
CROWDING_PITCH = 2048
"""Lines that lie a multiple of so many bytes apart share a set or two of the first-level cache."""
NARROW_BLOCK, NARROW_UP_TO = 256, 2048
"""So many rows side by side, of up to this length, are still in the cache for their next pass."""
MIN_STRIP_BYTES = 512
"""Threads that rewrite narrower strips of an output take cache lines from each other, and one alone is quicker."""


def prepare_rows(program: Program, plan: RowPlan, *, fresh: bool) -> Launch:
    """The width of a block follows the number of threads. No row's arithmetic depends on it."""
    for_threads = cache(partial(_prepare, program, plan, fresh))
    return lambda arguments: for_threads(pool.get_num_threads())(arguments)


def _prepare(program: Program, plan: RowPlan, fresh: bool, threads: int) -> Launch:
    is_large, is_short = traffic_of(plan, fresh).ahead > 0, _is_short(program, plan)
    cut = partial(_cut, plan, is_large=is_large, is_short=is_short)
    grid, across = cut(threads)
    output = plan.input_count
    in_output = _output_can_carry(program, plan, grid, fresh=fresh)
    needs_rooms = not in_output and carries(stages(program, carrying=True))
    aside = _rooms(program.format, plan, grid, threads) if needs_rooms else None
    passes = stages(program, carrying=in_output or aside is not None)
    if across and not is_large and in_output and carries(passes):
        strips = max(1, plan.row_count * plan.elements[output].size // MIN_STRIP_BYTES)
        grid, _ = cut(min(threads, strips))

    is_deep = plan.shape[-1] > ACROSS_DEPTH and not is_short
    # Where the next tile or sweep is not the one below, the prefetching runs along the columns.
    sideways = not is_deep if across else grid.counts[grid.column_axis] > 1
    traffic = Traffic(ahead=PREFETCH_BYTES * sideways)
    packed = [k for k in plan.arrays if across and movers.is_packed(grid, k, plan.elements[k].size)]
    fetches_tiles = bytes_touched(plan) >= PREFETCH_TILES_FROM_BYTES

    def table(passes: Sequence[Stage], level: int, *, computes_most: bool) -> Table:
        stage = passes[level]
        uses_output = bool(stage.outputs) or (in_output and stage.touches_output)
        arrays = [array for array in [*stage.inputs, *[output] * uses_output] if array in plan.arrays]
        own = _one_per_row(plan, grid) if stage.outputs and not any(plan.strides[output][plan.row_start :]) else grid
        width = own.shape[own.column_axis]
        # A block of whole rows stays in the cache, so one stage fetches the next for all. Rows side by side seldom fit.
        fetches_block = computes_most and not across and (is_large if sideways else fetches_tiles)
        arrays += [k for k in plan.arrays if fetches_block and k not in arrays and _in_place(plan, grid, k)]
        prefetches = fetches_block or (across and fetches_tiles)
        walk = Walk(
            across,
            _sweep_depth(plan, grid, stage, is_large=is_large, is_deep=is_deep) if across else None,
            _step_registers(width, program.format),
            even=width < ALIGN_FROM and width % WIDEST_STEP == own.columns % WIDEST_STEP == 0,
            leader=output if uses_output else stage.inputs[0],
            carries_aside=aside is not None and stage.touches_output,
            fetches_ahead=tuple(array for array in arrays if prefetches and array not in packed),
            fetches_next_tile=tuple(array for array in packed if fetches_tiles and computes_most),
        )
        builder = partial(Across if across else Along, program, passes, level, plan.elements, walk)
        key = plan.elements, walk, carries(passes), level, len(passes)
        kernel = kernel_address(program, key, lambda target: builder(target).build())
        count = len(plan.elements) + program.parameter_count + 1
        # The output comes last, so leaving it out moves no input's buffer.
        shared = {array: _access(plan, own, array) for array in plan.arrays if array != output or output in arrays}
        return own.table(kernel, count, {array: shared[array] for array in arrays}, traffic=traffic, shared=shared)

    if both := gamble(*passes[:2]):
        passes = (replace(passes[0], doubt=both.doubt), *passes[1:])
    tables = [table(passes, level, computes_most=level == 1) for level in range(len(passes))]
    tables += [table([both], 0, computes_most=True)] if both else []
    launch = launcher(blocks.join(program.format, plan, grid, passes, tables, aside), plan.size)
    return rooms.with_memory(launch, aside) if aside and aside.number else launch


def _output_can_carry(program: Program, plan: RowPlan, grid: Grid, *, fresh: bool) -> bool:
    """Whether it can hold a value between stages without losing bits, or overwriting an input that is still needed."""
    output = plan.input_count
    if plan.elements[output] != Element(program.format.name) or not _in_place(plan, grid, output):
        return False
    return fresh or not _reads_floats_after_saving(stages(program, carrying=True), plan)


def _rooms(format: Format, plan: RowPlan, grid: Grid, threads: int) -> Rooms | None:
    """To hold such a value instead, with space for a whole register at any column."""
    register, last_column = host().register_bits // 8, (grid.columns - 1) * format.width // 8
    pitch = -(-last_column // register) * register + register
    block_count, tiles_each = math.prod(grid.counts[: plan.row_start]), math.prod(grid.counts[plan.row_start :])
    return rooms.holding(tiles_each * grid.rows, pitch, min(threads, block_count))


def _step_registers(columns: int, format: Format) -> int:
    """A stage has no pipeline to hide its latency, so with AVX2 it takes four too, if the columns fill them."""
    is_filled = columns * format.width >= 4 * host().register_bits
    return 4 if is_filled and host().has("avx2") else host().wide_registers


def _is_short(program: Program, plan: RowPlan) -> bool:
    sums = [sum(node.op in SUMS for node in stage.reductions) for stage in stages(program)]
    registers = plan.shape[-1] * program.format.width / host().register_bits
    is_dear_alone = sum(sums) > 1 and not registers.is_integer()
    if host().register_bits == 256 and (is_dear_alone or plan.shape[plan.row_start - 1] >= MANY_ROWS):
        return registers < SHORT_ROW_ON_AVX2
    return registers < (SHORT_ROW_WITH_TWO_SUMS if max(sums) > 1 else SHORT_ROW)


def _cut(plan: RowPlan, threads: int, *, is_large: bool, is_short: bool) -> tuple[Grid, bool]:
    """The tiles, and whether the lanes run across the rows."""
    kept, along = plan.row_start - 1, len(plan.shape) - 1
    strides = {array: plan.strides[array] for array in plan.arrays}
    x = strides.get(plan.leader, (0,) * len(plan.shape))
    across = plan.shape[kept] >= ACROSS_FROM and (0 < abs(x[kept]) < abs(x[along]) or is_short)
    inner = kept if across else along
    buffered = [plan.elements[k].size for k, own in strides.items() if own[inner] != plan.elements[k].size]
    room = buffer_room(buffered) if buffered else MAX_DIRECT_TILE
    if across:
        depth = max(ACROSS_DEPTH, plan.shape[along]) if is_short or not buffered else ACROSS_DEPTH
        # As wide as gives each thread a block, since memory is read fastest in long runs.
        widest = min(MAX_BLOCK, room // depth & -movers.MAX_SQUARE) if buffered else MAX_BLOCK
        if is_large and plan.size // plan.row_count <= NARROW_UP_TO:
            widest = min(widest, NARROW_BLOCK)
        columns = min(plan.shape[kept], widest, -(-plan.row_count // threads // WIDEST_STEP) * WIDEST_STEP)
        return Grid(plan.shape, strides, along, kept, min(plan.shape[along], depth), columns), True
    columns = min(plan.shape[along], room)
    rows = min(plan.shape[kept], MAX_BLOCK, max(1, min(room, BLOCK_ELEMENTS) // columns))
    return Grid(plan.shape, strides, kept, along, rows, columns), False


def _sweep_depth(plan: RowPlan, grid: Grid, stage: Stage, *, is_large: bool, is_deep: bool) -> int | None:
    """Shallow ones are only timed with AVX2. Narrow tiles and 16-bit types would pay for more sweeps, and not gain."""
    if grid.rows <= ACROSS_DEPTH or not stage.steps:
        return None
    is_wide = grid.columns >= NARROW_BLOCK and plan.elements[plan.input_count].size >= 4
    if is_wide and host().register_bits == 256:
        if all(strides[grid.row_axis] % CROWDING_PITCH == 0 for strides in grid.strides.values()):
            return CROWDED_DEPTH if stage.outputs else SHALLOW_DEPTH
        if is_large and is_deep:
            return SHALLOW_DEPTH
    return ACROSS_DEPTH if is_deep else None


def _one_per_row(plan: RowPlan, grid: Grid) -> Grid:
    return grid._replace(shape=(*plan.shape[: plan.row_start], *[1] * (len(plan.shape) - plan.row_start)))


def _in_place(plan: RowPlan, grid: Grid, array: int) -> bool:
    return grid.strides[array][grid.column_axis] == plan.elements[array].size


def _access(plan: RowPlan, grid: Grid, array: int) -> Access:
    size, is_output = plan.elements[array].size, array >= plan.input_count
    if _in_place(plan, grid, array) or grid.shape[grid.column_axis] == 1:
        return Access(size, is_output, 0)
    return Access(size, is_output, movers.copier(grid, array, size, to_buffer=not is_output))


def _reads_floats_after_saving(passes: tuple[Stage, ...], plan: RowPlan) -> bool:
    saved = next((level for level, stage in enumerate(passes) if stage.saves is not None), len(passes))
    return any(plan.elements[array].dtype != "bool" for stage in passes[saved + 1 :] for array in stage.inputs)
