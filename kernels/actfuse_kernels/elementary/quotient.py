"""e^z as a quotient. In a formula that divides anyway, it takes fewer multiplications than a polynomial."""

from typing import NamedTuple

from ..graph import Value, fma, from_bits, to_bits
from . import coefficients
from .basic import horner
from .exponential import Reduction, remainder
from .twofold import Twofold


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
        """value·2^(n + lift), by an addition to the exponent field. Both it and `value` must be normal numbers."""
        return from_bits(to_bits(value) + (self.field << value.format.fraction_bits))

    @property
    def divided(self) -> Reduction:
        """The usual form, for the tails."""
        return Reduction(self.field + (self.r.format.bias - self.lift), (self.r + self.r) / self.base)


def exp_as_quotient(z: Twofold, lift: int = 0) -> Quotient:
    field, r = remainder(z, lift=lift - z.high.format.bias)
    return Quotient(field, r, fma(r * r, horner(r * r, coefficients.HALF_COTH), -r) + 2, lift)
