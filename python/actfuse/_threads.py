"""The number of CPU threads."""

import numbers

from actfuse_kernels import cpu

from ._checks import type_name

MAX_THREADS = 1024


def get_num_threads() -> int:
    """How many threads a large call on the CPU uses, the caller's included.

    The default is ``ACTFUSE_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that the
    process may use.
    """
    return cpu.get_num_threads()


def set_num_threads(count: int) -> None:
    """Set how many threads a large call on the CPU uses, for the whole process. No result depends on it.

    Parameters
    ----------
    count : int
        From 1 to 1024. With 1, no thread is started. A call on tensors may keep to PyTorch's count, if that is lower.
    """
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise TypeError(f"count is of type {type_name(count)}; it must be an integer")
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"count is {count}; it must be from 1 to {MAX_THREADS}")
    cpu.set_num_threads(int(count))
