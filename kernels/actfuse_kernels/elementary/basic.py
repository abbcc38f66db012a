"""Clamps, signs and polynomials. A NaN in `x` passes through every clamp."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from ..graph import Operand, Value, fma, from_bits, to_bits, where

Polynomial = Mapping[str, Sequence[float]]
"""Coefficients for each format, by name, lowest degree first."""


def at_most(x: Value, limit: Operand) -> Value:
    return x if x.like(limit).literal == math.inf else where(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return x if x.like(limit).literal == -math.inf else where(x < limit, limit, x)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return at_most(at_least(x, low), high)


def is_nan(x: Value) -> Value:
    return x.differs(x)


def keep_nan(x: Value, result: Operand) -> Value:
    """For a result that is chosen by comparisons alone, and so would forget that x is NaN."""
    return where(is_nan(x), x, result)


def times_sign(magnitude: Value, x: Value) -> Value:
    """`magnitude`, negated if x has its sign bit set."""
    return from_bits(to_bits(magnitude) ^ (to_bits(x) & x.format.bits(-0.0)))


def small_square(x: Value) -> Value:
    """x², for a sum in which it is negligible when tiny. Neither it nor a tenth of it underflows, which is slow."""
    return fma(x, x, 16 * x.format.smallest_normal)


def reciprocal(x: Value) -> Value:
    """1/x to within a unit in the last place, for positive x with a normal reciprocal, without the divider.

    Subtracting bit patterns gives it to 5.1%; a cubic step and Newton steps do the rest.
    """
    format = x.format
    estimate = from_bits(2 * format.bits(1) - round(0.10102 * 2**format.fraction_bits) - to_bits(x))
    error = fma(-x, estimate, 1)
    estimate, good_bits = fma(estimate, fma(error, error, error), estimate), 12.8
    while good_bits < format.fraction_bits + 2:
        estimate, good_bits = fma(estimate, fma(-x, estimate, 1), estimate), 2 * good_bits
    return estimate


def horner(x: Value, polynomial: Polynomial, square: Value | None = None) -> Value:
    """Given x², the top of the polynomial trades multiplications for additions, which have their own idle units.

    That top is a quartic, or a cubic if it is monic, which then takes a single multiplication.
    """
    terms = list(polynomial[x.format.name])
    if square is None:
        total = x.like(terms.pop())
    else:
        count = 4 if terms[-1] == 1 else 5
        terms, total = terms[:-count], _by_square(x, square, terms[-count:])
    for coefficient in reversed(terms):
        total = _multiply_add(total, x, coefficient)
    return total


def _by_square(x: Value, square: Value, terms: Sequence[float]) -> Value:
    """A cubic or a quartic, as (x² + c1/c3)·quotient + a constant. Rounding these adds a little to a fit's error."""
    c0, c1, c2, c3, c4 = map(Fraction, [*terms, 0][:5])
    offset = Fraction(x.format.round(c1 / c3))
    middle = Fraction(x.format.round(c2 - offset * c4))
    quotient = _multiply_add(x.like(c3), x, middle)
    return fma(square + offset, fma(square, c4, quotient) if c4 else quotient, c0 - offset * middle)


def _multiply_add(factor: Value, x: Value, addend: Operand) -> Value:
    return x + addend if factor.literal == 1 else fma(factor, x, addend)
