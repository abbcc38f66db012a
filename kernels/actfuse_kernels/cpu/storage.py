"""Loads and stores that convert between an array's dtype and the compute type."""

from llvmlite import ir

from ..graph import FLOAT32
from ..plan import Element
from .lanes import FLOATS, I8, I32, I64, Lanes, call_intrinsic, type_suffix

CACHE_LINE = 64

_FLOAT16_REBIAS = (127 - 15) << 23
_FLOAT16_EXTRA_BITS = 23 - 10


def load(lanes: Lanes, element: Element, address: ir.Value, mask: ir.Value | None = None) -> ir.Value:
    """The elements at `address`, in the compute type. Lanes outside `mask` are not read, and give zero."""
    bits = load_bits(lanes.builder, lanes.of(ir.IntType(8 * element.size)), address, mask)
    return decode(lanes, element.dtype, lanes.call("bswap", bits) if element.byte_swapped else bits)


def load_bits(builder: ir.IRBuilder, kind: ir.Type, address: ir.Value, mask: ir.Value | None = None) -> ir.Value:
    pointer = builder.inttoptr(address, kind.as_pointer())
    if mask is None:
        return builder.load(pointer, align=1)
    return call_intrinsic(builder, f"masked.load.{type_suffix(kind)}.p0", kind, pointer, I32(1), mask, kind(None))


def encode(lanes: Lanes, element: Element, value: ir.Value) -> ir.Value:
    """The bits that store `value`, rounded once."""
    builder, width = lanes.builder, 8 * element.size
    if width == 16:
        single = value if lanes.format is FLOAT32 else _round_to_odd(lanes, value)
        bits = _bfloat16_bits(lanes, single) if element.dtype == "bfloat16" else _float16_bits(lanes, single)
    else:
        bits = builder.bitcast(resize(builder, value, lanes.of(FLOATS[width])), lanes.of(ir.IntType(width)))
    return lanes.call("bswap", bits) if element.byte_swapped else bits


def store(builder: ir.IRBuilder, bits: ir.Value, address: ir.Value, mask: ir.Value | None = None) -> None:
    pointer = builder.inttoptr(address, bits.type.as_pointer())
    if mask is None:
        builder.store(bits, pointer, align=1)
    else:
        name = f"masked.store.{type_suffix(bits.type)}.p0"
        call_intrinsic(builder, name, ir.VoidType(), bits, pointer, I32(1), mask)


def is_aligned(builder: ir.IRBuilder, address: ir.Value, alignment: int) -> ir.Value:
    return builder.icmp_unsigned("==", builder.and_(address, I64(alignment - 1)), I64(0))


