"""A way round the cost of subnormal results on AMD's AVX-512 cores, which changes no bit.

There a multiplication or division that underflows takes as long as a whole activation, while an fma keeps its speed.
Avoiding them would slow the main loop by up to a tenth, so only the masked loop at a span's ends does. It is also
given any stretch that begins with subnormals. Products underflow in the tails too, so a fork's rare side fuses them.
"""

from llvmlite import ir

from . import storage
from .frame import Frame
from .lanes import Lanes
from .target import Target

SAMPLE_EVERY = 1 << 16
"""Elements between samples. Each one interrupts the pipeline, so they are as far apart as a thread's pieces."""
STEPS_AHEAD = 2
"""How early the masked loop loads. A load can wait for a store whose address ends alike, and so for a whole step."""


def are_slow(target: Target) -> bool:
    return target.has("avx512f") and target.has("sse4a")  # only AMD has SSE4a


def are_worth_avoiding(frame: Frame) -> bool:
    """With several inputs, a sample of one says little. Without an fma, a program is short and bound by memory."""
    program = frame.program
    can_be_subnormal = program.input_count == 1 and frame.elements[0].dtype in (program.format.name, "bfloat16")
    return are_slow(frame.target) and can_be_subnormal and any(step.value.op == "fma" for step in program.steps)


def found_at(frame: Frame, index: ir.Value) -> ir.Value:
    """Whether a register's worth of the input is all subnormal or zero, and not all zero."""
    lanes, builder = frame.lanes(1), frame.builder
    size = lanes.call("fabs", storage.load(lanes, frame.elements[0], frame.address(0, index)))
    some_normal = lanes.any(builder.fcmp_unordered(">=", size, lanes.constant(lanes.format.smallest_normal)))
    return builder.and_(builder.not_(some_normal), lanes.any(builder.fcmp_ordered(">", size, lanes.constant(0))))


def lanes_for_tails(frame: Frame) -> Lanes:
    return frame.lanes(frame.wide_registers, FusedLanes if are_slow(frame.target) else Lanes)


class FusedLanes(Lanes):
    """Multiplies by fma."""

    def multiply(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.call("fma", a, b, self.constant(-0.0))


class SubnormalLanes(FusedLanes):
    """A subnormal quotient mostly has the divisor 1 or 2, and it does those by fma too."""

    def divide(self, a: ir.Value, b: ir.Value) -> ir.Value:
        builder = self.builder
        not_one, not_two = (builder.fcmp_unordered("!=", b, self.constant(divisor)) for divisor in (1, 2))
        with builder.if_else(self.any(builder.and_(not_one, not_two))) as (general, simple):
            with general:
                quotient = super().divide(a, b), builder.block
            with simple:
                product = self.multiply(a, builder.select(not_one, self.constant(0.5), b)), builder.block
        return self.merge(quotient, product)
