"""The stand-ins that a fused function is called with, to record what it does."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from actfuse_kernels.formulas import primitives
from actfuse_kernels.formulas.logistic import tanh
from actfuse_kernels.graph import FLOAT64, Operation, Parameter, Value, constant, where
from actfuse_kernels.graph.rows import RowOperation
from actfuse_kernels.graph.value import walk

from .._checks import as_float, read_parameters, type_name

MAX_OPERATIONS = 2048


@dataclass(frozen=True)
class Checked:
    """Marks a node as one of an inner function's parameters, which are checked whenever the outer one is called."""

    parameters: tuple[Parameter, ...]
    index: int

    def body(self, *values: Value) -> Value:
        return values[self.index]


class Update(NamedTuple):
    """One `+=` or its kin, and where it was written."""

    old: Value
    new: Value
    file: str
    line: int


class Ledger:
    """What one trace has done. Its operations are counted so that a runaway loop is stopped at once."""

    def __init__(self) -> None:
        self.used = 0
        self.bypassed: set[Update] = set()
        """The updates whose old value was read afterwards, under another name."""

    def spend(self, count: int = 1) -> None:
        self.used += count
        if self.used > MAX_OPERATIONS:
            raise ValueError(f"a fused function may have at most {MAX_OPERATIONS} operations; split it into several")


def number(operand: Any) -> Value:
    """An operand as a float node. A truth value counts as 0 or 1."""
    if isinstance(operand, Traced):
        return where(operand.read(), 1, 0) if operand.is_truth else operand.read()
    if (type(operand) is np.ndarray or isinstance(operand, np.generic)) and operand.ndim == 0:
        operand = operand.item()
    if isinstance(operand, numbers.Real):
        return constant(as_float("a constant", operand), FLOAT64)
    raise TypeError(
        f"a fused function used a value of type {type_name(operand)}; only real scalars may be built in. "
        "Pass an array as a positional argument"
    )


def truth(operand: Any) -> Value:
    """An operand as a bool node. A number is true unless it is 0."""
    return operand.read() if isinstance(operand, Traced) and operand.is_truth else number(operand).differs(0)


def _logical(operand: Any) -> Value:
    if not isinstance(operand, Traced | bool | np.bool_):
        raise TypeError(f"in a fused function & and | join truth values, not the bits of {operand!r}; compare first")
    return truth(operand)


def _power(base: Any, exponent: Any) -> Value:
    count = number(exponent).literal
    if count is None or not count.is_integer():
        raise TypeError("a fused function's powers must be fixed integers; write np.sqrt(x) or np.exp(y * np.log(x))")
    return primitives.power(number(base), int(count))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    low = next(bound for bound in (a_min, min, -np.inf) if bound is not None)
    high = next(bound for bound in (a_max, max, np.inf) if bound is not None)
    return primitives.clip(number(a), number(low), number(high))


