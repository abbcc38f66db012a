"""All that this back end asks of CuPy."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..graph import FLOAT32

KERNEL_NAME = "actfuse"
OPTIONS = ("--std=c++17", "--fmad=false")

RawKernel = Callable[[tuple[int, ...], tuple[int, ...], tuple[Any, ...]], None]

_INSTALL = "pip install 'actfuse[cuda13]', or 'actfuse[cuda12]' if nvidia-smi shows CUDA 12"
_SMALLEST, _LARGEST = FLOAT32.smallest_normal, FLOAT32.largest


class Unavailable(RuntimeError):
    """There is no GPU to use. The message says what is missing, and how to get it."""


@cache
def load_cupy() -> Any:
    """The `cupy` module, if it has a device to work on."""
    try:
        import cupy
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise Unavailable(f"CuPy is not installed: {_INSTALL}") from None
        reason = " ".join(str(error).replace("=", "").split())
        raise Unavailable(f"CuPy does not load ({reason}): {_INSTALL}") from error
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "no device"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if not count:
        raise Unavailable(
            f"CuPy finds no GPU ({reason}): it needs an NVIDIA GPU, and a driver as new as CuPy's CUDA version"
        )
    return cupy


def raw_kernel(source: str) -> RawKernel:
    """CuPy compiles it at its first call, once for each source and device."""
    kernel: RawKernel = load_cupy().RawKernel(source, KERNEL_NAME, OPTIONS)
    return kernel


def as_float32(number: float) -> np.float32:
    """CuPy would pass a Python float as a double."""
    if _SMALLEST <= abs(number) <= _LARGEST:
        return np.float32(number)
    # Here NumPy would warn of an overflow, or obey the thread's flush-to-zero mode.
    return np.uint32(FLOAT32.bits(number)).view(np.float32)


def as_struct(words: list[int]) -> Any:
    """64-bit words as an array of one element, which CuPy passes by value."""
    return np.array([word % (1 << 64) for word in words], np.uint64).view(f"V{8 * len(words)}")
