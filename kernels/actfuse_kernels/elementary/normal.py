"""The standard normal distribution's tail, right down into the subnormals, with no rare case."""

from dataclasses import replace
from fractions import Fraction

from ..graph import FLOAT64, Operand, Value, fma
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


def _tail_fraction(a: Value) -> tuple[Value, Value]:
    """The numerator and divisor of 1/(1 + a·(TAIL_SLOPE − P/Q)), in which P's and Q's roundings count for little.

    float32 multiplies both by Q, which spares a division and costs gelu a rounding. float64 has enough inputs for
    that rounding to break the bound.
    """
    p, q = (horner(a, fit, a * a) for fit in (coefficients.NORMAL_TAIL, coefficients.NORMAL_TAIL_DIVISOR))
    slope = TAIL_SLOPE[a.format.name]
    if a.format is FLOAT64:
        return a.like(1), fma(a, slope, fma(-a, p / q, 1))
    return q, fma(a, fma(q, slope, -p), q)


class NormalTail:
    """Φ(−a) = unit·probability and φ(a) = unit·density, for a = |x| up to where both are zero.

    The unit is e^(−a²/2) without its power of two, times a tiny constant. So the other parts are always normal
    numbers, and a result that is subnormal rounds once, in its last fma.
    """

    def __init__(self, x: Value) -> None:
        format = x.format
        self.a = at_most(abs(x), TAIL_END[format.name] + _CLEARANCE)
        # This rate drifts from −1/2, to be quicker to reduce. `probability` and `density` make up for that.
        self._exponent = replace(half_square(self.a), rate=GAUSSIAN_RATE[format.name])
        lift = 3 * format.width
        self._field, self._t = product_remainder(self._exponent, lift=lift - format.bias)
        self._tiny_exponent = -(lift + 2)
        self._numerator, divisor = _tail_fraction(self.a)
        self._divisor = scaled(divisor, self._field, inverse=True)

    @property
    def probability(self) -> Value:
        return self._numerator / self._divisor

    @property
    def density(self) -> Value:
        a, peak, drift = self.a, 2 * NORMAL_PEAK, Fraction(-1, 2) - self._exponent.rate
        return scaled(fma(a * a, peak * drift, peak) if drift else a.like(peak), self._field)

    def in_units(self, count: Value, *, sign: int = 1, plus: Operand = 0) -> Value:
        """sign·count·unit + plus."""
        return fma(self._times_twice_decay(count), sign * 2.0**self._tiny_exponent, plus)

    def taken_from(self, base: Value) -> Value:
        """base − a·Φ(−a). A numerator joins the tiny constant, and so takes no multiplication of its own."""
        share = self.a / self._divisor
        if self._numerator.literal == 1:
            return self.in_units(share, sign=-1, plus=base)
        tiny_numerator = scaled(self._numerator, self._field.like(self._tiny_exponent))
        return fma(-share, self._times_twice_decay(tiny_numerator), base)

    def _times_twice_decay(self, count: Value) -> Value:
        t, square = self._t, small_square(self._t)
        return fma(count, fma(square, horner(t, _TWICE_HALF_DECAY, square), -t), count + count)
