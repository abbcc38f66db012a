"""Logarithms, as k·ln 2 + log(1 + f) with a small f."""

import math
from collections.abc import Callable

from ..graph import Value, fma, from_bits, rarely, to_bits, where
from . import coefficients
from .basic import horner, small_square
from .constants import LN2, LN2_SURPLUS, LOG1P_FRACTION, SQRT_HALF
from .exponential import Reduction, exp, normal_reach, power_of_two, reduce, rough_remainder, scaled, shift
from .quotient import exp_as_quotient
from .twofold import Twofold, quick_two_sum, split


def log1p_small(f: Value, lead: Value) -> Value:
    """log(1 + f) for −1/2 ≤ f ≤ 1, with `lead` in place of its first-order term f.

    With s = f/(2 + f) it is 2·atanh(s), and 2s = f − s·f, so only a correction to f is rounded.
    """
    s = f / (f + 2)
    square = small_square(s)
    return fma(s, fma(square, horner(square, coefficients.ATANH), -f), lead)


def log1p_of_exp_in_float32(z: Twofold) -> tuple[Value, Reduction]:
    """log(1 + e^z) in float32 for z from −`normal_reach` to 0, and z's reduction for use further out.

    The exponential uses a rounded ln 2. That matters only where f is small and Q is near 32, so the fraction mends it.
    """
    a, b, c, d, e = LOG1P_FRACTION
    field, r, slip = rough_remainder(z.high, unit=32 * LN2_SURPLUS)
    rough = Reduction.of(field, z.plus_low(r))
    f = rough.exp.value
    p = fma(f + a, f, b)
    value = fma(-f, fma(f, p, -slip) / fma(p - c, f + d, e), f)
    return value, Reduction(field, fma(slip, fma(rough.excess, 1 / 32, 1 / 32), rough.excess))


def log1p_of_decay(depth: Twofold) -> tuple[Value, Value]:
    """s and u such that log(1 + e^−depth) = 2s + s·u, for depth from 0 to `normal_reach`.

    It is 2·atanh(s) for s = 1/(2·e^depth + 1), so the logarithm's division serves the exponential too.
    """
    growth = exp_as_quotient(depth, lift=1)
    share = scaled(growth.base, growth.field, inverse=True)
    divisor, lost = quick_two_sum(growth.base, growth.r + growth.r + share)
    s = share / divisor
    square = fma(s, s, 2.0**-s.format.width)  # so that s·u does not underflow long before s does
    return s, fma(square, horner(square, coefficients.ATANH), -lost)  # 2/divisor is near enough 1


def _exponent(x: Value) -> Value:
    """The k for which x/2^k lies in [√½, √2), in the place of an exponent field."""
    return (to_bits(x) - x.format.bits(SQRT_HALF)) & -(1 << x.format.fraction_bits)


def _scaled_down(x: Value, exponent: Value) -> Value:
    return from_bits(to_bits(x) - exponent)


def _field(exponent: Value) -> Value:
    """An integer whose low bits hold the exponent field of 2^k."""
    format = exponent.format
    return (exponent >> format.fraction_bits) + format.bits(shift(format))


def _as_float(exponent: Value) -> Value:
    return from_bits(_field(exponent)) - shift(exponent.format)


def _assemble(k: Value, f: Value, correction: Value | None = None) -> Value:
    high, low = split(LN2, f)
    rest = log1p_small(f, lead=k * low if correction is None else fma(k, low, correction))
    return fma(k, high, f + rest)


def _if_positive(x: Value, logarithm: Value) -> Value:
    return where(x > 0, logarithm, where(x.equals(0), -math.inf, math.nan))


def log(x: Value, low: Value | None = None) -> Value:
    """log(x + low), where `low` is below a unit in the last place of x."""
    unusual, lift = ~((x >= x.format.smallest_normal) & (x < math.inf)), x.format.fraction_bits
    normal = rarely(unusual, x * 2.0**lift, x)
    exponent = _exponent(normal)
    k = rarely(unusual, _as_float(exponent) - lift, _as_float(exponent))
    value = _assemble(k, _scaled_down(normal, exponent) - 1, None if low is None else low / normal)
    at_ends = _if_positive(x, where(x < math.inf, value, x))
    return rarely(unusual, at_ends, value)


def log1p(x: Value) -> Value:
    exponent = _exponent(x + 1)
    # (1 + x)/2^k − 1, without forming 1 + x. The factor 4 keeps 2^−k normal.
    f = _scaled_down(x, exponent) + fma(_scaled_down(x.like(4), exponent), 0.25, -1)
    unusual = where(x > 0, x, where(x.equals(-1), -math.inf, math.nan))
    return rarely(~((x > -1) & (x < math.inf)), unusual, _assemble(_as_float(exponent), f))


def _like_log_near_zero(x: Value, body: Callable[[Value], Value]) -> Value:
    """A function that approaches log x as x → 0, and is NaN below. `body` need only take normal numbers."""
    tiny, lift = x < x.format.smallest_normal, x.format.fraction_bits
    value = body(rarely(tiny, x * 2.0**lift, x))
    return rarely(tiny, _if_positive(x, value - lift * LN2), value)


def log_odds(p: Value) -> Value:
    """log(p/(1 − p)) for p ≤ 1/2. With the odds as 2^−k·(1 + s)/(1 − s), it is 2·atanh(s) − k·ln 2.

    The bit patterns' difference gives k rounded down. So −1/3 ≤ s ≤ 0, nothing cancels, and s is 2p − 1 near 1/2.
    """

    def body(p: Value) -> Value:
        exponent = to_bits(1 - p) - to_bits(p)
        power = power_of_two(_field(exponent))
        s = fma(p, power + 1, -1) / fma(p, power - 1, 1)
        return fma(_as_float(exponent), -LN2, fma(s, s * s * horner(s * s, coefficients.ATANH), s + s))

    return _like_log_near_zero(p, body)


def log_one_minus_exp(x: Value) -> Value:
    """log(1 − e^x): from the difference while that is accurate, and with f = −e^x itself once that is small."""

    def body(depth: Value) -> Value:
        e, near = reduce(Twofold(-depth)).exp, depth < LN2
        gap = where(near, -e.minus_one, 1)
        exponent = _exponent(gap)
        f = where(near, _scaled_down(gap, exponent) - 1, -e.value)
        return fma(_as_float(exponent), LN2, log1p_small(f, f))

    return rarely(x < -normal_reach(x.format), -exp(x), _like_log_near_zero(-x, body))
