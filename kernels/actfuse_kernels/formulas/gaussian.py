"""GELU, x·Φ(x), and its tanh form."""

import math
from fractions import Fraction

from ..elementary import coefficients
from ..elementary.basic import at_least, at_most
from ..elementary.constants import GELU_CUBIC, GELU_LINEAR, LN2, NORMAL_PEAK
from ..elementary.exponential import reduce, vanishing
from ..elementary.logistic import gated_curvature, gated_slope, over_one_plus
from ..elementary.normal import NormalTail, half_square
from ..elementary.twofold import Product, Twofold, shortened, two_product
from ..graph import FLOAT64, Value, fma, formula, where


@formula(max_ulp=4)
def gelu(x: Value) -> Value:
    """max(x, 0) − |x|·Φ(−|x|), in which nothing cancels."""
    return NormalTail(x).taken_from(at_least(x, 0))


@gelu.derivative(max_ulp=3.25, roots=(-0.7517915246935645,))
def gelu_slope(x: Value) -> Value:
    """Φ(x) + x·φ(x)."""
    tail = NormalTail(x)
    left = tail.in_units(fma(-tail.a, tail.density, tail.probability))
    return where(x < 0, left, 1 - left)


@gelu.derivative(max_ulp=3.5, roots=(-math.sqrt(2), math.sqrt(2)))
def gelu_curvature(x: Value) -> Value:
    """(2 − x²)·φ(x)."""
    return vanishing(half_square(x), lambda lead, _: lead.times(fma(-x, x, 2) * NORMAL_PEAK))


def _square_plus(x: Value, addend: Fraction) -> Twofold:
    short = shortened(addend, x.format.fraction_bits - 10)  # so that short − high is exact
    high = fma(x, x, short)
    return Twofold(high, fma(x, x, short - high) + (addend - short))


def _cubic(x: Value) -> Product:
    """GELU_LINEAR·x + GELU_CUBIC·x³, to about twice the precision: the exponential magnifies its error."""
    return Product(GELU_CUBIC, x, _square_plus(x, GELU_LINEAR / GELU_CUBIC), coefficients.CUBIC_GROWTH)


def _stretch(x: Value) -> Value:
    """|x| times the cubic's slope. float64 has enough inputs for three roundings to break the bound, so it has one."""
    if x.format is not FLOAT64:
        return abs(x) * fma(x * x, 3 * GELU_CUBIC, GELU_LINEAR)
    linear, quadratic = two_product(abs(x), 3 * GELU_CUBIC), _square_plus(x, GELU_LINEAR / GELU_CUBIC / 3)
    assert linear.low is not None and quadratic.low is not None
    return fma(linear.high, quadratic.high, fma(linear.high, quadratic.low, linear.low * quadratic.high))


@formula(max_ulp=3)
def gelu_tanh(x: Value) -> Value:
    z = _cubic(at_most(x, 8))
    reach = int((x.format.bias - 1) * LN2)  # as late as e^−z allows: in float32 even this is only x = −10
    return over_one_plus(x, reduce(-z), z, reach)


@gelu_tanh.derivative(max_ulp=5.25, roots=(-0.7524614220710163,))
def gelu_tanh_slope(x: Value) -> Value:
    return gated_slope(_cubic(x), Twofold(_stretch(x)))


@gelu_tanh.derivative(max_ulp=8.5, roots=(-1.418504008790828, 1.418504008790828))
def gelu_tanh_curvature(x: Value) -> Value:
    rate_squared = fma(fma(x * x, 9 * GELU_CUBIC**2, 6 * GELU_CUBIC * GELU_LINEAR), x * x, GELU_LINEAR**2)
    return gated_curvature(_cubic(x), x, fma(x * x, 12 * GELU_CUBIC, 2 * GELU_LINEAR), rate_squared, x.like(1))
