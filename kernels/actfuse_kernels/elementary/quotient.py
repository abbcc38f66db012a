"""e^z as a quotient. In a formula that divides anyway, it takes fewer multiplications than a polynomial."""

from fractions import Fraction
from typing import NamedTuple

from ..graph import Operand, Value, fma, rarely, where
from . import coefficients
from .basic import horner
from .exponential import deepest, halves, product_remainder, remainder, rough_remainder, scaled
from .twofold import Exponent, Product, Twofold


class Quotient(NamedTuple):
    """e^z = 2^n·(base + 2r)/base, with base = r·coth(r/2) − r.

    `base` is rounded once and then used on both sides of the division, so its error largely cancels.
    """

    field: Value
    """An integer whose low bits hold n + lift, with no bias."""
    r: Value
    base: Value
    lift: int

    def scaled(self, value: Value) -> Value:
        """value·2^(n + lift)."""
        return scaled(value, self.field)

    def halves(self) -> tuple[Value, Value]:
        return halves(self.field + (self.r.format.bias - self.lift))


def exp_as_quotient(z: Exponent, lift: int = 0) -> Quotient:
    """For a `Product`, r and `base` are both divided by its rate."""
    if isinstance(z, Product):
        rate, (field, r) = z.rate, product_remainder(z, lift=lift - z.x.format.bias)
    else:
        rate, (field, r) = Fraction(1), remainder(z, lift=lift - z.high.format.bias)
    half_coth = {
        name: [coefficient * float(rate) ** (2 * degree + 1) for degree, coefficient in enumerate(terms)]
        for name, terms in coefficients.HALF_COTH.items()
    }
    return Quotient(field, r, fma(r * r, horner(r * r, half_coth), -r) + 2 / rate, lift)


def exp_as_coarse_quotient(x: Value, unit: float) -> tuple[Quotient, Value]:
    """For float32, with a rounded ln 2, and n·unit to mend that by. From |x| = 2 on, base + 2r is exact.

    There r is a multiple of 2^−22, and so is `base`, since it is rounded beside 2 before r is taken from it.
    """
    field, r, units = rough_remainder(x, lift=-x.format.bias, unit=unit)
    return Quotient(field, r, fma(r * r, horner(r * r, coefficients.HALF_COTH), 2) - r, 0), units


class Tail(NamedTuple):
    """numerator/divisor·scale. The power of two `scale` comes last, so that a subnormal result rounds once."""

    numerator: Value
    divisor: Value
    scale: Value
    depth: int | None = None
    """It holds down to z = −depth, and is zero from there. The default is `deepest`."""


def divide_with_tail(
    numerator: Value, divisor: Value, tail: Tail, z: Twofold, reach: int, *, factor: Operand = 1
) -> Value:
    """factor·(numerator/divisor), with `tail` for that quotient where z is below −reach.

    All lanes share one division. Those beyond the tail divide zero, since their noise could underflow, which is slow.
    """
    far, beyond = z.below(-reach), z.below(-(tail.depth or deepest(numerator.format)))
    quotient = rarely(far, where(beyond, 0, tail.numerator), numerator) / rarely(far, tail.divisor, divisor)
    result = quotient * factor
    return rarely(far, where(beyond, 0, result * tail.scale), result)
