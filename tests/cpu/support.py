"""Processors to compile for, other than the host."""

import platform

import pytest

from actfuse_kernels.cpu.target import Target, host

GENERIC = Target(host().triple, "generic", "")
AVX2 = Target(host().triple, "haswell", "+avx2,+fma,+f16c")
ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon")

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
