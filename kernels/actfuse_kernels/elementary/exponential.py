"""e^z as 2^n·(1 + excess), in parts, so that a formula can use it with the fewest roundings."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from ..graph import FLOAT32, FLOAT64, Format, Value, fma, from_bits, rarely, to_bits, where
from . import coefficients
from .basic import at_least, horner
from .constants import LN2, LN2_SURPLUS
from .twofold import Exponent, Product, Twofold, quick_two_sum, shortened, split, two_sum


def normal_reach(format: Format) -> int:
    """Up to this |z|, e^z is a normal number with room to spare for a factor."""
    return int((format.bias - 11) * LN2)


def deepest(format: Format) -> int:
    """Up to this |z|, e^z is the product of two normal numbers."""
    return int(2 * (format.bias - 2) * LN2)


def negligible(format: Format) -> int:
    """From this z on, e^−z changes nothing when added to 1, even times a small power of z."""
    return int((format.fraction_bits + 9) * LN2)


class Exp(NamedTuple):
    """power·(1 + excess), where power is a power of two, so that multiplying by it is exact."""

    power: Value
    excess: Value

    @property
    def value(self) -> Value:
        return fma(self.power, self.excess, self.power)

    @property
    def rounding_error(self) -> Value:
        """What `value` lacks."""
        return fma(self.power, self.excess, self.power - self.value)

    @property
    def plus_one(self) -> Value:
        return fma(self.power, self.excess, self.power + 1)

    @property
    def minus_one(self) -> Value:
        return fma(self.power, self.excess, self.power - 1)

    @property
    def plus_one_squared(self) -> Value:
        """Squaring would double the rounding in `plus_one`, so that is put back."""
        total = self.plus_one
        return fma(total, total, (total + total) * fma(self.power, self.excess, (self.power + 1) - total))

    def times(self, factor: Value, plus: float | None = None) -> Value:
        scaled = factor * self.power
        return fma(scaled, self.excess, scaled) if plus is None else scaled + fma(scaled, self.excess, plus)


class Reduction(NamedTuple):
    """z = n·ln 2 + r, with |r| ≤ ln 2 / 2."""

    field: Value
    """An integer whose low bits hold the exponent field of 2^n."""
    excess: Value
    """e^r − 1."""

    @classmethod
    def of(cls, field: Value, r: Value) -> Reduction:
        return cls(field, fma(r * r, horner(r, coefficients.EXPM1, r * r), r))

    @property
    def exp(self) -> Exp:
        """e^z, for |z| within `normal_reach`."""
        return Exp(power_of_two(self.field), self.excess)

    def halves(self, *, inverse: bool = False) -> tuple[Value, Value]:
        return halves(self.field, inverse=inverse)


def halves(field: Value, *, inverse: bool = False) -> tuple[Value, Value]:
    """Two factors of 2^n, or of 2^−n, for |z| within `deepest`."""
    bias = field.format.bias
    fields = 3 * bias - field if inverse else field + bias
    return power_of_two(fields >> 1), power_of_two(fields - (fields >> 1))


def shift(format: Format) -> int:
    """Adding this rounds to an integer, and leaves that integer, biased, in the low bits."""
    return (3 << format.fraction_bits - 1) + format.bias


def power_of_two(field: Value) -> Value:
    return from_bits(field << field.format.fraction_bits)


def scaled(value: Value, field: Value, *, inverse: bool = False) -> Value:
    """value·2^n, or value/2^n, for a `field` with no bias. Both `value` and the result must be normal numbers."""
    bits, change = to_bits(value), field << value.format.fraction_bits
    return from_bits(bits - change if inverse else bits + change)


def nearest_multiple(x: Value, step: Fraction, lift: Value | int = 0, unit: float = 1) -> tuple[Value, Value]:
    """For the integer n nearest to x / step: the `field` of 2^(n + lift), and n·unit, where unit is a power of two."""
    base = x.like((lift + shift(x.format)) * unit)
    shifted = fma(x, Fraction(unit) / step, base)
    return to_bits(shifted), shifted - base


def reduce(z: Exponent, *, lift: Value | int = 0) -> Reduction:
    """With `lift`, the power of two is 2^(n + lift)."""
    if isinstance(z, Product):
        field, t = product_remainder(z, lift=lift)
        return Reduction(field, t * horner(t, z.growth))
    return Reduction.of(*remainder(z, lift=lift))


def rough_remainder(x: Value, *, lift: Value | int = 0, unit: float = 1) -> tuple[Value, Value, Value]:
    """The `field` of the power of two, r and n·unit, with ln 2 rounded to a float. r is exact: its terms cancel."""
    field, units = nearest_multiple(x, LN2, lift, unit)
    return field, fma(units, -x.format.round(LN2) / unit, x), units


def remainder(z: Twofold, *, lift: Value | int = 0) -> tuple[Value, Value]:
    """The `field` of the power of two, and r.

    In float32, n counted in `LN2_SURPLUS` is its own correction, so an addition takes the place of a multiplication,
    which is the scarcer.
    """
    is_float32 = z.high.format is FLOAT32
    field, r, units = rough_remainder(z.high, lift=lift, unit=LN2_SURPLUS if is_float32 else 1)

    def corrected(part: Value) -> Value:
        return part + units if is_float32 else fma(units, -split(LN2, part)[1], part)

    return field, corrected(r) if z.low is None else r + corrected(z.low)  # r rounds once


def product_remainder(z: Product, *, lift: Value | int = 0) -> tuple[Value, Value]:
    """The `field` of the power of two, and r/rate."""
    format, step = z.x.format, LN2 / z.rate
    field, n = nearest_multiple(z.rough, step, lift)
    lost = fma(z.x, z.factor.high, -z.rough)

    def plus_low(total: Value) -> Value:
        return total if z.factor.low is None else fma(z.x, z.factor.low, total)

    if format.round(step) == step:
        return field, fma(n, -step, z.rough) + plus_low(lost)  # the fma is exact
    places = format.fraction_bits - format.bias.bit_length() - int(step).bit_length()
    short = shortened(step, places)  # times n, it is exact
    if format is FLOAT64:  # a step more, to round once: it has enough inputs for all roundings to peak together
        return field, fma(n, -short, z.rough) + fma(n, short - step, plus_low(lost))
    return field, plus_low(fma(n, short - step, fma(z.x, z.factor.high, n * -short)))


def vanishing(z: Exponent, body: Callable[[Exp, Exp], Value]) -> Value:
    """A result that is proportional to e^z as z → −inf, right down into the subnormals. z ≤ `normal_reach`.

    `body(lead, e)` gets e^z twice: `lead` for the factor that the result is proportional to, and `e` for
    all else. Far out, `e` is zero, and `lead` is scaled up, so that the result rounds once when scaled back.
    """
    reduction = reduce(z)
    e = reduction.exp
    return rarely(z.below(-normal_reach(e.power.format)), far_out(z, reduction, body), body(e, e))


def far_out(z: Exponent, reduction: Reduction, body: Callable[[Exp, Exp], Value]) -> Value:
    """`vanishing`, for z below −`normal_reach` alone."""
    first, second = reduction.halves()
    zero = first.like(0)
    return where(z.below(-deepest(zero.format)), 0, body(Exp(first, reduction.excess), Exp(zero, zero)) * second)


def exp(x: Value) -> Value:
    reduction, limit = reduce(Twofold(x)), deepest(x.format)
    first, second = reduction.halves()
    extreme = where(x > limit, math.inf, where(x < -limit, 0, Exp(first, reduction.excess).value * second))
    return rarely(abs(x) > normal_reach(x.format), extreme, reduction.exp.value)


def exp_of_negative(x: Value) -> Exp:
    """e^x for x ≤ 0, good only beside 1: it fades faster than n times the error in ln 2 grows."""
    field, r, _ = rough_remainder(at_least(x, -negligible(x.format)))
    return Reduction.of(field, r).exp


def expm1_twofold(z: Twofold) -> tuple[Value, Value]:
    """e^z − 1 as a rounded value and its error, for |z| within `normal_reach`."""
    field, r, n = rough_remainder(z.high)
    r_low = z.plus_low(n * -split(LN2, n)[1])
    curve = r * r * horner(r, coefficients.EXPM1)
    power = power_of_two(field)
    base, base_error = two_sum(power, power.like(-1))
    head, head_error = quick_two_sum(base, power * r)
    return quick_two_sum(head, fma(power, curve + fma(r_low, r + curve, r_low), head_error + base_error))


def expm1(x: Value) -> Value:
    value, _ = expm1_twofold(Twofold(at_least(x, -negligible(x.format))))
    return rarely(x > normal_reach(x.format), exp(x), value)
