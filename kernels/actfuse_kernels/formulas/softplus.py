"""Smooth rectifiers that approach max(x, 0) from above, and mish."""

from ..elementary import logistic
from ..elementary.basic import at_least, at_most, reciprocal, small_square
from ..elementary.constants import LN2_SURPLUS
from ..elementary.exponential import Exp, far_out, negligible, normal_reach, reduce, vanishing
from ..elementary.logarithm import log1p_of_decay, log1p_of_exp_in_float32
from ..elementary.logistic import bell
from ..elementary.quotient import Tail, divide_with_tail, exp_as_coarse_quotient, exp_as_quotient
from ..elementary.twofold import Twofold, quick_two_sum, two_product
from ..graph import FLOAT64, Operand, Parameter, Value, fma, formula, rarely, sqrt, where
from .logistic import BETA, sigmoid, sigmoid_slope


def _smoothed(ramp: Value, x: Value, beta: Value, *, downward: bool = False) -> Value:
    """ramp + log(1 + e^−|βx|)/β, or ramp minus that.

    float32 is quickest with a polynomial for the exponential and a fraction for the logarithm, and float64 with one
    quotient for both.
    """
    z = -abs(two_product(x, beta))

    def joined(bump: Value) -> Value:
        return ramp - bump if downward else bump + ramp

    if x.format is FLOAT64:
        (s, u), reduction = log1p_of_decay(-z), reduce(z)
        half = s / beta
        near = fma(-half, u, ramp) - (half + half) if downward else fma(half, u, ramp) + (half + half)
    else:
        bump, reduction = log1p_of_exp_in_float32(z)
        near = joined(bump / beta)
    far = joined(far_out(z, reduction, lambda lead, _: lead.value / beta))
    return rarely(z.below(-normal_reach(x.format)), far, near)


@formula(BETA, max_ulp=2)
def softplus(x: Value, beta: Value) -> Value:
    """log(1 + e^βx)/β, split so that the exponential cannot overflow."""
    return _smoothed(at_least(x, 0), x, beta)


@softplus.derivative(max_ulp=2.25)
def softplus_slope(x: Value, beta: Value) -> Value:
    return logistic.sigmoid(two_product(x, beta))


@softplus.derivative(max_ulp=3)
def softplus_curvature(x: Value, beta: Value) -> Value:
    return bell(two_product(x, beta), beta)


@formula(max_ulp=2)
def log_sigmoid(x: Value) -> Value:
    return _smoothed(at_most(x, 0), x, x.like(1), downward=True)


@log_sigmoid.derivative(max_ulp=2.25)
def log_sigmoid_slope(x: Value) -> Value:
    return sigmoid(-x)


@log_sigmoid.derivative(max_ulp=3)
def log_sigmoid_curvature(x: Value) -> Value:
    return -sigmoid_slope(x)


# With e = e^x, tanh(softplus(x)) is (e² + 2e)/(e² + 2e + 2), so mish and its derivatives are rational in e.


@formula(max_ulp=4)
def mish(x: Value) -> Value:
    """x·tanh(softplus(x)). With e = top/base, both sides of the fraction are multiplied by base².

    Just above a multiple of ln 2 all roundings peak together, so float64 undoes top's, and float32 avoids it.
    """
    z = Twofold(at_most(x, negligible(x.format) / 2))
    if x.format is FLOAT64:
        exp = exp_as_quotient(z)
        unscaled, error = quick_two_sum(exp.base, exp.r + exp.r)
        top = exp.scaled(unscaled)
        rest = fma(error * exp.scaled(x.like(1)), exp.base + exp.base, small_square(top))
    else:
        exp, slip = exp_as_coarse_quotient(z.high, unit=4 * LN2_SURPLUS)  # twice the base is near enough 4
        rough = exp.base + (exp.r + exp.r)
        unscaled, top = fma(rough, slip * 0.25, rough), exp.scaled(rough)
        rest = top * (top + slip)
    twice_base = exp.base + exp.base
    numerator = fma(top, twice_base, rest)
    first, second = exp.halves()
    tail = Tail(unscaled * first, exp.base, second)
    reach = normal_reach(x.format) // 2  # within it, neither `small_square` nor a rough `slip` does harm
    return divide_with_tail(numerator, fma(twice_base, exp.base, numerator), tail, z, reach, factor=x)


