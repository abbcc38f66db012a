"""Functions of whole rows: graphs with reductions in them, and their cutting into passes.

Seven more operations appear here. `row_max` and the `SUMS` give one value a row. The maximum starts from −inf and is
never NaN; in a row that holds NaN it may be any of the other elements, or −inf. A sum is as good as rounded once.
A quick sum may add up to four terms at a time in the compute type, and so round three times more. A whole sum's terms
are one power of two times integers up to 2^13 (2^40 in float64), so that thousands add up there without rounding.
A rest is a sum, quick or not, that leaves out one largest term, and so loses nothing beside it. No term is negative.
`carry` is its argument, marked as worth storing between passes rather than computing again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce

from numpy.lib.array_utils import normalize_axis_tuple

from .operation import Operation
from .parameter import Parameter
from .program import Program, Step, schedule
from .value import Value, transform, walk

RESTS = ("row_rest", "row_quick_rest")
SUMS = ("row_sum", "row_quick_sum", "row_whole_sum", *RESTS)
REDUCTIONS = ("row_max", *SUMS)


def row_max(x: Value) -> Value:
    return Value("row_max", "float", x.format, (x,))


def row_sum(x: Value) -> Value:
    return Value("row_sum", "float", x.format, (x,))


def row_quick_sum(x: Value) -> Value:
    return Value("row_quick_sum", "float", x.format, (x,))


def row_whole_sum(x: Value) -> Value:
    return Value("row_whole_sum", "float", x.format, (x,))


def row_rest(x: Value) -> Value:
    return Value("row_rest", "float", x.format, (x,))


def row_quick_rest(x: Value) -> Value:
    return Value("row_quick_rest", "float", x.format, (x,))


def carry(x: Value) -> Value:
    return Value("carry", "float", x.format, (x,))


@dataclass(frozen=True)
class Stage:
    """One pass along a row. The last has `outputs`; each other one has `reductions`."""

    row_steps: tuple[Step, ...]
    """What is the same all along the row, from the parameters and the earlier stages' reductions."""
    row_results: tuple[Value, ...]
    """Those of the row's values that `steps` read."""
    steps: tuple[Step, ...]
    """What is computed for each element: the reductions' arguments, or the outputs."""
    reductions: tuple[Value, ...]
    outputs: tuple[Value, ...]
    saves: Value | None
    """A result of `steps` to store for each element."""
    restores: Value | None
    """What an earlier stage stored, if `steps` need it."""
    doubt: Value | None = None
    """A mask, from this stage's reductions, of the rows for which a `gamble` fails."""

    @property
    def touches_output(self) -> bool:
        """Whether this stage writes results, or keeps the carried value in their place."""
        return bool(self.outputs) or self.saves is not None or self.restores is not None

    @property
    def inputs(self) -> list[int]:
        """The inputs that this stage reads."""
        return sorted({step.value.data for step in self.steps if step.value.op == "input"})


def carries(passes: Iterable[Stage]) -> bool:
    """Whether one of these stores a value for a later stage."""
    return any(stage.saves is not None for stage in passes)


def stages(program: Program, *, carrying: bool = False) -> tuple[Stage, ...]:
    """The passes that compute a row program. Unless `carrying`, nothing is stored between them."""
    marked = [node.args[0] for node in walk(program.outputs) if node.op == "carry"]
    rebuilt: dict[Value, Value] = {}
    outputs = transform(program.outputs, lambda node: node.args[0] if node.op == "carry" else node, rebuilt)
    carried = rebuilt[marked[0]] if carrying and marked else None

    depth: dict[Value, int] = {}
    for node in walk(outputs):
        depth[node] = max((depth[arg] for arg in node.args), default=0) + (node.op in REDUCTIONS)
    last = max(depth.values())

    result: list[Stage] = []
    for level in range(last + 1):
        reductions = tuple(node for node in depth if node.op in REDUCTIONS and depth[node] == level + 1)
        result.append(_stage(reductions, () if reductions else outputs, carried, stored=carries(result)))
    return tuple(result)


def _stage(reductions: tuple[Value, ...], outputs: tuple[Value, ...], carried: Value | None, *, stored: bool) -> Stage:
    roots = [node.args[0] for node in reductions] or list(outputs)
    varying: set[Value] = set()
    for node in walk(roots):
        if node.op == "input" or (node.op not in REDUCTIONS and varying.intersection(node.args)):
            varying.add(node)
    known = [carried] if stored and carried is not None else []
    needed = list(walk(roots, lambda node: node.args if node in varying and node not in known else ()))
    uniform = [node for node in needed if node not in varying]
    steps = schedule(roots, [*uniform, *known])
    row_steps = schedule(uniform, [node for node in walk(roots) if node.op in REDUCTIONS])
    saves = carried if reductions and any(step.value is carried for step in steps) else None
    restores = carried if stored and carried in needed else None
    return Stage(row_steps, tuple(uniform), steps, reductions, outputs, saves, restores)


