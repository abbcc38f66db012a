"""Arrays that are large enough to be prefetched take other kernels, which must give the same results."""

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import launch
from actfuse_kernels.cpu.launch import PREFETCH_TILES_FROM_BYTES
from actfuse_kernels.cpu.target import Target
from actfuse_kernels.cpu.writer import Large
from actfuse_kernels.formulas import gated
from tests.cpu.processors import SKYLAKE
from tests.cpu.support import on_x86, results_of, span_for
from tests.support import assert_same_bits, normal

WIDTH = 1001
HEIGHT = PREFETCH_TILES_FROM_BYTES // (4 * WIDTH) + 1


@pytest.fixture(params=[False, True], ids=["streamed", "fetched"])
def silu(request, monkeypatch):
    """With kernels of its own, which treat the outputs one way or the other."""
    monkeypatch.setattr(Target, "is_skylake", request.param)
    return af.fuse(lambda x: af.silu(x))


def test_contiguous_arrays_keep_their_bits(silu):
    x = normal(1 << 12)
    large = np.tile(x, 1 << 11)
    for start in (0, 3):
        out = np.zeros_like(large)
        silu(large[start:], out=out[start:])
        assert np.array_equal(out[start:], np.tile(silu(x), 1 << 11)[start:])


@on_x86
@pytest.mark.parametrize("fetches", [False, True])
def test_outputs_are_either_fetched_or_streamed(fetches):
    assembly = SKYLAKE.assembly(span_for(gated.swiglu, "float32", SKYLAKE, Large(fetches_outputs=fetches)).module)
    used = {name for name in ("prefetchw", "prefetcht0", "prefetcht1", "vmovnt") if name in assembly}
    assert used == ({"prefetchw", "prefetcht0"} if fetches else {"prefetcht1", "vmovnt"})


@pytest.mark.parametrize(
    ("is_zen4", "streams", "prefetches"), [(True, True, False), (True, False, True), (False, True, True)]
)
def test_zen4_does_not_prefetch_while_it_streams(monkeypatch, is_zen4, streams, prefetches):
    monkeypatch.setattr(Target, "is_zen4", is_zen4)
    monkeypatch.setattr(Target, "is_zen3", False)
    monkeypatch.setattr(Target, "is_skylake", False)
    monkeypatch.setattr(launch, "PREFETCH_FROM_BYTES", 0)
    monkeypatch.setattr(launch, "STREAM_FROM_BYTES", 0)
    spans = results_of(monkeypatch, launch, "build_span")
    x = normal(5000)
    y = af.fuse(lambda gate, up: af.silu(gate) * up)(x, x, out=np.empty_like(x) if streams else None)
    assert ["prefetch" in str(span.module) for span in spans] == [prefetches]
    assert_same_bits(y, af.swiglu(x, x))


@pytest.mark.parametrize("step", [1, -1])
def test_rows_with_gaps_keep_their_bits(silu, step):
    whole = normal((HEIGHT, 2 * WIDTH))
    x, beside = whole[::step, :WIDTH], whole[:, WIDTH:].copy()
    expected = np.stack([silu(row) for row in x])
    assert_same_bits(silu(x), expected)
    assert_same_bits(silu(x, out=x), expected)
    assert_same_bits(whole[:, WIDTH:], beside)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_second_element_keeps_its_bits(dtype):
    whole = normal((HEIGHT, 2 * WIDTH), dtype)
    gate, up = whole[:, ::2], whole[:, 1::2]
    assert_same_bits(af.silu(up), af.silu(up.copy()))
    assert_same_bits(af.swiglu(gate, up), af.swiglu(gate.copy(), up.copy()))
    gradients = af.gelu.backward(gate.copy(), up.copy(), bias=up[0].copy())
    for got, expected in zip(af.gelu.backward(gate, up, bias=up[0]), gradients, strict=True):
        assert_same_bits(got, expected)


def test_rows_side_by_side_keep_their_bits():
    x = normal((HEIGHT, WIDTH))
    expected = np.hstack([af.softmax(part, axis=0) for part in np.array_split(x, 8, axis=1)])
    assert_same_bits(af.softmax(x, axis=0), expected)