def _on(convert: Callable[[Any], Value], function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: function(*map(convert, operands))


_ARITHMETIC: dict[Any, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.absolute: primitives.absolute,
    np.exp: primitives.exp,
    np.expm1: primitives.expm1,
    np.log: primitives.log,
    np.log1p: primitives.log1p,
    np.sqrt: primitives.sqrt,
    np.tanh: tanh,
    np.maximum: primitives.maximum,
    np.minimum: primitives.minimum,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: Value.equals,
    np.not_equal: Value.differs,
}
_LOGIC: dict[Any, Callable[..., Value]] = {
    **dict.fromkeys((np.bitwise_and, np.logical_and), operator.and_),
    **dict.fromkeys((np.bitwise_or, np.logical_or), operator.or_),
    **dict.fromkeys((np.invert, np.logical_not), operator.invert),
}
_NUMPY: dict[Any, Callable[..., Value]] = {
    **{name: _on(number, function) for name, function in _ARITHMETIC.items()},
    **{name: _on(_logical, function) for name, function in _LOGIC.items()},
    np.power: _power,
    np.clip: _clip,
    np.where: lambda condition, x, y: where(truth(condition), number(x), number(y)),
}
_BOUNDS = {"a_min", "a_max", "min", "max"}
_SUPPORTED = (
    "write it with + - * / **, comparisons, & | ~, abs, actfuse's elementwise functions, and NumPy's "
    "exp, expm1, log, log1p, sqrt, tanh, square, maximum, minimum, clip and where"
)


def _augmented(function: Callable[[Any, Any], Traced]) -> Callable[[Traced, Any], Any]:
    """`y += x` means `y = y + x`: only the call knows whether y is an array, which NumPy would change in place."""

    def update(self: Traced, other: Any) -> Traced:
        result, caller = function(self, other), sys._getframe(1)
        self._updates += (Update(self._node, result._node, caller.f_code.co_filename, caller.f_lineno),)
        return result

    return update


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """One element of an operand, or a parameter, or something computed from them."""

    __slots__ = ("_node", "_updates", "ledger")

    def __init__(self, node: Value, ledger: Ledger) -> None:
        self._node, self.ledger = node, ledger
        self._updates: tuple[Update, ...] = ()

    @property
    def is_truth(self) -> bool:
        return self._node.kind == "bool"

    def read(self) -> Value:
        self.ledger.bypassed.update(self._updates)
        return self._node

    def _record(self, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Traced:
        if function not in _NUMPY or keywords.keys() - (_BOUNDS if function is np.clip else set()):
            spelled = f"{function.__name__}({', '.join(f'{name}=' for name in keywords)})"
            raise TypeError(f"a fused function cannot use {spelled}; {_SUPPORTED}")
        if function is np.clip and len(args) > 3:
            raise TypeError("a fused function cannot give np.clip an out argument")
        if function is np.where and len(args) != 3:
            raise TypeError("a fused function needs all three arguments of np.where(condition, a, b)")
        self.ledger.spend()
        return Traced(_NUMPY[function](*args, **keywords), self.ledger)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Traced:
        return self._record(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Traced:
        return self._record(function, args, keywords)

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"a fused function cannot use PyTorch's {function.__name__}(); {_SUPPORTED}")

    __iadd__, __isub__, __imul__ = _augmented(operator.add), _augmented(operator.sub), _augmented(operator.mul)
    __itruediv__, __ipow__ = _augmented(operator.truediv), _augmented(operator.pow)
    __iand__, __ior__ = _augmented(operator.and_), _augmented(operator.or_)

    def __repr__(self) -> str:
        return "<a number from a fused function's arguments, not a constant>"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a fused function cannot branch on its arguments; write np.where(condition, a, b) for `if`, "
            "& | ~ for `and`, `or` and `not`, and np.maximum or np.minimum for max and min"
        )

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"a fused function's argument is one element, with no value or shape yet; {_SUPPORTED}")

    __float__ = __int__ = __index__ = __round__ = __len__ = __getitem__ = __setitem__ = __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a fused function's argument is one element, and has no .{name}; {_SUPPORTED}")


def apply(
    operation: Operation, operands: tuple[Any, ...], parameters: tuple[Any, ...], out: tuple[Any, ...] | None
) -> tuple[Traced, ...]:
    if out is not None:
        raise TypeError(f"{operation.name} cannot take out= inside a fused function; give it to the fused function")
    may_sum = operation.cotangent_count > 0 and len(operation.operands) - operation.cotangent_count > 1
    if may_sum or isinstance(operation, RowOperation):
        raise TypeError(f"{operation.name} is not elementwise, so a fused function cannot use it; call it separately")
    ledger = next(operand.ledger for operand in operands + parameters if isinstance(operand, Traced))
    ledger.spend()
    results = operation.trace(*map(number, operands), *_parameter_nodes(operation.parameters, parameters))
    return tuple(Traced(result, ledger) for result in results)


def _parameter_nodes(parameters: tuple[Parameter, ...], values: tuple[Any, ...]) -> list[Value]:
    nodes = []
    for parameter, value in zip(parameters, values, strict=True):
        if not isinstance(value, Traced):
            (value,) = read_parameters([parameter], [value])
        nodes.append(number(value))
        if any(node.op == "input" for node in walk(nodes[-1:])):
            raise TypeError(
                f"{parameter.name} depends on an operand, but it is a parameter; "
                "make that argument of the fused function keyword-only"
            )
    if all(node.literal is not None and node.literal == p.default for node, p in zip(nodes, parameters, strict=True)):
        return nodes
    return [Value("apply", "float", FLOAT64, tuple(nodes), Checked(parameters, k)) for k in range(len(nodes))]
