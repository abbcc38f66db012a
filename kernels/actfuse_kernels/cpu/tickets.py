"""The native half of the thread pool: how a team shares out one routine's work.

Each member has a counter of tickets for its own stretch of the work, so that repeated calls find their data in
its cache; when that runs out it takes the others'. The caller is member 0, and never waits for a sleeper.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from .atomics import LINE, atomic_add, atomic_load, atomic_replace
from .float_mode import enter_ieee_mode, leave_ieee_mode
from .lanes import I32, call_intrinsic
from .routine import EXTENT, GRAIN, WORDS, Words, address_of, invoke, native, perform, pointer, primitive
from .target import host

# A team is an int64 array.
ENTER = 0
"""The function that takes a call from Python. It is `share`, unless the members must first be gathered."""
SHARE, SIZE, YIELD, DISMISSED = range(1, 5)
HOLDS = 5
"""How many callers have more jobs to come. Only Python can wake a worker, so none sleeps meanwhile."""
SPARE = 6
"""The words from here to BUSY are for `openmp`."""
BUSY = LINE
TABLE, ARGUMENTS, PIECES, ACTIVE = range(2 * LINE, 2 * LINE + 4)
UNFINISHED = 3 * LINE
TICKETS = 4 * LINE

SHARE_SIGNATURE = types.void(WORDS, WORDS, WORDS)
SERVE_SIGNATURE = types.void(WORDS, types.int64, types.int64)
_PAUSES_PER_YIELD = 256
_SHARES = 4
"""A member takes one such share of a counter's tickets at a time: long runs are quicker, and short ones end evenly."""


@primitive
def _pause(_: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        if host().is_x86:
            call_intrinsic(builder, "x86.sse2.pause", ir.VoidType())
        elif host().is_arm:
            call_intrinsic(builder, "aarch64.hint", ir.VoidType(), I32(1))

    return types.void(), emit


@native
def _wait(team: Words, waited: int) -> None:
    _pause()
    if waited % _PAUSES_PER_YIELD == _PAUSES_PER_YIELD - 1:
        invoke(team[YIELD], ())  # the thread that is waited for may need this very core


@native
def _work(team: Words, member: int) -> None:
    done = 0
    for turn in range(team[SIZE]):
        owner = (member + turn) % team[SIZE]
        while True:
            ticket = atomic_load(team, TICKETS + owner * LINE)
            if ticket == 0:
                break
            taken = max(ticket // _SHARES, 1)
            if atomic_replace(team, TICKETS + owner * LINE, ticket, ticket - taken):
                # The job cannot change until these tickets are reported as done, so only now is it read.
                table = pointer(team[TABLE], np.int64)
                start = (team[PIECES] * (owner + 1) // team[ACTIVE] - ticket) * table[GRAIN]
                stop = min(start + taken * table[GRAIN], table[EXTENT])
                perform(table, pointer(team[ARGUMENTS], np.int64), start, stop)
                done += taken
    if done:
        atomic_add(team, UNFINISHED, -done)


def share(team: Words, table: Words, arguments: Words) -> None:
    """Run a routine with the team, or alone if it is one piece or another caller has the team."""
    saved = enter_ieee_mode()
    if table[GRAIN] < table[EXTENT] and atomic_replace(team, BUSY, 0, 1):
        _lead(team, table, arguments)
        atomic_add(team, BUSY, -1)
    else:
        perform(table, arguments, 0, table[EXTENT])
    leave_ieee_mode(saved)


@native
def _lead(team: Words, table: Words, arguments: Words) -> None:
    pieces = (table[EXTENT] + table[GRAIN] - 1) // table[GRAIN]
    active = min(pieces, team[SIZE])
    team[TABLE] = address_of(table)
    team[ARGUMENTS] = address_of(arguments)
    team[PIECES] = team[UNFINISHED] = pieces
    team[ACTIVE] = active
    for member in range(active):
        atomic_add(team, TICKETS + member * LINE, pieces * (member + 1) // active - pieces * member // active)
    _work(team, np.int64(0))
    waited = 0
    while atomic_load(team, UNFINISHED):
        _wait(team, waited)
        waited += 1


def serve(team: Words, member: int, patience: int) -> None:
    """Work as `member` until nothing has come for `patience` waits."""
    saved = enter_ieee_mode()
    waited = 0
    while (waited < patience or atomic_load(team, HOLDS)) and not atomic_load(team, DISMISSED):
        if atomic_load(team, TICKETS + member * LINE):
            _work(team, member)
            waited = 0
        else:
            _wait(team, waited)
            waited += 1
    leave_ieee_mode(saved)
