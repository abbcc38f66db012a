"""A block of rows is gathered once for all its stages, which changes no bit."""

import itertools

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import rows
from tests.cpu.support import between_unreadable_pages, results_of
from tests.support import DTYPES, assert_same_bits, normal


def with_gaps(x):
    return np.pad(x, ((0, 0), (0, 1)))[:, :-1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", range(2, 10))
def test_packed_rows_give_the_bits_of_rows_with_gaps(dtype, length):
    for count in (8, 31, 32, 333):
        x, keep = normal((count, length), dtype), normal((count, length), seed=1) > -1
        memory = np.full(x.size + 200, 7, dtype)
        af.softmax(x, where=keep, out=memory[100:-100].reshape(x.shape))
        expected = af.softmax(with_gaps(x), where=with_gaps(keep), out=with_gaps(x))
        assert_same_bits(memory, np.pad(expected.ravel(), 100, constant_values=7))


def test_nothing_is_read_past_packed_rows():
    inside = between_unreadable_pages()
    for length, count in itertools.product(range(2, 10), (32, 39, 41)):
        for x in (inside[: count * length], inside[-count * length :]):
            x = x.reshape(count, length)
            assert_same_bits(af.softmax(x), af.softmax(with_gaps(x)))


def test_a_tile_from_the_last_call_is_not_reused():
    x, y = normal((40, 3)), normal((40, 3), seed=1)
    expected = af.softmax(y)
    af.softmax(x)
    x[:] = y
    assert_same_bits(af.softmax(x), expected)


@pytest.mark.usefixtures("unplanned")
@pytest.mark.parametrize("function", [af.softmax, af.log_softmax, af.logsumexp])
def test_fetching_the_next_tile_changes_no_bit(monkeypatch, function):
    x = normal((1000, 6))
    y = function(x, axis=1)
    dx = function.backward(y, x, axis=1)
    monkeypatch.setattr(rows, "PREFETCH_TILES_FROM_BYTES", 0)
    walks = results_of(monkeypatch, rows, "Walk")
    assert_same_bits(function(x, axis=1), y)
    assert_same_bits(function.backward(y, x, axis=1), dx)
    assert any(walk.fetches_next_tile for walk in walks)


@pytest.mark.usefixtures("unplanned")
@pytest.mark.parametrize("function", [af.softmax, af.log_softmax])
@pytest.mark.parametrize("step", [1, 2])
def test_one_stage_fetches_the_next_block_for_all_and_changes_no_bit(monkeypatch, function, step):
    x, dy = normal((90, 300)), normal((90, 300 * step), seed=1)[:, ::step]
    y, dx = function(x), function.backward(dy, x)
    monkeypatch.setattr(rows, "PREFETCH_TILES_FROM_BYTES", 0)
    walks = results_of(monkeypatch, rows, "Walk")
    assert_same_bits(function(x), y)
    assert {frozenset(walk.fetches_ahead) for walk in walks} == {frozenset(), frozenset([0, 1])}
    walks.clear()
    assert_same_bits(function.backward(dy, x), dx)
    (fetched,) = [set(walk.fetches_ahead) for walk in walks if walk.fetches_ahead]
    assert fetched >= ({0, 1, 2} if step == 1 else {1, 2})
