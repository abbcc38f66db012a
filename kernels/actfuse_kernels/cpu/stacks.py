"""A batch of small matrices, with two of its axes counted as one, so that many matrices share a tile.

Starting a tile costs as much as a few hundred elements do. That outweighs a buffer for each array that cannot step
through the two axes as one.
"""

from dataclasses import replace
from typing import TypeVar

from ..graph import FLOAT32, Format
from ..plan import Plan, RowPlan
from .frame import WIDEST_STEP
from .target import host
from .walker import NO_RUNS, Runs

SMALL_MATRIX, SMALL_MATRIX_OF_WHOLE_STEPS = 320, 192
"""In elements, for an elementwise pass. Rows of whole steps can be joined instead, which takes no buffer."""
SMALL_BLOCK, SMALL_BLOCK_WITH_16_LANES = 192, 256
"""The same for a block of rows."""
LONGEST_ROW = 64
"""Of longer rows, too few fit side by side in a buffer."""

AnyPlan = TypeVar("AnyPlan", bound=Plan)


def stack_matrices(plan: Plan) -> tuple[Plan, Runs]:
    """Each small matrix becomes a row. The new plan is for its shape and strides: it may not show what is summed."""
    small = SMALL_MATRIX if plan.shape[-1] % WIDEST_STEP else SMALL_MATRIX_OF_WHOLE_STEPS
    if len(plan.shape) < 3 or plan.shape[-2] * plan.shape[-1] > small:
        return plan, NO_RUNS
    return _merged(plan, len(plan.shape) - 2)


def stack_blocks(plan: RowPlan, format: Format) -> tuple[RowPlan, Runs]:
    """The rows of all the blocks come to lie side by side."""
    if plan.row_start < 2 or not (_are_small(plan, format) or _are_narrow(plan)):
        return plan, NO_RUNS
    merged, runs = _merged(plan, plan.row_start - 2)
    return replace(merged, row_start=plan.row_start - 1), runs


def _are_small(plan: RowPlan, format: Format) -> bool:
    small = SMALL_BLOCK_WITH_16_LANES if host().register_bits >= 16 * format.width else SMALL_BLOCK
    return plan.shape[plan.row_start - 1] * plan.row_length <= small and plan.row_length <= LONGEST_ROW


def _are_narrow(plan: RowPlan) -> bool:
    """Whether each has few rows, of any length, and the next block's lie beside them in memory."""
    count, rows = plan.shape[plan.row_start - 2 : plan.row_start]
    x, lanes = plan.strides[plan.leader], host().register_bits // FLOAT32.width
    return rows < 2 * lanes and count * rows >= lanes and 0 < abs(x[plan.row_start - 2]) < abs(x[-1])


def _merged(plan: AnyPlan, outer: int) -> tuple[AnyPlan, Runs]:
    """The axis after `outer` takes it in, and keeps its own strides."""
    count, length = plan.shape[outer : outer + 2]
    apart = {array: own[outer] for array, own in enumerate(plan.strides) if own[outer] != length * own[outer + 1]}
    shape = (*plan.shape[:outer], count * length, *plan.shape[outer + 2 :])
    strides = tuple(own[:outer] + own[outer + 1 :] for own in plan.strides)
    return replace(plan, shape=shape, strides=strides), Runs(length, apart)
