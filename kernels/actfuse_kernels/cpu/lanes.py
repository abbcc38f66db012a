"""Graph operations as LLVM vector instructions."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from copy import copy
from functools import partial, reduce
from itertools import zip_longest

from llvmlite import ir
from numba.core import cgutils

from ..graph import Format, Program, Step, Value
from ..graph.program import schedule
from ..graph.value import transform
from .target import Target

BIT, I8, I16, I32, I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))
FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}


def call_intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


def type_suffix(kind: ir.Type) -> str:
    """How an overloaded intrinsic's name spells this type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def concatenated(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> ir.Value:
    """One after another, padded to a power of two."""
    while len(vectors) > 1:
        kind = vectors[0].type
        both = ir.VectorType(I32, 2 * kind.count)(list(range(2 * kind.count)))
        pairs = zip_longest(vectors[::2], vectors[1::2], fillvalue=kind(ir.Undefined))
        vectors = [builder.shuffle_vector(*pair, both) for pair in pairs]
    return vectors[0]


class _Splat(ir.Constant):  # type: ignore[misc]
    """An integer in every lane. Spelling out each lane would double the time that a kernel takes to compile."""

    def __init__(self, kind: ir.VectorType, number: int) -> None:
        self.type, self.constant = kind, number

    def _get_reference(self) -> str:
        return f"splat ({self.type.element} {self.constant})"


