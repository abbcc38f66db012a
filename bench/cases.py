"""What races what, on which input. Each public function builds the case for one row of a table."""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

import actfuse as af
from actfuse import reference
from actfuse._catalogue import ACTIVATIONS
from actfuse._timing import Call, Stopwatch, wall_clock
from bench import peers
from bench.peers import Array, Contestant
from bench.results import ACTFUSE, BASELINE, NUMPY_COPY, TORCH_COPY

Shape = int | tuple[int, ...]

# Errors are measured on this many elements at the start of each result.
SAMPLE = 2**16
_DOMAINS: Mapping[str, Callable[[Array], Array]] = {
    "logit": lambda x: 1 / (1 + np.exp(-x)),
    "softplus_inverse": np.abs,
    "log1mexp": lambda x: -np.abs(x),
}


@dataclass(frozen=True)
class Case:
    contestants: Mapping[str, Contestant]
    exact: Array | None = None
    """The first elements of the right result, in C order and float64."""
    floor: Array | float = 0.0
    stopwatch: Stopwatch = wall_clock


def aligned(values: Array, dtype: str = "float32", *, modulus: int = 64, remainder: int = 0) -> Array:
    """A copy for all contestants to read. By default it starts on a cache line, as PyTorch and XLA would place it."""
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  (teaches NumPy the name)
    size = values.size * np.dtype(dtype).itemsize
    memory = np.empty(size + modulus, np.uint8)
    copy = memory[(remainder - memory.ctypes.data) % modulus :][:size].view(dtype).reshape(values.shape)
    copy[...] = values
    return copy


def apart_from(x: Array) -> Array:
    """An output whose addresses do not end like the input's. If they do, a copy can take 1.4 times as long on Zen 4."""
    return aligned(x, modulus=2**16, remainder=x.ctypes.data + 2**15 + 2**11)


@cache
def normal(shape: Shape, dtype: str = "float32", seed: int = 0) -> Array:
    return aligned(3 * np.random.default_rng(seed).standard_normal(shape), dtype)


def _sample(x: Array) -> Array:
    return x.flat[:SAMPLE].astype(np.float64)


def _required(name: str) -> dict[str, float]:
    return {p.name: p.example for p in ACTIVATIONS[name].formula.parameters if p.default is None}


def _ours(name: str, *operands: Array, **keywords: Any) -> Contestant:
    entry = ACTIVATIONS[name]
    return Contestant(partial(entry.function, *operands, **entry.options, **_required(name), **keywords))


def _exact(name: str, x: Array, order: int = 0) -> Array:
    entry = ACTIVATIONS[name]
    function = getattr(reference, entry.function.__name__)
    return np.asarray(function(x, order=order, **entry.options, **_required(name)))


def _root_floor(name: str, x: Array, order: int) -> Array:
    """The accuracy promise's floor: 0.25 within 1 of a change of sign."""
    below = x - 1 if order else np.maximum(x - 1, np.finfo(np.float64).tiny)
    return np.where(_exact(name, below, order) * _exact(name, x + 1, order) < 0, 0.25, 0.0)


def _copies(x: Array) -> dict[str, Contestant]:
    """The limit is the faster of these: only PyTorch's uses threads."""
    return {NUMPY_COPY: Contestant(x.copy), TORCH_COPY: Contestant(peers.to_tensor(x).clone)}


def forward(name: str, size: int, dtype: str = "float32", among: Iterable[str] = peers.PEERS) -> Case:
    x = normal(size, dtype)
    if name in _DOMAINS:
        x = aligned(_DOMAINS[name](x), dtype)
    others = peers.contestants(name, x, among, **_required(name))
    floor = _root_floor(name, _sample(x), 0) if name == "softplus_inverse" else 0.0
    return Case({ACTFUSE: _ours(name, x), **others, **_copies(x)}, _exact(name, _sample(x)), floor)


