"""What the public functions share: the step from their arguments to an operation, and their methods."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from actfuse_kernels.graph import Formula, Operation, Parameter

from ._checks import type_name
from ._cuda_source import source_of
from ._dynamo import opaque
from .arrays import apply
from .arrays.host import repeat, repeat_into

P = ParamSpec("P")
T = TypeVar("T")

Array = Any
"""An array of any supported type, a scalar, or a nested sequence."""


class Function(Protocol[P]):
    """A public function, with its backward pass."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Array: ...

    def backward(self, dy: Array, *operands: Array, out: Array = None, **parameters: Any) -> Array: ...

    def cuda_source(self, dtype: Any, **options: Any) -> str: ...


class Activation(Function[P], Protocol[P]):
    """A public function of one operand."""

    def derivative(
        self, x: Array, *, order: int = 1, bias: Array = None, out: Array = None, **parameters: Any
    ) -> Array: ...


class Variants(Generic[T]):
    """The one thing that a function computes, or its forms by `approximate=`; the first is the default."""

    def __init__(self, only: T | None = None, **forms: T) -> None:
        self._only, self._forms = only, forms

    def __getitem__(self, approximate: Any) -> T:
        if not isinstance(approximate, str) or approximate not in self._forms:
            error = ValueError if isinstance(approximate, str) else TypeError
            raise error(f"approximate is {approximate!r}; it must be {' or '.join(map(repr, self._forms))}")
        return self._forms[approximate]

    def select(self, keywords: dict[str, Any]) -> T:
        """The form that `keywords` ask for. Its option is taken out of them."""
        return self[keywords.pop("approximate", next(iter(self._forms)))] if self._only is None else self._only

    def items(self) -> Iterator[tuple[dict[str, Any], T]]:
        if self._only is not None:
            yield {}, self._only
        yield from (({"approximate": name}, form) for name, form in self._forms.items())


@opaque
def call(operation: Operation, operands: tuple[Array, ...], parameters: tuple[Any, ...], out: Array) -> Array:
    """Apply an operation. One output is given and returned bare, and several as a tuple."""
    count = len(operation.shaped_like)
    if count == 1:
        if type(operands[0]) is np.ndarray:
            if out is None:
                result = repeat(operation, operands, parameters)
            else:
                result = repeat_into(operation, operands, parameters, out)
            if result is not None:
                return result
        return apply(operation, operands, parameters, None if out is None else (out,))[0]
    return apply(operation, operands, parameters, None if out is None else as_tuple("out", out, count))


def as_tuple(name: str, arrays: Any, count: int) -> tuple[Array, ...]:
    if not isinstance(arrays, tuple):
        raise TypeError(f"{name} is of type {type_name(arrays)}; it must be a tuple of {count} arrays")
    if len(arrays) != count:
        raise ValueError(f"{name} has length {len(arrays)}; it must be a tuple of {count} arrays")
    return arrays


@opaque
def activate(formula: Formula, x: Array, bias: Array, out: Array, *parameters: Any) -> Array:
    if bias is not None:
        return call(formula.operation(biased=True), (x, bias), parameters, out)
    if out is None and (result := repeat(formula.plain, (x,), parameters)) is not None:
        return result
    return call(formula.plain, (x,), parameters, out)


def bind_parameters(caller: str, parameters: Sequence[Parameter], given: dict[str, Any]) -> tuple[Any, ...]:
    """Keyword arguments in the order of `parameters`, with defaults filled in."""
    if not parameters and not given:
        return ()
    names = [parameter.name for parameter in parameters]
    for name in given:
        if name not in names:
            known = f"its parameters are {', '.join(names)}" if names else "it has no parameters"
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}; {known}")
    for parameter in parameters:
        if parameter.default is None and parameter.name not in given:
            raise TypeError(f"{caller}() is missing the required keyword argument {parameter.name!r}")
    return tuple([given.get(p.name, None if p.default == np.inf else p.default) for p in parameters])


def attach(function: Callable[..., Any], *methods: Callable[..., Any]) -> None:
    """Make `methods` attributes of a plain function, named so that they pickle as it does."""
    function.__module__ = "actfuse"
    for method in methods:
        method.__module__ = function.__module__
        method.__qualname__ = f"{function.__qualname__}.{method.__name__}"
        setattr(function, method.__name__, opaque(method))


def source_method(select: Callable[[dict[str, Any]], Operation]) -> Callable[..., str]:
    """A function's `cuda_source`. `select` takes its options out of the keywords, and gives the operation."""

    def cuda_source(dtype: Any, **options: Any) -> str:
        """The CUDA C of the forward kernel for contiguous operands of `dtype`. Its text may change at any time."""
        return source_of(select(options), dtype, options)

    return cuda_source


def differentiable(operations: Operation | Variants[Operation]) -> Callable[[Callable[P, Array]], Function[P]]:
    """Give a public function of several operands its backward pass."""
    variants = operations if isinstance(operations, Variants) else Variants(operations)

    def decorate(function: Callable[P, Array]) -> Function[P]:
        def backward(dy: Array, *operands: Array, out: Array = None, **parameters: Any) -> Array:
            """The gradient of each operand, summed to its shape, in one pass. `out` is a tuple too."""
            operation = variants.select(parameters)
            operands += tuple(
                parameters.pop(name) for name in operation.operands[len(operands) :] if name in parameters
            )
            if len(operands) != len(operation.operands):
                raise TypeError(f"{backward.__qualname__}() takes dy, {' and '.join(operation.operands)}")
            values = bind_parameters(backward.__qualname__, operation.parameters, parameters)
            return call(operation.gradient(), (dy, *operands), values, out)

        attach(function, backward, source_method(variants.select))
        return cast(Function[P], function)

    return decorate


def activation(formulas: Formula | Variants[Formula]) -> Callable[[Callable[P, Array]], Activation[P]]:
    """Give a public one-operand function its methods. It stays a plain function, so a call costs no more."""
    variants = formulas if isinstance(formulas, Variants) else Variants(formulas)

    def decorate(function: Callable[P, Array]) -> Activation[P]:
        def derivative(x: Array, *, order: int = 1, bias: Array = None, out: Array = None, **parameters: Any) -> Array:
            """The first or second derivative at `x` (or `x + bias`). It takes the function's own parameters."""
            if type(order) is bool or not isinstance(order, int | np.integer) or order not in (1, 2):
                raise ValueError(f"order is {order!r}; it must be 1 or 2")
            operation = variants.select(parameters).operation(int(order), bias is not None)
            values = bind_parameters(derivative.__qualname__, operation.parameters, parameters)
            return call(operation, (x,) if bias is None else (x, bias), values, out)

        def backward(dy: Array, x: Array, *, bias: Array = None, out: Array = None, **parameters: Any) -> Array:
            """`dy` times the derivative at the input `x`, in one pass.

            With `bias`, it returns `(dx, dbias)`, each summed to its operand's shape, and `out` is a pair too.
            """
            operation = variants.select(parameters).operation(biased=bias is not None).gradient()
            values = bind_parameters(backward.__qualname__, operation.parameters, parameters)
            return call(operation, (dy, x) if bias is None else (dy, x, bias), values, out)

        attach(function, derivative, backward, source_method(lambda options: variants.select(options).operation()))
        vars(function)["_variants"] = variants
        return cast(Activation[P], function)

    return decorate
