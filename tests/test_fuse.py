"""Users' own kernels."""

import copy
import math
import pickle
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actfuse as af
from actfuse import reference
from actfuse.testing import ulp_error
from actfuse_kernels.cpu.target import MachineCode
from tests.support import WIDE_DTYPES, assert_same_bits, broadcastable, mixed_values, normal, on, run_python, views

X = mixed_values(2000, "float32")


@af.fuse
def block(x, w, b=0.5, *, beta=1.0):
    return af.softplus(x * w + b, beta=beta)


@af.fuse
def two_outputs(x, y, keep):
    return np.where(keep, x * y, 0), af.tanh(x) - y**2


# Each operation: how many operands it takes, how to write it, and the same in mpmath.
OPERATIONS = {
    "add": (2, lambda a, b: a + b, None),
    "subtract": (2, lambda a, b: a - b, None),
    "multiply": (2, lambda a, b: a * b, None),
    "divide": (2, lambda a, b: a / (b * b + 0.3), None),
    "power": (1, lambda a: (abs(a) + 1) ** -3, None),
    "negative": (1, lambda a: -a, None),
    "square": (1, np.square, lambda a: a * a),
    "exp": (1, np.exp, mp.exp),
    "expm1": (1, np.expm1, mp.expm1),
    "log": (1, lambda a: np.log(abs(a) + 0.5), lambda a: mp.log(abs(a) + 0.5)),
    "log1p": (1, lambda a: np.log1p(a * a), lambda a: mp.log1p(a * a)),
    "sqrt": (1, lambda a: np.sqrt(a * a + 1), lambda a: mp.sqrt(a * a + 1)),
    "tanh": (1, np.tanh, mp.tanh),
    "maximum": (2, np.maximum, max),
    "minimum": (2, np.minimum, min),
    "clip": (3, np.clip, lambda a, b, c: min(max(a, b), c)),
    "where": (
        3,
        lambda a, b, c: np.where((a > 0.1) | ~(a >= -0.7), b, c),
        lambda a, b, c: c if -0.7 <= a <= 0.1 else b,
    ),
    "silu": (1, lambda a: af.silu(a, beta=1.5), lambda a: a / (1 + mp.exp(-1.5 * a))),
    "gelu": (2, lambda a, b: af.gelu(a, bias=b), lambda a, b: (a + b) * mp.ncdf(a + b)),
    "glu": (2, af.glu, lambda a, b: b / (1 + mp.exp(-a))),
}


def branches(children):
    return st.sampled_from(list(OPERATIONS)).flatmap(lambda op: st.tuples(st.just(op), *[children] * OPERATIONS[op][0]))


leaves = st.integers(0, 2)
expressions = branches(leaves | branches(leaves | branches(leaves)))


def evaluate(expression, operands, implementation):
    if isinstance(expression, int):
        return operands[expression]
    name, *children = expression
    return implementation(name)(*(evaluate(child, operands, implementation) for child in children))


@cache
def own_kernel(name):
    count, function, _ = OPERATIONS[name]
    wrappers = [lambda a: function(a), lambda a, b: function(a, b), lambda a, b, c: function(a, b, c)]
    return af.fuse(wrappers[count - 1], stabilize=False)


def fused(expression):
    return af.fuse(lambda a, b, c: evaluate(expression, (a, b, c), lambda name: OPERATIONS[name][1]), stabilize=False)


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@settings(max_examples=25)
@given(data=st.data(), expression=expressions, shape=st.sampled_from([(), (70,), (5, 33), (3, 2, 140)]))
def test_fused_equals_unfused(backend, dtype, data, expression, shape):
    operands = [data.draw(views(data.draw(broadcastable(shape)), dtype)) for _ in range(3)]
    got = on(backend, fused(expression), *operands)
    assert_same_bits(got, np.broadcast_to(evaluate(expression, operands, own_kernel), got.shape))


