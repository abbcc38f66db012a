"""The vector loop: an elementwise program over contiguous elements, as a routine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from ..graph import Program, Value
from ..plan import SCALAR, Element
from . import storage, subnormals
from .frame import Frame
from .lanes import BIT, I64, Lanes, call_intrinsic
from .loops import Bounds, count_up
from .routine import AHEAD, STREAM
from .storage import CACHE_LINE
from .target import Target

SHORT_PROGRAM = 150
"""Up to so many steps, a second copy of them is quick to compile."""
LONG_PROGRAM = 1000


def build_span(program: Program, elements: Sequence[Element], target: Target, *, large: bool = False) -> ir.Function:
    """A `large` span heeds its table's STREAM and AHEAD, which would only slow a loop over cached data."""
    module = ir.Module()
    masked = Frame(module, "edge", program, elements, target)
    if len(program.steps) > LONG_PROGRAM:  # masks cost it nothing, and a second copy doubles the compile time
        return _build_edge(masked, Lanes)
    edge = _build_edge(masked, subnormals.SubnormalLanes if subnormals.are_worth_avoiding(masked) else Lanes)
    edge.linkage = "internal"
    frame = Frame(module, "span", program, elements, target)
    builder, lanes, (table, arguments, start, stop) = frame.builder, frame.wide_lanes(), frame.function.args

    leader = frame.outputs[0]
    body_start = builder.add(start, frame.to_cache_line(frame.address(leader, start), leader, builder.sub(stop, start)))
    body_stop = builder.add(body_start, builder.and_(builder.sub(stop, body_start), I64(-lanes.width)))

    builder.call(edge, [table, arguments, start, body_start])
    (_run_large if large else _run_cached)(frame, lanes, (body_start, body_stop, lanes.width), edge)
    builder.call(edge, [table, arguments, body_stop, stop])
    builder.ret_void()
    return frame.function


@contextmanager
def _steps(frame: Frame, bounds: Bounds, edge: ir.Function) -> Iterator[ir.Value]:
    """A loop over the bounds, which may leave stretches of subnormals to `edge`."""
    builder, (start, stop, step) = frame.builder, bounds
    if not subnormals.are_worth_avoiding(frame):
        with count_up(builder, *bounds) as index:
            yield index
        return
    with count_up(builder, start, stop, subnormals.SAMPLE_EVERY) as first:
        end = frame.lanes(None).call("smin", builder.add(first, I64(subnormals.SAMPLE_EVERY)), stop)
        with builder.if_else(subnormals.found_at(frame, first), likely=False) as (found, ordinary):
            with found:
                builder.call(edge, [*frame.function.args[:2], first, end])
            with ordinary, count_up(builder, first, end, step) as index:
                yield index


def _run_cached(frame: Frame, lanes: Lanes, bounds: Bounds, edge: ir.Function) -> None:
    scalars = frame.scalars(lanes)
    with _steps(frame, bounds, edge) as index:
        for bits, address in _compute(frame, lanes, scalars, index):
            storage.store(frame.builder, bits, address)


def _run_large(frame: Frame, lanes: Lanes, bounds: Bounds, edge: ir.Function) -> None:
    builder, scalars = frame.builder, frame.scalars(lanes)
    ahead, streaming = frame.field(AHEAD), builder.trunc(frame.field(STREAM), BIT)
    for output in frame.outputs:
        offset = builder.and_(frame.address(output, bounds[0]), I64(CACHE_LINE - 1))
        streaming = builder.and_(streaming, builder.icmp_unsigned("==", offset, I64(0)))

    with _steps(frame, bounds, edge) as index:
        for array, element in enumerate(frame.elements[: frame.program.input_count]):
            if element.dtype != SCALAR:
                storage.prefetch(builder, builder.add(frame.address(array, index), ahead), lanes.width * element.size)
        results = _compute(frame, lanes, scalars, index)
        with builder.if_else(streaming) as branches:
            for branch, write in zip(branches, (storage.stream, storage.store), strict=True):
                with branch:
                    for bits, address in results:
                        write(builder, bits, address)
    if frame.target.is_x86:
        with builder.if_then(streaming):
            call_intrinsic(builder, "x86.sse.sfence", ir.VoidType())


def _build_edge(frame: Frame, kind: type[Lanes]) -> ir.Function:
    """The same program under a mask, for the ends of a span, and for its subnormals."""
    lanes, (_, _, start, stop) = frame.lanes(1, kind), frame.function.args
    scalars = frame.scalars(lanes)
    with count_up(frame.builder, start, stop, lanes.width) as index:
        mask = lanes.before(stop, index)
        for bits, address in _compute(frame, lanes, scalars, index, mask):
            storage.store(frame.builder, bits, address, mask)
    frame.builder.ret_void()
    return frame.function


def _compute(
    frame: Frame, lanes: Lanes, scalars: dict[Value, ir.Value], index: ir.Value, mask: ir.Value | None = None
) -> list[tuple[ir.Value, ir.Value]]:
    """Each output's bits and address. All loads come before any store, so an output may be an input."""
    program, values = frame.program, dict(scalars)
    for array in range(program.input_count):
        if (node := frame.leaf("input", array)) not in values:
            values[node] = storage.load(lanes, frame.elements[array], frame.address(array, index), mask)
    cases = {step.value.args[0] for step in program.steps if step.value.op == "rarely"}
    if mask is None and len(cases) == program.input_count == 1 and len(program.steps) <= SHORT_PROGRAM:
        lanes.run_forked(program, cases.pop(), values)  # measured to gain nothing for other programs
    else:
        lanes.run(program.steps, values)
    return [
        (storage.encode(lanes, frame.elements[array], values[output]), frame.address(array, index))
        for array, output in zip(frame.outputs, program.outputs, strict=True)
    ]
