"""The cases that go through PyTorch's tensors and autograd. PyTorch is imported when one is built."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import actfuse as af
from actfuse._catalogue import ACTIVATIONS
from actfuse._timing import Call, wall_clock
from bench import cases, peers
from bench.cases import Case, normal
from bench.peers import TORCH, Array, Contestant
from bench.results import ACTFUSE, BASELINE

TOKENS = 256
LLAMA = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 4, "num_attention_heads": 8}


def _rivals(name: str) -> dict[str, Callable[..., Any]]:
    entry = ACTIVATIONS[name]
    return {ACTFUSE: partial(entry.function, **entry.options), TORCH: peers.torch_functions()[name]}


def forward(name: str, size: int) -> Case:
    """Without a gradient, beside the same call on a NumPy array."""
    x, rivals = normal(size), _rivals(name)
    contestants = {who: Contestant(partial(function, peers.to_tensor(x))) for who, function in rivals.items()}
    return Case(contestants | {BASELINE: Contestant(partial(rivals[ACTFUSE], x))})


def after_product(name: str, rows: int, *, in_pytorch: bool) -> Case:
    """Each call takes the result of a matrix product, which leaves its library's threads spinning."""
    import torch

    hold, multiply = (peers.to_tensor, torch.matmul) if in_pytorch else (np.asarray, np.matmul)
    a, b = hold(normal((rows, 64))), hold(normal((64, 1024), seed=1) / 24)
    x, rivals = a @ b, _rivals(name)

    def stopwatch(call: Call, count: int) -> float:
        seconds = 0.0
        for _ in range(count):
            multiply(a, b, out=x)
            seconds += wall_clock(call, 1)
        return seconds

    racing = rivals if in_pytorch else [ACTFUSE]
    return Case({who: Contestant(partial(rivals[who], x)) for who in racing}, stopwatch=stopwatch)


def _through_autograd(rivals: Mapping[str, Callable[..., Any]], dy: Array, x: Array) -> dict[str, Contestant]:
    """Each runs both passes, and gives the gradient."""
    import torch

    leaf, upstream = peers.to_tensor(x).requires_grad_(), peers.to_tensor(dy)

    def step(function: Callable[..., Any]) -> Any:
        return torch.autograd.grad(function(leaf), leaf, upstream)[0]

    return {who: Contestant(partial(step, function), peers.from_tensor) for who, function in rivals.items()}


def both_passes(name: str, size: int) -> Case:
    judged = cases.backward(name, size)
    return Case(_through_autograd(_rivals(name), normal(size, seed=1), normal(size)), judged.exact, judged.floor)


def both_row_passes(name: str, shape: tuple[int, int], axis: int, dtype: str) -> Case:
    x, dy = normal(shape, dtype), normal(shape, dtype, seed=1)
    functions = {ACTFUSE: getattr(af, name), TORCH: peers.torch_functions()[name]}
    rivals = {who: partial(function, axis=axis) for who, function in functions.items()}
    return Case(_through_autograd(rivals, dy, x), *cases.row_gradient(name, dy, x, axis))


def saved_bytes(model: Any, tokens: Any) -> int:
    """What autograd holds after the forward pass, other than the weights. Each storage counts once."""
    import torch

    storages = {}

    def note(tensor: Any) -> Any:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(tokens, labels=tokens)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for address, storage in storages.items() if address not in weights)


def whole_model(name: str, training: bool) -> Case:
    import torch
    import transformers

    from actfuse.torch import patch

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    if name == "distilgpt2":
        original = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    else:
        original = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=8000, **LLAMA)).eval()
    # They share their weights, so that neither has better-placed memory.
    patched = copy.deepcopy(original, {id(parameter): parameter for parameter in original.parameters()})
    patch(patched)
    tokens = torch.randint(original.config.vocab_size, (1, TOKENS))

    def prepare(model: Any) -> Contestant:
        if not training:
            return Contestant(partial(torch.no_grad()(model), tokens))
        return Contestant(
            lambda: torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters())),
            saved_bytes=saved_bytes(model, tokens),
        )

    return Case({ACTFUSE: prepare(patched), TORCH: prepare(original)})
