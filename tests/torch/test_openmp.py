"""Calls on tensors run on PyTorch's threads, whose spinning would keep our own from a core."""

import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import actfuse as af
from actfuse_kernels import cpu
from actfuse_kernels.cpu import launch, openmp, pool
from tests.cpu.test_threads import USABLE_CPUS
from tests.support import normal, run_python
from tests.torch.support import assert_same, each, to_tensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are they borrowed")

CALLS = {
    "contiguous": lambda x: af.gelu(x),
    "tiles": lambda x: af.gelu(x[:, ::2], bias=x[:, :1]),
    "sums": lambda x: af.gelu.backward(x, x, bias=x[0]),
    "blocks": lambda x: (af.softmax(x), af.softmax(x, axis=0)),
    "parts": lambda x: (af.log_softmax(x, axis=None), af.softmax.backward(x, x, axis=None)),
    "rooms": lambda x: af.softmax(x.half().reshape(7, -1)),
}


@pytest.fixture
def set_both(set_threads):
    def set_both(theirs, ours):
        torch.set_num_threads(theirs)
        set_threads(1)  # which stops our workers
        set_threads(ours)

    before = torch.get_num_threads()
    yield set_both
    torch.set_num_threads(before)


@pytest.fixture
def spinning(monkeypatch):
    """On a busy machine, a spinning thread may be without a core when it is looked at."""
    monkeypatch.setattr(openmp, "_is_idle", lambda thread: False)


@each(CALLS)
def test_no_bit_depends_on_either_count(case, set_both, spinning):
    x = to_tensor(normal((700, 1031)))
    set_both(1, 1)
    expected = case(x)
    for counts in (2, 2), (3, 3), (5, 2), (2, 4):
        set_both(*counts)
        assert_same(case(x), expected)
        assert pool._team is None


@pytest.mark.parametrize(("theirs", "ours"), [(1, 2), (2, 5)])
def test_our_own_workers_run_if_pytorch_has_too_few(set_both, spinning, theirs, ours):
    set_both(theirs, ours)
    af.silu(torch.ones(1 << 18))
    assert len(pool._team.alarms) == ours - 1


def test_our_own_workers_run_once_pytorchs_threads_sleep():
    script = """
        import time, torch, actfuse as af
        from actfuse_kernels.cpu import pool
        torch.set_num_threads(2)
        for _ in range(2):
            af.silu(torch.zeros(1).expand(1 << 18))  # PyTorch's threads have no part in making this
            print(pool._team is not None)
            time.sleep(0.5)
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2", OMP_WAIT_POLICY="passive").split() == ["False", "True"]


@pytest.mark.skipif(USABLE_CPUS < 2, reason="a thread needs a core of its own to be seen spinning")
@pytest.mark.parametrize(("policy", "is_idle"), [("passive", True), ("active", False)])
def test_a_thread_is_idle_only_while_it_exists_and_uses_no_cpu(policy, is_idle):
    script = """
        import os, time, torch, actfuse as af
        from actfuse_kernels.cpu import openmp
        torch.set_num_threads(2)
        af.silu(torch.ones(1 << 18))
        witness = openmp._caller.witness
        for thread, cpu in zip((0, witness), os.sched_getaffinity(0)):  # on one core, they would never run at once
            os.sched_setaffinity(thread, {cpu})
        time.sleep(0.5)
        print(witness != os.getpid(), all(time.sleep(1e-3) or openmp._is_idle(witness) for _ in range(1000)))
        os.fork() or os._exit(0)  # the process must still end after this
        print(openmp._is_idle(os.getppid()))  # no thread of ours
    """
    printed = run_python(script, ACTFUSE_NUM_THREADS="2", OMP_WAIT_POLICY=policy)
    assert printed.split() == ["True", str(is_idle), "False"]


def test_an_array_keeps_our_own_workers_even_after_an_interrupted_call(set_both, spinning):
    def interrupt(_):
        raise KeyboardInterrupt

    set_both(2, 2)
    with pytest.raises(KeyboardInterrupt):
        cpu.run_on_openmp(interrupt, (), 2)
    af.silu(normal(1 << 18))
    assert pool._team is not None


@pytest.mark.parametrize(("theirs", "ours", "working"), [(3, 3, 3), (4, 2, 2), (2, 4, 2), (3, 1, 1)])
def test_pytorchs_threads_take_the_work_and_none_is_started_or_ended(set_both, spinning, theirs, ours, working):
    set_both(theirs, ours)
    torch.ones(1 << 20).add_(1)
    seen, everyone_has_come = set(), threading.Barrier(working)

    @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
    def routine(*_):
        if threading.get_native_id() not in seen:
            seen.add(threading.get_native_id())
            everyone_has_come.wait(60)

    run = launch.launcher(np.array([pool.address_of_function(routine), 64, 1, 0, 0]), cpu.SHARE_FROM)
    before = set(map(int, os.listdir("/proc/self/task")))
    cpu.run_on_openmp(run, (), torch.get_num_threads())
    torch.ones(1 << 20).add_(1)
    assert len(seen) == working
    assert seen <= before >= set(map(int, os.listdir("/proc/self/task")))


def test_several_threads_may_call_at_once(set_both):
    inputs = [to_tensor(normal(70_000 + 9_001 * index, seed=index)) for index in range(4)]
    set_both(1, 1)
    expected = tuple(af.softmax(af.mish(x)) for x in inputs)
    set_both(2, 2)
    with ThreadPoolExecutor(4) as callers:
        assert_same(tuple(callers.map(lambda x: af.softmax(af.mish(x)), inputs * 10)), expected * 10)


def test_the_work_is_done_if_fewer_threads_come():
    script = """
        import torch, actfuse as af
        torch.set_num_threads(3)
        print(af.relu(torch.ones(1 << 18)).sum().item())
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="3", OMP_THREAD_LIMIT="2") == "262144.0"


def test_threads_that_we_start_flush_subnormals_for_pytorch_and_not_for_us():
    script = """
        import numpy as np, torch, actfuse as af
        x = torch.from_numpy(np.full(1 << 20, 1e-40, "float32"))
        torch.set_num_threads(2)
        torch.set_flush_denormal(True)
        ours = af.silu(x)
        print(*[np.count_nonzero(y.numpy().view("int32")) / len(x) for y in (x * 1.5, ours)])
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2") == "0.0 1.0"


@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ("import actfuse as af; x.relu()", "af.relu(x)"),
        ("x.relu()", "__import__('actfuse').relu(x)"),
        ("import actfuse as af; af.relu(x)", "af.relu(x)"),
        ("import actfuse as af; af.relu(x)", "x.relu()"),
    ],
)
def test_a_forked_child_does_not_wait_for_its_parents_threads(parent, child):
    script = f"""
        import os, signal, numpy as np, torch
        torch.set_num_threads(2)
        x = torch.from_numpy(np.ones(1 << 18, "float32"))
        {parent}
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(not ({child}.numpy() == 1).all()))
        print(os.waitpid(child, 0)[1], {child}.sum().item())
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2") == "0 262144.0"


def test_a_child_does_not_wait_where_the_system_reports_no_flags():
    script = """
        import os, pathlib, signal, torch
        torch.set_num_threads(2)
        x = torch.ones(1 << 18).relu()
        if (child := os.fork()) == 0:
            import actfuse as af
            pathlib.Path.read_bytes = lambda path: b"1 (python) R" + b" 0" * 49
            signal.alarm(60)
            os._exit(int(not (af.relu(x).numpy() == 1).all()))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(script, ACTFUSE_NUM_THREADS="2") == "0"
