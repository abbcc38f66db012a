"""The elementwise functions on scalars, inside a user's Numba code."""

import re

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import actfuse as af
from actfuse._catalogue import ACTIVATIONS
from tests.cpu.support import on_x86
from tests.support import WIDE_DTYPES, assert_same_bits, mixed_values, run_python


def arguments(*operands, **keywords):
    return ", ".join([*operands, *(f"{name}={value}" for name, value in keywords.items())])


def activation_calls(entry):
    """Each call as source text, in terms of the operands `x` and `y` and the run-time number `p`."""
    name, parameters = entry.function.__name__, entry.formula.parameters
    options = {option: repr(value) for option, value in entry.options.items()}
    required = {p.name: p.example for p in parameters if p.default is None}
    yield f"af.{name}({arguments('x', **options, **required)})"
    if parameters:
        yield f"af.{name}({arguments('x', **options, **{p.name: f'{p.example} * p' for p in parameters})})"


CALLS = [
    *(call for entry in ACTIVATIONS.values() for call in activation_calls(entry)),
    "af.gelu(x, bias=y, approximate='tanh')",
    "af.hard_tanh(x, max_val=2, bias=None)",
    "af.glu(x, y)",
    "af.reglu(x, y)",
    "af.geglu(x, y)",
    "af.geglu(up=y, gate=x, approximate='tanh')",
    "af.swiglu(x, y, limit=None)",
    "af.swiglu(x, y, up_offset=p)",
    "af.swiglu(x, y, beta=1.702, limit=7, up_offset=1)",
    "af.prelu(x, y)",
    "af.softplus.derivative(x, beta=p)",
    "af.gelu.derivative(x, order=2, bias=y)",
    "af.sigmoid.backward(y, x)",
    "af.swiglu.backward(x, x, y)[0]",
    "af.prelu.backward(x, x, y)[1]",
]
GROUPS = [CALLS[first::4] for first in range(4)]
"""Several loops share a function, since Numba takes longer to start a function than to add a loop to it."""


def loops_over(calls, **options):
    lines = ["def loops(xs, ys, p, out):"]
    for row, call in enumerate(calls):
        lines += ["    for i in range(xs.size):", "        x, y = xs[i], ys[i]", f"        out[{row}, i] = {call}"]
    namespace = {"af": af}
    exec("\n".join(lines), namespace)
    return numba.njit(**options)(namespace["loops"])


def assert_array_bits(calls, dtype, **options):
    x, y = mixed_values(3001, dtype), mixed_values(3001, dtype, seed=1)
    loops, out = loops_over(calls, **options), np.empty((len(calls), x.size), dtype)
    loops(x, y, 1.3, out)
    for call, got in zip(calls, out, strict=True):
        try:
            assert_same_bits(got, eval(call, {"af": af, "x": x, "y": y, "p": 1.3}))
        except AssertionError as error:
            error.add_note(call)
            raise
    return loops


def vectorised_loops(function):
    """How many loops work on whole vectors. LLVM names the body of each `vector.body`."""
    (compiled,) = function.overloads.values()
    code = str(compiled.library.get_function(compiled.fndesc.llvm_func_name))
    return len(re.findall(r"^vector\.body\d*:", code, re.MULTILINE))


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@pytest.mark.parametrize("calls", GROUPS, ids=range(len(GROUPS)))
def test_every_loop_vectorises_and_has_the_array_bits_under_fastmath(calls, dtype):
    assert vectorised_loops(assert_array_bits(calls, dtype, fastmath=True)) == len(calls)


def test_it_is_the_same_without_fastmath():
    calls = ["af.softplus(x, beta=p)", "af.gelu(x)", "af.swiglu(x, y)"]
    assert vectorised_loops(assert_array_bits(calls, "float32")) == len(calls)


def test_a_loop_whose_steps_depend_on_each_other_is_not_counted_as_vectorised():
    @numba.njit
    def chained(x):
        for i in range(1, x.size):
            x[i] = af.sigmoid(x[i - 1])

    chained(np.zeros(3))
    assert vectorised_loops(chained) == 0


def test_it_vectorises_through_a_users_own_function_and_after_a_store():
    step = numba.njit(lambda v, beta: af.softplus(v, beta=beta))

    @numba.njit
    def loop(x, beta, out):
        for i in range(x.size):
            out[0, i] = af.sigmoid(x[i])
            out[1, i] = step(x[i], beta)

    x = mixed_values(100, "float32")
    out = np.empty((2, x.size), x.dtype)
    loop(x, 2.0, out)
    assert_same_bits(out, [af.sigmoid(x), af.softplus(x, beta=2.0)])
    assert vectorised_loops(loop) >= 1


def test_it_vectorises_after_any_amount_of_work_if_the_stores_come_last():
    @numba.njit
    def loop(x, beta, out):
        for i in range(x.size):
            out[0, i], out[1, i] = af.mish(af.gelu(af.softplus(x[i]))), af.softplus(x[i], beta=beta)

    x = mixed_values(100, "float32")
    out = np.empty((2, x.size), x.dtype)
    loop(x, 2.0, out)
    assert_same_bits(out, [af.mish(af.gelu(af.softplus(x))), af.softplus(x, beta=2.0)])
    assert vectorised_loops(loop) >= 1


