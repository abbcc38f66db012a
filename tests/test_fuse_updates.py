"""`+=` and its kin in a fused function rebind a name, as they do for Python's floats."""

import copy
import inspect
import warnings

import numpy as np
import pytest

import actfuse as af
from tests.support import assert_same_bits, normal


def halve(h):
    h /= 2  # lost


def halve_and_add(h, b):
    h /= 2  # lost
    h += b


def by_a_helper(x, y, *, k):
    h = x * y
    halve(h)
    return h


def of_an_operand_by_a_helper(x, y, *, k):
    halve_and_add(x, y)
    return x * y


def by_a_loop(x, y, *, k):
    a, b = x * k, y * k
    for each in (a, b):
        each **= 2  # lost
    return a + b


def by_a_second_name(x, y, *, k):
    h = skip = x + y
    h *= y  # lost
    return h + skip


def of_a_mask(x, y, *, k):
    mask = positive = x > 0
    mask &= y > 0  # lost
    return mask * x + positive * y


def of_parameters(x, y, *, k):
    first = second = k * 2
    second += 1
    first *= x
    return first + second * y + k


def power_series(x, y, *, k):
    total, term = y, x
    for coefficient in (1, 2, 3):
        total += coefficient * term
        term *= x
    return total


def of_a_copy(x, y, *, k):
    h = x * y
    g = copy.copy(h)
    g -= 1
    return g * h


def with_a_spare_update(x, y, *, k):
    total = x * k
    y *= 2
    total += y
    x *= x
    return total


@pytest.mark.parametrize(
    ("function", "warned_in"),
    [
        (by_a_helper, halve),
        (of_an_operand_by_a_helper, halve_and_add),
        *((function, function) for function in (by_a_loop, by_a_second_name, of_a_mask)),
        *((function, None) for function in (of_parameters, power_series, of_a_copy, with_a_spare_update)),
    ],
)
def test_an_update_acts_as_on_floats_and_a_lost_one_warns_once_at_its_line(function, warned_in):
    (x, y), fused = normal((2, 50), "float64"), af.fuse(function)
    expected = np.array([function(a, b, k=0.75) for a, b in zip(x.tolist(), y.tolist(), strict=True)])
    lines, first = inspect.getsourcelines(warned_in) if warned_in else ([], 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same_bits(fused(x, y, k=0.75), expected)
        assert fused(x[0], y[0], k=0.75) == expected[0]
    lost = [(UserWarning, __file__, number) for number, line in enumerate(lines, first) if "# lost" in line]
    assert [(warning.category, warning.filename, warning.lineno) for warning in caught] == lost


def test_a_function_is_run_once_whichever_operands_are_scalars():
    coefficients = iter([1, 2, 3])

    @af.fuse
    def series(x, ratio):
        total, power = 0, ratio
        for coefficient in coefficients:
            total += coefficient * power * x
            power *= ratio
        return total

    assert (series([1.0], 2.0), series(1.0, 2.0), series([1.0], [2.0])) == (34, 34, 34)
    assert series.backward(1.0, 1.0, 2.0) == (34, 45)
