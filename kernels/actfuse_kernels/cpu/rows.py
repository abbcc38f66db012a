"""From a row program and a plan to something that runs: a kernel and a table for each stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from ..graph import Format, Program
from ..graph.rows import Stage, carries, gamble, stages
from ..plan import Element, RowPlan
from . import blocks, movers, pool, rooms
from .across import Across
from .along import Along
from .frame import ALIGN_FROM, WIDEST_STEP
from .launch import PREFETCH_TILES_FROM_BYTES, Launch, bytes_touched, kernel_address, launcher, traffic_of
from .parts import Merge
from .rooms import Rooms
from .routine import Table, Traffic
from .stacks import stack_blocks
from .stage import Walk
from .target import host
from .tiling import ACROSS_DEPTH, NARROW_BLOCK, Tiling, lengthen_tiles
from .walker import Access, Grid, Runs
from .writer import PREFETCH_BYTES

SHALLOW_DEPTH, CROWDED_DEPTH = 8, 4
"""Fewer streams from memory at once. Each must be a multiple of `across.GROUP`, or the sums' bits change."""
CROWDING_PITCH = {256: 2048, 512: 4096}
"""By the registers' bits. Lines that lie a multiple of so many bytes apart share a set or two of the first cache."""


def prepare_rows(program: Program, plan: RowPlan, *, fresh: bool) -> Launch:
    for_threads = cache(partial(_prepare, program, *stack_blocks(lengthen_tiles(plan), program.format), fresh))
    return lambda arguments: for_threads(pool.get_num_threads())(arguments)


def _prepare(program: Program, plan: RowPlan, runs: Runs, fresh: bool, threads: int) -> Launch:
    output, is_large = plan.input_count, traffic_of(plan, fresh).ahead > 0
    tiling, has_carry = Tiling(program, plan, runs, is_large=is_large), carries(stages(program, carrying=True))
    across, in_output = tiling.across, tiling.in_place(output) and _output_can_carry(program, plan, fresh=fresh)
    grid, parts = tiling.for_threads(threads, rewrites_output=has_carry and in_output)
    blocks_at_once = 1 if parts and parts.are_shared else threads
    aside = _rooms(program.format, plan, grid, blocks_at_once) if has_carry and not in_output else None
    passes = stages(program, carrying=in_output or aside is not None)

    is_deep = plan.shape[-1] > ACROSS_DEPTH and not tiling.is_short
    # Where the next tile or sweep is not the one below, the prefetching runs along the columns.
    sideways = not is_deep if across else grid.counts[grid.column_axis] > 1
    traffic = Traffic(ahead=PREFETCH_BYTES * sideways)
    packed = [k for k in plan.arrays if across and tiling.is_one_stretch(grid, k)]
    fetches_tiles = bytes_touched(plan) >= PREFETCH_TILES_FROM_BYTES

    def table(passes: Sequence[Stage], level: int, *, computes_most: bool) -> Table:
        stage = passes[level]
        uses_output = bool(stage.outputs) or (in_output and stage.touches_output)
        arrays = [array for array in [*stage.inputs, *[output] * uses_output] if array in plan.arrays]
        own = _one_per_row(plan, grid) if stage.outputs and not any(plan.strides[output][plan.row_start :]) else grid
        width = own.shape[own.column_axis]
        # A block of whole rows stays in the cache, so one stage fetches the next for all. Rows side by side seldom fit.
        fetches_block = computes_most and not across and (is_large if sideways else fetches_tiles)
        arrays += [k for k in plan.arrays if fetches_block and k not in arrays and tiling.in_place(k)]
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

        def compiled(kind: type[Across | Along | Merge], walk: Walk) -> int:
            key = kind.__name__, plan.elements, walk, carries(passes), level, len(passes)
            builder = partial(kind, program, passes, level, plan.elements, walk)
            return kernel_address(program, key, lambda target: builder(target).build())

        kernel, count = compiled(Across if across else Along, walk), len(plan.elements) + program.parameter_count + 1
        # The output comes last, so leaving it out moves no input's buffer.
        shared = {k: _access(plan, tiling, own, k) for k in plan.arrays if k != output or output in arrays}
        accesses = {array: shared[array] for array in arrays}
        tiles = own.table(kernel, count, accesses, traffic=traffic, shared=None if parts else shared)
        if not parts or own is not grid:
            return tiles
        merge = compiled(Merge, Merge.WALK) if stage.reductions else 0
        return parts.table(tiles, merge, grid.rows * aside.pitch if aside else 0)

    if both := gamble(*passes[:2]):
        passes = (replace(passes[0], doubt=both.doubt), *passes[1:])
    tables = [table(passes, level, computes_most=level == 1) for level in range(len(passes))]
    tables += [table([both], 0, computes_most=True)] if both else []
    joined = blocks.join(program, plan, grid, passes, tables, aside, parts)
    launch = parts.launcher(joined) if parts and parts.are_shared else launcher(joined, plan.size)
    return rooms.with_memory(launch, aside) if aside and aside.number else launch


def _output_can_carry(program: Program, plan: RowPlan, *, fresh: bool) -> bool:
    """Whether it can hold a value between stages without losing bits, or overwriting an input that is still needed."""
    if plan.elements[plan.input_count] != Element(program.format.name):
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


def _sweep_depth(plan: RowPlan, grid: Grid, stage: Stage, *, is_large: bool, is_deep: bool) -> int | None:
    """Shallow ones are only timed on x86. Narrow tiles and 16-bit types would pay for more sweeps, and not gain."""
    if grid.rows <= ACROSS_DEPTH or not stage.steps:
        return None
    is_wide = grid.columns >= NARROW_BLOCK and plan.elements[plan.input_count].size >= 4
    if is_wide and (crowding := CROWDING_PITCH.get(host().register_bits)):
        if all(strides[grid.row_axis] % crowding == 0 for strides in grid.strides.values()):
            return CROWDED_DEPTH if stage.outputs else SHALLOW_DEPTH
        if is_large and is_deep and host().register_bits == 256:
            return SHALLOW_DEPTH
    return ACROSS_DEPTH if is_deep else None


def _one_per_row(plan: RowPlan, grid: Grid) -> Grid:
    return grid._replace(shape=(*plan.shape[: plan.row_start], *[1] * (len(plan.shape) - plan.row_start)))


def _access(plan: RowPlan, tiling: Tiling, grid: Grid, array: int) -> Access:
    size, is_output = plan.elements[array].size, array >= plan.input_count
    if tiling.in_place(array) or grid.shape[grid.column_axis] == 1:
        return Access(size, is_output, 0)
    return Access(size, is_output, movers.copier(grid, array, size, to_buffer=not is_output))


def _reads_floats_after_saving(passes: tuple[Stage, ...], plan: RowPlan) -> bool:
    saved = next((level for level, stage in enumerate(passes) if stage.saves is not None), len(passes))
    return any(plan.elements[array].dtype != "bool" for stage in passes[saved + 1 :] for array in stage.inputs)
