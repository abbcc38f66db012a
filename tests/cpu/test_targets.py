"""Every instruction set gives the same bits, as vector code, whatever the thread's floating-point mode."""

import ctypes
import re

import numpy as np
import pytest
from llvmlite import binding, ir

import actfuse as af
from actfuse._accuracy import Case
from actfuse._catalogue import ACTIVATIONS, THE_NINE
from actfuse_kernels.cpu import float_mode
from actfuse_kernels.cpu.lanes import I8, I32, I64, call_intrinsic
from actfuse_kernels.cpu.target import MachineCode, host
from tests.cpu.processors import ARM, AVX2, GENERIC
from tests.cpu.support import compiled, on_x86, span_for
from tests.support import DTYPES, WIDE_DTYPES, assert_same_bits, every_value, mixed_values, nans, run_python

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

targets = pytest.mark.parametrize("target", [GENERIC, pytest.param(AVX2, marks=on_x86)], ids=lambda target: target.cpu)


def run_on(target, name, order, x):
    result = np.empty_like(x)
    compiled(ACTIVATIONS[name].formula.operation(order), x.dtype.name, target)(x, result)
    return result


def assembly_of(name, dtype, target):
    return target.assembly(span_for(ACTIVATIONS[name].formula.plain, dtype, target).module)


def assert_agrees_with_host(name, order, x, target):
    assert_same_bits(run_on(target, name, order, x), Case(ACTIVATIONS[name], order).run(x))


@targets
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_another_instruction_set_gives_the_same_bits(target, name):
    for dtype in WIDE_DTYPES:
        for order in range(3 if name in THE_NINE else 1):
            assert_agrees_with_host(name, order, mixed_values(20_001, dtype), target)


@targets
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["softplus", "silu", "relu_squared", "leaky_relu"])
def test_another_instruction_set_converts_16_bit_types_alike(target, name, dtype):
    assert_agrees_with_host(name, 0, every_value(dtype)[1:], target)


@pytest.mark.parametrize("name", THE_NINE)
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_no_nan_hides_a_far_value_in_the_same_step(name, dtype):
    far = np.array([-95, -720, -np.inf, 95, np.inf], dtype)
    for nan in nans(dtype):
        x = np.full((len(far), 64, 64), nan)
        x[:, range(64), range(64)] = far[:, None]
        got = run_on(host(), name, 0, x.ravel()).reshape(x.shape)
        assert_same_bits(got.diagonal(0, 1, 2), np.repeat(run_on(GENERIC, name, 0, far)[:, None], 64, 1))


@pytest.mark.parametrize("dtype", ["bfloat16", *WIDE_DTYPES])
def test_every_nan_compares_as_false(dtype):
    either = af.fuse(lambda x, y: np.where((x > 1) | (y > 1), 2, 3) + np.where(x > 5, x, 5))
    x = np.tile(nans(dtype), 64)
    for nan in (x, float(nans("float64")[-1])):
        assert_same_bits(either(nan, np.full_like(x, 4)), np.full_like(x, 7))


def test_numbas_variables_choose_the_instruction_set():
    script = """
        import numpy as np, actfuse as af
        from actfuse_kernels.cpu import host
        x = np.arange(1 << 16, dtype="uint16").view("float16")[:0x7C00]
        print(host().register_bits, af.gelu(x[::-1]).view("uint16").sum())
    """
    expected = af.gelu(every_value("float16")[:0x7C00]).view("uint16").sum()
    assert run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == f"128 {expected}"


@on_x86
def test_an_avx2_build_is_avx2_vector_code():
    assembly = assembly_of("silu", "float32", AVX2)
    assert re.search(r"vfmadd\w+ps\s.*ymm", assembly)
    assert "zmm" not in assembly and not re.search(r"v(mul|div|fmadd\d+)ss", assembly)
    assert "vpack" not in assembly  # masks are combined at their full width


@on_x86
def test_spilled_registers_are_aligned():
    assembly = assembly_of("gelu", "float64", AVX2)
    assert set(re.findall(r"vmov(?:dq)?([au])\w*\s+%ymm\d+, -?\d*\(%rsp\)", assembly)) == {"a"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_arm_build_is_vector_code_without_library_calls(dtype):
    for name in THE_NINE:
        assembly = assembly_of(name, dtype, ARM)
        assert re.search(r"fmla\s+v\d+\.(4s|2d)", assembly)
        assert not re.search(r"\s(fmadd|fmul|fdiv)\s+[sd]\d", assembly)
        assert not re.search(r"\b(fmaf?|__(extend|trunc|gnu)\w+)\b", assembly)


@pytest.mark.parametrize("dtype", ["bfloat16", *WIDE_DTYPES])
def test_an_arm_build_quiets_each_register_that_it_loads(dtype):
    span = assembly_of("softplus", dtype, ARM).partition("span:")[2]
    assert len(re.findall(r"fminnm\s+v\d+\.\w+, (v\d+\.\w+), \1\n", span)) == ARM.wide_registers


def test_an_arm_build_guards_the_floating_point_mode():
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "guard")
    builder = ir.IRBuilder(function.append_basic_block())
    float_mode.emit_leave(builder, ARM, float_mode.emit_enter(builder, ARM))
    builder.ret_void()
    assert re.findall(r"(mrs|msr)\s.*FPCR", ARM.assembly(function.module)) == ["mrs", "msr", "msr"]


@pytest.fixture
def swap_mode():
    """Sets the thread's MXCSR or FPCR, and gives what it held, less the exception flags."""
    function = ir.Function(ir.Module(), ir.FunctionType(I64, [I64]), "swap")
    builder = ir.IRBuilder(function.append_basic_block())
    if host().is_arm:
        held = call_intrinsic(builder, "aarch64.get.fpcr", I64)
        call_intrinsic(builder, "aarch64.set.fpcr", ir.VoidType(), function.args[0])
    else:
        old, new = builder.alloca(I32), builder.alloca(I32)
        builder.store(builder.trunc(function.args[0], I32), new)
        for name, slot in (("stmxcsr", old), ("ldmxcsr", new)):
            call_intrinsic(builder, f"x86.sse.{name}", ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
        held = builder.and_(builder.zext(builder.load(old), I64), I64(~0x3F))
    builder.ret(held)
    code = MachineCode(function, host())
    yield ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(code.address)


@pytest.mark.parametrize(
    ("mxcsr", "fpcr"), [(0x9FC0, 1 << 24), (0x7F80, 3 << 22)], ids=["flush to zero", "round to zero"]
)
def test_the_callers_mode_changes_no_bit_and_is_kept(swap_mode, set_threads, mxcsr, fpcr):
    mode = fpcr if host().is_arm else mxcsr
    x = np.r_[mixed_values(1 << 17, "float32"), np.float32(-90)]
    tiny = np.full((3, 5), 1e-40, "float32")

    def results():
        arrays = af.sigmoid(x), af.silu(x[::2], beta=1.1), af.relu.backward(tiny, tiny, bias=tiny[0])[1]
        parameters = af.leaky_relu(x[:99], negative_slope=tiny[0, 0]), af.silu([1e300], beta=1e-310)
        return *arrays, *parameters, af.relu(tiny[0, 0]), af.fuse(lambda x: x * 1e-310)(2.0)

    set_threads(1)
    expected = results()
    before = swap_mode(mode)
    try:
        set_threads(2)  # new workers inherit the mode
        got = results()
    finally:
        after = swap_mode(before)
    assert after == mode
    assert got[0][-1] == np.float32(8.1940126e-40)
    for mine, theirs in zip(got, expected, strict=True):
        assert_same_bits(mine, theirs)
