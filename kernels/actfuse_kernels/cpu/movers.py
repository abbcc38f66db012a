"""Small loops that move a tile between an array and a contiguous buffer.

A mover is `void(array, buffer, rows, columns, row_stride, column_stride)`, with addresses and strides in bytes.
"""

from llvmlite import ir

from . import storage
from .lanes import BIT, I32, I64
from .loops import count_up
from .target import MachineCode, compiled_once, host

IR_SIGNATURE = ir.FunctionType(ir.VoidType(), [I64] * 6)


def copier(size: int, column_stride: int, *, to_buffer: bool) -> int:
    """A mover that copies elements of `size` bytes."""
    step, remainder = divmod(column_stride, size)
    vector_steps = (-1, 0, 1, 2) if to_buffer or not host().masked_stores_are_slow else (-1, 0, 1)
    return _copier(size, step if step in vector_steps and not remainder else None, to_buffer).address


@compiled_once
def _copier(size: int, step: int | None, to_buffer: bool) -> MachineCode:
    """With a known `step` between columns, in elements, most of a row moves as vectors."""
    function = ir.Function(ir.Module(), IR_SIGNATURE, "copy")
    function.attributes.add("nounwind")
    array, buffer, rows, columns, row_stride, column_stride = function.args
    builder, word = ir.IRBuilder(function.append_basic_block()), ir.IntType(8 * size)
    lanes = host().register_bits // word.width
    # With gaps, the last vector would reach past the last element.
    in_vectors = I64(0) if step is None else builder.and_(builder.sub(columns, I64(int(step == 2))), I64(-lanes))

    def places(row: ir.Value, column: ir.Value) -> tuple[ir.Value, ir.Value]:
        spread = builder.add(builder.add(array, builder.mul(row, row_stride)), builder.mul(column, column_stride))
        return spread, builder.add(buffer, builder.mul(builder.add(builder.mul(row, columns), column), I64(size)))

    with count_up(builder, I64(0), rows, 1) as row:
        if step is not None:
            with count_up(builder, I64(0), in_vectors, lanes) as column:
                (_gather if to_buffer else _spread)(builder, *places(row, column), ir.VectorType(word, lanes), step)
        with count_up(builder, in_vectors, columns, 1) as column:
            source, target = places(row, column)[:: 1 if to_buffer else -1]
            storage.store(builder, storage.load_bits(builder, word, source), target)
    builder.ret_void()
    return MachineCode(function, host())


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
    storage.store(builder, _shuffle(builder, storage.load_bits(builder, kind, packed), sources), start, mask)
