"""From a program and a plan to something that runs."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np
from llvmlite import ir

from ..graph import Program
from ..plan import Plan
from . import pipeline, pool, tiles
from .entry import Argument, entry
from .routine import EXTENT, GRAIN, Table, Traffic
from .span import build_span
from .storage import CACHE_LINE
from .target import MachineCode, Target, host
from .walker import MAX_DIRECT_TILE, Access, Grid
from .writer import PREFETCH_BYTES, PREFETCH_BYTES_ON_ZEN3, Large

Launch = Callable[[tuple[Argument, ...]], None]
"""Takes the inputs, the outputs and the parameters. The program that it was made from must be kept alive."""

SHARE_FROM = 1 << 15
"""Fewer elements than this are done sooner by one thread."""
MIN_PIECE, MAX_PIECE = 1 << 13, 1 << 16
STREAM_FROM_BYTES = 48 << 20
"""A call that touches this much would push its own results out of the caches."""
PREFETCH_FROM_BYTES = 16 << 20
PREFETCH_TILES_FROM_BYTES = 4 << 20
"""The processor's own prefetching loses its way between tiles, so there ours pays sooner."""
PREFETCH_ON_SKYLAKE_FROM_BYTES = 4 << 20
"""Its third-level cache is slow to reach. Fetching the outputs as well beats streaming them, at any size."""
GAPS_SLOW_FROM = 256
"""Zen 4's own prefetching keeps up with shorter rows."""


def kernel_address(program: Program, key: Hashable, build: Callable[[Target], ir.Function]) -> int:
    """One of the program's kernels, which lives as long as the program does."""
    compiled: dict[Hashable, MachineCode] = program.products.setdefault("cpu", {})
    if key not in compiled:
        compiled.setdefault(key, MachineCode(build(host()), host()))
    return compiled[key].address


def _span_address(program: Program, plan: Plan, large: Large | None, *, joins_rows: bool = False) -> int:
    build = partial(build_span, program, plan.elements, large=large, joins_rows=joins_rows)
    return kernel_address(program, (plan.elements, large, joins_rows), build)


def piece_size(size: int) -> int:
    """How many of `size` elements a thread takes at a time."""
    return min(max(size >> 6, MIN_PIECE), MAX_PIECE) & -MIN_PIECE


