"""The routine that takes a kernel over any layout, a tile at a time.

An array that the kernel cannot read or write in place passes through a buffer on the stack. The kernel is a
routine, called on 0..rows·columns. After its own arguments it finds `columns`, then each array's row pitch,
then where each array's next tile along the row would start.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..plan import MAX_ARGUMENTS
from .routine import (
    GRAIN,
    HEADER,
    IN_CACHE,
    Table,
    Traffic,
    Words,
    address_of,
    callback,
    copy_bytes,
    invoke,
    native,
    pointer,
    stack_words,
)
from .storage import CACHE_LINE
from .target import compiled_once

BUFFER_BYTES = 32768
MAX_BUFFERED_TILE = 2048
MAX_DIRECT_TILE = 8192

# A walk's memory says where each slot's last tile lay, and how large it was. Then come the buffers.
ADDRESSES, EXTENTS, BUFFERS = range(0, 3 * MAX_ARGUMENTS, MAX_ARGUMENTS)
MEMORY_WORDS = BUFFERS + (BUFFER_BYTES + MAX_ARGUMENTS * CACHE_LINE) // 8

# After the header, a table has these fields; then RANK tile counts; then a record for each array.
KERNEL, ARGUMENT_COUNT, ARRAY_COUNT, RANK, ROW_AXIS, COLUMN_AXIS = range(HEADER, HEADER + 6)
ROWS, COLUMNS, TILE_ROWS, TILE_COLUMNS, SHARES_MEMORY, COUNTS = range(HEADER + 6, HEADER + 12)
# A record has these fields, then RANK strides from one tile to the next.
SLOT, SIZE, IS_OUTPUT, MOVER, PIECE_STRIDE, BUFFER, ROW_STRIDE, COLUMN_STRIDE = range(8)
RUN_LENGTH, RUN_STRIDE, TILE_STRIDES = range(8, 11)


class Access(NamedTuple):
    """How the kernel gets at one array."""

    size: int
    is_output: bool
    mover: int
    """0 for an array that is used in place."""
    piece_stride: int = 0
    """For an output that has a separate copy for each piece of the work: the bytes between them."""


class Runs(NamedTuple):
    """For a column axis that stands for two. A tile takes whole runs of the inner one."""

    length: int
    strides: Mapping[int, int]
    """From run to run, for each array that cannot step through them as one. Those arrays need a buffer."""


NO_RUNS = Runs(1, {})


class Grid(NamedTuple):
    """A loop nest, two of whose axes are cut into tiles. Tiles are numbered in the order of the axes."""

    shape: tuple[int, ...]
    strides: Mapping[int, tuple[int, ...]]
    row_axis: int
    column_axis: int
    rows: int
    columns: int
    runs: Runs = NO_RUNS

    @property
    def tile_shape(self) -> list[int]:
        lengths = {self.row_axis: self.rows, self.column_axis: self.columns}
        return [lengths.get(axis, 1) for axis in range(len(self.shape))]

    @property
    def counts(self) -> list[int]:
        return [-(-length // step) for length, step in zip(self.shape, self.tile_shape, strict=True)]

    @property
    def tile_count(self) -> int:
        return math.prod(self.counts)

    def is_dense(self, array: int, size: int) -> bool:
        """Whether a tile's columns are adjacent elements of this size."""
        return self.strides[array][self.column_axis] == size and array not in self.runs.strides

    def for_mover(self, array: int) -> "Grid":
        """The tiles that an array's mover is given. If it has runs, each row is one, with the runs as its rows."""
        if array not in self.runs.strides:
            return self
        length, strides = self.runs.length, (self.runs.strides[array], self.strides[array][self.column_axis])
        count = self.shape[self.column_axis] // length
        return Grid((count, length), {array: strides}, 0, 1, self.columns // length, length)

    def width_up_to(self, limit: int) -> int | None:
        """How many columns every tile has, if that is within `limit`, so that a mover need not loop over them."""
        return self.columns if self.shape[self.column_axis] == self.columns <= limit else None

    def table(
        self,
        kernel: int,
        argument_count: int,
        arrays: Mapping[int, Access],
        grain: int = 1,
        traffic: Traffic = IN_CACHE,
        shared: Mapping[int, Access] | None = None,
    ) -> Table:
        """The table that runs `kernel` over every tile.

        With `shared`, which includes `arrays` and places their buffers, the caller passes a memory's address after the
        arguments. Tables that agree on those places can use one memory, so a tile is gathered once for them all.
        """
        records: list[int] = []
        buffers = self._buffer_offsets(shared or arrays)
        for slot, access in arrays.items():
            strides = self.strides[slot]
            records += [slot, *access, buffers[slot], strides[self.row_axis], strides[self.column_axis]]
            tile_strides = [stride * step for stride, step in zip(strides, self.tile_shape, strict=True)]
            run = 0, 0
            if slot in self.runs.strides:
                run = self.runs.length, self.runs.strides[slot]
                tile_strides[self.column_axis] = self.columns // self.runs.length * self.runs.strides[slot]
            records += [*run, *tile_strides]
        header = [walker(), self.tile_count, grain, *traffic, kernel, argument_count, len(arrays), len(self.shape)]
        axes = [self.row_axis, self.column_axis]
        lengths = [*(self.shape[axis] for axis in axes), self.rows, self.columns]
        return np.array([*header, *axes, *lengths, bool(shared), *self.counts, *records], np.int64)

    def _buffer_offsets(self, arrays: Mapping[int, Access]) -> dict[int, int]:
        offsets, end = {}, 0
        for slot, access in arrays.items():
            offsets[slot] = end
            if access.mover:
                end += -(-self.rows * self.columns * access.size // CACHE_LINE) * CACHE_LINE
        assert end <= 8 * (MEMORY_WORDS - BUFFERS), "the buffers would overrun the stack"
        return offsets


def buffer_room(sizes: Iterable[int]) -> int:
    """The most elements in a tile, if arrays with these element sizes all need a buffer."""
    return min(MAX_BUFFERED_TILE, BUFFER_BYTES // max(1, sum(sizes)) // 32 * 32)


new_memory = stack_words(MEMORY_WORDS)
new_arguments = stack_words(3 * MAX_ARGUMENTS + 2)


@native
def forget_tiles(memory: Words, slot_count: int) -> None:
    for slot in range(slot_count):
        memory[EXTENTS + slot] = 0


@native
def _move(record: Words, address: int, buffer: int, rows: int, columns: int) -> None:
    length = record[RUN_LENGTH]
    if not length:
        invoke(record[MOVER], (address, buffer, rows, columns, record[ROW_STRIDE], record[COLUMN_STRIDE]))
        return
    runs = columns // length
    for row in range(rows):
        in_array, in_buffer = address + row * record[ROW_STRIDE], buffer + row * columns * record[SIZE]
        invoke(record[MOVER], (in_array, in_buffer, runs, length, record[RUN_STRIDE], record[COLUMN_STRIDE]))


@native
def _fill(record: Words, address: int, buffer: int, rows: int, columns: int) -> None:
    """A row that repeats is moved once and then doubled, which is quicker than moving narrow rows one by one."""
    done, pitch = rows if record[ROW_STRIDE] else 1, columns * record[SIZE]
    _move(record, address, buffer, done, columns)
    while done < rows:
        copy_bytes(buffer + done * pitch, buffer, min(done, rows - done) * pitch)
        done *= 2


def _walk(table: Words, arguments: Words, start: int, stop: int) -> None:
    passed, position, rank, count = new_arguments(), new_arguments(), table[RANK], table[ARGUMENT_COUNT]
    if table[SHARES_MEMORY]:
        memory = pointer(arguments[count], np.int64)
    else:
        memory = new_memory()
        forget_tiles(memory, count)
    buffers, records = address_of(memory) + 8 * BUFFERS, address_of(table) + 8 * (COUNTS + rank)
    for slot in range(count):
        passed[slot] = arguments[slot]

    for tile in range(start, stop):
        rest = np.uint64(tile)
        for axis in range(rank - 1, -1, -1):
            position[axis] = rest % np.uint64(table[COUNTS + axis])
            rest //= np.uint64(table[COUNTS + axis])
        rows = min(table[TILE_ROWS], table[ROWS] - position[table[ROW_AXIS]] * table[TILE_ROWS])
        columns = min(table[TILE_COLUMNS], table[COLUMNS] - position[table[COLUMN_AXIS]] * table[TILE_COLUMNS])
        passed[count] = columns

        for array in range(table[ARRAY_COUNT]):
            record = pointer(records + 8 * array * (TILE_STRIDES + rank), np.int64)
            slot, buffer, extent = record[SLOT], buffers + record[BUFFER], rows << 32 | columns
            address = arguments[slot]
            if record[PIECE_STRIDE]:
                address += tile // table[GRAIN] * record[PIECE_STRIDE]
            for axis in range(rank):
                address += position[axis] * record[TILE_STRIDES + axis]
            # A tile may be there from the last walk, and a broadcast input's from the last step.
            is_new = extent != memory[EXTENTS + slot] or address != memory[ADDRESSES + slot]
            if record[MOVER] and not record[IS_OUTPUT] and is_new:
                _fill(record, address, buffer, rows, columns)
            memory[ADDRESSES + slot], memory[EXTENTS + slot] = address, extent
            passed[slot] = buffer if record[MOVER] else address
            passed[count + 1 + slot] = columns * record[SIZE] if record[MOVER] else record[ROW_STRIDE]
            reach = record[TILE_STRIDES + table[COLUMN_AXIS]] if record[RUN_LENGTH] else columns * record[COLUMN_STRIDE]
            passed[2 * count + 1 + slot] = address + reach

        invoke(table[KERNEL], (table, passed, 0, rows * columns))

        for array in range(table[ARRAY_COUNT]):
            record = pointer(records + 8 * array * (TILE_STRIDES + rank), np.int64)
            if record[MOVER] and record[IS_OUTPUT]:
                _move(record, memory[ADDRESSES + record[SLOT]], buffers + record[BUFFER], rows, columns)


@compiled_once
def walker() -> int:
    return callback(_walk)
