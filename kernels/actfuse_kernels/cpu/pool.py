"""The worker threads: how many there are, and when they start, sleep and stop.

Numba's own parallel layers do not survive a fork or calls from several threads, so they are not used.
"""

import atexit
import ctypes
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from . import tickets
from .atomics import LINE
from .routine import Table, callback

SPIN_SECONDS = 300e-6
"""How long a worker waits for the next call before it sleeps."""

ALONE: Table = np.zeros(1, np.int64)
"""The team that is just the caller."""

borrowed: ContextVar[Table | None] = ContextVar("borrowed", default=None)
"""The state of a team of another library's threads, during a launch that is to use those."""


class Team:
    """`size - 1` workers, and the state that they share with a caller."""

    def __init__(self, size: int) -> None:
        self.state = new_state(size)
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(native_code().serve)
        self._patience = self._measure_patience()
        self.alarms: list[threading.Lock] = []
        self._workers: list[threading.Thread] = []

    def start(self) -> None:
        with suppress(RuntimeError):  # out of threads, or shutting down: the others take that work
            for member in range(1, int(self.state[tickets.SIZE])):
                alarm = threading.Lock()
                worker = threading.Thread(target=self._run, args=(member, alarm), name="actfuse", daemon=True)
                self.alarms.append(alarm)
                worker.start()
                self._workers.append(worker)

    def _measure_patience(self) -> int:
        """How many waits make SPIN_SECONDS: a pause takes from 1 to 140 cycles, by processor."""
        trial, durations = 1024, []
        for _ in range(3):
            start = time.perf_counter()
            self._serve(self.state.ctypes.data, 0, trial)
            durations.append(time.perf_counter() - start)
        return int(trial * SPIN_SECONDS / min(durations)) + 1

    def _run(self, member: int, alarm: threading.Lock) -> None:
        while not self.state[tickets.DISMISSED]:
            alarm.acquire()
            self._serve(self.state.ctypes.data, member, self._patience)

    def dismiss(self) -> None:
        self.state[tickets.DISMISSED] = 1
        for alarm in self.alarms:
            _ring(alarm)
        for worker in self._workers:
            worker.join()


class NativeCode(NamedTuple):
    share: int
    serve: int


@cache
def native_code() -> NativeCode:
    return NativeCode(
        callback(tickets.share, tickets.SHARE_SIGNATURE), callback(tickets.serve, tickets.SERVE_SIGNATURE)
    )


def new_state(size: int) -> Table:
    state = np.zeros(tickets.TICKETS + size * LINE, np.int64)
    state[[tickets.ENTER, tickets.SHARE]] = native_code().share
    state[[tickets.SIZE, tickets.YIELD]] = size, _yield_address()
    return state


def _yield_address() -> int:
    if sys.platform == "win32":
        return address_of_function(ctypes.windll.kernel32.SwitchToThread)
    return address_of_function(ctypes.CDLL(None).sched_yield)


def address_of_function(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_requested: int | None = None
_team: Team | None = None
_hiring = threading.RLock()


def run(enter: Callable[[Table, Table, Any], None], table: Table, pieces: int, arguments: Any) -> None:
    """`enter(team, table, arguments)`, with as much of the team awake as so many pieces can use."""
    if (state := borrowed.get()) is not None:
        return enter(state, table, arguments)
    team = _team
    if team is None:
        if _requested == 1 or get_num_threads() == 1:
            return enter(ALONE, table, arguments)
        team = _hire()
    for alarm in team.alarms[: pieces - 1]:
        if alarm.locked():
            _ring(alarm)
    return enter(team.state, table, arguments)


def _ring(alarm: threading.Lock) -> None:
    try:  # noqa: SIM105 (this is on the path of every threaded call, and suppress() is slower)
        alarm.release()
    except RuntimeError:  # another caller was quicker
        pass


def _hire() -> Team:
    global _team
    with _hiring:
        if _team is None:
            team = Team(get_num_threads())
            try:
                team.start()
            except BaseException:  # after Ctrl-C, the workers that did start would wait for ever
                team.dismiss()
                raise
            _team = team
        return _team


def get_num_threads() -> int:
    global _requested
    if _requested is None:
        _requested = _default_num_threads()
    return _requested


def set_num_threads(count: int) -> None:
    global _requested, _team
    with _hiring:
        if count != _requested:
            _requested, team, _team = count, _team, None
            if team is not None:
                team.dismiss()


def _default_num_threads() -> int:
    if text := os.environ.get("ACTFUSE_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"ACTFUSE_NUM_THREADS is {text!r}; it must be a whole number of at least 1")
        return int(text)
    # OpenMP allows a list, one count for each level of nesting.
    if text := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip():
        if text.isdecimal() and int(text) >= 1:
            return int(text)
        warnings.warn(f"ignoring OMP_NUM_THREADS={text!r}: it is not a whole number of at least 1", stacklevel=2)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _forget_team() -> None:
    """A forked child has none of its parent's threads."""
    global _team, _hiring
    _team, _hiring = None, threading.RLock()


atexit.register(set_num_threads, 1)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_team)
