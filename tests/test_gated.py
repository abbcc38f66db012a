"""Gated units, prelu and bias are their steps, bit for bit, forward and backward."""

import numpy as np
import pytest

import actfuse as af
from actfuse import reference
from actfuse.testing import ulp_error
from actfuse_kernels.formulas import gated
from actfuse_kernels.graph import FLOAT32, FLOAT64
from tests.support import WIDE_DTYPES, assert_same_bits, mixed_values, normal, on

UNITS = [
    (af.glu, af.sigmoid, {}),
    (af.reglu, af.relu, {}),
    (af.geglu, af.gelu, {}),
    (af.geglu, af.gelu, {"approximate": "tanh"}),
    (af.swiglu, af.silu, {}),
    (af.swiglu, af.silu, {"beta": 1.702}),
]


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@pytest.mark.parametrize(("unit", "activation", "keywords"), UNITS)
def test_a_gated_unit_is_its_steps(backend, unit, activation, keywords, dtype):
    gate, up, dy = (mixed_values(4000, dtype, seed) for seed in range(3))
    dgate, dup = on(backend, unit.backward, dy, gate, up, **keywords)
    with np.errstate(all="ignore"):
        assert_same_bits(on(backend, unit, gate, up, **keywords), activation(gate, **keywords) * up)
        assert_same_bits(dgate, activation.backward(dy * up, gate, **keywords))
        assert_same_bits(dup, dy * activation(gate, **keywords))


@pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=lambda format: format.name)
@pytest.mark.parametrize("default", [True, False])
@pytest.mark.parametrize("unit", [gated.swiglu, gated.geglu, gated.geglu_tanh], ids=lambda unit: unit.name)
def test_a_backward_pass_takes_one_exponential(unit, default, format):
    steps = unit.gradient().program(format, default=default).steps
    powers_of_two = [step for step in steps if step.value.op == "shl" and step.value.args[0].op != "const"]
    assert len(powers_of_two) == 1


def test_swiglu_with_a_limit_and_an_offset(backend):
    gate, up, dy = (np.round(normal(2000, seed=seed, scale=6), 1) for seed in range(3))
    keywords = {"beta": 1.75, "limit": 7.0, "up_offset": 1.0}
    capped, factor = np.minimum(gate, 7), np.clip(up, -7, 7) + 1
    got = on(backend, af.swiglu, gate, up, **keywords)
    assert_same_bits(got, af.silu(capped, beta=1.75) * factor)
    assert ulp_error(got, reference.swiglu(gate, up, **keywords), floor=abs(af.silu(capped, beta=1.75))).max() < 8

    assert (gate == 7).any() and (up == -7).any()
    dgate, dup = on(backend, af.swiglu.backward, dy, gate, up, **keywords)
    np.testing.assert_array_equal(dgate, np.where(gate <= 7, af.silu.backward(dy * factor, capped, beta=1.75), 0))
    np.testing.assert_array_equal(dup, np.where(abs(up) <= 7, dy * af.silu(capped, beta=1.75), 0))


def test_prelu_sums_the_weights_gradient_by_channel(backend):
    x, dy = np.round(normal((4, 3, 9, 9))), np.round(normal((4, 3, 9, 9), seed=1))
    weight = np.array([0.25, -2, 0], "float32").reshape(3, 1, 1)
    np.testing.assert_array_equal(on(backend, af.prelu, x, weight), np.where(x > 0, x, x * weight))
    dx, dweight = on(backend, af.prelu.backward, dy, x, weight)
    np.testing.assert_array_equal(dx, np.where(x > 0, dy, dy * weight))
    np.testing.assert_array_equal(dweight.ravel(), (dy * np.minimum(x, 0)).sum((0, 2, 3)))


def test_prelu_keeps_nan_and_takes_the_limit_at_infinity():
    x, weight = np.array([np.nan, np.inf, -np.inf, -np.inf]), np.array([1.0, 0, 0, 2])
    np.testing.assert_array_equal(af.prelu(x, weight), [np.nan, np.inf, 0, -np.inf])
    np.testing.assert_array_equal(af.prelu.backward(1.0, x, weight), [[np.nan, 1, 0, 2], [np.nan, 0, -np.inf, -np.inf]])


@pytest.mark.parametrize("order", [1, 2])
def test_a_derivative_takes_a_bias(order):
    x, bias = normal((5, 40)), normal(40, seed=1)
    assert_same_bits(af.mish.derivative(x, order=order, bias=bias), af.mish.derivative(x + bias, order=order))


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@pytest.mark.parametrize("bias_shape", [(), (3,), (1 << 20, 1)])
def test_the_error_of_a_sum_does_not_grow_with_its_length(backend, dtype, bias_shape):
    dy, bias = np.full((1 << 20, 3), 0.1, dtype), np.ones(bias_shape, dtype)
    _, dbias = on(backend, af.relu.backward, dy, dy, bias=bias)
    assert ulp_error(dbias, np.full(bias_shape, float(dy[0, 0]) * (dy.size // bias.size))).max() <= 1


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_a_sum_with_an_infinite_term_is_infinite(backend, dtype):
    dy = np.r_[np.ones(40_000), np.inf, 1].astype(dtype)
    assert on(backend, af.relu.backward, dy, np.ones_like(dy), bias=np.ones(1, dtype))[1] == np.inf


@pytest.mark.parametrize(
    ("layout", "gate", "up"),
    [("gate_first", [0, 1], [2, 3]), ("up_first", [2, 3], [0, 1]), ("interleaved", [0, 2], [1, 3])],
)
@pytest.mark.parametrize("axis", [0, -1])
def test_split_gate_gives_views(layout, gate, up, axis):
    packed = normal((4, 4))
    for half, places in zip(af.split_gate(packed, layout=layout, axis=axis), (gate, up), strict=True):
        assert np.shares_memory(half, packed)
        np.testing.assert_array_equal(half, packed.take(places, axis))


@pytest.mark.parametrize("layout", ["gate_first", "interleaved"])
def test_gradients_can_be_written_into_one_packed_array(backend, layout):
    packed, dy = normal((30, 600)), normal((30, 300), seed=1)
    expected = af.swiglu.backward(dy, *af.split_gate(packed, layout=layout))
    there, dy = backend.put(packed, dy)
    halves = af.split_gate(there, layout=layout)
    af.swiglu.backward(dy, *halves, out=halves)
    for got, wanted in zip(af.split_gate(backend.get(there), layout=layout), expected, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: af.split_gate(np.ones((2, 5))), ValueError, "length 5 along axis 1; it must be even"),
        (lambda: af.split_gate(np.ones(4), layout="both"), ValueError, "layout is 'both'"),
        (lambda: af.split_gate(np.ones(4), axis=1), ValueError, "axis 1 is out of bounds"),
        (lambda: af.split_gate(1.0), TypeError, "packed is of type float"),
        (lambda: af.swiglu(1.0, 1.0, limit=0), ValueError, "limit is 0.0; it must be above 0"),
        (lambda: af.swiglu(1.0, 1.0, limit=np.inf), ValueError, "None for no limit"),
        (lambda: af.swiglu(np.ones(2), np.ones(3)), ValueError, r"gate has shape \(2,\), up has shape \(3,\)"),
        (lambda: af.swiglu.backward(1.0, 1.0), TypeError, "takes dy, gate and up"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
