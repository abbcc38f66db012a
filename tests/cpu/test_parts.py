"""Threads share a few long rows in parts, one stage at a time. That changes no bit."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actfuse as af
from actfuse import reference
from actfuse.testing import ulp_error
from actfuse_kernels.cpu import blocks, pool, tickets
from actfuse_kernels.cpu.tiling import Tiling
from tests.cpu.support import placed, results_of
from tests.support import assert_same_bits, normal

pytestmark = pytest.mark.usefixtures("unplanned")
each_function = pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])


@pytest.fixture
def tilings(monkeypatch):
    """The grid and the parts of each plan."""
    return results_of(monkeypatch, Tiling, "for_threads")


def are_shared(tiling):
    _, parts = tiling
    return parts is not None and parts.are_shared


@each_function
@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "step"),
    [
        ("float64", (1, 50_257), 1, 1),  # a tile for each part
        ("float64", (3, 300_001), 1, 1),
        ("float64", (11_001, 3), None, 2),
        ("float32", (120_001, 3), 0, 1),
        ("float64", (5003, 40), 0, 1),
        ("bfloat16", (2, 128_256), 1, 1),
        ("float16", (2, 3001, 40), 1, 2),
        ("float32", (701, 9, 20), (0, 2), 1),
    ],
)
def test_sharing_changes_no_bit(set_threads, tilings, name, dtype, shape, axis, step):
    x, function, results = normal((*shape[:-1], shape[-1] * step), dtype)[..., ::step], getattr(af, name), []
    for threads in (1, 8):
        set_threads(threads)
        tilings.clear()
        y = function(x, axis=axis)
        results.append((y, function.backward(y, x, axis=axis), function.backward(y, x, axis=axis, out=x.copy())))
        assert set(map(are_shared, tilings)) == {threads > 1}
    for shared, alone in zip(*results, strict=True):
        assert_same_bits(shared, alone)


@pytest.mark.parametrize(("length", "rows"), [(128_256, 1), (700_001, 1), (40_001, 3), (5003, 40), (1001, 200)])
def test_the_order_of_a_sum_is_the_same_for_any_number_of_threads(set_threads, length, rows):
    """Its terms cancel, so that float64's roundings show in float32."""
    half = normal((length // 2, rows)) * 2 ** np.random.default_rng(0).uniform(0, 50, (length // 2, 1)).astype("f")
    dy, results = np.concatenate([half, -half, np.zeros_like(half[:1])]), []
    for threads in (1, 2, 3, 16):
        set_threads(threads)
        results.append(af.log_softmax.backward(dy, np.zeros_like(dy), axis=0)[-1])
    assert results[0].any()
    for result in results[1:]:
        assert_same_bits(result, results[0])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axis"), [((1, 300_001), 1), ((3001, 24), 0)])
@pytest.mark.parametrize("place", [slice(1), slice(-1, None), slice(1000, None), slice(-1000)])
@pytest.mark.parametrize("value", [20, 200, -200, np.inf, -np.inf, np.nan])
def test_every_part_learns_what_another_holds(set_threads, name, shape, axis, place, value):
    x = normal(shape)
    np.moveaxis(x, axis, 0)[place, 0] = value
    exact = getattr(reference, name)(x.astype(float), axis=axis)
    set_threads(3)
    assert ulp_error(getattr(af, name)(x, axis=axis), exact).max() <= 8
    assert ulp_error(getattr(af, name)(x, axis=axis, out=x), exact).max() <= 8


@pytest.mark.parametrize("rows", [8, 9, 16, 63, 64, 104, 105, 128, 488, 489])
def test_parts_keep_to_their_own_states(set_threads, rows):
    x = placed(normal(rows * 9000, "float64") - 900, 8).reshape(-1, rows)  # any stray word would pass for the top
    set_threads(16)
    np.testing.assert_allclose(af.softmax(x, axis=0), reference.softmax(x, axis=0), rtol=1e-12)


@pytest.mark.parametrize(
    ("shape", "threads", "shared"),
    [((1, 128_256), 16, True), ((8, 128_256), 16, False), ((3, 1 << 19), 2, True), ((4, 1 << 19), 2, False)],
)
def test_whole_rows_are_preferred_where_there_are_enough(set_threads, tilings, shape, threads, shared):
    set_threads(threads)
    af.logsumexp(normal(shape))
    assert list(map(are_shared, tilings)) == [shared]


@pytest.mark.parametrize("kept", [slice(0), slice(5), slice(-5, None)])
def test_parts_may_be_wholly_masked(set_threads, kept):
    x, where = normal(100_000), np.zeros(100_000, bool)
    where[kept] = True
    x[~where] = np.nan
    set_threads(2)
    for name in ("softmax", "logsumexp"):
        exact = getattr(reference, name)(x.astype(float), where=where)
        assert ulp_error(np.asarray(getattr(af, name)(x, where=where)), exact).max() <= 8


def test_merging_keeps_what_a_float64_sum_has_lost(set_threads):
    dy = np.zeros(1 << 19)
    dy[[0, 1, -1]] = 2.0**60, 1 << 19, -(2.0**60)
    dy[2] = 1
    set_threads(2)
    assert af.log_softmax.backward(dy, np.zeros_like(dy))[3] == -1 - 2.0**-19


@pytest.mark.parametrize("length", [128_256, 300_001])
def test_a_long_row_has_the_same_bits_in_any_batch(set_threads, tilings, length):
    x = normal((40, length), "float64")
    set_threads(2)
    assert_same_bits(af.softmax(x)[-1], af.softmax(x[-1]))
    assert list(map(are_shared, tilings)) == [False, True]


@pytest.mark.parametrize(("low", "doubted"), [(slice(-10), 0), (slice(None), 1)])
def test_a_gamble_is_judged_by_the_whole_row(monkeypatch, set_threads, low, doubted):
    tables, x = results_of(monkeypatch, blocks, "join"), normal(100_000)
    x[low] -= 100
    set_threads(2)
    af.softmax(x)
    assert [table[blocks.LAST_DOUBTED] for table in tables] == [doubted]


def test_many_callers_can_share_one_team(set_threads):
    inputs = [normal(100_000 + 9000 * seed, "float16", seed) for seed in range(4)]
    set_threads(1)
    expected = [af.softmax(x) for x in inputs]
    set_threads(3)
    with ThreadPoolExecutor(4) as callers:
        for got, wanted in zip(callers.map(af.softmax, inputs * 10), expected * 10, strict=True):
            assert_same_bits(got, wanted)
    assert pool._team.state[tickets.HOLDS] == 0


def test_a_call_holds_the_team_through_its_stages(set_threads):
    set_threads(2)
    state, holds = pool._hire().state, []
    kind, address = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3), int(state[tickets.SHARE])
    spy = kind(lambda *pointers: holds.append(state[tickets.HOLDS]) or kind(address)(*pointers))
    state[tickets.SHARE] = ctypes.cast(spy, ctypes.c_void_p).value
    try:
        af.log_softmax(normal(100_000) + 100)  # too high for two stages to run as one
    finally:
        state[tickets.SHARE] = address
    assert (holds, state[tickets.HOLDS]) == ([1, 1, 1], 0)


def test_a_held_worker_does_not_go_to_sleep():
    team = pool.Team(2)
    team.state[tickets.HOLDS] = 1
    worker = threading.Thread(target=team._serve, args=(team.state.ctypes.data, 1, 1))
    worker.start()
    worker.join(0.05)
    was_awake = worker.is_alive()
    team.state[tickets.HOLDS] = 0
    worker.join()
    assert was_awake
