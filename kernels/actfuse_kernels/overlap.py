"""Exact answers to whether arrays share memory. They look at addresses only, so they serve for any device."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .plan import Layout

Footprint = NDArray[Any]
"""An array that covers the same bytes as the one in question. It is never read."""

_MAX_WORK = 100_000


@lru_cache(maxsize=256)  # a loop that gives out= mostly repeats its addresses
def footprint(address: int, layout: Layout) -> Footprint:
    interface = {
        "version": 3,
        "data": (address or 1, True),  # an empty array may have no address, which NumPy refuses
        "typestr": f"|V{layout.element.size}",
        "shape": layout.shape,
        "strides": layout.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlap(a: Footprint, b: Footprint) -> bool:
    """Whether a byte belongs to both. Strides too tangled to decide count as an overlap."""
    try:
        return np.shares_memory(a, b, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def coincide(a: Footprint, b: Footprint) -> bool:
    """Whether each element of `a` is the same element of `b`, so that a kernel may work in place."""
    return a is b or (
        a.itemsize == b.itemsize
        and a.size == b.size
        and _steps(a) == _steps(b)
        and a.__array_interface__["data"][0] == b.__array_interface__["data"][0]
    )


def _steps(a: Footprint) -> list[tuple[int, int, int]]:
    return [(axis - a.ndim, a.shape[axis], a.strides[axis]) for axis in range(a.ndim) if a.shape[axis] > 1]


def overlaps_itself(layout: Layout) -> bool:
    """Two elements that meet differ first on some axis, and can be moved so that one has index 0 there."""
    if 0 in layout.shape:
        return False
    rest = footprint(1 << 40, layout)
    for _ in layout.shape:
        if overlap(rest[:1], rest[1:]):
            return True
        rest = rest[0, ...]
    return False
