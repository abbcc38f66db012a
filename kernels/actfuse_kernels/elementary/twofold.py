"""Numbers held as an unevaluated sum of two floats, where one float's rounding error would be amplified."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, TypeVar

from ..graph import Operand, Value, fma, where
from .basic import Polynomial, at_least, at_most, times_sign


class Twofold(NamedTuple):
    """high + low. Without `low`, `high` is exact. If `high` is infinite, `low` is meaningless."""

    high: Value
    low: Value | None = None

    def __neg__(self) -> Twofold:
        return Twofold(-self.high, None if self.low is None else -self.low)

    def __abs__(self) -> Twofold:
        return Twofold(abs(self.high), None if self.low is None else times_sign(self.low, self.high))

    def doubled(self) -> Twofold:
        return Twofold(self.high + self.high, None if self.low is None else self.low + self.low)

    def at_most(self, limit: float) -> Twofold:
        return Twofold(at_most(self.high, limit), None if self.low is None else where(self.high > limit, 0, self.low))

    def at_least(self, limit: Value) -> Twofold:
        return Twofold(at_least(self.high, limit), None if self.low is None else where(self.high < limit, 0, self.low))

    def plus_low(self, x: Value) -> Value:
        return x if self.low is None else x + self.low

    def below(self, limit: int) -> Value:
        """A negated value is compared before its negation, which then need not be computed."""
        return -self.high > -limit if self.high.op == "neg" else self.high < limit


@dataclass(frozen=True)
class Product:
    """rate·x·factor, as an exponent. It is not multiplied out, and so not rounded, until it is reduced."""

    rate: Fraction
    x: Value
    factor: Twofold
    growth: Polynomial
    """(e^(rate·t) − 1)/t."""

    def __neg__(self) -> Product:
        return replace(self, x=-self.x)

    def __abs__(self) -> Product:
        """For a positive rate and factor."""
        return replace(self, x=abs(self.x))

    @property
    def rough(self) -> Value:
        """x·factor, rounded. An exponent and its negation share the multiplication."""
        return -(-self).rough if self.x.op == "neg" else self.x * self.factor.high

    def below(self, limit: int) -> Value:
        return self.rough < limit / self.rate if self.rate > 0 else self.rough > limit / self.rate


Exponent = TypeVar("Exponent", Twofold, Product)


def split(exact: Fraction, like: Value) -> tuple[float, float]:
    """A constant's nearest float, and what that leaves over."""
    high = like.format.round(exact)
    return high, like.format.round(exact - Fraction(high))


def shortened(exact: Fraction, places: int) -> Fraction:
    """A constant rounded to so many binary places, which leaves room for exact arithmetic with it."""
    return Fraction(round(exact * 2**places), 2**places)


def times_constant(x: Value, exact: Fraction) -> Value:
    """x times a positive constant, all but correctly rounded. Both parts are positive, so inf stays inf."""
    high = x.format.number(x.format.bits(exact) - (x.format.round(exact) > exact))
    return fma(x, high, x * (exact - Fraction(high)))


def two_product(a: Value, b: Operand) -> Twofold:
    """a·b without error, barring underflow: a product's rounding error is itself a float."""
    if isinstance(b, Fraction):
        high, low = split(b, a)
        product = a * high
        return Twofold(product, fma(a, low, fma(a, high, -product)))
    product = a * b
    return Twofold(a) if product is a else Twofold(product, fma(a, b, -product))


def quick_two_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error, if `large` is zero or at least as large as `small`."""
    total = large + small
    return total, small - (total - large)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def divide(x: Value, divisor: Value) -> tuple[Value, Value]:
    """The rounded quotient q and the exact remainder x − q·divisor."""
    quotient = x / divisor
    return quotient, fma(-quotient, divisor, x)


def invert(x: Twofold) -> tuple[Value, Value]:
    """The rounded reciprocal q of the high part, and the remainder 1 − q·x."""
    inverse, remainder = divide(x.high.like(1), x.high)
    return inverse, remainder if x.low is None else fma(-inverse, x.low, remainder)


def two_quotient(x: Value, divisor: Value) -> Twofold:
    quotient, remainder = divide(x, divisor)
    return Twofold(x) if quotient is x else Twofold(quotient, remainder / divisor)
