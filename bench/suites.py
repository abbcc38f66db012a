"""The table of suites: their functions, variants, environment and targets."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from actfuse._catalogue import ACTIVATIONS, THE_NINE
from actfuse_kernels.cpu import host
from bench import cases, sass, tensors
from bench.peers import COMPILED, NUMPY, TORCH
from bench.results import BASELINE, Measurement, Ratio, Row, copies, cost, saved_memory, speed_over, speed_up, time_over
from bench.targets import Target

Variants = Mapping[str, Callable[[str], cases.Case | dict[str, Measurement]]]
"""Each gives a function's race, or its measurements if there is nothing to time."""

# glibc then never returns memory to the system, so nobody's result lands on fresh pages.
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_ARENA_MAX": "1"}
# PyTorch hands some functions to oneDNN and MKL, which choose their instructions for themselves.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
PIECEWISE = (
    *("relu", "relu6", "relu_squared", "leaky_relu", "hard_sigmoid", "hard_swish", "hard_tanh"),
    *("hard_shrink", "soft_shrink", "threshold"),
)
CORE = ("softplus", "log_sigmoid", "sigmoid", "silu", "tanh", "elu", *PIECEWISE)
THREADS = (1, 2)
ODD_FACTORS = {"subnormal": 1e-40, "tiny": 1e-25, "NaN": np.nan, "large": 1e11, "huge": 1e30, "wide": 10}
STREAMED_CASES = {
    "whole pages apart": {},
    "16 bytes more": {"gap": 16},
    "halves of 1,536-wide rows": {"width": 1536},
    "halves of 2,048-wide rows": {"width": 2048},
}


@dataclass(frozen=True)
class Suite:
    title: str
    functions: Sequence[str]
    variants: Variants
    targets: Sequence[Target]
    note: str = ""
    ratios: Mapping[str, Ratio] = field(default_factory=lambda: {"speed-up": speed_up, "÷ copy": copies})
    """The columns after the times; the first is the one that is plotted, and that ranks a race's runs."""
    baseline: str = BASELINE
    environment: Mapping[str, str] = field(default_factory=NO_PAGE_FAULTS.copy)
    runs_on: Callable[[int], bool] = lambda threads: True
    plotted: bool = False

    @property
    def first_ratio(self) -> Ratio:
        return next(iter(self.ratios.values()))


def _sizes(build: Callable[..., cases.Case], **keywords: object) -> Variants:
    return {f"2^{power}": partial(build, size=2**power, **keywords) for power in (16, 20)}


def _on_intel() -> bool:
    return host().is_x86 and not host().is_amd


def _on_zen4(suite: Suite) -> Suite:
    return replace(suite, title=f"{suite.title}, on Zen 4", runs_on=lambda threads: host().cpu == "znver4")


def _without_avx512(suite: Suite) -> Suite:
    title = f"{suite.title}, on a processor without AVX-512"
    return replace(suite, title=title, runs_on=lambda threads: host().register_bits == 256)


def _only(*variants: str) -> Callable[[Row], bool]:
    return lambda row: row.variant in variants


def _against_torch(title: str, variants: Variants, note: str = "") -> Suite:
    target = Target("Speed-up over PyTorch, geometric mean", speed_up, at_least=1.5, mean=True)
    return Suite(title, THE_NINE, variants, [target], note)


def _forward_in(dtype: str, note: str = "") -> Suite:
    return _against_torch(f"The nine, {dtype} forward", _sizes(cases.forward, dtype=dtype, among=[TORCH]), note)


def _row_functions(title: str, names: Sequence[str], build: Callable[..., cases.Case], note: str = "") -> Suite:
    variants = {
        f"{dtype}, {shape}, axis {axis}": partial(build, shape=shape, axis=axis, dtype=dtype)
        for dtype in ("float32", "bfloat16")
        for shape, axis in (((1024, 1024), 1), ((8, 128256), 1), ((128, 4096), 0))
    }
    return Suite(title, names, variants, [], note, runs_on=lambda threads: threads == 1)


def _fused(title: str, note: str, environment: Mapping[str, str], eager: float, compiled: float) -> Suite:
    build = partial(cases.fused, shape=(2048, 4096))
    return Suite(
        title,
        ("swiglu", "bias+gelu"),
        {"forward": partial(build, backward=False), "backward": partial(build, backward=True)},
        [
            Target("Speed-up over PyTorch eager", speed_over(TORCH), at_least=eager),
            Target("Speed-up over torch.compile", speed_over(COMPILED), at_least=compiled),
        ],
        f"float32, (2048, 4096). {note}",
        {"over eager": speed_over(TORCH), "over compiled": speed_over(COMPILED), "÷ copy": copies},
        environment=environment,
    )


