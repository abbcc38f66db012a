"""Processors for which the CPU back end makes different choices, and a way to test those choices on another."""

import dataclasses

from actfuse_kernels.cpu.target import Target, host

_AVX2, _AVX512, _AMD = "+avx2,+fma,+f16c", "+avx2,+fma,+f16c,+avx512f,+prfchw", "+sse4a"

GENERIC = Target(host().triple, "generic", "")
ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
AVX2 = Target(host().triple, "haswell", _AVX2)
SKYLAKE = Target(host().triple, "skylake-avx512", _AVX512)
EMERALD_RAPIDS = Target(host().triple, "emeraldrapids", _AVX512)
ZEN3 = Target(host().triple, "znver3", f"{_AVX2},{_AMD}")
ZEN4 = Target(host().triple, "znver4", f"{_AVX512},{_AMD}")
ZEN5 = Target(host().triple, "znver5", f"{_AVX512},{_AMD}")

IMITATED = {target.cpu: target for target in (AVX2, SKYLAKE, EMERALD_RAPIDS, ZEN3, ZEN4, ZEN5)}


def imitate(name):
    """From now on, write that processor's IR, and let LLVM turn it into the instructions that this one has."""
    if name not in IMITATED:
        raise ValueError(f"TEST_CPU is {name!r}; it must be one of {', '.join(IMITATED)}")
    actual = dataclasses.replace(host())
    vars(host()).update(cpu=name, features=IMITATED[name].features, new_machine=actual.new_machine)
