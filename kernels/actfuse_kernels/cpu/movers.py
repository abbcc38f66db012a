"""Small loops that move a tile between an array and a contiguous buffer.

A mover is `void(array, buffer, rows, columns, row_stride, column_stride)`, with addresses and strides in bytes.
"""

from collections.abc import Sequence

from llvmlite import ir

from . import storage
from .lanes import BIT, I32, I64, call_intrinsic, concatenated
from .loops import count_up
from .target import MachineCode, compiled_once, host
from .walker import Grid

IR_SIGNATURE = ir.FunctionType(ir.VoidType(), [I64] * 6)
MIN_SQUARE, MAX_SQUARE = 4, 16
"""The sides of the squares that are transposed in registers. Smaller ones gain nothing."""
MAX_NARROW = 31
"""Each width up to this has a mover of its own."""
MAX_SPARSE_STEP, MIN_SPARSE_ROW = 4, 8
"""Such rows, like one colour of an image, are read as vectors too. Writing them so would gain little, or lose."""
MAX_INTERLEAVED = 8
"""Rows. With more, LLVM's shuffles can take longer than squares do."""
MAX_INTERLEAVED_BITS = 256
"""Wider registers are slower on Zen 4."""


def copier(grid: Grid, array: int, size: int, *, to_buffer: bool) -> int:
    """A mover that copies an array's elements of `size` bytes."""
    grid = grid.for_mover(array)
    row_stride, column_stride = (grid.strides[array][axis] for axis in (grid.row_axis, grid.column_axis))
    if is_packed(grid, array, size) and 1 < grid.rows <= MAX_INTERLEAVED:
        return _interleaver(size, grid.rows, to_buffer).address
    step, remainder = divmod(column_stride, size)
    if step in (-1, 0, 1) and not remainder and (width := grid.width_up_to(MAX_NARROW)):
        return _narrow_copier(size, step, to_buffer, width).address
    longest_step = 2 if to_buffer or not host().masked_stores_are_slow else 1
    if to_buffer and grid.columns >= MIN_SPARSE_ROW and row_stride != size:
        longest_step = MAX_SPARSE_STEP
    if -1 <= step <= longest_step and not remainder:
        return _copier(size, step, to_buffer, _vector_lanes(size, grid.columns - (step > 1))).address
    side = _vector_lanes(size, min(grid.rows, grid.columns, MAX_SQUARE))
    if row_stride == size and side >= MIN_SQUARE:
        return _transposer(size, side, to_buffer).address
    return _scalar_copier(size, to_buffer).address


