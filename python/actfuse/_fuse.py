"""Users' own kernels."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import update_wrapper
from typing import Any, Self, overload

import numpy as np

from actfuse_kernels.graph import Operation
from actfuse_kernels.lazy import lazy

from ._calls import Array, as_tuple, call
from ._checks import type_name
from ._cuda_source import source_of
from ._dynamo import opaque
from ._tracing import trace
from .arrays import apply
from .arrays.host import from_sequence


class Fused:
    """What `actfuse.fuse` returns. It owns its compiled kernels, which are freed with it."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], stabilize: bool) -> None:
        if not callable(function):
            raise TypeError(f"function is of type {type_name(function)}; fuse needs a Python function")
        self.__name__ = self.__qualname__ = type(function).__name__
        update_wrapper(self, function, updated=())
        self._function, self._stabilize = function, stabilize
        self._signature = _signature_of(function, self.__name__)
        arguments = self._signature.parameters.values()
        self._operands = tuple(a.name for a in arguments if a.kind is not a.KEYWORD_ONLY)
        self._parameters = tuple(a.name for a in arguments if a.kind is a.KEYWORD_ONLY)
        self._defaults = {a.name: a.default for a in arguments if a.kind is a.KEYWORD_ONLY and a.default is not a.empty}

    @lazy
    def _traced(self) -> tuple[Operation, bool]:
        return trace(self._function, self.__name__, self._operands, self._parameters, self._stabilize)

    def _bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        if len(args) == len(self._operands):
            if not keywords and not self._parameters:
                return args, ()
            if (given := self._defaults | keywords).keys() == set(self._parameters):
                return args, tuple([given[name] for name in self._parameters])
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        bound.apply_defaults()
        return bound.args, tuple(bound.kwargs.values())

    def __call__(self, /, *args: Array, out: Array = None, **keywords: Any) -> Array:
        return _forward(self, args, out, keywords)

    def _forward(self, args: tuple[Array, ...], out: Array, keywords: dict[str, Any]) -> Array:
        operation, returns_tuple = self._traced
        operands, parameters = self._bind(args, keywords)
        if not returns_tuple:
            return call(operation, operands, parameters, out)
        count = len(operation.shaped_like)
        return apply(operation, operands, parameters, None if out is None else as_tuple("out", out, count))

    def backward(self, dy: Array, /, *args: Array, out: Array = None, **keywords: Any) -> Array:
        """The gradient of each operand, in one pass: bare for one operand, else a tuple. A mask's is None.

        `dy` is a tuple if the function returns one. The other arguments are those of the forward call.
        """
        return _backward(self, dy, args, out, keywords)

    def _backward(self, dy: Array, args: tuple[Array, ...], out: Array, keywords: dict[str, Any]) -> Array:
        operation, returns_tuple = self._traced
        cotangents = as_tuple("dy", dy, len(operation.shaped_like)) if returns_tuple else (dy,)
        operands, parameters = self._bind(args, keywords)
        operands = tuple(map(from_sequence, self._operands, operands))
        wanted = tuple(index for index, operand in enumerate(operands) if not _is_mask(operand))
        if out is not None:
            given = as_tuple("out", out, len(operands)) if len(operands) > 1 else (out,)
            for index, array in enumerate(given):
                if array is not None and index not in wanted:
                    raise ValueError(f"out[{index}] must be None, since {self._operands[index]} is a mask")
            out = tuple(given[index] for index in wanted)
        results = apply(operation.gradient(wanted), cotangents + operands, parameters, out) if wanted else ()
        gradients = tuple(map(dict(zip(wanted, results, strict=True)).get, range(len(operands))))
        return gradients if len(operands) > 1 else gradients[0]

    def cuda_source(self, dtype: Any) -> str:
        """The CUDA C of the forward kernel for contiguous operands of `dtype`. Its text may change at any time."""
        return source_of(self._traced[0], dtype, {})

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _find(self) is self:
            if self.__module__ != "__main__":
                return str(self.__qualname__)
            # Another process may lack this name, so send the function too. Under this name pickle can find it.
            self._function.__qualname__ = f"{self.__qualname__}.__wrapped__"
        return _restore, (self._function, self._stabilize)

    def __deepcopy__(self, memo: object = None) -> Self:
        """Like any function, it is its own copy. A new one would be traced again, and might read other constants."""
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}{self._signature}>"


