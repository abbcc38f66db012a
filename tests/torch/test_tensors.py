"""Tensors in and out: bits, layouts, dtypes, out=, and what is refused."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import actfuse as af
from actfuse.arrays.torch.memory import HUGE_PAGES_FROM_BYTES
from tests.support import DTYPES, mixed_values
from tests.torch.support import CASES, KINDS, ONE_OPERAND, as_tuple, assert_same, each, randn, to_numpy, to_tensor


def test_the_cases_cover_every_public_function():
    covered = {getattr(case.function, "func", case.function) for case in CASES.values()}
    assert covered >= {function for name in af.__all__ if hasattr(function := getattr(af, name), "backward")}


@each(ONE_OPERAND)
def test_a_tensor_gives_the_bits_of_an_array(case):
    x = mixed_values(200, "float32")
    assert_same(case.function(to_tensor(x)), case.function(x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_gives_the_bits_of_an_array_forward_and_backward(dtype):
    gate, up, dy = (mixed_values(200, dtype, seed) for seed in range(3))
    tensors = [to_tensor(x).requires_grad_() for x in (gate, up)]
    y = af.swiglu(*tensors)
    assert_same(y, af.swiglu(gate, up))
    assert_same(torch.autograd.grad(y, tensors, to_tensor(dy)), af.swiglu.backward(dy, gate, up))
    assert_same(af.silu.derivative(tensors[0], order=2), af.silu.derivative(gate, order=2))


VIEWS = {
    "transposed": lambda x: x.mT,
    "stepped": lambda x: x[1:, :, ::2, 1::3],
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "expanded": lambda x: x[:1, :, :1].expand(5, -1, 4, -1),
    "no axes": lambda x: x[1, 2, 3, 4],
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_works_and_the_result_follows_its_memory_order(view):
    x = view(randn(2, 3, 6, 7))
    y = af.silu(x)
    assert_same(y, af.silu(to_numpy(x)))
    if y.numel():
        assert y.stride() == torch.nn.functional.silu(x).stride()


def test_a_strided_tensor_is_read_where_it_lies():
    x = randn(64, 64)[:, ::2]
    with torch.profiler.profile() as profile:
        af.silu(x)
    assert [event.name for event in profile.events()] == ["aten::empty_strided"]


def test_a_large_result_is_an_ordinary_tensor():
    x = randn(HUGE_PAGES_FROM_BYTES // 4 + 5)
    y = af.silu(x)
    assert_same(y.resize_(2 * len(x))[: len(x)], af.silu(x.numpy()))


def test_a_negated_view_is_read_as_negated():
    x = torch.complex(randn(5), randn(5, seed=1)).conj().imag
    assert x.is_neg()
    assert_same(af.silu(x), af.silu(x.resolve_neg()))
    assert_same(af.silu(randn(5), out=x).resolve_neg(), af.silu(randn(5)))


def test_a_zero_tensor_without_memory_is_read_as_zeros():
    assert af.sigmoid(torch._efficientzerotensor(3)).tolist() == [0.5] * 3


def test_a_parameter_gives_a_plain_tensor_and_a_subclass_gives_its_own_kind():
    class Tagged(torch.Tensor):
        pass

    x = randn(4, requires_grad=True)
    assert type(af.silu(torch.nn.Parameter(x))) is torch.Tensor
    y = af.silu(x.as_subclass(Tagged))
    assert type(y) is Tagged
    y.sum().backward()
    assert_same(x.grad, af.silu.derivative(x))


@each(KINDS)
def test_a_fake_tensor_gives_the_real_shape_dtype_and_strides(case):
    inputs = [x.mT.contiguous().mT if x.ndim > 1 else x for x in case.inputs(torch.bfloat16)]
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fakes = as_tuple(case.function(*map(mode.from_tensor, inputs)))
    for fake, real in zip(fakes, as_tuple(case.function(*inputs)), strict=True):
        assert (fake.shape, fake.dtype, fake.stride()) == (real.shape, real.dtype, real.stride())


def test_a_meta_tensor_gives_a_meta_result_and_gradient():
    x, bias = (torch.empty(shape, device="meta", requires_grad=True) for shape in ((4, 3), (3,)))
    af.gelu(x, bias=bias).sum().backward()
    assert (bias.grad.device.type, bias.grad.shape) == ("meta", (3,))


def test_the_default_device_does_not_move_a_result():
    x = randn(3)
    with torch.device("meta"):
        y = af.silu(x)
    assert_same(y, af.silu(x))


@pytest.mark.parametrize(
    ("gate", "up", "result"),
    [
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.bfloat16, torch.bool, torch.bfloat16),
        (torch.int32, torch.int8, torch.float64),
        (torch.float16, 2.0, torch.float16),
        (torch.float16, 2, torch.float16),
        (torch.float32, np.float64(2), torch.float32),
    ],
)
def test_tensors_promote_as_arrays_do_and_numbers_never_promote(gate, up, result):
    y = af.reglu(torch.ones(2, dtype=gate), torch.ones(2, dtype=up) if isinstance(up, torch.dtype) else up)
    assert (y.dtype, y.tolist()) == (result, [1, 1] if isinstance(up, torch.dtype) else [2, 2])


def test_a_mask_may_be_a_plain_bool():
    assert af.softmax(randn(2), where=False).tolist() == [0, 0]


def test_autocast_leaves_a_call_in_the_dtype_that_it_is_given():
    layer, x = torch.nn.Linear(4, 3), randn(5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = layer(x)
        y, wide, biased = af.silu(hidden), af.silu(x), af.silu(hidden, bias=layer.bias)
        (gradient,) = torch.autograd.grad(y.sum(), hidden, retain_graph=True)
    assert (y.dtype, wide.dtype, biased.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_same((y, gradient), (af.silu(to_numpy(hidden)), af.silu.derivative(to_numpy(hidden))))
    biased.sum().backward()
    assert layer.weight.grad.dtype == torch.float32


def test_out_is_written_and_returned_even_where_it_overlaps_the_input():
    x = randn(9)
    expected, target = af.silu(x[:-1]), x[1:]
    assert af.silu(x[:-1], out=target) is target
    assert_same(target, expected)


def test_overlap_is_judged_afresh_when_an_address_or_a_layout_comes_again():
    memory = torch.empty(3000)
    source, apart, shifted = memory[:1000], memory[2000:], memory[1:1001]
    for x, target in [(source, apart), (source, shifted), (source, source), (memory[:2000:2], source)] * 2:
        memory.copy_(randn(3000))
        expected, version = af.silu(x), memory._version
        assert_same(af.silu(x, out=target), expected)
        assert memory._version == version + 1


def test_a_gradient_may_be_written_into_some_outputs_only():
    dy, gate, up, target = (randn(4, seed=seed) for seed in range(4))
    results = af.swiglu.backward(dy, gate, up, out=(None, target))
    assert results[1] is target
    assert_same(results, af.swiglu.backward(dy, gate, up))


def test_inference_tensors_are_written_in_inference_mode_only():
    with torch.inference_mode():
        x = randn(3)
        af.silu(x, out=x)
    assert_same(af.relu(x), af.relu(af.silu(randn(3))))
    with pytest.raises(ValueError, match="out is an inference tensor"):
        af.silu(randn(3), out=x)


def _freed(offset=0):
    x = randn(3 + offset)[offset:]
    x.untyped_storage().resize_(0)
    return x


X = randn(3)
REFUSED = [
    (lambda out: af.swiglu(X, np.ones(3), out=out), TypeError, r"up is of type numpy.ndarray.*torch.as_tensor\(up\)"),
    (lambda out: af.swiglu([1.0], X, out=out), TypeError, "gate is of type list"),
    (lambda out: af.silu(X.numpy(), out=out), TypeError, "out is of type torch.Tensor"),
    (lambda out: af.silu(X, out=out.numpy()), TypeError, "out is of type numpy.ndarray"),
    (lambda out: af.silu(X, out=1.0), TypeError, "out is of type float"),
    (lambda out: af.swiglu(X, X.to(torch.complex64), out=out), TypeError, "up has dtype complex64"),
    (lambda out: af.swiglu.backward(X, X, X, out=(out, out)), ValueError, r"out\[0\] overlaps out\[1\]"),
    (lambda out: af.silu(X, beta=torch.tensor(2.0), out=out), TypeError, "beta is of type torch.Tensor"),
    (lambda out: af.silu(X, beta=torch.nn.Parameter(X[0])), TypeError, "Parameters have no gradient"),
    (lambda out: af.fuse(lambda x: torch.sigmoid(x))(X, out=out), TypeError, r"PyTorch's sigmoid\(\); write it with"),
    (lambda out: af.fuse(lambda x: X * x)(X, out=out), TypeError, "Pass an array as a positional argument"),
    (lambda out: af.silu(X, beta=-1.0, out=out), ValueError, "beta is -1.0"),
    (lambda out: af.swiglu(X, X, limit=np.inf, out=out), ValueError, "limit is inf"),
    (lambda out: af.silu(X.to(torch.complex64).conj(), out=out), TypeError, "x has dtype complex64"),
    (lambda out: af.silu(X.to(torch.float8_e4m3fn)), TypeError, "x has dtype float8_e4m3fn"),
    (lambda out: af.silu(X.to_sparse(), out=out), TypeError, r"x is a torch.sparse_coo tensor.*to_dense\(\)"),
    (lambda out: af.silu(torch.nested.nested_tensor([X], layout=torch.jagged)), TypeError, "x is a nested tensor"),
    (lambda out: af.swiglu(X, X.to("meta")), TypeError, "up is on meta and gate is on cpu"),
    (lambda out: af.silu(X.to("meta"), out=out), TypeError, "out is on cpu and x is on meta"),
    (lambda out: af.swiglu(X, randn(2), out=out), ValueError, "shapes do not broadcast"),
    (lambda out: af.softmax(X, where=X, out=out), TypeError, "where has dtype float32"),
    (lambda out: af.silu(X.double(), out=out), TypeError, "out has dtype float32"),
    (lambda out: af.silu(torch._neg_view(X.double()), out=out), TypeError, "out has dtype torch.float32"),
    (lambda out: af.silu(X[:1], out=out), ValueError, r"out has shape \(3,\)"),
    (lambda out: af.silu(torch._neg_view(X[:1]), out=out), ValueError, r"out has shape \(3,\)"),
    (lambda out: af.silu(X, out=out[:1].expand(3)), ValueError, "out overlaps itself"),
    (lambda out: af.silu(_freed(), out=out), ValueError, "storage has been freed"),
    (lambda out: af.silu(_freed(10), out=out), ValueError, "has been freed"),
]


@pytest.mark.parametrize(("call", "error", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_bad_input_is_refused_by_name_with_nothing_written(call, error, cause):
    out = torch.full((3,), 7.0)
    with pytest.raises(error, match=cause):
        call(out)
    assert (out.tolist(), out._version) == ([7] * 3, 0)


def test_a_fused_function_that_met_plain_tensors_is_freed():
    function = af.fuse(lambda x: x * x + 1)
    function(randn(3, requires_grad=True)).sum().backward()
    operation = weakref.ref(function._traced[0])
    del function
    gc.collect()
    assert operation() is None
