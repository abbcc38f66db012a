"""The depth of a sweep across rows follows the thread count and the pitch, so it must change no bit."""

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import rows
from tests.cpu.support import placed, results_of
from tests.support import assert_same_bits, normal

pytestmark = pytest.mark.usefixtures("unplanned")


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "keywords"),
    [
        ("float32", (75, 1590), 0, {}),
        ("float64", (75, 300), 0, {"scale": 0.3}),
        ("bfloat16", (3, 2, 43, 128), (0, 2), {}),
    ],
)
def test_the_depth_of_a_sweep_changes_no_bit(monkeypatch, set_threads, name, dtype, shape, axis, keywords):
    function, x, results = getattr(af, name), normal(shape, dtype), []
    x[..., 40, 5] = 200  # so that a gamble is lost
    x = placed(x.ravel(), x.itemsize).reshape(shape)  # so that steps start within a register
    set_threads(1)
    for depth in (None, rows.CROWDED_DEPTH, rows.SHALLOW_DEPTH, rows.ACROSS_DEPTH):
        monkeypatch.setattr(rows, "_sweep_depth", lambda _, __, stage, d=depth, **___: d if stage.steps else None)
        y = function(x, axis=axis, **keywords)
        results.append((y, function.backward(y, x, axis=axis, **keywords)))
    for y, dx in results[1:]:
        assert_same_bits(y, results[0][0])
        assert_same_bits(dx, results[0][1])


@pytest.mark.parametrize(("width", "crowded"), [(1024, True), (1000, False)])
def test_lines_that_crowd_the_cache_are_written_a_few_at_a_time(monkeypatch, set_threads, width, crowded):
    depths, x = results_of(monkeypatch, rows, "_sweep_depth"), normal((40, width))
    set_threads(1)
    in_sweeps = af.log_softmax(x, axis=0)
    is_shallow = crowded and rows.host().register_bits >= 256
    assert depths == ([8, 8, 4, 8] if is_shallow else [16] * 4)  # three stages, and the gamble
    depths.clear()
    assert_same_bits(af.log_softmax(np.repeat(x, 2, axis=1)[:, ::2], axis=0), in_sweeps)
    assert depths == [None] * 4