@settings(max_examples=80)
@given(expression=expressions, seed=st.integers(0, 99))
def test_gradients_agree_with_numerical_differentiation(expression, seed):
    points = np.random.default_rng(seed).uniform(-1, 1, (3, 4))
    got = fused(expression).backward(2.0, *points)

    def exact(*operands):
        return evaluate(expression, operands, lambda name: OPERATIONS[name][2] or OPERATIONS[name][1])

    with mp.workdps(50):
        for index, orders in enumerate(np.eye(3, dtype=int).tolist()):
            expected = [2 * float(mp.diff(exact, [mp.mpf(v) for v in point], orders)) for point in points.T]
            np.testing.assert_allclose(got[index], expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sqrt", "tanh"])
def test_numpys_functions_are_within_2_ulp_everywhere(name):
    function = af.fuse(lambda x: getattr(np, name)(x))
    x = np.r_[
        mixed_values(400_000, "float32"), np.linspace(-105, 89, 100_000, dtype="float32"), normal(10**5, scale=0.5)
    ]
    with np.errstate(all="ignore"):
        assert ulp_error(function(x), getattr(np, name)(x.astype(float))).max() <= 2

    x = np.r_[mixed_values(2000, "float64"), np.linspace(-746, 710, 500), normal(1000, "float64", scale=0.5)]
    with np.errstate(all="ignore"), mp.workdps(40):
        for value, got, rough in zip(x, function(x), getattr(np, name)(x), strict=True):
            if math.isfinite(rough) and math.isfinite(value) and rough != 0 and (abs(value) < 800 or "exp" not in name):
                assert abs(float(got) - getattr(mp, name)(value)) <= 2 * mp.mpf(math.ulp(rough)), value
            else:
                np.testing.assert_array_equal(got, rough)


@pytest.mark.parametrize(
    ("naive", "stable"),
    [
        (lambda x: np.log(1 + np.exp(x)), lambda x: af.softplus(x)),
        (lambda x: np.log(np.exp(x) + 1), lambda x: af.softplus(x)),
        (lambda x: np.log1p(np.exp(2 * x)) / 2, lambda x: af.softplus(2 * x) / 2),
        (lambda x: 1 / (1 + np.exp(-x)), lambda x: af.sigmoid(x)),
        (lambda x: 1.0 / (np.exp(-1.702 * x) + 1), lambda x: af.sigmoid(1.702 * x)),
        (lambda x: 1 / (1 + np.exp(x)), lambda x: af.sigmoid(-x)),
        (lambda x: np.exp(x) / (np.exp(x) + 1), lambda x: af.sigmoid(x)),
        (lambda x: x * af.sigmoid(x), lambda x: af.silu(x)),
        (lambda x: 1 / (1 + np.exp(-x)) * x, lambda x: af.silu(x)),
        (lambda x: x / (1 + np.exp(-x)), lambda x: af.silu(x)),
        (lambda x: x / (1 + np.exp(x * -1)), lambda x: af.silu(x)),
        (lambda x: 3 * x / (1 + np.exp(-3 * x)), lambda x: af.silu(3 * x)),
        (lambda x: -x / (1 + np.exp(x)), lambda x: af.silu(-x)),
        (lambda x: (x + abs(x)) * af.sigmoid(abs(x) + x), lambda x: af.silu(x + abs(x))),
        (lambda x: x / (1 + np.exp(-1.702 * x)), lambda x: x * af.sigmoid(1.702 * x)),
        (lambda x: x / (1 + np.exp(x)), lambda x: x * af.sigmoid(-x)),
        (lambda x: x * np.exp(x) / (1 + np.exp(x)), lambda x: af.silu(x)),
        (lambda x: np.exp(x) * 2 / (np.exp(x) + 1), lambda x: 2 * af.sigmoid(x)),
        (lambda x: np.log(af.sigmoid(x)), lambda x: af.log_sigmoid(x)),
        (lambda x: np.log(1 - 1 / (1 + np.exp(-x))), lambda x: af.log_sigmoid(-x)),
        (lambda x: 1 - af.sigmoid(x), lambda x: af.sigmoid(-x)),
        (lambda x: np.log(x + 1), lambda x: np.log1p(x)),
        (lambda x: np.exp(x) - 1, lambda x: np.expm1(x)),
        (lambda x: -1 + np.exp(x), lambda x: np.expm1(x)),
    ],
)
def test_a_textbook_expression_becomes_its_stable_form_before_differentiation(naive, stable):
    naive, stable = af.fuse(naive), af.fuse(stable, stabilize=False)
    assert_same_bits(naive(X), stable(X))
    assert_same_bits(naive.backward(1.0, X), stable.backward(1.0, X))


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda x, *, one: np.log(one + np.exp(x)),
        lambda x, *, one: np.log(2 + np.exp(x)),
        lambda x, *, one: x * af.sigmoid(2 * x),
        lambda x, *, one: np.exp(x) / (1 - np.exp(x)),
        lambda x, *, one: af.sigmoid(x) - 1,
    ],
)
def test_what_only_resembles_a_pattern_is_left_alone(near_miss):
    assert_same_bits(af.fuse(near_miss)(X, one=1), af.fuse(near_miss, stabilize=False)(X, one=1))


