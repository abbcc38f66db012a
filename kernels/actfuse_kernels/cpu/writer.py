"""How a vector loop's step ends: its results are stored, and for large arrays the coming inputs are prefetched."""

from collections.abc import Sequence

from llvmlite import ir

from . import storage
from .frame import Frame
from .lanes import BIT, I64, Lanes, call_intrinsic
from .routine import AHEAD, STREAM


class Writer:
    """For steps from `start` on. If `large`, it heeds STREAM and AHEAD, which would only slow a loop in the cache."""

    def __init__(self, frame: Frame, start: ir.Value, *, large: bool = False) -> None:
        self._frame, self._large, builder = frame, large, frame.builder
        if large:
            self._ahead, self._streaming = frame.field(AHEAD), builder.trunc(frame.field(STREAM), BIT)
            for output in frame.outputs:
                offset = builder.and_(frame.address(output, start), I64(storage.CACHE_LINE - 1))
                self._streaming = builder.and_(self._streaming, builder.icmp_unsigned("==", offset, I64(0)))

    def write(self, lanes: Lanes, index: ir.Value, outputs: Sequence[ir.Value], mask: ir.Value | None = None) -> None:
        frame, builder = self._frame, self._frame.builder
        results = [
            (storage.encode(lanes, frame.elements[array], value), frame.address(array, index))
            for array, value in zip(frame.outputs, outputs, strict=True)
        ]
        if not self._large:
            for bits, address in results:
                storage.store(builder, bits, address, mask)
            return
        for leaf, element in frame.arrays.items():
            coming = builder.add(frame.address(leaf.data, index), self._ahead)
            storage.prefetch(builder, coming, lanes.width * element.size)
        with builder.if_else(self._streaming) as branches:
            for branch, write in zip(branches, (storage.stream, storage.store), strict=True):
                with branch:
                    for bits, address in results:
                        write(builder, bits, address)

    def finish(self) -> None:
        """Make streamed results visible to other threads."""
        if self._large and self._frame.target.is_x86:
            with self._frame.builder.if_then(self._streaming):
                call_intrinsic(self._frame.builder, "x86.sse.sfence", ir.VoidType())
