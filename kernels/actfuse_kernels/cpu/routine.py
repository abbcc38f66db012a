"""The one calling convention of all native code here.

A routine is `void(int64 *table, int64 *arguments, int64 start, int64 stop)`. It does the part start..stop of
some work, which any thread may be given. `arguments` holds an address for each array and a float64's bits for
each scalar. `table` holds what is fixed when the call is planned, and begins with the fields below.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from .lanes import BIT, I64, call_intrinsic
from .target import host

ROUTINE = 0
EXTENT = 1
"""The whole work is 0..EXTENT."""
GRAIN = 2
"""Threads take it in pieces of this size."""
STREAM = 3
"""Whether results should bypass the caches."""
AHEAD = 4
"""How many bytes ahead to prefetch, or 0."""
HEADER = 5


class Traffic(NamedTuple):
    """The header's last two fields."""

    stream: bool = False
    ahead: int = 0


IN_CACHE = Traffic()

Table = NDArray[np.int64]
Words = Any
"""An `int64 *`, inside Numba code."""

WORDS = types.CPointer(types.int64)
SIGNATURE = types.void(WORDS, WORDS, types.int64, types.int64)
IR_SIGNATURE = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64.as_pointer(), I64, I64])


def native(function: Callable[..., Any]) -> Any:
    """Compile a helper that only other native code calls."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False)(function)


def callback(function: Callable[..., None], signature: Any = SIGNATURE) -> int:
    """The address of `function`, compiled with the C calling convention."""
    compiled = numba.cfunc(signature, error_model="numpy")(function)
    _callbacks.append(compiled)
    return int(compiled.address)


_callbacks: list[Any] = []


def primitive(typer: Callable[..., Any]) -> Any:
    """A Numba intrinsic: `typer` gives its signature, and a function that emits its instructions."""
    return intrinsic(typer)


@primitive
def invoke(_: Any, address: Any, args: Any) -> Any:
    """Call the C function at `address` with a tuple of arguments."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.void(types.int64, args), emit


@primitive
def perform(_: Any, table: Any, arguments: Any, start: Any, stop: Any) -> Any:
    """Run a table's routine, and let other threads see what it streamed. A fence for each tile slows short rows."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        routine, streams = (builder.load(builder.gep(values[0], [I64(field)])) for field in (ROUTINE, STREAM))
        builder.call(builder.inttoptr(routine, IR_SIGNATURE.as_pointer()), values)
        if host().is_x86:
            with builder.if_then(builder.trunc(streams, BIT), likely=False):
                call_intrinsic(builder, "x86.sse.sfence", ir.VoidType())

    return types.void(table, arguments, types.int64, types.int64), emit


@primitive
def pointer(_: Any, address: Any, element: Any) -> Any:
    """An integer address as a pointer to `element`s."""
    kind = types.CPointer(element.dtype)
    return kind(types.int64, element), lambda c, builder, _, values: builder.inttoptr(values[0], c.get_value_type(kind))


@primitive
def address_of(_: Any, words: Any) -> Any:
    return types.int64(words), lambda _, builder, __, values: builder.ptrtoint(values[0], I64)


@primitive
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Between two addresses whose bytes do not overlap."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(word, cgutils.voidptr_t) for word in values[:2]), values[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


def stack_words(count: int) -> Any:
    """A primitive that takes `count` more words of its caller's stack each time, starting on a cache line."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        words = builder.alloca(I64, count)
        words.align = 64
        return words

    return primitive(lambda _: (WORDS(), emit))
