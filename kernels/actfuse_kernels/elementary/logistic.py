"""The logistic function σ, tanh, and the shapes that their derivatives share."""

from fractions import Fraction

from ..graph import Format, Value, fma, to_bits
from . import coefficients
from .basic import at_most, horner, times_sign
from .constants import LN2, TANH_LAG
from .exponential import Exp, nearest_multiple, negligible, normal_reach, power_of_two, reduce, scaled, vanishing
from .quotient import Tail, divide_with_tail, exp_as_quotient
from .twofold import Exponent, Twofold


def _exact_reach(format: Format) -> int:
    """Beyond this, 1 + 2^n is not exact."""
    return int((format.fraction_bits + 0.5) * LN2)


def sigmoid(z: Twofold) -> Value:
    """σ(z). A factor would add a rounding to this numerator, so `times_logistic` uses a polynomial.

    With no factor to lift it, the tail soon rounds to zero, so a constant scale keeps all of it in range.
    """
    format = z.high.format
    decay = exp_as_quotient(-z.at_most(negligible(format)), lift=1)
    # Without a low part, r is zero or subnormal only where n is 0. Scaling then gives a wrong, but negligible, term.
    rise = decay.scaled(decay.r) if z.low is None else decay.scaled(z.high.like(1)) * decay.r
    divisor = fma(decay.base, decay.scaled(z.high.like(0.5)) + 1, rise)  # (1 + e^−z)·base
    lift = format.bias // 2
    scale = z.high.like(2.0**-lift)
    lead = decay.base * scaled(z.high.like(2.0 ** (lift + decay.lift)), decay.field, inverse=True)
    tail = Tail(lead, fma(lead, scale, decay.r + decay.r) + decay.base, scale, depth=normal_reach(format) * 3 // 2)
    return divide_with_tail(decay.base, divisor, tail, z, _exact_reach(format))


def times_logistic(factor: Value, z: Twofold) -> Value:
    """factor·σ(z), for z up to `negligible`. In the tail, 2^n is taken out of the divisor."""
    decay = reduce(-z)
    first, second = decay.halves(inverse=True)
    tail = Tail(factor * first, fma(first, second, decay.excess) + 1, second)
    return divide_with_tail(factor, decay.exp.plus_one, tail, z, _exact_reach(factor.format))


def gated_slope(z: Twofold) -> Value:
    """The derivative of z·σ(z), for z up to `negligible`: (1 + (1 + z)·e^−z)/(1 + e^−z)².

    It shares e^−z and its rare case with `times_logistic`, since a gated unit's backward pass needs both.
    """
    decay, factor = reduce(-z), z.plus_low(z.high + 1)
    first, second = decay.halves(inverse=True)
    tail = Tail(factor * first, fma(first + first, second, decay.excess) + 1, second)
    numerator = decay.exp.times(factor, plus=1)
    return divide_with_tail(numerator, decay.exp.plus_one_squared, tail, z, _exact_reach(factor.format))


def _one_plus_squared(e: Exp) -> Value:
    return fma(e.value, e.value + 2, 1)


def _one_plus_cubed(e: Exp) -> Value:
    return fma(e.value, fma(e.value, e.value + 3, 3), 1)


def bell(z: Twofold, scale: Value) -> Value:
    """scale·σ′(z)."""
    return vanishing(-abs(z), lambda lead, e: lead.times(scale) / _one_plus_squared(e))


def sech_squared(z: Twofold) -> Value:
    """tanh′(z), as 4σ′(2z), since 1 − tanh² would cancel. The 4 is added to the exponent, to spare multiplications."""
    two = to_bits(z.high).like(2)
    return vanishing(-abs(z.doubled()), lambda lead, e: scaled(lead.value, two) / _one_plus_squared(e))


def bell_slope(z: Twofold, scale: Value, divisor: Value | None = None) -> Value:
    """scale·σ″(z) / divisor."""

    def body(lead: Exp, e: Exp) -> Value:
        lifted = lead.times(scale * e.minus_one)
        return (lifted if divisor is None else lifted / divisor) / _one_plus_cubed(e)

    return times_sign(vanishing(-abs(z), body), z.high)


def gated_curvature(z: Exponent, x: Value, even: Value, odd: Value, scale: Value) -> Value:
    """scale·σ′(z)·(even − odd·x·tanh(z/2)): the second derivative of x·σ(z(x))."""

    def body(lead: Exp, e: Exp) -> Value:
        shape = fma(e.value, fma(abs(x), odd, even), fma(-abs(x), odd, even)) / _one_plus_cubed(e)
        return lead.times(shape) * scale

    return vanishing(-abs(z), body)


def _reduce_for_tanh(a: Value, lag: Fraction | None = None, lift: int = 0) -> tuple[Value, Value]:
    """The `field` of 2^(n + lift), and r, for a = n·ln 2/2 + r, up to where tanh a is 1."""
    step = LN2 / 2
    a = at_most(a, negligible(a.format) / 2)
    field, n = nearest_multiple(a - step * lag if lag else a, step, lift)
    return field, fma(n, -step, a)


def tanh(x: Value) -> Value:
    """With |x| = n·ln 2/2 + r and m = r·coth r − r, tanh|x| is t/(t + m) for t = 2^n·r + (2^n − 1)·m/2.

    n is rounded mostly down, so that t's terms do not cancel. t and m are each rounded once and then used
    throughout, so their errors largely cancel in the quotient.
    """
    field, r = _reduce_for_tanh(abs(x), TANH_LAG[x.format.name])
    power = power_of_two(field)
    m = fma(r * r, horner(r * r, coefficients.COTH), 1) - r
    t = fma(fma(power, 0.5, -0.5), m, power * r)
    return times_sign(t / (t + m), x)


def one_minus_tanh(a: Value) -> tuple[Value, Value]:
    """A numerator and a divisor for a ≥ 1: the m and t + m of `tanh`, with fewer multiplications."""
    field, r = _reduce_for_tanh(a, lift=-a.format.bias)
    m = fma(r * r, horner(r * r, coefficients.COTH), -r) + 1
    # Where r is zero, scaling it gives a wrong, but negligible, term.
    return m, fma(scaled(a.like(0.5), field) + 0.5, m, scaled(r, field))
