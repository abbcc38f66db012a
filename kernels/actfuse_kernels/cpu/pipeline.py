"""A software pipeline: each step takes several blocks of elements through one phase each of the usual path.

A formula is one long chain of dependent instructions, and a core looks only so far ahead. Here neighbouring
instructions belong to different blocks, so they need not wait for each other. No bit changes.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate

from llvmlite import ir

from ..graph import FLOAT32, Format, Value
from ..graph.program import schedule
from . import direction, storage, tuned
from .frame import Frame, JoinedRows
from .lanes import I64, Lanes
from .phases import Cuts, Phase, UsualPath, reloading_early
from .target import Target
from .writer import Large, Writer

PHASE_COUNTS = (6, 5, 4, 3)
PHASE_COUNTS_ON_SKYLAKE = (3,)
"""There a fourth phase costs some formulas as much as it gains others."""
MIN_PHASE_CYCLES = 12
MAX_HANDED_ON = 12
"""More values between all the phases would spill."""
MAX_FLOAT32_HANDED_ON_ZEN5 = 11
"""There a twelfth costs up to 12%. float64's longer formulas still gain by it."""
MAX_HANDED_ON_ZEN3 = 16
"""There spills cost less than long phases do, but a sixth phase does not repay them."""
RELOAD_EARLY_BELOW_CYCLES = 80
"""A block's last load then goes before the previous block's store, which it might falsely wait for. A longer formula
hides the wait, and AVX2 has no registers to spare."""
QUEUE_STEPS = 8
"""How long queued results wait. By then they are ready, so the phases after them do not clog the core's scheduler."""
MIN_BLOCKS = 64
"""Fewer do not repay filling the pipeline. It must exceed any pipeline's depth, since filling reads that far."""

Flight = Sequence[Sequence[ir.Value]]
"""For each block on its way, newest first: the results of the last phase that it went through, unless queued."""


def suits(target: Target, output_count: int = 1) -> bool:
    """Every x86 core that has been timed gains, unless it is Skylake and the program has several outputs."""
    return target.has("avx2") and target.has("fma") and not (target.is_skylake and output_count > 1)


def shortest_run(target: Target, format: Format) -> int:
    """How many elements it takes to start a pipeline."""
    return MIN_BLOCKS * _registers(target) * target.register_bits // format.width


def _registers(target: Target) -> int:
    """In a block: half of the plain loop's step."""
    return target.wide_registers // 2


def _most_handed_on(target: Target, format: Format, phase_count: int) -> int:
    if target.is_zen5 and format is FLOAT32:
        return MAX_FLOAT32_HANDED_ON_ZEN5
    return MAX_HANDED_ON_ZEN3 if target.is_zen3 and phase_count < 6 else MAX_HANDED_ON


def usual_path(frame: Frame) -> UsualPath:
    return UsualPath(frame.program, frame.arrays, _unconverted(frame))


def _unconverted(frame: Frame) -> list[Value]:
    return [leaf for leaf, element in frame.arrays.items() if element.dtype == frame.program.format.name]


def tuning_key(frame: Frame, path: UsualPath) -> str:
    """What kernels that can share their cuts have in common. A conversion is no part of the path, but takes time."""
    converted = {element.dtype for element in frame.arrays.values()} - {frame.program.format.name}
    return "-".join([path.fingerprint, *sorted(converted)])


def phases_of(frame: Frame) -> list[Phase] | None:
    """As they were tuned for this processor, else as many as pay, or None."""
    target = frame.target
    if not suits(target, len(frame.outputs)) or frame.wide_registers == 1:
        return None
    if isinstance(frame, JoinedRows):  # each phase would have to find its own row
        return None
    path, table = usual_path(frame), tuned.CUTS.get((target.cpu, target.register_bits))
    cuts = (table and table.get(tuning_key(frame, path))) or cuts_by_rule(frame, path)
    return cuts and phases_at(frame, path, cuts)


