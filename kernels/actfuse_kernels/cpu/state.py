"""What a block of rows keeps between its tiles and stages, on the stack. Places are counted in 64-bit words.

It begins with two planes for each reduction, with one entry a row: the value, and a float64 sum's rounding error.
"""

MAX_BLOCK = 1024
"""The most rows in a block."""
OVERHANG = 16
"""A vector of a plane may reach this far past the last row."""
PLANE = MAX_BLOCK + OVERHANG
MAX_REDUCTIONS = 5

DOUBTED = 2 * MAX_REDUCTIONS * PLANE
"""Whether the stage's `doubt` held for a row."""
ASIDE_PITCH, ASIDE = DOUBTED + 1, DOUBTED + 8
"""A tile of values that later stages need, if the output cannot carry them, and the bytes between its rows."""
ASIDE_BYTES = 33 << 10
"""Enough for the widest tile in float32. The documented size of a thread's stack limits it."""
STATE_WORDS = ASIDE + ASIDE_BYTES // 8
