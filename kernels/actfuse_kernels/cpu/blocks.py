"""The routine that takes a block of rows through all its stages, while it is still in the cache."""

import math

import numpy as np

from ..graph import Program
from ..graph.rows import Stage, carries
from ..plan import RowPlan
from . import rooms
from .atomics import atomic_add
from .launch import piece_size
from .parts import Parts
from .reducers import identity_words
from .rooms import Rooms
from .routine import (
    EXTENT,
    HEADER,
    IN_CACHE,
    ROUTINE,
    Table,
    Words,
    address_of,
    callback,
    invoke,
    native,
    pointer,
    stack_words,
)
from .state import (
    ASIDE,
    ASIDE_PITCH,
    DOUBTED,
    FIRST_PLANE,
    MAX_PLANES,
    OVERHANG,
    PLANE,
    SMALL_ROOM,
    STATE_WORDS,
    TEAM,
)
from .target import compiled_once
from .tickets import HOLDS
from .walker import Grid, forget_tiles, new_arguments, new_memory

# After the header, a table has these fields, and then each stage's own table.
STATE_ROWS, STAGE_COUNT, PLANE_COUNT, FIRST_STAGE_PLANES = range(HEADER, HEADER + 4)
GAMBLES = HEADER + 4
"""Whether a gamble's table follows the last stage's."""
OUTPUT, CARRIES_IN_OUTPUT = HEADER + 5, HEADER + 6
"""The output's slot, and whether it holds a value between stages."""
ROOM_PITCH, ROOM_COUNT, ROOM_SPACING = range(HEADER + 7, HEADER + 10)
"""Zero, unless rooms hold that value."""
LAST_DOUBTED = HEADER + 10
"""Rows are mostly like those before, so no gamble follows a doubt. Threads may race on it: no bit depends on it."""
IS_PARTED, HAS_TEAM = HEADER + 11, HEADER + 12
"""Whether a block goes in parts, and whether a team to share those follows the arguments and the rooms."""
ARGUMENT_COUNT, IDENTITIES = HEADER + 13, HEADER + 14
STAGE_OFFSETS = IDENTITIES + MAX_PLANES
STAGE_TABLES = STAGE_OFFSETS + MAX_PLANES + 2


def join(
    program: Program,
    plan: RowPlan,
    grid: Grid,
    passes: tuple[Stage, ...],
    tables: list[Table],
    aside: Rooms | None,
    parts: Parts | None,
) -> Table:
    """One table from the stages' own, and a gamble's."""
    blocks = math.prod(grid.counts[: plan.row_start])
    rows = parts.span if parts else grid.tile_shape[plan.row_start - 1]
    identities = identity_words(node for stage in passes for node in stage.reductions)
    head = np.zeros(STAGE_TABLES, np.int64)
    head[:HEADER] = _driver(), blocks, max(1, piece_size(plan.size) * blocks // plan.size), *IN_CACHE
    head[[STATE_ROWS, STAGE_COUNT, PLANE_COUNT]] = rows, len(passes), len(identities)
    head[[FIRST_STAGE_PLANES, GAMBLES]] = len(identity_words(passes[0].reductions)), len(tables) > len(passes)
    head[[OUTPUT, CARRIES_IN_OUTPUT]] = plan.input_count, carries(passes) and not aside
    head[[ROOM_PITCH, ROOM_COUNT, ROOM_SPACING]] = aside or 0
    head[[IS_PARTED, HAS_TEAM]] = parts is not None, parts is not None and parts.are_shared
    head[ARGUMENT_COUNT] = len(plan.elements) + program.parameter_count
    head[IDENTITIES : IDENTITIES + len(identities)].view(np.uint64)[:] = np.array(identities, np.uint64)
    head[STAGE_OFFSETS : STAGE_OFFSETS + len(tables)] = np.cumsum([STAGE_TABLES, *map(len, tables[:-1])])
    return np.concatenate([head, *tables])


_state = stack_words(STATE_WORDS)


@native
def _reset(table: Words, state: Words, first: int) -> None:
    for plane in range(first, table[PLANE_COUNT]):
        word = table[IDENTITIES + plane]
        for row in range(table[STATE_ROWS] + OVERHANG):
            state[FIRST_PLANE + plane * PLANE + row] = word


@native
def _run_stage(table: Words, level: int, passed: Words, state: Words, aside: int, block: int) -> None:
    state[ASIDE] = aside
    stage = pointer(address_of(table) + 8 * table[STAGE_OFFSETS + level], np.int64)
    tiles = stage[EXTENT] // table[EXTENT]
    invoke(stage[ROUTINE], (stage, passed, block * tiles, (block + 1) * tiles))


def _drive(table: Words, arguments: Words, start: int, stop: int) -> None:
    state, passed, count = _state(), new_arguments(), table[ARGUMENT_COUNT]
    for slot in range(count):
        passed[slot] = arguments[slot]
    passed[count] = address_of(state)
    if not table[IS_PARTED]:  # each part has buffers of its own, and the stack has no space for both
        memory = new_memory()
        passed[count + 1] = address_of(memory)
        forget_tiles(memory, count)
    state[DOUBTED], state[ASIDE_PITCH] = 0, table[ROOM_PITCH]
    state[TEAM] = arguments[count + (table[ROOM_COUNT] > 0)] if table[HAS_TEAM] else 0
    if state[TEAM]:
        atomic_add(pointer(state[TEAM], np.int64), HOLDS, 1)
    may_gamble = table[GAMBLES] != 0
    for slot in range(table[OUTPUT]):
        if table[CARRIES_IN_OUTPUT] and arguments[slot] == arguments[table[OUTPUT]]:
            may_gamble = False  # a lost gamble would have overwritten the input
    aside = address_of(state) + 8 * SMALL_ROOM
    if table[ROOM_COUNT]:  # a thread mostly keeps to one stretch of the work, and so to the room that it has cached
        shared = pointer(arguments[count], np.int64)
        room = rooms.take(shared, table[ROOM_COUNT], start * table[ROOM_COUNT] // table[EXTENT])
        aside = rooms.start_of(shared, table[ROOM_SPACING], room)

    for block in range(start, stop):
        gambles = may_gamble and not table[LAST_DOUBTED]
        _reset(table, state, np.int64(0))
        _run_stage(table, table[STAGE_COUNT] if gambles else 0, passed, state, aside, block)
        if table[LAST_DOUBTED] != state[DOUBTED]:
            table[LAST_DOUBTED] = state[DOUBTED]
        has_won = gambles and not state[DOUBTED]
        if gambles and not has_won:
            _reset(table, state, table[FIRST_STAGE_PLANES])
        for level in range(2 if has_won else 1, table[STAGE_COUNT]):
            _run_stage(table, level, passed, state, aside, block)
    if table[ROOM_COUNT]:
        rooms.leave(shared, room)
    if state[TEAM]:
        atomic_add(pointer(state[TEAM], np.int64), HOLDS, -1)


@compiled_once
def _driver() -> int:
    return callback(_drive)
