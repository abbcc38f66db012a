"""The operators, torch.compile, torch.export and tracing."""

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch import func
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import actfuse as af
from actfuse.torch import Activation
from tests.support import run_python
from tests.torch.support import CASES, KINDS, as_tuple, assert_same, block, each, randn, total


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def value_and_gradients(function, *inputs):
    results = as_tuple(function(*inputs))
    leaves = [x for x in inputs if isinstance(x, torch.Tensor)]
    cotangents = [randn(*y.shape, dtype=y.dtype) for y in results]
    return *results, *torch.autograd.grad(results, leaves, cotangents)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "actfuse":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def operators_of(function, *inputs):
    with Recorder() as recorder:
        total(function(*inputs)).backward()
    return recorder.calls


@each(CASES)
def test_opcheck_passes_forward_and_backward(case):
    forward, backward = operators_of(case.function, *case.inputs(torch.float32, requires_grad=True))
    for operator, args in (forward, backward):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x for x in args]
        torch.library.opcheck(operator, tuple(leaves))


def test_a_bare_operator_has_a_forward_mode():
    x = randn(3, requires_grad=True)
    (operator, _), _ = operators_of(af.mish, x)
    assert_same(func.jvp(operator, (x,), (torch.ones(3),))[1], af.mish.derivative(x))
    with forward_ad.dual_level():
        y = operator(forward_ad.make_dual(x.detach(), torch.ones(3)))
        assert_same(forward_ad.unpack_dual(y).tangent, af.mish.derivative(x))


def test_functions_with_one_name_and_the_same_values_keep_their_own_gradients():
    x = torch.zeros(1, requires_grad=True)
    for body, slope in ((lambda x: np.maximum(x, 0), 0.5), (lambda x: np.clip(x, 0, None), 1)) * 2:
        (operator, _), _ = operators_of(af.fuse(body), x)
        assert torch.autograd.grad(operator(x), x)[0].item() == slope


def test_the_whole_catalogue_compiles_into_one_graph_with_the_same_bits():
    inputs = [case.inputs(torch.float32, requires_grad=True) for case in CASES.values()]

    def everything(*flat):
        operands = iter(flat)
        calls = (case.function(*[next(operands) for _ in case.shapes]) for case in CASES.values())
        return tuple(y for results in calls for y in as_tuple(results))

    flat = [x for group in inputs for x in group]
    assert_same(value_and_gradients(compiled(everything), *flat), value_and_gradients(everything, *flat))


def test_the_methods_and_out_compile():
    def function(x, out):
        af.silu(x, out=out[1])
        return af.gelu.derivative(x, order=2), *block.backward(x, x, x[0], 2.0), af.softmax.backward(x, x, axis=0)

    outs = torch.zeros(2, 2, 2, 3)
    assert_same(compiled(function)(randn(2, 3), outs[0]), function(randn(2, 3), outs[1]))
    assert_same(outs[0], outs[1])


@pytest.mark.parametrize("function", [af.silu, af.softmax, af.fuse(lambda x: x * x)], ids=["silu", "rows", "fused"])
def test_a_function_compiles_by_itself(function):
    assert_same(compiled(function)(randn(2, 3)), function(randn(2, 3)))


def test_a_graph_tells_functions_and_axes_apart():
    x, apply = randn(2, 3, 4), compiled(lambda function, x, **keywords: function(x, **keywords))
    for function in (af.silu.derivative, af.mish.derivative, af.fuse(lambda x: x + 1), af.fuse(lambda x: x + 2)):
        assert_same(apply(function, x), function(x))
    for axis in range(3):
        assert_same(apply(af.softmax, x, axis=axis), af.softmax(x, axis=axis))


def test_new_lengths_need_no_new_graph():
    counter = CompileCounterWithBackend("aot_eager")

    def function(x, b):
        return af.logsumexp(af.gelu(x.mT, bias=b), scale=x.shape[0] ** -0.5)

    dynamic = compiled(function, counter, dynamic=True)
    for rows, columns in ((3, 4), (5, 2), (7, 7)):
        inputs = randn(rows, columns, requires_grad=True), randn(rows, requires_grad=True)
        assert_same(value_and_gradients(dynamic, *inputs), value_and_gradients(function, *inputs))
    assert counter.frame_count == 1


def test_a_length_may_depend_on_the_data():
    def function(x):
        return af.gelu(x[x[:, 0] > 0], bias=x[0])

    assert_same(compiled(function)(randn(9, 3)), function(randn(9, 3)))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_scheduled_parameter_is_followed_with_at_most_one_new_graph(backend):
    """Dynamo fixes a number until it has seen it change."""
    counter, module = CompileCounterWithBackend(backend), Activation(af.softplus)
    x = randn(6, 4, requires_grad=True)

    def function(x, number):
        return af.swiglu(module(x), number, limit=number)

    scheduled = compiled(function, counter)
    for value in (0.1, 0.7, 1.0, 2.3, 9.1):
        module.beta = value
        assert_same(value_and_gradients(scheduled, x, value + 1), value_and_gradients(function, x, value + 1))
    assert counter.frame_count == 2
    module.beta = -1.0
    with pytest.raises(ValueError, match=r"beta is -1\.0"):
        scheduled(x, 1.5)


