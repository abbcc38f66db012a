"""Arrays that are large enough to be prefetched take other kernels, which must give the same results."""

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu.launch import PREFETCH_ROWS_FROM_BYTES
from tests.support import assert_same_bits, normal

WIDTH = 1001
HEIGHT = PREFETCH_ROWS_FROM_BYTES // (4 * WIDTH)


@pytest.mark.parametrize("step", [1, -1])
def test_rows_with_gaps_keep_their_bits(step):
    whole = normal((HEIGHT, 2 * WIDTH))
    x, beside = whole[::step, :WIDTH], whole[:, WIDTH:].copy()
    expected = np.stack([af.silu(row) for row in x])
    assert_same_bits(af.silu(x), expected)
    assert_same_bits(af.silu(x, out=x), expected)
    assert_same_bits(whole[:, WIDTH:], beside)


def test_rows_side_by_side_keep_their_bits():
    x = normal((HEIGHT, WIDTH))
    expected = np.hstack([af.softmax(part, axis=0) for part in np.array_split(x, 8, axis=1)])
    assert_same_bits(af.softmax(x, axis=0), expected)