def backward(name: str, size: int) -> Case:
    entry, x, dy = ACTIVATIONS[name], normal(size), normal(size, seed=1)
    contestants = {
        ACTFUSE: Contestant(partial(entry.function.backward, dy, x, **entry.options)),
        peers.TORCH: peers.torch_backward(name, dy, x),
    }
    x, dy = _sample(x), _sample(dy)
    return Case(contestants, dy * _exact(name, x, 1), abs(dy) * _root_floor(name, x, 1))


def scaling(name: str, size: int) -> Case:
    call = _ours(name, normal(size)).call

    def on(threads: int) -> object:
        af.set_num_threads(threads)
        return call()

    counts = {ACTFUSE: peers.thread_count(), BASELINE: 1}
    return Case({who: Contestant(partial(on, threads)) for who, threads in counts.items()})


def into_out(name: str, size: int) -> Case:
    """At this size NumPy's copy is worth sharing among threads too."""
    x, threads = normal(size), peers.thread_count()
    out, pool = apart_from(x), ThreadPoolExecutor(threads)
    parts = np.array_split(out, threads), np.array_split(x, threads)
    copy = Contestant(lambda: list(pool.map(np.copyto, *parts)))
    torch_copy = Contestant(partial(peers.to_tensor(out).copy_, peers.to_tensor(x)))
    return Case({ACTFUSE: _ours(name, x, out=out), NUMPY_COPY: copy, TORCH_COPY: torch_copy})


def layout(name: str, shape: Shape, view: Callable[[Array], Array] = np.asarray, bias_shape: Shape = ()) -> Case:
    x = view(normal(shape))
    keywords = {"bias": normal(bias_shape, seed=1)} if bias_shape else {}
    return Case({ACTFUSE: _ours(name, x, **keywords), BASELINE: _ours(name, aligned(x))})


def crossing(name: str, shape: Shape) -> Case:
    x, out = normal(shape).T, aligned(np.zeros(shape[::-1], np.float32))
    return Case({ACTFUSE: _ours(name, x, out=out), BASELINE: _ours(name, aligned(x), out=out)})


def summed(name: str, shape: Shape, bias_shape: Shape) -> Case:
    entry, x, dy = ACTIVATIONS[name], normal(shape), normal(shape, seed=1)
    backward = partial(entry.function.backward, dy, x, **entry.options)
    return Case(
        {ACTFUSE: Contestant(partial(backward, bias=normal(bias_shape, seed=2))), BASELINE: Contestant(backward)}
    )


def odd_values(name: str, size: int, factor: float) -> Case:
    x = normal(size)
    return Case({ACTFUSE: _ours(name, aligned(x.astype(np.float64) * factor)), BASELINE: _ours(name, x)})


def start_up(name: str) -> Case:
    """Each call is a fresh interpreter, which times the statement itself to leave its own start out."""

    def run(statement: str) -> float:
        clock = "time.perf_counter()"
        program = f"import time; start = {clock}; {statement}; print({clock} - start)"
        return float(subprocess.check_output([sys.executable, "-c", program]))

    def as_reported(call: Call, count: int) -> float:
        return float(np.sum([call() for _ in range(count)]))

    first_result = f"import numpy, actfuse; actfuse.{name}(numpy.ones(16, 'float32'))"
    statements = {ACTFUSE: first_result, BASELINE: "import numba"}
    return Case({who: Contestant(partial(run, s)) for who, s in statements.items()}, stopwatch=as_reported)


def _torch_layers(layer: Callable[..., Any], operands: list[Array], dy: Array | None) -> dict[str, Contestant]:
    """Eager and compiled; with `dy`, the backward pass alone, on all that the forward pass saved."""
    import torch

    def prepare(function: Callable[..., Any]) -> Contestant:
        tensors = [peers.to_tensor(operand).requires_grad_(dy is not None) for operand in operands]
        if dy is None:
            return Contestant(partial(function, *tensors), peers.from_tensor)
        call = partial(torch.autograd.grad, function(*tensors), tensors, peers.to_tensor(dy), retain_graph=True)
        return Contestant(call, lambda gradients: peers.from_tensor(gradients[0]))

    return {peers.TORCH: prepare(layer), peers.COMPILED: prepare(peers.compiled(layer))}


