"""Which way a loop runs through memory. No bit changes.

On Zen 4 a load waits for a recent store to the same address modulo 64 KiB. So if an output lies just after an input,
a loop is slow forward, and as quick as ever backward. Loops always count up: the indices -stop..-start stand for
start..stop, taken from its end.
"""

from collections.abc import Callable

from llvmlite import ir

from .frame import Frame, JoinedRows
from .lanes import I64, Lanes

ALIAS_BYTES = 1 << 16
SLOW_GAPS = range(64, 1024)
"""How many bytes after an input an output slows the loop, modulo ALIAS_BYTES."""
TURN_FROM = 1 << 12
"""Shorter stretches are mostly rows, which would still follow each other forward."""

Stretch = tuple[ir.Value, ir.Value]
"""Start and stop, a whole number of wide steps apart."""


def quicker_way(frame: Frame, stretch: Stretch) -> Stretch:
    """The stretch as it is, or turned round."""
    if not _may_turn(frame):
        return stretch
    builder, (start, stop) = frame.builder, stretch
    is_slow = frame.trails([leaf.data for leaf in frame.arrays], SLOW_GAPS, ALIAS_BYTES)
    is_long = builder.icmp_signed(">=", builder.sub(stop, start), I64(TURN_FROM))
    return _turned_if(builder, builder.and_(is_slow, is_long), stretch)


def forward(frame: Frame, stretch: Stretch) -> Stretch:
    """The same elements, for a routine that cannot run backward."""
    builder = frame.builder
    return _turned_if(builder, _is_turned(builder, stretch[0]), stretch) if _may_turn(frame) else stretch


def places(frame: Frame, lanes: Lanes, start: ir.Value) -> Callable[[ir.Value], ir.Value]:
    """For a loop from `start`: a function from a step's index to its first element in memory."""
    if not _may_turn(frame):
        return lambda index: index
    builder = frame.builder
    is_turned = _is_turned(builder, start)
    sign, origin = builder.select(is_turned, I64(-1), I64(1)), builder.select(is_turned, I64(-lanes.width), I64(0))
    return lambda index: builder.add(origin, builder.mul(sign, index))  # LLVM makes this a stride; a select costs 2%


def _may_turn(frame: Frame) -> bool:
    return frame.target.is_zen4 and not isinstance(frame, JoinedRows)


def _is_turned(builder: ir.IRBuilder, start: ir.Value) -> ir.Value:
    return builder.icmp_signed("<", start, I64(0))


def _turned_if(builder: ir.IRBuilder, condition: ir.Value, stretch: Stretch) -> Stretch:
    start, stop = stretch
    return builder.select(condition, builder.neg(stop), start), builder.select(condition, builder.neg(start), stop)
