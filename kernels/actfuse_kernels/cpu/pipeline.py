"""A software pipeline: each step takes several blocks of elements through one phase each of the usual path.

A formula is one long chain of dependent instructions, and a core looks only so far ahead. Here neighbouring
instructions belong to different blocks, so they need not wait for each other. No bit changes.
"""

from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from ..graph import FLOAT32, Format
from ..graph.program import schedule
from . import storage
from .frame import Frame, JoinedRows
from .lanes import BIT, I64
from .phases import Phase, UsualPath, reloading_early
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
MIN_BLOCKS = 64
"""Fewer do not repay filling the pipeline."""

Flight = Sequence[Sequence[ir.Value]]
"""For each block on its way, newest first: the results of the last phase that it went through."""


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


def phases_of(frame: Frame) -> list[Phase] | None:
    """As many as pay, or None."""
    if not suits(frame.target, len(frame.outputs)) or frame.wide_registers == 1:
        return None
    if isinstance(frame, JoinedRows):  # each phase would have to find its own row
        return None
    unconverted = [leaf for leaf, element in frame.arrays.items() if element.dtype == frame.program.format.name]
    path = UsualPath(frame.program, frame.arrays, unconverted)
    reloads_early = frame.target.has("avx512f") and path.cycles < RELOAD_EARLY_BELOW_CYCLES
    for count in PHASE_COUNTS_ON_SKYLAKE if frame.target.is_skylake else PHASE_COUNTS:
        if path.cycles >= count * MIN_PHASE_CYCLES:
            *early, last = path.cut(count)
            room = _most_handed_on(frame.target, frame.program.format, count)
            # A step stores before it looks at its tests, so the last phase must have none.
            if not last.rare_cases and sum(len(phase.results) for phase in early) <= room:
                return reloading_early([*early, last], unconverted if reloads_early else ())
    return None


class Pipeline:
    """A routine for MIN_BLOCKS or more. It stops short of the end or of a rare case, and returns how far it got.

    It reads nothing outside start..stop, and it stores a block after its last load, so an output may be an input.
    Being a function of its own, it shares no registers with the plain loop.
    """

    def __init__(self, caller: Frame, phases: Sequence[Phase], *, large: Large | None) -> None:
        module, registers = caller.function.module, _registers(caller.target)
        self._frame = Frame(module, "pipeline", caller.program, caller.elements, caller.target, result=I64)
        self._phases, self._lanes = phases, self._frame.lanes(registers)
        self._scalars = self._frame.scalars(self._lanes)
        self.function, self.block = self._frame.function, self._lanes.width
        self.depth = len(phases) * self.block
        """How many elements are on their way in a step."""
        self.function.linkage = "internal"
        self._build(large)

    def _build(self, large: Large | None) -> None:
        builder, lanes, (_, _, start, stop) = self._frame.builder, self._lanes, self.function.args
        writer, lookahead = Writer(self._frame, start, large=large), self.depth - self.block
        last = builder.sub(stop, I64(self.depth))

        flight: Flight = []
        alarms = []
        for offset in range(0, lookahead, self.block):
            flight, rare = self._advance(builder.add(start, I64(offset)), flight)
            alarms += rare
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(reduce(builder.or_, alarms, BIT(0)), after, body)

        # The only exit is at the bottom: LLVM would sink instructions past an earlier one, and then spill.
        builder.position_at_end(body)
        index = lanes.merge((start, before))
        carried = [[lanes.merge((value, before)) for value in block] for block in flight]
        (*flight, outputs), rare = self._advance(builder.add(index, I64(lookahead)), carried)
        writer.write(lanes, index, outputs)
        following, end = builder.add(index, I64(self.block)), builder.block
        for phis, values in zip([[index], *carried], [[following], *flight], strict=True):
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, end)
        finished = reduce(builder.or_, rare, builder.icmp_signed(">=", following, last))
        builder.cbranch(finished, after, body).set_weights([1, 1000])

        builder.position_at_end(after)
        builder.ret(lanes.merge((start, before), (following, end)))

    def _advance(self, newest: ir.Value, flight: Flight) -> tuple[Flight, list[ir.Value]]:
        """Start the block at `newest`, and take each of the others one phase on. Also gives the rare cases' tests."""
        frame, lanes = self._frame, self._lanes
        results, rare = [], []
        for age in reversed(range(len(flight) + 1)):
            phase, values = self._phases[age], dict(self._scalars)
            if age:
                values.update(zip(self._phases[age - 1].results, flight[age - 1], strict=True))
            steps = schedule([*phase.results, *phase.rare_cases], values)
            index = frame.builder.sub(newest, I64(age * self.block))
            for leaf in (step.value for step in steps if step.value in frame.arrays):
                values[leaf] = storage.load(lanes, frame.arrays[leaf], frame.address(leaf.data, index))
            lanes.run(steps, values)
            results.append([values[node] for node in phase.results])
            rare += [lanes.may_hold(mask, values) for mask in phase.rare_cases]
        return results[::-1], rare
