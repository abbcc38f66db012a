"""Kernels run on the memory of plain tensors. Autograd and the dispatcher play no part here."""

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial, reduce
from typing import Any

import torch
from torch import Tensor

from actfuse_kernels import cpu, cuda
from actfuse_kernels.graph import Operation, Program
from actfuse_kernels.overlap import Footprint, footprint
from actfuse_kernels.plan import Element, Layout, Plan

from ..._checks import check_dtype, type_name
from ..strided import Launch, Memory, run

HUGE_PAGES_FROM_BYTES = 4 << 20
"""As in NumPy. Without them, page faults take most of a large call's time."""

_keys_of, _keys_in_force = torch._C._dispatch_keys, torch._C._dispatch_tls_local_include_set


def _bits(*keys: str) -> int:
    sets = (torch._C.DispatchKeySet(torch._C._dispatch_key_parse(key)) for key in keys)
    return reduce(int.__or__, (keys.raw_repr() for keys in sets))


# Any other dispatch key means that the bytes are not the whole story: a subclass, a negated view, a batch, a tracer.
_ON_CPU = _bits("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
_ANYWHERE = _ON_CPU | _bits("CUDA", "AutogradCUDA", "AutocastCUDA")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _keys(arguments: Sequence[Any]) -> int:
    """The dispatch keys that a call would have. Anything but a float or a plain type of tensor gives them all."""
    keys: int = _keys_in_force().raw_repr()
    for x in arguments:
        if type(x) in _PLAIN_TYPES:
            keys |= _keys_of(x).raw_repr()
        elif type(x) is not float:
            return -1
    return keys


def are_plain(arguments: Sequence[Any]) -> bool:
    """Whether these are floats and ordinary tensors, with nothing watching what is done to them."""
    return _keys(arguments) | _ANYWHERE == _ANYWHERE


def holding(arguments: Sequence[Any]) -> "TensorMemory | None":
    """The memory that these are in, if they `are_plain` and on one device."""
    keys = _keys(arguments)
    if keys | _ON_CPU == _ON_CPU:
        return _HOST
    if keys | _ANYWHERE != _ANYWHERE:
        return None
    devices = {x.device for x in arguments if type(x) is not float}
    return _memory_on(*devices) if len(devices) == 1 else None


def check_tensor(name: str, out: Any) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"{name} is of type {type_name(out)}; it must be a torch.Tensor, as the result is")


class TensorMemory(Memory):
    """Tensors in the host's memory."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def run(
        self, operation: Operation, operands: Sequence[Any], parameters: Sequence[Any], out: Sequence[Any] | None
    ) -> tuple[Tensor, ...]:
        results = run(self, operation, operands, parameters, out)
        if out is not None:  # a backward pass that saved one of these must find out that it has changed
            torch.autograd.graph.increment_version([target for target in out if target is not None])
        return results

    def signature(self, array: Tensor) -> Hashable:
        return array.dtype, array.shape, array.stride()

    def layout(self, name: str, array: Tensor) -> Layout:
        return layout_of(name, array.dtype, array.shape, array.stride())

    def check_out(self, name: str, array: Any) -> None:
        check_tensor(name, array)
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError(f"{name} is an inference tensor, so it is read-only outside torch.inference_mode()")

    def allocator(self, layout: Layout) -> Callable[[], Tensor]:
        strides = tuple(stride // layout.element.size for stride in layout.strides)
        dtype = getattr(torch, layout.element.dtype)
        allocate = partial(torch.empty_strided, layout.shape, strides, dtype=dtype, device=self.device)
        if self.device.type == "cpu" and math.prod(layout.shape) * layout.element.size >= HUGE_PAGES_FROM_BYTES:
            return lambda: _on_huge_pages(allocate())
        return allocate

    def prepare(self, program: Program, plan: Plan, *, fresh: bool) -> Launch:
        launch = self._prepare(program, plan, fresh)
        return lambda arguments: launch(tuple(map(_word, arguments)))

    def _prepare(self, program: Program, plan: Plan, fresh: bool) -> Launch:
        launch = cpu.prepare(program, plan, fresh=fresh)
        if plan.size < cpu.SHARE_FROM or not torch.backends.openmp.is_available():
            return launch
        return lambda words: cpu.run_on_openmp(launch, words, torch.get_num_threads())

    def footprint(self, array: Tensor) -> Footprint:
        return footprint(array.data_ptr(), self.layout("an operand", array))

    def copy(self, array: Tensor) -> Tensor:
        distinct = array.detach()[(..., *(slice(None) if stride else slice(1) for stride in array.stride()))]
        return distinct.clone().expand(array.shape)


class CudaMemory(TensorMemory):
    """PyTorch allocates, and CuPy launches on PyTorch's current stream, so that the work stays in order."""

    def _prepare(self, program: Program, plan: Plan, fresh: bool) -> Launch:
        runtime = cuda.load_cupy().cuda
        launch = cuda.prepare(program, plan, self._scratch)

        def on_stream(addresses: tuple[Any, ...]) -> None:
            with runtime.Device(self.device.index):
                # Leaving a stream's `with` block would forget a stream that the caller had set by `use`.
                callers = runtime.get_current_stream()
                try:
                    runtime.Stream.from_external(torch.cuda.current_stream(self.device)).use()
                    launch(addresses)
                finally:
                    callers.use()

        return on_stream

    def _scratch(self, size: int) -> tuple[int, Tensor]:
        owner = torch.empty(size, dtype=torch.uint8, device=self.device)
        return owner.data_ptr(), owner


@lru_cache(maxsize=256)
def layout_of(name: str, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    """`strides` count elements, as PyTorch's do."""
    element = Element(check_dtype(name, str(dtype).removeprefix("torch.")))
    return Layout(element, tuple(shape), tuple(stride * element.size for stride in strides))


def _word(argument: Any) -> int | float:
    """What a kernel takes for an argument: a float as it is, and a tensor's address."""
    if type(argument) is float:
        return argument
    address: int = argument.data_ptr()
    if not address or address == argument.storage_offset() * argument.itemsize:
        raise ValueError("a tensor's storage has been freed, as that of a sharded parameter is; gather it first")
    return address


def _on_huge_pages(tensor: Tensor) -> Tensor:
    if sys.platform == "linux":
        skip = -tensor.data_ptr() % mmap.PAGESIZE
        length = (tensor.nbytes - skip) & -mmap.PAGESIZE
        _libc().madvise(ctypes.c_void_p(tensor.data_ptr() + skip), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


_HOST = TensorMemory(torch.device("cpu"))


@cache
def _memory_on(device: torch.device) -> TensorMemory:
    return _HOST if device.type == "cpu" else CudaMemory(device)


def compute(operation: Operation, arguments: Sequence[Any], out: Sequence[Any] | None = None) -> tuple[Tensor, ...]:
    count = len(operation.operands)
    operands, parameters = arguments[:count], arguments[count:]
    if math.inf in parameters:  # `run` takes them as a user gives them, with None for no limit
        parameters = [
            None if x == default == math.inf else x for x, default in zip(parameters, operation.defaults, strict=True)
        ]
    for leader in operands:
        if type(leader) is not float:
            break
    return (_HOST if leader.is_cpu else _memory_on(leader.device)).run(operation, operands, parameters, out)
