"""One living object for each key."""

import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar
from weakref import KeyedRef

T = TypeVar("T")


class Interned(Generic[T]):
    """A `WeakValueDictionary` runs Python code when a value dies, and Python drops a Ctrl-C that lands there."""

    def __init__(self) -> None:
        self._refs: dict[Hashable, KeyedRef[Hashable, T]] = {}
        self._dead: list[KeyedRef[Hashable, T]] = []
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    def setdefault(self, key: Hashable, new: T) -> T:
        with self._lock:
            while self._dead:
                dead = self._dead.pop()
                if self._refs.get(dead.key) is dead:
                    del self._refs[dead.key]
            if key in self._refs and (known := self._refs[key]()) is not None:
                return known
            self._refs[key] = KeyedRef(new, self._dead.append, key)
            return new
