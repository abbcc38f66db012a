"""Random calls from several threads, with forks and Ctrl-C among them. Run `python -m tools.soak`.

It fails on a wrong bit, a hang, a crash, a stray thread or growing memory. It needs Linux, and calls on tensors too
if PyTorch is installed.
"""

import argparse
import faulthandler
import gc
import os
import signal
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module, util
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import actfuse as af
from actfuse._accuracy import Case
from actfuse._catalogue import ACTIVATIONS

torch = import_module("torch") if util.find_spec("torch") else None

DTYPES = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
CASES = [Case(entry, order) for entry in ACTIVATIONS.values() for order in (0, 1)]
CALLERS = 4
MAX_GROWTH_MB = 20


@cache
def known(case: int, dtype: type) -> tuple[NDArray, NDArray]:
    """Some inputs and their results. A result depends on its input alone, so these judge any array of them."""
    x = np.random.default_rng(case).normal(0, [[0.5], [3], [60]], (3, 300)).ravel().astype(dtype)
    return x, CASES[case].run(x)


def random_shape(rng: Generator) -> tuple[int, ...]:
    rank, size = rng.integers(1, 4), 2 ** rng.uniform(0, 18)
    step = int(rng.choice([1, 1, 64]))  # rows of whole vector steps take a loop of their own
    *outer, width = (max(1, int((size / step) ** share)) for share in rng.dirichlet(np.ones(rank)))
    return (*outer, width * step)


def scattered(rng: Generator, values: NDArray) -> NDArray:
    """The same values in another layout."""
    order, steps = rng.permutation(values.ndim), rng.choice([1, 1, 1, 2, -1], values.ndim)
    memory = np.empty([values.shape[axis] * abs(steps[axis]) + rng.integers(3) for axis in order], values.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(map(slice, values.shape))]
    view[...] = values
    return view


def require_same(what: object, got: NDArray, expected: NDArray) -> None:
    bits = f"u{got.itemsize}"
    if not ((got.view(bits) == expected.view(bits)) | (np.isnan(got) & np.isnan(expected))).all():
        raise AssertionError(f"{what} differs for {got.dtype} of shape {got.shape} and strides {got.strides}")


def one_call(rng: Generator) -> None:
    shape, dtype, kind = random_shape(rng), DTYPES[rng.integers(len(DTYPES))], rng.random()
    if kind < 0.02:
        af.set_num_threads(int(rng.integers(1, 6)))
    elif kind < 0.04:
        x, factor = rng.normal(size=shape), rng.random()
        require_same("a new fused function", af.fuse(lambda x: af.silu(x * factor))(x), af.silu(x * factor))
    elif kind < 0.15:
        dy, x = rng.integers(-3, 4, shape).astype(np.float32), scattered(rng, np.ones(shape, np.float32))
        _, dbias = af.relu.backward(scattered(rng, dy), x, bias=np.ones(shape[1:], np.float32))
        require_same("a summed gradient", dbias + 0, dy.sum(0) + np.float32(0))
    elif kind < 0.25:
        x, axis = scattered(rng, rng.normal(size=shape).astype(dtype)), int(rng.integers(len(shape)))
        require_same("softmax", af.softmax(x, axis=axis), af.softmax(x, axis=axis))
    elif kind < 0.35 and torch:  # these run on OpenMP's threads
        x = rng.normal(size=shape).astype(np.float32)
        function = partial(af.log_softmax, axis=None) if rng.random() < 0.5 else af.gelu
        require_same("a tensor", function(torch.from_numpy(x)).numpy(), function(x))
    else:
        case = int(rng.integers(len(CASES)))
        inputs, results = known(case, dtype)
        picks = rng.integers(inputs.size, size=shape)
        x = scattered(rng, inputs[picks])
        out = [None, x, scattered(rng, np.zeros_like(x))][rng.integers(3)]
        require_same(CASES[case], CASES[case].run(x, out), results[picks])


def call_until(seed: int, deadline: float) -> int:
    rng, calls = np.random.default_rng(seed), 0
    while time.monotonic() < deadline:
        one_call(rng)
        calls += 1
    return calls


def fork_and_call(seed: int) -> None:
    if (child := os.fork()) == 0:
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(120)
        try:
            call_until(seed, time.monotonic() + 0.2)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        raise AssertionError(f"a forked child ended with status {status}")


def interrupt_calls(rng: Generator) -> None:
    inputs, results = known(0, np.float32)
    x = np.tile(inputs, 300)
    try:
        threading.Timer(rng.uniform(0, 0.02), os.kill, (os.getpid(), signal.SIGINT)).start()
        for _ in range(10**6):
            CASES[0].run(x)
    except KeyboardInterrupt:
        require_same("a call after Ctrl-C", CASES[0].run(x), np.tile(results, 300))
    else:
        raise AssertionError("Ctrl-C was lost")


def resident_mb() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def one_round(seed: int, seconds: float) -> str:
    deadline, rng, forks = time.monotonic() + seconds, np.random.default_rng(seed), 0
    with ThreadPoolExecutor(CALLERS) as callers:
        calls = [callers.submit(call_until, seed * CALLERS + index, deadline) for index in range(CALLERS)]
        while time.monotonic() < deadline:
            fork_and_call(int(rng.integers(1 << 30)))
            interrupt_calls(rng)
            forks += 1
        return f"{sum(call.result() for call in calls):,} calls, {forks} forks and interrupts"


def check_past_2_31() -> None:
    inputs, results = known(0, np.float16)
    x = np.empty((2**31 // inputs.size + 2, inputs.size), np.float16)
    # Contiguous, then with a gap after each row.
    for columns in (slice(None), slice(1, None)):
        x[...] = inputs
        CASES[0].run(x[:, columns], x[:, columns])
        for block in np.array_split(x[:, columns], 256):
            if not (block.view("u2") == results[columns].view("u2")).all():
                raise AssertionError("wrong bits in an array past 2^31 elements")
    x[...] = 0
    np.testing.assert_allclose(af.logsumexp(x, axis=None), np.log(x.size), rtol=1e-3)
    print(f"{x.size:,} elements: right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=480)
    parser.add_argument("--large", action="store_true", help="also try an array past 2^31 elements (5 GB)")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.enable()
    faulthandler.dump_traceback_later(3 * arguments.seconds + 900, exit=True)

    for case in range(len(CASES)):
        for dtype in DTYPES:
            known(case, dtype)
    sizes = []
    for seed in range(6):
        summary = one_round(seed, arguments.seconds / 6)
        sizes.append(resident_mb())
        print(f"round {seed + 1} of 6: {summary}, {sizes[-1]:.0f} MB resident", flush=True)
    af.set_num_threads(1)  # which stops the workers
    if strays := sum(thread.name == "actfuse" for thread in threading.enumerate()):
        raise AssertionError(f"{strays} worker threads were left behind")
    # The first half fills the caches of plans, which are bounded.
    if sizes[-1] - sizes[2] > MAX_GROWTH_MB:
        raise AssertionError(f"memory grew by {sizes[-1] - sizes[2]:.0f} MB in the second half")
    if arguments.large:
        af.set_num_threads(2)
        check_past_2_31()


if __name__ == "__main__":
    main()
