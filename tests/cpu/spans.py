"""Vector loops with the software pipeline forced on or off, so that any processor tests it."""

import numpy as np
import pytest

from actfuse_kernels.cpu import pipeline, pool, tuned
from actfuse_kernels.cpu.entry import entry as enter
from actfuse_kernels.cpu.phases import Cuts
from actfuse_kernels.cpu.span import build_span
from actfuse_kernels.cpu.target import MachineCode
from actfuse_kernels.graph import FLOAT32, FLOAT64
from actfuse_kernels.plan import Element
from tests.support import normal, special_values

queued_or_not = pytest.mark.parametrize("cuts", [None, Cuts((2, 5, 5, 11, 14), queued=3)], ids=["usual", "queued"])


class Span:
    """A kernel with or without the pipeline. `dtypes` are the inputs'; the outputs have the first."""

    def __init__(self, operation, dtypes, target, *, pipelined, default=True, large=None, cuts=None):
        program = operation.program(FLOAT64 if dtypes[0] == "float64" else FLOAT32, default=default)
        elements = [Element(dtype) for dtype in (*dtypes, *dtypes[:1] * len(program.outputs))]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pipeline, "suits", lambda *_: pipelined)
            if cuts:
                patch.setattr(tuned, "CUTS", {})
                patch.setattr(pipeline, "cuts_by_rule", lambda *_: cuts)
            function = build_span(program, elements, target, large=large)
        self.has_pipeline = "pipeline" in function.module.globals
        self.code, self.output_count = MachineCode(function, target), len(program.outputs)
        self.parameters = [parameter.example if default else 1.25 for parameter in operation.parameters]

    def __call__(self, *inputs, out=None, stream=True):
        size = inputs[0].size
        out = [np.empty_like(inputs[0]) for _ in range(self.output_count)] if out is None else out
        enter()(pool.ALONE, np.array([self.code.address, size, size, stream, 4096]), (*inputs, *out, *self.parameters))
        return out


def both_spans(*arguments, **options):
    plain, quick = (Span(*arguments, pipelined=pipelined, **options) for pipelined in (False, True))
    assert quick.has_pipeline and not plain.has_pipeline
    return plain, quick


def sprinkled(size, dtype, seed=0):
    """Ordinary values with lone rare ones, mostly far enough apart for the pipeline to start in between."""
    x, rng = normal(size, dtype, seed, scale=1.5), np.random.default_rng(seed)
    rare = np.r_[special_values(dtype), np.array([-720, -95, -20, -13, 14, 95] * 4, dtype)]
    x[rng.integers(size, size=size // 1500)] = rng.choice(rare, size // 1500)
    return x
