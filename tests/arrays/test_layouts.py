"""A result depends on the values alone: not on shape, stride, position or overlap. Run on every back end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actfuse as af
from actfuse.testing import ulp_error
from tests.support import DTYPES, assert_same_bits, broadcastable, mixed_values, normal, on, shapes, views


def packed(array, shape=None):
    return np.array(np.broadcast_to(array, array.shape if shape is None else shape), order="C")


@pytest.mark.parametrize("dtype", DTYPES)
@given(data=st.data(), shape=shapes)
def test_any_view_gives_the_contiguous_bits(backend, dtype, data, shape):
    x = data.draw(views(shape, dtype))
    before = packed(x)
    (there,) = backend.put(x)
    assert_same_bits(backend.get(af.silu(there)), af.silu(before))
    assert_same_bits(backend.get(there), before)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@given(data=st.data(), shape=shapes)
def test_out_may_be_any_view_and_nothing_beside_it_is_written(backend, dtype, data, shape):
    x, out = data.draw(views(shape, dtype)), data.draw(views(shape, dtype))
    memory, before = out.base, out.base.copy()
    there_x, there_out, there_memory = backend.put(x, out, memory)
    assert af.silu(there_x, out=there_out) is there_out
    after = backend.get(there_memory).copy()
    memory[...] = before
    out[...] = af.silu(packed(x))
    assert_same_bits(after, memory)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@given(data=st.data(), shape=shapes)
def test_a_bias_broadcasts_as_in_numpy(backend, dtype, data, shape):
    x, bias = (data.draw(views(data.draw(broadcastable(shape)), dtype)) for _ in range(2))
    expected = af.gelu(np.asarray(x.astype("float32") + bias.astype("float32"))).astype(dtype)
    assert_same_bits(on(backend, af.gelu, x, bias=bias), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 17, 64, 127, 130])
def test_a_narrow_bias_reaches_every_row(backend, dtype, width):
    for height in (2, 3, 64, 65, 683, 20_001):
        x, bias = normal((height, width), dtype), normal(width, dtype, seed=1)
        assert_same_bits(on(backend, af.silu, x, bias=bias), af.silu(x, bias=packed(bias, x.shape)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@given(data=st.data(), shape=shapes)
def test_gradients_are_summed_to_their_operands_shapes(backend, dtype, data, shape):
    x, bias = (data.draw(views(data.draw(broadcastable(shape)), dtype)) for _ in range(2))
    full = np.broadcast_shapes(x.shape, bias.shape)
    dy = data.draw(views(full, dtype))
    wide = np.promote_types(dtype, "float32")
    terms = np.asarray(dy.astype(wide) * af.tanh.derivative(x.astype(wide) + bias.astype(wide)), np.longdouble)
    for operand, gradient in zip((x, bias), on(backend, af.tanh.backward, dy, x, bias=bias), strict=True):
        padded = (1,) * (len(full) - operand.ndim) + operand.shape
        axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
        total, size = (np.asarray(part.sum(axes), float).reshape(operand.shape) for part in (terms, abs(terms)))
        assert (gradient.shape, gradient.dtype) == (operand.shape, operand.dtype)
        assert ulp_error(gradient, total, floor=size).max() <= 2


@pytest.mark.parametrize(
    ("x_shape", "bias_shape"),
    [((3, 500, 401), (500, 401)), ((400, 1, 401), (3, 401)), ((2, 1, 140_000), (1, 2, 140_000)), ((9, 70_001), (9, 1))],
)
def test_large_gradients_are_summed_too(backend, x_shape, bias_shape):
    x, bias = np.ones(x_shape, "float32"), np.ones(bias_shape, "float32")
    dy = np.random.default_rng(0).integers(-9, 9, np.broadcast_shapes(x_shape, bias_shape)).astype("float32")
    for operand, gradient in zip((x, bias), on(backend, af.relu.backward, dy, x, bias=bias), strict=True):
        padded = (1,) * (dy.ndim - operand.ndim) + operand.shape
        axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
        np.testing.assert_array_equal(gradient, dy.sum(axes).reshape(operand.shape))


@given(st.integers(0, 40), st.integers(0, 40), st.sampled_from([1, 2, -1]), st.sampled_from([1, 2, -1]))
def test_an_out_that_overlaps_the_input_gives_numpys_result(backend, x_start, out_start, x_step, out_step):
    def pick(memory, start, step):
        return memory[start : start + 3000 * abs(step)][::step]

    memory = normal(6100)
    expected = memory.copy()
    pick(expected, out_start, out_step)[...] = af.silu(pick(memory, x_start, x_step).copy())
    whole, x, out = backend.put(memory, pick(memory, x_start, x_step), pick(memory, out_start, out_step))
    af.silu(x, out=out)
    assert_same_bits(backend.get(whole), expected)


def test_out_may_be_the_inputs_transpose_or_hold_the_bias(backend):
    x = normal((70, 70))
    expected = af.gelu(x.copy(), bias=x[3].copy())
    there, bias, out = backend.put(x, x[3], x.T)
    assert_same_bits(backend.get(af.gelu(there, bias=bias, out=out)), expected)


def test_a_backward_pass_may_write_over_its_own_operands(backend):
    dy, x, bias = normal((50, 300), seed=1), normal((50, 300)), normal(300)
    expected = on(backend, af.tanh.backward, dy, x, bias=bias)
    dy, x, bias = backend.put(dy, x, bias)
    for got, wanted in zip(af.tanh.backward(dy, x, bias=bias, out=(dy, bias)), expected, strict=True):
        assert_same_bits(backend.get(got), wanted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_result_does_not_depend_on_its_neighbours(backend, dtype):
    x = mixed_values(2000, dtype)
    order = np.argsort(x.view(f"u{x.itemsize}"))
    assert_same_bits(on(backend, af.silu, x)[order], on(backend, af.silu, x[order]))
    assert_same_bits(on(backend, af.silu, x), af.silu(x))


def test_a_new_result_follows_the_inputs_memory_order(backend):
    x = normal((4, 5, 6))
    for view in (x, x.T, x.transpose(1, 2, 0), x[:, ::2].transpose(2, 0, 1)):
        assert af.silu(*backend.put(view)).strides == np.negative(view).strides


@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0, 2)])
def test_an_empty_array_gives_an_empty_one_and_an_empty_sum_is_zero(backend, shape):
    x, bias = np.zeros(shape, "float32"), np.ones(shape[-1], "float32")
    assert on(backend, af.silu, x).shape == shape
    dx, dbias = on(backend, af.tanh.backward, x, x, bias=bias)
    assert dx.shape == shape
    assert_same_bits(dbias, np.zeros_like(bias))


@pytest.mark.parametrize(
    ("x_dtype", "bias_dtype", "result"),
    [
        ("float16", "bfloat16", "float32"),
        ("float16", "int8", "float16"),
        ("bfloat16", "bool", "bfloat16"),
        ("float32", "int64", "float64"),
        ("float16", "float64", "float64"),
        ("uint8", "int16", "float64"),
    ],
)
def test_mixed_operands_promote_as_in_numpy(backend, x_dtype, bias_dtype, result):
    x, bias = abs(normal((5, 40))).astype(x_dtype), np.round(normal(40)).astype(bias_dtype)
    wide = "float64" if result == "float64" else "float32"
    assert_same_bits(on(backend, af.silu, x, bias=bias), af.silu(x.astype(wide) + bias.astype(wide)).astype(result))


def test_python_scalars_are_weak_and_numpy_scalars_are_not(backend):
    x = normal(40)
    assert_same_bits(on(backend, af.silu, x, bias=0.1), af.silu(x + np.float32(0.1)))
    assert_same_bits(on(backend, af.silu, x, bias=np.float64(0.1)), af.silu(x.astype("float64") + 0.1))


@pytest.mark.parametrize(("dtype", "half_ulp"), [("float16", 2.0**-11), ("bfloat16", 2.0**-8)])
def test_a_narrow_gradient_is_rounded_once_from_float64(backend, dtype, half_ulp):
    dy = 1 + half_ulp + np.array([-(2.0**-40), 0, 2.0**-40])
    dx, _ = on(backend, af.relu.backward, dy, np.ones(3, dtype), bias=np.ones(3))
    assert_same_bits(dx, np.array([1, 1, 1 + 2 * half_ulp], dtype))
