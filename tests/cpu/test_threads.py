"""Calls are safe from many threads and in child processes, and idle workers sleep."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actfuse as af
from tests.support import assert_same_bits, normal, run_python

USABLE_CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "actfuse"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_thread_count_changes_no_bit(set_threads, dtype):
    x, dy = normal((700, 1031), dtype), normal((700, 1031), dtype, seed=1)
    results = []
    for count in (1, 2, 3, 7):
        set_threads(count)
        assert af.get_num_threads() == count
        sums = [af.gelu.backward(dy, x, bias=bias)[1] for bias in (x[0], x[:, :1], 0.5)]
        results.append([af.gelu(x), af.gelu(x[:, ::2]), af.gelu(x.T, out=np.empty(x.T.shape, dtype)), *sums])
    for other in results[1:]:
        for got, expected in zip(other, results[0], strict=True):
            assert_same_bits(got, expected)


def test_eight_threads_may_call_at_once_while_the_count_changes(set_threads):
    inputs = [normal(40_000 + 9_001 * index, seed=index) for index in range(8)]
    set_threads(1)
    expected = [af.mish(x) for x in inputs]

    def work(index):
        for turn in range(150):
            if index == 0 and turn % 10 == 0:
                af.set_num_threads(2 + turn % 3)
            if not np.array_equal(af.mish(inputs[index]), expected[index]):
                return False
        return True

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(work, range(8)))


def test_the_documented_stack_size_is_enough():
    script = """
        import threading, numpy as np, actfuse as af
        from actfuse_kernels.cpu import host
        def work():
            wide = np.zeros((64, 2048))
            af.softmax.backward(wide, wide, axis=0, scale=0.3)  # its last stage has the most tables
            af.softmax.backward(wide.reshape(-1, 64), wide.reshape(-1, 64), axis=0, scale=0.3)  # the same, in parts
            x = np.zeros((512, 512))[::2, ::2]
            print(af.softmax(x, axis=0).sum(), af.gelu.backward(x + 1, x.T, bias=x[0])[1].sum())
        threading.stack_size(1024 * (1024 if host().is_arm else 256))
        caller = threading.Thread(target=work)
        caller.start()
        caller.join()
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2") == "256.0 32768.0"


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a clock for each thread")
def test_idle_workers_use_no_cpu(set_threads):
    set_threads(3)
    af.silu(normal(1 << 20))
    clocks = [time.pthread_getcpuclockid(worker.ident) for worker in workers()]
    assert len(clocks) == 2

    def sleeping():
        before = list(map(time.clock_gettime_ns, clocks))
        time.sleep(0.2)
        return list(map(time.clock_gettime_ns, clocks)) == before

    assert any(sleeping() for _ in range(25))


@pytest.mark.parametrize("started", [1, 2, 3])
def test_ctrl_c_while_workers_start_leaves_none_behind(set_threads, started):
    x, start, threads = normal(1 << 18), threading.Thread.start, []

    def start_then_interrupt(thread):
        start(thread)
        threads.append(thread)
        if len(threads) == started:
            raise KeyboardInterrupt

    set_threads(1)
    expected = af.silu(x)
    set_threads(4)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", start_then_interrupt)
        af.silu(x)
    for thread in threads:
        thread.join(10)
    assert not workers()
    assert_same_bits(af.silu(x), expected)
    assert len(workers()) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_get_the_right_bits_and_everyone_exits_cleanly():
    script = """
        import atexit, multiprocessing, os, sys, threading
        import numpy as np
        atexit.register(lambda: os.getpid() != parent or print(np.array_equal(af.silu(x), y)))
        import actfuse as af

        parent, x = os.getpid(), np.linspace(-20, 20, 1 << 18, dtype="float32")
        y, done = af.silu(x), threading.Event()

        def keep_calling_and_compiling():
            for name in ("mish", "gelu", "tanh", "elu", "softplus"):
                getattr(af, name)(x[::2])
            while not done.is_set():
                af.silu(x)

        busy = threading.Thread(target=keep_calling_and_compiling)
        busy.start()
        for _ in range(4):
            if (child := os.fork()) == 0:
                right = np.array_equal(af.silu(x), y) and af.selu(x)[0] < 0
                sys.exit(0 if right and threading.active_count() == 2 else 1)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        busy.join()
        with multiprocessing.get_context("fork").Pool(2) as workers:
            assert all(np.array_equal(result, y) for result in workers.map(af.silu, [x] * 4))
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2") == "True"


def test_spawned_children_get_the_right_bits_and_everyone_exits_cleanly():
    script = """
        import multiprocessing
        import numpy as np, actfuse as af

        x = np.linspace(-20, 20, 1 << 18, dtype="float32")
        y = af.silu(x)
        with multiprocessing.get_context("spawn").Pool(2) as workers:
            print([np.array_equal(result, y) for result in workers.map(af.silu, [x] * 4)])
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2") == str([True] * 4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_compile_though_another_thread_was_inside_llvm():
    script = """
        import os, signal, threading, time
        from llvmlite import binding
        import actfuse as af

        def stay_inside():
            with binding.ffi.lib._lock:
                inside.set()
                time.sleep(0.5)

        af.relu(1.0)
        inside = threading.Event()
        threading.Thread(target=stay_inside).start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(af.tanh(0.0)))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(script) == "0"


@pytest.mark.parametrize(("ours", "openmp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("", "", USABLE_CPUS)])
def test_the_default_count_comes_from_the_environment(monkeypatch, ours, openmp, expected):
    monkeypatch.setenv("ACTFUSE_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr("actfuse_kernels.cpu.pool._requested", None)
    assert af.get_num_threads() == expected


def test_a_bad_count_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("ACTFUSE_NUM_THREADS", "many")
    monkeypatch.setattr("actfuse_kernels.cpu.pool._requested", None)
    with pytest.raises(ValueError, match="ACTFUSE_NUM_THREADS is 'many'"):
        af.get_num_threads()
