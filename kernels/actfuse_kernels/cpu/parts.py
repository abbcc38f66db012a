"""A large block's tiles, in parts that threads can share, one stage at a time.

Each part reduces into a state of its own, and these are merged in order. The parts follow from the shape and the
layout alone, so the bits are the same however many threads take them.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ..graph import Value
from . import pool
from .atomics import LINE
from .entry import Argument, entry
from .lanes import I64
from .launch import Launch
from .loops import count_up, fold
from .reducers import Reducer
from .routine import (
    EXTENT,
    GRAIN,
    HEADER,
    IN_CACHE,
    ROUTINE,
    Table,
    Words,
    address_of,
    callback,
    invoke,
    native,
    perform,
    pointer,
)
from .stage import StageBuilder, Walk
from .state import ASIDE, ASIDE_PITCH, FIRST_PLANE, OVERHANG, PLANE, TEAM
from .target import compiled_once
from .tickets import SHARE
from .walker import ARGUMENT_COUNT, new_arguments

# After the header, a table has these fields. Then comes the header that threads share out, and the stage's own table.
MERGE, ROWS, PITCH, ROOM_BYTES_A_TILE, SHARED = range(HEADER, HEADER + 5)
STAGE = SHARED + HEADER


class Parts(NamedTuple):
    number: int
    rows: int
    """In the widest block."""
    are_shared: bool = False
    """Whether the threads share each block's parts. Otherwise they share out the blocks."""

    @property
    def pitch(self) -> int:
        """The parts' states interleave in the block's: each starts so many words after the last."""
        return -(-(FIRST_PLANE + self.rows + OVERHANG) // LINE) * LINE

    @property
    def capacity(self) -> int:
        """How many such states fit."""
        return PLANE // self.pitch

    @property
    def span(self) -> int:
        """How many rows of the block's state they cover."""
        return (self.number - 1) * self.pitch + self.rows

    def table(self, stage: Table, merge: int, room_bytes_a_tile: int) -> Table:
        """Stands in for a stage's table. `merge` is the address of its `Merge`, or 0 if it reduces nothing."""
        lead, run = _routines()
        header, shared = [lead, stage[EXTENT], 1, *IN_CACHE], [run, self.number, 1, *IN_CACHE]
        return np.array([*header, merge, self.rows, self.pitch, room_bytes_a_tile, *shared, *stage], np.int64)

    def launcher(self, table: Table) -> Launch:
        """The caller takes every block, as one piece, and finds its team, or 0, after the arguments."""
        enter, table[GRAIN] = entry(), table[EXTENT]

        def lead(team: Table, table: Table, arguments: tuple[Argument, ...]) -> None:
            enter(team, table, (*arguments, 0 if team is pool.ALONE else team))

        return partial(pool.run, lead, table, self.number)


class Merge(StageBuilder):
    """Gives every part the whole block's reductions, and reports the doubt that follows from them."""

    WALK = Walk(False, None, 1, False, 0, False, (), ())

    def run(self) -> None:
        for node in self.stage.reductions:
            with count_up(self.builder, I64(0), self.rows, self.frame.lanes(1).width) as row:
                self.merge(node, row)

    def merge(self, node: Value, row: ir.Value) -> None:
        builder, lanes, parts = self.builder, self.frame.lanes(1), (I64(0), self.frame.field(SHARED + EXTENT), 1)
        first, spacing = self.reducer(node, lanes), builder.mul(self.frame.field(PITCH), I64(8))

        def of(part: ir.Value) -> Reducer:
            return self.reducer(node, lanes, builder.add(self.state, builder.mul(part, spacing)))

        total = fold(builder, parts, first.start(), lambda part, so_far: first.merge(so_far, of(part).load(row)))
        with count_up(builder, *parts) as part:
            of(part).store(total, row)


@native
def _inside(table: Words, offset: int) -> Words:
    return pointer(address_of(table) + 8 * offset, np.int64)


def _lead(table: Words, arguments: Words, start: int, stop: int) -> None:
    """The words after the stage's arguments are free, since parts share no buffers."""
    count = table[STAGE + ARGUMENT_COUNT]
    state = pointer(arguments[count - 1], np.int64)
    arguments[count], arguments[count + 1], arguments[count + 2] = start, stop - start, state[ASIDE]
    if state[TEAM]:
        team = pointer(state[TEAM], np.int64)
        invoke(team[SHARE], (team, _inside(table, SHARED), arguments))
    else:
        perform(_inside(table, SHARED), arguments, 0, table[SHARED + EXTENT])
    if table[MERGE]:
        arguments[count] = 1  # one column, so that its extent counts rows
        invoke(table[MERGE], (table, arguments, 0, table[ROWS]))


def _run(shared: Words, arguments: Words, start: int, stop: int) -> None:
    table, passed = _inside(shared, np.int64(-SHARED)), new_arguments()
    stage, count = _inside(table, STAGE), table[STAGE + ARGUMENT_COUNT]
    for slot in range(count):
        passed[slot] = arguments[slot]
    whole = pointer(arguments[count - 1], np.int64)
    first_tile, tiles, aside = arguments[count], arguments[count + 1], arguments[count + 2]
    for part in range(start, stop):
        first, end = tiles * part // shared[EXTENT], tiles * (part + 1) // shared[EXTENT]
        state = _inside(whole, part * table[PITCH])
        state[ASIDE], state[ASIDE_PITCH] = aside + first * table[ROOM_BYTES_A_TILE], whole[ASIDE_PITCH]
        passed[count - 1] = address_of(state)
        invoke(stage[ROUTINE], (stage, passed, first_tile + first, first_tile + end))


@compiled_once
def _routines() -> tuple[int, int]:
    return callback(_lead), callback(_run)
