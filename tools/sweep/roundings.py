"""What each rounding in a float64 graph contributes to its result, to first order.

The graph is run in NumPy, whose long double shows each step's rounding error. A reverse pass then finds how far
each step moves the result. Every array has a row for each window of neighbouring inputs.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from actfuse_kernels.graph import Value
from actfuse_kernels.graph.value import walk

Table = NDArray[Any]
Wide = np.longdouble
IS_WIDE_ENOUGH = bool(np.finfo(Wide).nmant >= 63)


@intrinsic
def _fma_instruction(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda _, builder, __, values: builder.fma(*values)


@numba.vectorize
def _rounded_fma(a: Any, b: Any, c: Any) -> Any:
    """By way of a long double it would round twice, and pick another reduction than the kernel beside a step."""
    return _fma_instruction(a, b, c)


def _fma(a: Table, b: Table, c: Table) -> Table:
    """The factors are cut in halves, whose products are exact, so `c` may cancel them."""
    a_high, b_high = ((factor.astype(np.float64).view(np.int64) & -(1 << 26)).view(np.float64) for factor in (a, b))
    total = (a_high.astype(Wide) * b_high + c) + (a_high * (b - b_high) + (a - a_high) * b)
    return np.where(np.isfinite(total), total, a * b + c)


_ROUNDED: dict[str, Callable[..., Table]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
    "fma": _fma,
}
_EXACT: dict[str, Callable[..., Table]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "xor", "neg", "abs", "lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "select": np.where,
    "rarely": np.where,
    "to_bits": lambda number: number.view(np.int64),
    "from_bits": lambda bits: bits.view(np.float64),
}
_SLOPES: dict[str, Callable[..., Sequence[Any]]] = {
    "add": lambda a, b: (1, 1),
    "sub": lambda a, b: (1, -1),
    "mul": lambda a, b: (b, a),
    "div": lambda a, b: (1 / b, -a / b / b),
    "sqrt": lambda a: (0.5 / np.sqrt(a),),
    "fma": lambda a, b, c: (b, a, 1),
    "neg": lambda a: (-1,),
    "abs": lambda a: (np.sign(a),),
    **dict.fromkeys(("select", "rarely"), lambda mask, yes, no: (0, mask, 1 - mask)),
}


class Run:
    """A graph's values and rounding errors at `x`. Slopes are taken at each window's first input."""

    @np.errstate(all="ignore")
    def __init__(self, output: Value, x: Table, parameters: Sequence[float]) -> None:
        if not IS_WIDE_ENOUGH:
            raise RuntimeError("float64 roundings can be measured only where NumPy's long double is wider than float64")
        self._output, self._shape = output, x.shape
        self._values: dict[Value, Table] = {}
        self._errors: dict[Value, Table] = {}
        for node in walk([output]):
            args = [self._values[arg] for arg in node.args]
            if node.op in ("input", "parameter"):
                value = x if node.op == "input" else np.full((1, 1), float(parameters[node.data]))
            elif node.op == "const":
                bits = np.full((1, 1), node.data, np.uint64)
                value = bits != 0 if node.kind == "bool" else bits.view(f"{node.kind}64")
            elif node.kind == "float" and node.op in _ROUNDED:
                unrounded = _ROUNDED[node.op](*(arg.astype(Wide) for arg in args))
                value = _rounded_fma(*args) if node.op == "fma" else _ROUNDED[node.op](*args)
                self._errors[node] = value - unrounded
            else:
                value = _EXACT[node.op](*args, *[node.data] * (node.op in ("shl", "shr")))
            self._values[node] = value

    @property
    def result(self) -> Table:
        return np.broadcast_to(self._values[self._output], self._shape)

    @np.errstate(all="ignore")
    def contributions(self, unit: Table) -> Table:
        """By window, rounding and input: the change in the result, in each window's `unit`."""
        slopes = {self._output: 1 / unit.astype(Wide)[:, None]}
        read_as_bits = {node.args[0] for node in self._values if node.op == "to_bits"}
        terms = [np.zeros(self._shape)]
        for node in (node for node in reversed(self._values) if node in slopes):
            slope = slopes[node]
            if node in read_as_bits:  # rounding to a whole number picks a reduction, and is no error
                slope = np.where(self._varies(node), slope, 0)
            if node in self._errors:
                terms.append(_times(slope, self._errors[node]).astype(np.float64))
            for source, own in self._sources(node):
                slopes[source] = slopes.get(source, 0) + _times(slope, own)
        return np.stack(np.broadcast_arrays(*terms), axis=1)

    def _sources(self, node: Value) -> Iterator[tuple[Value, Any]]:
        """The floats that `node` is made from, and its slope in each."""
        if node.op in _SLOPES:
            slopes = _SLOPES[node.op](*map(self._first, node.args))
            yield from ((arg, slope) for arg, slope in zip(node.args, slopes, strict=True) if arg.kind == "float")
        elif node.op == "from_bits":  # integer steps that keep a float's fraction only scale it
            unexplained = self._varies(node)
            steps = walk(node.args, lambda step: step.args if step.kind == "int" else ())
            for source in (step for step in steps if step.kind == "float"):
                before, after = np.broadcast_arrays(self._values[source], self._values[node])
                keeps_fraction = ~((before.view(np.int64) ^ after.view(np.int64)) << 12).any(axis=1, keepdims=True)
                factor = np.fmax.reduce(after.astype(Wide) / before, axis=1, keepdims=True)  # some may be 0/0
                yield source, np.where(keeps_fraction & unexplained, factor, 0)
                unexplained = unexplained & ~keeps_fraction

    def _first(self, node: Value) -> Table:
        return self._values[node][:, :1].astype(Wide)

    def _varies(self, node: Value) -> Table:
        values = self._values[node]
        return np.asarray((values != values[:, :1]).any(axis=1, keepdims=True))


def _times(a: Any, b: Any) -> Table:
    """A branch that is not taken may hold NaN."""
    return np.where((a == 0) | (b == 0), 0, a * b)