def test_rewrites_can_be_turned_off_also_around_a_function_that_has_them():
    assert af.fuse(stabilize=False)(lambda x: np.log(1 + np.exp(x)))(1000.0) == np.inf
    inner = af.fuse(lambda e: np.log(1 + e))
    assert af.fuse(lambda x: inner(np.exp(x)), stabilize=False)(np.array([-50.0, 1000])).tolist() == [
        pytest.approx(math.exp(-50), abs=0),
        np.inf,
    ]


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (lambda x: np.log1p(np.exp(-abs(x))) + np.maximum(x, 0), [0], [0.5]),
        (lambda x: abs(x), [-1, 0, 1, np.nan], [-1, 0, 1, np.nan]),
        (lambda x: np.minimum(1, x), [0, 1, 2, np.nan], [1, 0.5, 0, np.nan]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 1, 2, np.nan], [0, 1, 1, 0, np.nan]),
        (lambda x: np.clip(x, None, 1), [-9, 1, 2], [1, 1, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), x), [-4, 0, 4], [1, 1, 0.25]),
        (lambda x: np.where(x != 0, np.log(1 / x), 0) + np.where(x > 1, 1 / x, 0), [0, 2], [0, -0.75]),
        (lambda x: np.maximum(np.log(x), 0), [0, 2], [0, 0.5]),
        (lambda x: x**-2, [2.0**-40, 2.0**40, np.inf], [-(2.0**121), -(2.0**-119), 0]),
        (lambda x: (x > 0) * 3 + x**0, [-1, 1], [0, 0]),
    ],
)
def test_kinks_follow_their_rules_and_an_untaken_branch_poisons_nothing(backend, function, x, slope):
    np.testing.assert_array_equal(on(backend, af.fuse(function).backward, 1.0, np.array(x, "float32")), slope)


@pytest.mark.parametrize(("count", "x"), [(-2, 1e20), (-3, -1e13), (-8, 1e5), (-3, -np.inf)])
def test_a_negative_power_reaches_the_subnormals(backend, count, x):
    x = np.array([x, 2], "float32")
    assert ulp_error(on(backend, af.fuse(lambda x: x**count), x), x.astype(float) ** count).max() <= 1


