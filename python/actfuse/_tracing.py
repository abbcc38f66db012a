"""From a user's Python function to an operation."""

import warnings
from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from actfuse_kernels.formulas import rewrites
from actfuse_kernels.graph import FLOAT64, Format, Operation, Parameter, Value, constant
from actfuse_kernels.graph.value import walk

from ._checks import check_parameters
from .arrays import host
from .arrays.traced import Checked, Ledger, Traced, Update, number

MAX_ARRAYS = 24
"""Operands and outputs together."""
MAX_PARAMETERS = 24


def trace(
    function: Callable[..., Any], name: str, operands: tuple[str, ...], parameters: tuple[str, ...], stabilize: bool
) -> tuple[Operation, bool]:
    """The operation, and whether the function returns a tuple. The function is called once, whatever the dtypes."""
    ledger = Ledger()
    inputs = [Value("input", "float", FLOAT64, data=index) for index in range(len(operands))]
    scalars = [Value("parameter", "float", FLOAT64, data=index) for index in range(len(parameters))]
    returned = function(
        *(Traced(node, ledger) for node in inputs),
        **{name: Traced(node, ledger) for name, node in zip(parameters, scalars, strict=True)},
    )
    results = returned if isinstance(returned, tuple) else (returned,)
    if not results or any(result is None or isinstance(result, list | tuple | dict) for result in results):
        raise TypeError(f"{name} returned {returned!r:.40}; a fused function must return a value, or a tuple of values")
    if len(operands) + len(results) > MAX_ARRAYS or len(parameters) > MAX_PARAMETERS:
        raise ValueError(
            f"{name} has {len(operands) + len(results)} operands and outputs, and {len(parameters)} parameters; "
            f"a fused function may have {MAX_ARRAYS} and {MAX_PARAMETERS}"
        )
    outputs = tuple(map(number, results))
    used = set(walk(outputs))
    # Inner fused functions have counted as one operation each so far.
    Ledger().spend(sum(1 for node in used if node.args))
    _warn_of_lost_updates(name, ledger.bypassed, used)
    outputs = rewrites.stabilize(outputs) if stabilize else outputs
    declared = tuple(map(Parameter, parameters))
    operation = Operation(
        name,
        operands,
        declared,
        _replayer(outputs, [*inputs, *scalars]),
        shaped_like=(None,) * len(outputs),
        check=_inner_check(outputs, scalars, declared),
    )
    return operation, isinstance(returned, tuple)


def _warn_of_lost_updates(name: str, bypassed: Iterable[Update], used: Container[Value]) -> None:
    def is_lost(update: Update) -> bool:
        if update.old.op == "input":  # `term = x; term *= x` does not mean to write an operand
            return update.new not in used
        return any(node.op == "input" for node in walk([update.old]))  # or else it is a scalar

    for file, line in sorted({(update.file, update.line) for update in bypassed if is_lost(update)}):
        message = (
            f"{name} reads the old value under another name after this update, which NumPy would make in place on an "
            "array; in a fused function y += x means y = y + x, so write that, and return y from a helper"
        )
        warnings.warn_explicit(message, UserWarning, file, line)


def _replayer(outputs: Sequence[Value], leaves: Sequence[Value]) -> Callable[..., list[Value]]:
    """A function that builds the graph again on other leaves, in their format."""
    nodes = list(walk(outputs))

    def replay(*given: Value) -> list[Value]:
        format, rebuilt = given[0].format, dict(zip(leaves, given, strict=True))
        for node in nodes:
            if node.literal is not None:
                rebuilt[node] = constant(node.literal, format)
            elif node not in rebuilt:
                rebuilt[node] = Value(node.op, node.kind, format, tuple(rebuilt[arg] for arg in node.args), node.data)
        return [rebuilt[output] for output in outputs]

    return replay


def _inner_check(
    outputs: Sequence[Value], scalars: Sequence[Value], declared: tuple[Parameter, ...]
) -> Callable[[tuple[float, ...], Format], None] | None:
    """What checks the parameters of the functions inside. A small kernel works them out, exactly as the real one."""
    groups = {(node.data.parameters, node.args): None for node in walk(outputs) if isinstance(node.data, Checked)}
    if not groups:
        return None
    unused = Value("input", "float", FLOAT64, data=0)
    evaluators = [
        Operation("parameters", ("x",), declared, _replayer(nodes, [unused, *scalars]), (None,) * len(nodes))
        for _, nodes in groups
    ]

    @lru_cache(maxsize=16)
    def check(values: tuple[float, ...], format: Format) -> None:
        for (parameters, _), evaluator in zip(groups, evaluators, strict=True):
            results = host.apply(evaluator, (np.zeros((), format.name),), values, None)
            check_parameters(parameters, [float(result) for result in results], format)

    return check
