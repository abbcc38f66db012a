"""Zen 4 runs backward where an output closely trails an input. That changes no bit."""

import numpy as np
import pytest

from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels.cpu import direction
from actfuse_kernels.cpu.target import Target
from actfuse_kernels.cpu.writer import Large
from actfuse_kernels.formulas import gated
from tests.cpu.spans import Span, queued_or_not, sprinkled
from tests.cpu.support import between_unreadable_pages, host_and_avx2, placed
from tests.support import DTYPES, assert_same_bits, normal

RELU, SILU = (ACTIVATIONS[name].formula.plain for name in ("relu", "silu"))


def span(*arguments, turns=True, pipelined=True, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Target, "is_zen4", turns)
        return Span(*arguments, pipelined=pipelined, **options)


def forward_and_turning(*arguments, **options):
    return span(*arguments, turns=False, pipelined=False), span(*arguments, **options)


def trailing(x, gap=512):
    """Room for a result, `gap` bytes after x to the processor's eye."""
    return placed(np.zeros_like(x), x.ctypes.data + gap)


def runs_backward(kernel, gap, size=8192):
    """Only then is an input read before an output that truly overlaps its end has spoilt it."""
    memory = placed(normal(size + 1024, scale=1), 0)
    x = memory[:size]
    (expected,) = kernel(x.copy())
    return np.array_equal(kernel(x, out=[memory[gap // 4 :][:size]])[0], expected)


@host_and_avx2
@pytest.mark.parametrize("operation", [RELU, SILU], ids=["plain", "pipelined"])
def test_only_a_long_cached_stretch_with_a_slow_gap_is_turned(target, operation):
    arguments = operation, ["float32"], target
    kernel = span(*arguments)
    assert [runs_backward(kernel, gap) for gap in (576, 960, 1024, 2048)] == [True, True, False, False]
    assert not runs_backward(kernel, 960, size=2048)
    assert not runs_backward(span(*arguments, large=Large()), 960)
    assert not runs_backward(span(*arguments, turns=False), 960)


@host_and_avx2
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["relu", "hard_swish", "softplus", "gelu"])
def test_the_bits_are_those_of_a_forward_loop(target, name, dtype):
    forward, turning = forward_and_turning(ACTIVATIONS[name].formula.plain, [dtype], target)
    x = sprinkled(200_003, dtype)
    x[65_000:66_000] = 1e-40  # so one stretch goes to the masked loop
    for gap in (64, 72, 512, 1016):
        assert_same_bits(turning(x, out=[trailing(x, gap)]), forward(x))


@host_and_avx2
def test_one_output_may_be_an_input_while_another_trails_it(target):
    forward, turning = forward_and_turning(gated.swiglu.gradient(), ["float32"] * 3, target)
    inputs = [sprinkled(100_001, "float32", seed) for seed in range(3)]
    expected = forward(*inputs)
    assert_same_bits(turning(*inputs, out=[inputs[1], trailing(inputs[1])]), expected)


@host_and_avx2
@queued_or_not
def test_a_rare_value_is_seen_in_every_position(target, cuts):
    forward, turning = forward_and_turning(SILU, ["float32"], target, cuts=cuts)
    x = normal(direction.TURN_FROM + 100, scale=1)
    y = trailing(x)
    for position, ordinary in enumerate(x.copy()):
        x[position], y[:] = -100, 0
        assert turning(x, out=[y])[0].tobytes() == forward(x)[0].tobytes(), position
        x[position] = ordinary


@host_and_avx2
@queued_or_not
def test_it_touches_nothing_past_either_end(monkeypatch, target, cuts):
    monkeypatch.setattr(direction, "TURN_FROM", 0)
    forward, turning = forward_and_turning(SILU, ["float32"], target, cuts=cuts)
    inside = between_unreadable_pages()
    for size in [*range(1, 200), *range(400, 640), *range(2000, 2240)]:
        for x in (inside[:size], inside[-size:]):
            y = trailing(x)
            assert turning(x, out=[y])[0].tobytes() == forward(x)[0].tobytes()
            y[:] = 0
            assert not y.base.any()