@on_x86
def test_parameter_checks_are_lifted_with_avx2_too():
    """LLVM prices the work before a check higher there than with AVX-512."""
    script = """
        from tests import test_numba
        test_numba.test_it_vectorises_through_a_users_own_function_and_after_a_store()
        test_numba.test_it_vectorises_after_any_amount_of_work_if_the_stores_come_last()
    """
    run_python(script, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma,+f16c")


def test_types_promote_as_numpy_scalars_do():
    def calls(single, small, large, truth):
        return (
            af.softplus(single, beta=2.0),
            af.softplus(large),
            af.softplus(3),
            af.sigmoid(truth),
            af.prelu(single, small),
            af.prelu(single, large),
            *af.glu.backward(large, single, np.float64(0.1)),
        )

    scalars = np.float32(-0.7), np.int8(-3), np.int64(-(2**53) - 1), np.True_
    compiled, expected = numba.njit(calls), calls(*scalars)
    assert compiled(*scalars) == expected
    assert list(map(str, compiled.nopython_signatures[0].return_type)) == [value.dtype.name for value in expected]


def test_keywords_of_the_same_type_are_told_apart():
    def calls(x, p):
        return af.silu(x, beta=p), af.silu(x, bias=p), af.swish(x, bias=p, beta=x), af.silu(*(x,), beta=p, bias=x)

    assert numba.njit(calls)(0.5, 3.0) == calls(0.5, 3.0)


@numba.njit(fastmath=True)
def with_parameters(x, beta, lambd, min_val, limit):
    for i in range(x.size):
        shrunk = af.soft_shrink(af.softplus(x[i], beta=beta), lambd=lambd)
        x[i] = af.swiglu(af.hard_tanh(shrunk, min_val=min_val), x[i], limit=limit)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"beta": 0.0}, "softplus: beta must be above 0 when rounded to float32"),
        ({"beta": 1e-60}, "beta must be above 0"),
        ({"beta": 1e60}, "beta must be finite"),
        ({"beta": np.nan}, "beta must be finite"),
        ({"lambd": -1.0}, "lambd must be at least 0"),
        ({"min_val": 2.0}, "max_val must be at least min_val"),
        ({"limit": np.inf}, "limit must be finite"),
    ],
)
def test_a_bad_parameter_raises_before_anything_is_written(bad, message):
    x, good = np.ones(100, np.float32), {"beta": 2.0, "lambd": 0.0, "min_val": 1.0, "limit": 7.0}
    with pytest.raises(ValueError, match=message):
        with_parameters(x, **good | bad)
    assert (x == 1).all()
    with_parameters(x, **good)
    assert (x != 1).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, text: af.silu(np.zeros(3)), r"argument 1 is of type array.* loop over its elements"),
        (lambda x, text: af.silu(1j), "argument 1 is of type complex128"),
        (lambda x, text: af.silu(x, beta=text), "beta is of type unicode_type"),
        (lambda x, text: af.silu(x, beta=None), "beta is of type NoneType"),
        (lambda x, text: af.silu(x, 2.0), "takes 1 positional argument"),
        (lambda x, text: af.silu(x, alpha=2.0), "unexpected keyword argument 'alpha'"),
        (lambda x, text: af.silu(x, out=x), "cannot take out="),
        (lambda x, text: af.softcap(x), "required keyword-only argument: 'cap'"),
        (lambda x, text: af.glu(x, None), "up is of type NoneType"),
        (lambda x, text: af.gelu(x, approximate="fast"), "approximate is 'fast'; it must be 'none' or 'tanh'"),
        (lambda x, text: af.gelu(x, approximate=text), "approximate is a variable .* not a constant"),
        (lambda x, text: af.gelu.derivative(x, order=3), "order is 3"),
        (lambda x, text: af.softmax(x), "softmax is not elementwise"),
    ],
)
def test_a_bad_call_does_not_compile(function, message):
    with pytest.raises(TypingError, match=message):
        numba.njit(function)(1.0, "tanh")


def test_it_works_in_a_ufunc():
    x = mixed_values(100, "float32")
    ufunc = numba.vectorize(["float32(float32)"])(lambda v: af.mish(v))
    with np.errstate(all="ignore"):
        assert_same_bits(ufunc(x), af.mish(x))


def test_it_works_in_a_cached_parallel_loop(tmp_path):
    """In other processes, since Numba's threads would not survive the forks that other tests make."""
    (tmp_path / "user.py").write_text(
        "import numba, actfuse as af\n"
        "@numba.njit(parallel=True, cache=True)\n"
        "def loop(x, beta, out):\n"
        "    for i in numba.prange(x.size):\n"
        "        out[i] = af.gelu(af.softplus(x[i], beta=beta), approximate='tanh')\n"
    )
    script = f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        import numpy as np, user
        x, out = np.linspace(-9, 9, 999), np.empty(999)
        user.loop(x, 2.0, out)
        print(len(user.loop.stats.cache_hits), out.tobytes().hex())
        try:
            user.loop(x, -2.0, out)
        except Exception as error:
            print(error.__cause__ or error)
    """
    bits = af.gelu(af.softplus(np.linspace(-9, 9, 999), beta=2), approximate="tanh").tobytes().hex()
    for hits in (0, 1):
        assert run_python(script) == f"{hits} {bits}\nsoftplus: beta must be above 0 when rounded to float64"
