"""Many small matrices share a tile. Each element still meets its own operands, and its own row."""

import itertools

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import tiles
from actfuse_kernels.cpu.tiling import Tiling
from tests.cpu.support import between_unreadable_pages, results_of
from tests.support import DTYPES, assert_same_bits, normal
from tests.test_rows import BOUNDS, largest_error

pytestmark = pytest.mark.usefixtures("unplanned")
each_function = pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])

MATRICES = [(2, 2), (3, 5), (4, 16), (9, 2), (2, 37), (2, 64), (13, 13), (60, 3)]


def with_gaps(x):
    """The same values amid sevens, and all of that memory."""
    memory = np.pad(x, 1, constant_values=7)
    return memory[(slice(1, -1),) * x.ndim], memory


def transposed_inside(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def broadcast_shapes(shape):
    return list(itertools.product(*((1, length) for length in shape)))


def test_small_matrices_share_a_tile_and_large_ones_do_not(monkeypatch):
    grids, add = results_of(monkeypatch, tiles, "cut"), af.fuse(lambda x, y: x + y)
    for shape in ((1000, 4, 4), (1000, 32, 32)):
        add(normal(shape), normal((shape[1], 1)))
    assert grids[0].tile_count < 10 and grids[1].tile_count == 1000


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("matrix", MATRICES, ids=str)
def test_any_operands_keep_their_bits_and_an_output_its_gaps(dtype, matrix):
    for batch in ((2,), (1201,), (3, 35)):
        gate = normal((*batch, *matrix), dtype)
        whole = normal(gate.shape, dtype, seed=1)
        others = [normal(shape, dtype, seed=1) for shape in broadcast_shapes(gate.shape[-3:])]
        for up in (*others, with_gaps(whole)[0], transposed_inside(whole), whole[::-1, ..., ::-1]):
            expected = af.reglu(gate, np.broadcast_to(up, gate.shape).copy())
            assert_same_bits(af.reglu(gate, up), expected)
            out, memory = with_gaps(gate)
            af.reglu(out, up, out=out)
            assert_same_bits(memory, with_gaps(expected)[1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("matrix", MATRICES, ids=str)
def test_a_gradient_is_summed_over_any_axes(dtype, matrix):
    """Whole numbers add up exactly in any order. The largest batch has its totals finished in slabs."""
    for batch in (2, 1201, 140_000 // max(matrix)):
        dy = normal((batch, *matrix), dtype).round()
        for shape in broadcast_shapes(dy.shape):
            axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
            dx, dbias = af.relu.backward(with_gaps(dy)[0], np.ones_like(dy), bias=np.ones(shape, dtype))
            assert np.array_equal(dx, dy) and np.array_equal(dbias, dy.sum(axes, keepdims=True))


@pytest.mark.parametrize(("shape", "tile_count"), [((1000, 4, 4), 8), ((1000, 2), 1), ((1000, 3, 128), 1000)])
def test_small_blocks_of_rows_share_a_tile_and_large_ones_do_not(monkeypatch, set_threads, shape, tile_count):
    set_threads(1)
    tilings = results_of(monkeypatch, Tiling, "for_threads")
    af.softmax(normal(shape), axis=1)
    assert [grid.tile_count for grid, _ in tilings] == [tile_count]


@each_function
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("axis", [1, 2])
def test_stacked_rows_get_the_bits_of_rows_that_lie_side_by_side(set_threads, name, dtype, axis):
    function, keywords = getattr(af, name), {"keepdims": True} if name == "logsumexp" else {}

    def side_by_side(array, shape):
        return np.moveaxis(np.broadcast_to(array, shape), axis, 0).copy()

    for matrix, (batch, threads) in itertools.product(MATRICES, [(5, 1), (701, 3)]):
        set_threads(threads)
        x = normal((batch, *matrix), dtype)
        x[batch // 2] += 90  # a lost gamble
        x = with_gaps(x)[0] if axis == 2 else x
        for shape in (x.shape, (batch, 1, matrix[1]), matrix):
            mask = normal(shape, seed=1) > -2
            flat = {"axis": 0, "where": side_by_side(mask, x.shape), **keywords}
            y = function(x, axis=axis, where=mask, **keywords)
            assert_same_bits(np.moveaxis(y, axis, 0), function(side_by_side(x, x.shape), **flat))

            dy, (out, memory) = normal(y.shape, dtype, seed=2), with_gaps(x)
            function.backward(dy, out, axis=axis, where=mask, out=out, **keywords)
            expected = function.backward(side_by_side(dy, dy.shape), side_by_side(x, x.shape), **flat)
            assert_same_bits(memory, with_gaps(np.moveaxis(expected, 0, axis))[1])


@each_function
@pytest.mark.parametrize("shape", [(100, 301, 2), (3001, 9, 3), (517, 2, 50, 7)], ids=str)
def test_narrow_blocks_of_long_rows_are_stacked_and_keep_the_bound(monkeypatch, set_threads, name, shape):
    tilings, function, results = results_of(monkeypatch, Tiling, "for_threads"), getattr(af, name), []
    x, mask = normal(shape), normal((*shape[:-1], 1), seed=1) > -2
    for threads, view in itertools.product((1, 5), (x, with_gaps(x)[0])):
        set_threads(threads)
        results.append(function(view, axis=0, where=mask))
        assert largest_error(name, results[-1], x, axis=0, where=mask) <= BOUNDS["float32"]
    assert {grid.runs.length for grid, _ in tilings} == {shape[-1]}
    for alone, shared in zip(results[:2], results[2:], strict=True):
        assert_same_bits(shared, alone)


@each_function
@pytest.mark.parametrize(
    ("shape", "axis"), [((20_001, 3, 2), (0, 2)), ((9, 301, 2, 3), (1, 3)), ((3, 2, 999, 4, 2), (0, 2, 4))], ids=str
)
def test_a_row_of_several_axes_is_not_cut_into_tiny_tiles(monkeypatch, set_threads, name, shape, axis):
    tilings, function, results = results_of(monkeypatch, Tiling, "for_threads"), getattr(af, name), []
    x, mask = normal(shape), normal((*shape[:-1], 1), seed=1) > -2
    for threads in (1, 5):
        set_threads(threads)
        results.append(function(x, axis=axis, where=mask))
        assert largest_error(name, results[-1], x, axis=axis, where=mask) <= BOUNDS["float32"]
    assert_same_bits(*results)
    assert all(x.size / grid.tile_count > 500 for grid, _ in tilings)

    def rows_last(array):
        return np.moveaxis(np.broadcast_to(array, shape), axis, last).copy() if array.ndim == x.ndim else array

    x, dy, last = x.astype("float64"), normal(results[0].shape, "float64", seed=2), tuple(range(-len(axis), 0))
    got = function.backward(dy, x, axis=axis, where=mask)
    expected = function.backward(rows_last(dy), rows_last(x), axis=last, where=rows_last(mask))
    np.testing.assert_allclose(rows_last(got), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("width", [7, 15, 31])
def test_the_longest_stacked_rows_fit_the_buffers_with_every_operand(width):
    dy, x = (with_gaps(normal((64, 9, width), "float64", seed))[0] for seed in (0, 1))
    mask, (out, _) = normal((64, 9, 1)) > -2, with_gaps(x)
    af.softmax.backward(dy, x, axis=0, where=mask, out=out)
    expected = af.softmax.backward(dy.copy(), x.copy(), axis=0, where=np.broadcast_to(mask, x.shape).copy())
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-14)


def test_one_result_a_row_may_have_gaps():
    x = normal((701, 4, 3))
    out, memory = with_gaps(np.zeros((701, 3), "float32"))
    af.logsumexp(x, axis=1, out=out)
    assert_same_bits(memory, with_gaps(af.logsumexp(x, axis=1))[1])


@pytest.mark.parametrize("matrix", MATRICES, ids=str)
def test_nothing_is_read_past_the_first_or_last_matrix(matrix):
    inside, size = between_unreadable_pages(), 19 * matrix[0] * matrix[1]
    for x in (inside[:size].reshape(-1, *matrix), inside[-size:].reshape(-1, *matrix)):
        assert_same_bits(af.softmax(x, axis=1), af.softmax(x.copy(), axis=1))
        assert_same_bits(af.relu(x[:, ::-1]), np.maximum(x[:, ::-1], 0))


@pytest.mark.parametrize("count", range(2, 8))
def test_a_few_long_rows_that_lie_side_by_side_share_their_tiles(monkeypatch, count):
    tilings, x = results_of(monkeypatch, Tiling, "for_threads"), normal((9001, count))
    assert largest_error("softmax", af.softmax(x, axis=0), x, axis=0) <= BOUNDS["float32"]
    assert [grid.rows for grid, _ in tilings] == [count]
