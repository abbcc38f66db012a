"""On Intel, a multiplication, fma or division that touches the subnormals takes as long as ten activations."""

import math
import operator
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels.cpu.target import host
from actfuse_kernels.graph import FLOAT32, FLOAT64, Operation
from actfuse_kernels.graph.value import walk
from actfuse_kernels.plan import MAX_ARGUMENTS
from tests.cpu.support import compiled

EXACT = {"mul": operator.mul, "div": operator.truediv, "fma": lambda a, b, c: a * b + c}
SLOW_BITS_BELOW_SUBNORMALS = 10

both_formats = pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=lambda format: format.name)


def usual_products(formula, format):
    """The steps that could be slow, in the value and the backward pass, outside the rare cases."""
    programs = [operation.program(format, default=True) for operation in (formula.plain, formula.plain.gradient())]
    outputs = [output for program in programs for output in program.outputs]
    steps = walk(outputs, lambda node: node.args[::2] if node.op == "rarely" else node.args)
    return [node for node in steps if node.op in EXACT]


def evaluate(nodes, formula, x):
    """Each node's value, with both x and dy set to `x`."""
    values, room = {}, MAX_ARGUMENTS - 2 - len(formula.parameters)
    for start in range(0, len(nodes), room):
        part = {node: np.empty_like(x) for node in nodes[start : start + room]}
        probe = Operation("probe", ("dy", "x"), formula.plain.parameters, partial(lambda part, *_: list(part), part))
        compiled(probe, x.dtype.name, host())(x, x, *part.values())
        values |= part
    return values


def slow_inputs(formula, format, inputs):
    products, x = usual_products(formula, format), np.array(inputs, format.name)
    values = evaluate(list(dict.fromkeys(arg for node in products for arg in node.args)), formula, x)
    normal = Fraction(format.smallest_normal)
    lowest = normal / 2 ** (format.fraction_bits + SLOW_BITS_BELOW_SUBNORMALS)

    def is_slow(node, index):
        operands = [float(values[arg][index]) for arg in node.args]
        if not all(map(math.isfinite, operands)) or (node.op == "div" and operands[1] == 0):
            return False
        return any(lowest <= abs(number) < normal for number in [*operands, EXACT[node.op](*map(Fraction, operands))])

    return [number for index, number in enumerate(inputs) if any(is_slow(node, index) for node in products)]


@both_formats
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_zero_and_ordinary_inputs_stay_clear_of_the_subnormals(name, format):
    inputs = [0, 1e-3, -1e-3, 0.5, -0.5, 1, -1, 2, -2, 8, -8, 9.5, -9.5]
    assert slow_inputs(ACTIVATIONS[name].formula, format, inputs) == []


@both_formats
@pytest.mark.parametrize(("name", "single", "double"), [("gelu", -13.75, -38), ("gelu_tanh", -10.5, -21.4)])
def test_gelu_clamps_well_beyond_the_subnormals(name, single, double, format):
    subnormal_result = single if format is FLOAT32 else double
    inputs = [subnormal_result, -50, 50, -1e4, 1e4]
    assert slow_inputs(ACTIVATIONS[name].formula, format, inputs) == [subnormal_result]


@pytest.mark.parametrize("name", ["softplus", "log_sigmoid"])
def test_float64_softplus_stays_clear_of_the_subnormals_where_a_cube_would_not(name):
    """Around ±240, e^(−3|x|) is subnormal."""
    sizes = np.linspace(230, 255, 400)
    assert slow_inputs(ACTIVATIONS[name].formula, FLOAT64, [*sizes, *-sizes]) == []
