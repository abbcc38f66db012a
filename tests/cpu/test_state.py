"""A block's state: its size on the stack, which nothing else checks, and its note of a lost gamble."""

import numpy as np
import pytest

import actfuse as af
from actfuse_kernels.cpu import blocks, state
from tests.cpu.support import results_of
from tests.support import normal

pytestmark = pytest.mark.usefixtures("unplanned")


def test_the_state_has_just_enough_planes(monkeypatch):
    tables, x = results_of(monkeypatch, blocks, "join"), normal((3, 50), "float64")
    for function in (af.softmax, af.log_softmax, af.logsumexp):
        function.backward(function(x), x)
    assert len(tables) == 6
    assert max(table[blocks.PLANE_COUNT] for table in tables) == state.MAX_PLANES


@pytest.mark.parametrize(
    ("function", "low", "high"), [(af.softmax, -10.3, 34.6), (af.log_softmax, -2.0, 21.4), (af.logsumexp, -88.7, 23.5)]
)
def test_a_gamble_is_won_just_within_the_documented_range(monkeypatch, function, low, high):
    tables = results_of(monkeypatch, blocks, "join")
    for top, is_lost in ((low, False), (low - 0.1, True), (high, False), (high + 0.1, True)):
        function(np.float32([top, top - 5]))
        assert (tables[-1][blocks.GAMBLES], tables[-1][blocks.LAST_DOUBTED]) == (True, is_lost)
