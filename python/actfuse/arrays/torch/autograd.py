"""The route that a call takes, and its record in autograd. Only the inputs are saved."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from actfuse_kernels.graph import Operation
from actfuse_kernels.graph.rows import RowOperation

from ..._dynamo import opaque
from . import batching, derived, memory, rows
from .operators import operator_for

Arguments = tuple[Any, ...]

_transforming = torch._C._are_functorch_transforms_active


def call(operation: Operation, arguments: Arguments) -> tuple[Tensor, ...]:
    """Apply `operation` to tensors of any kind, with derivatives in both modes."""
    if memory.are_plain(arguments):  # the dispatcher would cost more than a small kernel, and has nothing to do
        return record(operation, arguments) if is_tracked(arguments) else memory.compute(operation, arguments)
    if _transforming():
        return record(operation, arguments)
    if _are_sharded(arguments):
        from . import sharded

        return record(operation, arguments) if is_tracked(arguments) else sharded.apply(call, operation, arguments)
    return _dispatch(operation, arguments)


def is_tracked(arguments: Sequence[Any]) -> bool:
    """Whether a derivative of the result may be wanted."""
    if torch.is_grad_enabled():
        for x in arguments:
            if type(x) is not float and x.requires_grad:
                return True
    return forward_ad._current_level >= 0 and any(
        isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in arguments
    )


def _are_sharded(arguments: Arguments) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(isinstance(x, module.DTensor) for x in arguments)


def _dispatch(operation: Operation, arguments: Arguments) -> tuple[Tensor, ...]:
    results = operator_for(operation, arguments, _differentiate)(*arguments)
    return (results,) if isinstance(results, Tensor) else tuple(results)


def _differentiate(operation: Operation, arguments: Arguments) -> tuple[Tensor, ...]:
    if _transforming() or is_tracked(arguments):
        return record(operation, arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return _dispatch(operation, arguments)


def record(operation: Operation, arguments: Arguments) -> tuple[Tensor, ...]:
    if operation.cotangent_count and isinstance(operation, RowOperation):
        return rows.backward(call, operation, arguments)
    function: Any = TransformedKernel if _transforming() else Kernel
    results: tuple[Tensor, ...] = function.apply(operation, *arguments)
    return results


def _save(ctx: Any, operation: Operation, arguments: Arguments) -> None:
    tensors = [x for x in arguments if type(x) is not float]
    ctx.operation, ctx.numbers = operation, [x if type(x) is float else None for x in arguments]
    ctx.save_for_backward(*tensors)
    if forward_ad._current_level >= 0:
        ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)


def _saved(ctx: Any) -> list[Any]:
    tensors = iter(ctx.saved_tensors)
    return [next(tensors) if number is None else number for number in ctx.numbers]


def _backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
    operation, needed = ctx.operation, ctx.needs_input_grad[1:]
    used = tuple([index for index, dy in enumerate(cotangents) if dy is not None])
    gradients: list[Tensor | None] = [None] * len(needed)
    wanted = tuple([index for index in range(len(operation.operands)) if needed[index]])
    if operation.cotangent_count:
        wanted = tuple([index for index in wanted if _will_be_used(ctx, index)])
    if used and wanted:
        arguments = (*[cotangents[index] for index in used], *_saved(ctx))
        for index, gradient in zip(wanted, _pull_back(operation, used, wanted, arguments), strict=True):
            gradients[index] = gradient
    return None, *gradients


@opaque  # compiled autograd traces the backward pass
def _pull_back(
    operation: Operation, used: tuple[int, ...], wanted: tuple[int, ...], arguments: Arguments
) -> tuple[Tensor, ...]:
    if len(used) < len(operation.shaped_like):  # a zero in place of a cotangent could meet an infinite slope
        operation = derived.outputs_of(operation, used)
    return call(operation.gradient(wanted), arguments)


def _will_be_used(ctx: Any, index: int) -> bool:
    """A Hessian-vector product makes a third backward pass, but asks for no third derivative."""
    node, _ = ctx.next_functions[ctx.numbers[:index].count(None)]
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # it has no answer for a leaf whose gradient is asked for, or outside the engine
        return True


def _jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
    operation = ctx.operation
    moving = {index: dx for index, dx in enumerate(tangents[: len(operation.operands)]) if dx is not None}
    # PyTorch turns forward mode off here, so that an outer jvp would silently see a constant.
    with forward_ad._set_fwd_grad_enabled(True):
        arguments = [x if type(x) is float else forward_ad.unpack_dual(x).primal for x in _saved(ctx)]
        if isinstance(operation, RowOperation):
            return (rows.tangent(call, operation, moving[0], arguments),)
        return call(derived.tangent(operation, tuple(moving)), (*moving.values(), *arguments))


class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *arguments: Any) -> tuple[Tensor, ...]:
        _save(ctx, operation, arguments)
        return call(operation, arguments)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


class TransformedKernel(torch.autograd.Function):
    """The form that torch.func needs. PyTorch binds its signature at each call, which is too slow for the others."""

    @staticmethod
    def forward(operation: Operation, *arguments: Any) -> tuple[Tensor, ...]:
        return call(operation, arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs[0], inputs[1:])

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        results = batching.apply(call, inputs[0], inputs[1:], in_dims[1:], info.batch_size)
        return results, (0,) * len(results)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)