_NINE = Suite(
    "The nine, float32 forward",
    THE_NINE,
    _sizes(cases.forward),
    [
        Target("Speed-up over the fastest peer, geometric mean", speed_up, at_least=3, mean=True),
        Target("Each but tanh", speed_up, at_least=1.25, covers=lambda row: row.function != "tanh"),
        Target("tanh", speed_up, at_least=1.1, covers=lambda row: row.function == "tanh"),
    ],
    plotted=True,
)

_CATALOGUE = Suite(
    "The rest of the catalogue, float32 forward",
    [name for name in ACTIVATIONS if name not in THE_NINE],
    _sizes(cases.forward),
    [
        Target(
            "Speed-up over the fastest peer, unless within 1.2× of a copy",
            speed_up,
            at_least=1,
            # A row that meets both conditions stays in, so that there is a figure to show.
            covers=lambda row: (copies(row) or np.inf) > 1.2 or (speed_up(row) or 0) >= 1,
        )
    ],
    "Where a peer has no such function, it runs the usual expression. The inverse functions get the "
    "normal inputs mapped into their domain.",
    plotted=True,
)

_LARGE = Suite(
    "Arrays beyond the cache, float32 with out=",
    CORE,
    {"2^25": partial(cases.into_out, size=2**25)},
    [Target("Time against a copy", copies, at_most=1.25)],
    "Except on Skylake, actfuse's stores bypass the cache at this size. Where the copies' stores do not, it can "
    "beat them.",
)

_STREAMED = Suite(
    "Gated units beyond the cache, float32 with out=",
    ("swiglu", "geglu"),
    {
        f"{direction}, {case}": partial(cases.streamed, size=3 << 22, backward=direction == "backward", **options)
        for direction in ("forward", "backward")
        for case, options in STREAMED_CASES.items()
    },
    [],
    "3 × 2^22 elements. Large arrays usually lie whole pages apart, or 16 bytes more if they come from the heap. "
    "Each case is held against contiguous arrays that start 768 bytes apart in a page.",
    {"÷ staggered": cost},
    baseline="staggered",
)

_VALUES = Suite(
    "Odd values, float32",
    THE_NINE,
    {variant: partial(cases.odd_values, size=2**16, factor=factor) for variant, factor in ODD_FACTORS.items()},
    [Target("Subnormal, NaN, huge (on AMD)", cost, at_most=2.5, covers=lambda row: row.variant != "wide")],
    "2^16 elements: the usual input times 1e-40, 1e-25, NaN, 1e11, 1e30 and 10. Tiny values have subnormal "
    "squares, and the wide input reaches into the tails.",
    {"÷ ordinary": cost},
    baseline="ordinary values",
    runs_on=lambda threads: threads == 1,
)

_SOFTMAX = Suite(
    "Softmax, float32",
    ("softmax",),
    {
        f"{shape}, axis {axis}": partial(cases.rows, shape=shape, axis=axis)
        for axis in (1, 0)
        for shape in ((4096, 128), (2048, 2048), (8, 128256), *[(65536, 3), (16384, 16)] * axis)
    },
    [
        Target("Speed-up over the fastest peer", speed_up, at_least=1),
        Target("Speed-up over SciPy", speed_over(NUMPY), at_least=3),
    ],
)

_MEDIAN_RUN = "The published figures are the median of five runs, ranked by their lowest mean: {}."
"""The range changes when a suite is retimed."""

