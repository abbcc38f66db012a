"""What a call would give, for tensors that may have no memory, and lengths that may be symbols."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actfuse_kernels.graph import Operation
from actfuse_kernels.graph.rows import RowOperation
from actfuse_kernels.plan import ITEM_SIZES, SCALAR, Layout

from ..._checks import WEAK, compute_format, promote
from ..strided import Call
from .memory import TensorMemory, layout_of

DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in ITEM_SIZES if name != SCALAR}

Shape = tuple[Any, ...]
Apply = Callable[[Operation, tuple[Any, ...]], tuple[Tensor, ...]]
"""Takes an operation and its arguments."""


class Output(NamedTuple):
    shape: Shape
    dtype: torch.dtype
    order: list[int]
    """The axes in memory order, outermost first."""

    def empty(self, device: torch.device | str) -> Tensor:
        return torch.empty_permuted(self.shape, self.order, dtype=self.dtype, device=device)


class _Examples(TensorMemory):
    """Gives each symbol the value that it was traced with, which ties the compiled code to nothing."""

    def signature(self, array: Tensor) -> Hashable:
        raise NotImplementedError("calls on examples are not cached")

    def layout(self, name: str, array: Tensor) -> Layout:
        return layout_of(name, array.dtype, tuple(map(_example, array.shape)), tuple(map(_example, array.stride())))


_EXAMPLES = _Examples(torch.device("meta"))


def _example(length: Any) -> int:
    if isinstance(length, int):
        return length
    from torch.fx.experimental.symbolic_shapes import optimization_hint

    return optimization_hint(length, fallback=64)


def shape_of(operand: Any) -> Shape:
    return tuple(operand.shape) if isinstance(operand, Tensor) else ()


def loop_shape(operation: Operation, arguments: Sequence[Any]) -> Shape:
    """The shape that the kernel runs over."""
    shapes = [shape_of(x) for x in arguments[operation.cotangent_count : len(operation.operands)]]
    if isinstance(operation, RowOperation) or len(shapes) == 1:
        return shapes[0]
    return tuple(torch.broadcast_shapes(*shapes))


def outputs(operation: Operation, arguments: Sequence[Any]) -> list[Output]:
    """It plans the call as a real one is planned, so it raises as that would, and agrees with it on strides."""
    operands = [x if isinstance(x, Tensor) else 0.0 for x in arguments[: len(operation.operands)]]
    layouts = Call(_EXAMPLES, operation, operands, [None] * len(operation.shaped_like)).outputs
    shape = loop_shape(operation, operands)
    shape = operation.rows.result_shape(shape) if isinstance(operation, RowOperation) else shape
    return [
        Output(
            shape if like is None else shape_of(operands[like]),
            DTYPES[layout.element.dtype],
            _memory_order(layout),
        )
        for like, layout in zip(operation.shaped_like, layouts, strict=True)
    ]


def _memory_order(dense: Layout) -> list[int]:
    return sorted(range(len(dense.shape)), key=lambda axis: (-dense.strides[axis], -dense.shape[axis]))


def result_dtype(operation: Operation, arguments: Sequence[Any]) -> torch.dtype:
    primals = arguments[operation.cotangent_count : len(operation.operands)]
    return DTYPES[promote([str(x.dtype).removeprefix("torch.") if isinstance(x, Tensor) else WEAK for x in primals])]


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return DTYPES[compute_format(str(dtype).removeprefix("torch.")).name]


def with_tensor_operands(apply: Apply, operation: Operation, arguments: Sequence[Any]) -> tuple[Tensor, ...]:
    """Apply `operation` with a tensor in place of each number among its operands. The results stay as they were."""
    count = len(operation.operands)
    if all(isinstance(x, Tensor) for x in arguments[:count]):
        return apply(operation, tuple(arguments))
    dtype, device = result_dtype(operation, arguments), device_of(arguments)
    one = torch.ones((), dtype=torch.float64, device=device)
    operands = [x if isinstance(x, Tensor) else (one * x).to(compute_dtype(dtype)) for x in arguments[:count]]
    models = [None if like is None else arguments[like] for like in operation.shaped_like]
    return tuple(
        result if isinstance(model, Tensor) and model.is_floating_point() else result.to(dtype)
        for result, model in zip(apply(operation, (*operands, *arguments[count:])), models, strict=True)
    )


def device_of(arguments: Sequence[Any]) -> torch.device:
    return next(x.device for x in arguments if isinstance(x, Tensor))
