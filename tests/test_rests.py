"""log_softmax and logsumexp sum all of a row's weights but the largest, wherever that lies."""

import numpy as np
import pytest

import actfuse as af
from actfuse.testing import ulp_error
from tests.support import on

each_layout = pytest.mark.parametrize(
    ("length", "axis"), [(5, 1), (5, 0), (83, 1), (83, 0), (70_001, 1), (70_001, 0)], ids=str
)
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def marked(length, dtype, fill, *marks):
    """Rows of `fill` that hold the marks at scattered places, which are given too. The first mark visits both ends."""
    first = np.linspace(0, length - 1, min(length, 9 if length > 100 else 100)).astype(int)
    x, rows = np.full((len(first), length), fill, dtype), np.arange(len(first))
    steps = np.random.default_rng(0).integers(1, length, len(first))
    for index, mark in enumerate(marks):
        x[rows, (first + index * steps) % length] = mark
    return x, (rows, first)


def both(backend, x, axis):
    """log_softmax and logsumexp of the rows of x, laid out along `axis`."""
    laid = x if axis else x.T.copy()
    shares, totals = (on(backend, function, laid, axis=axis) for function in (af.log_softmax, af.logsumexp))
    return shares if axis else shares.T, totals


@each_layout
@each_dtype
@pytest.mark.parametrize("top", [0, -2, 20, -300, 5000])
def test_a_towering_top_hides_no_other_entry(backend, length, axis, dtype, top):
    x, tops = marked(length, dtype, top - 60, top)
    rest = np.full(len(x), (length - 1) * np.exp(-60))
    shares, totals = both(backend, x, axis)
    assert (abs(shares[tops] + rest) <= 8 * np.spacing(rest.astype(dtype))).all()
    assert (abs(totals - (top + rest)) <= 8 * np.spacing(abs(top + rest).astype(dtype))).all()


@each_layout
@each_dtype
def test_just_one_of_two_tops_is_left_out(backend, length, axis, dtype):
    x, tops = marked(length, dtype, -np.inf, 0, 0)
    shares, totals = both(backend, x, axis)
    np.testing.assert_array_max_ulp(np.r_[-shares[tops], totals], np.full(2 * len(x), np.log(2), dtype))


@each_layout
@each_dtype
@pytest.mark.parametrize(
    ("marks", "total"),
    [([np.nan], np.nan), ([np.nan, 9], np.nan), ([np.nan, np.inf], np.nan), ([np.inf, np.inf], np.inf)],
)
def test_no_nan_or_infinity_passes_for_the_top(backend, length, axis, dtype, marks, total):
    shares, totals = both(backend, marked(length, dtype, 1, *marks)[0], axis)
    assert np.isnan(shares).all()
    np.testing.assert_array_equal(totals, total)


@pytest.mark.parametrize("top", [0, -2, -2.25, -10])
def test_a_million_shares_below_the_subnormals_add_up(top):
    gaps, count = np.arange(103, 119), 1 << 20
    x = np.broadcast_to(np.float32(top - gaps)[:, None], (len(gaps), count + 1)).copy()
    x[:, 7], rest = top, count * np.exp(-gaps)
    assert ulp_error(af.log_softmax(x)[:, 7], -rest).max() <= 1
    assert ulp_error(af.logsumexp(x), top + rest).max() <= 1
