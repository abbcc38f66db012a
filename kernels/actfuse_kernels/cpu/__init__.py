"""The CPU back end: vector loops generated as LLVM IR, driven by Numba code that walks layouts and threads."""

from ..graph import Program
from ..plan import Plan, RowPlan
from .launch import SHARE_FROM, Launch, prepare_map
from .openmp import run_on_openmp
from .pool import get_num_threads, set_num_threads
from .rows import prepare_rows
from .sums import prepare_sums
from .target import host

__all__ = ["SHARE_FROM", "Launch", "get_num_threads", "host", "prepare", "run_on_openmp", "set_num_threads"]


def prepare(program: Program, plan: Plan, *, fresh: bool) -> Launch:
    """Compile what the plan needs. `fresh` says that the outputs will be newly allocated."""
    if isinstance(plan, RowPlan):
        return prepare_rows(program, plan, fresh=fresh)
    return prepare_sums(program, plan) if plan.summed else prepare_map(program, plan, fresh=fresh)
