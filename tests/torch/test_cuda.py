"""CUDA tensors, as far as they can be followed without a GPU: as fakes, and through the stand-in for CuPy."""

from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode, fake_tensor

import actfuse as af
from actfuse.arrays.strided import run
from actfuse.arrays.torch import memory
from actfuse_kernels.formulas.gaussian import gelu
from tests.backends import GPU, StandIn
from tests.support import normal
from tests.torch.support import assert_same, randn


def test_a_result_is_on_the_device_of_its_operands_and_devices_do_not_mix(monkeypatch):
    monkeypatch.setattr(fake_tensor, "init_gpu_context", lambda device: None)  # a machine may have just one GPU
    with FakeTensorMode():
        first, second, host = (torch.empty(2, 3, device=device) for device in ("cuda:0", "cuda:1", "cpu"))
        assert af.swiglu(second, 2.0).device == af.softmax(second, where=True).device == second.device
        with pytest.raises(TypeError, match="up is on cuda:1 and gate is on cuda:0"):
            af.swiglu(first, second)
        with pytest.raises(TypeError, match="bias is on cpu and x is on cuda:0"):
            af.silu(first, bias=host)


def test_plain_tensors_off_the_host_take_the_quick_route_only_if_they_share_a_device(monkeypatch):
    monkeypatch.setattr(memory, "_ANYWHERE", memory._ANYWHERE | memory._bits("Meta", "AutogradMeta"))
    host, other = randn(3), torch.empty(3, device="meta")  # meta stands for a GPU
    place = memory.holding((other, 2.0, other))
    assert (type(place), place.device) == (memory.CudaMemory, other.device)
    assert memory.holding((other,)) is place, "a call is planned once for each memory"
    assert memory.holding((other, host)) is None and memory.holding((other, torch._neg_view(other))) is None
    with pytest.raises(TypeError, match="out is on cpu and x is on meta"):
        af.silu(other, out=host)


@pytest.mark.skipif(not isinstance(GPU, StandIn), reason="the real CuPy is in use")
def test_kernels_are_queued_on_the_tensors_device_and_pytorchs_stream(monkeypatch):
    cuda, device = GPU.cupy.cuda, torch.device("cuda:1")
    with cuda.Device(device.index):
        stream, callers = cuda.Stream(), cuda.Stream()
    owners, empty_strided = [], torch.empty_strided

    def allocate(shape, strides, *, dtype, device):
        """A tensor on the host, in memory that the stand-in counts as that device's."""
        size = empty_strided(shape, strides, dtype=dtype).nbytes
        with cuda.Device(device.index):
            owners.append(owner := cuda.alloc(size).mem)
        start = owner.start - owner.bytes.ctypes.data
        return torch.from_numpy(owner.bytes[start : start + size]).view(dtype).as_strided(shape, strides)

    def put(array):
        source = torch.from_numpy(array)
        return allocate(source.shape, source.stride(), dtype=source.dtype, device=device).copy_(source)

    monkeypatch.setattr(torch, "empty_strided", allocate)
    monkeypatch.setattr(torch, "empty", lambda size, **options: allocate((size,), (1,), **options))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda asked: SimpleNamespace(on={device: stream}[asked]))
    monkeypatch.setattr(cuda.Stream, "from_external", lambda external: external.on, raising=False)
    dy, x, bias = normal((3000, 8), seed=1), normal((3000, 8)), normal(8, seed=2)
    operation = gelu.operation(biased=True).gradient()
    with cuda.Device(device.index), cuda.Stream():  # leaving this block undoes the `use`
        callers.use()
        with cuda.Device(0):
            dx, dbias = run(memory.CudaMemory(device), operation, [put(dy), put(x), put(bias)], (), None)
        assert cuda.get_current_stream() is callers

    expected = af.gelu.backward(dy, x, bias=bias)
    assert len(owners) == 6, "three operands, two results and the scratch memory of the sum"
    assert (dx.numpy() != expected[0]).all(), "nothing has waited for the stream"
    stream.synchronize()
    assert_same(dx, expected[0])
    torch.testing.assert_close(dbias.numpy(), expected[1], rtol=1e-5, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU here")
def test_a_gpu_gives_the_bits_of_the_cpu_on_a_stream_of_its_own():
    x, dy = randn(1000, 33, requires_grad=True), randn(1000, 33, seed=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        y = af.silu(x.cuda())
        y.backward(dy.cuda())
        assert_same((y.cpu(), x.grad), (af.silu(x), af.silu.backward(dy, x)))
