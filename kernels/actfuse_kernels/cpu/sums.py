"""Outputs that are summed over broadcast axes, in the same pass that computes their terms.

Terms are added up in float64, with compensation if they are float64 themselves. The pass is cut into a number
of parts that depends on its shape alone, each with totals of its own, so the thread count changes no bit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..graph import IDENTITY, Program
from ..plan import Element, Layout, Plan, plan_loop
from . import tiles, totals
from .entry import Argument, address
from .launch import MIN_PIECE, Launch, launcher, prepare_map, prepare_tiles
from .routine import IN_CACHE
from .walker import Access

MAX_TOTALS = 1 << 17
"""How many running totals are held at once, over all parts."""
MAX_PARTS = 32

_TOTAL = Element("float64")


def prepare_sums(program: Program, plan: Plan) -> Launch:
    if sum(_total_count(plan, output) for output in plan.summed) <= MAX_TOTALS:
        return _prepare_whole(program, plan)
    kept = [axis for axis, length in enumerate(plan.shape) if length > 1 and _is_kept(plan, axis)]
    return _prepare_slabs(program, plan, kept[0]) if kept else _prepare_apart(program, plan)


def _is_kept(plan: Plan, axis: int) -> bool:
    return all(plan.strides[output][axis] for output in plan.summed)


def _total_count(plan: Plan, output: int) -> int:
    return math.prod(length for length, stride in zip(plan.shape, plan.strides[output], strict=True) if stride)


def _prepare_whole(program: Program, plan: Plan) -> Launch:
    total_size = totals.total_size(program.format)
    elements, strides = list(plan.elements), list(plan.strides)
    offsets, finishers, part_size = {}, {}, 0
    for output in plan.summed:
        shape = tuple(length if step else 1 for length, step in zip(plan.shape, strides[output], strict=True))
        dense = tuple(total_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        result = Layout(elements[output], shape, strides[output])
        finishers[output] = prepare_map(
            IDENTITY, plan_loop(shape, [Layout(_TOTAL, shape, dense)], [result]), fresh=True
        )
        elements[output] = Element(program.format.name)
        strides[output] = tuple(step if length > 1 else 0 for step, length in zip(dense, shape, strict=True))
        offsets[output] = part_size
        part_size += total_size * math.prod(shape)

    summing = replace(plan, elements=tuple(elements), strides=tuple(strides))
    grid = tiles.cut(summing)
    count = part_size // total_size
    parts = max(1, min(MAX_PARTS, MAX_TOTALS // count, plan.size // max(MIN_PIECE, 16 * count)))
    grain = -(-grid.tile_count // parts)
    widths = {output: grid.for_mover(output).width_up_to(totals.max_narrow()) for output in offsets}
    adders = {
        output: totals.accumulator(program.format, along_rows=False, width=width)
        if strides[output][-1]
        else totals.accumulator(program.format, along_rows=True)
        for output, width in widths.items()
    }
    sinks = {k: Access(program.format.width // 8, True, adder.address, part_size) for k, adder in adders.items()}
    run = prepare_tiles(program, summing, grid, grain, sinks, fresh=True)
    collapse = launcher(
        np.array([totals.collapser(program.format).address, count, count, *IN_CACHE, parts], np.int64), 0
    )

    def launch(arguments: tuple[Argument, ...]) -> None:
        workspace = np.zeros(parts * part_size // 8)
        places = {output: workspace[offset // 8 :] for output, offset in offsets.items()}
        run(tuple(places.get(slot, argument) for slot, argument in enumerate(arguments)))
        collapse((workspace,))
        for output, finish in finishers.items():
            finish((places[output], arguments[output]))

    return launch


def _prepare_slabs(program: Program, plan: Plan, axis: int) -> Launch:
    """Too many totals: finish them a few at a time, along an axis that no output sums over."""
    length = plan.shape[axis]
    thickness = max(1, MAX_TOTALS * length // sum(_total_count(plan, output) for output in plan.summed))
    slabs = {
        size: prepare_sums(program, replace(plan, shape=(*plan.shape[:axis], size, *plan.shape[axis + 1 :])))
        for size in {thickness, length % thickness} - {0}
    }

    def shifted(arguments: tuple[Argument, ...], start: int) -> Iterator[Argument]:
        for slot, argument in enumerate(arguments):
            yield address(argument) + start * plan.strides[slot][axis] if slot in plan.arrays else argument

    def launch(arguments: tuple[Argument, ...]) -> None:
        for start in range(0, length, thickness):
            slabs[min(thickness, length - start)](tuple(shifted(arguments, start)))

    return launch


def _prepare_apart(program: Program, plan: Plan) -> Launch:
    """Too many totals, and no axis in common: the largest gets a pass of its own.

    That pass comes first, since the other may write over an input.
    """
    largest = max(plan.summed, key=lambda output: _total_count(plan, output))
    others = [output for output in range(plan.input_count, len(plan.elements)) if output != largest]
    passes = []
    for outputs in ([largest], others):
        slots = [*range(plan.input_count), *outputs]
        part = replace(program, outputs=tuple(program.outputs[slot - plan.input_count] for slot in outputs))
        elements, strides = zip(*((plan.elements[slot], plan.strides[slot]) for slot in slots), strict=True)
        passes.append((slots, part, prepare_sums(part, replace(plan, elements=elements, strides=strides))))

    def launch(arguments: tuple[Argument, ...]) -> None:
        for slots, _, run in passes:
            run((*(arguments[slot] for slot in slots), *arguments[len(plan.elements) :]))

    return launch
