"""The choices made for each x86 processor change no bit of an elementwise call, whichever one runs the tests."""

import json
import zlib

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu.launch import STREAM_FROM_BYTES
from tests.cpu.processors import IMITATED, imitate
from tests.cpu.support import on_x86
from tests.support import canonical_bits, mixed_values, normal, run_python


def checksums():
    """Of calls that reach each of those choices."""
    x, rows = mixed_values(100_003, "float32"), normal((300, 512))
    large = np.resize(normal(1001), STREAM_FROM_BYTES // 8)
    results = {
        "rare cases": af.softplus(x),
        "pipeline": af.gelu(rows),
        "bfloat16": af.silu(rows.astype("bfloat16")),
        "float64": af.tanh(rows.astype("float64")),
        "subnormals": af.mish(rows * np.float32(1e-40)),
        "two outputs": af.swiglu.backward(rows, rows, rows),
        "gaps": af.silu(x[::2], out=np.empty_like(x)[::2]),
        "short rows": af.silu(rows[:, :128], bias=rows[0, :128]),
        "transposed": af.silu(rows.T, out=np.empty((512, 300), "float32")),
        "large": af.silu(large, out=np.empty_like(large)),
    }
    return {name: zlib.crc32(canonical_bits(result)[0].tobytes()) for name, result in results.items()}


@on_x86
@pytest.mark.parametrize("name", IMITATED)
def test_another_processors_choices_give_the_same_bits(name):
    script = f"""
        import json
        from actfuse_kernels.cpu import host
        from tests.cpu.test_processors import checksums, imitate
        imitate("{name}")
        print(json.dumps([host().register_bits, checksums()]))
    """
    assert json.loads(run_python(script)) == [IMITATED[name].register_bits, checksums()]


def test_an_unknown_processor_is_refused():
    with pytest.raises(ValueError, match="'zen5'; it must be one of haswell"):
        imitate("zen5")
