"""The pieces of CUDA C that all kernels are put together from."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

from ..graph import Format, Program, Value
from .arithmetic import braced, indent, instructions
from .driver import KERNEL_NAME
from .geometry import THREADS, Argument, Shape, index_bits

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TYPES = {
    "bool": "boolean",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
    **{f"int{bits}": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}": f"unsigned {name}" for bits, name in _INTEGERS.items()},
}

_BYTES_IN_FLIGHT = 32
"""What each thread should ask for before it waits, to keep the memory busy."""
_COMPUTE_BOUND_FROM = 100
"""A formula of this many steps takes longer than its loads, however few are in flight."""

TAKE_SEAT = [
    "constexpr int KEPT = decltype(geometry.kept)::width;",
    "const Place home = geometry.kept.from(origin(), geometry.teams.team());",
    "const Index first = geometry.teams.first(), stride = geometry.teams.stride();",
]
"""The start of a kernel that reduces."""

Reserve = Callable[[int], int]
"""Sets aside so many bytes of scratch memory, and gives their slot."""


class Pass(NamedTuple):
    """One launch of one kernel, with THREADS threads a block."""

    source: str
    grid: tuple[int, ...]
    slots: tuple[int, ...]
    """Which of the launch's arguments it is passed. `words` follow them, as one struct."""
    words: list[int]


class Port(NamedTuple):
    """All that a kernel's text knows of an argument."""

    name: str
    dtype: str
    access: str
    array: int
    """Its number among the kernel's arrays."""

    @property
    def in_memory(self) -> bool:
        return self.access != "BY_VALUE"

    @property
    def form(self) -> str:
        return f"{_TYPES[self.dtype]}, {self.access}"

    @property
    def value(self) -> str:
        """One lane of the k-th pack, in the compute type."""
        return f"{self.name}_packs[k][lane]" if self.in_memory else self.name

    def located(self, place: str) -> str:
        return f"{self.name} + {place}.offsets[{self.array}], geometry.steps[{self.array}], {place}.count"


class Frame(NamedTuple):
    """All that a kernel's text depends on, apart from its formulas and its walks."""

    format: Format
    index_bits: int
    lanes: int
    packs: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def of(
        cls,
        format: Format,
        steps: int,
        shape: Shape,
        lanes: int,
        inputs: Sequence[Argument],
        outputs: Sequence[Argument],
    ) -> "Frame":
        ports: list[Port] = []
        for letter, arguments in (("x", inputs), ("y", outputs)):
            for index, argument in enumerate(arguments):
                arrays = sum(port.in_memory for port in ports)
                ports.append(Port(f"{letter}{index}", argument.dtype, argument.access(lanes), arrays))
        loaded = sum(argument.size * lanes for argument in inputs if argument.access(lanes) != "REPEATED")
        packs = max(1, min(4, 16 // lanes, _BYTES_IN_FLIGHT // max(1, loaded))) if steps < _COMPUTE_BOUND_FROM else 1
        return cls(format, index_bits(shape), lanes, packs, tuple(ports[: len(inputs)]), tuple(ports[len(inputs) :]))

    def source(
        self,
        formulas: Iterable[str],
        fields: Iterable[str],
        body: Iterable[str],
        *,
        reduces: bool = False,
        more: Iterable[str] = (),
    ) -> str:
        """A whole translation unit. It includes nothing, since CuPy's cache would not notice a changed file."""
        declared = [
            *(f"const char* {port.name}" if port.in_memory else f"Real {port.name}" for port in self.inputs),
            *(f"char* {port.name}" for port in self.outputs),
            *more,
        ]
        arrays = sum(port.in_memory for port in (*self.inputs, *self.outputs))
        settings = [
            "#define DEVICE __device__ __forceinline__",
            '#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)',
            '#define ROLLED _Pragma("unroll 1")',
            f"#define REAL_BITS {self.format.width}",
            "typedef unsigned long long Word;",
            f"typedef {'unsigned' if self.index_bits == 32 else 'Word'} Index;",
            f"constexpr int THREADS = {THREADS}, LANES = {self.lanes}, PACKS = {self.packs}, ARRAYS = {arrays};",
        ]
        kernel = [
            "struct Geometry {",
            *indent(["long long steps[ARRAYS];  // along a pack", *fields]),
            "};",
            "",
            # Unless it is told that one block is enough, the assembler may spill registers to fit in more.
            f'extern "C" __global__ void __launch_bounds__(THREADS, 1) {KERNEL_NAME}(',
            f"    {', '.join(declared)}, const Geometry geometry) {{",
            *indent(body),
            "}",
        ]
        pieces = [
            "\n".join(settings),
            instructions(self.format),
            *map(_header, ["evaluate", "convert", "memory", "walk", *["team"] * reduces]),
            *formulas,
            "\n".join(kernel),
        ]
        return "\n\n".join(pieces) + "\n"


def load(place: str, inputs: Iterable[Port]) -> list[str]:
    """Load PACKS packs, the k-th from `place`. All loads come first: they overlap, and an output may be an input."""
    arrays = [port for port in inputs if port.in_memory]
    return [
        "Place places[PACKS];",
        *(f"Pack<{_TYPES[port.dtype]}> {port.name}_packs[PACKS];" for port in arrays),
        "EACH(k, PACKS) {",
        f"  const Place& place = places[k] = {place};",
        *(f"  {port.name}_packs[k] = load<{port.form}>({port.located('place')});" for port in arrays),
        "}",
    ]


def compute(formula: str, values: Iterable[str], use: Iterable[str]) -> list[str]:
    """For each loaded pack, compute `out` from each lane's `values`, and `use` it."""
    return [
        "EACH(k, PACKS) {",
        "  const Place& place = places[k];",
        "  if (!place.count) continue;",
        f"  {formula}::In in[LANES];",
        f"  {formula}::Out out[LANES];",
        f"  EACH(lane, LANES) in[lane] = {braced(values)};",
        f"  evaluate<{formula}>(in, out);",
        *indent(use),
        "}",
    ]


def sweep(inputs: Iterable[Port], work: Iterable[str]) -> list[str]:
    """A team member's loop over its share of the reduced axes. `TAKE_SEAT` comes before it."""
    return [
        "ROLLED for (Index i = first; home.count && i < Index(geometry.reduced.size); i += PACKS * stride) {",
        *indent([*load("geometry.reduced.from(home, i + k * stride)", inputs), *work]),
        "}",
    ]


def take(reduction: str, which: int) -> str:
    """Take value `which` of each lane that exists into `reduction`, which has one entry for each kept lane."""
    return f"EACH(lane, LANES) if (lane < place.count) {reduction}[lane % KEPT].take(out[lane].at[{which}]);"


def store(port: Port, which: int, place: str = "place", values: str = "out") -> str:
    return f"store<{port.form}>({port.located(place)}, {values}, {which});"


def leaves(format: Format, input_count: int, parameter_count: int) -> list[Value]:
    """A program's inputs and then its parameters, as nodes."""
    counts = {"input": input_count, "parameter": parameter_count}
    return [Value(op, "float", format, data=index) for op, count in counts.items() for index in range(count)]


def remembered(program: Program, key: Hashable, write: Callable[[], str]) -> str:
    """The same text serves many shapes, so it is kept for as long as its program lives."""
    sources: dict[Hashable, str] = program.products.setdefault("cuda", {})
    return sources.get(key) or sources.setdefault(key, write())


@cache
def _header(name: str) -> str:
    return resources.files(__package__).joinpath(f"{name}.cuh").read_text(encoding="ascii").strip()
