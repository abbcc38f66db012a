"""NumPy arrays, scalars and nested sequences, on the CPU."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actfuse_kernels import cpu
from actfuse_kernels.graph import Operation, Program
from actfuse_kernels.overlap import Footprint
from actfuse_kernels.plan import Element, Layout, Plan, dense_layout

from .._checks import check_dtype, type_name
from .strided import SCALARS, Launch, Memory, run

ARRAYS = (np.ndarray, np.memmap)
_NDARRAY = np.ndarray
SEQUENCES = (list, tuple, range)


class HostMemory(Memory):
    def signature(self, array: NDArray[Any]) -> Hashable:
        return array.dtype, array.shape, array.strides

    def layout(self, name: str, array: NDArray[Any]) -> Layout:
        element = Element(check_dtype(name, array.dtype.name), not array.dtype.isnative)
        return Layout(element, array.shape, array.strides)

    def check_out(self, name: str, array: Any) -> None:
        if type(array) not in ARRAYS:
            raise TypeError(f"{name} is of type {type_name(array)}; it must be a numpy.ndarray, as the result is")
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array")

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        # NumPy knows the name bfloat16 once ml_dtypes is imported, as it is if there is such an operand.
        dtype = np.dtype(layout.element.dtype)
        if layout == dense_layout(layout.element, layout.shape, []):
            return partial(np.empty, layout.shape, dtype)
        new: Any = np.ndarray
        return partial(new, layout.shape, dtype, None, 0, layout.strides)

    def prepare(self, program: Program, plan: Plan, *, fresh: bool) -> Launch:
        return cpu.prepare(program, plan, fresh=fresh)

    def footprint(self, array: NDArray[Any]) -> Footprint:
        return array

    def copy(self, array: NDArray[Any]) -> Any:
        distinct = array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]
        return np.broadcast_to(distinct.copy(order="K"), array.shape)


HOST = HostMemory()


def apply(
    operation: Operation, operands: tuple[Any, ...], parameters: tuple[Any, ...], out: tuple[Any, ...] | None
) -> tuple[Any, ...]:
    results = run(HOST, operation, list(map(from_sequence, operation.operands, operands)), parameters, out)
    if all([result.ndim for result in results]):  # noqa: C419
        return results
    return tuple(
        result[()] if result.ndim == 0 and given is None and not _keeps_array(operands, like) else result
        for result, given, like in zip(results, out or [None] * len(results), operation.shaped_like, strict=True)
    )


def repeat(operation: Operation, operands: tuple[Any, ...], parameters: tuple[Any, ...]) -> Any:
    """The commonest call in the fewest steps: plain arrays in, one new array out, planned before. Else None."""
    key: tuple[Any, ...] = ()  # the key of `find_call`, built here without its calls
    for x in operands:
        if type(x) is not _NDARRAY:
            return None
        key += ((x.dtype, x.shape, x.strides),)
    try:
        call = operation.cache[HOST][key]
    except KeyError:
        return None
    if not call.outputs[0].shape:  # it may have to become a scalar
        return None
    launch, values = call.bind(parameters) if parameters or call.latest is None else call.latest[1]
    result = call.allocators[0]()
    launch(operands + (result,) + values)  # noqa: RUF005
    return result


def repeat_into(operation: Operation, operands: tuple[Any, ...], parameters: tuple[Any, ...], out: Any) -> Any:
    """Like `repeat`, for a plain `out` that lies apart from each operand or is that very operand."""
    if type(out) is not _NDARRAY or not out.flags.writeable:
        return None
    key: tuple[Any, ...] = ()
    for x in operands:
        if type(x) is not _NDARRAY or (x is not out and np.may_share_memory(x, out)):
            return None
        key += ((x.dtype, x.shape, x.strides),)
    try:
        call = operation.cache[HOST][(*key, (out.dtype, out.shape, out.strides))]
    except KeyError:
        return None
    if not call.can_overwrite(out.size):
        return None
    launch, values = call.bind(parameters)
    launch((*operands, out, *values))
    return out


def _keeps_array(operands: tuple[Any, ...], like: int | None) -> bool:
    """A result without axes is a scalar, as in NumPy, unless it comes from an array without axes."""
    models = operands if like is None else operands[like : like + 1]
    return any(isinstance(model, np.ndarray) and model.ndim == 0 for model in models)


def from_sequence(name: str, operand: Any) -> Any:
    """A list, tuple or range as an array; anything else as it is."""
    if not isinstance(operand, SEQUENCES):
        return operand
    _check_items(name, operand)
    try:
        return np.asarray(operand)
    except ValueError as error:
        raise ValueError(f"{name} is a ragged sequence; its rows must have one length") from error


def _check_items(name: str, items: Any) -> None:
    """NumPy would quietly strip a tensor or a masked array that it met in a list."""
    for kind in set(map(type, items)):
        if issubclass(kind, SEQUENCES):
            for item in items:
                if type(item) is kind:
                    _check_items(name, item)
        elif kind not in ARRAYS and not issubclass(kind, SCALARS):
            found = next(item for item in items if type(item) is kind)
            raise TypeError(f"{name} holds an item of type {type_name(found)}; a sequence must hold real numbers")
