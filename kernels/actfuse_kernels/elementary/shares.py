"""A row's exponentials, and their shares of the total."""

import math
from typing import NamedTuple

from ..graph import Format, Operand, Value, fma, rarely, where
from ..graph.rows import carry, row_max, row_quick_sum, row_sum, row_whole_sum
from .basic import at_most
from .constants import LN2
from .exponential import Exp, nearest_multiple, reduce
from .twofold import Twofold, invert, two_product, two_sum

LARGE = 4096
"""From this logit on, every entry that counts is so near the top that their difference is exact."""


class Usual(NamedTuple):
    """The rows that share one power of two, so that a back end can compute their weights before it has the top.

    A weight below the normal numbers counts as zero. That does not suit a gradient, which may scale any share up.
    """

    lowest: int
    """Their largest e^logit is at least 2 to this power."""
    spare_bits: int
    """If the top logit is zero, a share can lie so many bits below the smallest subnormal."""

    def lift(self, format: Format) -> int:
        return format.fraction_bits + self.spare_bits

    def highest(self, format: Format) -> int:
        """A sum of 2^14 such weights has a reciprocal with all its bits to spare, and no row's sum overflows."""
        return format.bias - format.fraction_bits - 14 - self.lift(format)


FOR_SHARES = Usual(lowest=-15, spare_bits=15 + 2)
FOR_LOG_SHARES = Usual(lowest=-3, spare_bits=3 + 33)
"""The top's result is the sum of all other shares. Those that count as zero cost under 3 ULP in a row of 2^35."""
FOR_LOG_TOTAL = Usual(lowest=-128, spare_bits=33)
"""The same, but such shares matter only beside a top logit of almost zero."""


def lift_of(format: Format) -> int:
    """The largest weight is near 2 to this power, so that the smallest still have all their bits when divided."""
    return (format.bias + 1) // 2


class Row(NamedTuple):
    """Subtracting the maximum would round, and the exponential would magnify that. So it is subtracted only when
    it is large, which is exact; otherwise the weights are scaled by a power of two, which is exact too.
    """

    x: Value
    keep: Value
    scale: Value
    usual: Usual | None = None

    @property
    def top(self) -> Value:
        return row_max(where(self.keep, self.x, -math.inf))

    def _if_large(self, large: Operand, small: Operand) -> Value:
        return where(abs(self.top * self.scale) >= LARGE, large, small)

    def _unless_usual(self, value: Value, otherwise: Operand) -> Value:
        if self.usual is None:
            return value
        top, lowest, highest = self.top * self.scale, self.usual.lowest, self.usual.highest(self.x.format)
        is_usual = (top > lowest * LN2) & (top < highest * LN2) | self.top.equals(-math.inf)  # or all is masked
        return rarely(~is_usual, value, otherwise)

    def _exp(self, offset_x: Value) -> Exp:
        _, top_exponent = nearest_multiple(self._if_large(0, self.top) * self.scale, LN2)
        lift = lift_of(self.x.format) - top_exponent
        lift = self._unless_usual(lift, self.usual.lift(self.x.format)) if self.usual else lift
        # At the floor, the power of two has an exponent field of zero, and is zero.
        floor = (lift + self.x.format.bias) * -LN2
        return reduce(two_product(offset_x, self.scale).at_least(floor), lift=lift).exp

    @property
    def _offset(self) -> Value:
        return self._unless_usual(self._if_large(self.top, 0), 0)

    @property
    def weight(self) -> Value:
        """e^(scale·x), times a factor that the whole row shares."""
        return self.kept(self._exp(self.x - self._offset).value)

    @property
    def total(self) -> Twofold:
        return Twofold(row_quick_sum(carry(self.weight)))

    @property
    def rounded_total(self) -> Twofold:
        """Dearer, and rounded just once."""
        return Twofold(row_sum(carry(self.weight)))

    @property
    def exact_total(self) -> Twofold:
        """For a product of two shares, which doubles its error. Not with `usual`.

        Weights that are cut to half of the top's bits add up without rounding, and the rest is tiny.
        """
        weight, format = carry(self.weight), self.x.format
        cutter = 2.0 ** (lift_of(format) + format.fraction_bits // 2)
        coarse = (weight + cutter) - cutter
        return Twofold(*two_sum(row_whole_sum(coarse), row_quick_sum(weight - coarse)))

    def share(self, total: Twofold, factor: Operand = 1) -> Value:
        """factor·weight/total, by a reciprocal in two parts, so that a lone entry gets exactly the factor."""
        weight = carry(self.weight)
        inverse, remainder = invert(total)
        rate = two_product(inverse, factor)
        return fma(weight, rate.high, weight * rate.plus_low(remainder * rate.high))

    @property
    def gap(self) -> Value:
        """scale·(x − top). The difference could overflow where the result does not."""
        difference = self.x - self.top
        if self.scale.literal == 1:
            return difference
        halved = fma(self.x, 0.5, self.top * -0.5) * self.scale * 2
        return where(difference.equals(-math.inf), halved, difference * self.scale)

    @property
    def at_top(self) -> Exp:
        """The largest weight."""
        return self._exp(self._if_large(0, self.top))

    @property
    def finite_weight(self) -> Value:
        """Like `weight`, but +inf counts as the largest number. So only a NaN gives NaN."""
        ceiling = self._unless_usual(self.x.like(self.x.format.largest), math.inf)
        return self.kept(self._exp(at_most(self.x, ceiling) - at_most(self._offset, ceiling)).value)

    def kept(self, value: Value) -> Value:
        return where(self.keep, value, 0)
