"""A step takes one of three sides, by whether none, some or all of its lanes are rare. That changes no bit."""

import numpy as np
import pytest

from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels.cpu import span
from tests.cpu.spans import Span
from tests.cpu.support import host_and_avx2
from tests.support import assert_same_bits, special_values

RUN = 136
"""So many equal values fill a whole step, wherever they start."""


def forked_and_not(operation, dtype, target, **options):
    forked = Span(operation, [dtype], target, pipelined=False, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(span, "SHORT_PROGRAM", 0)
        return forked, Span(operation, [dtype], target, pipelined=False, **options)


@host_and_avx2
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "order", "default"),
    [("softplus", 0, True), ("softplus", 0, False), ("log_sigmoid", 0, True), ("squareplus", 0, True)]
    + [(name, 1, True) for name in ("sigmoid", "tanh", "mish", "elu")],
)
def test_runs_of_rare_values_keep_their_bits(target, dtype, name, order, default):
    forked, unforked = forked_and_not(ACTIVATIONS[name].formula.operation(order), dtype, target, default=default)
    tails = np.array([45, 85, 100, 200, 360, 720, 740, 2000, 1e30], dtype)
    x = np.repeat(np.r_[tails, -tails, special_values(dtype)], RUN)
    assert_same_bits(forked(x), unforked(x))


@host_and_avx2
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_ordinary_value_among_rare_ones_is_seen_in_every_lane(target, dtype):
    forked, unforked = forked_and_not(ACTIVATIONS["softplus"].formula.plain, dtype, target)
    x = np.full(64 * 65, -1e30, dtype)
    x[::65] = 0.5
    assert_same_bits(forked(x), unforked(x))
