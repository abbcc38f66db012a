"""Compiled code goes when its function does."""

import gc
import weakref

import actfuse as af
from actfuse_kernels.cpu.target import MachineCode
from tests.support import mixed_values, run_python

X = mixed_values(2000, "float32")


def kernels():
    gc.collect()
    gc.collect()
    return weakref.WeakSet(thing for thing in gc.get_objects() if type(thing) is MachineCode)


def test_compiled_code_is_freed_with_its_function():
    before = kernels()
    function = af.fuse(lambda x: af.mish(x) * 3)
    function(X), function.backward(X, X)
    own = kernels() - before
    assert len(own) == 2
    del function
    kernels()
    assert not own


def test_dropping_a_function_runs_no_python_code_and_the_next_compilation_frees_it():
    """Python drops a Ctrl-C that lands in a finalizer, as one that arrives during a collection does."""
    script = """
        import gc, sys, weakref, numpy as np, actfuse as af
        from actfuse_kernels.cpu import target
        from actfuse_kernels.graph import Value

        x, calls = np.ones(9, "f"), []
        af.fuse(lambda x: x * 3)(x)
        function, before = af.fuse(lambda x: af.mish(x) * 5), set(target._engines)
        function(x)
        (engine,) = (weakref.ref(target._engines[owner]) for owner in set(target._engines) - before)
        gc.collect()
        node_count = len(Value._known._refs)
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_qualname))
        del function
        gc.collect()
        sys.setprofile(None)
        af.fuse(lambda x: x * 7)(x)
        print(calls, engine(), len(Value._known._refs) < node_count)
    """
    assert run_python(script) == "[] None True"
