"""Softmax and its relatives. Entries outside `keep` are left out, whatever they hold."""

import math

from ..elementary.basic import at_least
from ..elementary.exponential import halves, power_of_two
from ..elementary.logarithm import log1p
from ..elementary.shares import FOR_LOG_SHARES, FOR_LOG_TOTAL, FOR_SHARES, Row, lift_of
from ..elementary.twofold import Twofold, divide
from ..graph import Value, fma, to_bits, where
from ..graph.rows import RowFunction, row_max, row_quick_rest, row_rest, row_sum


def softmax(x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale, FOR_SHARES)
    return where(keep, row.share(row.total), 0)


def log_softmax(x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale, FOR_LOG_SHARES)
    nan_if_infinite = row.top - row.top
    log_total = log1p(row_quick_rest(row.weight) / row.at_top.value)
    return where(keep, row.gap - (log_total + nan_if_infinite), -math.inf)


def logsumexp(x: Value, keep: Value, scale: Value) -> Value:
    """A negative top can cancel half of the logarithm, which doubles its error. So the quotient's is put back."""
    row = Row(x, keep, scale, FOR_LOG_TOTAL)
    top_weight = row.at_top.value
    rest, remainder = divide(row_rest(row.finite_weight), top_weight)
    lost = fma(-rest, row.at_top.rounding_error, remainder) / top_weight / (rest + 1)
    result = fma(row.top, scale, log1p(rest))
    return where(abs(result) < math.inf, result + lost, result)


def _field(positive: Value) -> Value:
    return to_bits(positive) >> positive.format.fraction_bits


class _Gradient:
    """Products of shares, dy and the scale. They are formed near the top of the range, and brought back last, so that
    they neither overflow nor round as subnormals on the way. A sum of 2^`spare_bits` values of dy has room.
    """

    def __init__(self, row: Row, total: Twofold, dy: Value, spare_bits: int = 0) -> None:
        self._row, self._total, bias = row, total, dy.format.bias
        size = _field(at_least(row_max(row.kept(abs(dy))), 1)) - bias
        self._shift = lift_of(dy.format) - 4 - spare_bits - size
        self.dy = dy * power_of_two(self._shift + bias)
        """Times 2^shift."""

    @property
    def mean(self) -> Value:
        """Of `dy`, weighted by the shares."""
        lift = 2.0 ** lift_of(self.dy.format)
        return row_sum(self._row.kept(self._row.share(self._total, lift) * self.dy)) * (1 / lift)

    def times_share(self, factor: Value) -> Value:
        """share·factor·scale, for a factor in the units of `dy`. The scale's digits ride in the share, unrounded."""
        scale, format = self._row.scale, factor.format
        field, lift = _field(at_least(scale, format.smallest_normal)), lift_of(format)
        first, second = halves(field - lift - self._shift)
        return self._row.share(self._total, scale / power_of_two(field) * 2.0**lift) * factor * first * second


def softmax_backward(dy: Value, x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    gradient = _Gradient(row, row.exact_total, dy)
    return row.kept(gradient.times_share(gradient.dy - gradient.mean))


def log_softmax_backward(dy: Value, x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    gradient = _Gradient(row, row.rounded_total, dy, spare_bits=36)
    return row.kept(fma(dy, scale, gradient.times_share(-row_sum(row.kept(gradient.dy)))))


def logsumexp_backward(dy: Value, x: Value, keep: Value, scale: Value) -> Value:
    row = Row(x, keep, scale)
    gradient = _Gradient(row, row.total, dy)
    return row.kept(gradient.times_share(gradient.dy))


SOFTMAX = RowFunction(softmax, softmax_backward)
LOG_SOFTMAX = RowFunction(log_softmax, log_softmax_backward)
LOGSUMEXP = RowFunction(logsumexp, logsumexp_backward, reduces=True)
