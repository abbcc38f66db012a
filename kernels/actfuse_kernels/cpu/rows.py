"""Row programs: each thread takes a block of rows through all the stages while it is still in the cache."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ..graph import FLOAT64, Format, Program
from ..graph.rows import SUMS, Stage, carries, gamble, stages
from ..plan import MAX_ARGUMENTS, Element, RowPlan
from . import movers, pool
from .frame import ALIGN_FROM, WIDEST_STEP
from .launch import (
    PREFETCH_TILES_FROM_BYTES,
    Launch,
    bytes_touched,
    kernel_address,
    launcher,
    piece_size,
    traffic_of,
)
from .reducers import DOUBTED, MAX_BLOCK, MAX_REDUCTIONS, OVERHANG, PLANE, REDUCERS
from .routine import (
    EXTENT,
    HEADER,
    IN_CACHE,
    ROUTINE,
    Table,
    Traffic,
    Words,
    address_of,
    callback,
    invoke,
    native,
    pointer,
    stack_words,
)
from .stage import Walk, build_stage
from .target import compiled_once, host
from .walker import ARGUMENT_COUNT, MAX_DIRECT_TILE, Access, Grid, buffer_room
from .writer import PREFETCH_BYTES

BLOCK_ELEMENTS = 4096
ACROSS_FROM = 8
"""With fewer rows side by side than this, it is quicker to gather each row."""
SHORT_ROW, SHORT_ROW_WITH_TWO_SUMS = 2, 2.5
"""Rows that fill fewer registers than this are quicker to gather side by side than to reduce one by one."""
SHORT_RAGGED_ROW_ON_AVX2 = 4
"""For a row that ends under a mask, which is dear there, and a program with several sums."""
ACROSS_DEPTH = 16
"""How far a tile reaches along rows that lie side by side."""
SHALLOW_DEPTH = 8
"""Half as many streams from memory at once. It must be a multiple of a stage's GROUP, or the sums' bits change."""
NARROW_BLOCK, NARROW_UP_TO = 256, 2048
"""So many rows side by side, of up to this length, are still in the cache for their next pass."""
MIN_STRIP_BYTES = 512
"""Threads that rewrite narrower strips of an output take cache lines from each other, and one alone is quicker."""

# After the header, a table has these fields, and then each stage's own table.
BLOCK_ROWS, STAGE_COUNT, REDUCTION_COUNT, FIRST_REDUCTION_COUNT = range(HEADER, HEADER + 4)
GAMBLES = HEADER + 4
"""Whether a gamble's table follows the last stage's."""
OUTPUT, CARRIES = HEADER + 5, HEADER + 6
"""The output's slot, and whether it holds a value between stages."""
LAST_DOUBTED = HEADER + 7
"""Rows are mostly like those before, so no gamble follows a doubt. Threads may race on it: no bit depends on it."""
HAS_ERROR_PLANES, IDENTITIES = HEADER + 8, HEADER + 9
STAGE_OFFSETS = IDENTITIES + MAX_REDUCTIONS
STAGE_TABLES = STAGE_OFFSETS + MAX_REDUCTIONS + 2


def prepare_rows(program: Program, plan: RowPlan, *, fresh: bool) -> Launch:
    """The width of a block follows the number of threads. No row's arithmetic depends on it."""
    for_threads = cache(partial(_prepare, program, plan, fresh))
    return lambda arguments: for_threads(pool.get_num_threads())(arguments)


