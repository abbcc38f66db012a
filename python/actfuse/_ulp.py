"""Errors in units in the last place (ULP)."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from actfuse._exact import Exact

Array = NDArray[np.float64]

# Fraction bits and the exponent of the largest binade, by name, since NumPy does not know bfloat16.
FORMATS = {"float16": (10, 15), "bfloat16": (7, 127), "float32": (23, 127), "float64": (52, 1023)}


def spacing(magnitude: ArrayLike, dtype: str) -> Array:
    """The ULP of `dtype` at `magnitude`: that of the subnormals below them, and of the top binade above."""
    bits, top = FORMATS[dtype]
    _, exponent = np.frexp(np.clip(np.abs(magnitude, dtype=np.float64), 2.0 ** (1 - top), 2.0**top))
    result: Array = np.ldexp(1.0, exponent - 1 - bits)
    return result


def _settle(error: Array, got: Array, rounded: Array) -> Array:
    """Where `got` is not finite it is either right or infinitely wrong; so is a number in place of NaN."""
    right = (np.isinf(got) & (got == rounded)) | (np.isnan(got) & np.isnan(rounded))
    return np.where(right, 0.0, np.where(np.isnan(error), np.inf, error))


@np.errstate(all="ignore")
def against_float64(got: NDArray[Any], exact: Array, floor: ArrayLike = 0.0) -> Array:
    """The error of `got` in ULP of its dtype, where `exact` counts as free of error."""
    dtype = got.dtype.name
    bits, top = FORMATS[dtype]
    wide = got.astype(np.float64)
    error = np.abs(wide - exact) / spacing(np.maximum(np.abs(exact), floor), dtype)
    overflows = np.abs(exact) >= (2 - 2.0 ** -(bits + 1)) * 2.0**top
    return _settle(error, wide, np.where(overflows, exact * np.inf, exact))


@np.errstate(all="ignore")
def signed_error(got: Array, exact: "Exact", floor: ArrayLike = 0.0) -> tuple[Array, Array]:
    """How many ULP finite float64 results lie above the exact ones, and that ULP."""
    unit = np.maximum(exact.spacing, spacing(floor, "float64"))
    return (got - exact.nearest) / unit - exact.offset * (exact.spacing / unit), unit


@np.errstate(all="ignore")
def against_exact(got: Array, exact: "Exact", floor: ArrayLike = 0.0) -> Array:
    """The error of float64 results in ULP, against results that were never rounded."""
    error, _ = signed_error(got, exact, floor)
    overflows = (np.abs(exact.nearest) == np.finfo(np.float64).max) & (exact.offset * exact.nearest > 0)
    overflows &= np.abs(exact.offset) >= 0.5
    return _settle(np.abs(error), got, np.where(overflows, exact.nearest * np.inf, exact.nearest))
