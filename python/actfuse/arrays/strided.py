"""The one path for arrays that are strided memory, on any device: check, plan, compile, guard overlap, run."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from actfuse_kernels.graph import IDENTITY, Operation, Program
from actfuse_kernels.graph.rows import RowOperation
from actfuse_kernels.overlap import Footprint, coincide, overlap, overlaps_itself
from actfuse_kernels.plan import MAX_ARGUMENTS, SCALAR, Element, Layout, Plan, dense_layout, plan_loop, plan_rows

from .._checks import WEAK, as_float, check_dtype, check_parameters, read_parameters
from .._results import Spec, infer_results

Launch = Callable[[tuple[Any, ...]], None]

SCALARS = (float, int, np.generic)
"""Operands that go to the kernel by value."""
MAX_CACHED_CALLS = 256
"""For each operation. A call holds a plan only: compiled code is shared by all shapes."""


class Memory(ABC):
    """One library's arrays on one device. An instance is part of a cache key, so keep one for each device."""

    @abstractmethod
    def signature(self, array: Any) -> Hashable:
        """A quick key that determines `layout(array)`."""

    @abstractmethod
    def layout(self, name: str, array: Any) -> Layout:
        """Raises TypeError for a dtype that kernels cannot read."""

    @abstractmethod
    def check_out(self, name: str, array: Any) -> None:
        """Raise unless this is one of these arrays, and writable."""

    @abstractmethod
    def allocator(self, layout: Layout) -> Callable[[], Any]:
        """What makes new, uninitialised arrays of this dense layout."""

    @abstractmethod
    def prepare(self, program: Program, plan: Plan, *, fresh: bool) -> Launch:
        """What runs the plan, given a tuple of inputs, outputs and parameters: these arrays, and floats."""

    @abstractmethod
    def footprint(self, array: Any) -> Footprint: ...

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """A copy with the same bits."""


class Call:
    """An operation, checked and planned for particular dtypes, shapes and strides."""

    def __init__(self, memory: Memory, operation: Operation, operands: Sequence[Any], out: Sequence[Any]) -> None:
        self.memory, self.operation = memory, operation
        if len(operands) + len(out) + len(operation.parameters) > MAX_ARGUMENTS:
            raise ValueError(f"{operation.name} has more than {MAX_ARGUMENTS} arrays and parameters; split it")
        specs, inputs = zip(*map(self._describe, operation.operands, operands), strict=True)
        results = infer_results(operation, specs)
        self.format = results.format
        self.scalars = [index for index, layout in enumerate(inputs) if layout.element.dtype == SCALAR]
        self.fresh = all(array is None for array in out)
        self.outputs = [
            self._check_out(name, array, spec)
            if array is not None
            else self._new_layout(spec, inputs if like is None else [inputs[like]])
            for name, array, spec, like in zip(out_names(out), out, results.outputs, operation.shaped_like, strict=True)
        ]
        self.allocators = [memory.allocator(layout) for layout in self.outputs]
        self.plan = None if 0 in results.shape else self._plan(results.shape, list(inputs))
        self._launches: dict[bool, Launch] = {}
        self.latest: tuple[tuple[Any, ...], tuple[Launch, tuple[float, ...]]] | None = None

    def _describe(self, name: str, operand: Any) -> tuple[Spec, Layout]:
        if isinstance(operand, SCALARS):
            dtype = check_dtype(name, operand.dtype.name) if isinstance(operand, np.generic) else WEAK
            return Spec(dtype, ()), Layout(Element(SCALAR))
        layout = self.memory.layout(name, operand)
        return Spec(layout.element.dtype, layout.shape), layout

    def _new_layout(self, spec: Spec, models: Sequence[Layout]) -> Layout:
        """A new output follows the memory order of those `models` that have its axes."""
        return dense_layout(Element(spec.dtype), spec.shape, [m for m in models if len(m.shape) <= len(spec.shape)])

    def _plan(self, shape: tuple[int, ...], inputs: list[Layout]) -> Plan:
        if not isinstance(self.operation, RowOperation):
            return plan_loop(shape, inputs, self.outputs)
        rows, leader, layouts = self.operation.rows, self.operation.cotangent_count, [*inputs, *self.outputs]
        axes = rows.axes(len(shape))
        if rows.reduces and not rows.keepdims:
            per_row = 0 if leader else -1  # dy, or the result
            layouts[per_row] = layouts[per_row].with_axes(axes, len(shape))
        return plan_rows(shape, axes, layouts[:-1], layouts[-1], leader)

    def _check_out(self, name: str, array: Any, spec: Spec) -> Layout:
        layout = self.memory.layout(name, array)
        if layout.element.dtype != spec.dtype:
            raise TypeError(f"{name} has dtype {layout.element.dtype}; it must have the result's, {spec.dtype}")
        if layout.shape != spec.shape:
            raise ValueError(f"{name} has shape {layout.shape}; it must have the result's, {spec.shape}")
        if overlaps_itself(layout):
            raise ValueError(f"{name} overlaps itself (strides {layout.strides}); each element needs its own memory")
        return layout

    def can_overwrite(self, size: int) -> bool:
        """Whether an output of this size may be an input too. A sum is written before all its terms are read."""
        return self.plan is None or size == self.plan.size

    def bind(self, parameters: Sequence[Any]) -> tuple[Launch, tuple[float, ...]]:
        """The launch for these parameters, and their values. The very objects of the last call are good already."""
        latest = self.latest
        if latest is not None and len(parameters) == 1 and parameters[0] is latest[0][0]:
            return latest[1]
        if latest is None or (parameters and not all(map(operator.is_, parameters, latest[0]))):
            values = read_parameters(self.operation.parameters, parameters)
            latest = self.latest = tuple(parameters), (self._launch_for(values), values)
        return latest[1]

    def _launch_for(self, values: tuple[float, ...]) -> Launch:
        default = values == self.operation.defaults
        if not default:
            check_parameters(self.operation.parameters, values, self.format)
        if self.operation.check is not None:
            self.operation.check(values, self.format)
        if default not in self._launches:
            self._launches[default] = self._prepare(self.operation.program(self.format, default=default))
        return self._launches[default]

    def _prepare(self, program: Program) -> Launch:
        if self.plan is not None:
            return self.memory.prepare(program, self.plan, fresh=self.fresh)
        # With nothing to run over, an output that has elements is an empty sum, or the logarithm of one.
        empty = -math.inf if isinstance(self.operation, RowOperation) else 0.0
        slots = enumerate(self.outputs, program.input_count)
        fills = {slot: self._filler(layout) for slot, layout in slots if 0 not in layout.shape}

        def fill(arguments: tuple[Any, ...]) -> None:
            for slot, launch in fills.items():
                launch((empty, arguments[slot]))

        return fill

    def _filler(self, layout: Layout) -> Launch:
        return self.memory.prepare(IDENTITY, plan_loop(layout.shape, [Layout(Element(SCALAR))], [layout]), fresh=True)


