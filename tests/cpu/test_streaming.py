"""Which results bypass the caches. That changes no bit, so here a streamed store writes a mark instead."""

import numba
import numpy as np
import pytest

import actfuse as af
from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels.cpu import entry, launch, storage, tickets
from actfuse_kernels.cpu.storage import CACHE_LINE
from actfuse_kernels.cpu.target import Target
from actfuse_kernels.cpu.writer import PAGE, Large
from actfuse_kernels.formulas import gated
from actfuse_kernels.graph import Operation
from actfuse_kernels.plan import Element, Layout, plan_loop
from tests.cpu.processors import AVX2, ZEN3
from tests.cpu.spans import Span, queued_or_not, sprinkled
from tests.cpu.support import host_and_avx2, on_x86, placed, span_for
from tests.support import DTYPES, assert_same_bits, normal

RELU, SILU = (ACTIVATIONS[name].formula.plain for name in ("relu", "silu"))
MARK = 0x5A


def marking(operation, dtypes, target, *, is_zen3=False, pipelined=True, cuts=None):
    def store_mark(builder, bits, address):
        word = int.from_bytes(bytes([MARK]) * (bits.type.element.width // 8))
        storage.store(builder, bits.type([word] * bits.type.count), address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "stream", store_mark)
        patch.setattr(Target, "is_zen3", is_zen3)
        return Span(operation, dtypes, target, pipelined=pipelined, large=Large(), cuts=cuts)


def streamed(y):
    return (y.view(np.uint8).reshape(y.size, -1) == MARK).all(axis=1)


@host_and_avx2
@queued_or_not
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_cache_line_is_streamed_whole_or_not_at_all(target, dtype, cuts):
    kernel, values = marking(SILU, [dtype], target, cuts=cuts), sprinkled(30_000, dtype)
    per_line = CACHE_LINE // values.itemsize
    for size in (*range(300, 364, 4), *range(1100, 1164, 4), values.size):
        memory = placed(np.zeros(30_080, dtype), 0)
        kernel(values[:size], out=[memory[:size]])
        counts = streamed(memory).reshape(-1, per_line).sum(axis=1)
        assert set(counts) == {0, per_line}
        assert size - counts.sum() < 64


@host_and_avx2
@pytest.mark.parametrize("dtype", DTYPES)
def test_streaming_keeps_the_bits_round_rare_cases_and_at_any_end(target, dtype):
    kernel, x = Span(SILU, [dtype], target, pipelined=True, large=Large()), sprinkled(30_000, dtype)
    for size in range(x.size - 64, x.size, 5):
        in_place = placed(x, 16)
        kernel(in_place[:size], out=[in_place[:size]])
        assert_same_bits(in_place, np.concatenate([af.silu(x[:size]), x[size:]]))


def streams_at(kernel, inputs, outputs):
    """Whether the kernel streams, given each array's place in a page."""
    x = normal(4096)
    results = kernel(*(placed(x, place) for place in inputs), out=[placed(x, place) for place in outputs])
    return any(streamed(y).any() for y in results)


@host_and_avx2
def test_zen3_does_not_stream_just_after_an_input_unless_the_program_is_trivial(target):
    def streams(kernel):
        return [streams_at(kernel, [-gap], [0]) for gap in (-16, 0, 16, 112, 128)]

    assert streams(marking(SILU, ["float32"], target, is_zen3=True)) == [True, True, False, False, True]
    assert all(streams(marking(SILU, ["float32"], target)))
    assert all(streams(marking(RELU, ["float32"], target, is_zen3=True, pipelined=False)))


@host_and_avx2
def test_zen3_does_not_stream_outputs_that_lie_alike(target):
    def streams(**traits):
        kernel = marking(gated.swiglu.gradient(), ["float32"] * 3, target, **traits)
        return [streams_at(kernel, [2048] * 3, [0, gap]) for gap in (-128, -64, 0, 64, 128)]

    assert streams(is_zen3=True) == [True, False, False, False, True]
    assert all(streams())


@on_x86
@pytest.mark.parametrize(("count", "streams"), [(4, True), (5, False)])
def test_avx2_streams_only_a_few_outputs(count, streams):
    multiples = Operation("multiples", ("x",), (), lambda x: [x * (k + 2) for k in range(count)])
    assert streams_at(marking(multiples, ["float32"], AVX2, pipelined=False), [0], [0] * count) == streams


def test_zen3_does_not_prefetch_whole_pages_ahead(monkeypatch):
    monkeypatch.setattr(Target, "is_zen3", True)
    large = Layout(Element("float32"), (launch.STREAM_FROM_BYTES,), (4,))
    assert launch.traffic_of(plan_loop(large.shape, [large], [large]), fresh=True).ahead % PAGE


@on_x86
def test_zen3_prefetches_the_tail_of_each_output_that_it_may_stream():
    def prefetches(large):
        return str(span_for(gated.swiglu.gradient(), "float32", ZEN3, large)).count('call void @"llvm.prefetch')

    assert (prefetches(Large(unfetched=(0, 1, 2))), prefetches(None)) == (2, 0)


@on_x86
def test_every_thread_that_may_stream_has_a_fence():
    entry.entry()
    (alone,) = entry._dispatchers[-1].inspect_llvm().values()
    worker = numba.cfunc(tickets.SERVE_SIGNATURE)(tickets.serve).inspect_llvm()
    caller = numba.cfunc(tickets.SHARE_SIGNATURE)(tickets.share).inspect_llvm()
    fence = "call void @llvm.x86.sse.sfence"
    assert fence in alone and fence in worker
    assert caller.count(fence) > worker.count(fence)  # it may also find the team busy