def gamble(first: Stage, second: Stage) -> Stage | None:
    """Both stages in one pass, if the second needs the first only in `rarely` nodes that hold for a whole row.

    It assumes the usual case. If its `doubt` holds for no row, it has done just what they do. Otherwise the
    first's results stand, and the second must be run.
    """
    guesses = [step.value for step in second.row_steps if step.value.op == "rarely"]
    rebuilt = {node: node.args[2] for node in guesses}
    reductions = transform(second.reductions, _folded, rebuilt)
    if not (guesses and reductions) or any(node in first.reductions for node in walk(reductions)):
        return None
    carried = None if second.saves is None else rebuilt[second.saves]
    both = _stage(first.reductions + reductions, (), carried, stored=False)
    return replace(both, doubt=reduce(operator.or_, dict.fromkeys(node.args[0] for node in guesses)))


def _folded(node: Value) -> Value:
    """Python's floats round a sum or a product as float32 and float64 do, once they are rounded to it."""
    if node.kind != "float" or node.op not in ("add", "sub", "mul"):
        return node
    apply, (a, b) = getattr(operator, node.op), node.args
    return node.like(apply(a, b) if a.literal is None or b.literal is None else apply(a.literal, b.literal))


@dataclass(frozen=True)
class Rows:
    """Which axes make a row, and what becomes of them."""

    axis: tuple[int, ...] | None
    reduces: bool
    """Whether the function gives one value a row. Its backward pass then takes one a row."""
    keepdims: bool

    def axes(self, rank: int) -> tuple[int, ...]:
        """Raises ValueError for an axis that is repeated or out of range."""
        return tuple(range(rank)) if self.axis is None else tuple(sorted(normalize_axis_tuple(self.axis, rank, "axis")))

    def result_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        axes = self.axes(len(shape))
        if not self.reduces:
            return shape
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if self.keepdims or axis not in axes)


@dataclass(frozen=True, eq=False, kw_only=True)
class RowOperation(Operation):
    """Its operands are x and perhaps a mask; in a backward pass, dy comes first."""

    rows: Rows
    backward: RowOperation | None = field(default=None, repr=False)
    masked: RowOperation | None = field(default=None, repr=False)
    """The same with a mask as its last operand, if this one has none."""

    def gradient(self, wanted: tuple[int, ...] | None = None) -> Operation:
        """The gradient of x alone, since a mask has none."""
        if self.backward is None:
            raise NotImplementedError(f"{self.name} has no fused gradient")
        return self.backward


SCALE = Parameter("scale", 1.0, "above 0")
Body = Callable[..., Value]


class RowFunction:
    """`value(x, keep, scale)` and `backward(dy, x, keep, scale)`, where `keep` is a bool node."""

    def __init__(self, value: Body, backward: Body, *, reduces: bool = False) -> None:
        self.name, self.reduces = value.__name__, reduces
        self._templates = {
            masked: self._template(value, masked, backward=self._template(backward, masked)) for masked in (False, True)
        }
        self.operation = lru_cache(maxsize=64)(self._operation)

    def _template(self, body: Body, masked: bool, backward: RowOperation | None = None) -> RowOperation:
        def trace(*nodes: Value) -> list[Value]:
            *operands, scale = nodes
            keep = operands.pop().differs(0) if masked else scale.like(1).differs(0)
            return [body(*operands, keep, scale)]

        operands, rows = ("x", "where")[: 1 + masked], Rows(None, self.reduces, False)
        if backward is not None:
            return RowOperation(self.name, operands, (SCALE,), trace, rows=rows, backward=backward)
        return RowOperation(f"{self.name}.backward", ("dy", *operands), (SCALE,), trace, (1,), 1, rows=rows)

    def _operation(self, axis: tuple[int, ...] | None, keepdims: bool, masked: bool) -> RowOperation:
        """Operations for different axes share their programs, and so their compiled code."""
        template, rows = self._templates[masked], Rows(axis, self.reduces, keepdims)
        assert template.backward is not None
        twin = None if masked else self.operation(axis, keepdims, True)
        backward = replace(template.backward, rows=rows, masked=twin and twin.backward)
        return replace(template, rows=rows, backward=backward, masked=twin)
