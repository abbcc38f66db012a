"""Constants as fractions, good to 50 digits, so that each format can round or split them itself."""

from decimal import Context, Decimal
from fractions import Fraction

from ..graph import FLOAT32

_CONTEXT = Context(prec=50)


def _root(number: Fraction) -> Fraction:
    return Fraction(_CONTEXT.sqrt(_CONTEXT.divide(Decimal(number.numerator), Decimal(number.denominator))))


PI = Fraction("3.14159265358979323846264338327950288419716939937511")
LN2 = Fraction(_CONTEXT.ln(Decimal(2)))
LN2_SURPLUS = 2.0**-29
"""How much too large float32's ln 2 is, to within 5e-11."""
SQRT_HALF = _root(Fraction(1, 2))
LOG1P_FRACTION = tuple(
    map(float.fromhex, ("0x1.6d30dp+3", "0x1.06a0cp+4", "0x1.1485bap+4", "0x1.ff2f84p+1", "0x1.225fa2p+5"))
)
"""a to e in log(1 + f) = f − f²·P/Q, with P = (f + a)·f + b and Q = (P − c)·(f + d) + e, for 0 ≤ f ≤ 1 in float32.
A plain minimax fit would break softplus's bound. So this one minimises softplus's largest error with the roundings
counted in, first by linear programming and then by a search among nearby floats. Only a full sweep can check it."""
TANH_LAG = {"float32": Fraction(6, 25), "float64": Fraction(2, 5)}
"""What tanh takes from |x|/step before it rounds that to n. float32's is just enough to keep n at 0 until tanh
passes 1/4, since a short range of r spares a term. float64 needs the margin of a larger one."""
NORMAL_PEAK = _root(1 / (2 * PI))
"""The normal density at 0."""
GAUSSIAN_RATE = {"float32": -LN2 / Fraction(FLOAT32.round(2 * LN2)), "float64": Fraction(-1, 2)}
"""−1/2. In float32 it is nudged so that ln 2/rate is a float; float64's tail fit would pay for that in accuracy."""
TAIL_SLOPE = {"float32": 1 / (2 * NORMAL_PEAK) + Fraction(29, 2**23), "float64": 1 / (2 * NORMAL_PEAK)}
"""√(π/2). Raising it a little in float32 cuts the error of the fit that is subtracted from it."""
TAIL_END = {"float32": 14.6, "float64": 38.8}
"""From here on, x·Φ(−x) and x·φ(x) round to zero."""
GELU_LINEAR = 4 * NORMAL_PEAK
GELU_CUBIC = GELU_LINEAR * Fraction("0.044715")
"""(1 + tanh y)/2 is σ(2y), so the tanh form of GELU is x·σ(GELU_LINEAR·x + GELU_CUBIC·x³)."""
CUBIC_RATE = {
    "float32": LN2 / Fraction(float.fromhex("0x1.36dc3ap+3")),
    "float64": LN2 / Fraction(float.fromhex("0x1.36d9d56d72b67p+3")),
}
"""Nearly GELU_CUBIC, with ln 2/rate a float. A search among those floats found these, for which GELU_LINEAR/rate is
all but a multiple of 2^-17, or of 2^-44: what is left over moves a result by under 0.01 ULP."""
CUBIC_END = {"float32": 11.25, "float64": 22.0}
"""From here on, the tanh form's tail and its slope lie far enough below the subnormals to be quick on Intel."""
