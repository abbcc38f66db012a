"""A row's running maximum or sum: in registers during a tile, and in the block's state between tiles."""

from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from ..graph import FLOAT64, Format
from . import storage
from .lanes import FLOATS, I32, I64, Lanes
from .state import FIRST_PLANE, PLANE


class Reducer:
    """`parts` are the registers of one running value."""

    identity: float

    def __init__(self, lanes: Lanes, state: ir.Value, index: int) -> None:
        self.lanes, self.builder, self._state, self._index = lanes, lanes.builder, state, index
        self._running = Lanes(lanes.builder, lanes.target, self.running_format(lanes.format), lanes.count)

    @classmethod
    def running_format(cls, format: Format) -> Format:
        return format

    @classmethod
    def identity_word(cls, format: Format) -> int:
        """64 bits of a plane, before the first term."""
        own = cls.running_format(format)
        return sum(own.bits(cls.identity) << place for place in range(0, 64, own.width))

    def start(self) -> list[ir.Value]:
        return [self._running.constant(self.identity)]

    def enter_tile(self, parts: Sequence[ir.Value]) -> list[ir.Value]:
        """What a tile's terms are added to."""
        return list(parts)

    def leave_tile(self, parts: Sequence[ir.Value], in_tile: Sequence[ir.Value]) -> list[ir.Value]:
        """The running value after a tile, from the one before it and what `enter_tile` has become."""
        return list(in_tile)

    def join(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Two terms as one."""
        raise NotImplementedError

    def add(self, parts: Sequence[ir.Value], term: ir.Value) -> list[ir.Value]:
        return [self.join(parts[0], storage.resize(self.builder, term, parts[0].type))]

    def merge(self, a: Sequence[ir.Value], b: Sequence[ir.Value]) -> list[ir.Value]:
        """Two running values as one."""
        return self.add([a[0], *map(self.join, a[1:], b[1:])], b[0])

    def total(self, parts: Sequence[ir.Value]) -> ir.Value:
        return parts[0]

    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        """Join lanes pairwise until `count` are left."""
        while vector.type.count > count:
            vector = reduce(self.join, self.lanes.registers(vector, vector.type.count // 2))
        return vector

    def across(self, rows: Sequence[Sequence[ir.Value]]) -> Sequence[ir.Value]:
        """Lane k of the result merges, pairwise, all the lanes of the running value of row k."""
        even, odd = (self.lanes.of(I32)(list(range(first, 2 * len(rows), 2))) for first in (0, 1))

        def halved(a: Sequence[ir.Value], b: Sequence[ir.Value]) -> list[ir.Value]:
            pairs = list(zip(a, b, strict=True))
            return self.merge(*([self.builder.shuffle_vector(*pair, half) for pair in pairs] for half in (even, odd)))

        while len(rows) > 1:
            rows = list(map(halved, rows[::2], rows[1::2]))
        return rows[0]

    def _address(self, part: int, row: ir.Value) -> ir.Value:
        plane = self.builder.add(self._state, I64(8 * (FIRST_PLANE + (2 * self._index + part) * PLANE)))
        return self.builder.add(plane, self.builder.mul(row, I64(self._running.format.width // 8)))

    def load(self, row: ir.Value) -> list[ir.Value]:
        parts = enumerate(self.start())
        return [storage.load_bits(self.builder, like.type, self._address(part, row)) for part, like in parts]

    def store(self, parts: Sequence[ir.Value], row: ir.Value) -> None:
        for part, value in enumerate(parts):
            storage.store(self.builder, value, self._address(part, row))

    def result(self, row: ir.Value) -> ir.Value:
        return storage.resize(self.builder, self.total(self.load(row)), self.lanes.floats)


class Maximum(Reducer):
    identity = float("-inf")

    def join(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(">", b, a), b, a)


class Sum(Reducer):
    """Runs in float64, with compensation if its terms are float64 too."""

    identity = 0.0

    @classmethod
    def running_format(cls, format: Format) -> Format:
        return FLOAT64

    def start(self) -> list[ir.Value]:
        return super().start() * (2 if self.lanes.format is FLOAT64 else 1)

    def join(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fadd(a, b)

    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        """A join in the compute type would round, so float64 is left for `add` to take a register at a time."""
        return vector if self.lanes.format is FLOAT64 else self._narrow_in_float64(vector, count)

    def _narrow_in_float64(self, vector: ir.Value, count: int) -> ir.Value:
        widened = storage.resize(self.builder, vector, ir.VectorType(FLOATS[64], vector.type.count))
        return super().narrow(widened, count)

    def add(self, parts: Sequence[ir.Value], term: ir.Value) -> list[ir.Value]:
        for register in self.lanes.registers(term, self.lanes.width):
            parts = add_to_sum(self.builder, parts, storage.resize(self.builder, register, parts[0].type))
        return list(parts)

    def total(self, parts: Sequence[ir.Value]) -> ir.Value:
        return sum_of(self.builder, parts)


class QuickSum(Sum):
    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        """A step that is wider than the target's own makes its extra joins in float64."""
        fewer = Reducer.narrow(self, vector, max(count, vector.type.count // self.lanes.target.wide_registers))
        return self._narrow_in_float64(fewer, count)


class WholeSum(Sum):
    """Stays in the compute type during a tile or sweep, where a lane takes at most 2^11 terms (2^12 in float64)."""

    def enter_tile(self, parts: Sequence[ir.Value]) -> list[ir.Value]:
        return [self.lanes.constant(self.identity)]

    def leave_tile(self, parts: Sequence[ir.Value], in_tile: Sequence[ir.Value]) -> list[ir.Value]:
        return self.add(parts, *in_tile)

    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        return Reducer.narrow(self, vector, count)


def add_to_sum(builder: ir.IRBuilder, parts: Sequence[ir.Value], term: ir.Value) -> list[ir.Value]:
    """`parts` are a running sum and, if it is compensated, what it has lost so far."""
    before, *errors = parts
    after = builder.fadd(before, term)
    if not errors:
        return [after]
    taken = builder.fsub(after, before)
    lost = builder.fadd(builder.fsub(before, builder.fsub(after, taken)), builder.fsub(term, taken))
    return [after, builder.fadd(*errors, lost)]


def sum_of(builder: ir.IRBuilder, parts: Sequence[ir.Value]) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    value, error = parts  # the error is NaN once the value is infinite
    return builder.select(builder.fcmp_ordered("ord", error, error), builder.fadd(value, error), value)


REDUCERS: dict[str, type[Reducer]] = {
    "row_max": Maximum,
    "row_sum": Sum,
    "row_quick_sum": QuickSum,
    "row_whole_sum": WholeSum,
}
