"""The two floating-point formats that kernels compute in."""

import math
import struct
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True, eq=False)
class Format:
    """An IEEE 754 binary format. It works on integers, so a thread's flush-to-zero mode changes nothing."""

    name: str
    width: int
    fraction_bits: int

    @property
    def bias(self) -> int:
        return (1 << (self.width - self.fraction_bits - 2)) - 1

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def largest(self) -> float:
        return self.number(self.infinity_bits - 1)

    @property
    def infinity_bits(self) -> int:
        return (2 * self.bias + 1) << self.fraction_bits

    def bits(self, number: float | Fraction) -> int:
        """The bit pattern of the nearest float, ties to even."""
        if isinstance(number, float):
            negative, magnitude = divmod(int.from_bytes(struct.pack("<d", number), "little"), 1 << 63)
            sign = negative << (self.width - 1)
            if magnitude >= FLOAT64.infinity_bits:
                return sign | self.infinity_bits | (magnitude > FLOAT64.infinity_bits) << (self.fraction_bits - 1)
            size = FLOAT64._size(magnitude)
        else:
            sign, size = (number < 0) << (self.width - 1), abs(Fraction(number))
        if size == 0:
            return sign
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent = max(exponent - (size < Fraction(2) ** exponent), 1 - self.bias)
        significand = round(size / Fraction(2) ** (exponent - self.fraction_bits))
        return sign | min(((exponent + self.bias - 1) << self.fraction_bits) + significand, self.infinity_bits)

    def _size(self, magnitude: int) -> Fraction:
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        significand = fraction + ((exponent > 0) << self.fraction_bits)
        return significand * Fraction(2) ** (max(exponent, 1) - self.bias - self.fraction_bits)

    def number(self, bits: int) -> float:
        """The float that has this bit pattern."""
        negative, magnitude = divmod(bits, 1 << (self.width - 1))
        if self is not FLOAT64 and 0 < magnitude < 1 << self.fraction_bits:
            return math.ldexp(-magnitude if negative else magnitude, 1 - self.bias - self.fraction_bits)
        number: float = struct.unpack("<d" if self is FLOAT64 else "<f", bits.to_bytes(self.width // 8, "little"))[0]
        return number

    def round(self, number: float | Fraction) -> float:
        return self.number(self.bits(number))


FLOAT32 = Format("float32", 32, 23)
FLOAT64 = Format("float64", 64, 52)
