"""A row's running maximum or sum: in registers during a tile, and in the block's state between tiles."""

from collections.abc import Iterable, Sequence
from functools import reduce

from llvmlite import ir

from ..graph import FLOAT64, Format, Value
from . import storage
from .lanes import FLOATS, I32, I64, Lanes, concatenated
from .state import FIRST_PLANE, PLANE


class Reducer:
    """`parts` are the registers of one running value."""

    identity: float
    is_quick = True
    """Whether a few terms may be joined in the compute type."""

    def __init__(self, lanes: Lanes, state: ir.Value, first_plane: int) -> None:
        self.lanes, self.builder, self._state, self._first_plane = lanes, lanes.builder, state, first_plane
        self._formats = self.part_formats(lanes.format)

    @classmethod
    def part_formats(cls, format: Format) -> list[Format]:
        return [format]

    def start(self) -> list[ir.Value]:
        target, count = self.lanes.target, self.lanes.count
        return [Lanes(self.builder, target, format, count).constant(self.identity) for format in self._formats]

    def enter_tile(self, parts: Sequence[ir.Value]) -> list[ir.Value]:
        """What a tile's terms are added to."""
        return list(parts)

    def leave_tile(self, parts: Sequence[ir.Value], in_tile: Sequence[ir.Value]) -> list[ir.Value]:
        """The running value after a tile, from the one before it and what `enter_tile` has become."""
        return list(in_tile)

    def join(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Two terms as one."""
        raise NotImplementedError

    def take(self, parts: Sequence[ir.Value], terms: ir.Value) -> list[ir.Value]:
        """`terms` may be several times as wide as the parts."""
        parts, passed = self.sift(parts, terms)
        return self.add(parts, self.narrow(passed, self.lanes.width))

    def sift(self, parts: Sequence[ir.Value], terms: ir.Value) -> tuple[list[ir.Value], ir.Value]:
        """Each term comes here first, before it is joined with others. Gives the parts, and the terms to go on with."""
        return list(parts), terms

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
        plane = self.builder.add(self._state, I64(8 * (FIRST_PLANE + (self._first_plane + part) * PLANE)))
        return self.builder.add(plane, self.builder.mul(row, I64(self._formats[part].width // 8)))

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

    identity, is_quick = 0.0, False

    @classmethod
    def part_formats(cls, format: Format) -> list[Format]:
        return [FLOAT64] * (2 if format is FLOAT64 else 1)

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
    is_quick = True

    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        """A step that is wider than the target's own makes its extra joins in float64."""
        fewer = Reducer.narrow(self, vector, max(count, vector.type.count // self.lanes.target.wide_registers))
        return self._narrow_in_float64(fewer, count)


class WholeSum(Sum):
    """Stays in the compute type during a tile or sweep, where a lane takes at most 2^11 terms (2^12 in float64)."""

    is_quick = True

    def enter_tile(self, parts: Sequence[ir.Value]) -> list[ir.Value]:
        return [self.lanes.constant(self.identity)]

    def leave_tile(self, parts: Sequence[ir.Value], in_tile: Sequence[ir.Value]) -> list[ir.Value]:
        return self.add(parts, *in_tile)

    def narrow(self, vector: ir.Value, count: int) -> ir.Value:
        return Reducer.narrow(self, vector, count)


class Rest(Sum):
    """The last part holds each lane's largest term so far. It joins the sum when a larger one takes its place."""

    @classmethod
    def part_formats(cls, format: Format) -> list[Format]:
        return [*super().part_formats(format), format]

    def sift(self, parts: Sequence[ir.Value], terms: ir.Value) -> tuple[list[ir.Value], ir.Value]:
        builder, largest, lower = self.builder, parts[-1], []
        for term in self.lanes.registers(terms, self.lanes.width):
            is_larger = builder.fcmp_ordered(">", term, largest)  # so a NaN goes into the sum
            lower.append(builder.select(is_larger, largest, term))
            largest = builder.select(is_larger, term, largest)
        return [*parts[:-1], largest], concatenated(builder, lower)

    def add(self, parts: Sequence[ir.Value], term: ir.Value) -> list[ir.Value]:
        return [*super().add(parts[:-1], term), parts[-1]]

    def merge(self, a: Sequence[ir.Value], b: Sequence[ir.Value]) -> list[ir.Value]:
        errors = map(self.join, a[1:-1], b[1:-1])
        return self.take(self.add([a[0], *errors, a[-1]], b[0]), b[-1])

    def total(self, parts: Sequence[ir.Value]) -> ir.Value:
        return super().total(parts[:-1])


class QuickRest(Rest, QuickSum):
    pass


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
    "row_rest": Rest,
    "row_quick_rest": QuickRest,
}


def identity_words(reductions: Iterable[Value]) -> list[int]:
    """For each of their planes, what 64 bits of it hold before the first term."""
    return [
        sum(format.bits(REDUCERS[node.op].identity) << place for place in range(0, 64, format.width))
        for node in reductions
        for format in REDUCERS[node.op].part_formats(node.format)
    ]
