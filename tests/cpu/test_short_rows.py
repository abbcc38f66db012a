"""Short rows share a tile, joined in one loop or grouped through buffers. Neither changes a bit."""

import mmap
from types import SimpleNamespace

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import launch, tiles
from actfuse_kernels.cpu.span import build_span
from actfuse_kernels.cpu.target import Target
from actfuse_kernels.graph import FLOAT32
from actfuse_kernels.plan import Element, Layout, plan_loop
from tests.cpu.processors import ZEN3, ZEN5
from tests.cpu.support import between_unreadable_pages, placed
from tests.support import DTYPES, assert_same_bits, mixed_values, normal


@pytest.fixture
def joins(monkeypatch):
    """For each kernel that is compiled, whether it joins rows."""
    seen = []

    def spy(*arguments, joins_rows, **options):
        seen.append(joins_rows)
        return build_span(*arguments, joins_rows=joins_rows, **options)

    monkeypatch.setattr(launch, "build_span", spy)
    return seen


@pytest.fixture
def swiglu():
    """With kernels of its own."""
    return af.fuse(lambda gate, up: af.silu(gate) * up)


def plan_of(*inputs):
    output, *layouts = (Layout(Element(x.dtype.name), x.shape, x.strides) for x in (inputs[0].copy(), *inputs))
    return plan_loop(output.shape, layouts, [output])


def grid_of(*inputs):
    return tiles.cut(plan_of(*inputs))


@pytest.mark.parametrize(("width", "joined"), [(64, True), (192, True), (96, False), (4096, False)])
def test_only_short_rows_of_whole_steps_are_joined(joins, swiglu, width, joined):
    swiglu(*af.split_gate(normal((5, 2 * width)), layout="gate_first"))
    assert joins == [joined]


@pytest.mark.parametrize(("target", "joined"), [(ZEN3, False), (ZEN5, True)], ids=["avx2", "avx512"])
def test_with_avx2_rows_with_a_bias_are_grouped_and_rows_with_gaps_are_joined(monkeypatch, target, joined):
    monkeypatch.setattr(launch, "host", lambda: target)
    x, program = normal((50, 256)), SimpleNamespace(format=FLOAT32)
    for inputs, expected in [((x, x[0]), joined), ((x[:, :128], x[0, :128]), True)]:
        plan = plan_of(*inputs)
        assert launch._gains_by_joining_rows(program, plan, tiles.cut(plan)) == expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [64, 128, 192, 448, 960, 1984, 2048])
def test_rows_with_any_pitch_keep_their_bits_and_their_gaps(dtype, width):
    for height in (2, 7, 300_000 // width):
        whole = mixed_values(height * (2 * width + 3) + 9, dtype)[: height * (2 * width + 3)].reshape(height, -1)
        gate, up = whole[:, 1 : width + 1], whole[::-1, -width:]
        for other in (up, up[0]):
            out = np.full((height, width + 5), 7, dtype)
            af.swiglu(gate, other, out=out[:, 2:-3])
            expected = af.swiglu(gate.copy(), np.broadcast_to(other, gate.shape).copy())
            assert_same_bits(out, np.pad(expected, ((0, 0), (2, 3)), constant_values=7))


def test_the_longest_tiles_find_each_row():
    whole = np.arange(1 << 23, dtype="float32")
    for width in (192, 448, 1984):
        x = whole[: whole.size // (width + 1) * (width + 1)].reshape(-1, width + 1)[:, 1:]
        assert np.array_equal(af.relu(x), x)


def test_outer_axes_and_mixed_dtypes_keep_their_bits():
    gate, up = normal((3, 4, 9, 200))[:, 1:, :5, :128], normal((3, 1, 5, 130), "float16", seed=1)[..., 2:]
    assert_same_bits(af.swiglu(gate, up), af.swiglu(gate.copy(), np.broadcast_to(up, gate.shape).copy()))


def test_in_place_each_element_changes_once():
    whole = normal((301, 256))
    expected = whole.copy()
    expected[:, :128] = np.where(whole > 0, whole, whole / 2)[:, :128]
    af.leaky_relu(whole[:, :128], negative_slope=0.5, out=whole[:, :128])
    assert_same_bits(whole, expected)


@pytest.mark.parametrize("scale", [1, 1e-40], ids=["ordinary", "subnormal"])
@pytest.mark.parametrize("step", [1, -1])
def test_nothing_is_read_past_the_first_or_last_row(monkeypatch, swiglu, step, scale):
    monkeypatch.setattr(Target, "underflow_is_slow", True)
    memory = between_unreadable_pages().reshape(-1, mmap.PAGESIZE // 16)
    memory *= scale
    gate, up = memory[::step, :64], memory[::step, -64:]
    assert_same_bits(swiglu(gate, up), af.swiglu(gate.copy(), up.copy()))
    assert_same_bits(af.relu(up), np.maximum(up, 0))


@pytest.mark.parametrize("pitch", [128, 144, 129])
def test_a_streamed_output_may_have_any_pitch(monkeypatch, swiglu, pitch):
    monkeypatch.setattr(launch, "STREAM_FROM_BYTES", 0)
    monkeypatch.setattr(launch, "PREFETCH_TILES_FROM_BYTES", 0)
    gate, up = af.split_gate(normal((500, 256)), layout="gate_first")
    out = placed(np.zeros(500 * pitch, "float32"), 0).reshape(500, pitch)[:, :128]
    assert_same_bits(swiglu(gate, up, out=out), af.swiglu(gate.copy(), up.copy()))


@pytest.mark.parametrize(("width", "is_worth_a_copy"), [(130, True), (500, False), (1000, False)])
def test_rows_are_grouped_where_that_costs_no_copy_or_one_short_one(width, is_worth_a_copy):
    x = normal((50, width))
    assert grid_of(x, x[0]).rows > 1 and grid_of(x, x[:, :1]).rows > 1
    assert (grid_of(x[:, 1:], x[0, 1:]).rows > 1) == is_worth_a_copy
    assert grid_of(x[:, 1:], x[:, :-1]).rows == 1


def test_a_tiny_crossing_does_not_shrink_the_tiles():
    x, bias = normal((256, 2, 100, 5)), normal((5, 100, 2, 1)).T
    assert grid_of(x, bias).tile_count <= 2 * 256
    assert_same_bits(af.relu(x, bias=bias), np.maximum(x + bias, 0))


def test_a_bias_that_stays_in_the_cache_is_not_prefetched(monkeypatch, swiglu):
    seen = []
    monkeypatch.setattr(launch, "PREFETCH_TILES_FROM_BYTES", 0)
    monkeypatch.setattr(launch, "build_span", lambda *a, **k: seen.append(k["large"].unfetched) or build_span(*a, **k))
    x = normal((3, 3000))
    swiglu(x, x[0])
    assert seen == [(1,)]
