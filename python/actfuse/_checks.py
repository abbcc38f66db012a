"""The rules for arguments that hold whatever the array type. Each error names the argument and the remedy."""

import math
import numbers
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from actfuse_kernels.graph import FLOAT32, FLOAT64, Format, Parameter
from actfuse_kernels.plan import ITEM_SIZES, SCALAR

WEAK = "weak"
"""The dtype of a Python scalar, which takes on that of the other operands."""
FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")


def type_name(value: object) -> str:
    kind = type(value)
    return (
        kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__.split('.')[0]}.{kind.__qualname__}"
    )


def check_dtype(name: str, dtype: str) -> str:
    if dtype not in ITEM_SIZES or dtype == SCALAR:
        raise TypeError(f"{name} has dtype {dtype}; use {', '.join(FLOAT_DTYPES)}, an integer type or bool")
    return dtype


def promote(dtypes: Sequence[str]) -> str:
    """The result's dtype, as in NumPy 2. bfloat16 counts as float16 does, and the two together give float32."""
    strong = [dtype for dtype in dtypes if dtype != WEAK]
    if not set(strong) & set(FLOAT_DTYPES):
        return "float64"
    result = np.result_type(*(dtype.replace("bfloat", "float") for dtype in strong)).name
    if result == "float16" and "bfloat16" in strong:
        return "float32" if "float16" in strong else "bfloat16"
    return result


def compute_format(dtype: str) -> Format:
    return FLOAT64 if dtype == "float64" else FLOAT32


def as_float(name: str, number: Any) -> float:
    if isinstance(number, np.generic) and type(number).__name__ in ("float32", "bfloat16") and not number:
        # Through the bits, since the thread may be flushing subnormals.
        return FLOAT32.number(int(number.view(f"u{number.itemsize}")) << 32 - 8 * number.itemsize)
    try:
        return float(number)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float64; it must be below 1.8e308") from None


def read_axis(axis: Any, expected: str = "an integer") -> int:
    if isinstance(axis, bool) or not isinstance(axis, numbers.Integral):
        raise TypeError(f"axis is of type {type_name(axis)}; it must be {expected}")
    return int(axis)


def read_parameters(parameters: Sequence[Parameter], values: Sequence[Any]) -> tuple[float, ...]:
    """The values as plain floats."""
    return tuple(map(_read_parameter, parameters, values))


def _read_parameter(parameter: Parameter, value: Any) -> float:
    if type(value) is float and value != math.inf:
        return value
    if value is None and parameter.default == math.inf:
        return math.inf
    if isinstance(value, np.generic):
        is_real = value.dtype.kind in "fiu" or value.dtype.name == "bfloat16"
    else:
        is_real = isinstance(value, numbers.Real)
    if is_real:
        number = as_float(parameter.name, value)
        if number == parameter.default == math.inf:
            raise ValueError(f"{parameter.name} is inf; it must be finite, or None for no limit")
        return number
    raise TypeError(
        f"{parameter.name} is of type {type_name(value)}; it must be a real scalar on the host, such as a float. "
        "Parameters have no gradient: if it needs one, apply it yourself, as in softmax(x * scale), "
        "or make it an operand of an elementwise actfuse.fuse function"
    )


@cache
def _rounding_limits(format: Format) -> tuple[float, float]:
    """The magnitudes that round to zero, and to infinity."""
    if format is FLOAT64:
        return 0.0, math.inf
    return format.number(1) / 2, 2.0**format.bias * (2 - 2.0 ** -(format.fraction_bits + 1))


def _is_tiny_and_allowed(parameter: Parameter, value: float, format: Format) -> bool:
    """By the bits, since to a thread that flushes subnormals they all equal 0."""
    negative, magnitude = divmod(format.bits(value), 1 << format.width - 1)
    return not negative if magnitude else parameter.domain == "at least 0"


def check_parameters(parameters: Sequence[Parameter], values: Sequence[float], format: Format) -> None:
    """Each value must lie in its domain once it is rounded to the compute type."""
    zero, infinite = _rounding_limits(format)
    for parameter, value in zip(parameters, values, strict=True):
        if not abs(value) < infinite and value != parameter.default:
            need = "finite"
        elif parameter.domain != "finite" and value <= zero and not _is_tiny_and_allowed(parameter, value, format):
            need = parameter.domain
        elif parameter.at_least:
            floor = values[[other.name for other in parameters].index(parameter.at_least)]
            if value >= floor or format.round(value) == format.round(floor):
                continue
            need = f"at least {parameter.at_least} ({floor!r})"
        else:
            continue
        raise ValueError(f"{parameter.name} is {value!r}; it must be {need} when rounded to {format.name}")
