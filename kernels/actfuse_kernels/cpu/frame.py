"""A routine under construction: its arguments, and a program's leaves as vectors."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from llvmlite import ir

from ..graph import Program, Value
from ..plan import SCALAR, Element
from . import storage
from .lanes import BIT, I64, Lanes
from .routine import IR_SIGNATURE
from .target import Target

WIDEST_STEP = 64
"""The lanes of a wide step divide this, for every target and format."""
ALIGN_FROM = 512
"""Shorter runs do not repay the extra step that aligns them."""
_POINT = 40
"""Fraction bits of a row length's reciprocal. It divides exactly while index·length is below 2^_POINT."""


class Frame:
    """The arguments are the inputs, the outputs, then the parameters. `elements` describes the first two."""

    def __init__(
        self,
        module: ir.Module,
        name: str,
        program: Program,
        elements: Sequence[Element],
        target: Target,
        result: ir.Type = IR_SIGNATURE.return_type,
    ) -> None:
        self.program, self.elements, self.target = program, elements, target
        self.function = ir.Function(module, ir.FunctionType(result, IR_SIGNATURE.args), name)
        self.function.attributes.add("nounwind")
        # Or LLVM would spill registers across cache lines and pages, at a cost that varies with the caller's stack.
        self.function.attributes.alignstack = storage.CACHE_LINE
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.argument_count = len(elements) + program.parameter_count
        self.words = [self.word(slot) for slot in range(self.argument_count)]
        self.outputs = range(program.input_count, len(elements))
        inputs = enumerate(elements[: program.input_count])
        self.arrays = {self.leaf("input", slot): element for slot, element in inputs if element.dtype != SCALAR}
        """The inputs that are not scalars."""

    def field(self, index: int) -> ir.Value:
        """One of the table's."""
        return self.builder.load(self.builder.gep(self.function.args[0], [I64(index)]))

    def word(self, slot: int) -> ir.Value:
        return self.builder.load(self.builder.gep(self.function.args[1], [I64(slot)]))

    def call(self, routine: ir.Value, start: ir.Value, stop: ir.Value) -> ir.Value:
        """Leave part of the work to a routine that takes the same table and arguments."""
        return self.builder.call(routine, [*self.function.args[:2], start, stop])

    def lanes(self, registers: int | None, kind: type[Lanes] = Lanes) -> Lanes:
        """So many registers' worth of lanes, or a scalar."""
        format = self.program.format
        count = None if registers is None else registers * self.target.register_bits // format.width
        return kind(self.builder, self.target, format, count)

    @property
    def wide_registers(self) -> int:
        """A long program would only spill and compile slowly."""
        return 1 if len(self.program.steps) > 400 else self.target.wide_registers

    def wide_lanes(self) -> Lanes:
        return self.lanes(self.wide_registers)

    def leaf(self, op: str, index: int) -> Value:
        return Value(op, "float", self.program.format, data=index)

    def scalars(self, lanes: Lanes) -> dict[Value, ir.Value]:
        """The parameters and the scalar operands, in every lane."""
        slots = {self.leaf("parameter", k): len(self.elements) + k for k in range(self.program.parameter_count)}
        slots |= {self.leaf("input", k): k for k, element in enumerate(self.elements) if element.dtype == SCALAR}
        scalar = self.lanes(None)
        return {node: lanes.splat(storage.decode(scalar, "float64", self.words[slot])) for node, slot in slots.items()}

    def to_cache_line(self, address: ir.Value, array: int, count: ir.Value) -> ir.Value:
        """How many elements of the `count` at `address` to do first, so that the rest split no cache lines."""
        builder = self.builder
        distance = builder.and_(builder.neg(address), I64(storage.CACHE_LINE - 1))
        is_long = builder.icmp_signed(">=", count, I64(ALIGN_FROM))
        return builder.select(is_long, builder.udiv(distance, I64(self.elements[array].size)), I64(0))

    def trails(self, arrays: Iterable[int], gaps: range, modulus: int) -> ir.Value:
        """Whether some output lies one of these `gaps` after another of these arrays, modulo a power of two.

        Only elements of one size count, since other gaps change with every step.
        """
        builder, found = self.builder, BIT(False)
        for array, output in product(arrays, self.outputs):
            if array != output and self.elements[array].size == self.elements[output].size:
                beyond = builder.sub(builder.sub(self.words[output], self.words[array]), I64(gaps.start))
                within = builder.icmp_unsigned("<", builder.and_(beyond, I64(modulus - 1)), I64(len(gaps)))
                found = builder.or_(found, within)
        return found

    def address(self, array: int, index: ir.Value) -> ir.Value:
        return self.builder.add(self.words[array], self.builder.mul(index, I64(self.elements[array].size)))

    def address_ahead(self, array: int, index: ir.Value, byte_count: ir.Value) -> ir.Value:
        return self.builder.add(self.address(array, index), byte_count)


class JoinedRows(Frame):
    """Counts on through a tile's rows as if they had no gaps, so one loop takes them all without a break.

    A row must be a multiple of WIDEST_STEP, so that no step crosses its end. Nothing is aligned, for the same reason.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        builder, columns = self.builder, self.word(self.argument_count)
        self._per_column = builder.add(builder.udiv(I64(1 << _POINT), columns), I64(1))
        self.pitches = [self.word(self.argument_count + 1 + array) for array in range(len(self.elements))]
        self._gaps = [
            builder.sub(pitch, builder.mul(columns, I64(element.size)))
            for pitch, element in zip(self.pitches, self.elements, strict=True)
        ]

    def to_cache_line(self, address: ir.Value, array: int, count: ir.Value) -> ir.Value:
        return I64(0)

    def address(self, array: int, index: ir.Value) -> ir.Value:
        row = self.builder.lshr(self.builder.mul(index, self._per_column), I64(_POINT))
        return self.builder.add(super().address(array, index), self.builder.mul(row, self._gaps[array]))

    def address_ahead(self, array: int, index: ir.Value, byte_count: ir.Value) -> ir.Value:
        count = self.builder.udiv(byte_count, I64(self.elements[array].size))
        return self.address(array, self.builder.add(index, count))
