"""Naive NumPy beside actfuse: values at the extremes, then error and time on a transformer-sized array."""

import statistics
import timeit
from collections.abc import Callable

import numpy as np

import actfuse as af
from actfuse import reference
from actfuse.testing import ulp_error

Function = Callable[[np.ndarray], np.ndarray]
TOKENS, WIDTH = 2048, 4096

# Each formula as a textbook prints it, and inputs on which that goes wrong in float32.
NAIVE: dict[str, tuple[Function, list[float]]] = {
    "softplus": (lambda x: np.log(1 + np.exp(x)), [-20, 100]),
    "log_sigmoid": (lambda x: np.log(1 / (1 + np.exp(-x))), [-100, 20]),
    "sigmoid": (lambda x: np.exp(x) / (1 + np.exp(x)), [100]),
    "silu": (lambda x: x / (1 + np.exp(-x)), [-np.inf, -90]),
    "elu": (lambda x: np.where(x > 0, x, np.exp(x) - 1), [-1e-8]),
    "mish": (lambda x: x * np.tanh(np.log(1 + np.exp(x))), [-20]),
}


def milliseconds(function: Function, x: np.ndarray) -> float:
    return 1e3 * statistics.median(timeit.repeat(lambda: function(x), number=1, repeat=5))


def show_extremes() -> None:
    print(f"{'At the extremes, float32':26}{'naive NumPy':>15}{'actfuse':>15}{'reference':>15}")
    for name, (naive, inputs) in NAIVE.items():
        x = np.array(inputs, np.float32)
        columns = naive(x), getattr(af, name)(x), getattr(reference, name)(x)
        for value, *results in zip(x, *columns, strict=True):
            print(f"{f'  {name}({value:g})':26}" + "".join(f"{result:15.7g}" for result in results))


def show_error_and_time() -> None:
    x = 3 * np.random.default_rng(0).standard_normal((TOKENS, WIDTH), np.float32)
    print(f"{f'On ({TOKENS}, {WIDTH}) float32':26}{'largest error, ULP':>22}{'time, ms':>22}")
    print(f"{'':26}" + f"{'naive':>13}{'actfuse':>9}" * 2 + f"{'speed-up':>12}")
    for name, (naive, _) in NAIVE.items():
        ours, exact = getattr(af, name), getattr(reference, name)(x)
        naive_error, our_error = (ulp_error(function(x), exact).max() for function in (naive, ours))
        naive_time, our_time = milliseconds(naive, x), milliseconds(ours, x)
        print(
            f"  {name:24}{naive_error:13,.1f}{our_error:9.1f}"
            f"{naive_time:13.1f}{our_time:9.1f}{naive_time / our_time:11.1f}x"
        )
    print(f"\nThe reference is float64. NumPy ran on one thread, actfuse on {af.get_num_threads()}.")


if __name__ == "__main__":
    # Only the naive formulas overflow.
    with np.errstate(all="ignore"):
        show_extremes()
        print()
        show_error_and_time()
