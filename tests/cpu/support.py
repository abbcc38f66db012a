"""Kernels for a processor other than the host, memory that shows a read out of bounds, and a spy on the planner."""

import ctypes
import mmap
import platform

import numpy as np
import pytest

from actfuse_kernels.cpu import pool
from actfuse_kernels.cpu.direction import ALIAS_BYTES
from actfuse_kernels.cpu.entry import entry as enter
from actfuse_kernels.cpu.span import build_span
from actfuse_kernels.cpu.target import MachineCode, Target, host
from actfuse_kernels.graph import FLOAT32, FLOAT64
from actfuse_kernels.plan import Element
from tests.cpu.processors import AVX2
from tests.support import normal

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
host_and_avx2 = pytest.mark.parametrize("target", [host(), pytest.param(AVX2, marks=on_x86)], ids=["host", "avx2"])


def between_unreadable_pages():
    """Four pages of ordinary float32 values."""
    if platform.system() == "Windows":
        pytest.skip("needs mprotect")
    memory = np.frombuffer(mmap.mmap(-1, 6 * mmap.PAGESIZE), "float32").reshape(6, -1)
    for page in (memory[0], memory[-1]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    inside = memory[1:-1].reshape(-1)
    inside[:] = normal(inside.size, scale=1)
    return inside


def placed(values, address):
    """A copy of a vector amid zeros, which starts at this address modulo 64 KiB."""
    memory = np.zeros(values.nbytes + ALIAS_BYTES, np.uint8)
    copy = memory[(address - memory.ctypes.data) % ALIAS_BYTES :][: values.nbytes].view(values.dtype)
    copy[:] = values
    return copy


def results_of(monkeypatch, owner, name):
    """A list that gains what each later call of `owner.name` returns."""
    results, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: results.append(function(*a, **k)) or results[-1])
    return results


def span_for(operation, dtype, target, large=None):
    program = operation.program(FLOAT64 if dtype == "float64" else FLOAT32, default=True)
    return build_span(program, [Element(dtype)] * (program.input_count + len(program.outputs)), target, large=large)


def compiled(operation, dtype, target, **traits):
    """A function of the input and output arrays, for a `target` that is said to have these traits."""
    with pytest.MonkeyPatch.context() as patch:
        for trait, holds in traits.items():
            patch.setattr(Target, trait, holds)
        code = MachineCode(span_for(operation, dtype, target), target)
    parameters = [parameter.example for parameter in operation.parameters]

    def run(*arrays):
        size = arrays[0].size
        enter()(pool.ALONE, np.array([code.address, size, size, 0, 0]), (*arrays, *parameters))

    return run
