"""Loops in LLVM IR."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from .lanes import I64

Bounds = tuple[ir.Value, ir.Value, int]
"""Start, stop and step."""


@contextmanager
def count_up(builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int | ir.Value) -> Iterator[ir.Value]:
    """A loop over range(start, stop, step)."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
    builder.position_at_end(body)
    index = builder.phi(I64)
    yield index
    following = builder.add(index, I64(step) if isinstance(step, int) else step)
    index.add_incoming(start, before)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)


def fold(
    builder: ir.IRBuilder,
    bounds: Bounds,
    initial: Sequence[ir.Value],
    update: Callable[[ir.Value, list[ir.Value]], Sequence[ir.Value]],
) -> list[ir.Value]:
    """`values = update(index, values)` for each index in range(*bounds)."""
    before = builder.block
    with count_up(builder, *bounds) as index:
        current = [builder.phi(value.type) for value in initial]
        updated, end = update(index, current), builder.block
    final = [builder.phi(value.type) for value in initial]
    for phis in (current, final):
        for phi, first, following in zip(phis, initial, updated, strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(following, end)
    return final
