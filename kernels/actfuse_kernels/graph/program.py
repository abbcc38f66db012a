"""A lowered graph in running order: all that a back end is given."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from ..lazy import lazy
from .formats import FLOAT64, Format
from .value import Kind, Value, transform, walk


@dataclass(frozen=True)
class Step:
    """Compute `value`. For a `rarely` node, `rare` computes its second argument, only when that is needed.

    What `rare` computes is out of scope after the step; a later step that needs it computes it again.
    """

    value: Value
    rare: tuple[Step, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    """Outputs, as exact operations on the `input` and `parameter` nodes."""

    format: Format
    input_count: int
    parameter_count: int
    outputs: tuple[Value, ...]

    @lazy
    def steps(self) -> tuple[Step, ...]:
        return schedule(self.outputs)

    @lazy
    def products(self) -> dict[Hashable, Any]:
        """What the back ends have made of it, kept for as long as it lives."""
        return {}

    @property
    def listing(self) -> tuple[list[tuple[str, Kind, list[int], Any]], list[int]]:
        """The graph as plain data: each node, with its arguments by number, and the numbers of the outputs."""
        order = {node: index for index, node in enumerate(walk(self.outputs))}
        nodes = [(node.op, node.kind, [order[arg] for arg in node.args], node.data) for node in order]
        return nodes, [order[output] for output in self.outputs]

    @lazy
    def fingerprint(self) -> str:
        """A digest that changes whenever the computed bits could."""
        text = repr((self.format.name, *self.listing))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @lazy
    def thresholds(self) -> tuple[float, ...]:
        """The finite constants that the program compares against."""
        compared = (arg.literal for node in walk(self.outputs) if node.kind == "bool" for arg in node.args)
        return tuple(sorted({number for number in compared if number is not None and math.isfinite(number)}))


IDENTITY = Program(FLOAT64, 1, 0, (Value("input", "float", FLOAT64, data=0),))
"""Converts, copies or fills, by the layouts that it is given."""


def lower(roots: Iterable[Value]) -> tuple[Value, ...]:
    """Replace each `apply` node by its function's body."""

    def expand(node: Value) -> Value:
        if node.op != "apply":
            return node
        return transform([node.data.body(*node.args)], expand, {arg: arg for arg in node.args})[0]

    return transform(roots, expand)


def schedule(roots: Iterable[Value], known: Iterable[Value] = ()) -> tuple[Step, ...]:
    """The steps that compute `roots` from the `known` nodes."""
    return _schedule(roots, set(known))


def _schedule(roots: Iterable[Value], in_scope: set[Value]) -> tuple[Step, ...]:
    steps = []
    for node in walk(roots, _always_needs, in_scope):
        steps.append(Step(node, _schedule(node.args[1:2], in_scope) if node.op == "rarely" else ()))
        in_scope.add(node)
    in_scope.difference_update(step.value for step in steps)
    return tuple(steps)


def _always_needs(node: Value) -> tuple[Value, ...]:
    return node.args[::2] if node.op == "rarely" else node.args
