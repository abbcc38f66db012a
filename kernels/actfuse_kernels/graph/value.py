"""The graph's nodes. Arithmetic on a `Value` records an operation; it computes nothing.

Each operation is defined exactly by IEEE 754 or by integer arithmetic, which is why all back ends agree:

    float   add sub mul div sqrt fma neg abs from_bits
    bool    lt le eq ne (only `ne` holds for NaN), and or not
    int     add sub and or xor, shl and shr (by `data` places; shr keeps the sign), to_bits
    any     select, rarely; const (`data` is the bit pattern); input and parameter (`data` is the index)

An `apply` node stands for a whole function until it is lowered, so that it can be differentiated as one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any, ClassVar, Literal, NoReturn, TypeAlias

from .formats import Format
from .interning import Interned

Kind: TypeAlias = Literal["float", "int", "bool"]
Operand: TypeAlias = "Value | float | Fraction"

_COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}


class Value:
    """A node. Equal expressions are one object, so common subexpressions merge by themselves."""

    __slots__ = ("__weakref__", "args", "data", "format", "kind", "op")
    _known: ClassVar[Interned[Value]] = Interned()

    op: str
    kind: Kind
    format: Format
    args: tuple[Value, ...]
    data: Any

    def __new__(cls, op: str, kind: Kind, format: Format, args: tuple[Value, ...] = (), data: Hashable = None) -> Value:
        node = super().__new__(cls)
        node.op, node.kind, node.format, node.args, node.data = op, kind, format, args, data
        # Keyed by ids, so that the table keeps no node alive; a living node keeps its arguments' ids taken.
        return cls._known.setdefault((op, kind, format, tuple(map(id, args)), data), node)

    def with_args(self, args: Iterable[Value]) -> Value:
        return Value(self.op, self.kind, self.format, tuple(args), self.data)

    def like(self, other: Operand) -> Value:
        """`other` as a node: a number becomes a constant of this node's type."""
        if isinstance(other, Value):
            return other
        if self.kind == "int":
            return Value("const", "int", self.format, data=int(other) % (1 << self.format.width))
        return constant(other, self.format)

    @property
    def literal(self) -> float | None:
        """The number, if this is a float constant."""
        return self.format.number(self.data) if self.op == "const" and self.kind == "float" else None

    def _combine(self, op: str, other: Operand) -> Value:
        other = self.like(other)
        neutral = {"mul": 1, "div": 1, "sub": 0}.get(op)
        if neutral is not None and other is self.like(neutral):
            return self
        if op == "mul" and self is self.like(1):
            return other
        return Value(op, self.kind, self.format, (self, other))

    def _compare(self, op: str, other: Operand) -> Value:
        other = self.like(other)
        if self.literal is not None and other.literal is not None:
            return Value("const", "bool", self.format, data=int(_COMPARISONS[op](self.literal, other.literal)))
        return Value(op, "bool", self.format, (self, other))

    def __add__(self, other: Operand) -> Value:
        return self._combine("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._combine("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._combine("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._combine("div", other)

    def __and__(self, other: Operand) -> Value:
        return self._combine("and", other)

    def __or__(self, other: Operand) -> Value:
        return self._combine("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._combine("xor", other)

    def __radd__(self, other: float | Fraction) -> Value:
        return self + other

    def __rsub__(self, other: float | Fraction) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: float | Fraction) -> Value:
        return self * other

    def __rtruediv__(self, other: float | Fraction) -> Value:
        return self.like(other) / self

    def __lshift__(self, places: int) -> Value:
        return Value("shl", "int", self.format, (self,), places)

    def __rshift__(self, places: int) -> Value:
        return Value("shr", "int", self.format, (self,), places)

    def __neg__(self) -> Value:
        if self.op == "const":
            return Value("const", "float", self.format, data=self.data ^ 1 << (self.format.width - 1))
        return self.args[0] if self.op == "neg" else Value("neg", "float", self.format, (self,))

    def __abs__(self) -> Value:
        return abs(self.args[0]) if self.op in ("neg", "abs") else Value("abs", "float", self.format, (self,))

    def __invert__(self) -> Value:
        return Value("not", "bool", self.format, (self,))

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Value:
        return self._compare("eq", other)

    def differs(self, other: Operand) -> Value:
        return self._compare("ne", other)

    def __bool__(self) -> NoReturn:
        raise TypeError("a node has no truth value: use where()")


def constant(number: float | Fraction, format: Format) -> Value:
    return Value("const", "float", format, data=format.bits(number))


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """a·b + c, rounded once."""
    return Value("fma", "float", a.format, (a, a.like(b), a.like(c)))


def sqrt(x: Value) -> Value:
    return Value("sqrt", "float", x.format, (x,))


def to_bits(x: Value) -> Value:
    return Value("to_bits", "int", x.format, (x,))


def from_bits(bits: Value) -> Value:
    return Value("from_bits", "float", bits.format, (bits,))


def where(mask: Value, yes: Operand, no: Operand) -> Value:
    return _choose("select", mask, yes, no)


def rarely(mask: Value, yes: Operand, no: Operand) -> Value:
    """`where`, with the hint that `mask` seldom holds: `yes` is computed only if some lane needs it."""
    return _choose("rarely", mask, yes, no)


def _choose(op: str, mask: Value, yes: Operand, no: Operand) -> Value:
    yes, no = mask.like(yes), mask.like(no)
    if mask.op == "const":
        return yes if mask.data else no
    return Value(op, yes.kind, yes.format, (mask, yes, no))


def walk(
    roots: Iterable[Value],
    needs: Callable[[Value], Iterable[Value]] = lambda node: node.args,
    known: Container[Value] = (),
) -> Iterator[Value]:
    """Every node under `roots` that is not `known`, each after those it needs. Any depth works."""
    seen: set[Value] = set()
    stack: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(roots))]
    while stack:
        parent, children = stack[-1]
        child = next((node for node in children if node not in seen and node not in known), None)
        if child is not None:
            seen.add(child)
            stack.append((child, iter(needs(child))))
        else:
            stack.pop()
            if parent is not None:
                yield parent


def transform(
    roots: Iterable[Value], change: Callable[[Value], Value], rebuilt: dict[Value, Value] | None = None
) -> tuple[Value, ...]:
    """Rebuild a graph from its leaves up, passing each node through `change`. `rebuilt` holds those done."""
    roots = tuple(roots)
    rebuilt = {} if rebuilt is None else rebuilt
    for node in walk(roots, known=rebuilt):
        rebuilt[node] = change(node.with_args(rebuilt[arg] for arg in node.args))
    return tuple(rebuilt[root] for root in roots)
