"""A program on one element, for a loop in someone else's Numba function to inline and vectorise."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..graph import Program, Value
from .lanes import BIT, FLOATS, Lanes
from .target import host


def call_scalar(context: Any, builder: ir.IRBuilder, program: Program, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """The outputs, floats or truth values, for `arguments`: the inputs and then the parameters.

    Under `fastmath=True` Numba marks every float operation in the caller's module, so the program gets a module
    of its own. Its outputs come in a struct, since a call that returns a float would be marked too.
    """
    real = FLOATS[program.format.width]
    results = ir.LiteralStructType([BIT if output.kind == "bool" else real for output in program.outputs])
    kind = ir.FunctionType(results, [real] * len(arguments))
    name = f"actfuse_{program.fingerprint}_{program.input_count}_{program.parameter_count}"
    if name not in builder.module.globals:
        module = context.create_module(name)
        _define(ir.Function(module, kind, name), program)
        context.active_code_library.add_ir_module(module)
    packed = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
    return [builder.extract_value(packed, index) for index in range(len(program.outputs))]


def _define(function: ir.Function, program: Program) -> None:
    """It has no branch and no guard against flush-to-zero, as either would keep a loop from vectorising."""
    function.linkage = "weak_odr"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    counts = {"input": program.input_count, "parameter": program.parameter_count}
    leaves = [Value(op, "float", program.format, data=index) for op, count in counts.items() for index in range(count)]
    lanes = Lanes(builder, host(), program.format, None)
    values = dict(zip(leaves, map(lanes.admit, function.args), strict=True))
    lanes.run(program.steps, values)
    builder.ret(cgutils.make_anonymous_struct(builder, [values[output] for output in program.outputs]))
