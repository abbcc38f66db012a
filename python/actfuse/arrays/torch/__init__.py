"""PyTorch tensors. This file checks a call's arguments; `autograd.call` takes it from there.

From there on, `arguments` are the operands (tensors or floats) and then the parameters. A parameter is a float, or a
float64 tensor of no axes where the compiler leaves its value open.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from actfuse_kernels.graph import Operation

from ..._checks import as_float, check_dtype, read_parameters, type_name
from ..strided import SCALARS, out_names
from . import autograd, memory
from .shapes import with_tensor_operands

SYMBOLS = (torch.SymFloat, torch.SymInt)


def apply(
    operation: Operation, operands: tuple[Any, ...], parameters: tuple[Any, ...], out: tuple[Any, ...] | None
) -> tuple[Any, ...]:
    everything = operands if out is None else operands + out
    if place := memory.holding(everything):  # the checks that are left are made once, when a call is planned
        if not autograd.is_tracked(everything):
            return place.run(operation, operands, parameters, out)
        if out is None:
            return autograd.record(operation, (*operands, *read_parameters(operation.parameters, parameters)))
    device = _device_of(operation, operands, out or ())
    arguments = (
        *(_read_operand(name, operand, device) for name, operand in zip(operation.operands, operands, strict=True)),
        *(_read_parameter(operation, index, value) for index, value in enumerate(parameters)),
    )
    if out is None:
        return _call(operation, arguments)
    return _call_into(operation, arguments, out)


def _call(operation: Operation, arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
    if any(isinstance(argument, SYMBOLS) for argument in arguments):
        return with_tensor_operands(autograd.call, operation, arguments)
    return autograd.call(operation, arguments)


def _device_of(operation: Operation, operands: tuple[Any, ...], out: tuple[Any, ...]) -> torch.device:
    """The device that all the tensors are on, once each has been checked."""
    named = [*zip(operation.operands, operands, strict=True), *zip(out_names(out), out, strict=True)]
    (first, leader), *others = tensors = [(name, x) for name, x in named if isinstance(x, Tensor)]
    for name, x in tensors:
        if x.is_nested or x.layout != torch.strided:
            kind, remedy = ("nested", "values()") if x.is_nested else (str(x.layout), "to_dense()")
            raise TypeError(f"{name} is a {kind} tensor; it must be dense, as {name}.{remedy} is")
        check_dtype(name, str(x.dtype).removeprefix("torch."))
    device = leader.device
    if device.type not in ("cpu", "cuda", "meta"):
        raise TypeError(f"{first} is on {device}; actfuse runs on cpu and cuda only")
    for name, x in others:
        if x.device != device:
            raise TypeError(f"{name} is on {x.device} and {first} is on {device}; move them to one device")
    return device


def _read_operand(name: str, operand: Any, device: torch.device) -> Any:
    if isinstance(operand, (Tensor, *SYMBOLS)):
        return operand
    if isinstance(operand, np.bool_):  # a mask
        return torch.full((), bool(operand), device=device)
    if isinstance(operand, np.generic):  # as in PyTorch, its dtype does not count
        check_dtype(name, operand.dtype.name)
    if isinstance(operand, SCALARS):
        return as_float(name, operand)
    raise TypeError(
        f"{name} is of type {type_name(operand)}, but another operand is a tensor. "
        f"Nothing becomes a tensor by itself: pass torch.as_tensor({name})"
    )


def _read_parameter(operation: Operation, index: int, value: Any) -> Any:
    if isinstance(value, SYMBOLS):
        # The compiler keeps a number open through a product with a tensor, and fixes it if an operator takes it bare.
        return torch.ones((), dtype=torch.float64, device="cpu").mul(value)
    return read_parameters([operation.parameters[index]], [value])[0]


def _call_into(operation: Operation, arguments: tuple[Any, ...], out: tuple[Any, ...]) -> tuple[Tensor, ...]:
    targets = {name: target for name, target in zip(out_names(out), out, strict=True) if target is not None}
    for name, target in targets.items():
        memory.check_tensor(name, target)
    for name, x in [*zip(operation.operands, arguments, strict=False), *targets.items()]:
        if isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires grad, and a call with out= has no gradient; leave out= out, or use torch.no_grad()"
            )

    everything = (*arguments, *targets.values())
    if memory.are_plain(everything) and not autograd.is_tracked(everything):
        return memory.compute(operation, arguments, out)

    # PyTorch's own copy is one that its compiler and its transforms can follow.
    results = _call(operation, arguments)
    pairs = [(name, targets[name], y) for name, y in zip(out_names(out), results, strict=True) if name in targets]
    for name, target, result in pairs:
        if target.dtype != result.dtype:
            raise TypeError(f"{name} has dtype {target.dtype}; it must have the result's, {result.dtype}")
        if target.shape != result.shape:
            raise ValueError(
                f"{name} has shape {tuple(target.shape)}; it must have the result's, {tuple(result.shape)}"
            )
    for _, target, result in pairs:
        target.copy_(result)
    return tuple(result if target is None else target for target, result in zip(out, results, strict=True))
