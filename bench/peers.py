"""The other libraries' versions of each function, each set up to do its best.

Functions go by their catalogue names, and take only the parameters that have no default. Where a library
has no such function, the entry is the expression that its users write, if there is a usual one. A library
is imported when it is first asked for, and runs on as many threads as the process has CPUs.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Functions = Mapping[str, Callable[..., Any]]

TORCH, COMPILED, JAX, ONNX, NUMPY = "PyTorch", "torch.compile", "jax.jit", "ONNX Runtime", "NumPy/SciPy"


@dataclass(frozen=True)
class Contestant:
    """A call on inputs already in the library's own form, which returns once its result is complete."""

    call: Callable[[], Any]
    to_numpy: Callable[[Any], Array] = np.asarray
    saved_bytes: int | None = None
    """What its forward pass keeps for the backward pass."""

    def result(self) -> Array:
        return self.to_numpy(self.call())


def thread_count() -> int:
    """The benchmark's setting if there is one, else the CPUs that the process may use, as XLA takes."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS") or usable or 1)


@cache
def torch_functions() -> Functions:
    import torch
    from torch.nn import functional as F

    return {
        "softplus": F.softplus,
        "log_sigmoid": F.logsigmoid,
        "mish": F.mish,
        "squareplus": lambda x: (x + torch.sqrt(x * x + 4)) / 2,
        "sigmoid": torch.sigmoid,
        "silu": F.silu,
        "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
        "tanh": torch.tanh,
        "softcap": lambda x, cap: cap * torch.tanh(x / cap),
        "tanh_shrink": F.tanhshrink,
        "softsign": F.softsign,
        "gelu": F.gelu,
        "gelu_tanh": partial(F.gelu, approximate="tanh"),
        "elu": F.elu,
        "celu": F.celu,
        "selu": F.selu,
        "logit": torch.logit,
        "softplus_inverse": lambda x: x + torch.log(-torch.expm1(-x)),
        "log1mexp": lambda x: torch.log(-torch.expm1(x)),
        "relu": torch.relu,
        "relu6": F.relu6,
        "relu_squared": lambda x: torch.relu(x).square(),
        "leaky_relu": F.leaky_relu,
        "hard_sigmoid": F.hardsigmoid,
        "hard_swish": F.hardswish,
        "hard_tanh": F.hardtanh,
        "hard_shrink": F.hardshrink,
        "soft_shrink": F.softshrink,
        "threshold": F.threshold,
        "softmax": lambda x, axis: torch.softmax(x, axis),
        "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
        "logsumexp": lambda x, axis: torch.logsumexp(x, axis),
    }


@cache
def jax_functions() -> Functions:
    import jax
    from jax import nn
    from jax import numpy as jnp
    from jax.scipy import special

    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    # Every result is waited for, so handing the call to another thread would only add to its time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
    return {
        "softplus": nn.softplus,
        "log_sigmoid": nn.log_sigmoid,
        "mish": nn.mish,
        "squareplus": nn.squareplus,
        "sigmoid": nn.sigmoid,
        "silu": nn.silu,
        "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
        "tanh": jnp.tanh,
        "softcap": lambda x, cap: cap * jnp.tanh(x / cap),
        "tanh_shrink": lambda x: x - jnp.tanh(x),
        "softsign": nn.soft_sign,
        "gelu": partial(nn.gelu, approximate=False),
        "gelu_tanh": partial(nn.gelu, approximate=True),
        "elu": nn.elu,
        "celu": nn.celu,
        "selu": nn.selu,
        "logit": special.logit,
        "softplus_inverse": lambda x: x + jnp.log(-jnp.expm1(-x)),
        "log1mexp": lambda x: nn.log1mexp(-x),
        "relu": nn.relu,
        "relu6": nn.relu6,
        "relu_squared": lambda x: jnp.square(nn.relu(x)),
        "leaky_relu": nn.leaky_relu,
        "hard_sigmoid": nn.hard_sigmoid,
        "hard_swish": nn.hard_swish,
        "hard_tanh": nn.hard_tanh,
        "hard_shrink": lambda x: jnp.where(abs(x) > 0.5, x, 0),
        "soft_shrink": lambda x: x - jnp.clip(x, -0.5, 0.5),
        "threshold": lambda x, threshold, value: jnp.where(x > threshold, x, value),
        "softmax": nn.softmax,
        "log_softmax": nn.log_softmax,
    }


# Graphs in ONNX's text form, with parameters in braces. The com.microsoft operators are the kernels that
# ONNX Runtime's optimiser turns the usual expressions into.
ONNX_GRAPHS = {
    "softplus": "y = Softplus(x)",
    "log_sigmoid": "s = Sigmoid(x) y = Log(s)",
    "mish": "y = Mish(x)",
    "sigmoid": "y = Sigmoid(x)",
    "silu": "y = com.microsoft.QuickGelu<alpha=1.0>(x)",
    "quick_gelu": "y = com.microsoft.QuickGelu<alpha=1.702>(x)",
    "tanh": "y = Tanh(x)",
    "softcap": "c = Constant<value_float={cap:e}>() q = Div(x, c) t = Tanh(q) y = Mul(t, c)",
    "tanh_shrink": "t = Tanh(x) y = Sub(x, t)",
    "softsign": "y = Softsign(x)",
    "gelu": "y = Gelu(x)",
    "gelu_tanh": 'y = Gelu<approximate="tanh">(x)',
    "elu": "y = Elu(x)",
    "celu": "y = Celu(x)",
    "selu": "y = Selu(x)",
    "relu": "y = Relu(x)",
    "relu6": "a = Constant<value_float=0.0>() b = Constant<value_float=6.0>() y = Clip(x, a, b)",
    "relu_squared": "r = Relu(x) y = Mul(r, r)",
    "leaky_relu": "y = LeakyRelu(x)",
    "hard_sigmoid": f"y = HardSigmoid<alpha={1 / 6}>(x)",
    "hard_swish": "y = HardSwish(x)",
    "hard_tanh": "a = Constant<value_float=-1.0>() b = Constant<value_float=1.0>() y = Clip(x, a, b)",
    "hard_shrink": "y = Shrink(x)",
    "soft_shrink": "y = Shrink<bias=0.5>(x)",
    "softmax": "y = Softmax<axis={axis}>(x)",
    "log_softmax": "y = LogSoftmax<axis={axis}>(x)",
}


@cache
def numpy_functions() -> Functions:
    """Only what is one call: a chain of ufuncs is never the fastest peer, and is slow to time."""
    from scipy import special

    return {
        "softplus": lambda x: special.softplus(x),  # looked up late, since it came with SciPy 1.15
        "log_sigmoid": special.log_expit,
        "sigmoid": special.expit,
        "tanh": np.tanh,
        "logit": special.logit,
        "relu": lambda x: np.maximum(x, 0),
        "relu6": lambda x: x.clip(0, 6),
        "hard_tanh": lambda x: x.clip(-1, 1),
        "softmax": special.softmax,
        "log_softmax": special.log_softmax,
    }


def to_tensor(x: Array) -> Any:
    """A tensor on the same memory."""
    import torch

    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def from_tensor(tensor: Any) -> Array:
    import torch

    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor.detach())


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` compiled for the shapes of its first call."""
    import torch

    # Dynamo counts compilations for each code object, and past its limit would run eagerly instead.
    torch.compiler.reset()
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    # A backward pass is timed many times on one graph, so it must leave the saved tensors alone.
    torch._functorch.config.donated_buffer = False
    return torch.compile(function, fullgraph=True, dynamic=False)


