"""Arrays that are large enough to be prefetched take other kernels, which must give the same results."""

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu.launch import PREFETCH_TILES_FROM_BYTES
from tests.support import assert_same_bits, normal

WIDTH = 1001
HEIGHT = PREFETCH_TILES_FROM_BYTES // (4 * WIDTH) + 1


@pytest.mark.parametrize("step", [1, -1])
def test_rows_with_gaps_keep_their_bits(step):
    whole = normal((HEIGHT, 2 * WIDTH))
    x, beside = whole[::step, :WIDTH], whole[:, WIDTH:].copy()
    expected = np.stack([af.silu(row) for row in x])
    assert_same_bits(af.silu(x), expected)
    assert_same_bits(af.silu(x, out=x), expected)
    assert_same_bits(whole[:, WIDTH:], beside)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_second_element_keeps_its_bits(dtype):
    whole = normal((HEIGHT, 2 * WIDTH), dtype)
    gate, up = whole[:, ::2], whole[:, 1::2]
    assert_same_bits(af.silu(up), af.silu(up.copy()))
    assert_same_bits(af.swiglu(gate, up), af.swiglu(gate.copy(), up.copy()))
    gradients = af.gelu.backward(gate.copy(), up.copy(), bias=up[0].copy())
    for got, expected in zip(af.gelu.backward(gate, up, bias=up[0]), gradients, strict=True):
        assert_same_bits(got, expected)


def test_rows_side_by_side_keep_their_bits():
    x = normal((HEIGHT, WIDTH))
    expected = np.hstack([af.softmax(part, axis=0) for part in np.array_split(x, 8, axis=1)])
    assert_same_bits(af.softmax(x, axis=0), expected)
