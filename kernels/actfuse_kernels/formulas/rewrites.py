"""Textbook expressions that overflow or cancel, and the stable functions that they stand for."""

from ..graph.patterns import Expression, rewriter
from .logistic import sigmoid, silu
from .primitives import exp, expm1, log, log1p
from .softplus import log_sigmoid, softplus

TABLE: list[tuple[Expression, Expression]] = [
    (lambda x: log(1 + exp(x)), softplus),
    (lambda x: log1p(exp(x)), softplus),
    (lambda x: 1 / (1 + exp(-x)), sigmoid),
    (lambda x: exp(x) / (1 + exp(x)), sigmoid),
    (lambda x: x * sigmoid(x), silu),
    (lambda x: x / (1 + exp(-x)), silu),
    (lambda x: x * exp(x) / (1 + exp(x)), silu),
    (lambda x, y: y / (1 + exp(-x)), lambda x, y: y * sigmoid(x)),
    (lambda x, y: y * exp(x) / (1 + exp(x)), lambda x, y: y * sigmoid(x)),
    (lambda x: log(sigmoid(x)), log_sigmoid),
    (lambda x: 1 - sigmoid(x), lambda x: sigmoid(-x)),
    (lambda x: log(1 + x), log1p),
    (lambda x: exp(x) - 1, expm1),
    (lambda x: -1 + exp(x), expm1),
]

stabilize = rewriter(TABLE)
