"""A batch of small matrices, with two of its axes counted as one, so that many matrices share a tile.

Starting a tile costs as much as a few hundred elements do. That outweighs a buffer for each array that cannot step
through the two axes as one.
"""

from dataclasses import replace
from typing import TypeVar

from ..graph import Format
from ..plan import Plan, RowPlan
from .frame import WIDEST_STEP
from .target import host
from .walker import NO_RUNS, Runs

SMALL_MATRIX = 320
"""In elements, for an elementwise pass."""
SMALL_BLOCK, SMALL_BLOCK_WITH_16_LANES = 192, 256
"""The same for a block of rows."""
LONGEST_ROW = 64
"""Of longer rows, too few fit side by side in a buffer."""

AnyPlan = TypeVar("AnyPlan", bound=Plan)


def stack_matrices(plan: Plan) -> tuple[Plan, Runs]:
    """Each small matrix becomes a row. The new plan is for its shape and strides: it may not show what is summed."""
    may_be_joined = plan.shape[-1] % WIDEST_STEP == 0  # which takes no buffer
    if len(plan.shape) < 3 or plan.shape[-2] * plan.shape[-1] > SMALL_MATRIX or may_be_joined:
        return plan, NO_RUNS
    return _merged(plan, len(plan.shape) - 2)


def stack_blocks(plan: RowPlan, format: Format) -> tuple[RowPlan, Runs]:
    """The rows of all small blocks come to lie side by side."""
    inner, length = plan.row_start - 1, plan.size // plan.row_count
    small = SMALL_BLOCK_WITH_16_LANES if host().register_bits >= 16 * format.width else SMALL_BLOCK
    if inner == 0 or plan.shape[inner] * length > small or length > LONGEST_ROW:
        return plan, NO_RUNS
    merged, runs = _merged(plan, inner - 1)
    return replace(merged, row_start=inner), runs


def _merged(plan: AnyPlan, outer: int) -> tuple[AnyPlan, Runs]:
    """The axis after `outer` takes it in, and keeps its own strides."""
    count, length = plan.shape[outer : outer + 2]
    apart = {array: own[outer] for array, own in enumerate(plan.strides) if own[outer] != length * own[outer + 1]}
    shape = (*plan.shape[:outer], count * length, *plan.shape[outer + 2 :])
    strides = tuple(own[:outer] + own[outer + 1 :] for own in plan.strides)
    return replace(plan, shape=shape, strides=strides), Runs(length, apart)
