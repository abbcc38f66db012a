"""`patch` changes what runs, and nothing else about a model."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

import actfuse as af
from actfuse.torch import patch
from actfuse.torch._equivalents import _TORCH
from tests.torch.support import assert_same, randn


class MLP(nn.Module):
    def __init__(self, activation=None):
        super().__init__()
        self.w1, self.w3, self.w2 = nn.Linear(4, 8), nn.Linear(4, 8), nn.Linear(8, 4)
        self.act = activation or nn.SiLU()

    def forward(self, hidden):
        return self.w2(self.act(self.w1(hidden)) * self.w3(hidden))


def value_and_gradients(module, x):
    y = module(x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])


def assert_patched_alike(module, **tolerance):
    module, x = module.double(), randn(16, 4, dtype=torch.float64, requires_grad=True)
    expected = value_and_gradients(module, x)
    report = patch(module)
    assert "" in report.replaced and not report.skipped
    assert_close(value_and_gradients(module, x), expected, **tolerance)
    assert_same(copy.deepcopy(module)(x), module(x))


def saved_count(module):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        module(randn(2, 4))
    return sum(x.shape == (2, 8) for x in saved)


SETTINGS = {
    "CELU": {"alpha": 0.7},
    "ELU": {"alpha": 0.7},
    "GELU": {"approximate": "tanh"},
    "GLU": {"dim": 0},
    "Hardshrink": {"lambd": 2.0},
    "Hardtanh": {"min_val": -2, "max_val": 3},
    "LeakyReLU": {"negative_slope": 0.3},
    "LogSoftmax": {"dim": 0},
    "PReLU": {"num_parameters": 4},
    "Softmax": {"dim": 0},
    "Softplus": {"beta": 0.5},
    "Softshrink": {"lambd": 2.0},
    "Threshold": {"threshold": 0.5, "value": -2},
}


@pytest.mark.parametrize("name", [*_TORCH, "PReLU"])
def test_each_of_pytorchs_activations_keeps_its_values_and_gradients(name):
    module = getattr(nn, name)(**SETTINGS.get(name, {}))
    assert_patched_alike(module)
    assert type(module).__module__ == "actfuse.torch"


@pytest.mark.parametrize("name", [*_TORCH, "PReLU"])
def test_a_result_that_was_contiguous_stays_so(name):
    module, x = getattr(nn, name)(**SETTINGS.get(name, {})), randn(2, 6, 4).permute(0, 2, 1)
    was_contiguous = module(x).is_contiguous()
    patch(module)
    assert module(x).is_contiguous() == was_contiguous


def test_a_relu6_keeps_a_bound_that_was_changed():
    module = nn.ReLU6()
    module.max_val = 0.5
    assert_patched_alike(module)


def test_each_of_hugging_faces_activations_is_kept_or_reported():
    from transformers.activations import ACT2CLS, ACT2FN

    unmatched = set()
    for name in ACT2CLS:
        report = patch(ACT2FN[name])
        if report.replaced:
            assert_patched_alike(ACT2FN[name])
        else:
            assert name == "linear" or list(report.skipped) == [""]
            unmatched.add(name)
    assert not unmatched & {"gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "quick_gelu", "relu2", "silu", "mish"}


@pytest.mark.parametrize("activation", [nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.ReLU(), nn.Sigmoid()], ids=repr)
def test_a_gated_product_is_fused_and_saves_only_its_inputs(activation):
    model = MLP(activation)
    assert_patched_alike(model)
    assert saved_count(model.float()) == 3  # gate, up, and the product for the last layer
    assert isinstance(model, MLP) and type(model).__name__ == "MLP"
    assert_same(model(hidden=randn(2, 4)), model(randn(2, 4)))
    assert saved_count(MLP()) == 4


def test_a_fused_product_follows_its_activation():
    model, x = MLP(), randn(2, 4)
    patch(model)
    model.act.beta = 2.0
    assert_same(model(x), model.w2(af.swiglu(model.w1(x), model.w3(x), beta=2.0)))
    model.act = nn.Tanh()
    assert_same(model(x), MLP.forward(model, x))


def test_hooks_go_on_firing_until_they_are_removed():
    model, seen = nn.Sequential(MLP()), []
    handles = [module.register_forward_hook(lambda m, _, y: seen.append(m)) for module in model.modules()]
    handles.append(model[0].act.register_full_backward_hook(lambda *_: seen.append("backward")))

    def step():
        model(randn(2, 4)).sum().backward()
        return [seen.pop() for _ in list(seen)]

    before = step()
    patch(model)
    assert step() == before and model[0].act in before
    for handle in handles:
        handle.remove()
    assert (step(), saved_count(model)) == ([], 3)
    with nn.modules.module.register_module_forward_hook(lambda m, _, y: seen.append(m)):
        assert model[0].act in step()


def test_state_parameters_and_mode_are_kept_and_copies_are_independent():
    model, x = nn.Sequential(MLP(), nn.PReLU(), nn.GELU()).eval(), randn(2, 4)
    original, parameters = copy.deepcopy(model), list(model.parameters())
    assert list(patch(model).replaced) == ["0.act", "1", "2", "0"]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert not any(module.training for module in model.modules())
    model.load_state_dict(original.state_dict())
    original.load_state_dict(model.state_dict())

    torch.save(model, file := io.BytesIO())
    twins, expected = [copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)], model(x)
    nn.init.zeros_(model[0].w1.weight)
    for twin in twins:
        assert_same(twin(x), expected)
        assert saved_count(twin) == 3


def test_patching_again_finds_nothing_to_do():
    model = nn.Sequential(MLP(), nn.PReLU(), nn.MultiheadAttention(4, 1))
    assert not patch(model).skipped
    report = patch(model)
    assert (report.replaced, report.skipped) == ({}, {})


class Shifted(nn.ReLU):
    def forward(self, x):
        return super().forward(x) + 1


class Scaled(MLP):
    gate_proj = None

    def forward(self, hidden):
        return self.w2(self.act(self.w1(hidden)) * self.w3(hidden) * 2)


def wrapped(module):
    module.forward = lambda x: 2 * type(module).forward(module, x)
    return module


def with_parameter(module, name):
    module.register_parameter(name, nn.Parameter(torch.tensor(2.0)))
    return module


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (nn.ReLU(inplace=True), "ReLU: it works in place"),
        (nn.Softplus(threshold=1), "its threshold of 1 makes it another function"),
        (nn.CELU(alpha=-1.0), "alpha is -1.0; it must be above 0"),
        (nn.LeakyReLU(torch.tensor(0.1)), "negative_slope is of type torch.Tensor"),
        (with_parameter(nn.SiLU(), "beta"), "it has its own beta"),
        (parametrize.register_parametrization(with_parameter(MLP(), "s"), "s", nn.Identity()), "it is parametrized"),
        (nn.Softmin(0), "actfuse has no such function"),
        (Shifted(), "it is a subclass"),
        (wrapped(nn.SiLU()), "something has wrapped its forward"),
        (wrapped(MLP()), "something has wrapped its forward"),
        (Scaled(), "its forward is not just"),
        (MLP(nn.Mish()), "its act has no gated form"),
    ],
)
def test_what_might_change_is_left_alone_with_a_reason(module, reason):
    kind, expected = type(module), module(randn(2, 4))
    assert reason in patch(module).skipped[""]
    assert type(module) is kind
    assert_close(module(randn(2, 4)), expected)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("nests", [False, True])
def test_an_encoder_that_makes_nested_tensors_goes_on_working(nests):
    layer = nn.TransformerEncoderLayer(4, 2, 8, activation=nn.GELU(), batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=nests).eval()
    encoder.layers[0].register_forward_hook(lambda *_: None)  # or the layer would not call its activation
    arguments = {"src": randn(2, 3, 4), "src_key_padding_mask": torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()}
    with torch.no_grad():
        expected, report = encoder(**arguments), patch(encoder)
        assert list(report.skipped if nests else report.replaced) == ["layers.0.activation"]
        assert_close(encoder(**arguments), expected)


def test_a_patched_mlp_exports_with_its_own_argument_names():
    patch(model := MLP())
    exported = torch.export.export(model, (randn(3, 4),), dynamic_shapes={"hidden": {0: torch.export.Dim("batch")}})
    assert_same(exported.module()(randn(5, 4)), model(randn(5, 4)))


def test_a_patched_model_compiles_whole():
    model, x = nn.Sequential(MLP(), nn.PReLU(), nn.Softmax(1), nn.GLU()), randn(2, 4, requires_grad=True)
    model[2].dim = np.int64(1)  # the constructor refuses this in PyTorch 2.16
    patch(model)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same(value_and_gradients(compiled, x), value_and_gradients(model, x))