SUITES = {
    "nine": _NINE,
    "nine-zen4": replace(_on_zen4(_NINE), note=_MEDIAN_RUN.format("2.84 to 2.87")),
    "nine-no-avx512": replace(
        _without_avx512(_NINE),
        note="No library is restricted here, unlike in `avx2`, so this suite runs only on such a processor. "
        + _MEDIAN_RUN.format("2.90 to 2.99"),
    ),
    "nine-intel": replace(_NINE, title="The nine, float32 forward, on Intel", runs_on=lambda threads: _on_intel()),
    "float64": _forward_in("float64", "Errors here are distances from a float64 reference, which errs too."),
    "float16": _forward_in("float16"),
    "bfloat16": _forward_in("bfloat16"),
    "backward": _against_torch(
        "The nine, float32 backward",
        _sizes(cases.backward),
        "PyTorch's backward operator is called without autograd. For sigmoid and tanh it reads the saved "
        "output, which costs no exponential and loses the tails; actfuse starts from the input.",
    ),
    "catalogue": _CATALOGUE,
    "catalogue-no-avx512": _without_avx512(_CATALOGUE),
    "threads": Suite(
        "Thread scaling, float32",
        THE_NINE,
        _sizes(cases.scaling),
        [Target("Gain over one thread at 2^20", speed_over(BASELINE), at_least=1.5, covers=_only("2^20"))],
        ratios={"gain": speed_over(BASELINE)},
        baseline="on one thread",
        runs_on=lambda threads: threads > 1,
    ),
    "large": replace(  # the addition is about the published figures, so it goes when they are retimed
        _LARGE,
        note=f"{_LARGE.note} For these figures the allocator placed `out`; a new run keeps it apart from the input.",
    ),
    "large-zen4": _on_zen4(_LARGE),
    "streamed": _STREAMED,
    "streamed-zen4": _on_zen4(_STREAMED),
    "layouts": Suite(
        "Layouts, float32",
        ("sigmoid", "silu", "gelu"),
        {
            "transposed": partial(cases.layout, shape=(1024, 1024), view=np.transpose),
            "left half": partial(cases.layout, shape=(512, 4096), view=lambda x: x[:, :2048]),
            "every second": partial(cases.layout, shape=2**21, view=lambda x: x[::2]),
            "narrow with bias": partial(cases.layout, shape=(2**18, 3), bias_shape=(3,)),
            "short rows with gaps": partial(cases.layout, shape=(8192, 256), view=lambda x: x[:, :128]),
            "768 with bias": partial(cases.layout, shape=(1365, 768), bias_shape=(768,)),
            "small matrices with bias": partial(cases.layout, shape=(2**16, 4, 4), bias_shape=(4, 1)),
            "crossing": partial(cases.crossing, shape=(1024, 1024)),
            "backward, bias by column": partial(cases.summed, shape=(1365, 768), bias_shape=(768,)),
            "backward, bias by row": partial(cases.summed, shape=(1365, 768), bias_shape=(1365, 1)),
        },
        [
            Target("Transposed, and the left half", cost, at_most=1.3, covers=_only("transposed", "left half")),
            Target("Every second element", cost, at_most=3, covers=_only("every second")),
            Target("Narrow rows with a bias", cost, at_most=3, covers=_only("narrow with bias")),
        ],
        "2^20 elements: a square transposed, the left half of 4,096-wide rows, and every second element. The "
        "narrow rows are (2^18, 3), and the short ones are the left half of 256. The small matrices are 4 × 4, with a "
        "bias for each of their four rows. Crossing is the transposed square with a C-ordered `out=`. The backward "
        "passes also sum the bias's gradient, over 768-wide rows. Each is held against the same pass on as many "
        "contiguous elements with no bias.",
        {"÷ contiguous": cost},
        baseline="contiguous",
    ),
    "values": _VALUES,
    "values-intel": replace(
        _VALUES,
        title="Odd values, float32, on Intel",
        targets=[],
        runs_on=lambda threads: threads == 1 and _on_intel(),
    ),
    "call": Suite(
        "The cost of a call",
        ("silu",),
        {"16 elements": partial(cases.forward, size=16, among=[TORCH])},
        [Target("Time against PyTorch", time_over(TORCH), at_most=1.2)],
        ratios={"÷ PyTorch": time_over(TORCH)},
    ),
    "import": Suite(
        "Import and first result",
        ("silu",),
        {"fresh process": cases.start_up},
        [Target("Time against importing Numba", cost, at_most=4)],
        ratios={"÷ import numba": cost},
        baseline="import numba",
        runs_on=lambda threads: threads == 1,
    ),
    "avx2": Suite(
        "The nine, float32 forward, both sides restricted to AVX2",
        THE_NINE,
        _sizes(cases.forward, among=[TORCH]),
        [Target("Speed-up over PyTorch, geometric mean", speed_up, at_least=1.5, mean=True)],
        environment=NO_PAGE_FAULTS | AVX2_ONLY,
        runs_on=lambda threads: platform.machine() in ("x86_64", "AMD64"),
    ),
    "fused": _fused(
        "Fused layers, default allocators",
        "NumPy asks for huge pages and PyTorch does not, so much of this gain is in page faults and is not "
        "due to the kernels: the next suite takes it away.",
        {},
        eager=2,
        compiled=1.3,
    ),
    "fused-huge-pages": _fused(
        "Fused layers, huge pages for all",
        "With `THP_MEM_ALLOC_ENABLE=1`, PyTorch gets huge pages too.",
        {"THP_MEM_ALLOC_ENABLE": "1"},
        eager=1.4,
        compiled=1,
    ),
    "packed": Suite(
        "The halves of a packed array, float32",
        ("swiglu",),
        {"(2048, 8192)": partial(cases.packed, shape=(2048, 8192))},
        [Target("Time against separate arrays", cost, at_most=1.2)],
        ratios={"÷ separate": cost},
        baseline="separate arrays",
    ),
    "softmax": _SOFTMAX,
    "softmax-no-avx512": _without_avx512(_SOFTMAX),
    "rows": _row_functions(
        "Row functions, forward", ("softmax", "log_softmax", "logsumexp"), partial(cases.rows, among=[TORCH])
    ),
    "row-lengths": Suite(
        "Row functions by the length of a row, float32 forward",
        ("softmax", "log_softmax"),
        {
            f"rows of {length:,}": partial(cases.rows, shape=(2**18 // length, length), axis=1)
            for length in (8, 32, 40, 49, 77, 197, 1000, 32000)
        },
        [],
        "About 2^18 elements, along the last axis. log_softmax sums the smaller entries apart from the largest, which "
        "keeps that entry's result accurate and costs about a tenth of its time.",
        runs_on=lambda threads: threads == 1,
    ),
    "middle-axis": Suite(
        "Row functions along the middle axis, float32 forward",
        ("softmax", "log_softmax"),
        {
            str(shape): partial(cases.rows, shape=shape, axis=1)
            for shape in ((43690, 3, 2), (16384, 4, 4), (4096, 4, 16), (1024, 16, 16), (512, 4, 128), (1, 65536, 4))
        },
        [],
        runs_on=lambda threads: threads == 1,
    ),
    "few-rows": Suite(
        "Row functions on a few long rows, float32 forward",
        ("softmax", "log_softmax", "logsumexp"),
        {
            f"{shape}, axis {axis}": partial(cases.rows, shape=shape, axis=axis, among=[TORCH])
            for shape, axis in (((1, 128256), 1), ((1, 1048576), 1), ((16384, 64), 0))
        },
        [],
        "Threads share these rows in parts.",
    ),
    "rows-autograd": _row_functions(
        "Row functions through tensors and autograd, forward + backward",
        ("softmax", "log_softmax"),
        tensors.both_row_passes,
        "PyTorch's backward pass reads the saved output, and so finds no maximum or sum of exponentials again; actfuse "
        "starts from the input. A gradient's error is in ULP of its terms' summed magnitudes. logsumexp has no race, "
        "since PyTorch's bfloat16 gradient lies over 1% from the reference, which the benchmark refuses.",
    ),
    "sass": Suite(
        "GPU instructions an element, forward on sm_90",
        THE_NINE,
        {dtype: partial(sass.count, dtype=dtype) for dtype in ("float32", "float16", "bfloat16")},
        [Target("Instructions against the budget", sass.over_budget, at_most=1)],
        "Counted in the compiled contiguous kernel, on the path that ordinary values take, with indexing, loads and "
        "stores included. Nothing is run. The budget is an estimate of where an H100 stops being bound by memory: 85 "
        "for float32 and 42 for the 16-bit types, where both forms of gelu are allowed 55. "
        "This suite needs CuPy and nvdisasm, which `make test-cuda` installs.",
        {"instructions": sass.instructions, "÷ budget": sass.over_budget},
        runs_on=lambda threads: threads == 1 and sass.available(),
    ),
    "tensors": _against_torch(
        "The nine through tensors and autograd, float32 forward + backward",
        {"2^20": partial(tensors.both_passes, size=2**20)},
        "Each contestant is called on a tensor that requires grad, and then `torch.autograd.grad` is.",
    ),
    "after-product": Suite(
        "Straight after a matrix product, float32 forward",
        ("silu", "gelu", "tanh"),
        {
            f"{kind}, ({rows}, 1024)": partial(tensors.after_product, rows=rows, in_pytorch=kind == "tensor")
            for kind, rows in (("tensor", 256), ("tensor", 1024), ("array", 1024))
        },
        [],
        "As in a model. Only the activation is timed. PyTorch multiplies the tensors, and NumPy the arrays, which race "
        "no peer: compare their times on one thread and on two.",
    ),
    "tensor-call": Suite(
        "The cost of a call on a tensor",
        ("silu",),
        {"no gradient": partial(tensors.forward, size=16), "forward + backward": partial(tensors.both_passes, size=16)},
        [],
        "16 elements, so the difference between two times is what a call adds at any size.",
        {"÷ PyTorch": time_over(TORCH)},
        baseline="actfuse on an array",
        runs_on=lambda threads: threads == 1,
    ),
    "models": Suite(
        "Whole models after `patch`, float32",
        ("distilgpt2", "small Llama"),
        {
            "forward": partial(tensors.whole_model, training=False),
            "forward + backward": partial(tensors.whole_model, training=True),
        },
        [],
        f"One sequence of {tensors.TOKENS} tokens, with dropout off. The Llama has random weights, 4 layers of width "
        "512 and 1,408, and 8,000 words. What a model keeps is all that autograd saves for the backward pass, "
        "other than the weights. Matrix products take most of the time, and are the same on both sides.",
        {"speed-up": speed_up, "memory kept ÷ PyTorch's": saved_memory},
    ),
}
