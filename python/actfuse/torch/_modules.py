"""The modules. Pickles hold their public names and their attributes, so neither may change."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor, nn

from .._checks import type_name
from .._gated import prelu, split_gate


class Activation(nn.Module):
    """One of actfuse's functions, or a fused one, as a module.

    Each keyword argument of the function, given or not, is an attribute that is read at every call. To schedule a
    parameter, assign to it. Like a learning rate, it is not in the `state_dict`.

    Parameters
    ----------
    function : callable
        The module's inputs are its first operands.
    **arguments
        Its parameters, and any operands that the module holds: an `nn.Parameter` is learnt, and another tensor
        becomes a buffer.

    Examples
    --------
    >>> head = Activation(af.softplus, beta=2.0)
    >>> head.beta = 4.0
    >>> head
    Activation(softplus, beta=4.0)
    >>> Activation(af.prelu, weight=nn.Parameter(torch.tensor(0.25)))(torch.tensor([-2.0, 2.0])).tolist()
    [-0.5, 2.0]
    """

    __module__ = "actfuse.torch"
    _contiguous = False
    """Set by `patch` where the original's result always is, since the model may go on to take a `view` of it."""

    def __init__(self, function: Callable[..., Any], /, **arguments: Any) -> None:
        super().__init__()
        self._hold(function, arguments)

    def _hold(self, function: Callable[..., Any], given: dict[str, Any]) -> None:
        if not callable(function) or not hasattr(function, "backward"):
            got = getattr(function, "__name__", f"of type {type_name(function)}")
            raise TypeError(f"function is {got}; it must be one of actfuse's, such as actfuse.silu, or a fused one")
        signature = getattr(function, "_signature", None) or inspect.signature(function)
        declared = {name: argument for name, argument in signature.parameters.items() if name != "out"}
        for name in given:
            if name not in declared:
                raise TypeError(f"{function.__name__} has no argument {name!r} to hold; it has {', '.join(declared)}")
        defaults = {name: a.default for name, a in declared.items() if a.kind is a.KEYWORD_ONLY}
        arguments = defaults | given
        self.function, self._keywords = function, tuple(arguments)
        for name, value in arguments.items():
            if value is inspect.Parameter.empty:
                raise TypeError(f"{function.__name__} needs the keyword argument {name!r}")
            if hasattr(self, name):
                raise ValueError(
                    f"{function.__name__} has an argument {name!r}, as modules have an attribute; rename it"
                )
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._keywords}

    def forward(self, input: Tensor, *others: Any) -> Any:
        result = self.function(input, *others, **self._arguments())
        return result.contiguous() if self._contiguous else result

    def extra_repr(self) -> str:
        shown = {name: x for name, x in self._arguments().items() if x is not None and not isinstance(x, Tensor)}
        return ", ".join([self.function.__name__, *(f"{name}={value!r}" for name, value in shown.items())])


class Gated(Activation):
    """A gated unit on one tensor that holds both the gate and `up`, as a fused projection gives them.

    Parameters
    ----------
    function : callable
        A function of `(gate, up)`, such as `actfuse.swiglu`.
    layout, axis
        As for `actfuse.split_gate`. `torch.nn.GLU` is "up_first".
    **arguments
        As for `Activation`.

    Examples
    --------
    >>> Gated(af.reglu)(torch.tensor([-1.0, 2.0, 3.0, 4.0])).tolist()
    [0.0, 8.0]
    """

    __module__ = "actfuse.torch"

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *,
        layout: Literal["gate_first", "up_first", "interleaved"] = "gate_first",
        axis: int = -1,
        **arguments: Any,
    ) -> None:
        nn.Module.__init__(self)
        self.layout, self.axis = layout, axis
        self._hold(function, arguments)

    def forward(self, input: Tensor, *others: Any) -> Any:
        gate, up = split_gate(input, layout=self.layout, axis=self.axis)
        return super().forward(gate, up, *others)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, layout={self.layout!r}, axis={self.axis}"


class PReLU(nn.PReLU):
    """`torch.nn.PReLU`, whose arguments it takes: one slope, or one for each channel along axis 1.

    Examples
    --------
    >>> PReLU(init=0.5)(torch.tensor([-2.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    __module__ = "actfuse.torch"

    def forward(self, input: Tensor) -> Any:
        slopes, channels = self.weight.numel(), input.shape[1] if input.ndim > 1 else 1
        # One channel would silently be broadcast. To torch.jit.trace a length is a tensor, and testing it would warn.
        if not isinstance(slopes, Tensor) and slopes != 1 and slopes != channels:
            raise ValueError(
                f"input has shape {tuple(input.shape)}; it must have {slopes} channels along axis 1, one for each slope"
            )
        shape = (-1, *[1] * (input.ndim - 2)) if input.ndim > 1 else ()
        weight = self.weight.reshape(shape)
        # Under autocast the slopes follow the input, as nn.PReLU's do.
        return prelu(input, weight.to(input.dtype) if input.is_floating_point() else weight)