class Lanes:
    """Emits operations on `count` elements at once; on plain scalars if `count` is None."""

    multiplies_by_fma = False

    def __init__(self, builder: ir.IRBuilder, target: Target, format: Format, count: int | None) -> None:
        self.builder, self.target, self.format, self.count = builder, target, format, count
        self.floats = self.of(FLOATS[format.width])
        self.ints = self.of(ir.IntType(format.width))

    @property
    def width(self) -> int:
        return self.count or 1

    @property
    def for_tails(self) -> "Lanes":
        """For rare cases, where products often underflow. It costs ordinary values up to 6%."""
        lanes = copy(self)
        lanes.multiplies_by_fma = self.target.underflow_is_slow
        return lanes

    def of(self, element: ir.Type) -> ir.Type:
        return element if self.count is None else ir.VectorType(element, self.count)

    def integer(self, number: int, width: int | None = None) -> ir.Value:
        element = ir.IntType(width or self.format.width)
        if self.count is None:
            return element(number)
        return _Splat(self.of(element), number)

    def constant(self, number: float) -> ir.Value:
        return self.builder.bitcast(self.integer(self.format.bits(number)), self.floats)

    def admit(self, value: ir.Value) -> ir.Value:
        """A float from outside, made safe to compare.

        For Arm, LLVM joins comparisons with fmaxnm, even those of different elements. That skips a quiet NaN, but
        a signalling one would hide the other operand.
        """
        return self.call("canonicalize", value) if self.target.is_arm else value

    def before(self, stop: ir.Value, index: ir.Value) -> ir.Value:
        """The mask of the lanes at `index` that lie before `stop`."""
        left = self.builder.trunc(self.call("smin", self.builder.sub(stop, index), I64(self.width)), I32)
        return self.builder.icmp_signed("<", self.of(I32)(list(range(self.width))), self.splat(left))

    def splat(self, scalar: ir.Value) -> ir.Value:
        if self.count is None:
            return scalar
        first = self.builder.insert_element(self.of(scalar.type)(ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, self.of(I32)(None))

    def call(self, name: str, *args: ir.Value) -> ir.Value:
        return call_intrinsic(self.builder, f"{name}.{type_suffix(args[0].type)}", args[0].type, *args)

    def registers(self, vector: ir.Value, lanes: int) -> list[ir.Value]:
        """`vector` in pieces of `lanes` elements."""
        indices = ir.VectorType(I32, lanes)
        return [
            self.builder.shuffle_vector(vector, vector, indices(list(range(first, first + lanes))))
            for first in range(0, vector.type.count, lanes)
        ]

    def any(self, mask: ir.Value) -> ir.Value:
        if self.count is None:
            return mask
        builder, lanes = self.builder, min(self.count, self.target.register_bits // self.format.width)
        if self.target.has("avx512f"):
            merged = reduce(builder.or_, self.registers(mask, lanes))
        else:  # a mask is as wide as its numbers there, and LLVM would narrow each one before combining them
            words = reduce(builder.or_, self.registers(builder.sext(mask, self.ints), lanes))
            merged = builder.icmp_signed("<", words, words.type(None))
        return builder.icmp_unsigned("!=", builder.bitcast(merged, ir.IntType(lanes)), ir.IntType(lanes)(0))

    def all(self, mask: ir.Value) -> ir.Value:
        return self.builder.not_(self.any(self.invert(mask)))

    def invert(self, mask: ir.Value) -> ir.Value:
        return self.builder.xor(mask, self.integer(1, width=1))

    def run(self, steps: Iterable[Step], values: MutableMapping[Value, ir.Value], *, rare: bool | None = None) -> None:
        """Emit `steps`, adding their results to `values`, which must hold the inputs and parameters.

        `rare` says whether any lane takes a rare case, if that is known.
        """
        for step in steps:
            node = step.value
            if node in values:
                continue
            if node.op == "rarely" and rare is False:
                values[node] = values[node.args[2]]
            elif node.op == "rarely" and rare is None and self.count is not None:
                values[node] = self._branch(step, values)
            else:
                self.run(step.rare, values)
                values[node] = _INSTRUCTIONS[node.op, node.kind](self, node, [values[arg] for arg in node.args])

    def run_forked(
        self, program: Program, mask: Value, values: MutableMapping[Value, ir.Value], *, skips_usual: bool = False
    ) -> None:
        """The outputs of a program whose rare cases share `mask`: an early test, and a copy of the rest on each side.

        The usual side then keeps no registers for the rare one. `skips_usual` adds a side for when all lanes are rare.
        """
        builder, after, sides = self.builder, self.builder.append_basic_block(), []

        def side(lanes: Lanes, outputs: Sequence[Value], *, rare: bool) -> None:
            inner: ChainMap[Value, ir.Value] = ChainMap({}, values)
            lanes.run(schedule(outputs), inner, rare=rare)
            sides.append([(inner[node], builder.block) for node in outputs])
            builder.branch(after)

        def rare_value(node: Value) -> Value:
            return node.args[1] if node.op == "rarely" and node.args[0] is mask else node

        self.run(schedule([mask], values), values)
        with builder.if_then(self.may_hold(mask, values), likely=False):
            if skips_usual:
                with builder.if_then(self.all(values[mask])):
                    side(self.for_tails, transform(program.outputs, rare_value), rare=True)
            side(self.for_tails, program.outputs, rare=True)
        side(self, program.outputs, rare=False)
        builder.position_at_end(after)
        values.update({node: self.merge(*results) for node, *results in zip(program.outputs, *sides, strict=True)})

    def _branch(self, step: Step, values: MutableMapping[Value, ir.Value]) -> ir.Value:
        mask, yes, no = step.value.args
        needed, usual = self.may_hold(mask, values), self.builder.block
        with self.builder.if_then(needed, likely=False):
            inner: ChainMap[Value, ir.Value] = ChainMap({}, values)
            self.for_tails.run(step.rare, inner)
            blend, rare = self.builder.select(values[mask], inner[yes], values[no]), self.builder.block
        return self.merge((values[no], usual), (blend, rare))

    def may_hold(self, mask: Value, values: Mapping[Value, ir.Value]) -> ir.Value:
        """True if `mask` holds in any lane, and perhaps for a NaN.

        With AVX-512, masks are dear to combine, so a comparison with a constant is made on a maximum of bit patterns.
        As unsigned integers the most negative float is the largest, and as signed ones the most positive.
        """
        count = self.target.register_bits // self.format.width
        if mask.op == "lt" and self.width > count and self.target.has("avx512f"):
            low, high = mask.args
            for number, limit, sign, kind in ((low, high, -1, "u"), (high, low, 1, "s")):
                if limit.literal is not None and limit.literal * sign > 0:
                    registers = self.registers(self.builder.bitcast(values[number], self.ints), count)
                    farthest = reduce(partial(self.call, f"{kind}max"), registers)
                    compare = self.builder.icmp_signed if kind == "s" else self.builder.icmp_unsigned
                    return self.any(compare(">", farthest, _Splat(farthest.type, limit.data)))
        return self.any(values[mask])

    def merge(self, *incoming: tuple[ir.Value, ir.Block]) -> ir.Value:
        """The value from whichever block came before."""
        result = self.builder.phi(incoming[0][0].type)
        for value, block in incoming:
            result.add_incoming(value, block)
        return result

    def multiply(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.call("fma", a, b, self.constant(-0.0)) if self.multiplies_by_fma else self.builder.fmul(a, b)

    def divide(self, node: Value, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fdiv(a, b)


Instruction = Callable[[Lanes, Value, Sequence[ir.Value]], ir.Value]


def _plain(method: str, *before: str) -> Instruction:
    return lambda lanes, node, args: getattr(lanes.builder, method)(*before, *args)


def _intrinsic(name: str) -> Instruction:
    return lambda lanes, node, args: lanes.call(name, *args)


_INSTRUCTIONS: dict[tuple[str, str], Instruction] = {
    **{(op, "float"): _plain(f"f{op}") for op in ("add", "sub", "neg")},
    **{(op, "int"): _plain(op) for op in ("add", "sub", "xor")},
    **{(op, kind): _plain(f"{op}_") for op in ("and", "or") for kind in ("int", "bool")},
    **{(op, kind): _plain("select") for op in ("select", "rarely") for kind in ("float", "int")},
    ("mul", "float"): lambda lanes, node, args: lanes.multiply(*args),
    ("div", "float"): lambda lanes, node, args: lanes.divide(node, *args),
    ("fma", "float"): _intrinsic("fma"),
    ("sqrt", "float"): _intrinsic("sqrt"),
    ("abs", "float"): _intrinsic("fabs"),
    ("lt", "bool"): _plain("fcmp_ordered", "<"),
    ("le", "bool"): _plain("fcmp_ordered", "<="),
    ("eq", "bool"): _plain("fcmp_ordered", "=="),
    ("ne", "bool"): _plain("fcmp_unordered", "!="),
    ("not", "bool"): lambda lanes, node, args: lanes.invert(*args),
    ("shl", "int"): lambda lanes, node, args: lanes.builder.shl(*args, lanes.integer(node.data)),
    ("shr", "int"): lambda lanes, node, args: lanes.builder.ashr(*args, lanes.integer(node.data)),
    ("to_bits", "int"): lambda lanes, node, args: lanes.builder.bitcast(*args, lanes.ints),
    ("from_bits", "float"): lambda lanes, node, args: lanes.builder.bitcast(*args, lanes.floats),
    ("const", "bool"): lambda lanes, node, args: lanes.integer(node.data, width=1),
    ("const", "int"): lambda lanes, node, args: lanes.integer(node.data),
    ("const", "float"): lambda lanes, node, args: lanes.builder.bitcast(lanes.integer(node.data), lanes.floats),
}
