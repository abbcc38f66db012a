"""GELU, x·Φ(x), and its tanh form."""

import math
from dataclasses import replace
from fractions import Fraction

from ..elementary import coefficients
from ..elementary.basic import at_least, at_most, horner
from ..elementary.constants import GAUSSIAN_RATE, GELU_CUBIC, GELU_LINEAR, LN2, NORMAL_PEAK, TAIL_SLOPE
from ..elementary.exponential import minus_vanishing, reduce, vanishing
from ..elementary.logistic import gated_curvature, gated_slope, over_one_plus
from ..elementary.twofold import Product, Twofold, shortened
from ..graph import Value, fma, formula, where


def _half_square(x: Value) -> Product:
    """−x²/2."""
    return Product(Fraction(-1, 2), x, Twofold(x), coefficients.HALF_DECAY)


def _gaussian(x: Value) -> Product:
    """−x²/2 with a drift that makes it quicker to reduce. The factors that go with it make up for that."""
    return replace(_half_square(x), rate=GAUSSIAN_RATE[x.format.name])


def _density_factor(x: Value) -> Value:
    """−2φ(x)/e^gaussian."""
    peak, drift = -2 * NORMAL_PEAK, _half_square(x).rate - _gaussian(x).rate
    return fma(x * x, peak * drift, peak) if drift else x.like(peak)


def _tail_divisor(x: Value) -> Value:
    """½·e^gaussian/Φ(−|x|). It is close to a straight line, so the fitted part's rounding counts for little."""
    a = abs(x)
    bend = horner(a, coefficients.NORMAL_TAIL, x * x) / horner(a, coefficients.NORMAL_TAIL_DIVISOR, x * x)
    return fma(a, TAIL_SLOPE[x.format.name] - bend, 1)


@formula(max_ulp=4)
def gelu(x: Value) -> Value:
    """max(x, 0) − |x|·Φ(−|x|), in which nothing cancels."""
    return minus_vanishing(at_least(x, 0), abs(x) / _tail_divisor(x), _gaussian(x), lift=-1)


@gelu.derivative(max_ulp=3.25, roots=(-0.7517915246935645,))
def gelu_slope(x: Value) -> Value:
    """Φ(x) + x·φ(x)."""
    factor = fma(abs(x), _density_factor(x), 1 / _tail_divisor(x))
    left = vanishing(_gaussian(x), lambda lead, _: lead.times(factor), lift=-1)
    return where(x < 0, left, 1 - left)


@gelu.derivative(max_ulp=3.5, roots=(-math.sqrt(2), math.sqrt(2)))
def gelu_curvature(x: Value) -> Value:
    """(2 − x²)·φ(x)."""
    return vanishing(_half_square(x), lambda lead, _: lead.times(fma(-x, x, 2) * NORMAL_PEAK))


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
