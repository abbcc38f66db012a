"""How a vector loop's step ends: its results are stored, and for large arrays the coming elements are prefetched."""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from . import storage
from .frame import Frame, JoinedRows
from .lanes import BIT, I64, Lanes, call_intrinsic
from .routine import AHEAD, STREAM

PREFETCH_BYTES = 4096


class Large(NamedTuple):
    """Marks a span that heeds its table's STREAM and AHEAD, which would only slow a loop in the cache."""

    every_second: tuple[int, ...] = ()
    """Inputs that the walker gathers from every second element. Their next tile is fetched during this one."""
    fetches_outputs: bool = False
    """Then nothing is streamed, and all arrays are fetched into the first-level cache."""
    unfetched: tuple[int, ...] = ()
    """Inputs that are not prefetched, such as those that lie in a buffer or repeat for every row."""


def streaming_from(frame: Frame, start: ir.Value, large: Large | None) -> ir.Value | bool:
    """Whether the steps from `start` on stream their results: a value at run time, or False if they never do."""
    if large is None or large.fetches_outputs:
        return False
    builder = frame.builder
    streaming = builder.trunc(frame.field(STREAM), BIT)
    for output in frame.outputs:
        offset = builder.and_(frame.address(output, start), I64(storage.CACHE_LINE - 1))
        streaming = builder.and_(streaming, builder.icmp_unsigned("==", offset, I64(0)))
    return streaming


class Writer:
    """`streaming` is a constant, or what `streaming_from` gave."""

    def __init__(self, frame: Frame, large: Large | None = None, streaming: ir.Value | bool = False) -> None:
        self._frame, self.large, self.streaming = frame, large, streaming
        if large:
            self._ahead = frame.field(AHEAD)
            self._next_tiles = {slot: frame.word(2 * frame.argument_count + 1 + slot) for slot in large.every_second}

    def write(self, lanes: Lanes, index: ir.Value, outputs: Sequence[ir.Value], mask: ir.Value | None = None) -> None:
        frame, builder = self._frame, self._frame.builder
        results = [
            (storage.encode(lanes, frame.elements[array], value), frame.address(array, index))
            for array, value in zip(frame.outputs, outputs, strict=True)
        ]

        def store_all(*, streams: bool) -> None:
            for bits, address in results:
                if streams:
                    storage.stream(builder, bits, address)
                else:
                    storage.store(builder, bits, address, mask)

        if self.large:
            self._prefetch(lanes, index, self.large)
        if isinstance(self.streaming, bool):
            store_all(streams=self.streaming)
            return
        with builder.if_else(self.streaming) as branches:
            for branch, streams in zip(branches, (True, False), strict=True):
                with branch:
                    store_all(streams=streams)

    def _prefetch(self, lanes: Lanes, index: ir.Value, large: Large) -> None:
        frame, builder = self._frame, self._frame.builder
        level = 1 if large.fetches_outputs or isinstance(frame, JoinedRows) else 2
        for leaf, element in frame.arrays.items():
            if leaf.data in self._next_tiles:
                coming = builder.add(self._next_tiles[leaf.data], builder.mul(index, I64(2 * element.size)))
                storage.prefetch(builder, coming, 2 * lanes.width * element.size, level=level)
            elif leaf.data not in large.unfetched:
                coming = frame.address_ahead(leaf.data, index, self._ahead)
                storage.prefetch(builder, coming, lanes.width * element.size, level=level)
        for array in frame.outputs if large.fetches_outputs else ():
            coming = builder.add(frame.address(array, index), I64(PREFETCH_BYTES))
            storage.prefetch(builder, coming, lanes.width * frame.elements[array].size, level=1, to_write=True)

    def finish(self) -> None:
        """Make streamed results visible to other threads."""
        if self.streaming and self._frame.target.is_x86:
            with self._frame.builder.if_then(self.streaming):
                call_intrinsic(self._frame.builder, "x86.sse.sfence", ir.VoidType())
