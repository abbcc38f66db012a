"""Every term of a summed gradient counts once, in each width of step, and float64 terms lose nothing on the way."""

import json
import math

import numpy as np
import pytest

import actfuse as af
from tests.support import WIDE_DTYPES, normal, run_python

WIDTHS = [2, 3, 4, 5, 7, 8, 9, 31, 32, 33, 47, 130, 1000, 1025, 2100]
BIAS_AXES = {"columns": (0, 1), "rows": (0, 2), "outer": (0,), "inner": (2,), "middle": (1,), "all": (0, 1, 2)}


def summed(dy, axes):
    bias = np.ones([1 if axis in axes else length for axis, length in enumerate(dy.shape)], dy.dtype)
    return af.relu.backward(dy, np.ones_like(dy), bias=bias)[1]


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@pytest.mark.parametrize("axes", BIAS_AXES.values(), ids=BIAS_AXES)
def test_whole_numbers_are_summed_exactly(dtype, axes):
    for width in WIDTHS:
        whole = np.random.default_rng(width).integers(-99, 99, (3, 41, width + 1)).astype(dtype)
        for dy in (whole[..., 1:], whole[..., 1:].copy()):
            np.testing.assert_array_equal(summed(dy, axes), dy.sum(axes, keepdims=True))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("along", [False, True])
def test_float64_terms_that_cancel_leave_the_small_ones(width, along):
    rng, length = np.random.default_rng(width), 120_000 // width // 3
    large = rng.integers(1, 99, (length, width)) * 2.0**60
    terms = rng.permuted(np.r_[large, -large, rng.integers(1, 99, large.shape)], axis=0)
    got = summed(terms.T.copy()[None], (2,)) if along else summed(terms[None], (1,))
    assert got.ravel().tolist() == [math.fsum(column) for column in terms.T]


@pytest.mark.parametrize("dtype", WIDE_DTYPES)
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_an_odd_term_reaches_its_own_total_alone(dtype, value):
    for column in (0, 33, 46):
        dy = np.ones((1, 900, 47), dtype)
        dy[0, 700, column] = value
        for axes in ((1,), (2,)):
            np.testing.assert_array_equal(summed(dy, axes), dy.sum(axes, keepdims=True))


def test_a_build_with_narrow_registers_sums_alike():
    script = """
        from tests.cpu.test_totals import normal, summed
        dy = normal((2, 500, 47), "float64").round()
        print([summed(dy.astype(t), (k,)).ravel()[:50].tolist() for t in "fd" for k in range(3)])
    """
    dy = normal((2, 500, 47), "float64").round()
    expected = [dy.sum(axis).ravel()[:50].tolist() for axis in range(3)] * 2
    assert json.loads(run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")) == expected
