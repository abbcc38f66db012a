"""The vector loop: an elementwise program over contiguous elements, as a routine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from llvmlite import ir

from ..graph import Program, Value
from ..plan import Element
from . import direction, pipeline, storage, subnormals
from .direction import Stretch
from .frame import WIDEST_STEP, Frame, JoinedRows
from .lanes import I64, Lanes
from .loops import count_up, fold
from .target import Target
from .writer import Large, Writer, streaming_from

TINY_PROGRAM = 24
"""Up to so many steps, AVX-512 has the registers to hold the next inputs as well."""
SHORT_PROGRAM = 150
"""Up to so many steps, a second copy of them is quick to compile."""
LONG_PROGRAM = 1000


def build_span(
    program: Program,
    elements: Sequence[Element],
    target: Target,
    *,
    large: Large | None = None,
    joins_rows: bool = False,
) -> ir.Function:
    module, new_frame = ir.Module(), JoinedRows if joins_rows else Frame
    masked = new_frame(module, "edge", program, elements, target)
    if len(program.steps) > LONG_PROGRAM:  # masks cost it nothing, and a second copy doubles the compile time
        return _build_edge(masked, masked.lanes(1))
    if subnormals.suspects(masked):
        edge = _build_edge(masked, subnormals.lanes_for(masked), subnormals.STEPS_AHEAD)
    else:
        edge = _build_edge(masked, masked.lanes(1))
    edge.linkage = "internal"
    frame = new_frame(module, "span", program, elements, target)
    builder, lanes, (_, _, start, stop) = frame.builder, frame.wide_lanes(), frame.function.args
    if not target.has("avx512f"):  # there the pipeline takes ordinary values, unless memory bounds the program
        lanes = lanes.for_tails

    leader = frame.outputs[0]
    body_start = builder.add(start, frame.to_cache_line(frame.address(leader, start), leader, builder.sub(stop, start)))
    writer = Writer(frame, large, streaming_from(frame, body_start, large))
    step = max(lanes.width, writer.unit)
    body_stop = builder.add(body_start, builder.and_(builder.sub(stop, body_start), I64(-step)))

    writer.prefetch_tail(body_stop, stop)
    frame.call(edge, start, body_start)
    scalars = frame.scalars(lanes)
    with _without_subnormals(frame, (body_start, body_stop), edge) as ordinary:
        # From memory, running backward costs about as much as it could save.
        stretch = ordinary if large else direction.quicker_way(frame, ordinary)
        with _left_by_pipeline(frame, stretch, edge, writer) as rest:
            _plain_loop(frame, lanes, scalars, writer, rest)
    frame.call(edge, body_stop, stop)
    builder.ret_void()
    return frame.function


def _plain_loop(frame: Frame, lanes: Lanes, scalars: dict[Value, ir.Value], writer: Writer, stretch: Stretch) -> None:
    builder, (start, stop) = frame.builder, stretch
    place = direction.places(frame, lanes, start)
    if len(frame.program.steps) > TINY_PROGRAM or not frame.target.has("avx512f"):
        with count_up(builder, start, stop, lanes.width) as index:
            first = place(index)
            writer.write(lanes, first, _compute(frame, lanes, scalars, _load(frame, lanes, first), may_fork=True))
        return
    last = builder.sub(stop, I64(lanes.width))

    def step(index: ir.Value, loaded: list[ir.Value]) -> list[ir.Value]:
        """The next loads go before this store, which they might falsely wait for. The last step rereads its own."""
        outputs = _compute(frame, lanes, scalars, loaded, may_fork=True)
        following = frame.lanes(None).call("smin", builder.add(index, I64(lanes.width)), last)
        loaded = _load(frame, lanes, place(following))
        writer.write(lanes, place(index), outputs)
        return loaded

    with builder.if_then(builder.icmp_signed("<", start, stop)):
        fold(builder, (start, stop, lanes.width), _load(frame, lanes, place(start)), step)


@contextmanager
def _without_subnormals(frame: Frame, whole: Stretch, edge: ir.Function) -> Iterator[Stretch]:
    """A loop over the parts that `edge` does not take, for the subnormals that they begin with."""
    suspects = subnormals.suspects(frame)
    if not suspects:
        yield whole
        return
    builder, (start, stop) = frame.builder, whole
    with count_up(builder, start, stop, subnormals.SAMPLE_EVERY) as first:
        end = frame.lanes(None).call("smin", builder.add(first, I64(subnormals.SAMPLE_EVERY)), stop)
        samples = [subnormals.found_at(frame, leaf, first) for leaf in suspects]
        with builder.if_else(reduce(builder.or_, samples), likely=False) as (found, ordinary):
            with found:
                frame.call(edge, first, end)
            with ordinary:
                yield first, end


@contextmanager
def _left_by_pipeline(frame: Frame, whole: Stretch, edge: ir.Function, writer: Writer) -> Iterator[Stretch]:
    """A loop over the parts that the pipeline leaves: those round a rare case, and the end."""
    phases = pipeline.phases_of(frame)
    if phases is None:
        yield whole
        return
    builder, scalar, (start, stop) = frame.builder, frame.lanes(None), whole
    quick = pipeline.Pipeline(frame, phases, large=writer.large)
    routine = quick.function
    if writer.streaming:  # a branch in each step would cost more than a second copy does
        streamed = pipeline.Pipeline(frame, phases, large=writer.large, streams=True)
        routine = builder.select(writer.streaming, streamed.function, routine)

    def rounded_up(index: ir.Value, step: int) -> ir.Value:
        return builder.add(index, builder.and_(builder.sub(start, index), I64(step - 1)))

    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    first = scalar.merge((start, before))
    # Frequent rare cases must not keep refilling the pipeline, so it starts at most this often.
    next_try = builder.add(first, I64(pipeline.shortest_run(frame.target, frame.program.format)))
    with builder.if_then(builder.icmp_signed("<=", next_try, stop)):
        reached = frame.call(routine, first, stop)
        whole_steps = rounded_up(reached, frame.wide_lanes().width)
        if writer.streaming:  # `edge` does not stream, and the pipeline may have stopped within a line
            lanes = frame.lanes(1).for_tails
            _plain_loop(frame, lanes, frame.scalars(lanes), writer, (reached, whole_steps))
        else:
            frame.call(edge, *direction.forward(frame, (reached, whole_steps)))
        tried = builder.block
    rest = scalar.merge((first, body), (whole_steps, tried))
    past_rare_case = rounded_up(builder.add(rest, I64(quick.depth)), WIDEST_STEP)
    end = scalar.call("smin", scalar.call("smax", next_try, past_rare_case), stop)
    yield rest, end
    first.add_incoming(end, builder.block)
    builder.cbranch(builder.icmp_signed("<", end, stop), body, after)
    builder.position_at_end(after)


def _build_edge(frame: Frame, lanes: Lanes, steps_ahead: int = 0) -> ir.Function:
    """The same program under a mask, for the ends of a span, and for its subnormals."""
    builder, (_, _, start, stop) = frame.builder, frame.function.args
    scalars, writer = frame.scalars(lanes), Writer(frame)

    def load(index: ir.Value, steps: int) -> list[ir.Value]:
        index = builder.add(index, I64(steps * lanes.width))
        # Even under an empty mask, a load past the end waits for memory that nothing else needs.
        within = builder.select(builder.icmp_signed("<", index, stop), index, start) if steps else index
        return _load(frame, lanes, within, lanes.before(stop, index))

    def write(index: ir.Value, outputs: list[ir.Value]) -> None:
        if not frame.target.masked_stores_are_slow:
            writer.write(lanes, index, outputs, lanes.before(stop, index))
            return
        with builder.if_else(builder.icmp_signed(">=", builder.sub(stop, index), I64(lanes.width))) as (whole, part):
            with whole:
                writer.write(lanes, index, outputs)
            with part:
                writer.write(lanes, index, outputs, lanes.before(stop, index))

    def step(index: ir.Value, queue: list[ir.Value]) -> list[ir.Value]:
        queue, count = [*queue, *load(index, steps_ahead)], len(frame.arrays)
        write(index, _compute(frame, lanes, scalars, queue[:count]))
        return queue[count:]

    with builder.if_then(builder.icmp_signed("<", start, stop)):
        queue = [value for steps in range(steps_ahead) for value in load(start, steps)]
        fold(builder, (start, stop, lanes.width), queue, step)
    builder.ret_void()
    return frame.function


def _load(frame: Frame, lanes: Lanes, index: ir.Value, mask: ir.Value | None = None) -> list[ir.Value]:
    """All of a step's loads come before any of its stores, so an output may be an input."""
    return [storage.load(lanes, kind, frame.address(leaf.data, index), mask) for leaf, kind in frame.arrays.items()]


def _compute(
    frame: Frame, lanes: Lanes, scalars: dict[Value, ir.Value], loaded: list[ir.Value], *, may_fork: bool = False
) -> list[ir.Value]:
    program, values = frame.program, scalars | dict(zip(frame.arrays, loaded, strict=True))
    masks = [step.value.args[0] for step in program.steps if step.value.op == "rarely"]
    # With several inputs, forking was measured to gain only where it saves branches.
    gains = len(set(masks)) == 1 and (program.input_count == 1 or len(masks) > 1)
    if may_fork and gains and len(program.steps) <= SHORT_PROGRAM:
        # Several rare cases share most of their work with the usual path.
        lanes.run_forked(program, masks[0], values, skips_usual=len(masks) == 1)
    else:
        lanes.run(program.steps, values)
    return [values[output] for output in program.outputs]
