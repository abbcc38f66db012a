"""Which results bypass the caches. That changes no bit, so here a streamed store writes a mark instead."""

import itertools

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


def store_mark(builder, bits, address, alignment=CACHE_LINE):
    word = int.from_bytes(bytes([MARK]) * (bits.type.element.width // 8))
    storage.store(builder, bits.type([word] * bits.type.count), address)


def marking(operation, dtypes, target, *, is_zen3=False, pipelined=True, cuts=None):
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


@pytest.fixture
def swiglu_on_zen4(monkeypatch):
    """With kernels of its own, for which any array is large."""
    for trait in ("is_zen3", "is_zen4", "is_skylake"):
        monkeypatch.setattr(Target, trait, trait == "is_zen4")
    for limit in ("STREAM_FROM_BYTES", "PREFETCH_TILES_FROM_BYTES"):
        monkeypatch.setattr(launch, limit, 0)
    return af.fuse(lambda gate, up: af.silu(gate) * up)


def halves(place, dtype="float32", width=64):
    return af.split_gate(placed(normal(40 * 2 * width, dtype), place).reshape(40, -1), layout="gate_first")


def test_zen4_streams_joined_rows_off_a_line_unless_they_share_it_with_an_input(monkeypatch, swiglu_on_zen4):
    def streams(gate, up, out):
        return streamed(swiglu_on_zen4(gate, up, out=out).copy()).mean()

    monkeypatch.setattr(storage, "stream", store_mark)
    assert [streams(*halves(0), halves(place)[0]) for place in (0, 4, 8, 16, 48)] == [1, 0, 0, 1, 1]
    for place, step in itertools.product((0, 16), (1, -1)):
        for read, written in itertools.product((0, 1), repeat=2):
            own, other = [half[::step] for half in halves(place)], halves(0)[0][::step]
            assert streams(other, own[read], own[written]) == (place == 0)
    assert not streams(*halves(0, "float16"), halves(16, "float16")[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_narrow_streamed_vectors_keep_the_bits_and_the_gaps(swiglu_on_zen4, dtype):
    (gate, up), dy = halves(16, dtype), normal((40, 64), dtype)
    expected = af.swiglu(gate.copy(), up.copy()), af.swiglu.backward(dy, gate.copy(), up.copy())
    for place in range(0, CACHE_LINE, 8):
        (y, gap), (dgate, _), (_, dup) = halves(place, dtype), halves(place, dtype), halves(32, dtype)
        assert_same_bits(swiglu_on_zen4(gate, up, out=y), expected[0])
        assert_same_bits(gap, up)
        assert_same_bits(np.stack(swiglu_on_zen4.backward(dy, gate, up, out=(dgate, dup))), np.stack(expected[1]))


@pytest.mark.parametrize(("width", "has_gaps", "level"), [(256, True, 2), (128, True, 1), (256, False, 1)])
def test_zen4_prefetches_long_rows_with_gaps_into_the_second_cache(monkeypatch, swiglu_on_zen4, width, has_gaps, level):
    levels, (gate, up) = set(), halves(0, width=width)
    monkeypatch.setattr(launch, "_gains_by_joining_rows", lambda *_: True)
    monkeypatch.setattr(storage, "prefetch", lambda *_, level: levels.add(level))
    af.fuse(lambda gate, up, bias: gate * up + bias)(*((gate, up) if has_gaps else (gate.copy(), up.copy())), up[0])
    assert levels == {level}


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
