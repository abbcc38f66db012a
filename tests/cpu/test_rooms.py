"""If the output cannot carry a block's exponentials, they wait in a room. That changes no bit."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import rooms
from actfuse_kernels.cpu.state import SMALL_ROOM_BYTES
from tests.cpu.support import placed, results_of
from tests.support import assert_same_bits, normal


def on_new_thread(call):
    """It has kept no memory from earlier calls."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call).result()


def results(x, dy, axis):
    in_place = placed(x.ravel(), x.itemsize).reshape(x.shape)  # so that the last step overhangs its row
    af.softmax(in_place, axis=axis, out=in_place)
    gradients = [f.backward(dy, x, axis=axis, out=np.empty_like(x)) for f in (af.softmax, af.log_softmax)]
    return [in_place, af.softmax(x, axis=axis), *gradients]


@pytest.fixture
def chosen(monkeypatch, unplanned):
    """The rooms of each plan that has needed some."""
    return results_of(monkeypatch, rooms, "holding")


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "is_small"),
    [
        ("float32", (700, 5), 1, True),
        ("float64", (700, 3), 1, True),
        ("float16", (300, 67), 1, True),
        ("bfloat16", (3, 8192), 1, True),
        ("float16", (5, 1500), 0, True),
        ("float16", (37, 70), 0, True),
        ("float32", (4, 5, 67), (0, 2), True),
        ("bfloat16", (7, 20_011), 1, False),
        ("float64", (3, 8193), 1, False),
        ("float16", (77, 2500), 0, False),
        ("float32", (50, 6, 301), (0, 2), False),
    ],
)
def test_carrying_changes_no_bit(monkeypatch, set_threads, chosen, dtype, shape, axis, is_small):
    x, dy = normal(shape, dtype), normal(shape, dtype, seed=1)
    x[2, 1] = 200  # so that a gamble is lost
    set_threads(3)
    carried = results(x, dy, axis)
    assert {each.number == 0 for each in chosen} == {is_small}
    monkeypatch.setattr(rooms, "holding", lambda *given: None)
    for got, recomputed in zip(carried, results(x, dy, axis), strict=True):
        assert_same_bits(got, recomputed)


@pytest.mark.parametrize(("shape", "axis"), [((9, 16_384), 1), ((9, 20_011), 1), ((48, 2500), 0), ((77, 2500), 0)])
def test_a_call_keeps_to_its_rooms_and_leaves_them_free(set_threads, chosen, shape, axis):
    def memory_after_call():
        af.softmax(normal(shape, "float16"), axis=axis)
        return rooms._kept.memory

    set_threads(3)
    memory = on_new_thread(memory_after_call)
    (used,) = chosen
    each = memory[rooms._FLAG_BYTES :].reshape(used.number, used.spacing)
    room_end = -memory.ctypes.data % 64 + used.spacing - rooms.GAP_BYTES
    assert each[:, :room_end].any()
    assert not each[:, room_end:].any()
    assert not memory[: rooms._FLAG_BYTES].any()


@pytest.mark.usefixtures("unplanned")
@pytest.mark.parametrize("number", [1, 2, 4])
def test_no_two_threads_share_a_room_even_if_there_are_too_few(monkeypatch, set_threads, number):
    inputs = [normal((64, 10_000 + 3000 * seed), "float16", seed) for seed in range(3)]
    set_threads(1)
    expected = [af.softmax(x) for x in inputs]
    monkeypatch.setattr(rooms, "holding", lambda rows, pitch, _, holding=rooms.holding: holding(rows, pitch, number))
    set_threads(4)
    with ThreadPoolExecutor(2) as callers:
        for mapped in (map, callers.map):
            for got, wanted in zip(mapped(af.softmax, inputs * 4), expected * 4, strict=True):
                assert_same_bits(got, wanted)


def test_only_what_fits_lies_in_the_state():
    assert rooms.holding(2, SMALL_ROOM_BYTES // 2, threads=8).number == 0
    assert rooms.holding(2, SMALL_ROOM_BYTES // 2 + 16, threads=8).number == 8


@pytest.mark.parametrize(("threads", "length"), [(1, 1_200_000), (1, 2_000_000), (4, 300_000), (4, 400_000)])
def test_a_call_needs_at_most_5_mib_and_the_next_reuses_them(set_threads, threads, length):
    x = np.ones((4, length), np.float16)
    call = partial(af.softmax, x, out=x)

    def peak():
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    set_threads(threads)
    call()  # planning can resize the table of graph nodes, which is no part of a call's memory
    first, second = on_new_thread(lambda: (peak(), peak()))
    assert first < 5 << 20
    assert second < 1 << 20
