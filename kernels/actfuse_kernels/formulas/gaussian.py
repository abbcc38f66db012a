"""GELU, x·Φ(x), and its tanh form."""

import math

from ..elementary.basic import at_least
from ..elementary.constants import GELU_CUBIC, GELU_LINEAR, NORMAL_PEAK
from ..elementary.cubic import CubicTail, cubic
from ..elementary.exponential import vanishing
from ..elementary.logistic import gated_curvature
from ..elementary.normal import NormalTail, half_square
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


@formula(max_ulp=3)
def gelu_tanh(x: Value) -> Value:
    return CubicTail(x).taken_from(at_least(x, 0))


@gelu_tanh.derivative(max_ulp=5, roots=(-0.7524614220710163,))
def gelu_tanh_slope(x: Value) -> Value:
    left = CubicTail(x).slope
    return where(x < 0, left, 1 - left)


@gelu_tanh.derivative(max_ulp=8.5, roots=(-1.418504008790828, 1.418504008790828))
def gelu_tanh_curvature(x: Value) -> Value:
    rate_squared = fma(fma(x * x, 9 * GELU_CUBIC**2, 6 * GELU_CUBIC * GELU_LINEAR), x * x, GELU_LINEAR**2)
    return gated_curvature(cubic(x), x, fma(x * x, 12 * GELU_CUBIC, 2 * GELU_LINEAR), rate_squared, x.like(1))
