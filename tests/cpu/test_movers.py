"""Rows move as vectors, and an array that lies across the others moves in squares. Some of each overlap."""

import itertools

import numpy as np
import pytest

import actfuse as af
from tests.cpu.support import between_unreadable_pages
from tests.support import DTYPES, assert_same_bits, normal, run_python

LENGTHS = [3, 4, 7, 8, 15, 16, 17, 33, 64, 65, 131]
WIDTHS = [*range(2, 18), 30, 31, 32, 33, 47, 63, 64, 65, 127]


@pytest.mark.parametrize("dtype", [*DTYPES, "int8", "bool", ">f4"])
def test_a_crossing_input_gives_the_contiguous_bits(dtype):
    whole = normal((140, 150), dtype, scale=30) if dtype != "bool" else normal((140, 150)) > 0
    for height, width in itertools.product(LENGTHS, repeat=2):
        gate = normal((height, width), "float16")
        for up in (whole[:width, 1 : height + 1].T, whole[width:0:-1, :height].T):
            assert_same_bits(af.reglu(gate, up), af.reglu(gate, up.copy(order="C")))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_crossing_output_is_written_and_nothing_beside_it(dtype):
    for height, width in itertools.product(LENGTHS, repeat=2):
        dy, gate, up = (normal((height, width), dtype, seed) for seed in range(3))
        memory = np.full((width + 2, height + 40), 7, dtype)
        af.swiglu.backward(dy, gate, up, out=(np.empty_like(dy), memory[1:-1, 20:-20].T))
        expected = af.swiglu.backward(dy, gate, up)[1].T
        assert_same_bits(memory, np.pad(expected, ((1, 1), (20, 20)), constant_values=7))


def test_nothing_is_read_past_either_end():
    inside = between_unreadable_pages()
    for height, width in itertools.product([17, 24, 32, 33, 63], [5, 17, 63]):
        for x in (inside[: height * width], inside[-height * width :]):
            x = x.reshape(width, height)
            assert_same_bits(af.relu(x.T, out=np.empty((height, width), "float32")), np.maximum(x.T, 0))
            assert_same_bits(af.softmax(x), af.softmax(x.copy()))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("step", [1, -1, 2, 3, 4])
def test_narrow_rows_are_read_and_written_and_nothing_beside_them(dtype, step):
    for width in WIDTHS:
        x, bias = normal((300, width + 2), dtype, scale=30)[:, 1:-1][:, ::step], normal((300, 1), dtype, seed=1)
        result = af.relu(x.copy(), bias=np.repeat(bias, x.shape[1], axis=1))
        memory, expected = np.full((2, 302, width + 2), 7, result.dtype)
        expected[1:-1, 1:-1][:, ::step] = result
        af.relu(x, bias=bias, out=memory[1:-1, 1:-1][:, ::step])
        assert_same_bits(memory, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_nothing_is_read_past_the_first_or_last_narrow_row(dtype):
    inside = between_unreadable_pages().view(dtype).reshape(-1, 128)
    inside[:] = np.arange(128)
    for width, step in itertools.product(WIDTHS, (1, -1, 2, 3, 4)):
        for x in (inside[:, :width], inside[:, -width:]):
            assert np.array_equal(af.relu(x[:, ::step], bias=x[:, -1:]), x[:, ::step] + x[:, -1:])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("step", [2, 3, 4, 5])
def test_nothing_is_read_past_the_last_element_of_a_sparse_row(dtype, step):
    inside = between_unreadable_pages().view(dtype)
    inside[:] = np.arange(inside.size) % 251
    for length in (7, 8, 9, 16, 17, 32, 33, 64, 65, 100, 129):
        x = inside[-1 - step * (length - 1) :: step]
        assert np.array_equal(af.relu(x), x)


def test_a_build_with_narrow_registers_transposes_alike():
    script = """
        import numpy as np, actfuse as af
        arrays = [np.arange(37 * 45, dtype=dtype).reshape(37, 45).T for dtype in "efd"]
        print(all(np.array_equal(af.relu(x, out=np.empty(x.shape, x.dtype)), x) for x in arrays))
    """
    assert run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "True"
