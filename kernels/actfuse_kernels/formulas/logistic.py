"""Sigmoid, tanh, and the functions that are built from them."""

from fractions import Fraction

from ..elementary import coefficients, logistic
from ..elementary.basic import at_least, at_most, clamp, horner, times_sign
from ..elementary.exponential import negligible
from ..elementary.logistic import bell, bell_slope, gated_curvature, gated_slope, times_logistic
from ..elementary.twofold import Twofold, divide, two_product, two_quotient
from ..graph import Operand, Parameter, Value, fma, formula, rarely, where

BETA = Parameter("beta", 1.0, "above 0")


@formula(max_ulp=2)
def sigmoid(x: Value) -> Value:
    return logistic.sigmoid(Twofold(x))


@sigmoid.derivative(max_ulp=3)
def sigmoid_slope(x: Value) -> Value:
    return bell(Twofold(x), x.like(1))


@sigmoid.derivative(max_ulp=4.75)
def sigmoid_curvature(x: Value) -> Value:
    return bell_slope(Twofold(x), x.like(1))


def _gate(x: Value, beta: Operand) -> Twofold:
    """βx, up to where its σ is 1. Clamping x is the quicker, but a parameter's limit could overflow."""
    limit = negligible(x.format)
    if isinstance(beta, Value):
        return two_product(x, beta).at_most(limit)
    return two_product(at_most(x, limit / beta), beta)


def _swish(x: Value, beta: Operand) -> Value:
    return times_logistic(x, _gate(x, beta))


def _swish_slope(x: Value, beta: Operand) -> Value:
    return gated_slope(_gate(x, beta))


def _swish_curvature(x: Value, beta: Operand) -> Value:
    return gated_curvature(two_product(x, beta), x, x.like(2), x.like(beta), x.like(beta))


SILU_SLOPE_ROOT = -1.2784645427610738
SILU_CURVATURE_ROOT = 2.399357280515468


@formula(BETA, max_ulp=2)
def silu(x: Value, beta: Value) -> Value:
    """x·σ(βx)."""
    return _swish(x, beta)


silu.derivative(max_ulp=3.5, roots=(SILU_SLOPE_ROOT,))(_swish_slope)
silu.derivative(max_ulp=5.25, roots=(-SILU_CURVATURE_ROOT, SILU_CURVATURE_ROOT))(_swish_curvature)

QUICK_BETA = Fraction("1.702")


@formula(max_ulp=2.5)
def quick_gelu(x: Value) -> Value:
    return _swish(x, QUICK_BETA)


@quick_gelu.derivative(max_ulp=4.25, roots=(SILU_SLOPE_ROOT / QUICK_BETA,))
def quick_gelu_slope(x: Value) -> Value:
    return _swish_slope(x, QUICK_BETA)


@quick_gelu.derivative(max_ulp=6.5, roots=(-SILU_CURVATURE_ROOT / QUICK_BETA, SILU_CURVATURE_ROOT / QUICK_BETA))
def quick_gelu_curvature(x: Value) -> Value:
    return _swish_curvature(x, QUICK_BETA)


@formula(max_ulp=2)
def tanh(x: Value) -> Value:
    return logistic.tanh(x)


@tanh.derivative(max_ulp=3)
def tanh_slope(x: Value) -> Value:
    return logistic.sech_squared(Twofold(x))


@tanh.derivative(max_ulp=4.75)
def tanh_curvature(x: Value) -> Value:
    return bell_slope(Twofold(x).doubled(), x.like(8))


@formula(Parameter("cap", None, "above 0", typical=30.0), max_ulp=3.25)
def softcap(x: Value, cap: Value) -> Value:
    """cap·tanh(x/cap). What the division loses, to rounding or underflow, is put back along the slope."""
    z, remainder = divide(x, cap)
    t = tanh(z)
    return fma(cap, t, where(abs(z) > negligible(x.format), 0, remainder * fma(-t, t, 1)))


@softcap.derivative(max_ulp=3)
def softcap_slope(x: Value, cap: Value) -> Value:
    return logistic.sech_squared(two_quotient(x, cap))


@softcap.derivative(max_ulp=6)
def softcap_curvature(x: Value, cap: Value) -> Value:
    lift = 2.0**x.format.width
    z = two_quotient(x, cap)
    # Near the subnormals x/cap has too few bits to be divided by cap again, and tanh″(z) is just −2z.
    near_zero = x * lift / cap / cap * (-2 / lift)
    return rarely(abs(z.high) < x.format.smallest_normal * lift, near_zero, bell_slope(z.doubled(), x.like(8), cap))


@formula(max_ulp=3.25)
def tanh_shrink(x: Value) -> Value:
    """x − tanh x: below 1 a continued fraction, and above it (|x| − 1) + (1 − tanh|x|). Neither cancels."""
    a = abs(x)
    square, near = a * a, a < 1
    far_numerator, far_divisor = logistic.one_minus_tanh(a)
    numerator = where(near, a * square, far_numerator)
    divisor = where(near, fma(square, horner(square, coefficients.TANH_SHRINK), 3), far_divisor)
    return times_sign(at_least(a - 1, 0) + numerator / divisor, x)


@tanh_shrink.derivative(max_ulp=5.5)
def tanh_shrink_slope(x: Value) -> Value:
    return tanh(x) * tanh(x)


@tanh_shrink.derivative(max_ulp=4.75)
def tanh_shrink_curvature(x: Value) -> Value:
    return -tanh_curvature(x)


@formula(max_ulp=2)
def softsign(x: Value) -> Value:
    saturated = 2.0**x.format.width
    x = clamp(x, -saturated, saturated)
    return x / (abs(x) + 1)


@softsign.derivative(max_ulp=3.5)
def softsign_slope(x: Value) -> Value:
    """Divided twice, since the square would overflow while the result is still subnormal."""
    return 1 / (abs(x) + 1) / (abs(x) + 1)


@softsign.derivative(max_ulp=5)
def softsign_curvature(x: Value) -> Value:
    return where(x > 0, -2, 2) * softsign_slope(x) / (abs(x) + 1)