def test_several_outputs_with_a_mask(backend):
    x, y, keep, da, db = normal((6, 50)), normal(50, seed=1), normal((6, 1)) > 0, normal((6, 50), seed=2), 2.0
    a, b = on(backend, two_outputs, x, y, keep)
    assert_same_bits(a, np.where(keep, x * y, 0))
    assert_same_bits(b, af.tanh(x) - y * y)
    there = backend.put(da, x, y, keep)
    dx, dy, dkeep = two_outputs.backward((there[0], db), *there[1:])
    assert dkeep is None
    np.testing.assert_allclose(backend.get(dx), keep * da * y + db * reference.tanh(x, order=1), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(backend.get(dy), (keep * da * x - 2 * db * y.astype(float)).sum(0), rtol=1e-5)


def test_out_has_the_form_of_the_result():
    x, first, second = normal(9), np.empty(9, "float32"), np.empty(9, "float32")
    assert [id(y) for y in two_outputs(x, x, True, out=(first, second))] == [id(first), id(second)]
    assert two_outputs.backward((x, x), x, x, True, out=(None, second, None))[1] is second
    with pytest.raises(ValueError, match=r"out\[2\] must be None, since keep is a mask"):
        two_outputs.backward((x, x), x, x, True, out=(first, second, x))
    (only,) = af.fuse(lambda x: (x + 1,))(x, out=(first,))
    assert only is first


def test_arguments_bind_as_in_the_function():
    x = normal(9)
    assert_same_bits(block(x, w=2), af.softplus(x * 2 + 0.5))
    assert_same_bits(block(x, 2, 1, beta=3), af.softplus(x * 2 + 1, beta=3))
    assert len(block.backward(x, x, 2)) == 3
    assert (block.__name__, af.fuse(lambda x: block(x, x, beta=2))(3.0)) == ("block", af.softplus(9.5, beta=2))


def test_an_inner_function_of_a_constant_takes_a_traced_parameter():
    shifted = af.fuse(lambda x, *, beta: af.softplus(x, beta=beta) - af.softplus(0.0, beta=beta))
    assert shifted(0.0, beta=3) == 0


def test_augmented_assignment_writes_no_operand():
    @af.fuse
    def update(x):
        y = x
        y *= 2
        y += x
        return y

    x = np.ones(3)
    assert update(x).tolist() == [3] * 3 and x.tolist() == [1] * 3


def test_a_derivative_and_a_backward_pass_can_be_fused():
    x = normal(50)
    assert_same_bits(af.fuse(lambda x: af.silu.backward(x * 2, x))(x), af.silu.backward(x * 2, x))
    assert_same_bits(af.fuse(lambda x: af.silu.derivative(x)).backward(1.0, x), af.silu.derivative(x, order=2))
    with pytest.raises(NotImplementedError, match="silu has derivatives up to order 2 only"):
        af.fuse(lambda x: af.silu.derivative(x, order=2)).backward(1.0, x)


def test_a_new_scalar_or_shape_compiles_nothing(monkeypatch):
    x = normal(99)
    block(x, 2.0, 1.0, beta=2.0), af.silu(x, beta=2.0), af.softmax(x, scale=2.0)
    monkeypatch.delattr(MachineCode, "__init__")
    for step in range(1, 9):
        assert_same_bits(block(x[step:], step, 0.25, beta=1 / step), block(x, step, 0.25, beta=1 / step)[step:])
        assert_same_bits(af.silu(x[step:], beta=step + 0.5), af.silu(x, beta=step + 0.5)[step:])
        assert af.softmax(x[step:], scale=step + 0.5).sum() == pytest.approx(1)


def plain(x):
    return np.log(1 + np.exp(x))


def test_it_pickles():
    assert pickle.loads(pickle.dumps(block)) is block
    assert pickle.loads(pickle.dumps(block.backward)) == block.backward
    assert pickle.loads(pickle.dumps(af.fuse(plain)))(1000.0) == 1000
    assert pickle.loads(pickle.dumps(af.fuse(plain, stabilize=False)))(1000.0) == np.inf
    script = """
        import pickle, actfuse as af
        @af.fuse
        def own(x): return x
        print(pickle.loads(pickle.dumps(own)) is own)
    """
    assert run_python(script) == "True"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_constants_that_were_traced(duplicate):
    factors = [2.0]
    function = af.fuse(lambda x: x * factors[-1])
    assert function(1.0) == 2
    factors.append(5.0)
    assert duplicate(function)(1.0) == duplicate(function.backward)(1.0, 1.0) == 2


def chain(length):
    def function(x, y):
        for step in range(length // 4):
            x = np.maximum(x * 0.75 + y, -step) if step % 50 else af.tanh(x * 0.75 + y)
            x = -x
        return x

    return function


def test_a_thousand_operations_compile_and_far_more_are_refused():
    x, y = normal(100), normal(100, seed=1)
    function = af.fuse(chain(1000))
    assert_same_bits(function(x, y), chain(1000)(x, y))
    assert np.isfinite(function.backward(x, x, y)).all()
    for too_long in (chain(10**9), lambda x, y: function(function(function(x, y), y), y)):
        with pytest.raises(ValueError, match="at most 2048 operations"):
            af.fuse(too_long)(x, y)


def test_too_many_activations_are_refused_before_they_are_compiled():
    def many(x):
        for _ in range(2000):
            x = af.mish.derivative(x, order=2)
        return x

    with pytest.raises(ValueError, match=r"many comes to .* basic steps, past the limit of 100,000"):
        af.fuse(many)(X)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x > 0 else 0, TypeError, r"np\.where\(condition, a, b\)"),
        (lambda x: max(x, 0), TypeError, r"np\.maximum"),
        (lambda x: np.sin(x), TypeError, r"cannot use sin\(\); write it with"),
        (lambda x: np.sum(x), TypeError, r"cannot use sum\(\)"),
        (lambda x: x // 2, TypeError, "cannot use floor_divide"),
        (lambda x: np.exp(x, dtype=float), TypeError, r"exp\(dtype=\)"),
        (lambda x: math.exp(x), TypeError, "NumPy's exp"),
        (lambda x: x[0], TypeError, "one element"),
        (lambda x: x.sum(), AttributeError, "has no .sum"),
        (lambda x, *, a="tanh": af.gelu(x, approximate=a), TypeError, "approximate is <a number .* not a constant>"),
        (lambda x: x**0.5, TypeError, r"np\.sqrt"),
        (lambda x: x & 1, TypeError, "join truth values"),
        (lambda x: x * np.ma.masked, TypeError, "MaskedConstant"),
        (lambda x: np.clip(x, 0, 1, dtype=float), TypeError, r"clip\(dtype=\)"),
        (lambda x: 2**x, TypeError, "fixed integers"),
        (lambda x: x * X, TypeError, "Pass an array as a positional argument"),
        (lambda x: af.swiglu(x, X), TypeError, "Pass an array as a positional argument"),
        (lambda x: af.softmax(x), TypeError, "softmax is not elementwise"),
        (lambda x: af.silu(x, out=x), TypeError, "out="),
        (lambda x: af.silu(x, beta=x), TypeError, "beta depends on an operand"),
        (lambda x: af.silu(x, beta=-1), ValueError, "beta is -1.0; it must be above 0"),
        (lambda x, *, t=2: af.silu(x, beta=1 - t), ValueError, "beta is -1.0; it must be above 0"),
        (lambda x, *, t=0: block(x, x, beta=t), ValueError, "beta is 0.0; it must be above 0"),
        (lambda x, *, t=X: x * t, TypeError, "t is of type numpy.ndarray"),
        (lambda x, *, t=np.inf: x * t, ValueError, "t is inf; it must be finite"),
        (lambda x, y: x, TypeError, "missing a required argument: 'y'"),
        (lambda x: None, TypeError, "must return a value"),
        (lambda x: (x,) * 30, ValueError, "31 operands and outputs"),
        (lambda *x: x, TypeError, "must name each of its arguments"),
        (lambda x, out: x, TypeError, "named out"),
        (3, TypeError, "needs a Python function"),
    ],
)
def test_what_cannot_be_fused_says_what_to_write(function, error, message):
    with pytest.raises(error, match=message):
        af.fuse(function)(X)
