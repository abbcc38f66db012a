"""Where a block's values wait for its later stages, if the output cannot hold them: a room for each thread at work.

A small room is part of the block's state. Larger ones lie in memory that the calling thread keeps for its next call,
since fresh pages would cost more than they save. It starts with a flag for each room, set while a thread has it.
"""

import threading
from typing import NamedTuple

import numpy as np

from .atomics import LINE, atomic_add, atomic_replace
from .entry import Argument
from .launch import Launch
from .routine import Words, address_of, native
from .state import SMALL_ROOM_BYTES
from .storage import CACHE_LINE

MAX_BYTES = 5 << 20
"""Of all a call's rooms together."""
GAP_BYTES = 64 << 10
"""After each room. With less, threads slow each other on Zen 3, probably by prefetching rows past their own."""
_FLAG_BYTES = MAX_BYTES // GAP_BYTES * 8 * LINE


class Rooms(NamedTuple):
    """In a room, tiles follow each other without a gap."""

    pitch: int
    """The bytes between a tile's rows."""
    number: int = 0
    """How many lie in the caller's memory: none, if they are small."""
    spacing: int = 0
    """The bytes from the start of one of those to the next."""


def holding(rows: int, pitch: int, threads: int) -> Rooms | None:
    """None if they would take too much memory."""
    if rows * pitch <= SMALL_ROOM_BYTES:
        return Rooms(pitch)
    spacing = -(-rows * pitch // CACHE_LINE) * CACHE_LINE + GAP_BYTES
    return Rooms(pitch, threads, spacing) if threads * spacing <= MAX_BYTES else None


class _Kept(threading.local):
    memory = np.zeros(0, np.uint8)


_kept = _Kept()


def with_memory(launch: Launch, rooms: Rooms) -> Launch:
    """Passes it after the other arguments."""
    size = _FLAG_BYTES + rooms.number * rooms.spacing

    def launch_with_memory(arguments: tuple[Argument, ...]) -> None:
        if _kept.memory.size < size:
            _kept.memory = np.zeros(size, np.uint8)
        launch((*arguments, _kept.memory))

    return launch_with_memory


@native
def take(memory: Words, number: int, room: int) -> int:
    """This room or the next free one. If the team has grown since the call was planned, that can mean a wait."""
    while not atomic_replace(memory, room * LINE, 0, 1):
        room = (room + 1) % number
    return room


@native
def leave(memory: Words, room: int) -> None:
    atomic_add(memory, room * LINE, -1)


@native
def start_of(memory: Words, spacing: int, room: int) -> int:
    """On a cache line, which the last room's gap allows for."""
    first: int = address_of(memory) + _FLAG_BYTES
    return first + -first % CACHE_LINE + room * spacing