def _vector_lanes(size: int, most: int) -> int:
    """The largest power of two up to `most` that fits a register."""
    return min(1 << max(most, 1).bit_length() - 1, host().register_bits // (8 * size))


def is_packed(grid: Grid, array: int, size: int) -> bool:
    """Whether every tile is one stretch of memory, with one whole column after another."""
    strides, height = grid.strides[array], grid.shape[grid.row_axis]
    return grid.rows == height and (strides[grid.row_axis], strides[grid.column_axis]) == (size, height * size)


class _Mover:
    """One under construction."""

    def __init__(self, size: int, to_buffer: bool) -> None:
        self._function = ir.Function(ir.Module(), IR_SIGNATURE, "copy")
        self._function.attributes.add("nounwind")
        self._size, self._to_buffer = size, to_buffer
        self.builder, self.word = ir.IRBuilder(self._function.append_basic_block()), ir.IntType(8 * size)
        self.rows, self.columns = self._function.args[2:4]

    def places(self, row: ir.Value, column: ir.Value) -> tuple[ir.Value, ir.Value]:
        """An element's address in the array, and in the buffer."""
        builder, (array, buffer, _, columns, row_stride, column_stride) = self.builder, self._function.args
        spread = builder.add(builder.add(array, builder.mul(row, row_stride)), builder.mul(column, column_stride))
        return spread, builder.add(buffer, builder.mul(builder.add(builder.mul(row, columns), column), I64(self._size)))

    def finish_row(self, row: ir.Value, first: ir.Value) -> None:
        """Move the columns from `first` on, one by one."""
        with count_up(self.builder, first, self.columns, 1) as column:
            source, target = self.places(row, column)[:: 1 if self._to_buffer else -1]
            storage.store(self.builder, storage.load_bits(self.builder, self.word, source), target)

    def finish_rows(self, first: ir.Value) -> None:
        with count_up(self.builder, I64(0), self.rows, 1) as row:
            self.finish_row(row, first)

    def compiled(self) -> MachineCode:
        self.builder.ret_void()
        return MachineCode(self._function, host())


@compiled_once
def _scalar_copier(size: int, to_buffer: bool) -> MachineCode:
    mover = _Mover(size, to_buffer)
    mover.finish_rows(I64(0))
    return mover.compiled()


@compiled_once
def _copier(size: int, step: int, to_buffer: bool, lanes: int) -> MachineCode:
    """For a known `step` between columns, in elements. A row's last vector overlaps the one before."""
    mover, move = _Mover(size, to_buffer), _gather if to_buffer else _spread
    builder, kind = mover.builder, ir.VectorType(mover.word, lanes)
    # With gaps, a vector reaches past its last element.
    in_vectors = builder.sub(mover.columns, I64(int(step > 1)))
    last = builder.sub(in_vectors, I64(lanes))
    with builder.if_else(builder.icmp_signed("<", last, I64(0))) as (too_narrow, roomy):
        with too_narrow:
            mover.finish_rows(I64(0))
        with roomy, count_up(builder, I64(0), mover.rows, 1) as row:
            with count_up(builder, I64(0), last, lanes) as column:
                move(builder, *mover.places(row, column), kind, step)
            move(builder, *mover.places(row, last), kind, step)
            mover.finish_row(row, in_vectors)
    return mover.compiled()


@compiled_once
def _narrow_copier(size: int, step: int, to_buffer: bool, width: int) -> MachineCode:
    """Each row moves as one vector."""
    mover, move = _Mover(size, to_buffer), _gather if to_buffer else _spread
    with count_up(mover.builder, I64(0), mover.rows, 1) as row:
        move(mover.builder, *mover.places(row, I64(0)), ir.VectorType(mover.word, width), step)
    return mover.compiled()


@compiled_once
def _interleaver(size: int, rows: int, to_buffer: bool) -> MachineCode:
    """For an array that `is_packed`, with so few rows that shuffling whole registers beats transposing squares."""
    mover, lanes = _Mover(size, to_buffer), min(host().register_bits, MAX_INTERLEAVED_BITS) // (8 * size)
    builder, kind = mover.builder, ir.VectorType(mover.word, lanes)
    in_vectors = builder.and_(mover.columns, I64(-lanes))
    with count_up(builder, I64(0), in_vectors, lanes) as column:
        in_array, _ = mover.places(I64(0), column)
        in_buffer = [mover.places(I64(row), column)[1] for row in range(rows)]
        if to_buffer:
            packed = storage.load_bits(builder, ir.VectorType(mover.word, rows * lanes), in_array)
            for vector, target in zip(deinterleaved(builder, packed, rows), in_buffer, strict=True):
                storage.store(builder, vector, target)
        else:
            by_row = [storage.load_bits(builder, kind, source) for source in in_buffer]
            storage.store(builder, interleaved(builder, by_row), in_array)
    mover.finish_rows(in_vectors)
    return mover.compiled()


def interleaved(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """The first lane of each, then the second of each, and so on."""
    lanes = vectors[0].type.count
    order = [index * lanes + lane for lane in range(lanes) for index in range(len(vectors))]
    return _shuffle(builder, concatenated(builder, vectors), order)


def deinterleaved(builder: ir.IRBuilder, vector: ir.Value, count: int) -> list[ir.Value]:
    return [_shuffle(builder, vector, list(range(first, vector.type.count, count))) for first in range(count)]


@compiled_once
def _transposer(size: int, side: int, to_buffer: bool) -> MachineCode:
    """For an array whose columns are contiguous. The tile moves in squares, and the last overlap those before."""
    mover = _Mover(size, to_buffer)
    builder, kind = mover.builder, ir.VectorType(mover.word, side)

    def at_most(place: ir.Value, last: ir.Value) -> ir.Value:
        return call_intrinsic(builder, "smin.i64", I64, place, last)

    def move_square(row: ir.Value, column: ir.Value) -> None:
        in_array = [mover.places(row, builder.add(column, I64(k)))[0] for k in range(side)]
        in_buffer = [mover.places(builder.add(row, I64(k)), column)[1] for k in range(side)]
        sources, targets = (in_array, in_buffer) if to_buffer else (in_buffer, in_array)
        square = _transposed(builder, [storage.load_bits(builder, kind, source) for source in sources])
        for vector, target in zip(square, targets, strict=True):
            storage.store(builder, vector, target)

    last_row, last_column = (builder.sub(count, I64(side)) for count in (mover.rows, mover.columns))
    with builder.if_else(builder.icmp_signed("<", at_most(last_row, last_column), I64(0))) as (too_small, roomy):
        with too_small:
            mover.finish_rows(I64(0))
        with (
            roomy,
            count_up(builder, I64(0), mover.columns, side) as column,
            count_up(builder, I64(0), mover.rows, side) as row,
        ):
            move_square(at_most(row, last_row), at_most(column, last_column))
    return mover.compiled()


def _transposed(builder: ir.IRBuilder, square: list[ir.Value]) -> list[ir.Value]:
    """Each round zips the first half of the vectors with the second, which rotates the bits of a lane's place."""
    side = len(square)
    zipped = [lane + half * side for lane in range(side) for half in (0, 1)]
    halves = [ir.VectorType(I32, side)(zipped[first : first + side]) for first in (0, side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(square[: side // 2], square[side // 2 :], strict=True)
        square = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
    return square


def _window(builder: ir.IRBuilder, first: ir.Value, kind: ir.VectorType, step: int) -> tuple[ir.Value, list[int]]:
    """Where the memory of one vector's elements starts, and each element's index there."""
    lowest = min(step * (kind.count - 1), 0)
    return builder.add(first, I64(lowest * kind.element.width // 8)), [k * step - lowest for k in range(kind.count)]


def _shuffle(builder: ir.IRBuilder, vector: ir.Value, indices: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(indices))(indices))


def _gather(builder: ir.IRBuilder, first: ir.Value, packed: ir.Value, kind: ir.VectorType, step: int) -> None:
    start, indices = _window(builder, first, kind, step)
    window = storage.load_bits(builder, ir.VectorType(kind.element, max(abs(step) * kind.count, 1)), start)
    storage.store(builder, _shuffle(builder, window, indices), packed)


def _spread(builder: ir.IRBuilder, first: ir.Value, packed: ir.Value, kind: ir.VectorType, step: int) -> None:
    start, indices = _window(builder, first, kind, step)
    window = range(abs(step) * kind.count)
    sources = [indices.index(place) if place in indices else 0 for place in window]
    mask = ir.VectorType(BIT, len(window))([int(place in indices) for place in window])
    spread = _shuffle(builder, storage.load_bits(builder, kind, packed), sources)
    storage.store(builder, spread, start, mask if abs(step) > 1 else None)
