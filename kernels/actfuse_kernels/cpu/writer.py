"""How a vector loop's step ends: its results are stored, and for large arrays the coming elements are prefetched."""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from . import storage
from .frame import Frame, JoinedRows
from .lanes import BIT, I64, Lanes
from .routine import AHEAD, STREAM

PAGE = 4096
PREFETCH_BYTES = PAGE
PREFETCH_BYTES_ON_ZEN3 = 3072
"""Large arrays mostly lie whole pages apart, and there a prefetch is slow if its address ends like a store's."""
MAX_STREAMED_IN_PARTS = 4
"""Outputs. A line that is streamed in parts waits in a buffer, and a core has few."""
STALL_BYTES = 128
"""On Zen 3, streaming stalls if an output lies less than this after another array, modulo a page."""
TRIVIAL_PROGRAM = 10
"""Up to so many steps, streaming gains even if it stalls on an input."""
SMALLEST_STREAMED = 16
"""The bytes of the narrowest vector that can be streamed. NumPy's arrays are seldom aligned to more."""


class Large(NamedTuple):
    """Marks a span that heeds its table's STREAM and AHEAD, which would only slow a loop in the cache."""

    every_second: tuple[int, ...] = ()
    """Inputs that the walker gathers from every second element. Their next tile is fetched during this one."""
    fetches_outputs: bool = False
    """Then nothing is streamed, and all arrays are fetched into the first-level cache."""
    unfetched: tuple[int, ...] = ()
    """Inputs that are not prefetched, such as those that lie in a buffer or repeat for every row."""
    bound_by_memory: bool = False
    """Joined rows cannot align an output. These stream it in narrow vectors, and prefetch as other spans do."""


def streaming_from(frame: Frame, start: ir.Value, large: Large | None) -> ir.Value | bool:
    """Whether the steps from `start` on stream their results: a value at run time, or False if they never do."""
    if large is None or large.fetches_outputs:
        return False
    if len(frame.outputs) > MAX_STREAMED_IN_PARTS and not frame.target.has("avx512f"):
        return False
    builder = frame.builder
    streaming = builder.trunc(frame.field(STREAM), BIT)
    for output in frame.outputs:
        address = frame.address(output, start)
        can_stream = storage.is_aligned(builder, address, storage.CACHE_LINE)
        if large.bound_by_memory and isinstance(frame, JoinedRows):
            in_narrow_vectors = storage.is_aligned(builder, address, SMALLEST_STREAMED)
            can_stream = builder.or_(can_stream, builder.and_(in_narrow_vectors, _shares_no_line(frame, output)))
        streaming = builder.and_(streaming, can_stream)
    return builder.and_(streaming, builder.not_(_would_stall(frame))) if frame.target.is_zen3 else streaming


def _shares_no_line(frame: JoinedRows, output: int) -> ir.Value:
    """With an input that is read at about the same time. A load from a line that is partly streamed waits long."""
    builder, scalar, apart = frame.builder, frame.lanes(None), BIT(True)
    pitch = scalar.call("abs", frame.pitches[output], BIT(False))
    for leaf in frame.arrays:
        distance = scalar.call("abs", builder.sub(frame.words[output], frame.words[leaf.data]), BIT(False))
        apart = builder.and_(apart, builder.icmp_unsigned(">", distance, pitch))
    return apart


def _would_stall(frame: Frame) -> ir.Value:
    inputs = [leaf.data for leaf in frame.arrays] if len(frame.program.steps) > TRIVIAL_PROGRAM else []
    after_input = frame.trails(inputs, range(1, STALL_BYTES), PAGE)
    return frame.builder.or_(after_input, frame.trails(frame.outputs, range(STALL_BYTES), PAGE))


class Writer:
    """`streaming` is a constant, or what `streaming_from` gave."""

    def __init__(self, frame: Frame, large: Large | None = None, streaming: ir.Value | bool = False) -> None:
        self._frame, self.large, self.streaming = frame, large, streaming
        if large:
            self._ahead = frame.field(AHEAD)
            self._next_tiles = {slot: frame.word(2 * frame.argument_count + 1 + slot) for slot in large.every_second}

    @property
    def unit(self) -> int:
        """So many elements must all be streamed or none: a cache line that gets both kinds of store is very slow."""
        sizes = (self._frame.elements[array].size for array in self._frame.outputs)
        return storage.CACHE_LINE // min(sizes) if self.streaming else 1

    def write(self, lanes: Lanes, index: ir.Value, outputs: Sequence[ir.Value], mask: ir.Value | None = None) -> None:
        frame, builder = self._frame, self._frame.builder
        results = [
            (storage.encode(lanes, frame.elements[array], value), frame.address(array, index))
            for array, value in zip(frame.outputs, outputs, strict=True)
        ]

        def store_all(*, streams: bool) -> None:
            for bits, address in results:
                if streams:
                    self._stream(bits, address)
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

    def prefetch_tail(self, start: ir.Value, stop: ir.Value) -> None:
        """A span's tail is not streamed. On Zen 3 its stores would wait for memory, and hold up the next row's."""
        frame, builder = self._frame, self._frame.builder
        if self.streaming and frame.target.is_zen3:
            with builder.if_then(builder.icmp_signed("<", start, stop)):
                for array in frame.outputs:
                    storage.prefetch(builder, frame.address(array, start), 1)

    def _stream(self, bits: ir.Value, address: ir.Value) -> None:
        builder = self._frame.builder
        if not (self.large and self.large.bound_by_memory):
            storage.stream(builder, bits, address)
            return
        with builder.if_else(storage.is_aligned(builder, address, storage.CACHE_LINE)) as branches:
            for branch, alignment in zip(branches, (storage.CACHE_LINE, SMALLEST_STREAMED), strict=True):
                with branch:
                    storage.stream(builder, bits, address, alignment)

    def _prefetch(self, lanes: Lanes, index: ir.Value, large: Large) -> None:
        frame, builder = self._frame, self._frame.builder
        level = 1 if large.fetches_outputs or (isinstance(frame, JoinedRows) and not large.bound_by_memory) else 2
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
