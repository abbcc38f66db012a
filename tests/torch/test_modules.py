"""The public surface of actfuse.torch, and its modules."""

import copy
import doctest
import pickle
import pickletools

import pytest
import torch
from torch import nn

import actfuse as af
import actfuse.torch
from actfuse.torch import Activation, Gated, PReLU
from tests.torch.support import MASK, assert_same, block, randn

PUBLIC = {name: getattr(actfuse.torch, name) for name in actfuse.torch.__all__}


@pytest.mark.parametrize("name", ["Activation", "Gated", "PReLU", "patch"])
def test_docstring_examples_run(name):
    names = {"af": af, "nn": nn, "torch": torch, **PUBLIC}
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    )
    assert outcome.attempted and not outcome.failed


def test_a_parameter_can_be_set_whether_or_not_it_was_given():
    module, x = Activation(af.softplus), randn(4)
    assert_same(module(x), af.softplus(x))
    module.beta = 3.0
    assert_same(module(x), af.softplus(x, beta=3.0))
    assert not module.state_dict()


def test_held_operands_are_parameters_or_buffers():
    module, x = Activation(block, w=nn.Parameter(randn(3)), b=randn(3, seed=1), gain=2.0).double(), randn(2, 3)
    assert (list(module.state_dict()), [name for name, _ in module.named_parameters()]) == (["w", "b"], ["w"])
    module(x).sum().backward()
    assert_same(module.w.grad, block.backward(1.0, x, module.w, module.b.double(), gain=2.0)[1])
    assert_same(Activation(af.softmax, where=MASK)(x), af.softmax(x, where=MASK))


def test_a_module_takes_several_inputs_or_one_that_is_packed():
    packed = randn(4, 3)
    expected = af.swiglu(packed[::2], packed[1::2], limit=2.0)
    assert_same(Activation(af.swiglu, limit=2.0)(packed[::2], packed[1::2]), expected)
    assert_same(Gated(af.swiglu, layout="interleaved", axis=0, limit=2.0)(packed), expected)


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 3, 4, 5)])
def test_prelu_has_its_slopes_along_axis_1(shape):
    ours, theirs = (kind(3 if len(shape) > 1 else 1) for kind in (PReLU, nn.PReLU))
    for module in (ours, theirs):
        module.weight.data = randn(*module.weight.shape)
        module(-randn(*shape, seed=1).abs()).sum().backward()
    torch.testing.assert_close((ours(randn(*shape)), ours.weight.grad), (theirs(randn(*shape)), theirs.weight.grad))


@pytest.mark.parametrize("shape", [(), (3,), (2, 1), (2, 1, 3), (2, 4)])
def test_prelu_refuses_another_number_of_channels_as_pytorch_does(shape):
    with pytest.raises(RuntimeError):
        nn.PReLU(3)(randn(*shape))
    with pytest.raises(ValueError, match="it must have 3 channels along axis 1"):
        PReLU(3)(randn(*shape))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has dropped torch.jit.trace")
def test_prelu_is_traced_without_a_warning(recwarn):
    module, x = PReLU(3), randn(2, 3)
    assert_same(torch.jit.trace(module, x)(x), module(x))
    assert torch.jit.TracerWarning not in [warning.category for warning in recwarn]


def test_modules_copy_and_pickle_under_public_names_only():
    model = nn.Sequential(Activation(af.elu, alpha=2.0), Activation(block, w=1.0, b=2.0), Gated(af.geglu), PReLU())
    pickled, x = pickle.dumps(model), randn(2, 4)
    for twin in (pickle.loads(pickled), copy.deepcopy(model)):
        assert_same(twin(x), model(x))
    words = {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)}
    assert {word for word in words if word.startswith("actfuse")} == {"actfuse", "actfuse.torch"}


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: Activation(torch.relu), TypeError, "function is relu; it must be one of actfuse's"),
        (lambda: Activation("silu"), TypeError, "function is of type str"),
        (lambda: Activation(af.silu, alpha=1.0), TypeError, "silu has no argument 'alpha'"),
        (lambda: Activation(af.silu, out=randn(1)), TypeError, "silu has no argument 'out'"),
        (lambda: Activation(af.softcap), TypeError, "softcap needs the keyword argument 'cap'"),
        (lambda: Activation(af.fuse(lambda x, *, training=1.0: x)), ValueError, "has an argument 'training'"),
        (lambda: actfuse.torch.patch([]), TypeError, "model is of type list"),
    ],
)
def test_bad_arguments_are_refused_by_name(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
