"""The ways round AMD's slow instructions change no bit. They are forced on here, so that any processor tests them."""

import numpy as np
import pytest

import actfuse as af
from actfuse._catalogue import ACTIVATIONS, THE_NINE
from actfuse_kernels.cpu import subnormals
from actfuse_kernels.cpu.target import Target
from actfuse_kernels.formulas import gated
from actfuse_kernels.graph import FLOAT32, Operation, fma
from tests.cpu.processors import ZEN3, ZEN4, ZEN5
from tests.cpu.support import between_unreadable_pages, compiled, host_and_avx2, span_for
from tests.support import DTYPES, WIDE_DTYPES, assert_same_bits, mixed_values, normal

SILU = ACTIVATIONS["silu"].formula.plain
QUOTIENT = Operation("quotient", ("x", "y"), (), lambda x, y: [fma(x / y, 1, -0.0)])
STRETCH = subnormals.SAMPLE_EVERY


def with_subnormal_stretches(dtype):
    smallest = float(np.finfo(dtype).smallest_normal)
    sizes = np.repeat([smallest, smallest, smallest**0.5], STRETCH)  # only the squares of the last are subnormal
    tiny = (normal(3 * STRETCH, "float64", scale=0.1) * sizes).astype(dtype)
    tiny[::7], tiny[1::7] = 0.0, -0.0
    x = np.r_[tiny, mixed_values(STRETCH, dtype), tiny]
    x[STRETCH + 100 : 2 * STRETCH] = mixed_values(STRETCH, dtype)[100 - STRETCH :]  # the sample does not see these
    return x


@host_and_avx2
@pytest.mark.parametrize("name", THE_NINE)
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_the_way_round_underflow_changes_no_bit(target, name, dtype):
    x = with_subnormal_stretches(dtype)
    plain, spared, wider = (np.empty_like(x) for _ in range(3))
    for slow, zen5, out in ((False, False, plain), (True, False, spared), (True, True, wider)):
        compiled(ACTIVATIONS[name].formula.plain, dtype, target, underflow_is_slow=slow, is_zen5=zen5)(x, out)
    assert_same_bits(spared, plain)
    assert_same_bits(wider, plain)


@host_and_avx2
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_a_subnormal_is_divided_exactly_by_any_power_of_two_and_its_neighbours(target, dtype):
    info = np.finfo(dtype)
    exponents = [*range(info.minexp - 3, info.minexp + 3), *range(-3, 4), *range(info.maxexp - 3, info.maxexp)]
    powers = np.ldexp(np.ones(1, dtype), exponents)
    sizes = np.r_[powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), np.array([0, np.inf, np.nan], dtype)]
    divisor = np.repeat(np.r_[sizes, -sizes], 128)  # whole registers of each
    x = normal(divisor.size, dtype, scale=0.1) * info.smallest_normal
    got = np.empty_like(x)
    compiled(QUOTIENT, dtype, target, underflow_is_slow=True)(x, divisor, got)
    with np.errstate(all="ignore"):
        assert_same_bits(got, x / divisor)


@host_and_avx2
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_a_lifted_dividend_keeps_its_quotient(target, dtype):
    x = with_subnormal_stretches(dtype)
    divisor, got = np.random.default_rng(0).choice(mixed_values(x.size, dtype), x.size), np.empty_like(x)
    divisor[::5] = np.finfo(dtype).max / np.arange(1, divisor[::5].size + 1)  # these overflow when they are lifted
    compiled(QUOTIENT, dtype, target, underflow_is_slow=True)(x, divisor, got)
    with np.errstate(all="ignore"):
        assert_same_bits(got, x / divisor)


@pytest.mark.parametrize(("name", "lifts"), [("gelu", True), ("mish", False), ("softplus", False)])
def test_only_a_dividend_that_shrinks_with_the_input_is_lifted(name, lifts):
    edge = span_for(ACTIVATIONS[name].formula.plain, "float32", ZEN3).module.globals["edge"]
    assert (f"(i32 {FLOAT32.bits(2**23)})" in str(edge)) == lifts


def test_zen5_takes_two_registers_of_subnormals_at_a_time():
    narrow, wide = (str(span_for(SILU, "float32", target).module.globals["edge"]) for target in (ZEN4, ZEN5))
    assert "llvm.fma.v16f32" in narrow and "llvm.fma.v32f32" in wide


@host_and_avx2
def test_the_wider_ends_touch_nothing_outside(target):
    run, memory = compiled(SILU, "float32", target, underflow_is_slow=True, is_zen5=True), between_unreadable_pages()
    for size in range(1, 100):
        for x in (memory[:size], memory[-size:]):
            got = np.full(size + 64, 7, "float32")
            run(x, got[32:-32])
            assert_same_bits(got, np.pad(af.silu(x), 32, constant_values=7))


@host_and_avx2
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_subnormals_in_any_input_keep_their_bits_in_place(target, dtype):
    x = with_subnormal_stretches(dtype)
    results = [[np.roll(x, shift * STRETCH) for shift in range(3)] for _ in range(2)]
    for slow, (dy, gate, up) in zip((False, True), results, strict=True):
        compiled(gated.swiglu.gradient(), dtype, target, underflow_is_slow=slow)(dy, gate, up, gate, up)
    for plain, spared in zip(*results, strict=True):
        assert_same_bits(spared, plain)


def test_every_input_is_sampled_for_subnormals():
    def loads(operation):
        sampler = next(block for block in span_for(operation, "float32", ZEN5).blocks if "fcmp olt" in str(block))
        return str(sampler).count("fcmp olt")

    assert [loads(operation) for operation in (SILU, gated.swiglu, gated.swiglu.gradient())] == [1, 2, 3]


def test_only_code_for_the_tails_fuses_its_products(monkeypatch):
    def products(function):
        return [count for block in function.blocks if (count := str(block).count("fmul"))]

    mish = ACTIVATIONS["mish"].formula.plain
    zen3, zen5 = (span_for(mish, "float32", target) for target in (ZEN3, ZEN5))
    assert not products(zen3) and products(zen3.module.globals["pipeline"])
    monkeypatch.setattr(Target, "underflow_is_slow", False)
    rare, usual = products(span_for(mish, "float32", ZEN5))
    assert rare > usual and products(zen5) == [usual]


@host_and_avx2
@pytest.mark.parametrize("dtype", DTYPES)
def test_unmasked_steps_at_the_ends_write_nothing_outside(target, dtype):
    run, x = compiled(SILU, dtype, target, masked_stores_are_slow=True), normal(100, dtype)
    for size in range(1, x.size):
        got, expected = np.full_like(x, 7), np.full_like(x, 7)
        run(x[:size], got[1 : size + 1])
        expected[1 : size + 1] = af.silu(x[:size])
        assert_same_bits(got, expected)


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_output_with_gaps_is_written_with_or_without_masks(monkeypatch, dtype, slow):
    monkeypatch.setattr(Target, "masked_stores_are_slow", slow)
    x = normal(1234 + slow, dtype)  # a shape of its own, so that no plan is reused
    out = np.full(2 * x.size, 7, x.dtype)
    af.silu(x, out=out[::2])
    assert_same_bits(out[::2], af.silu(x))
    assert (out[1::2] == 7).all()
