"""NumPy's names inside a fused function, as cases for the sweep."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import actfuse
from actfuse._accuracy import Case
from actfuse._catalogue import Entry
from actfuse._exact import Exact, Real, mp, tabulate
from actfuse._ulp import Array
from actfuse_kernels.formulas import primitives

# Beyond this, e^x overflows float64 or rounds to zero.
_REACH = 800


def _within_reach(x: Real) -> Real:
    return max(min(x, _REACH), -_REACH)


def _logarithm(log: Callable[[Real], Real], pole: int) -> Callable[[Real], Real]:
    """mpmath's would be complex left of the pole, and finite at the huge number that stands for infinity."""
    return lambda x: mp.nan if x < pole else mp.inf if x > sys.float_info.max else log(x)


_EXACT: dict[str, Callable[[Real], Real]] = {
    "exp": lambda x: mp.exp(_within_reach(x)),
    "expm1": lambda x: mp.expm1(_within_reach(x)),
    "log": _logarithm(mp.log, pole=0),
    "log1p": _logarithm(mp.log1p, pole=-1),
}


class PrimitiveCase(Case):
    """A value only, judged by NumPy's function of that name and by mpmath's."""

    def run(self, x: Any, out: Any = None) -> Any:
        return self.entry.function(x, out=out)

    @np.errstate(all="ignore")
    def reference(self, x: NDArray[Any], dtype: str) -> Array:
        return np.asarray(getattr(np, self.entry.name)(x.astype(np.float64)))

    def exact(self, x: NDArray[Any]) -> Exact:
        return tabulate(_EXACT[self.entry.name], x)


def _case(name: str) -> PrimitiveCase:
    fused: Any = actfuse.fuse(lambda x: getattr(np, name)(x))
    return PrimitiveCase(Entry(name, fused, {}, getattr(primitives, name)))


PRIMITIVES = {name: _case(name) for name in _EXACT}