def launcher(table: Table, size: int) -> Launch:
    """Run a table's routine, on several threads if `size` elements are worth it."""
    enter, pieces = entry(), -(-int(table[EXTENT]) // int(table[GRAIN]))
    if size < SHARE_FROM or pieces == 1:
        return partial(enter, pool.ALONE, table)
    return partial(pool.run, enter, table, pieces)


def bytes_touched(plan: Plan) -> int:
    return sum(plan.size * plan.elements[array].size for array in plan.arrays if 0 not in plan.strides[array])


def traffic_of(plan: Plan, fresh: bool) -> Traffic:
    touched, ahead = bytes_touched(plan), PREFETCH_BYTES_ON_ZEN3 if host().is_zen3 else PREFETCH_BYTES
    # The system has just zeroed a fresh page, which leaves it in the cache.
    return Traffic(touched >= STREAM_FROM_BYTES and not fresh, ahead * (touched >= PREFETCH_FROM_BYTES))


def prepare_map(program: Program, plan: Plan, *, fresh: bool) -> Launch:
    """A pass that sums nothing. `fresh` outputs are newly allocated."""
    if plan.contiguous:
        return _prepare_contiguous(program, plan, fresh=fresh)
    grid = tiles.cut(plan)
    joins_rows = _gains_by_joining_rows(program, plan, grid)
    if joins_rows:
        height, width = grid.shape[-2:]
        grid = grid._replace(rows=min(height, piece_size(plan.size) // width), columns=width)
    grain = max(1, piece_size(plan.size) * grid.tile_count // plan.size)
    return prepare_tiles(program, plan, grid, grain, {}, fresh=fresh, joins_rows=joins_rows)


def _gains_by_joining_rows(program: Program, plan: Plan, grid: Grid) -> bool:
    """Joined rows forgo the pipeline, which grouped ones keep. With AVX2, that costs more than a buffer does."""
    target = host()
    needs_pipeline = pipeline.suits(target) and not target.has("avx512f")
    if needs_pipeline and grid.rows > 1 and not tiles.copies_to_group(plan, grid.strides, grid.shape[-1]):
        return False
    return tiles.can_join_rows(plan, grid, longest=pipeline.shortest_run(target, program.format))


def _is_bound_by_gaps(grid: Grid, arrays: Mapping[int, Access], traffic: Traffic) -> bool:
    """Gaps defeat Zen 4's own prefetching. With fewer arrays than a gated unit's, or 16-bit ones, they matter less."""
    has_gaps = not all(tiles.in_one_run(grid, array, access) for array, access in arrays.items())
    is_heavy = sum(access.size >= 4 for access in arrays.values()) >= 3
    return host().is_zen4 and has_gaps and is_heavy and (traffic.stream or grid.shape[-1] >= GAPS_SLOW_FROM)


def _gains_by_fetching_outputs(plan: Plan) -> bool:
    return host().is_skylake and bytes_touched(plan) >= PREFETCH_ON_SKYLAKE_FROM_BYTES


def _prepare_contiguous(program: Program, plan: Plan, *, fresh: bool) -> Launch:
    fetches_outputs = _gains_by_fetching_outputs(plan)
    traffic = Traffic(ahead=PREFETCH_BYTES) if fetches_outputs else traffic_of(plan, fresh)
    # On Zen 4, prefetching slows streamed results, most of all if they lie whole pages from an input, as is usual.
    unfetched = tuple(range(plan.input_count)) if traffic.stream and host().is_zen4 else ()
    large = Large(fetches_outputs=fetches_outputs, unfetched=unfetched) if any(traffic) else None
    kernel = _span_address(program, plan, large)
    return launcher(np.array([kernel, plan.size, piece_size(plan.size), *traffic], np.int64), plan.size)


def prepare_tiles(
    program: Program,
    plan: Plan,
    grid: Grid,
    grain: int,
    given: Mapping[int, Access],
    *,
    fresh: bool,
    joins_rows: bool = False,
) -> Launch:
    arrays = tiles.accesses(plan, grid, given, joins_rows=joins_rows)
    inputs = {array: grid.strides[array] for array in arrays if array < plan.input_count}
    outputs = {array: grid.strides[array] for array in arrays if array >= plan.input_count}
    stream, ahead = traffic_of(plan, fresh)
    every_second: tuple[int, ...] = ()
    if bytes_touched(plan) >= PREFETCH_TILES_FROM_BYTES:
        if joins_rows or (plan.summed and grid.rows > 1):
            ahead = PREFETCH_BYTES
        elif grid.rows == 1:
            every_second = tuple(array for array, strides in inputs.items() if strides[-1] == 2 * arrays[array].size)
            if grid.shape[-1] <= MAX_DIRECT_TILE:  # then ask for the next row
                pitches = (strides[-2] for array, strides in inputs.items() if not arrays[array].mover)
                ahead = max(pitches, key=abs, default=0)
    # Streaming needs alignment, which a kernel checks only where it starts.
    drifts = joins_rows and any(strides[-2] % CACHE_LINE for strides in outputs.values())
    traffic = Traffic(stream and not drifts and not any(arrays[array].mover for array in outputs), ahead)
    fetches_outputs = _gains_by_fetching_outputs(plan) and all(tiles.in_one_run(grid, k, arrays[k]) for k in outputs)
    cached = tuple(array for array, strides in inputs.items() if arrays[array].mover or tiles.repeats(grid, strides))
    is_large = any(traffic) or every_second or fetches_outputs
    is_bound = joins_rows and _is_bound_by_gaps(grid, {k: arrays[k] for k in arrays if k not in cached}, traffic)
    large = Large(every_second, fetches_outputs, cached, is_bound) if is_large else None
    kernel = _span_address(program, plan, large, joins_rows=joins_rows)
    count = len(plan.elements) + program.parameter_count
    return launcher(grid.table(kernel, count, arrays, grain, traffic), plan.size)
