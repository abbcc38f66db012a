"""A sum that stays in the compute type for a while must leave it before it can round."""

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import reducers
from actfuse_kernels.graph import Program
from tests.support import assert_same_bits, normal


@pytest.mark.usefixtures("unplanned")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_largest_terms_add_up_as_in_float64(monkeypatch, dtype, axis):
    """Weights are largest just below an odd multiple of half ln 2."""
    x = np.random.default_rng(0).uniform(0.33, 0.3465, (16, 70_001)).astype(dtype)
    x, dy = (a if axis else a.T.copy() for a in (x, normal(x.shape, dtype)))
    got = af.softmax.backward(dy, x, axis=axis)
    products = {}
    monkeypatch.setattr(Program, "products", property(lambda program: products.setdefault(program, {})))
    monkeypatch.setitem(reducers.REDUCERS, "row_whole_sum", reducers.Sum)
    assert_same_bits(got, af.softmax.backward(dy, x, axis=axis))
