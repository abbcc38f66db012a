"""The standard normal distribution's tail, right down into the subnormals, with no rare case."""

from dataclasses import replace
from fractions import Fraction

from ..graph import Operand, Value, fma
from . import coefficients
from .basic import at_most, horner, small_square
from .constants import GAUSSIAN_RATE, NORMAL_PEAK, TAIL_END, TAIL_SLOPE
from .exponential import product_remainder, scaled
from .twofold import Product, Twofold

_TWICE_HALF_DECAY = {
    name: [coefficient * (-0.5) ** degree / 2 for degree, coefficient in enumerate(terms)]
    for name, terms in coefficients.EXPM1.items()
}
"""2·e^(−t/2) = 2 − t + t²·P(t). Doubled, its linear term needs no multiplication."""
_CLEARANCE = 0.6
"""On Intel, a result that rounds to zero is still slow unless it lies some ten bits below the subnormals."""


def half_square(x: Value) -> Product:
    """−x²/2."""
    return Product(Fraction(-1, 2), x, Twofold(x), coefficients.HALF_DECAY)


class NormalTail:
    """Φ(−a) = unit/divisor and φ(a) = unit·density, for a = |x| up to where both are zero.

    The unit is e^(−a²/2) without its power of two, times a tiny constant. So the other parts are always normal
    numbers, and a result that is subnormal rounds once, in `in_units`.
    """

    def __init__(self, x: Value) -> None:
        format = x.format
        self.a = at_most(abs(x), TAIL_END[format.name] + _CLEARANCE)
        # This rate drifts from −1/2, to be quicker to reduce. `divisor` and `density` make up for that.
        self._exponent = replace(half_square(self.a), rate=GAUSSIAN_RATE[format.name])
        self._lift = 2 * format.width
        self._field, self._t = product_remainder(self._exponent, lift=self._lift - format.bias)

    @property
    def divisor(self) -> Value:
        """Before scaling it is close to a straight line, so the fitted part's rounding counts for little."""
        a = self.a
        bend = horner(a, coefficients.NORMAL_TAIL, a * a) / horner(a, coefficients.NORMAL_TAIL_DIVISOR, a * a)
        return scaled(fma(a, TAIL_SLOPE[a.format.name] - bend, 1), self._field, inverse=True)

    @property
    def density(self) -> Value:
        a, peak, drift = self.a, 2 * NORMAL_PEAK, Fraction(-1, 2) - self._exponent.rate
        return scaled(fma(a * a, peak * drift, peak) if drift else a.like(peak), self._field)

    def in_units(self, count: Value, *, sign: int = 1, plus: Operand = 0) -> Value:
        """sign·count·unit + plus."""
        t, square = self._t, small_square(self._t)
        excess = fma(square, horner(t, _TWICE_HALF_DECAY, square), -t)
        return fma(fma(count, excess, count + count), sign * 2.0 ** -(self._lift + 2), plus)
