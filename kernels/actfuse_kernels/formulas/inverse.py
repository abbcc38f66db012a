"""The inverses of sigmoid and softplus, and log(1 − e^x). Each is NaN outside its domain."""

import math

from ..elementary.basic import times_sign
from ..elementary.exponential import Exp, expm1_twofold, negligible, normal_reach, reduce, vanishing
from ..elementary.logarithm import log, log_odds, log_one_minus_exp
from ..elementary.twofold import Twofold, invert, two_product
from ..graph import Value, fma, formula, rarely, where
from .logistic import BETA


@formula(max_ulp=2)
def logit(p: Value) -> Value:
    """log(p/(1 − p)), from the distance to the nearer end, which is exact."""
    return times_sign(log_odds(where(p < 0.5, p, 1 - p)), 0.5 - p)


def _size_in_domain(value: Value, x: Value) -> Value:
    """|value|, or NaN for a negative x."""
    return where(x < 0, math.nan, abs(value))


def _variance(p: Value) -> Value:
    """p·(1 − p), rounded once."""
    variance = fma(-p, p, p)
    return _size_in_domain(variance, variance)


@logit.derivative(max_ulp=2)
def logit_slope(p: Value) -> Value:
    return 1 / _variance(p)


@logit.derivative(max_ulp=4.5)
def logit_curvature(p: Value) -> Value:
    return fma(p, 2, -1) / _variance(p) / _variance(p)


@formula(BETA, max_ulp=1.5, roots=(math.log(2),))
def softplus_inverse(x: Value, beta: Value) -> Value:
    """log(e^βx − 1)/β."""
    z = two_product(x, beta)
    # βx may have underflowed, so take its logarithm from the factors.
    tiny = z.high < x.format.smallest_normal * 2.0**x.format.fraction_bits
    high, low = expm1_twofold(z.at_most(negligible(x.format)))
    logarithm = log(rarely(tiny, x, high), rarely(tiny, 0, low))
    return where(z.high > negligible(x.format), x, rarely(tiny, logarithm + log(beta), logarithm) / beta)


def _gap(e: Exp, x: Value) -> Value:
    """1 − e, where e is e^−x or the like; NaN for a negative x."""
    return _size_in_domain(e.minus_one, x)


def _pole_curvature(x: Value, beta: Value) -> Value:
    """−β/u − β/u², for u = e^βx − 1. It divides twice, since the square could underflow."""
    z = two_product(x, beta)
    u = _size_in_domain(expm1_twofold(z)[0], x)
    far = vanishing(-z, lambda lead, _: lead.times(beta))
    return -rarely(z.high > normal_reach(x.format), far, beta / u + beta / u / u)


@softplus_inverse.derivative(max_ulp=2.5)
def softplus_inverse_slope(x: Value, beta: Value) -> Value:
    gap = _gap(reduce(-two_product(x, beta).at_most(negligible(x.format))).exp, x)
    if beta.literal == 1:
        return 1 / gap
    # A subnormal βx has lost bits, and its reciprocal could overflow falsely. So it is formed again, scaled up.
    lift, normal = 2.0**x.format.width, x.format.smallest_normal
    inverse, remainder = invert(two_product(x * lift, beta))
    near_overflow = fma(inverse, remainder, inverse) * lift
    return rarely((gap < normal) & (gap > normal / 8), near_overflow, 1 / gap)


softplus_inverse.derivative(max_ulp=4.25)(_pole_curvature)


@formula(max_ulp=2.75)
def log1mexp(x: Value) -> Value:
    return log_one_minus_exp(x)


@log1mexp.derivative(max_ulp=3.5)
def log1mexp_slope(x: Value) -> Value:
    return vanishing(Twofold(x), lambda lead, e: -lead.value / _gap(e, -x))


@log1mexp.derivative(max_ulp=4.25)
def log1mexp_curvature(x: Value) -> Value:
    return _pole_curvature(-x, x.like(1))