def cuts_by_rule(frame: Frame, path: UsualPath) -> Cuts | None:
    for count in PHASE_COUNTS_ON_SKYLAKE if frame.target.is_skylake else PHASE_COUNTS:
        if path.cycles >= count * MIN_PHASE_CYCLES:
            *early, last = path.cut(cuts := path.even_cuts(count))
            room = _most_handed_on(frame.target, frame.program.format, count)
            if not last.rare_cases and sum(len(phase.results) for phase in early) <= room:
                return cuts
    return None


def phases_at(frame: Frame, path: UsualPath, cuts: Cuts) -> list[Phase] | None:
    """None if the last phase would have a test, since a step stores before it looks at them."""
    phases = path.cut(cuts)
    reloads_early = frame.target.has("avx512f") and path.cycles < RELOAD_EARLY_BELOW_CYCLES
    return None if phases[-1].rare_cases else reloading_early(phases, _unconverted(frame) if reloads_early else ())


class Pipeline:
    """A routine for MIN_BLOCKS or more. It stops short of the end or of a rare case, and returns how far it got.

    It reads nothing outside start..stop, and it stores a block after its last load, so an output may be an input.
    Being a function of its own, it shares no registers with the plain loop. Its indices may be turned (`direction`).
    """

    def __init__(self, caller: Frame, phases: Sequence[Phase], *, large: Large | None, streams: bool = False) -> None:
        module, registers = caller.function.module, _registers(caller.target)
        name = module.get_unique_name("pipeline")
        self._frame = Frame(module, name, caller.program, caller.elements, caller.target, result=I64)
        self._phases, self._lanes = phases, self._frame.lanes(registers)
        self._scalars = self._frame.scalars(self._lanes)
        self.function, self._block = self._frame.function, self._lanes.width
        self._place = direction.places(self._frame, self._lanes, self.function.args[2])
        waits = (self._block * (QUEUE_STEPS if phase.queued else 1) for phase in reversed(phases[:-1]))
        self._leads = [0, *accumulate(waits)][::-1]
        """How many elements each phase is ahead of the last."""
        self.depth = self._leads[0] + self._block
        """How many elements are on their way in a step."""
        self._queues = {age: _Queue(self._lanes, phase.results) for age, phase in enumerate(phases) if phase.queued}
        self.function.linkage = "internal"
        self._build(Writer(self._frame, large, streams))

    def _build(self, writer: Writer) -> None:
        builder, (_, _, start, stop) = self._frame.builder, self.function.args
        last = builder.sub(stop, I64(self.depth))

        flight: Flight = []
        alarms: list[ir.Value] = []
        for age, phase in enumerate(self._phases[:-1]):
            first, following = (builder.sub(start, I64(lead)) for lead in self._leads[age : age + 2])
            if phase.queued:
                self._give_up_on(alarms)
                _, flight, alarms = self._repeat(first, following, flight)
            else:
                flight, rare = self._advance(first, flight)
                alarms += rare
        self._give_up_on(alarms)
        reached, _, _ = self._repeat(start, last, flight, writer)
        builder.ret(reached)

    def _give_up_on(self, alarms: Sequence[ir.Value]) -> None:
        """Return with nothing done, if a rare case has come up before the first store."""
        builder, (_, _, start, _) = self._frame.builder, self.function.args
        if alarms:
            with builder.if_then(reduce(builder.or_, alarms)):
                builder.ret(start)

    def _repeat(
        self, first: ir.Value, stop: ir.Value, flight: Flight, writer: Writer | None = None
    ) -> tuple[ir.Value, Flight, list[ir.Value]]:
        """`_advance` once or more, up to `stop` or a rare case. Gives the next index, and what the last step gave.

        Without a `writer`, this fills a queue.
        """
        builder, lanes = self._frame.builder, self._lanes
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)

        # The only exit is at the bottom: LLVM would sink instructions past an earlier one, and then spill.
        builder.position_at_end(body)
        index = lanes.merge((first, before))
        carried = [[lanes.merge((value, before)) for value in block] for block in flight]
        (*flight, oldest), rare = self._advance(index, carried)
        if writer:
            writer.write(lanes, self._place(index), oldest)
        following, end = builder.add(index, I64(self._block)), builder.block
        if self._frame.target.is_zen3:  # hidden from LLVM, which would step a pointer for each array as well
            following = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [following], side_effect=False)
        for phis, values in zip([[index], *carried], [[following], *flight], strict=True):
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, end)
        finished = reduce(builder.or_, rare, builder.icmp_signed(">=", following, stop))
        builder.cbranch(finished, after, body).set_weights([1, 1000])

        builder.position_at_end(after)
        return following, [*flight, oldest], rare

    def _advance(self, index: ir.Value, flight: Flight) -> tuple[Flight, list[ir.Value]]:
        """Start a block, and take each of the others one phase on. Also gives the rare cases' tests.

        `index` is that of the last phase's block. It lies before the start while the pipeline fills.
        """
        frame, lanes, queues = self._frame, self._lanes, self._queues
        results, rare = [], []
        for age in reversed(range(len(flight) + 1)):  # so a queue's place is read before it is filled again
            phase, values = self._phases[age], dict(self._scalars)
            if age:
                handed_on = queues[age - 1].take(index) if age - 1 in queues else flight[age - 1]
                values.update(zip(self._phases[age - 1].results, handed_on, strict=True))
            steps = schedule([*phase.results, *phase.rare_cases], values)
            first = self._place(frame.builder.add(index, I64(self._leads[age])))
            for leaf in (step.value for step in steps if step.value in frame.arrays):
                values[leaf] = storage.load(lanes, frame.arrays[leaf], frame.address(leaf.data, first))
            lanes.run(steps, values)
            if phase.queued:
                queues[age].put(index, [values[node] for node in phase.results])
            results.append([] if phase.queued else [values[node] for node in phase.results])
            rare += [self._test(mask, values) for mask in phase.rare_cases]
        return results[::-1], rare

    def _test(self, mask: Value, values: Mapping[Value, ir.Value]) -> ir.Value:
        """Whether `mask` may hold in some lane. A NaN can pass for that, and leave its stretch to the plain loop.

        What exceeds a positive limit does so as an integer too. Zen 3 compares those on any port, and floats only on
        its adders, so this saves softplus 1 to 2%.
        """
        builder, lanes = self._frame.builder, self._lanes
        if lanes.target.is_zen3 and mask.op == "lt" and (mask.args[0].literal or 0) > 0:
            return lanes.any(builder.icmp_signed("<", *(builder.bitcast(values[arg], lanes.ints) for arg in mask.args)))
        return lanes.may_hold(mask, values)


class _Queue:
    """A ring on the stack. What is put at an index is there to take QUEUE_STEPS blocks later."""

    def __init__(self, lanes: Lanes, nodes: Sequence[Value]) -> None:
        self._builder, self._block = lanes.builder, lanes.width
        self._kinds = [lanes.floats if node.kind == "float" else lanes.ints for node in nodes]
        self._rings = self._builder.alloca(lanes.ints.element, len(nodes) * QUEUE_STEPS * self._block)
        self._rings.align = storage.CACHE_LINE

    def put(self, index: ir.Value, values: Sequence[ir.Value]) -> None:
        for value, place in zip(values, self._places(index), strict=True):
            self._builder.store(value, place, align=1)

    def take(self, index: ir.Value) -> list[ir.Value]:
        return [self._builder.load(place, align=1) for place in self._places(index)]

    def _places(self, index: ir.Value) -> list[ir.Value]:
        builder, length = self._builder, QUEUE_STEPS * self._block
        first = builder.gep(self._rings, [builder.and_(index, I64(length - self._block))])
        return [
            builder.bitcast(builder.gep(first, [I64(ring * length)]), kind.as_pointer())
            for ring, kind in enumerate(self._kinds)
        ]
