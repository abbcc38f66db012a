"""Every function of the catalogue keeps its published bounds, with any parameters."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from actfuse._accuracy import Case
from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels import cpu
from actfuse_kernels.graph import FLOAT32, FLOAT64
from actfuse_kernels.plan import Element, Layout, plan_loop
from tests.support import WIDE_DTYPES, assert_same_bits, every_value, mixed_values, normal, special_values

ORDERS = (0, 1, 2)
CORE = {"softplus", "log_sigmoid", "sigmoid", "silu", "tanh", "elu"}

each_function = pytest.mark.parametrize("entry", ACTIVATIONS.values(), ids=ACTIVATIONS)
with_parameters = pytest.mark.parametrize(
    "entry", [entry for entry in ACTIVATIONS.values() if entry.formula.parameters], ids=lambda entry: entry.name
)


def assert_within_bound(entry, x, **parameters):
    for order in ORDERS:
        case = Case(entry, order, parameters)
        errors = case.errors(x)
        assert errors.max() <= case.bound(x.dtype.name), f"{case} at {x[errors.argmax()]!r}"


@each_function
def test_published_bounds_are_within_the_ceilings(entry):
    core = entry.name in CORE or entry.formula.orders[0].body.__module__.endswith("piecewise")
    for order in ORDERS:
        assert entry.formula.orders[order].max_ulp <= (2 if core else 4) * 2**order


@each_function
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_input(entry, dtype):
    assert_within_bound(entry, every_value(dtype))


@each_function
@pytest.mark.parametrize(("dtype", "count"), [("float32", 100_000), ("float64", 400)])
def test_ordinary_extreme_and_special_inputs(entry, dtype, count):
    unit = np.random.default_rng(0).uniform(-1, 1, count // 4).astype(dtype)
    # The end of the subnormals lies near 104 in float32 and 745 in float64.
    tail = unit * (120 if dtype == "float32" else 800)
    edges = np.nextafter(special_values(dtype), np.zeros(1, dtype))
    assert_within_bound(entry, np.concatenate([mixed_values(count, dtype), unit, tail, edges]))


@each_function
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_multiples_of_ln_2_whose_remainder_all_but_vanishes(entry, dtype):
    x = (np.arange(-90, 91) * math.log(2)).astype(dtype)
    errors = Case(entry).errors(np.r_[x, np.nextafter(x, -100), np.nextafter(x, 100)])
    assert errors.max() <= Case(entry).bound(dtype)


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_the_slope_of_softplus_is_sigmoid_bit_for_bit(dtype):
    x = mixed_values(20_000, dtype)
    assert_same_bits(Case(ACTIVATIONS["softplus"], 1).run(x), Case(ACTIVATIONS["sigmoid"]).run(x))


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_softplus_of_zero_is_ln_2_correctly_rounded(dtype):
    zeros, ln_2 = np.array([0.0, -0.0], dtype), np.array("0.693147180559945309417232", dtype).item()
    assert Case(ACTIVATIONS["softplus"]).run(zeros).tolist() == [ln_2, ln_2]
    assert Case(ACTIVATIONS["log_sigmoid"]).run(zeros).tolist() == [-ln_2, -ln_2]


def test_float64_mish_keeps_a_margin_where_all_its_roundings_peak():
    x = -11 * math.log(2) + np.random.default_rng(0).uniform(2.0**-12, 2.0**-11, 20_000)
    assert Case(ACTIVATIONS["mish"]).errors(x).max() <= 3.25


def test_float32_mish_keeps_a_margin_where_all_its_roundings_peak():
    x = np.arange(*np.float32([-3.35, -3.5]).view(np.uint32), dtype=np.uint32).view(np.float32)
    assert Case(ACTIVATIONS["mish"]).errors(x).max() <= 3


@pytest.mark.parametrize(
    ("name", "order", "x"), [("gelu_tanh", 2, 2.6540910152538566), ("softplus_inverse", 2, 0.35196346812635926)]
)
def test_float64_keeps_its_bound_on_inputs_too_rare_for_a_sample(name, order, x):
    case = Case(ACTIVATIONS[name], order)
    assert case.errors(np.array([x]))[0] <= case.bound("float64")


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_hard_swish_keeps_its_bound_where_its_gate_has_few_bits(dtype):
    x = -3 + np.arange(200, dtype=dtype) * np.spacing(np.array(3, dtype))
    case = Case(ACTIVATIONS["hard_swish"])
    assert case.errors(x).max() <= case.bound(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("beta", [1e-3, 0.1, 0.3, 1.7])
def test_the_slope_of_softplus_inverse_overflows_no_sooner_than_it_must(dtype, beta):
    edge = np.array(2.0 ** -np.finfo(dtype).maxexp / beta, dtype)
    x = edge + np.arange(-20, 20, dtype=dtype) * np.spacing(edge)
    case = Case(ACTIVATIONS["softplus_inverse"], 1, {"beta": beta})
    assert case.errors(x).max() <= case.bound(dtype)


@each_function
@settings(max_examples=15)
@given(x=arrays("float32", st.integers(1, 40)))
def test_any_float32_array_is_close_to_the_reference(entry, x):
    assert_within_bound(entry, x)


def parameter_values(entry, sizes):
    def values(parameter):
        if parameter.domain == "above 0":
            return sizes
        return st.one_of(sizes, st.just(0.0), *([sizes.map(lambda size: -size)] * (parameter.domain == "finite")))

    def in_order(chosen):
        return (
            dict(zip(("min_val", "max_val"), sorted(chosen.values()), strict=True)) if "min_val" in chosen else chosen
        )

    return st.fixed_dictionaries({p.name: values(p) for p in entry.formula.parameters}).map(in_order)


def inputs_for(parameters, dtype, count, seed):
    """Inputs that reach each regime, whether a parameter multiplies x or divides it."""
    x = np.r_[mixed_values(count, dtype, seed), normal(count // 4, dtype, seed, scale=600)]
    size = abs(next(iter(parameters.values()))) or 1
    with np.errstate(all="ignore"):
        return np.concatenate([x, x * np.array(size, dtype), x / np.array(size, dtype)])


@with_parameters
@pytest.mark.parametrize(("dtype", "count"), [("float32", 4000), ("float64", 24)])
@settings(max_examples=12)
@given(data=st.data(), seed=st.integers(0, 999))
def test_a_parameter_adds_at_most_two_ulp(entry, dtype, count, data, seed):
    parameters = data.draw(parameter_values(entry, st.floats(-20, 20).map(lambda power: 2.0**power)))
    assert_within_bound(entry, inputs_for(parameters, dtype, count, seed), **parameters)


@with_parameters
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_an_extreme_parameter_gives_no_false_nan_or_infinity(entry, dtype):
    info = np.finfo(dtype)
    for size in (info.smallest_subnormal, info.smallest_normal, 1e-30, 1e30, info.max / 3, info.max):
        parameters = {p.name: float(size) for p in entry.formula.parameters}
        assert_within_bound(entry, inputs_for(parameters, dtype, 2000 if dtype == "float32" else 24, 0), **parameters)


@with_parameters
@pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=lambda format: format.name)
def test_the_default_and_the_general_kernel_agree(entry, format):
    x = mixed_values(20_000, format.name)
    layout = Layout(Element(format.name), x.shape, x.strides)
    for order in ORDERS:
        program, general = entry.formula.operation(order).program(format, default=False), np.empty_like(x)
        launch = cpu.prepare(program, plan_loop(x.shape, [layout], [layout]), fresh=True)
        launch((x, general, *(parameter.example for parameter in entry.formula.parameters)))
        assert_same_bits(general, Case(entry, order).run(x))


@each_function
def test_each_listed_root_is_one(entry):
    for order in ORDERS:
        for root in entry.formula.orders[order].roots:
            below, above = Case(entry, order).reference(root + np.array([-1e-12, 1e-12]), "float64")
            assert below * above < 0


@each_function
@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_backward_is_dy_times_the_derivative(entry, dtype):
    x, dy = mixed_values(2000, dtype), mixed_values(2000, dtype, seed=1)
    keywords = entry.options | {parameter.name: parameter.example for parameter in entry.formula.parameters}
    with np.errstate(all="ignore"):
        expected = dy * entry.function.derivative(x, **keywords)
    assert_same_bits(entry.function.backward(dy, x, **keywords), expected)


RANGES = {
    "sigmoid": (0, 1),
    "hard_sigmoid": (0, 1),
    "tanh": (-1, 1),
    "softsign": (-1, 1),
    "softcap": (-30, 30),
    "softplus": (0, math.inf),
    "squareplus": (0, math.inf),
    "log_sigmoid": (-math.inf, 0),
    "elu": (-1, math.inf),
    "silu": (-0.2785, math.inf),
    "gelu": (-0.17, math.inf),
    "mish": (-0.309, math.inf),
}
any_floats = st.sampled_from(WIDE_DTYPES).flatmap(lambda dtype: arrays(dtype, 8, elements={"allow_nan": False}))


@pytest.mark.parametrize("name", RANGES)
@settings(max_examples=20)
@given(drawn=any_floats)
def test_results_stay_in_range(name, drawn):
    result = Case(ACTIVATIONS[name]).run(np.r_[drawn, normal(50_000, drawn.dtype, scale=20)])
    assert RANGES[name][0] <= result.min() and result.max() <= RANGES[name][1]


@pytest.mark.parametrize(
    ("name", "order", "sign"),
    [(name, 0, -1) for name in ("tanh", "softsign", "softcap", "tanh_shrink", "soft_shrink")]
    + [("sigmoid", 1, 1), ("sigmoid", 2, -1), ("tanh", 1, 1)]
    + [(name, 2, 1) for name in ("softplus", "silu", "gelu", "gelu_tanh")],
)
@settings(max_examples=20)
@given(x=any_floats)
def test_symmetry_is_exact(name, order, sign, x):
    case = Case(ACTIVATIONS[name], order)
    np.testing.assert_array_equal(case.run(-x), sign * case.run(x))


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
def test_thirds_without_the_divider_are_correctly_rounded(dtype):
    x = mixed_values(1 << 16, dtype)
    with np.errstate(all="ignore"):
        assert_same_bits(ACTIVATIONS["hard_sigmoid"].function(x), np.clip((x / 2 + 1.5) / 3, 0, 1))
    inner = x[abs(x) < 3]
    assert_same_bits(ACTIVATIONS["hard_swish"].function.derivative(inner), (inner + 1.5) / 3)
