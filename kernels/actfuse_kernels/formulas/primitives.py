"""What NumPy's names mean inside a fused function."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from .. import graph
from ..elementary import exponential, logarithm
from ..elementary.basic import at_least, at_most, is_nan, keep_nan
from ..graph import Operand, Value, formula, rarely, where
from ..graph.gradient import Flow


@formula(max_ulp=2)
def exp(x: Value) -> Value:
    return exponential.exp(x)


@formula(max_ulp=2)
def expm1(x: Value) -> Value:
    return exponential.expm1(x)


for _function in (exp, expm1):
    _function.derivative(max_ulp=2)(exponential.exp)
    _function.derivative(max_ulp=2)(exponential.exp)


@formula(max_ulp=2)
def log(x: Value) -> Value:
    return logarithm.log(x)


@log.derivative(max_ulp=0.5)
def log_slope(x: Value) -> Value:
    return where(x < 0, math.nan, 1 / abs(x))


@log.derivative(max_ulp=2)
def log_curvature(x: Value) -> Value:
    return -log_slope(x) / abs(x)


@formula(max_ulp=2)
def log1p(x: Value) -> Value:
    return logarithm.log1p(x)


log1p.derivative(max_ulp=2)(lambda x: log_slope(x + 1))
log1p.derivative(max_ulp=4)(lambda x: log_curvature(x + 1))


@formula(max_ulp=0.5)
def sqrt(x: Value) -> Value:
    return graph.sqrt(x)


@sqrt.derivative(max_ulp=2)
def sqrt_slope(x: Value) -> Value:
    return 0.5 / abs(sqrt(x))


@sqrt.derivative(max_ulp=4)
def sqrt_curvature(x: Value) -> Value:
    return sqrt_slope(x) * -0.5 / abs(x)


@formula(max_ulp=0)
def absolute(x: Value) -> Value:
    return abs(x)


absolute.derivative(max_ulp=0)(lambda x: where(x > 0, 1, where(x < 0, -1, keep_nan(x, 0))))
absolute.derivative(max_ulp=0)(lambda x: keep_nan(x, 0))


@dataclass(frozen=True, eq=False)
class Primitive:
    """A function of several arguments, with its own rule for gradients."""

    body: Callable[..., Value]
    pull_back: Callable[..., Iterator[tuple[Value, Flow]]]

    def __call__(self, x: Value, *others: Operand) -> Value:
        return Value("apply", "float", x.format, (x, *map(x.like, others)), self)


def power(x: Value, count: int) -> Value:
    """x^count by squaring. Its slope is a power too, which overflows no sooner than it must."""
    return x.like(1) if count == 0 else x if count == 1 else _power(count)(x)


@lru_cache(maxsize=64)
def _power(count: int) -> Primitive:
    def by_squaring(x: Value) -> Value:
        result = x.like(1)
        for bit in f"{abs(count):b}":
            result = result * result * x if bit == "1" else result * result
        return result

    def body(x: Value) -> Value:
        result = by_squaring(x)
        if count >= -1:
            return result if count > 0 else 1 / result
        # Where that overflows, its reciprocal may still be subnormal.
        return rarely(abs(result).equals(math.inf), by_squaring(1 / x), 1 / result)

    return Primitive(body, lambda flow, x: iter([(x, flow.times(power(x, count - 1) * count))]))


def _extremum(limit: Callable[[Value, Value], Value], beats: Callable[[Value, Value], Value]) -> Primitive:
    def pull_back(flow: Flow, a: Value, b: Value) -> Iterator[tuple[Value, Flow]]:
        for own, other in ((a, b), (b, a)):
            weight = where(beats(own, other), 1, where(own.equals(other), 0.5, math.nan))
            yield own, flow.only(~beats(other, own)).times(weight)

    return Primitive(lambda a, b: keep_nan(b, limit(a, b)), pull_back)


maximum = _extremum(at_least, Value.__gt__)
minimum = _extremum(at_most, Value.__lt__)


def _clip(x: Value, low: Value, high: Value) -> Value:
    return minimum.body(maximum.body(x, low), high)


def _pull_back_clip(flow: Flow, x: Value, low: Value, high: Value) -> Iterator[tuple[Value, Flow]]:
    unbounded = low.equals(-math.inf) & high.equals(math.inf)  # then it is the identity, even for NaN
    undefined = is_nan(_clip(x, low, high)) & ~unbounded
    flow = flow.scaled(lambda amount: where(undefined, math.nan, amount))
    below, above = x < low, at_least(x, low) > high
    yield x, flow.only(undefined | ~(below | above))
    yield low, flow.only(undefined | (below & ~above))
    yield high, flow.only(undefined | above)


_CLIP = Primitive(_clip, _pull_back_clip)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    """The gradient passes at the bounds."""
    return x if (x.like(low).literal, x.like(high).literal) == (-math.inf, math.inf) else _CLIP(x, low, high)