@mish.derivative(max_ulp=5.75, roots=(-1.1924312145154952,))
def mish_slope(x: Value) -> Value:
    x = at_most(x, negligible(x.format) * 5 / 8)

    def body(lead: Exp, exp: Exp) -> Value:
        e = exp.value
        square = fma(fma(fma(e + 4, e, 8), e, 8), e, 4)  # expanded, since squaring would double a rounding
        left = lead.times(fma(fma(e + 4, e, fma(x, 4, 6)), e, fma(x, 4, 4)))
        right_excess = fma(fma(fma(x, 4, -2), e, fma(x, 4, -4)), e, -4)
        quotient = where(x > 0, right_excess, left) / square
        return where(x > 0, quotient + 1, quotient)

    return vanishing(Twofold(x), body)


@mish.derivative(max_ulp=7.5, roots=(-2.2563763963607935, 1.4905711794854284))
def mish_curvature(x: Value) -> Value:
    """For x > 0 the same fraction is written in e^−x, so that its powers cannot overflow."""
    c0, c1, c2, c3 = fma(x, 8, 16), fma(x, 8, 32), fma(x, -12, 24), fma(x, -8, 8)

    def left(lead: Exp, exp: Exp) -> Value:
        e = exp.value
        return lead.times(fma(fma(fma(c3, e, c2), e, c1), e, c0) / _cube(e, e, 2))

    def right(lead: Exp, _: Exp) -> Value:
        e = vanishing(Twofold(-x), lambda lead, _: lead.value)
        return lead.times(fma(fma(fma(c0, e, c1), e, c2), e, c3) / _cube(e + e, e, 1))

    return where(x < 0, vanishing(Twofold(x), left), vanishing(Twofold(-x).doubled(), right))


def _cube(multiple: Value, e: Value, constant: int) -> Value:
    """(multiple·e + 2e + constant)³. Cubing would treble the sum's roundings, so they are put back."""
    total = fma(multiple, e, e + e + constant)
    lost, square = fma(multiple, e, (constant - total) + (e + e)), total * total
    return fma(square, total, square * (lost * 3))


def _near_overflow(x: Value, b: Value) -> Value:
    return fma(x, x, b) > 2.0 ** (x.format.bias - 8)


def _scaled_hypotenuse(x: Value, b: Value) -> Value:
    down = 2.0 ** -(x.format.bias // 2 + 3)
    return sqrt(fma(x * down, x * down, b * down * down)) * (1 / down)


def _hypotenuse(x: Value, b: Value) -> Value:
    """√(x² + b)."""
    return rarely(_near_overflow(x, b), _scaled_hypotenuse(x, b), sqrt(fma(x, x, b)))


def _above(x: Value, b: Value, base: Operand) -> Value:
    """base + (√(x² + b) − |x|)/2, without cancellation. The square root already keeps the divider busy."""
    far = fma(b / fma(abs(x), 0.5, _scaled_hypotenuse(x, b) * 0.5), 0.25, base)
    return rarely(_near_overflow(x, b), far, fma(reciprocal(abs(x) + sqrt(fma(x, x, b))), b * 0.5, base))


@formula(Parameter("b", 4.0, "above 0"), max_ulp=3.25)
def squareplus(x: Value, b: Value) -> Value:
    """(x + √(x² + b))/2."""
    return _above(x, b, at_least(x, 0))


@squareplus.derivative(max_ulp=5.25)
def squareplus_slope(x: Value, b: Value) -> Value:
    left = _above(x, b, 0) / _hypotenuse(x, b)
    return where(x < 0, left, 1 - left)


@squareplus.derivative(max_ulp=6.5)
def squareplus_curvature(x: Value, b: Value) -> Value:
    root = _hypotenuse(x, b)
    return b / root / root / (root + root)