def fused(name: str, shape: tuple[int, int], backward: bool) -> Case:
    """swiglu or bias+gelu. The error of a backward pass is that of its first gradient."""
    from torch.nn import functional as F

    x, dy = normal(shape), normal(shape, seed=2) if backward else None
    layer: Callable[..., Any]
    if name == "swiglu":
        other = normal(shape, seed=1)
        function, operands, keywords = af.swiglu, [x, other], {}
        layer, activation, argument, factor = lambda g, u: F.silu(g) * u, "silu", _sample(x), _sample(other)
    else:
        other = normal(shape[-1], seed=1)
        function, operands, keywords = af.gelu, [x], {"bias": other}
        layer, activation, argument, factor = (
            lambda x, b: F.gelu(x + b),
            "gelu",
            _sample(x + other),
            np.ones(1),
        )
    theirs = _torch_layers(layer, [x, other], dy)
    if dy is None:
        ours = Contestant(partial(function, *operands, **keywords))
        return Case({ACTFUSE: ours, **theirs, **_copies(x)}, factor * _exact(activation, argument))
    ours = Contestant(partial(function.backward, dy, *operands, **keywords), lambda gradients: gradients[0])
    factor = factor * _sample(dy)
    floor = abs(factor) * _root_floor(activation, argument, 1)
    return Case({ACTFUSE: ours, **theirs}, factor * _exact(activation, argument, 1), floor)


def packed(name: str, shape: tuple[int, int]) -> Case:
    function, halves = getattr(af, name), af.split_gate(normal(shape), layout="gate_first")
    operands = {ACTFUSE: halves, BASELINE: [aligned(half) for half in halves]}
    return Case({who: Contestant(partial(function, *pair)) for who, pair in operands.items()})


def streamed(name: str, size: int, *, backward: bool, gap: int = 0, width: int | None = None) -> Case:
    """A gated unit with `out=`. Its arrays lie `gap` bytes apart in a page, and may be halves of `width`-wide rows."""
    function = getattr(af, name).backward if backward else getattr(af, name)

    def contestant(gap: int, width: int | None) -> Contestant:
        places = itertools.count(16, gap)  # malloc starts a large block 16 bytes into a page

        def new(size: int, seed: int) -> Array:
            return aligned(normal(size, seed=seed), modulus=4096, remainder=next(places))

        def one(seed: int) -> Array:
            return new(size, seed).reshape(-1, width // 2) if width else new(size, seed)

        def pair() -> tuple[Array, ...]:
            if width:
                return af.split_gate(new(2 * size, 0).reshape(-1, width), layout="gate_first")
            return one(0), one(1)

        operands = (one(2), *pair()) if backward else pair()
        return Contestant(partial(function, *operands, out=pair() if backward else one(2)))

    return Case({ACTFUSE: contestant(gap, width), BASELINE: contestant(768, None)})


def rows(name: str, shape: Shape, axis: int, dtype: str = "float32", among: Iterable[str] = peers.PEERS) -> Case:
    x = normal(shape, dtype)
    ours = Contestant(partial(getattr(af, name), x, axis=axis))
    exact = getattr(reference, name)(x.astype(np.float64), axis=axis)
    return Case({ACTFUSE: ours, **peers.contestants(name, x, among, axis=axis), **_copies(x)}, _sample(exact))


def row_gradient(name: str, dy: Array, x: Array, axis: int) -> tuple[Array, Array]:
    """Of softmax or log_softmax: a sample, and its terms' summed magnitudes, which its error is judged against."""
    shares, dy = reference.softmax(x.astype(np.float64), axis=axis), dy.astype(np.float64)
    own = shares * dy if name == "softmax" else dy
    gradient = own - shares * own.sum(axis, keepdims=True)
    return _sample(gradient), _sample(abs(own) + shares * abs(own).sum(axis, keepdims=True))
