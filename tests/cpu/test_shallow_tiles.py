"""Whether rows side by side get shallow tiles follows the thread count, so it must change no bit."""

import pytest

import actfuse as af
from actfuse_kernels.cpu import launch, rows
from tests.support import assert_same_bits, normal


@pytest.mark.usefixtures("unplanned")
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shallow_tiles_change_no_bit(monkeypatch, name, dtype):
    function = getattr(af, name)
    x, results, asked = normal((75, 300), dtype), [], set()
    x[70, 5] = 200  # so that a gamble is lost
    monkeypatch.setattr(launch, "PREFETCH_FROM_BYTES", 0)
    for shallow in (False, True):
        monkeypatch.setattr(rows, "_gains_by_shallow_tiles", lambda *_, shallow=shallow: asked.add(shallow) or shallow)
        y = function(x, axis=0)
        results.append((y, function.backward(y, x, axis=0)))
    assert asked == {False, True}
    for deep_result, shallow_result in zip(*results, strict=True):
        assert_same_bits(shallow_result, deep_result)
