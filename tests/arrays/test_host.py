"""What NumPy users may pass, and what they get back."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import actfuse as af
from tests.support import assert_same_bits, normal


@pytest.mark.parametrize("x", [[1, 2], (1.0, 2.0), range(1, 3), [np.float64(1), 2], np.array([1, 2], "uint8")])
def test_sequences_and_integers_give_float64(x):
    assert_same_bits(af.silu(x), af.silu(np.array([1.0, 2.0])))


@pytest.mark.parametrize(
    ("x", "kind"),
    [(1, np.float64), (1.0, np.float64), (True, np.float64), (np.int8(1), np.float64)]
    + [(kind(1), kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)],
)
def test_a_scalar_gives_a_scalar(x, kind):
    for result in (af.silu(x), af.silu.derivative(x), af.silu.backward(1.0, x)):
        assert type(result) is kind
    assert af.silu(x) == af.silu(np.ones(1, kind))[0]


def test_a_zero_dimensional_array_stays_one():
    result = af.sigmoid(np.zeros((), "float32"))
    assert (type(result), result.shape, result) == (np.ndarray, (), 0.5)


def test_a_scalar_operand_has_a_scalar_gradient():
    _, dbias = af.relu.backward(np.ones(5, "float32"), np.ones(5, "float32"), bias=1)
    assert (type(dbias), dbias) == (np.float32, 5)


def test_dy_converts_and_never_promotes():
    x = normal(50)
    assert_same_bits(af.silu.backward(np.full(50, 0.1), x), np.float32(0.1) * af.silu.derivative(x))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_byte_swapped_arrays_work(dtype):
    x = normal((9, 200)).astype(dtype)
    swapped = x.astype(x.dtype.newbyteorder())
    assert_same_bits(af.silu(swapped), af.silu(x))
    assert_same_bits(af.silu(swapped[:, ::3]), af.silu(x[:, ::3]))
    if dtype != "int32":
        assert_same_bits(af.silu(swapped, out=swapped), af.silu(x))


def test_unaligned_arrays_and_record_fields_work():
    x = normal(3000)
    shifted = np.zeros(x.nbytes + 1, "uint8")[1:].view("float32")
    field = np.zeros(x.size, [("tag", "uint8"), ("value", "float32")])["value"]
    for array in (shifted, field):
        array[...] = x
        assert not array.flags.aligned
        assert_same_bits(af.silu(array), af.silu(x))
        assert_same_bits(af.silu(array, out=array), af.silu(x))


def test_memory_maps_work(tmp_path):
    x = normal((20, 30))
    np.save(tmp_path / "x.npy", x)
    result = af.silu(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert type(result) is np.ndarray
    writable = np.load(tmp_path / "x.npy", mmap_mode="r+")
    assert_same_bits(af.silu(writable, out=writable), result)
    assert_same_bits(result, af.silu(x))


def test_the_most_axes_that_numpy_allows_work():
    x = normal(2**10).reshape((2,) * 10 + (1,) * 54)
    assert_same_bits(af.silu(x[::-1].T), af.silu(x)[::-1].T)


def test_large_arrays_with_gaps_and_several_outputs_have_the_same_bits():
    row = normal(2050)
    packed, dy = np.tile(row, (3000, 1)), np.ones((3000, 1025), "float32")
    expected = af.swiglu.backward(1.0, *af.split_gate(row))
    for out in (None, af.split_gate(np.empty_like(packed)), (np.empty_like(dy), np.empty_like(dy))):
        for got, wanted in zip(af.swiglu.backward(dy, *af.split_gate(packed), out=out), expected, strict=True):
            assert (got == wanted).all()


CALLS = {
    "in place": lambda a: af.silu(a, out=a),
    "transposed": lambda a: af.silu(a[:1000, :1000].T, out=a[1000:, 1000:]),
    "halves": lambda a: af.silu(a[:, :1000], out=a[:, 1000:]),
    "interleaved": lambda a: af.silu(a[:, ::2], out=a[:, 1::2]),
    "integers": lambda a: af.silu(a.view("int64")[:, :1000], out=a[:, 1000:]),
    "broadcast": lambda a: af.silu(np.broadcast_to(a[0], a.shape), out=a),
    "summed": lambda a: af.silu.backward(a[:1000], a[:1000], bias=a[1000], out=(a[:1000], a[1001])),
    "large sum": lambda a: af.silu.backward(
        1.0, a[:1000].reshape(2, -1), bias=a[1000:1500].ravel(), out=(a[:1000].reshape(2, -1), a[1500:].ravel())
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_no_layout_needs_a_full_size_temporary(call):
    memory = np.ones((2000, 2000))
    call(memory)
    tracemalloc.start()
    try:
        call(memory)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 << 20


@pytest.mark.parametrize("shift", [-100, -1, 0, 1, 100, 1000])
@pytest.mark.parametrize("function", [af.silu, af.softmax, af.fuse(lambda x: af.tanh(x) * x)])
def test_a_repeated_call_still_guards_against_overlap(function, shift):
    memory = normal(3000).copy()
    x, out = memory[1000:2000], memory[1000 + shift : 2000 + shift]
    expected = function(x.copy(), out=np.empty_like(x))
    assert function(x, out=out) is out
    assert_same_bits(out, expected)


def test_a_repeated_call_in_place_guards_its_other_operands():
    memory = normal(1001).copy()
    gate, up = memory[1:], memory[:-1]
    expected = af.swiglu(gate.copy(), up.copy(), out=np.empty_like(gate))
    assert_same_bits(af.swiglu(gate, up, out=gate), expected)


def test_a_repeated_call_still_checks_out():
    x = normal((4, 4))
    af.elu(x, out=np.empty_like(x))
    read_only, masked, out = np.zeros_like(x), np.ma.zeros((4, 4), x.dtype), np.zeros_like(x)
    read_only.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        af.elu(x, out=read_only)
    with pytest.raises(TypeError, match="out is of type"):
        af.elu(x, out=masked)
    with pytest.raises(ValueError, match="alpha"):
        af.elu(x, alpha=np.nan, out=out)
    assert not (read_only.any() or masked.any() or out.any())