def _prepare(program: Program, plan: RowPlan, fresh: bool, threads: int) -> Launch:
    is_large = traffic_of(plan, fresh).ahead > 0
    cut = partial(_cut, plan, is_large=is_large, is_short=_is_short(program, plan))
    grid, across = cut(threads)
    output = plan.input_count
    # The output can hold a value between stages, if that loses no bits, and overwrites no input that is still needed.
    carrying = plan.elements[output] == Element(program.format.name) and _in_place(plan, grid, output)
    passes = stages(program, carrying=carrying)
    if carrying and not fresh and _reads_floats_after_saving(passes, plan):
        carrying, passes = False, stages(program)
    if across and not is_large and carries(passes):
        strips = max(1, plan.row_count * plan.elements[output].size // MIN_STRIP_BYTES)
        grid, _ = cut(min(threads, strips))

    # Where the next tile is not the one below, the prefetching runs along the columns.
    sideways = grid.counts[grid.row_axis] == 1 if across else grid.counts[grid.column_axis] > 1
    traffic = Traffic(ahead=PREFETCH_BYTES * sideways)

    def table(passes: Sequence[Stage], level: int, *, computes_most: bool) -> Table:
        stage = passes[level]
        arrays = [array for array in [*stage.inputs, *[output] * stage.touches_output] if array in plan.arrays]
        own = _one_per_row(plan, grid) if stage.outputs and not any(plan.strides[output][plan.row_start :]) else grid
        width = own.shape[own.column_axis]
        even = width < ALIGN_FROM and width % WIDEST_STEP == own.columns % WIDEST_STEP == 0
        # A block of whole rows stays in the cache, so one stage fetches the next. Rows side by side seldom fit.
        prefetches = bytes_touched(plan) >= PREFETCH_TILES_FROM_BYTES if across else is_large and computes_most
        walk = Walk(across, _step_registers(width, program.format), even, prefetches)
        build = partial(build_stage, program, passes, level, plan.elements, walk=walk)
        kernel = kernel_address(program, (plan.elements, walk, carrying, level, len(passes)), build)
        count = len(plan.elements) + program.parameter_count + 1
        return own.table(kernel, count, {array: _access(plan, own, array) for array in arrays}, traffic=traffic)

    if both := gamble(*passes[:2]):
        passes = (replace(passes[0], doubt=both.doubt), *passes[1:])
    tables = [table(passes, level, computes_most=level == 1) for level in range(len(passes))]
    tables += [table([both], 0, computes_most=True)] if both else []
    return launcher(_join(program.format, plan, grid, passes, tables), plan.size)


def _step_registers(columns: int, format: Format) -> int:
    """A stage has no pipeline to hide its latency, so with AVX2 it takes four too, if the columns fill them."""
    is_filled = columns * format.width >= 4 * host().register_bits
    return 4 if is_filled and host().has("avx2") else host().wide_registers


def _is_short(program: Program, plan: RowPlan) -> bool:
    sums = [sum(node.op in SUMS for node in stage.reductions) for stage in stages(program)]
    registers = plan.shape[-1] * program.format.width / host().register_bits
    if host().register_bits == 256 and sum(sums) > 1 and not registers.is_integer():
        return registers < SHORT_RAGGED_ROW_ON_AVX2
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
        depth = max(ACROSS_DEPTH, plan.shape[along]) if is_short else ACROSS_DEPTH
        # As wide as gives each thread a block, since memory is read fastest in long runs.
        widest = min(MAX_BLOCK, room // depth & -movers.MAX_SQUARE) if buffered else MAX_BLOCK
        if is_large and plan.size // plan.row_count <= NARROW_UP_TO:
            widest = min(widest, NARROW_BLOCK)
        columns = min(plan.shape[kept], widest, -(-plan.row_count // threads // WIDEST_STEP) * WIDEST_STEP)
        if is_large and not is_short and _gains_by_shallow_tiles(plan, columns):
            depth = SHALLOW_DEPTH
        return Grid(plan.shape, strides, along, kept, min(plan.shape[along], depth), columns), True
    columns = min(plan.shape[along], room)
    rows = min(plan.shape[kept], MAX_BLOCK, max(1, min(room, BLOCK_ELEMENTS) // columns))
    return Grid(plan.shape, strides, kept, along, rows, columns), False


def _gains_by_shallow_tiles(plan: RowPlan, columns: int) -> bool:
    """Only timed with AVX2. Narrow tiles and 16-bit types are not bound by memory, and would pay for more tiles."""
    is_wide = columns >= NARROW_BLOCK and plan.elements[plan.input_count].size >= 4
    return host().register_bits == 256 and is_wide and plan.shape[-1] > ACROSS_DEPTH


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


def _join(format: Format, plan: RowPlan, grid: Grid, passes: tuple[Stage, ...], tables: list[Table]) -> Table:
    blocks = math.prod(grid.counts[: plan.row_start])
    identities = [REDUCERS[node.op].identity_word(format) for stage in passes for node in stage.reductions]
    head = np.zeros(STAGE_TABLES, np.int64)
    head[:HEADER] = _driver(), blocks, max(1, piece_size(plan.size) * blocks // plan.size), *IN_CACHE
    head[[BLOCK_ROWS, STAGE_COUNT, REDUCTION_COUNT]] = grid.tile_shape[plan.row_start - 1], len(passes), len(identities)
    head[[FIRST_REDUCTION_COUNT, GAMBLES]] = len(passes[0].reductions), len(tables) > len(passes)
    head[[OUTPUT, CARRIES]] = plan.input_count, carries(passes)
    head[HAS_ERROR_PLANES] = format is FLOAT64
    head[IDENTITIES : IDENTITIES + len(identities)].view(np.uint64)[:] = np.array(identities, np.uint64)
    head[STAGE_OFFSETS : STAGE_OFFSETS + len(tables)] = np.cumsum([STAGE_TABLES, *map(len, tables[:-1])])
    return np.concatenate([head, *tables])


_state = stack_words(DOUBTED + 1)
_words = stack_words(MAX_ARGUMENTS)


@native
def _reset(table: Words, state: Words, first: int) -> None:
    for reduction in range(first, table[REDUCTION_COUNT]):
        for part in range(1 + table[HAS_ERROR_PLANES]):
            word = 0 if part else table[IDENTITIES + reduction]
            for row in range(table[BLOCK_ROWS] + OVERHANG):
                state[(2 * reduction + part) * PLANE + row] = word


@native
def _run_stage(table: Words, level: int, passed: Words, block: int) -> None:
    stage = pointer(address_of(table) + 8 * table[STAGE_OFFSETS + level], np.int64)
    tiles = stage[EXTENT] // table[EXTENT]
    invoke(stage[ROUTINE], (stage, passed, block * tiles, (block + 1) * tiles))


def _drive(table: Words, arguments: Words, start: int, stop: int) -> None:
    state, passed = _state(), _words()
    count = table[table[STAGE_OFFSETS] + ARGUMENT_COUNT] - 1
    for slot in range(count):
        passed[slot] = arguments[slot]
    passed[count] = address_of(state)
    state[DOUBTED] = 0
    may_gamble = table[GAMBLES] != 0
    for slot in range(table[OUTPUT]):
        if table[CARRIES] and arguments[slot] == arguments[table[OUTPUT]]:
            may_gamble = False  # a lost gamble would have overwritten the input

    for block in range(start, stop):
        gambles = may_gamble and not table[LAST_DOUBTED]
        _reset(table, state, np.int64(0))
        _run_stage(table, table[STAGE_COUNT] if gambles else 0, passed, block)
        if table[LAST_DOUBTED] != state[DOUBTED]:
            table[LAST_DOUBTED] = state[DOUBTED]
        has_won = gambles and not state[DOUBTED]
        if gambles and not has_won:
            _reset(table, state, table[FIRST_REDUCTION_COUNT])
        for level in range(2 if has_won else 1, table[STAGE_COUNT]):
            _run_stage(table, level, passed, block)


@compiled_once
def _driver() -> int:
    return callback(_drive)
