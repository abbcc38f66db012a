"""The public functions of whole rows."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from actfuse_kernels.formulas import rows as formulas
from actfuse_kernels.graph import Operation
from actfuse_kernels.graph.rows import RowFunction

from ._calls import Array, Function, P, attach, call, source_method
from ._checks import read_axis, type_name
from ._dynamo import opaque

Axis = int | tuple[int, ...] | None


def _read_axes(axis: Any) -> tuple[int, ...] | None:
    axes = axis if isinstance(axis, tuple) else (axis,)
    return None if axis is None else tuple(read_axis(one, "an integer, a tuple of them, or None") for one in axes)


def _bind(
    formula: RowFunction, x: Array, axis: Axis, where: Array, keepdims: Any
) -> tuple[Operation, tuple[Array, ...]]:
    if not isinstance(keepdims, (bool, np.bool_)):
        raise TypeError(f"keepdims is of type {type_name(keepdims)}; it must be True or False")
    row = (axis,) if type(axis) is int else _read_axes(axis)
    if isinstance(where, bool):
        where = np.bool_(where)
    return formula.operation(row, bool(keepdims), where is not None), (x,) if where is None else (x, where)


@opaque
def _forward(
    formula: RowFunction, x: Array, scale: float, where: Array, out: Array, *, axis: Axis, keepdims: bool = False
) -> Array:
    return call(*_bind(formula, x, axis, where, keepdims), (scale,), out)


def _row_function(formula: RowFunction) -> Callable[[Callable[P, Array]], Function[P]]:
    def decorate(function: Callable[P, Array]) -> Function[P]:
        def backward(
            dy: Array,
            x: Array,
            *,
            axis: Axis = -1,
            scale: float = 1.0,
            where: Array = None,
            out: Array = None,
            **more: Any,
        ) -> Array:
            """The gradient of `x`, from the input itself. It takes the forward call's arguments."""
            keepdims = more.pop("keepdims", False) if formula.reduces else False
            if more:
                raise TypeError(f"{backward.__qualname__}() got an unexpected keyword argument {next(iter(more))!r}")
            operation, operands = _bind(formula, x, axis, where, keepdims)
            return call(operation.gradient(), (dy, *operands), (scale,), out)

        attach(function, backward, source_method(lambda _: formula.operation((-1,), False, False)))
        return cast(Function[P], function)

    return decorate


@_row_function(formulas.SOFTMAX)
def softmax(x: Array, *, axis: Axis = -1, scale: float = 1.0, where: Array = None, out: Array = None) -> Array:
    """exp(scale·x), divided by its sum along `axis`.

    Parameters
    ----------
    x : array
    axis : int, tuple of int or None
        The axes that make a row; None is the whole array.
    scale : float
        Above 0. It is applied after the maximum is subtracted, so large logits lose nothing.
    where : array of bool, optional
        It broadcasts to `x`. Entries where it is False are left out, even NaNs, and give 0.
    out : array, optional

    See Also
    --------
    log_softmax, logsumexp

    Examples
    --------
    >>> af.softmax([1000.0, 1001.0, np.nan], where=[True, True, False])
    array([0.26894142, 0.73105858, 0.        ])
    """
    return _forward(formulas.SOFTMAX, x, scale, where, out, axis=axis)


@_row_function(formulas.LOG_SOFTMAX)
def log_softmax(x: Array, *, axis: Axis = -1, scale: float = 1.0, where: Array = None, out: Array = None) -> Array:
    """The logarithm of `softmax`, whose arguments it takes. Entries that are left out give −inf.

    Examples
    --------
    >>> af.log_softmax([0.0, -40.0])
    array([-4.24835426e-18, -4.00000000e+01])
    """
    return _forward(formulas.LOG_SOFTMAX, x, scale, where, out, axis=axis)


@_row_function(formulas.LOGSUMEXP)
def logsumexp(
    x: Array, *, axis: Axis = -1, scale: float = 1.0, where: Array = None, keepdims: bool = False, out: Array = None
) -> Array:
    """log Σ exp(scale·x) along `axis`. It takes the arguments of `softmax`, and is −inf for an empty row.

    Parameters
    ----------
    keepdims : bool
        Whether the summed axes stay, with length 1.

    Examples
    --------
    >>> af.logsumexp([[1000.0, 1000.0], [0.0, -np.inf]])
    array([1000.69314718,    0.        ])
    """
    return _forward(formulas.LOGSUMEXP, x, scale, where, out, axis=axis, keepdims=keepdims)