def _eager(name: str, x: Array, parameters: Mapping[str, Any]) -> Contestant:
    return Contestant(partial(torch_functions()[name], to_tensor(x), **parameters), from_tensor)


def _compiled(name: str, x: Array, parameters: Mapping[str, Any]) -> Contestant:
    function = torch_functions()[name]
    return Contestant(partial(compiled(lambda x: function(x, **parameters)), to_tensor(x)), from_tensor)


def _jax(name: str, x: Array, parameters: Mapping[str, Any]) -> Contestant:
    import jax

    function, native = jax.jit(partial(jax_functions()[name], **parameters)), jax.device_put(x)
    return Contestant(lambda: function(native).block_until_ready())


def _onnx(name: str, x: Array, parameters: Mapping[str, Any]) -> Contestant:
    import onnx.parser
    import onnxruntime  # type: ignore[import-untyped]

    tensor = f"float{list(x.shape)}"
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 22, "com.microsoft": 1]>'
        f"peer ({tensor} x) => ({tensor} y) {{ {ONNX_GRAPHS[name].format(**parameters)} }}"
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return Contestant(partial(session.run, ["y"], {"x": x}), lambda outputs: np.asarray(outputs[0]))


def _numpy(name: str, x: Array, parameters: Mapping[str, Any]) -> Contestant:
    return Contestant(partial(numpy_functions()[name], x, **parameters))


_PEERS: Mapping[str, tuple[Callable[[], Mapping[str, object]], Callable[..., Contestant]]] = {
    TORCH: (torch_functions, _eager),
    COMPILED: (torch_functions, _compiled),
    JAX: (jax_functions, _jax),
    ONNX: (lambda: ONNX_GRAPHS, _onnx),
    NUMPY: (numpy_functions, _numpy),
}
PEERS = tuple(_PEERS)


def contestants(name: str, x: Array, among: Iterable[str] = PEERS, **parameters: Any) -> dict[str, Contestant]:
    """Those of `among` that have the function `name`, ready to run on `x`.

    JAX and ONNX Runtime are set up for float32 alone. For a peer's values, call `.result()`.
    """
    ready = {}
    for peer in among:
        functions, prepare = _PEERS[peer]
        if name in functions():
            ready[peer] = prepare(name, x, parameters)
    return ready


def torch_backward(name: str, dy: Array, x: Array) -> Contestant:
    """PyTorch's backward operator alone, without autograd, and with what its forward pass would save."""
    import torch

    aten, saved = torch.ops.aten, to_tensor(x)
    operators: dict[str, Callable[[], tuple[Any, ...]]] = {
        "softplus": lambda: (aten.softplus_backward, saved, 1, 20),
        "log_sigmoid": lambda: (aten.log_sigmoid_backward, saved, aten.log_sigmoid_forward(saved)[1]),
        "sigmoid": lambda: (aten.sigmoid_backward, saved.sigmoid()),
        "silu": lambda: (aten.silu_backward, saved),
        "tanh": lambda: (aten.tanh_backward, saved.tanh()),
        "elu": lambda: (aten.elu_backward, 1, 1, 1, False, saved),
        "gelu": lambda: (aten.gelu_backward, saved),
        "gelu_tanh": lambda: (aten.gelu_backward, saved),
        "mish": lambda: (aten.mish_backward, saved),
    }
    operator, *arguments = operators[name]()
    options = {"approximate": "tanh"} if name == "gelu_tanh" else {}
    return Contestant(partial(operator.default.op, to_tensor(dy), *arguments, **options), from_tensor)
