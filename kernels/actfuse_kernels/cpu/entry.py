"""The one door from Python into native code.

It reads addresses straight from the array objects, whatever their dtype or rank. That spares a call Numba's
type dispatch and array unboxing, which would cost more than a small kernel does.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import NativeValue, models, register_model, unbox

from ..plan import MAX_ARGUMENTS
from .float_mode import enter_ieee_mode, leave_ieee_mode
from .lanes import I64
from .loops import count_up
from .routine import EXTENT, Table, Words, invoke, perform
from .tickets import ENTER

Argument = Any
"""A NumPy array, an address as an `int`, or a scalar as a `float`; no subclass of the last two."""


def address(argument: Argument) -> int:
    return argument if type(argument) is int else int(argument.ctypes.data)


class _ArrayData(types.CPointer):  # type: ignore[misc]
    """The data of an int64 array."""

    def __init__(self) -> None:
        super().__init__(types.int64)
        self.name = type(self).__name__


class _Arguments(_ArrayData):
    """A tuple of arguments, one word each."""


def _word_at(builder: ir.IRBuilder, obj: ir.Value, offset: int) -> ir.Value:
    return builder.load(builder.inttoptr(builder.add(builder.ptrtoint(obj, I64), I64(offset)), I64.as_pointer()))


def _payload(builder: ir.IRBuilder, obj: ir.Value) -> ir.Value:
    """The first field after the object header: an array's data pointer, or a float's bits."""
    return _word_at(builder, obj, object.__basicsize__)


def _unbox_array_data(kind: Any, obj: ir.Value, c: Any) -> Any:
    return NativeValue(c.builder.inttoptr(_payload(c.builder, obj), I64.as_pointer()))


def _unbox_arguments(kind: Any, obj: ir.Value, c: Any) -> Any:
    builder = c.builder
    words = cgutils.alloca_once(builder, I64, size=MAX_ARGUMENTS)
    get_item = c.pyapi._get_function(ir.FunctionType(obj.type, [obj.type, I64]), "PyTuple_GetItem")
    with count_up(builder, I64(0), c.pyapi.tuple_size(obj), 1) as index:
        item, word = builder.call(get_item, [obj, index]), builder.gep(words, [index])
        item_type = _word_at(builder, item, object.__basicsize__ - 8)
        with builder.if_else(builder.icmp_unsigned("==", item_type, I64(id(int)))) as (integer, other):
            with integer:
                builder.store(c.pyapi.long_as_longlong(item), word)
            with other:
                builder.store(_payload(builder, item), word)
    return NativeValue(words)


for _kind, _unboxer in ((_ArrayData, _unbox_array_data), (_Arguments, _unbox_arguments)):
    register_model(_kind)(models.PointerModel)
    unbox(_kind)(_unboxer)


def _enter(team: Words, table: Words, arguments: Words) -> None:
    if team[ENTER]:
        invoke(team[ENTER], (team, table, arguments))
    else:
        saved = enter_ieee_mode()
        perform(table, arguments, 0, table[EXTENT])
        leave_ieee_mode(saved)


@cache
def entry() -> Callable[[Table, Table, Sequence[Argument]], None]:
    """`entry()(team, table, arguments)` runs the table's routine without the GIL. It checks nothing."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True)(_enter)
    _dispatchers.append(dispatcher)
    return dispatcher.compile((_ArrayData(), _ArrayData(), _Arguments()))  # type: ignore[no-any-return]


_dispatchers: list[Any] = []
