"""The processor to compile for, and the way from LLVM IR to code that it can call."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from llvmlite import binding, ir
from numba.core import codegen, config
from numba.core.compiler_lock import global_compiler_lock

from ..lazy import lazy

_llvm_lock = binding.ffi.lib._lock._lock

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles, or frees compiled code, would inherit a lock that nobody
    # releases. These hooks run last to first, so the locks are taken in the order that compiling takes them.
    for _lock in (_llvm_lock, global_compiler_lock):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

if sys.platform == "win32":
    # For processors without the instruction. LLVM would take any loaded library's, and some lose a zero's sign.
    for _name in ("fma", "fmaf"):
        binding.add_symbol(_name, ctypes.cast(ctypes.cdll.ucrtbase[_name], ctypes.c_void_p).value)


P = ParamSpec("P")
T = TypeVar("T")


def compiled_once(function: Callable[P, T]) -> Callable[P, T]:
    """`functools.cache`, but two threads cannot both make the code, and then free what the other one runs."""
    cached: Callable[..., T] = cache(function)

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with global_compiler_lock:
            return cached(*args, **kwargs)

    return locked


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_amd(self) -> bool:
        return self.has("sse4a")  # Intel never took it up

    @property
    def is_skylake(self) -> bool:
        """Intel's first server core with AVX-512, which three generations share."""
        return self.cpu in ("skylake-avx512", "cascadelake", "cooperlake") and self.has("avx512f")

    @property
    def is_zen3(self) -> bool:
        return self.cpu == "znver3"

    @property
    def is_zen4(self) -> bool:
        return self.cpu == "znver4" and self.has("avx512f")

    @property
    def is_zen5(self) -> bool:
        """AMD's first core to take a 512-bit register in one go, so it needs more of them in flight."""
        return self.cpu == "znver5" and self.has("avx512f")

    @property
    def underflow_is_slow(self) -> bool:
        """On AMD, a multiplication or division that underflows takes as long as a whole activation. An fma does not."""
        return self.is_amd and self.has("fma")

    @property
    def masked_stores_are_slow(self) -> bool:
        """Before AVX-512, AMD's take longer than storing the lanes one by one."""
        return self.is_amd and not self.has("avx512f")

    @property
    def register_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx") or self.has("avx2") else 128

    @property
    def wide_registers(self) -> int:
        """How many a loop takes in a step, so that independent chains hide each other's latency."""
        return 4 if self.has("avx512f") or self.is_arm else 2

    def new_machine(self) -> binding.TargetMachine:
        return binding.Target.from_triple(self.triple).create_target_machine(
            self.cpu,
            self.features,
            opt=3,
            reloc="pic" if self.is_x86 else "default",
            codemodel="large",
            jit=True,
        )

    @lazy
    def _machine(self) -> binding.TargetMachine:
        return self.new_machine()

    def assembly(self, module: ir.Module) -> str:
        with global_compiler_lock:
            return str(self._machine.emit_assembly(self._parse(str(module))))

    def object_code(self, module: ir.Module) -> bytes:
        with global_compiler_lock:
            return bytes(self._machine.emit_object(self._parse(str(module))))

    def _parse(self, text: str) -> binding.ModuleRef:
        parsed = binding.parse_assembly(text, binding.create_context())
        parsed.triple, parsed.data_layout = self.triple, str(self._machine.target_data)
        parsed.verify()
        return parsed


@cache
def host() -> Target:
    """This machine, or what NUMBA_CPU_NAME and NUMBA_CPU_FEATURES say that it is."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return Target(binding.get_process_triple(), config.CPU_NAME or binding.get_host_cpu_name(), features)


_engines: dict[weakref.ref["MachineCode"], binding.ExecutionEngine] = {}


def _free_unowned() -> None:
    """This is no finalizer's job, because Python drops a Ctrl-C that lands in one."""
    for owner in [owner for owner in _engines if owner() is None]:
        _engines.pop(owner).close()


class MachineCode:
    """A compiled function. Once this object is gone, the next compilation frees it. Numba would keep it for ever."""

    def __init__(self, function: ir.Function, target: Target) -> None:
        with global_compiler_lock:
            _free_unowned()
            empty = binding.parse_assembly("")
            engine = binding.create_mcjit_compiler(empty, target.new_machine())
            _engines[weakref.ref(self)] = engine
            engine.add_object_file(binding.ObjectFileRef.from_data(target.object_code(function.module)))
            engine.finalize_object()
            self.address: int = engine.get_function_address(function.name)
