"""The one-operand functions and their derivatives in mpmath: the judge of float64 results.

Each formula returns the value and both derivatives. mpmath has no overflow, and 192 bits absorb the mild
cancellation that remains, so the formulas stay close to the textbook's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    import mpmath
except ImportError as error:
    raise ImportError(
        "float64 results are judged against mpmath, which is missing: pip install 'actfuse[testing]'"
    ) from error

Real = Any  # mpmath has no type annotations.
Orders = tuple[Real, Real, Real]

# A context of our own leaves the caller's precision alone.
mp = mpmath.MPContext()
mp.prec = 192

# Stands in for infinity. No product with float64 parameters brings it, or its reciprocal, back in range.
_FAR = mp.ldexp(1, 8000)
# exp of anything lower is 0 to float64, even after a product with a power of _FAR.
_NO_TAIL = mp.mpf(-(2**16))
_UNDEFINED = (mp.nan, mp.nan, mp.nan)

FORMULAS: dict[str, Callable[..., Orders]] = {}


def _formula(function: Callable[..., Orders]) -> Callable[..., Orders]:
    FORMULAS[function.__name__] = function
    return function


def _decay(t: Real) -> Real:
    """exp(t) for t ≤ 0."""
    return mp.zero if t < _NO_TAIL else mp.exp(t)


def _expm1(t: Real) -> Real:
    """exp(t) − 1 for t ≤ 0. This and _log1p keep 128 bits, and are much quicker than mpmath's own."""
    return t + t * t / 2 if t > -(2.0**-64) else _decay(t) - 1


def _log1p(t: Real) -> Real:
    return t - t * t / 2 if abs(t) < 2.0**-64 else mp.ln(1 + t)


def _times_x(x: Real, gate: Orders) -> Orders:
    return x * gate[0], gate[0] + x * gate[1], 2 * gate[1] + x * gate[2]


def _chain(outer: Callable[[Real], Orders], inner: Orders) -> Orders:
    value, slope, curvature = outer(inner[0])
    return value, slope * inner[1], curvature * inner[1] ** 2 + slope * inner[2]


def _stretched(function: Callable[[Real], Orders], x: Real, beta: Real) -> Orders:
    """function(βx)/β."""
    value, slope, curvature = function(beta * x)
    return value / beta, slope, curvature * beta


@_formula
def sigmoid(x: Real) -> Orders:
    decay = _decay(-abs(x))
    larger = 1 / (1 + decay)
    slope = decay * larger * larger
    bend = slope * larger * (decay - 1 if decay < 0.5 else _expm1(-abs(x)))
    return (larger, slope, bend) if x > 0 else (decay * larger, slope, -bend)


@_formula
def softplus(x: Real, beta: Real = 1) -> Orders:
    slope, curvature, _ = sigmoid(beta * x)
    return max(x, 0) + _log1p(_decay(-abs(beta * x))) / beta, slope, beta * curvature


@_formula
def log_sigmoid(x: Real) -> Orders:
    return _stretched(softplus, x, -1)


@_formula
def mish(x: Real) -> Orders:
    return _times_x(x, _chain(tanh, softplus(x)))


@_formula
def squareplus(x: Real, b: Real = 4) -> Orders:
    root = mp.sqrt(x * x + b)
    value = (x + root) / 2 if x > 0 else b / (root - x) / 2
    return value, value / root, b / root**3 / 2


@_formula
def silu(x: Real, beta: Real = 1) -> Orders:
    return _times_x(x, _chain(sigmoid, (beta * x, beta, 0)))


@_formula
def quick_gelu(x: Real) -> Orders:
    return silu(x, mp.mpf(1702) / 1000)


@_formula
def tanh(x: Real) -> Orders:
    decay = _decay(-2 * abs(x))
    value = mp.sign(x) * (1 - decay if decay < 0.5 else -_expm1(-2 * abs(x))) / (1 + decay)
    slope = 4 * decay / (1 + decay) ** 2
    return value, slope, -2 * value * slope


@_formula
def softcap(x: Real, cap: Real) -> Orders:
    return _stretched(tanh, x, 1 / cap)


@_formula
def tanh_shrink(x: Real) -> Orders:
    value, _, curvature = tanh(x)
    return x**3 / 3 - 2 * x**5 / 15 if abs(x) < 2.0**-24 else x - value, value * value, -curvature


@_formula
def softsign(x: Real) -> Orders:
    size = 1 + abs(x)
    return x / size, 1 / size**2, (-2 if x > 0 else 2) / size**3


@_formula
def gelu(x: Real, approximate: str = "none") -> Orders:
    if approximate == "tanh":
        linear = mp.sqrt(8 / mp.pi)
        cubic = linear * 44715 / 1000000
        return _times_x(x, _chain(sigmoid, (linear * x + cubic * x**3, linear + 3 * cubic * x**2, 6 * cubic * x)))
    density = _decay(-x * x / 2) / mp.sqrt(2 * mp.pi)
    cumulative = mp.erfc(-x / mp.sqrt(2)) / 2 if density else int(x > 0)
    return _times_x(x, (cumulative, density, -x * density))