def test_only_a_call_with_a_scheduled_parameter_stays_out_of_cuda_graphs():
    unsafe = []

    def inspect(graph, inputs):
        (ours,) = (node.target for node in graph.graph.nodes if "actfuse" in str(node.target))
        unsafe.append(torch.Tag.cudagraph_unsafe in ours.tags)
        return make_boxed_func(graph)

    function = compiled(lambda x, beta: af.softplus(x, beta=beta), aot_autograd(fw_compiler=inspect))
    for beta in (1.5, 2.0):
        function(randn(4, requires_grad=True), beta).sum().backward()
    assert unsafe == [False, False, True, True]


def test_an_axis_or_an_order_that_is_a_numpy_integer_runs_outside_the_graph():
    def function(x, one):
        return af.silu.derivative(af.softmax(x, axis=one), order=one)

    assert_same(torch.compile(function, backend="aot_eager")(randn(2, 3), np.int64(1)), function(randn(2, 3), 1))


def test_a_parameter_may_be_a_numpy_scalar():
    x, function = randn(4, dtype=torch.bfloat16), compiled(lambda x, number: af.swiglu(x, number, beta=number))
    for number in np.linspace(0.3, 2, 3):
        assert_same(function(x, number), af.swiglu(x, number, beta=number))


def test_a_tensor_is_no_parameter_under_the_compiler_either():
    with pytest.raises(Exception, match="Parameters have no gradient"):
        compiled(lambda x: af.silu(x, beta=x[0]))(randn(3, requires_grad=True))


def test_inductor_gives_the_eager_result_on_channels_last_under_autocast():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), Activation(af.silu), Activation(af.softmax, axis=1))
    x = randn(2, 3, 5, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        got, expected = value_and_gradients(compiled(model, "inductor"), x), value_and_gradients(model, x)
    assert got[0].dtype == torch.bfloat16
    assert_close(got, expected, rtol=2**-6, atol=2**-8)


@each({name: KINDS[name] for name in ("gelu with a bias", "softmax, masked")})
@pytest.mark.parametrize("transform", [func.jacfwd, func.jacrev])
def test_transforms_compile(case, transform):
    jacobian = transform(lambda *inputs: case.function(*inputs))
    assert_close(compiled(jacobian)(*case.inputs()), jacobian(*case.inputs()))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_compiles(backend):
    def tangent(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            return forward_ad.unpack_dual(af.silu(dual) + dual).tangent

    assert_same(compiled(tangent, backend)(randn(4)), af.silu.derivative(randn(4)) + 1)


def test_compiled_autograd_takes_the_backward_pass_of_an_eager_call():
    x = randn(3, requires_grad=True)
    loss = af.fuse(lambda x: af.silu(x))(x).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        loss.backward()
    assert_same(x.grad, af.silu.derivative(x))


def test_calls_work_between_breaks_in_a_graph():
    def function(x):
        for step in (af.silu, af.softmax, af.fuse(lambda x: x * x), af.mish.derivative):
            x = step(x)
            torch._dynamo.graph_break()
        return x

    x = randn(3, requires_grad=True)
    assert_same(value_and_gradients(torch.compile(function, backend="aot_eager"), x), value_and_gradients(function, x))


def test_numpy_arrays_run_outside_the_graph():
    x = np.float32([-90, 1])
    assert_same(torch.compile(lambda x: af.silu(x), backend="eager")(x), af.silu(x))


def test_a_first_call_may_be_under_the_compiler_with_its_disk_cache_cold_or_warm(tmp_path):
    script = """
        import numpy as np, torch, actfuse as af
        fused = af.fuse(lambda x: np.log(1 + np.exp(x * {factor})))
        x = torch.tensor([0.0, 1000.0], requires_grad=True)
        y = torch.compile(lambda x: af.relu(fused(x)), fullgraph=True)(x)
        y.backward(torch.ones(2))
        print(y[1].item(), *x.grad.tolist())
    """
    outcomes = [run_python(script.format(factor=k), TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) for k in (2, 2, 4)]
    assert outcomes == ["2000.0 1.0 2.0", "2000.0 1.0 2.0", "4000.0 2.0 4.0"]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_runs_and_has_gradients(strict):
    module, x = Activation(af.softplus, beta=2.0), randn(5, 3, requires_grad=True)
    program = torch.export.export(
        module, (randn(2, 3),), dynamic_shapes=[{0: torch.export.Dim("batch")}], strict=strict
    )
    assert_same(value_and_gradients(program.module(), x), value_and_gradients(module, x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has dropped torch.jit.trace")
def test_a_trace_records_the_call_and_not_its_result():
    assert_same(torch.jit.trace(lambda x: af.silu(x), randn(2))(randn(5, seed=1)), af.silu(randn(5, seed=1)))
