"""Launches that run on the threads of the process's OpenMP, in place of our own.

Those threads spin for milliseconds after their own work, and never yield. Our workers would get no core meanwhile.
Once they sleep, ours are the better choice: OpenMP waits for every thread to wake, which can take milliseconds too.
"""

import ctypes
import os
import sys
import threading
import time
from contextvars import copy_context
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from . import pool
from .atomics import atomic_add
from .entry import Argument
from .lanes import I32, I64
from .launch import Launch
from .routine import WORDS, Table, Words, address_of, callback, invoke, pointer, primitive
from .tickets import DISMISSED, ENTER, HOLDS, SHARE, SHARE_SIGNATURE, SIZE, SPARE

# Such a team has these fields too. The first five are functions.
PARALLEL, THREAD_NUMBER, THREAD_ID, ATTEND, SERVE, THREADS, CALL_TABLE, CALL_ARGUMENTS = range(SPARE, SPARE + 8)
WITNESS = SPARE + 8
"""The system's id for one of OpenMP's threads."""

_FUNCTIONS = ("omp_pause_resource_all", "GOMP_parallel", "omp_get_thread_num", "gettid")
"""GNU's, LLVM's and Intel's OpenMP all have the first three."""
_ONLY_IN_LLVM_AND_INTEL = "__kmpc_fork_call"
_SOFT_PAUSE = 1
_FORKED_WITHOUT_EXEC = 0x40
"""A process's flag. Unlike a hook, it shows a fork from before this import."""


class _Caller(threading.local):
    """Each has its own OpenMP threads."""

    witness = 0


_caller = _Caller()


def run_on_openmp(launch: Launch, arguments: tuple[Argument, ...], threads: int) -> None:
    """`threads` is OpenMP's count. Half of ours will do, since it leaves out a core's second thread by default."""
    ours = pool.get_num_threads()
    if min(threads, ours) == 1 or 2 * threads < ours or not _is_usable(os.getpid()) or _is_idle(_caller.witness):
        launch(arguments)
        return
    team = _team(threads, min(threads, ours)).copy()
    copy_context().run(_run_with, team, launch, arguments)  # the copy is dropped even if Ctrl-C comes
    _caller.witness = team.item(WITNESS) or _caller.witness


def _is_idle(thread: int) -> bool:
    """Whether its CPU time stands still. False if there is no such thread, so that a launch finds a new witness."""
    clock = ~thread << 3 | 6  # as Linux numbers them
    try:
        return thread != 0 and time.clock_gettime_ns(clock) == time.clock_gettime_ns(clock)
    except OSError:
        return False


def _run_with(team: Table, launch: Launch, arguments: tuple[Argument, ...]) -> None:
    pool.borrowed.set(team)
    launch(arguments)


@cache
def _is_usable(process: int) -> bool:
    """In a forked child, GNU's library may wait for ever for its parent's threads. Each `process` is judged anew."""
    status = Path("/proc/self/stat")
    if sys.platform != "linux" or not status.exists():
        return False
    flags = int(status.read_bytes().rpartition(b")")[2].split()[6])
    is_unforked = flags != 0 and not flags & _FORKED_WITHOUT_EXEC  # a sandbox may report no flags at all
    return is_unforked and all(hasattr(ctypes.CDLL(None), name) for name in _FUNCTIONS)


@lru_cache(maxsize=8)
def _team(threads: int, size: int) -> Table:
    """All of OpenMP's threads are called, even if fewer work: GNU's library would end the others."""
    state = pool.new_state(size)
    state[[ENTER, ATTEND, PARALLEL, THREAD_NUMBER, THREAD_ID]] = _native_code()
    state[[SERVE, THREADS]] = pool.native_code().serve, threads
    state[HOLDS] = 1  # so that a member serves until it is dismissed
    return state


@cache
def _native_code() -> tuple[int, ...]:
    pause, *others = (getattr(ctypes.CDLL(None), name) for name in _FUNCTIONS)
    # If we have started the threads, a child that uses OpenMP must not hang for that. Only GNU's library needs the
    # help, and LLVM's can hang after a pause.
    if not hasattr(ctypes.CDLL(None), _ONLY_IN_LLVM_AND_INTEL):
        os.register_at_fork(before=partial(pause, _SOFT_PAUSE))
    convene, attend = callback(_convene, SHARE_SIGNATURE), callback(_attend, types.void(WORDS))
    return convene, attend, *map(pool.address_of_function, others)


@primitive
def _ask(_: Any, address: Any) -> Any:
    """Call the `int f(void)` at `address`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.sext(builder.call(builder.inttoptr(values[0], ir.FunctionType(I32, []).as_pointer()), []), I64)

    return types.int64(types.int64), emit


def _convene(team: Words, table: Words, arguments: Words) -> None:
    """This runs in the caller's float mode, which any thread that OpenMP starts here inherits."""
    team[CALL_TABLE], team[CALL_ARGUMENTS], team[DISMISSED] = address_of(table), address_of(arguments), 0
    invoke(team[PARALLEL], (team[ATTEND], team, np.int32(team[THREADS]), np.int32(0)))


def _attend(team: Words) -> None:
    member = _ask(team[THREAD_NUMBER])
    if member == 0:
        invoke(team[SHARE], (team, pointer(team[CALL_TABLE], np.int64), pointer(team[CALL_ARGUMENTS], np.int64)))
        atomic_add(team, DISMISSED, 1)
    elif member < team[SIZE]:
        if member == 1:
            team[WITNESS] = _ask(team[THREAD_ID])
        invoke(team[SERVE], (team, member, 0))
