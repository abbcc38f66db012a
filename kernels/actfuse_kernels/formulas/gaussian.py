"""GELU, x·Φ(x), and its tanh form."""

import math

from ..elementary import coefficients
from ..elementary.basic import at_least, at_most
from ..elementary.constants import GELU_CUBIC, GELU_LINEAR, LN2, NORMAL_PEAK
from ..elementary.exponential import reduce, vanishing
from ..elementary.logistic import gated_curvature, gated_slope, over_one_plus
from ..elementary.normal import NormalTail, half_square
from ..elementary.twofold import Product, Twofold, shortened
from ..graph import Value, fma, formula, where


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


def _cubic(x: Value) -> Product:
    """GELU_CUBIC·x·(x² + ratio), to about twice the precision: the exponential magnifies its error."""
    ratio = GELU_LINEAR / GELU_CUBIC
    short = shortened(ratio, x.format.fraction_bits - 10)  # so that short − high is exact
    high = fma(x, x, short)
    return Product(GELU_CUBIC, x, Twofold(high, fma(x, x, short - high) + (ratio - short)), coefficients.CUBIC_GROWTH)


@formula(max_ulp=3)
def gelu_tanh(x: Value) -> Value:
    z = _cubic(at_most(x, 8))
    reach = int((x.format.bias - 1) * LN2)  # as late as e^−z allows: in float32 even this is only x = −10
    return over_one_plus(x, reduce(-z), z, reach)


@gelu_tanh.derivative(max_ulp=5.25, roots=(-0.7524614220710163,))
def gelu_tanh_slope(x: Value) -> Value:
    return gated_slope(_cubic(x), Twofold(abs(x) * fma(x * x, 3 * GELU_CUBIC, GELU_LINEAR)))


@gelu_tanh.derivative(max_ulp=10, roots=(-1.418504008790828, 1.418504008790828))
def gelu_tanh_curvature(x: Value) -> Value:
    rate = fma(x * x, 3 * GELU_CUBIC, GELU_LINEAR)
    return gated_curvature(_cubic(x), fma(x * x, 12 * GELU_CUBIC, 2 * GELU_LINEAR), abs(x) * rate * rate, x.like(1))