@_formula
def elu(x: Real, alpha: Real = 1) -> Orders:
    if x > 0:
        return x, 1, 0
    slope = alpha * _decay(x)
    return alpha * _expm1(x), slope, slope


@_formula
def celu(x: Real, alpha: Real = 1) -> Orders:
    return (x, 1, 0) if x > 0 else _stretched(elu, x, mp.one / alpha)


@_formula
def selu(x: Real) -> Orders:
    scale = mp.mpf("1.0507009873554804934193349852946")
    value, slope, curvature = elu(x, mp.mpf("1.6732632423543772848170429916717"))
    return scale * value, scale * slope, scale * curvature


@_formula
def logit(x: Real) -> Orders:
    if not 0 <= x <= 1:
        return _UNDEFINED
    if x == 0 or x == 1:
        edge = mp.inf if x else mp.ninf
        return edge, mp.inf, edge
    return mp.ln(x / (1 - x)), 1 / (x * (1 - x)), (2 * x - 1) / (x * (1 - x)) ** 2


@_formula
def log1mexp(x: Real) -> Orders:
    if x >= 0:
        return _UNDEFINED if x else (mp.ninf, mp.ninf, mp.ninf)
    power, rest = _decay(x), -_expm1(x)
    return mp.ln(rest) if power > 0.5 else _log1p(-power), -power / rest, -power / rest**2


@_formula
def softplus_inverse(x: Real, beta: Real = 1) -> Orders:
    value, slope, curvature = log1mexp(-beta * x)
    return x + value / beta, 1 - slope, beta * curvature


@_formula
def relu(x: Real) -> Orders:
    return threshold(x, 0, 0)


@_formula
def relu6(x: Real) -> Orders:
    return hard_tanh(x, 0, 6)


@_formula
def relu_squared(x: Real) -> Orders:
    return _times_x(x, relu(x))


@_formula
def leaky_relu(x: Real, negative_slope: Real = 0.01) -> Orders:
    return (x, 1, 0) if x > 0 else (negative_slope * x, negative_slope, 0)


@_formula
def hard_sigmoid(x: Real, half_width: Real = 3) -> Orders:
    if abs(x) >= half_width:
        return int(x > 0), 0, 0
    return (x + half_width) / (2 * half_width), mp.one / (2 * half_width), 0


@_formula
def hard_swish(x: Real) -> Orders:
    return _times_x(x, hard_sigmoid(x))


@_formula
def hard_tanh(x: Real, min_val: Real = -1, max_val: Real = 1) -> Orders:
    return (x, 1, 0) if min_val < x < max_val else (min_val if x <= min_val else max_val, 0, 0)


@_formula
def hard_shrink(x: Real, lambd: Real = 0.5) -> Orders:
    return (x, 1, 0) if abs(x) > lambd else (0, 0, 0)


@_formula
def soft_shrink(x: Real, lambd: Real = 0.5) -> Orders:
    return (x - mp.sign(x) * lambd, 1, 0) if abs(x) > lambd else (0, 0, 0)


@_formula
def threshold(x: Real, threshold: Real, value: Real) -> Orders:
    return (x, 1, 0) if x > threshold else (value, 0, 0)


class Exact(NamedTuple):
    """Exact results, as ``nearest + offset·spacing``. A low word in its place would underflow."""

    nearest: NDArray[np.float64]  # finite unless the result is NaN or a pole
    offset: NDArray[np.float64]  # at most 1/2, unless the result overflows
    spacing: NDArray[np.float64]  # float64's ULP at the exact result


def _split(result: Real) -> tuple[float, float, float]:
    if not result or not mp.isfinite(result):
        return float(result), 0.0, math.ulp(0.0)
    exponent = min(max(mp.frexp(result)[1], -1021), 1024) - 53
    units = mp.ldexp(result, -exponent)
    most = 2**53 - 1 if exponent == 971 else 2**53
    whole = int(mp.nint(max(min(units, most), -most)))
    return math.ldexp(whole, exponent), float(units - whole), math.ldexp(1, exponent)


def evaluate(name: str, x: ArrayLike, *, order: int = 0, **keywords: float | str) -> Exact:
    """The function `name`, or a derivative of it, at each element of `x`."""
    formula = FORMULAS[name]
    arguments = {key: value if isinstance(value, str) else mp.mpf(value) for key, value in keywords.items()}
    return tabulate(lambda point: formula(point, **arguments)[order], x)


def tabulate(function: Callable[[Real], Real], x: ArrayLike) -> Exact:
    """A function of mpmath's numbers, at each element of `x`. An infinity reaches it as a huge number."""

    def at(point: float) -> Real:
        if math.isnan(point):
            return mp.nan
        return mp.mpf(function(mp.sign(point) * _FAR if math.isinf(point) else mp.mpf(point)))

    points = np.asarray(x, dtype=np.float64)
    with np.errstate(all="ignore"):
        parts = np.array([_split(at(point)) for point in points.ravel().tolist()], dtype=np.float64)
    return Exact(*parts.reshape(-1, 3).T.reshape(3, *points.shape))
