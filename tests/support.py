"""Inputs and assertions that many tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

ROOT = Path(__file__).parents[1]
DTYPES = ("float16", "bfloat16", "float32", "float64")
WIDE_DTYPES = ("float32", "float64")


def normal(shape, dtype="float32", seed=0, scale=3):
    return np.asarray(np.random.default_rng(seed).normal(0, scale, shape)).astype(dtype)


def random_bits(count, dtype, seed=0):
    """Floats that are spread evenly over the bit patterns."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 3, 6, info.max, np.inf, np.nan]
    values = np.array(sizes, dtype)
    return np.concatenate([values, -values])


def nans(dtype):
    """Of both signs: the quiet ones, then the signalling ones."""
    values = np.array([np.nan, -np.nan, np.inf, -np.inf], dtype)
    values[2:].view(f"u{values.itemsize}")[:] += 1
    return values


def mixed_values(count, dtype, seed=0):
    """Ordinary values, far tails, any bit pattern and the special values, shuffled."""
    parts = [normal(count // 2, dtype, seed), normal(count // 4, dtype, seed, scale=100)]
    values = np.concatenate([*parts, random_bits(count // 4, dtype, seed), special_values(dtype)])
    return np.random.default_rng(seed).permutation(values)


def canonical_bits(array):
    """The bit patterns, with every NaN made the same."""
    array = np.asarray(array)
    array = array.astype(array.dtype.newbyteorder("="))
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(array), 1 << 15 | 1, array.view(f"u{array.itemsize}")), np.isnan(array)


def assert_same_bits(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype.name, got.shape) == (expected.dtype.name, expected.shape)
    for mine, theirs in zip(canonical_bits(got), canonical_bits(expected), strict=True):
        np.testing.assert_array_equal(mine, theirs)


def on(backend, function, *arrays, **keywords):
    """Call `function` on a back end, with NumPy arrays in and out."""
    values = [*arrays, *keywords.values()]
    moved = iter(backend.put(*(value for value in values if isinstance(value, np.ndarray))))
    values = [next(moved) if isinstance(value, np.ndarray) else value for value in values]
    result = function(*values[: len(arrays)], **dict(zip(keywords, values[len(arrays) :], strict=True)))
    if isinstance(result, tuple):
        return tuple(None if part is None else backend.get(part) for part in result)
    return backend.get(result)


shapes = st.lists(st.sampled_from([1, 2, 3, 7, 16, 33, 70, 300]), max_size=4).map(tuple)
shapes = shapes.filter(lambda shape: np.prod(shape) <= 40_000)


@st.composite
def views(draw, shape, dtype):
    """An array of this shape whose axes are permuted, stepped, reversed, padded and offset in memory."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, 3, -1, -2])) for _ in shape]
    pads = [draw(st.sampled_from([0, 0, 1, 5])) for _ in shape]
    stored = [shape[axis] * abs(steps[axis]) + pads[axis] for axis in order]
    offset = draw(st.integers(0, 9))
    memory = normal(int(np.prod(stored)) + offset, dtype, seed=draw(st.integers(0, 99)), scale=8)
    whole = memory[offset:].reshape(stored).transpose(np.argsort(order))
    return whole[(..., *(slice(None, None, step) for step in steps))][(..., *map(slice, shape))]


@st.composite
def broadcastable(draw, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([length, length, 1])) for length in kept)


def run_python(code, **environment):
    """Run a script in a new interpreter, and give what it printed. It must exit cleanly and in silence."""
    path = os.pathsep.join(str(ROOT / folder) for folder in ("kernels", "python", "."))
    finished = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr
    return finished.stdout.strip()
