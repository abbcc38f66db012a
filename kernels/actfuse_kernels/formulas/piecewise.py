"""Piecewise polynomials. At a kink a derivative is that of the flat side if there is one, else of the left."""

from collections.abc import Callable
from fractions import Fraction

from ..elementary.basic import at_least, at_most, clamp, keep_nan
from ..elementary.twofold import times_constant
from ..graph import Formula, Operand, Parameter, Value, fma, formula, where
from ..graph.formula import Body, Order


def linear_pieces(function: Formula, *, max_ulp: float = 0) -> Callable[[Body], Order]:
    """Decorate the slope of a function whose second derivative is zero."""

    def define(slope: Body) -> Order:
        first = function.derivative(max_ulp=max_ulp)(lambda x, *parameters: keep_nan(x, slope(x, *parameters)))
        function.derivative(max_ulp=0)(lambda x, *_: keep_nan(x, 0))
        return first

    return define


def _between(x: Value, low: Operand, high: Operand, slope: Operand = 1) -> Value:
    return where((x > low) & (x < high), slope, 0)


def _third(x: Value) -> Value:
    """x/3 without the divider, for x that is not tiny. A third is never near a tie, so the bits are the same."""
    return times_constant(x, Fraction(1, 3))


@formula(max_ulp=0)
def relu(x: Value) -> Value:
    return at_least(x, 0)


@linear_pieces(relu)
def relu_slope(x: Value) -> Value:
    return where(x > 0, 1, 0)


@formula(max_ulp=0)
def relu6(x: Value) -> Value:
    return clamp(x, 0, 6)


@linear_pieces(relu6)
def relu6_slope(x: Value) -> Value:
    return _between(x, 0, 6)


@formula(max_ulp=0.5)
def relu_squared(x: Value) -> Value:
    return relu(x) * relu(x)


@relu_squared.derivative(max_ulp=0)
def relu_squared_slope(x: Value) -> Value:
    return relu(x) * 2


@relu_squared.derivative(max_ulp=0)
def relu_squared_curvature(x: Value) -> Value:
    return relu_slope(x) * 2


@formula(Parameter("negative_slope", 0.01), max_ulp=0.5)
def leaky_relu(x: Value, negative_slope: Value) -> Value:
    """A slope of 0 is kept apart, since 0·inf is NaN."""
    return where(x < 0, where(negative_slope.equals(0), 0, x * negative_slope), x)


@linear_pieces(leaky_relu)
def leaky_relu_slope(x: Value, negative_slope: Value) -> Value:
    return where(x > 0, 1, negative_slope)


@formula(Parameter("half_width", 3.0, "above 0"), max_ulp=1.25)
def hard_sigmoid(x: Value, half_width: Value) -> Value:
    """clip((x + w)/2w, 0, 1), halved first so that nothing overflows."""
    half_sum = fma(x, 0.5, half_width * 0.5)
    return clamp(_third(half_sum) if half_width.literal == 3 else half_sum / half_width, 0, 1)


@linear_pieces(hard_sigmoid, max_ulp=0.5)
def hard_sigmoid_slope(x: Value, half_width: Value) -> Value:
    return where(abs(x) < half_width, 0.5 / half_width, 0)


@formula(max_ulp=0.75)
def hard_swish(x: Value) -> Value:
    """x·gate, with gate = x/6 + 1/2 between 0 and 1. What the gate's roundings lose is put back."""
    x = at_least(x, -3)
    inner = at_most(x, 3)
    sixth = inner * Fraction(1, 6)
    gate = sixth + 0.5
    six_times_lost = fma(gate - 0.5, -6, inner)
    return fma(x, gate, sixth * six_times_lost)


@hard_swish.derivative(max_ulp=1.25)
def hard_swish_slope(x: Value) -> Value:
    return where(x <= -3, 0, where(x >= 3, 1, _third(x + 1.5)))


@hard_swish.derivative(max_ulp=0.5)
def hard_swish_curvature(x: Value) -> Value:
    return keep_nan(x, _between(x, -3, 3, Fraction(1, 3)))


@formula(Parameter("min_val", -1.0), Parameter("max_val", 1.0, at_least="min_val"), max_ulp=0)
def hard_tanh(x: Value, min_val: Value, max_val: Value) -> Value:
    return clamp(x, min_val, max_val)


@linear_pieces(hard_tanh)
def hard_tanh_slope(x: Value, min_val: Value, max_val: Value) -> Value:
    return _between(x, min_val, max_val)


LAMBD = Parameter("lambd", 0.5, "at least 0")


@formula(LAMBD, max_ulp=0)
def hard_shrink(x: Value, lambd: Value) -> Value:
    return where(abs(x) <= lambd, 0, x)


@formula(LAMBD, max_ulp=0.5)
def soft_shrink(x: Value, lambd: Value) -> Value:
    return x - clamp(x, -lambd, lambd)


@linear_pieces(hard_shrink)
def shrink_slope(x: Value, lambd: Value) -> Value:
    return where(abs(x) > lambd, 1, 0)


linear_pieces(soft_shrink)(shrink_slope)


@formula(Parameter("threshold", typical=1.0), Parameter("value", typical=-0.5), max_ulp=0)
def threshold(x: Value, threshold: Value, value: Value) -> Value:
    return where(x <= threshold, value, x)


@linear_pieces(threshold)
def threshold_slope(x: Value, threshold: Value, value: Value) -> Value:
    return where(x > threshold, 1, 0)
