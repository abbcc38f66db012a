"""Vector loops over the running totals of a summed output.

A total is a float64. If its terms are float64 too, its rounding error follows it.
"""

from collections.abc import Sequence
from functools import partial

from llvmlite import ir

from ..graph import FLOAT64, Format
from . import movers, storage
from .lanes import FLOATS, I32, I64, Lanes
from .loops import Bounds, count_up, fold
from .reducers import add_to_sum, sum_of
from .routine import HEADER, IR_SIGNATURE
from .target import MachineCode, compiled_once, host

Parts = Sequence[ir.Value]
"""Totals, and their errors if they have any."""


def total_size(format: Format) -> int:
    return 16 if format is FLOAT64 else 8


def max_narrow() -> int:
    """So few columns fill no register. One at a time, each addition would wait for the last."""
    return max(3, host().register_bits // 64 - 1)


class _Totals:
    """`count` neighbouring totals at once, or one if `count` is None. Their terms are in `format`."""

    def __init__(self, builder: ir.IRBuilder, format: Format, count: int | None) -> None:
        self.builder, self.format, self.lanes = builder, format, Lanes(builder, host(), FLOAT64, count)
        self.width, self._part_count = self.lanes.width, total_size(format) // 8

    def zero(self) -> Parts:
        return [self.lanes.constant(0)] * self._part_count

    def load(self, address: ir.Value) -> Parts:
        builder, step = self.builder, self._part_count
        both = storage.load_bits(builder, ir.VectorType(FLOATS[64], step * self.width), address)
        if self.lanes.count is None:
            return [builder.extract_element(both, I32(part)) for part in range(step)]
        return movers.deinterleaved(builder, both, step)

    def store(self, parts: Parts, address: ir.Value) -> None:
        builder = self.builder
        if self.lanes.count is None:
            for index, part in enumerate(parts):
                storage.store(builder, part, builder.add(address, I64(8 * index)))
            return
        storage.store(builder, movers.interleaved(builder, parts), address)

    def add_terms(self, first: ir.Value, step: ir.Value, index: ir.Value, parts: Parts) -> Parts:
        """`parts` plus the terms that lie index·step elements after `first`."""
        builder, kind = self.builder, self.lanes.of(FLOATS[self.format.width])
        terms = storage.load_bits(
            builder, kind, _offset(builder, first, builder.mul(index, step), self.format.width // 8)
        )
        return add_to_sum(builder, parts, storage.resize(builder, terms, self.lanes.floats))

    def add_totals(self, first: ir.Value, step: ir.Value, index: ir.Value, parts: Parts) -> Parts:
        """`parts` plus the totals that lie index·step bytes after `first`."""
        return self.merge(parts, self.load(_offset(self.builder, first, index, step)))

    def merge(self, parts: Parts, other: Parts) -> Parts:
        errors = [self.builder.fadd(mine, theirs) for mine, theirs in zip(parts[1:], other[1:], strict=True)]
        return add_to_sum(self.builder, [parts[0], *errors], other[0])

    def across(self, parts: Parts) -> Parts:
        """All the lanes as one total."""
        while (count := parts[0].type.count) > 1:
            parts = self.merge(*zip(*(self.lanes.registers(part, count // 2) for part in parts), strict=True))
        return [self.builder.extract_element(part, I32(0)) for part in parts]


def _offset(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, step: ir.Value | int) -> ir.Value:
    return builder.add(address, builder.mul(index, I64(step) if isinstance(step, int) else step))


def _stretches(builder: ir.IRBuilder, format: Format, stop: ir.Value) -> list[tuple[_Totals, Bounds]]:
    """0..stop in wide steps, then a register at a time, then as scalars."""
    register, start, stretches = host().register_bits // 64, I64(0), []
    for count in (host().wide_registers * register, register, None):
        totals = _Totals(builder, format, count)
        end = builder.and_(stop, I64(-totals.width))
        stretches.append((totals, (start, end, totals.width)))
        start = end
    return stretches


@compiled_once
def accumulator(format: Format, *, along_rows: bool, width: int | None = None) -> MachineCode:
    """A mover that adds the buffer's terms to the totals. A row has one total, or else one for each column.

    Columns of a known `width` are added as one vector.
    """
    function = ir.Function(ir.Module(), movers.IR_SIGNATURE, "accumulate")
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    if along_rows:
        _add_along(builder, format, function.args)
    else:
        _add_down(builder, format, function.args, width)
    builder.ret_void()
    return MachineCode(function, host())


def _add_along(builder: ir.IRBuilder, format: Format, tile: Sequence[ir.Value]) -> None:
    """Rows that share their total count as one row."""
    array, buffer, rows, columns, row_stride, _ = tile
    is_shared = builder.icmp_signed("==", row_stride, I64(0))
    columns = builder.select(is_shared, builder.mul(rows, columns), columns)
    rows = builder.select(is_shared, I64(1), rows)
    *vectors, (scalar, rest) = _stretches(builder, format, columns)
    with count_up(builder, I64(0), rows, 1) as row:
        terms = _offset(builder, buffer, builder.mul(row, columns), format.width // 8)
        address = _offset(builder, array, row, row_stride)
        total = scalar.load(address)
        for totals, bounds in vectors:
            before = builder.block
            with builder.if_then(builder.icmp_signed("<", *bounds[:2])):
                sums = fold(builder, bounds, totals.zero(), partial(totals.add_terms, terms, I64(1)))
                merged, end = scalar.merge(total, totals.across(sums)), builder.block
            total = [scalar.lanes.merge((old, before), (new, end)) for old, new in zip(total, merged, strict=True)]
        scalar.store(fold(builder, rest, total, partial(scalar.add_terms, terms, I64(1))), address)


def _add_down(builder: ir.IRBuilder, format: Format, tile: Sequence[ir.Value], width: int | None) -> None:
    """Rows that share their totals are added up in registers."""
    array, buffer, rows, columns, row_stride, _ = tile
    depth = builder.select(builder.icmp_signed("==", row_stride, I64(0)), rows, I64(1))
    whole_row = [(_Totals(builder, format, width), (I64(0), columns, width))] if width else None
    with count_up(builder, I64(0), builder.udiv(rows, depth), 1) as first:
        own_rows, own_totals = (first, builder.add(first, depth), 1), _offset(builder, array, first, row_stride)
        for totals, bounds in whole_row or _stretches(builder, format, columns):
            with count_up(builder, *bounds) as column:
                address = _offset(builder, own_totals, column, total_size(format))
                add_row = partial(totals.add_terms, _offset(builder, buffer, column, format.width // 8), columns)
                totals.store(fold(builder, own_rows, totals.load(address), add_row), address)


@compiled_once
def collapser(format: Format) -> MachineCode:
    """A routine that leaves the sum of all copies of the totals in the first. Its table ends with their number."""
    function = ir.Function(ir.Module(), IR_SIGNATURE, "collapse")
    function.attributes.add("nounwind")
    builder, (table, arguments, _, stop) = ir.IRBuilder(function.append_basic_block()), function.args
    first, copy_size = builder.load(arguments), builder.mul(stop, I64(total_size(format)))
    others = I64(1), builder.load(builder.gep(table, [I64(HEADER)])), 1
    for totals, bounds in _stretches(builder, format, stop):
        with count_up(builder, *bounds) as index:
            address = _offset(builder, first, index, total_size(format))
            parts = fold(builder, others, totals.load(address), partial(totals.add_totals, address, copy_size))
            totals.store([sum_of(builder, parts), *parts[1:]], address)
    builder.ret_void()
    return MachineCode(function, host())
