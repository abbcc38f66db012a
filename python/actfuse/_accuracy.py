"""How wrong a function of the catalogue is on an array, and how wrong it may be."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from actfuse import _ulp, reference
from actfuse._catalogue import Entry
from actfuse._ulp import Array

if TYPE_CHECKING:
    from actfuse._exact import Exact

SIXTEEN_BIT_BOUND = 0.51
# What a parameter may add to the bound, while its magnitude is in the ordinary range.
PARAMETER_ALLOWANCE = 2.0
ORDINARY_RANGE = (2.0**-20, 2.0**20)
# Within ROOT_WINDOW of a listed root, the ULP is at least that of ROOT_FLOOR.
ROOT_WINDOW = 1.0
ROOT_FLOOR = 0.25


def to_host(array: Any) -> NDArray[Any]:
    """`array` in NumPy, fetched from its device if it is CuPy's."""
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)


@dataclass(frozen=True)
class Case:
    """A function of the catalogue or one of its derivatives, with values for its parameters.

    A parameter that is left out takes its example value, which is its default if it has one. A `dtype` is
    the name of a floating-point type.
    """

    entry: Entry
    order: int = 0
    parameters: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.order not in (0, 1, 2):
            raise ValueError(f"order must be 0, 1 or 2, got {self.order!r}")

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return self.entry.name + ("", "′", "″")[self.order] + (f" with {settings}" if settings else "")

    def given(self) -> dict[str, float]:
        """Every parameter's value, in the formula's order."""
        return {p.name: p.example for p in self.entry.formula.parameters} | dict(self.parameters)

    def _rounded(self, dtype: str) -> dict[str, float]:
        compute = np.float64 if dtype == "float64" else np.float32
        return {name: float(compute(value)) for name, value in self.given().items()}

    def run(self, x: Any, out: Any = None) -> Any:
        """The kernel's results, through the public function."""
        function: Any = self.entry.function
        if self.order == 0:
            return function(x, out=out, **self.entry.options, **self.given())
        return function.derivative(x, order=self.order, out=out, **self.entry.options, **self.given())

    def reference(self, x: NDArray[Any], dtype: str) -> Array:
        """The float64 reference, with the parameters rounded as the kernel for `dtype` rounds them."""
        function = getattr(reference, self.entry.function.__name__)
        return np.asarray(function(x, order=self.order, **self.entry.options, **self._rounded(dtype)))

    def exact(self, x: NDArray[Any]) -> "Exact":
        """The unrounded results that float64 is judged against."""
        from actfuse import _exact  # mpmath is optional.

        keywords: dict[str, Any] = {**self.entry.options, **self._rounded("float64")}
        return _exact.evaluate(self.entry.function.__name__, x, order=self.order, **keywords)

    @np.errstate(all="ignore")
    def floor(self, x: NDArray[Any], dtype: str) -> Array:
        """For each input, the least magnitude at which the ULP is taken."""
        beta = self._rounded(dtype).get("beta", 1.0)
        floor = np.zeros(x.shape)
        for root in self.entry.formula.orders[self.order].roots:
            # With β a function is f(βx)/β, so each derivative gains a factor of β.
            near = np.abs(beta * x.astype(np.float64) - root) <= ROOT_WINDOW
            floor[near] = ROOT_FLOOR * np.float64(beta) ** (self.order - 1)
        return floor

    def judge(self, x: NDArray[Any], got: NDArray[Any]) -> Array:
        """The error in ULP of each result in `got`, whoever computed it from `x`. Both are on the host."""
        dtype = got.dtype.name
        if dtype != "float64":
            return _ulp.against_float64(got, self.reference(x, dtype), self.floor(x, dtype))
        return _ulp.against_exact(got, self.exact(x), self.floor(x, dtype))

    def errors(self, x: Any) -> Array:
        """The kernel's error in ULP at each element of the NumPy or CuPy array `x`."""
        got = to_host(self.run(x))
        return self.judge(to_host(x), got)

    def bound(self, dtype: str) -> float:
        """The largest error that is promised. Past the ordinary range, only an infinite one is ruled out."""
        usual = Case(self.entry)._rounded(dtype)
        changed = [abs(value) for name, value in self._rounded(dtype).items() if value != usual[name]]
        if any(size and not ORDINARY_RANGE[0] <= size <= ORDINARY_RANGE[1] for size in changed):
            return sys.float_info.max
        if dtype in ("float16", "bfloat16"):
            return SIXTEEN_BIT_BOUND
        return self.entry.formula.orders[self.order].max_ulp + (PARAMETER_ALLOWANCE if changed else 0.0)