def out_names(out: Sequence[Any]) -> list[str]:
    return ["out"] if len(out) == 1 else [f"out[{index}]" for index in range(len(out))]


def run(
    memory: Memory,
    operation: Operation,
    operands: Sequence[Any],
    parameters: Sequence[Any],
    out: Sequence[Any] | None,
) -> tuple[Any, ...]:
    """Apply `operation` to arrays in `memory`, and scalars."""
    if out is None:
        call = find_call(memory, operation, operands)
    else:
        call, operands = _guarded_call(memory, operation, operands, out)
    launch, values = call.bind(parameters)
    if call.scalars:
        operands = list(operands)
        for index in call.scalars:
            operands[index] = as_float(operation.operands[index], operands[index])
    if out is None:
        outputs = tuple(map(operator.call, call.allocators))
    else:
        outputs = tuple([new() if array is None else array for array, new in zip(out, call.allocators, strict=True)])
    launch((*operands, *outputs, *values))
    return outputs


def find_call(memory: Memory, operation: Operation, operands: Sequence[Any], out: Sequence[Any] = ()) -> Call:
    key: tuple[Any, ...] = ()
    for x in operands:  # a comprehension costs a call
        key += (type(x) if isinstance(x, SCALARS) else memory.signature(x),)
    for x in out:
        key += (None if x is None else memory.signature(x),)
    calls: dict[Any, Call] = operation.cache.get(memory) or operation.cache.setdefault(memory, {})
    call = calls.get(key)
    if call is None:
        if len(calls) >= MAX_CACHED_CALLS:
            calls.clear()
        call = calls[key] = Call(memory, operation, operands, out or [None] * len(operation.shaped_like))
    return call


def _guarded_call(
    memory: Memory, operation: Operation, operands: Sequence[Any], out: Sequence[Any]
) -> tuple[Call, Sequence[Any]]:
    """The call and its operands, with a copy in place of any that `out` would overwrite before it is read."""
    given = {name: array for name, array in zip(out_names(out), out, strict=True) if array is not None}
    for name, array in given.items():
        memory.check_out(name, array)
    call = find_call(memory, operation, operands, out)
    targets = list(map(memory.footprint, given.values()))
    for (name, target), (other_name, other) in combinations(zip(given, targets, strict=True), 2):
        if overlap(target, other):
            raise ValueError(f"{name} overlaps {other_name}; each output needs its own memory")

    safe = list(operands)
    for index, operand in enumerate(operands):
        if index not in call.scalars:
            source = memory.footprint(operand)
            for target in targets:
                if overlap(source, target) and not (coincide(source, target) and call.can_overwrite(target.size)):
                    safe[index] = memory.copy(operand)
                    call = find_call(memory, operation, safe, out)  # the copy may have other strides
                    break
    return call, safe