# torch.compile sees that a function is opaque only where it is not called as a method.
_forward, _backward = opaque(Fused._forward), opaque(Fused._backward)


def _find(function: Any) -> Any:
    """What has this function's name in its module."""
    with suppress(AttributeError, ImportError, ValueError):
        return pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__.removesuffix('.__wrapped__')}")
    return None


def _restore(function: Callable[..., Any], stabilize: bool) -> Fused:
    """Pickles name this function, so its name and arguments must stay as they are."""
    found = _find(function)
    if isinstance(found, Fused) and (found._function, found._stabilize) == (function, stabilize):
        return found
    return Fused(function, stabilize)


def _signature_of(function: Callable[..., Any], name: str) -> inspect.Signature:
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise TypeError(f"{name} has no signature; wrap it, as in fuse(lambda x: {name}(x))") from None
    arguments = signature.parameters.values()
    if any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in arguments):
        raise TypeError(f"{name} takes *args or **kwargs; a fused function must name each of its arguments")
    if "out" in signature.parameters:
        raise TypeError(f"{name} has an argument named out, which fuse adds itself; rename it, or wrap it in a lambda")
    if all(a.kind is a.KEYWORD_ONLY for a in arguments):
        raise TypeError(f"{name} has no positional argument; a fused function needs at least one operand")
    return signature


def _is_mask(operand: Any) -> bool:
    if isinstance(operand, bool | np.bool_):
        return True
    if type(operand) is np.ndarray:  # a dtype is slow to give its name
        return bool(operand.dtype.kind == "b")
    dtypes = [operand.dtype] if hasattr(type(operand), "dtype") else getattr(operand, "dtypes", [])
    names = [str(dtype) for dtype in (dtypes.values() if isinstance(dtypes, Mapping) else dtypes)]
    return bool(names) and all(name.removeprefix("torch.").startswith("bool") for name in names)


@overload
def fuse(function: Callable[..., Any], /, *, stabilize: bool = True) -> Fused: ...
@overload
def fuse(*, stabilize: bool = True) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, stabilize: bool = True) -> Any:
    """Turn an elementwise Python function into one kernel, for the CPU and the GPU, with a backward pass.

    Positional arguments are operands: arrays or scalars, which broadcast and have gradients. Keyword-only
    arguments are parameters: real scalars on the host. A new value of either compiles nothing. The function
    runs once, at the first call, so anything else that it reads is built in.

    Parameters
    ----------
    function : callable
        It may use arithmetic, integer powers, comparisons, ``& | ~``, `abs`, actfuse's elementwise functions,
        other fused functions, and NumPy's exp, expm1, log, log1p, sqrt, tanh, square, maximum, minimum, clip
        and where. It returns a value, or a tuple of them.
    stabilize : bool
        Whether to compute expressions such as ``log(1 + exp(x))`` by their stable forms.

    Returns
    -------
    callable
        It takes the function's arguments and ``out=``, and has the methods `backward` and `cuda_source`.

    Examples
    --------
    >>> @af.fuse
    ... def block(x, w, b):
    ...     return np.log(1 + np.exp(x * w + b))
    >>> block([-1.0, 1000.0], 2.0, 2.0)
    array([6.93147181e-01, 2.00200000e+03])
    >>> block.backward(1.0, [-1.0, 1000.0], 2.0, 2.0)
    (array([1., 2.]), np.float64(999.5), np.float64(1.5))
    """
    if not isinstance(stabilize, bool):
        raise TypeError(f"stabilize is of type {type_name(stabilize)}; it must be True or False")
    return (lambda function: Fused(function, stabilize)) if function is None else Fused(function, stabilize)
