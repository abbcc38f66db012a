"""Words that several threads read and change, inside Numba code."""

from typing import Any

from llvmlite import ir
from numba.core import types

from .routine import WORDS, primitive

LINE = 16
"""Words in two cache lines, which is how far apart different threads should write."""


@primitive
def atomic_load(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load_atomic(builder.gep(values[0], values[1:2]), "acquire", 8)

    return types.int64(WORDS, types.int64), emit


@primitive
def atomic_add(_: Any, words: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.atomic_rmw("add", builder.gep(values[0], values[1:2]), values[2], "acq_rel")

    return types.int64(WORDS, types.int64, types.int64), emit


@primitive
def atomic_replace(_: Any, words: Any, index: Any, old: Any, new: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        outcome = builder.cmpxchg(builder.gep(values[0], values[1:2]), *values[2:], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(WORDS, types.int64, types.int64, types.int64), emit