def stream(builder: ir.IRBuilder, bits: ir.Value, address: ir.Value, alignment: int = CACHE_LINE) -> None:
    """Store past the caches, which saves reading the line first. `address` is aligned so, or to the store's size."""
    alignment = min(alignment, bits.type.count * bits.type.element.width // 8)
    instruction = builder.store(bits, builder.inttoptr(address, bits.type.as_pointer()), align=alignment)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


def prefetch(builder: ir.IRBuilder, address: ir.Value, size: int, *, level: int = 2, to_write: bool = False) -> None:
    """Ask for `size` bytes to be brought into the cache of this level. Any address is safe."""
    for offset in range(0, size, CACHE_LINE):
        line = builder.inttoptr(builder.add(address, I64(offset)), I8.as_pointer())
        call_intrinsic(builder, "prefetch.p0", ir.VoidType(), line, I32(int(to_write)), I32(4 - level), I32(1))


def resize(builder: ir.IRBuilder, value: ir.Value, kind: ir.Type) -> ir.Value:
    """Convert between float32 and float64."""
    if value.type == kind:
        return value
    widen = getattr(kind, "element", kind) == FLOATS[64]
    return builder.fpext(value, kind) if widen else builder.fptrunc(value, kind)


def decode(lanes: Lanes, dtype: str, bits: ir.Value) -> ir.Value:
    builder = lanes.builder
    if dtype == "bool":
        set_ = builder.icmp_unsigned("!=", bits, bits.type(None))
        return builder.select(set_, lanes.constant(1), lanes.constant(0))
    if "int" in dtype:
        return (builder.uitofp if dtype.startswith("u") else builder.sitofp)(bits, lanes.floats)
    if dtype == "bfloat16":
        value = _as_single(lanes, builder.shl(builder.zext(bits, lanes.of(I32)), lanes.integer(16, 32)))
    elif dtype == "float16":
        value = _from_float16(lanes, bits)
    else:
        value = builder.bitcast(bits, lanes.of(FLOATS[Element(dtype).size * 8]))
    return lanes.admit(resize(builder, value, lanes.floats))


def _as_single(lanes: Lanes, bits: ir.Value) -> ir.Value:
    return lanes.builder.bitcast(bits, lanes.of(FLOATS[32]))


def _converts_float16(lanes: Lanes) -> bool:
    """Elsewhere LLVM would call a runtime function that is not there."""
    return lanes.target.has("f16c") or lanes.target.is_arm


def _from_float16(lanes: Lanes, bits: ir.Value) -> ir.Value:
    builder = lanes.builder
    if _converts_float16(lanes):
        return builder.fpext(builder.bitcast(bits, lanes.of(FLOATS[16])), lanes.of(FLOATS[32]))

    def word(number: int) -> ir.Value:
        return lanes.integer(number, 32)

    wide = builder.zext(bits, lanes.of(I32))
    size = builder.shl(builder.and_(wide, word(0x7FFF)), word(_FLOAT16_EXTRA_BITS))
    # Multiplying mends the bias and normalises subnormals in one exact step.
    rebiased = builder.fmul(_as_single(lanes, size), _as_single(lanes, word(FLOAT32.bits(2.0 ** (127 - 15)))))
    special = builder.icmp_unsigned(">=", size, word(0x7C00 << _FLOAT16_EXTRA_BITS))
    size = builder.select(special, builder.or_(size, word(FLOAT32.infinity_bits)), builder.bitcast(rebiased, size.type))
    return _as_single(lanes, builder.or_(size, builder.shl(builder.and_(wide, word(0x8000)), word(16))))


def _float16_bits(lanes: Lanes, single: ir.Value) -> ir.Value:
    builder, halves = lanes.builder, lanes.of(ir.IntType(16))
    if _converts_float16(lanes):
        return builder.bitcast(builder.fptrunc(single, lanes.of(FLOATS[16])), halves)

    def word(number: int) -> ir.Value:
        return lanes.integer(number, 32)

    def below(limit: float) -> ir.Value:
        return builder.icmp_unsigned("<", size, word(FLOAT32.bits(limit)))

    bits = builder.bitcast(single, lanes.of(I32))
    size = builder.and_(bits, word(0x7FFFFFFF))
    normal = _drop_bits(lanes, builder.sub(size, word(_FLOAT16_REBIAS)), _FLOAT16_EXTRA_BITS)
    # The floats just above 0.5 are spaced like float16's subnormals, so this addition does their rounding.
    half = word(FLOAT32.bits(0.5))
    shifted = builder.fadd(_as_single(lanes, size), _as_single(lanes, half))
    subnormal = builder.sub(builder.bitcast(shifted, bits.type), half)
    special = builder.select(builder.fcmp_unordered("uno", single, single), word(0x7E00), word(0x7C00))
    result = builder.select(below(2.0**-14), subnormal, builder.select(below(2.0**16), normal, special))
    return builder.trunc(builder.or_(result, builder.lshr(builder.xor(bits, size), word(16))), halves)


def _bfloat16_bits(lanes: Lanes, single: ir.Value) -> ir.Value:
    """In integers, because the instruction for it flushes subnormals."""
    builder = lanes.builder
    rounded = _drop_bits(lanes, builder.bitcast(single, lanes.of(I32)), 16)
    result = builder.select(builder.fcmp_unordered("uno", single, single), lanes.integer(0x7FC0, 32), rounded)
    return builder.trunc(result, lanes.of(ir.IntType(16)))


def _drop_bits(lanes: Lanes, bits: ir.Value, count: int) -> ir.Value:
    """Shift right, rounding to nearest, ties to even."""
    builder, places = lanes.builder, lanes.integer(count, 32)
    odd = builder.and_(builder.lshr(bits, places), lanes.integer(1, 32))
    return builder.lshr(builder.add(builder.add(bits, lanes.integer((1 << count - 1) - 1, 32)), odd), places)


def _round_to_odd(lanes: Lanes, double: ir.Value) -> ir.Value:
    """float64 to float32, so that rounding the result to 16 bits is as good as rounding once."""
    builder, words = lanes.builder, lanes.of(I32)
    nearest = builder.fptrunc(double, lanes.of(FLOATS[32]))
    size, nearest_size = lanes.call("fabs", double), lanes.call("fabs", builder.fpext(nearest, double.type))
    rounded_up = builder.zext(builder.fcmp_ordered(">", nearest_size, size), words)
    inexact = builder.zext(builder.fcmp_ordered("!=", nearest_size, size), words)
    return _as_single(lanes, builder.or_(builder.sub(builder.bitcast(nearest, words), rounded_up), inexact))
