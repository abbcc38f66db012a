"""A program's usual path, cut into phases."""

from collections.abc import Collection, Container, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..graph import Program, Value
from ..graph.value import transform, walk
from ..lazy import lazy

_CYCLES = {"sqrt": 18, "div": 13, "fma": 4, "mul": 3, "add": 3, "sub": 3, "select": 2, "shl": 2, "shr": 2}
"""Typical latencies. Other operations count as 1."""
_CYCLES_PER_VALUE = 4
"""How far a cut is moved to hand on one value fewer."""
_FOLDED = ("neg", "to_bits", "from_bits")


class Phase(NamedTuple):
    results: tuple[Value, ...]
    """All that later phases need, whichever phase computed it. The last phase has the outputs."""
    rare_cases: tuple[Value, ...]
    """The masks that can first be tested here. If one holds, the results are void."""
    queued: bool = False
    """Whether the results wait some steps in memory, rather than one step in registers."""


class Cuts(NamedTuple):
    ends: tuple[int, ...]
    """For each phase but the last, how many of the path's nodes are done. An empty phase delays the next."""
    queued: int | None = None
    """The phase whose results wait in memory."""


class UsualPath:
    """What a program computes when no lane takes a rare case.

    `varying` are the leaves that differ between lanes. Any phase can read those that are `reloaded` for itself.
    """

    def __init__(self, program: Program, varying: Iterable[Value], reloaded: Container[Value]) -> None:
        usual: dict[Value, Value] = {}
        self._outputs = transform(program.outputs, lambda node: node.args[2] if node.op == "rarely" else node, usual)
        self._masks = dict.fromkeys(usual[step.value.args[0]] for step in program.steps if step.value.op == "rarely")
        self._work = [
            node
            for node in _dependents(self._outputs, varying)
            # A comparison or a cast becomes part of the instruction that uses it, so each phase makes its own.
            if node.kind != "bool" and node.op not in _FOLDED and node not in reloaded
        ]
        self._elapsed = [0, *accumulate(_CYCLES.get(node.op, 1) for node in self._work)]
        self.cycles, self.length = self._elapsed[-1], len(self._work)

    @property
    def fingerprint(self) -> str:
        """Paths that share it can share their cuts."""
        return Program(self._outputs[0].format, 0, 0, (*self._work, *self._masks, *self._outputs)).fingerprint

    def even_cuts(self, count: int) -> Cuts:
        """For `count` phases that take about equally long and hand on few values."""
        return Cuts(tuple(self._cut_near(self.cycles * index / count) for index in range(1, count)))

    def cut(self, cuts: Cuts) -> list[Phase]:
        done = [set(self._work[:end]) for end in (*cuts.ends, self.length)]
        testable = {
            mask: next(index for index, nodes in enumerate(done) if nodes.issuperset(_reads([mask], done[-1])))
            for mask in self._masks
        }
        phases, results = [], self._outputs
        for index in reversed(range(len(done))):
            cases = tuple(mask for mask, first in testable.items() if first == index)
            phases.append(Phase(results, cases, index == cuts.queued))
            results = _reads([*results, *cases], done[index - 1] if index else ())
        return phases[::-1]

    def _cut_near(self, time: float) -> int:
        costs = [abs(elapsed - time) + toll for elapsed, toll in zip(self._elapsed, self._tolls, strict=True)]
        return costs.index(min(costs))

    @lazy
    def _tolls(self) -> list[int]:
        """For each place to cut, the price of the values that it hands on."""
        ends = range(len(self._elapsed))
        return [_CYCLES_PER_VALUE * len(_reads(self._outputs, set(self._work[:end]))) for end in ends]


def reloading_early(phases: Sequence[Phase], leaves: Iterable[Value]) -> list[Phase]:
    """The same phases, but the last is handed the `leaves` that it would have read for itself."""
    *first, before, last = phases
    return [*first, before._replace(results=_reads(last.results, {*before.results, *leaves})), last]


def _dependents(roots: Sequence[Value], leaves: Iterable[Value]) -> list[Value]:
    """The nodes under `roots` that depend on `leaves`, in running order."""
    found, order = set(leaves), _longest_chain_first(roots)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return [node for node in order if node in found]


def _longest_chain_first(roots: Sequence[Value]) -> list[Value]:
    """A running order in which a short chain's result is not held, and so handed on, all through a long one."""
    ready: dict[Value, int] = {}
    for node in walk(roots):
        ready[node] = max((ready[arg] + _CYCLES.get(node.op, 1) for arg in node.args), default=0)
    return list(walk(roots, lambda node: sorted(node.args, key=ready.__getitem__, reverse=True)))


def _reads(roots: Iterable[Value], known: Collection[Value]) -> tuple[Value, ...]:
    """The `known` nodes that computing `roots` would read."""
    return tuple(node for node in walk(roots, lambda node: () if node in known else node.args) if node in known)
