"""The cubic in GELU's tanh form, and its logistic function right down into the subnormals, with no rare case."""

from fractions import Fraction

from ..graph import FLOAT64, Format, Value, fma
from . import coefficients
from .basic import at_most
from .constants import CUBIC_END, CUBIC_RATE, GELU_CUBIC, GELU_LINEAR
from .exponential import power_of_two, scaled
from .quotient import exp_as_quotient
from .twofold import Product, Twofold, quick_two_sum, shortened


def _short(exact: Fraction, format: Format) -> Fraction:
    """A constant that can be taken from x² + a constant without rounding, as far as CUBIC_END."""
    return shortened(exact, format.fraction_bits + 1 - int(CUBIC_END[format.name] ** 2).bit_length())


def _linear(format: Format) -> Fraction:
    return GELU_LINEAR / CUBIC_RATE[format.name]


def cubic(x: Value) -> Product:
    """GELU_LINEAR·x + GELU_CUBIC·x³, to about twice the precision: the exponential magnifies its error.

    The rate is a little off, so that the reduction is exact. The factor's low part makes up for that.
    """
    rate, linear = CUBIC_RATE[x.format.name], _short(_linear(x.format), x.format)
    high = fma(x, x, linear)
    square = high - linear
    low = fma(square, GELU_CUBIC / rate - 1, fma(x, x, -square))
    return Product(rate, x, Twofold(high, low), coefficients.CUBIC_GROWTH)


class CubicTail:
    """σ(−z) = tiny·base/divisor, for z = cubic(a) and a = |x| up to where that is zero.

    The constant `tiny` comes last, so that a result that is subnormal rounds once.
    """

    def __init__(self, x: Value) -> None:
        self._a = at_most(abs(x), CUBIC_END[x.format.name])
        self._z = cubic(self._a)
        self._lift = x.format.bias // 2 - 7  # enough that e^z·tiny is finite, while tiny² is still normal
        exp = exp_as_quotient(self._z, lift=x.format.bias - self._lift)
        self._base, power = exp.base, power_of_two(exp.field)
        self._tiny_base = scaled(exp.base, exp.field.like(-self._lift))
        large, small = exp.base, exp.r + exp.r
        if x.format is FLOAT64:  # it has enough inputs for all roundings to peak together, so it keeps one small
            large, small = quick_two_sum(large, small)
        self._divisor = fma(large, power, fma(small, power, self._tiny_base))

    def taken_from(self, base: Value) -> Value:
        """base − a·σ(−z)."""
        return fma(-(self._a / self._divisor), self._tiny_base, base)

    @property
    def slope(self) -> Value:
        """The derivative of x·σ(cubic(x)) at −a: σ(−z)·(1 − a·z′(a)·σ(z))."""
        tiny, lifted = Fraction(1, 2**self._lift), self._base / self._divisor
        unit = 3 * self._z.rate * tiny
        rise = fma(lifted, -unit * tiny, unit)  # σ(z)·unit
        return fma(lifted, fma(-self._stretch, rise, tiny), 0)  # on AMD, a plain product that underflows is slow

    @property
    def _stretch(self) -> Value:
        """a·z′(a) over three times the rate, rounded once."""
        a, factor, excess = self._a, self._z.factor, _linear(self._a.format) * 2 / 3
        short = _short(excess, a.format)
        return fma(a, factor.high - short, a * factor.plus_low(a.like(short - excess)))
