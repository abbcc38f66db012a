"""Softmax and its relatives. Entries outside `keep` are left out, whatever they hold."""

import math
from typing import NamedTuple

from ..elementary.constants import LN2
from ..elementary.exponential import nearest_multiple, reduce
from ..elementary.logarithm import log1p
from ..elementary.twofold import Twofold, divide, two_product, two_sum
from ..graph import Operand, Value, fma, rarely, where
from ..graph.rows import RowFunction, carry, row_max, row_sum

LIFT = 64
"""The largest weight is near 2^LIFT, so that the smallest still have all their bits when they are divided."""
LARGE = 4096
"""From this logit on, every entry that counts is so near the top that their difference is exact."""
LOWEST_USUAL = -15
"""A usual row's largest e^logit is at least 2 to this power."""


class Row(NamedTuple):
    """Subtracting the maximum would round, and the exponential would magnify that. So it is subtracted only when
    it is large, which is exact; otherwise the weights are scaled by a power of two, which is exact too.
    """

    x: Value
    keep: Value
    scale: Value
    fixes_lift: bool = False
    """Whether usual rows all share one power of two, so that a back end can compute weights before it has the top.

    That leaves room for a subnormal share, but not for a smaller one, which a gradient may bring back into range.
    """
    sums_exactly: bool = False
    """For a product of two shares, which would double every rounding in their total. Not with `fixes_lift`."""

    @property
    def top(self) -> Value:
        return row_max(where(self.keep, self.x, -math.inf))

    def _if_large(self, large: Operand, small: Operand) -> Value:
        return where(abs(self.top * self.scale) >= LARGE, large, small)

    @property
    def _fixed_lift(self) -> int:
        return self.x.format.fraction_bits + 2 - LOWEST_USUAL

    def _unless_usual(self, value: Value, usual: int) -> Value:
        if not self.fixes_lift:
            return value
        format, top = self.x.format, self.top * self.scale
        # A sum of 2^14 such weights has a reciprocal with all its bits to spare, and no row's sum overflows.
        highest = format.bias - format.fraction_bits - 14 - self._fixed_lift
        is_usual = (top > LOWEST_USUAL * LN2) & (top < highest * LN2) | self.top.equals(-math.inf)  # or all is masked
        return rarely(~is_usual, value, usual)

    def _exp(self, offset_x: Value) -> Value:
        _, top_exponent = nearest_multiple(self._if_large(0, self.top) * self.scale, LN2)
        lift = self._unless_usual(LIFT - top_exponent, self._fixed_lift)
        # At the floor, the power of two has an exponent field of zero, and is zero.
        floor = (lift + self.x.format.bias) * -LN2
        return reduce(two_product(offset_x, self.scale).at_least(floor), lift=lift).exp.value

    @property
    def weight(self) -> Value:
        """e^(scale·x), times a factor that the whole row shares."""
        return self.kept(self._exp(self.x - self._unless_usual(self._if_large(self.top, 0), 0)))

    @property
    def _total(self) -> Twofold:
        """Weights that are cut to half of the top's bits add up without rounding, and so little is left."""
        weight = carry(self.weight)
        if not self.sums_exactly:
            return Twofold(row_sum(weight))
        cutter = 2.0 ** (LIFT + weight.format.fraction_bits // 2)
        coarse = (weight + cutter) - cutter
        return Twofold(*two_sum(row_sum(coarse), row_sum(weight - coarse)))

    def _over_total(self, weight: Value) -> Value:
        """By a reciprocal in two parts, so that a lone entry gets exactly 1."""
        total, error = self._total
        inverse, remainder = divide(total.like(1), total)
        remainder = remainder if error is None else fma(-inverse, error, remainder)
        return fma(weight, inverse, weight * (remainder * inverse))

    @property
    def share(self) -> Value:
        return self._over_total(carry(self.weight))

    def times_share(self, factor: Value, scale: Value) -> Value:
        """share·factor·scale. A tiny share stays lifted until the end, since they may bring it back into range."""
        weight = carry(self.weight)
        tiny = weight < self._total.high * (weight.format.smallest_normal * 2.0 ** (LIFT - 22))
        return self._over_total(weight * where(tiny, 2.0**LIFT, 1)) * factor * scale * where(tiny, 2.0**-LIFT, 1)

    @property
    def gap(self) -> Value:
        """scale·(x − top). The difference could overflow where the result does not."""
        difference = self.x - self.top
        if self.scale.literal == 1:
            return difference
        halved = fma(self.x, 0.5, self.top * -0.5) * self.scale * 2
        return where(difference.equals(-math.inf), halved, difference * self.scale)

    @property
    def log_total(self) -> Value:
        """log Σ e^gap. The largest term, 1, is kept out of the sum so that the others are not lost beside it."""
        at_top = self.x.equals(self.top)
        others = row_sum(where(at_top, 0, self.weight)) / self._exp(self._if_large(0, self.top))
        return log1p(others + (row_sum(self.kept(where(at_top, 1, 0))) - 1))

    def kept(self, value: Value) -> Value:
        return where(self.keep, value, 0)


def softmax(x: Value, keep: Value, scale: Value) -> Value:
    return where(keep, Row(x, keep, scale, fixes_lift=True).share, 0)


def softmax_backward(dy: Value, x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale, sums_exactly=True)
    return row.kept(row.times_share(dy - row_sum(row.kept(row.times_share(dy, x.like(1)))), scale))


def log_softmax(x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    nan_if_infinite = row.top - row.top
    return where(keep, row.gap - (row.log_total + nan_if_infinite), -math.inf)


def log_softmax_backward(dy: Value, x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    return row.kept(fma(dy, scale, row.times_share(-row_sum(row.kept(dy)), scale)))


def logsumexp(x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    return fma(row.top, scale, row.log_total)


def logsumexp_backward(dy: Value, x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    return row.kept(row.times_share(dy, scale))


SOFTMAX = RowFunction(softmax, softmax_backward)
LOG_SOFTMAX = RowFunction(log_softmax, log_softmax_backward)
LOGSUMEXP = RowFunction(logsumexp, logsumexp_backward, reduces=True)
