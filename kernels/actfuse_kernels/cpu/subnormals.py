"""A way round the cost of subnormal results on AMD, which changes no bit.

Avoiding it would slow the main loop by up to a tenth, so only the masked loop at a span's ends does. It is
also given any stretch that begins with subnormals, or with numbers whose squares are.
"""

from llvmlite import ir

from ..graph import Value
from ..graph.value import walk
from . import storage
from .frame import Frame
from .lanes import Lanes

SAMPLE_EVERY = 1 << 16
"""Elements between samples. Each one interrupts the pipeline, so they are as far apart as a thread's pieces."""
HEADROOM = 128
"""One slow lane holds up its whole register, and a sample's smallest is far below its largest."""
STEPS_AHEAD = 2
"""How early the masked loop loads. A load can wait for a store whose address ends alike, and so for a whole step."""


def suspects(frame: Frame) -> list[Value]:
    """The inputs whose subnormals would slow the main loop. Without an fma, a program is short and bound by memory."""
    program = frame.program
    if not frame.target.underflow_is_slow or not any(step.value.op == "fma" for step in program.steps):
        return []
    return [leaf for leaf, element in frame.arrays.items() if element.dtype in (program.format.name, "bfloat16")]


def found_at(frame: Frame, leaf: Value, index: ir.Value) -> ir.Value:
    """Whether a register's worth of this input is all so small that its square may underflow, and not all zero."""
    lanes, builder = frame.lanes(1), frame.builder
    size = lanes.call("fabs", storage.load(lanes, frame.arrays[leaf], frame.address(leaf.data, index)))
    limit = lanes.constant(HEADROOM * lanes.format.smallest_normal**0.5)
    all_small = lanes.all(builder.fcmp_ordered("<", size, limit))
    return builder.and_(all_small, lanes.any(builder.fcmp_ordered(">", size, lanes.constant(0))))


def lanes_for(frame: Frame) -> Lanes:
    """The masked loop's lanes. One register leaves Zen 5 partly idle; a span's short ends use them too."""
    return frame.lanes(min(2, frame.wide_registers) if frame.target.is_zen5 else 1, SubnormalLanes)


def _shrinks_with_an_input(node: Value) -> bool:
    """A guess. In a formula, what comes out of an fma is mostly far from zero."""
    passing = ("abs", "neg", "add", "sub", "mul", "select", "rarely")
    return any(source.op == "input" for source in walk([node], lambda step: step.args if step.op in passing else ()))


class SubnormalLanes(Lanes):
    """Multiplies by fma. A subnormal is mostly divided by a power of two, and it does that by fma too."""

    multiplies_by_fma = True

    def divide(self, node: Value, a: ir.Value, b: ir.Value) -> ir.Value:
        builder = self.builder
        mirrored = builder.sub(self.integer(2 * self.format.bits(1)), builder.bitcast(b, self.ints))
        reciprocal = builder.bitcast(mirrored, self.floats)  # exact for a power of two
        is_inexact = builder.fcmp_unordered("!=", self.call("fma", b, reciprocal, self.constant(-1)), self.constant(0))
        with builder.if_else(self.any(is_inexact)) as (general, simple):
            with general:
                operands = self._lifted(a, b) if _shrinks_with_an_input(node.args[0]) else (a, b)
                quotient = super().divide(node, *operands), builder.block
            with simple:
                product = self.multiply(a, reciprocal), builder.block
        return self.merge(quotient, product)

    def _lifted(self, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Operands with the same quotient. Even if that is normal, a subnormal dividend is slow."""
        builder, usual = self.builder, self.builder.block
        is_tiny = builder.fcmp_ordered("<", self.call("fabs", a), self.constant(self.format.smallest_normal))
        with builder.if_then(self.any(is_tiny)):
            # If b overflows, the quotient is zero either way.
            lift = builder.select(is_tiny, self.constant(2**self.format.fraction_bits), self.constant(1))
            lifted_a, lifted_b = ((self.multiply(operand, lift), builder.block) for operand in (a, b))
        return self.merge((a, usual), lifted_a), self.merge((b, usual), lifted_b)
