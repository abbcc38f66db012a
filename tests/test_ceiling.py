"""The float64 ceiling, on graphs whose worst error is known."""

import dataclasses

import numpy as np
import pytest

from actfuse._accuracy import Case
from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels.elementary.basic import times_sign
from actfuse_kernels.elementary.twofold import two_product
from actfuse_kernels.graph import FLOAT64, fma, formula, from_bits, sqrt, to_bits, where
from tests.support import assert_same_bits
from tools.sweep import ceiling, roundings

pytestmark = pytest.mark.skipif(not roundings.IS_WIDE_ENOUGH, reason="needs a long double wider than float64")

# Its square is just below 2, with a ULP of 2^-52.
X = 1.414


def as_a_square(body):
    """A case whose graph is `body`, and whose exact result is x² for a positive x."""
    return Case(ACTIVATIONS["relu_squared"]._replace(formula=formula(max_ulp=0)(body)))


def doubled_by_bits(value):
    return from_bits(to_bits(value) + (1 << 52))


def square_in_parts(x):
    product = two_product(x, x)
    return product.high + product.low


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x: x * x, 0.5),
        (square_in_parts, 0.5),
        (lambda x: doubled_by_bits(x * x) * 0.5, 0.5),
        (lambda x: times_sign(x * x, x), 0.5),
        (lambda x: times_sign(x * x, x * x), 0.5),
        (lambda x: where(x > 0, x * x, sqrt(-x)), 0.5),
        (lambda x: fma(x, x, 4) - 4, 2),
        (lambda x: fma(x, x, 2.0**-50), 4.5),
        (lambda x: x / (1 / x), 0.5 + 0.25 * X**3),
        (lambda x: sqrt(x) * sqrt(x) * x, 0.5 + 0.5 * X + X**1.5),
    ],
    ids=[
        "product",
        "exact parts",
        "scaled",
        "signed",
        "own sign",
        "untaken NaN",
        "coarse sum",
        "bias",
        "quotient",
        "root",
    ],
)
def test_it_adds_up_each_rounding_times_its_slope(body, expected):
    assert ceiling.at(as_a_square(body), np.array([X]))[0] == pytest.approx(expected, abs=0.01)


def test_roundings_that_undo_each_other_count_as_one():
    def there_and_back(x):
        return x * x - x * 1e-7 + x * 1e-7

    assert ceiling.at(as_a_square(there_and_back), np.array([X]))[0] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("name", "order"), [("gelu", 0), ("silu", 2), ("softcap", 1), ("logit", 0)])
def test_it_runs_a_graph_as_the_kernel_does_and_lies_above_its_errors(name, order):
    case, x = Case(ACTIVATIONS[name], order), np.random.default_rng(0).uniform(0.01, 0.99, 400)
    formula = case.entry.formula
    (output,) = formula.operation(order).program(FLOAT64, default=True).outputs
    run = roundings.Run(output, x[:, None], [parameter.example for parameter in formula.parameters])
    assert_same_bits(run.result[:, 0], case.run(x))
    assert (case.errors(x) <= ceiling.at(case, x, ceiling.FINE) + 0.01).all()


def test_it_takes_the_kernels_side_of_a_step_in_the_reduction():
    case, x = Case(ACTIVATIONS["elu"]), np.linspace(-0.3468, -0.3464, 400)  # around −ln(2)/2
    (output,) = case.entry.formula.plain.program(FLOAT64, default=True).outputs
    assert_same_bits(roundings.Run(output, x[:, None], [1.0]).result[:, 0], case.run(x))


def test_it_heeds_a_parameter():
    case, x = Case(ACTIVATIONS["leaky_relu"]), np.array([-X])
    (name,) = (parameter.name for parameter in case.entry.formula.parameters)
    exact, rounded = (ceiling.at(dataclasses.replace(case, parameters={name: slope}), x)[0] for slope in (0.25, 0.3183))
    assert (exact, rounded) == pytest.approx((0, 0.5), abs=0.01)


def test_the_search_finds_a_peak_that_lasts_a_ten_thousandth():
    def bumpy(x):
        return where(x > 0, where((x > 1.4141) & (x * x < 2), fma(x, x, 4) - 4, x * x), 0)

    peak = ceiling.float64(as_a_square(bumpy))
    assert peak.error == 2
    assert 1.4141 < peak.x < 2**0.5
